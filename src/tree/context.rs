//! A last step that weighs the states all around a site, which no single tree can.
//!
//! A state's log-odds become its own evidence plus a weighted sum of its probability at nearby
//! sites. The weights are a logistic regression, fitted on a rehearsal whose answer is known. They
//! come out negative at some distances, which keeps corners and thin layers that a Potts prior
//! would wear away. This is in neither paper.

use fearless_simd::{f32x8, prelude::*};
use fearless_simd_macros::simd;

use super::sweep::Cuts;
use crate::error::{check_finite, check_shape};
use crate::grid::strides;
use crate::runtime::{filled, resize};
use crate::simd::{Lanes, exp_above, ln, splat};
use crate::{Result, Shape};

const ROUNDS: usize = 3;
/// A site of which the trees are this sure keeps its state, even in a shape that the rehearsal
/// never showed.
const SETTLED: f32 = 0.995;
/// The weights, padded to whole vectors: pairs of offsets, then cut neighbours, then the evidence.
pub(super) const TERMS: usize = 24;
pub(super) const CUT_TERM: usize = TERMS - 2;
pub(super) const EVIDENCE_TERM: usize = TERMS - 1;

/// One of each pair of opposite offsets, nearest first.
pub(super) fn offsets(is_volume: bool) -> Vec<[isize; 3]> {
    let (depth, limit) = if is_volume { (2, 4) } else { (0, 10) };
    let length = |offset: &[isize; 3]| offset.iter().map(|step| step * step).sum::<isize>();
    let all =
        (0..=depth).flat_map(|z| (-3..=3).flat_map(move |y| (-3..=3).map(move |x| [z, y, x])));
    let mut offsets: Vec<_> =
        all.filter(|offset| *offset > [0; 3] && length(offset) <= limit).collect();
    offsets.sort_by_key(length);
    offsets
}

/// The weights of the last step.
#[derive(Debug, Clone)]
pub struct Context {
    pub(super) offsets: Vec<[isize; 3]>,
    pub(super) weights: [f32; TERMS],
}

/// The arrays of eight windows that the step reads, `[site, state]`.
#[derive(Clone, Copy)]
pub(super) struct Surroundings<'a> {
    pub shape: Shape,
    pub states: usize,
    pub evidence: &'a [Lanes],
    /// `[site]`
    pub present: &'a [Lanes],
    pub cuts: Option<Cuts<'a>>,
}

impl Surroundings<'_> {
    /// The place in a `[site, state]` array of the site `offset` from `at`, or of the nearest one.
    #[inline(always)]
    pub(super) fn place(&self, at: Shape, offset: [isize; 3], sign: isize) -> usize {
        let along = |a: usize| at[a].saturating_add_signed(sign * offset[a]).min(self.shape[a] - 1);
        ((along(0) * self.shape[1] + along(1)) * self.shape[2] + along(2)) * self.states
    }

    /// Hands `take` the probabilities at each nearest neighbour, and the chance of a cut to it.
    #[inline(always)]
    pub(super) fn across_cuts<S: Simd>(
        &self,
        simd: S,
        chances: &[Lanes],
        at: Shape,
        site: usize,
        mut take: impl FnMut(&[Lanes], f32x8<S>),
    ) {
        let Some(cuts) = self.cuts else { return };
        for (column, axis) in (3 - cuts.axes..3).enumerate() {
            let step = strides(self.shape)[axis];
            for (exists, other) in [
                (at[axis] > 0, site.wrapping_sub(step)),
                (at[axis] + 1 < self.shape[axis], site + step),
            ] {
                if exists {
                    let cut = cuts.chances[site.max(other) * cuts.axes + column].load(simd);
                    take(&chances[other * self.states..][..self.states], cut);
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn log_evidence<S: Simd>(&self, simd: S, place: usize) -> f32x8<S> {
        ln(simd, self.evidence[place].load(simd).max(1e-36))
    }
}

impl Context {
    /// The step with weights that [`Self::weights`] gave.
    pub fn new(weights: &[f32], is_volume: bool) -> Result<Self> {
        check_shape("the context's weights", &[weights.len()], &[TERMS])?;
        check_finite("a weight of the context", weights.iter().map(|&weight| weight.into()))?;
        Ok(Self { offsets: offsets(is_volume), weights: weights.try_into().expect("checked") })
    }

    /// A Potts prior that needs no rehearsal. `strength` is given a site's squared distance.
    pub fn potts(strength: impl Fn(usize) -> f32, is_volume: bool) -> Result<Self> {
        let mut weights = [0.0; TERMS];
        for (weight, offset) in weights.iter_mut().zip(offsets(is_volume)) {
            *weight = strength(offset.iter().map(|step| step.unsigned_abs().pow(2)).sum());
        }
        weights[EVIDENCE_TERM] = 1.0;
        Self::new(&weights, is_volume)
    }

    /// The weights, to be saved.
    pub fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// Updates `chances`, which are needed to within `margin` of the windows' edges. Missing and
    /// settled sites keep theirs.
    #[simd]
    pub(super) fn apply<S: Simd>(
        &self,
        simd: S,
        around: Surroundings,
        margin: Shape,
        chances: &mut Vec<Lanes>,
        spare: &mut Vec<Lanes>,
    ) -> Result<()> {
        let (n, shape) = (around.states, around.shape);
        resize(spare, Lanes::ZERO, chances.len())?;
        spare.copy_from_slice(chances);
        let reach: Shape = std::array::from_fn(|a| {
            self.offsets.iter().map(|o| o[a].unsigned_abs()).max().unwrap_or(0)
        });
        let inner = |offset: &[isize; 3]| {
            (0..3).map(|a| offset[a] * (strides(shape)[a] * n) as isize).sum::<isize>()
        };
        let steps: Vec<isize> = self.offsets.iter().map(inner).collect();
        let mut places = vec![(0, 0); steps.len()];
        let open = open_sites(simd, around, chances)?;
        for round in (0..ROUNDS).rev() {
            // A round writes only open sites, and the others are the same in both arrays.
            std::mem::swap(chances, spare);
            // Sites farther out than the remaining rounds reach hardly matter any more.
            let span = |a: usize| {
                let skip = margin[a].saturating_sub(round * reach[a].min(2));
                skip..shape[a] - skip
            };
            for (z, y) in span(0).flat_map(|z| span(1).map(move |y| (z, y))) {
                for x in span(2) {
                    let (at, site) = ([z, y, x], (z * shape[1] + y) * shape[2] + x);
                    let is_open = open[site].load(simd).simd_gt(0.0);
                    if !is_open.any_true() {
                        continue;
                    }
                    if (0..3).all(|a| at[a] >= reach[a] && at[a] + reach[a] < shape[a]) {
                        for (place, &step) in places.iter_mut().zip(&steps) {
                            *place = (
                                (site * n).wrapping_add_signed(step),
                                (site * n).wrapping_add_signed(-step),
                            );
                        }
                    } else {
                        for (place, &offset) in places.iter_mut().zip(&self.offsets) {
                            *place = (around.place(at, offset, 1), around.place(at, offset, -1));
                        }
                    }
                    let out = &mut chances[site * n..][..n];
                    self.pulls(simd, spare, &places, out);
                    around.across_cuts(
                        simd,
                        spare,
                        at,
                        site,
                        #[inline(always)]
                        |other, cut| {
                            let weight = cut * self.weights[CUT_TERM];
                            for (odds, chance) in out.iter_mut().zip(other) {
                                odds.store(chance.load(simd).mul_add(weight, odds.load(simd)));
                            }
                        },
                    );
                    let scale = self.with_evidence(simd, around, site, out).recip();
                    for (odds, old) in out.iter_mut().zip(&spare[site * n..]) {
                        odds.store(is_open.select(odds.load(simd) * scale, old.load(simd)));
                    }
                }
            }
        }
        Ok(())
    }

    /// Turns the neighbours' pulls on a site into odds, and returns their sum.
    #[inline(always)]
    fn with_evidence<S: Simd>(
        &self,
        simd: S,
        around: Surroundings,
        site: usize,
        out: &mut [Lanes],
    ) -> f32x8<S> {
        let (mut top, mut total) = (splat(simd, f32::MIN), splat(simd, 0.0));
        for (state, odds) in out.iter_mut().enumerate() {
            let place = site * around.states + state;
            let sum = around
                .log_evidence(simd, place)
                .mul_add(self.weights[EVIDENCE_TERM], odds.load(simd));
            // No evidence at all is a constraint, which no context overrules.
            let is_possible = around.evidence[place].load(simd).simd_gt(0.0);
            odds.store(is_possible.select(sum, splat(simd, f32::MIN)));
            top = top.max(odds.load(simd));
        }
        for odds in out {
            odds.store(exp_above(simd, odds.load(simd) - top, -60.0));
            total += odds.load(simd);
        }
        total
    }

    /// Writes each state's weighted sum over the pairs of `places`.
    #[inline(always)]
    fn pulls<S: Simd>(
        &self,
        simd: S,
        chances: &[Lanes],
        places: &[(usize, usize)],
        out: &mut [Lanes],
    ) {
        let mut first = 0;
        while first < out.len() {
            first += match out.len() - first {
                1 => self.weigh::<S, 1>(simd, chances, places, first, out),
                2 => self.weigh::<S, 2>(simd, chances, places, first, out),
                3 => self.weigh::<S, 3>(simd, chances, places, first, out),
                4..8 => self.weigh::<S, 4>(simd, chances, places, first, out),
                _ => self.weigh::<S, 8>(simd, chances, places, first, out),
            };
        }
    }

    /// Writes the neighbours' weighted sums for `N` states from `first` on, and returns `N`.
    #[inline(always)]
    fn weigh<S: Simd, const N: usize>(
        &self,
        simd: S,
        chances: &[Lanes],
        places: &[(usize, usize)],
        first: usize,
        out: &mut [Lanes],
    ) -> usize {
        let mut sums = [splat(simd, 0.0); N];
        for (&(ahead, behind), &weight) in places.iter().zip(&self.weights) {
            let (ahead, behind) = (&chances[ahead + first..][..N], &chances[behind + first..][..N]);
            for k in 0..N {
                sums[k] = (ahead[k].load(simd) + behind[k].load(simd)).mul_add(weight, sums[k]);
            }
        }
        for k in 0..N {
            out[first + k].store(sums[k]);
        }
        N
    }
}

/// `[site]`: 1 where there is an observation, and the trees are not sure of its state.
#[inline(always)]
fn open_sites<S: Simd>(simd: S, around: Surroundings, chances: &[Lanes]) -> Result<Vec<Lanes>> {
    let mut open = filled(Lanes::ZERO, around.present.len())?;
    for ((open, present), site) in
        open.iter_mut().zip(around.present).zip(chances.chunks_exact(around.states))
    {
        let mut top = splat(simd, 0.0);
        for chance in site {
            top = top.max(chance.load(simd));
        }
        open.store(top.simd_lt(SETTLED).select(present.load(simd), splat(simd, 0.0)));
    }
    Ok(open)
}

//! A last step that weighs the states all around a site, which no single tree can.
//!
//! A state's log-odds become its own evidence plus a weighted sum of its probability at nearby
//! sites. The weights are a logistic regression, fitted on a rehearsal whose answer is known. They
//! come out negative at some distances, which keeps corners and thin layers that a Potts prior
//! would wear away. This is in neither paper.

use fearless_simd::{f32x8, prelude::*};
use fearless_simd_macros::simd;
use ndarray::Array2;

use super::forest::Cuts;
use crate::cholesky::inverse_cholesky;
use crate::error::{check_finite, check_shape};
use crate::grid::{strides, volume};
use crate::runtime::{filled, resize};
use crate::simd::{LANES, Lanes, exp_above, ln, splat};
use crate::{Result, Shape};

const ROUNDS: usize = 3;
/// A site of which the trees are this sure keeps its state, even in a shape that the rehearsal
/// never showed.
const SETTLED: f32 = 0.995;
/// The states that compete at a site in the regression: its true one and the likeliest others.
const RIVALS: usize = 3;
/// The weights, padded to whole vectors: pairs of offsets, then cut neighbours, then the evidence.
const TERMS: usize = 24;
const CUT_TERM: usize = TERMS - 2;
const EVIDENCE_TERM: usize = TERMS - 1;
const NEWTON_STEPS: usize = 7;
/// The precision of the prior on each weight.
const RIDGE: f64 = 2.0;

/// One of each pair of opposite offsets, nearest first.
fn offsets(is_volume: bool) -> Vec<[isize; 3]> {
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
    offsets: Vec<[isize; 3]>,
    weights: [f32; TERMS],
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

/// The terms of the competing states at one site, less those of its true state.
pub(super) type Example = [[f32; TERMS]; RIVALS - 1];

impl Surroundings<'_> {
    /// The place in a `[site, state]` array of the site `offset` from `at`, or of the nearest one.
    #[inline(always)]
    fn place(&self, at: Shape, offset: [isize; 3], sign: isize) -> usize {
        let along = |a: usize| at[a].saturating_add_signed(sign * offset[a]).min(self.shape[a] - 1);
        ((along(0) * self.shape[1] + along(1)) * self.shape[2] + along(2)) * self.states
    }

    /// The probability of `state` at the nearest neighbours, each times the chance of a cut to it.
    #[inline(always)]
    fn across_cuts<S: Simd>(
        &self,
        simd: S,
        chances: &[Lanes],
        at: Shape,
        site: usize,
        state: usize,
    ) -> f32x8<S> {
        let mut sum = splat(simd, 0.0);
        let Some(cuts) = self.cuts else { return sum };
        for (column, axis) in (3 - cuts.axes..3).enumerate() {
            let step = strides(self.shape)[axis];
            for (exists, other) in [
                (at[axis] > 0, site.wrapping_sub(step)),
                (at[axis] + 1 < self.shape[axis], site + step),
            ] {
                if exists {
                    let cut = cuts.chances[site.max(other) * cuts.axes + column].load(simd);
                    sum = cut.mul_add(chances[other * self.states + state].load(simd), sum);
                }
            }
        }
        sum
    }

    #[inline(always)]
    fn log_evidence<S: Simd>(&self, simd: S, place: usize) -> f32x8<S> {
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

    /// Where the regression starts: the evidence as it is, and a Potts prior.
    pub(super) fn prior(is_volume: bool) -> Self {
        let mut weights = [0.0; TERMS];
        weights[..if is_volume { 3 } else { 4 }].fill(1.0);
        weights[EVIDENCE_TERM] = 1.0;
        Self { offsets: offsets(is_volume), weights }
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
        let reach: Shape = std::array::from_fn(|a| {
            self.offsets.iter().map(|o| o[a].unsigned_abs()).max().unwrap_or(0)
        });
        let inner = |offset: &[isize; 3]| {
            (0..3).map(|a| offset[a] * (strides(shape)[a] * n) as isize).sum::<isize>()
        };
        let steps: Vec<isize> = self.offsets.iter().map(inner).collect();
        let mut places = vec![(0, 0); steps.len()];
        let mut open = filled(Lanes::ZERO, around.present.len())?;
        open.copy_from_slice(around.present);
        for (open, site) in open.iter_mut().zip(chances.chunks_exact(n)) {
            for chance in site {
                open.store(
                    chance.load(simd).simd_lt(SETTLED).select(open.load(simd), splat(simd, 0.0)),
                );
            }
        }
        for round in (0..ROUNDS).rev() {
            spare.copy_from_slice(chances);
            // Sites farther out than the remaining rounds reach can no longer matter.
            let span = |a: usize| {
                let skip = margin[a].saturating_sub(round * reach[a].min(2));
                skip..shape[a] - skip
            };
            for (z, y) in span(0).flat_map(|z| span(1).map(move |y| (z, y))) {
                for x in span(2) {
                    let (at, site) = ([z, y, x], (z * shape[1] + y) * shape[2] + x);
                    if !open[site].load(simd).simd_gt(0.0).any_true() {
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
                    let mut first = 0;
                    while first < n {
                        first += match n - first {
                            1 => self.weigh::<S, 1>(simd, spare, &places, first, out),
                            2 => self.weigh::<S, 2>(simd, spare, &places, first, out),
                            3 => self.weigh::<S, 3>(simd, spare, &places, first, out),
                            _ => self.weigh::<S, 4>(simd, spare, &places, first, out),
                        };
                    }
                    let mut top = splat(simd, f32::MIN);
                    for (state, odds) in out.iter_mut().enumerate() {
                        let mut sum = around
                            .log_evidence(simd, site * n + state)
                            .mul_add(self.weights[EVIDENCE_TERM], odds.load(simd));
                        if around.cuts.is_some() {
                            sum = around
                                .across_cuts(simd, spare, at, site, state)
                                .mul_add(self.weights[CUT_TERM], sum);
                        }
                        // No evidence at all is a constraint, which no context overrules.
                        let is_possible = around.evidence[site * n + state].load(simd).simd_gt(0.0);
                        odds.store(is_possible.select(sum, splat(simd, f32::MIN)));
                        top = top.max(odds.load(simd));
                    }
                    let mut total = splat(simd, 0.0);
                    for odds in out.iter_mut() {
                        odds.store(exp_above(simd, odds.load(simd) - top, -60.0));
                        total += odds.load(simd);
                    }
                    let (scale, is_open) = (total.recip(), open[site].load(simd).simd_gt(0.0));
                    for (odds, old) in out.iter_mut().zip(&spare[site * n..]) {
                        odds.store(is_open.select(odds.load(simd) * scale, old.load(simd)));
                    }
                }
            }
        }
        Ok(())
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

    /// The sites of a rehearsal at which the trees were wrong or unsure, or near which they change
    /// their mind. `truth` holds each site's state. The rest teach the regression nothing.
    #[simd]
    pub(super) fn examples<S: Simd>(
        &self,
        simd: S,
        around: Surroundings,
        chances: &[Lanes],
        truth: &[Lanes],
    ) -> Vec<Example> {
        let (n, shape) = (around.states, around.shape);
        let mut examples = Vec::new();
        let mut terms = vec![[Lanes::ZERO; TERMS]; n];
        let mut odds = vec![Lanes::ZERO; n];
        for site in 0..volume(shape) {
            let at = [site / (shape[1] * shape[2]), site / shape[2] % shape[1], site % shape[2]];
            // Near an edge the neighbourhood is not what it will be inside an image.
            if (0..3).any(|a| shape[a] > 8 && (at[a] < 2 || at[a] + 2 >= shape[a])) {
                continue;
            }
            for (term, &offset) in self.offsets.iter().enumerate() {
                let (ahead, behind) = (around.place(at, offset, 1), around.place(at, offset, -1));
                for (state, terms) in terms.iter_mut().enumerate() {
                    terms[term].store(
                        chances[ahead + state].load(simd) + chances[behind + state].load(simd),
                    );
                }
            }
            for (state, terms) in terms.iter_mut().enumerate() {
                terms[CUT_TERM].store(around.across_cuts(simd, chances, at, site, state));
                terms[EVIDENCE_TERM].store(around.log_evidence(simd, site * n + state).max(-20.0));
                let mut sum = splat(simd, 0.0);
                for (term, &weight) in terms.iter().zip(&self.weights) {
                    sum = term.load(simd).mul_add(weight, sum);
                }
                odds[state].store(sum);
            }
            for lane in (0..LANES)
                .filter(|&lane| around.present[site].0[lane] > 0.0 && truth[site].0[lane] >= 0.0)
            {
                let answer = (truth[site].0[lane] as usize).min(n - 1);
                let mut rivals = [(f32::NEG_INFINITY, answer); RIVALS - 1];
                for state in (0..n).filter(|&state| state != answer) {
                    let mut entry = (odds[state].0[lane], state);
                    for rival in &mut rivals {
                        if entry.0 > rival.0 {
                            std::mem::swap(rival, &mut entry);
                        }
                    }
                }
                if odds[answer].0[lane] - rivals[0].0 < 7.0 {
                    examples.push(rivals.map(|(_, rival)| {
                        let mut lead = std::array::from_fn(|t| {
                            terms[rival][t].0[lane] - terms[answer][t].0[lane]
                        });
                        if rival == answer {
                            lead[EVIDENCE_TERM] = f32::NAN;
                        }
                        lead
                    }));
                }
            }
        }
        examples
    }

    /// Newton's method on the regression, from these weights, which are also its prior's mean.
    #[simd]
    pub(super) fn fitted<S: Simd>(&self, simd: S, examples: &[Example]) -> Result<Self> {
        let mut weights = self.weights;
        for _ in 0..NEWTON_STEPS {
            let (mut gradient, mut curvature) = ([0.0; TERMS], [[0.0; TERMS]; TERMS]);
            for rivals in examples {
                let rivals = || rivals.iter().filter(|lead| !lead[EVIDENCE_TERM].is_nan());
                let mut odds = [0.0; RIVALS - 1];
                for (odds, lead) in odds.iter_mut().zip(rivals()) {
                    let mut sum = splat(simd, 0.0);
                    for (a, b) in lead.as_chunks().0.iter().zip(weights.as_chunks().0) {
                        sum = f32x8::load_array_ref(simd, a)
                            .mul_add(f32x8::load_array_ref(simd, b), sum);
                    }
                    *odds = sum.reduce_sum().clamp(-30.0, 30.0).exp();
                }
                let total = 1.0 + odds.iter().sum::<f32>();
                for (odds, lead) in odds.iter().zip(rivals()) {
                    let chance = odds / total;
                    add_scaled(simd, &mut gradient, lead, chance);
                    // Each rival's own curvature, kept from vanishing so that a step stays short.
                    let bend = chance * (1.0 - chance).max(0.25);
                    if bend > 1e-3 {
                        for (row, &factor) in curvature.iter_mut().zip(lead) {
                            add_scaled(simd, row, lead, bend * factor);
                        }
                    }
                }
            }
            let matrix = Array2::from_shape_fn([TERMS; 2], |(i, j)| {
                f64::from(curvature[i][j]) * if i == j { 1.001 } else { 1.0 }
                    + RIDGE * f64::from(i == j)
            });
            let mut root = [0.0; TERMS * TERMS];
            inverse_cholesky(matrix.view(), &Vec::from_iter(0..TERMS), &mut root)?;
            let slope = |t: usize| gradient[t] + RIDGE as f32 * (weights[t] - self.weights[t]);
            let slope: [f32; TERMS] = std::array::from_fn(slope);
            for row in root.as_chunks::<TERMS>().0 {
                add_scaled(
                    simd,
                    &mut weights,
                    row,
                    -row.iter().zip(slope).map(|(a, b)| a * b).sum::<f32>(),
                );
            }
        }
        Self::new(&weights, self.offsets.iter().any(|offset| offset[0] != 0))
    }
}

#[inline(always)]
fn add_scaled<S: Simd>(simd: S, sum: &mut [f32; TERMS], terms: &[f32; TERMS], factor: f32) {
    for (sum, terms) in sum.as_chunks_mut().0.iter_mut().zip(terms.as_chunks().0) {
        f32x8::load_array_ref(simd, terms)
            .mul_add(factor, f32x8::load_array_ref(simd, sum))
            .store_array(sum);
    }
}

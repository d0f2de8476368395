//! Mean-field iterations, started from the trees' posteriors.

use fearless_simd::{f32x8, prelude::*};
use fearless_simd_macros::simd;

use super::{CUT_TERM, CrfInputs, EVIDENCE_TERM, MeanFieldCrf};
use crate::base::grid::strides;
use crate::base::runtime::{filled, resize};
use crate::base::simd::{Lanes, exp_above, splat};
use crate::{Result, Shape};

/// Mean-field iterations. Part of the model format: the weights do not say how often they act.
const ROUNDS: usize = 3;
/// A site of which the trees are this sure keeps its state, even in a shape that the CRF was
/// not fitted on. Part of the model format, like the number of rounds.
const CONFIDENT: f32 = 0.995;

impl MeanFieldCrf {
    /// Updates `beliefs`, which are needed to within `margin` of the windows' edges. Missing and
    /// confident sites keep theirs.
    #[simd]
    pub(in crate::tree) fn apply<S: Simd>(
        &self,
        simd: S,
        around: CrfInputs,
        margin: Shape,
        beliefs: &mut Vec<Lanes>,
        spare: &mut Vec<Lanes>,
    ) -> Result<()> {
        let (n, shape) = (around.states, around.shape);
        resize(spare, Lanes::ZERO, beliefs.len())?;
        spare.copy_from_slice(beliefs);
        let reach: Shape = std::array::from_fn(|a| {
            self.offsets.iter().map(|o| o[a].unsigned_abs()).max().unwrap_or(0)
        });
        let inner = |offset: &[isize; 3]| {
            (0..3).map(|a| offset[a] * (strides(shape)[a] * n) as isize).sum::<isize>()
        };
        let steps: Vec<isize> = self.offsets.iter().map(inner).collect();
        let mut places = vec![(0, 0); steps.len()];
        let open = open_sites(simd, around, beliefs)?;
        for round in (0..ROUNDS).rev() {
            // A round writes only open sites, and the others are the same in both arrays.
            std::mem::swap(beliefs, spare);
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
                    let out = &mut beliefs[site * n..][..n];
                    self.pairwise_terms(simd, spare, &places, out);
                    around.across_cuts(
                        simd,
                        spare,
                        at,
                        site,
                        #[inline(always)]
                        |other, cut| {
                            let weight = cut * self.weights[CUT_TERM];
                            for (odds, probability) in out.iter_mut().zip(other) {
                                odds.store(probability.load(simd).mul_add(weight, odds.load(simd)));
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

    /// Turns the neighbours' pairwise terms on a site into odds, and returns their sum.
    #[inline(always)]
    fn with_evidence<S: Simd>(
        &self,
        simd: S,
        around: CrfInputs,
        site: usize,
        out: &mut [Lanes],
    ) -> f32x8<S> {
        let (mut top, mut total) = (splat(simd, f32::MIN), splat(simd, 0.0));
        for (state, odds) in out.iter_mut().enumerate() {
            let place = site * around.states + state;
            let sum = around
                .log_evidence(simd, place)
                .mul_add(self.weights[EVIDENCE_TERM], odds.load(simd));
            // No evidence at all is a constraint, which no neighbour overrules.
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
    fn pairwise_terms<S: Simd>(
        &self,
        simd: S,
        beliefs: &[Lanes],
        places: &[(usize, usize)],
        out: &mut [Lanes],
    ) {
        let mut first = 0;
        while first < out.len() {
            first += match out.len() - first {
                1 => self.weigh::<S, 1>(simd, beliefs, places, first, out),
                2 => self.weigh::<S, 2>(simd, beliefs, places, first, out),
                3 => self.weigh::<S, 3>(simd, beliefs, places, first, out),
                4..8 => self.weigh::<S, 4>(simd, beliefs, places, first, out),
                _ => self.weigh::<S, 8>(simd, beliefs, places, first, out),
            };
        }
    }

    /// Writes the neighbours' weighted sums for `N` states from `first` on, and returns `N`.
    #[inline(always)]
    fn weigh<S: Simd, const N: usize>(
        &self,
        simd: S,
        beliefs: &[Lanes],
        places: &[(usize, usize)],
        first: usize,
        out: &mut [Lanes],
    ) -> usize {
        let mut sums = [splat(simd, 0.0); N];
        for (&(ahead, behind), &weight) in places.iter().zip(&self.weights) {
            let (ahead, behind) = (&beliefs[ahead + first..][..N], &beliefs[behind + first..][..N]);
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
fn open_sites<S: Simd>(simd: S, around: CrfInputs, beliefs: &[Lanes]) -> Result<Vec<Lanes>> {
    let mut open = filled(Lanes::ZERO, around.present.len())?;
    for ((open, present), site) in
        open.iter_mut().zip(around.present).zip(beliefs.chunks_exact(around.states))
    {
        let mut top = splat(simd, 0.0);
        for probability in site {
            top = top.max(probability.load(simd));
        }
        open.store(top.simd_lt(CONFIDENT).select(present.load(simd), splat(simd, 0.0)));
    }
    Ok(open)
}

//! Mean-field iterations, started from the trees' posteriors.

use std::f32::consts::LOG2_E;

use fearless_simd::{f32x8, prelude::*};
use fearless_simd_macros::simd;

use super::{CUT_TERM, CrfInputs, EVIDENCE_TERM, MeanFieldCrf, log_evidence};
use crate::base::grid::{strides, volume};
use crate::base::runtime::{reserve, resize};
use crate::base::simd::{Lanes, exp2_above, splat};
use crate::{Result, Shape};

/// Mean-field iterations. Part of the model format: the weights do not say how often they act.
const ROUNDS: usize = 3;
/// A site of which the trees are this sure keeps its state, even in a shape that the CRF was
/// not fitted on. Part of the model format, like the number of rounds.
const CONFIDENT: f32 = 0.995;

/// A site that in some window has an observation, and a state of which the trees are not sure.
#[derive(Clone, Copy)]
struct OpenSite {
    site: u32,
    at: [u16; 3],
    /// A bit for each such window.
    lanes: u8,
    /// It matters only while at least this many rounds are to follow.
    distance: u8,
}

/// Two opposite neighbours, by their distance in a `[site, state]` array, and their weight in bits.
#[derive(Clone, Copy)]
struct Pair {
    ahead: isize,
    behind: isize,
    weight: f32,
}

/// The terms whose weights are not zero, in windows of one shape.
struct Stencil {
    offsets: Vec<[isize; 3]>,
    pairs: Vec<Pair>,
    reach: Shape,
    cut_weight: f32,
}

impl MeanFieldCrf {
    /// Updates `beliefs`, which are needed to within `margin` of the windows' edges. Missing and
    /// confident sites keep theirs. The `evidence` is overwritten.
    pub(in crate::tree) fn apply<S: Simd>(
        &self,
        simd: S,
        around: CrfInputs,
        margin: Shape,
        evidence: &mut [Lanes],
        beliefs: &mut Vec<Lanes>,
        spare: &mut Vec<Lanes>,
    ) -> Result<()> {
        let stencil = self.stencil(around);
        let open = stencil.open_sites(simd, around, margin, beliefs)?;
        self.weigh_evidence(simd, &open, around.states, evidence);
        resize(spare, Lanes::ZERO, beliefs.len())?;
        spare.copy_from_slice(beliefs);
        for to_follow in (0..ROUNDS as u8).rev() {
            // A round writes only open sites, and the others are the same in both arrays.
            std::mem::swap(beliefs, spare);
            let round = Round { stencil: &stencil, around, evidence, old: spare };
            // A known number of states keeps a site in registers.
            match around.states {
                2 => round.run::<S, 2>(simd, &open, to_follow, beliefs),
                3 => round.run::<S, 3>(simd, &open, to_follow, beliefs),
                4 => round.run::<S, 4>(simd, &open, to_follow, beliefs),
                _ => round.run::<S, 0>(simd, &open, to_follow, beliefs),
            }
        }
        Ok(())
    }

    fn stencil(&self, around: CrfInputs) -> Stencil {
        let terms = self.offsets.iter().zip(self.weights).filter(|&(_, weight)| weight != 0.0);
        let pair = |(offset, weight): (&[isize; 3], f32)| {
            let along = |a: usize| offset[a] * (strides(around.shape)[a] * around.states) as isize;
            let step = (0..3).map(along).sum::<isize>();
            (*offset, Pair { ahead: step, behind: -step, weight: weight * LOG2_E })
        };
        let (offsets, pairs): (Vec<_>, Vec<_>) = terms.map(pair).unzip();
        let reach = std::array::from_fn(|axis| {
            let has_cuts = around.cuts.is_some_and(|cuts| axis + cuts.axes >= 3);
            offsets.iter().map(|o| o[axis].unsigned_abs()).fold(has_cuts.into(), usize::max)
        });
        Stencil { offsets, pairs, reach, cut_weight: self.weights[CUT_TERM] * LOG2_E }
    }

    /// Turns the open sites' evidence into its term of their log-odds, in bits.
    #[simd]
    fn weigh_evidence<S: Simd>(&self, simd: S, open: &[OpenSite], n: usize, all: &mut [Lanes]) {
        let weight = self.weights[EVIDENCE_TERM] * LOG2_E;
        for open in open {
            for state in &mut all[open.site as usize * n..][..n] {
                let evidence = state.load(simd);
                // No evidence at all is a constraint, which no neighbour overrules.
                let term = log_evidence(simd, evidence) * weight;
                state.store(evidence.simd_gt(0.0).select(term, splat(simd, -1e37)));
            }
        }
    }
}

impl Stencil {
    #[simd]
    fn open_sites<S: Simd>(
        &self,
        simd: S,
        around: CrfInputs,
        margin: Shape,
        beliefs: &[Lanes],
    ) -> Result<Vec<OpenSite>> {
        let (n, shape) = (around.states, around.shape);
        // Sites farther out than the remaining rounds reach hardly matter any more.
        let [slices, rows, cols] = std::array::from_fn(|axis| {
            let distance = |at: usize| {
                let outside = margin[axis].saturating_sub(at.min(shape[axis] - 1 - at));
                (0..ROUNDS).find(|rounds| outside <= rounds * self.reach[axis].min(2))
            };
            let places = (0..shape[axis]).filter_map(|at| Some((at, distance(at)? as u8)));
            places.collect::<Vec<_>>()
        });
        let mut open = Vec::new();
        reserve(&mut open, volume(shape))?;
        for &(z, far_slice) in &slices {
            for &(y, far_row) in &rows {
                for &(x, far_col) in &cols {
                    let site = (z * shape[1] + y) * shape[2] + x;
                    let mut top = splat(simd, 0.0);
                    for probability in &beliefs[site * n..][..n] {
                        top = top.max(probability.load(simd));
                    }
                    let is_present = around.present[site].load(simd).simd_gt(0.0);
                    let lanes = (top.simd_lt(CONFIDENT) & is_present).to_bitmask() as u8;
                    if lanes != 0 {
                        let (site, at) = (site as u32, [z as u16, y as u16, x as u16]);
                        let distance = far_slice.max(far_row).max(far_col);
                        open.push(OpenSite { site, at, lanes, distance });
                    }
                }
            }
        }
        Ok(open)
    }
}

/// One iteration. Its arrays are `[site, state]`.
struct Round<'a> {
    stencil: &'a Stencil,
    around: CrfInputs<'a>,
    evidence: &'a [Lanes],
    old: &'a [Lanes],
}

/// The places of a site's neighbours in those arrays.
struct Neighbours<'a> {
    own: usize,
    pairs: &'a [Pair],
    /// With the weight that their cuts give them.
    across: &'a [(usize, Lanes)],
}

impl Round<'_> {
    /// `N` is the number of states, or 0 if that is only known at run time.
    #[simd]
    fn run<S: Simd, const N: usize>(
        &self,
        simd: S,
        open: &[OpenSite],
        to_follow: u8,
        beliefs: &mut [Lanes],
    ) {
        let (around, stencil) = (self.around, self.stencil);
        let n = if N == 0 { around.states } else { N };
        let (mut fixed, mut any) = ([Lanes::ZERO; N], vec![Lanes::ZERO; n - N]);
        let odds = if N == 0 { &mut any[..n] } else { &mut fixed[..] };
        let (mut clamped, mut across) = (stencil.pairs.clone(), [(0, Lanes::ZERO); 6]);
        let inner: Shape =
            std::array::from_fn(|a| around.shape[a].saturating_sub(2 * stencil.reach[a]));
        for open in open.iter().filter(|open| open.distance <= to_follow) {
            let (site, at) = (open.site as usize, open.at.map(usize::from));
            let own = site * n;
            let mut pairs = &stencil.pairs;
            if (0..3).any(|a| at[a].wrapping_sub(stencil.reach[a]) >= inner[a]) {
                for (pair, &offset) in clamped.iter_mut().zip(&stencil.offsets) {
                    pair.ahead = around.place(at, offset, 1) as isize - own as isize;
                    pair.behind = around.place(at, offset, -1) as isize - own as isize;
                }
                pairs = &clamped;
            }
            let mut count = 0;
            around.across_cuts(
                simd,
                at,
                site,
                #[inline(always)]
                |place, cut| {
                    across[count].0 = place;
                    across[count].1.store(cut * stencil.cut_weight);
                    count += 1;
                },
            );
            let neighbours = Neighbours { own, pairs, across: &across[..count] };
            let top = match N {
                0 => self.all_log_odds(simd, &neighbours, odds),
                _ => self.log_odds::<S, N>(simd, &neighbours, 0, odds),
            };
            let mut total = splat(simd, 0.0);
            for odds in odds.iter_mut() {
                odds.store(exp2_above(simd, odds.load(simd) - top, -86.0));
                total += odds.load(simd);
            }
            let scale = splat(simd, 1.0) / total;
            let is_open = fearless_simd::mask32x8::from_bitmask(simd, open.lanes.into());
            let (old, new) = (&self.old[own..][..n], &mut beliefs[own..][..n]);
            for state in 0..n {
                let probability = odds[state].load(simd) * scale;
                new[state].store(is_open.select(probability, old[state].load(simd)));
            }
        }
    }

    /// Writes each state's log-odds, and returns the largest.
    #[inline(always)]
    fn all_log_odds<S: Simd>(&self, simd: S, site: &Neighbours, odds: &mut [Lanes]) -> f32x8<S> {
        let (n, mut top) = (odds.len(), splat(simd, f32::MIN));
        // Where the states do not fill the last block, it overlaps the one before.
        if n >= 13 || n == 7 {
            for first in (0..n).step_by(7) {
                top = top.max(self.log_odds::<S, 7>(simd, site, first.min(n - 7), odds));
            }
        } else if n >= 5 {
            for first in (0..n).step_by(5) {
                top = top.max(self.log_odds::<S, 5>(simd, site, first.min(n - 5), odds));
            }
        } else {
            for first in 0..n {
                top = top.max(self.log_odds::<S, 1>(simd, site, first, odds));
            }
        }
        top
    }

    /// The same for `N` states from `first` on.
    #[inline(always)]
    fn log_odds<S: Simd, const N: usize>(
        &self,
        simd: S,
        site: &Neighbours,
        first: usize,
        odds: &mut [Lanes],
    ) -> f32x8<S> {
        let own = site.own + first;
        let (evidence, mut sums) = (&self.evidence[own..][..N], [splat(simd, 0.0); N]);
        for k in 0..N {
            sums[k] = evidence[k].load(simd);
        }
        for pair in site.pairs {
            let ahead = &self.old[own.wrapping_add_signed(pair.ahead)..][..N];
            let behind = &self.old[own.wrapping_add_signed(pair.behind)..][..N];
            for k in 0..N {
                let both = ahead[k].load(simd) + behind[k].load(simd);
                sums[k] = both.mul_add(pair.weight, sums[k]);
            }
        }
        for (place, weight) in site.across {
            let other = &self.old[place + first..][..N];
            for k in 0..N {
                sums[k] = other[k].load(simd).mul_add(weight.load(simd), sums[k]);
            }
        }
        let (odds, mut top) = (&mut odds[first..][..N], splat(simd, f32::MIN));
        for k in 0..N {
            odds[k].store(sums[k]);
            top = top.max(sums[k]);
        }
        top
    }
}

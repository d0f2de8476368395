//! The forward sweep of the mesh Viterbi algorithm (DeMenthon et al., 2000, section 6).
//!
//! A state's score is the best, over all pairs of neighbouring states, of their scores plus the
//! transition. Trying every pair costs the cube of the number of states. Instead the sweep starts
//! from the pair of the neighbours' best states, and tries only candidates that trail by less than
//! they could gain. Vectors run across states.

use fearless_simd::{f32x8, prelude::*};
use fearless_simd_macros::simd;

use super::transitions::Transitions;
use crate::base::runtime::resize;
use crate::base::scores::{Scores, impossible};
use crate::base::simd::{LANES, Lanes, arg_max, flat, splat};
use crate::{Result, Runtime};

/// Rows that the sweep works on together.
const BAND: usize = 4;

/// One score per state, in registers.
pub(crate) type Vectors<S, const W: usize> = [f32x8<S>; W];

#[inline(always)]
pub(crate) fn load<S: Simd, const W: usize>(simd: S, row: &[Lanes; W]) -> Vectors<S, W> {
    let mut vectors = [splat(simd, 0.0); W];
    for (vector, lanes) in vectors.iter_mut().zip(row) {
        *vector = lanes.load(simd);
    }
    vectors
}

/// Raises `best` to `row + offset` wherever that is higher.
#[inline(always)]
pub(crate) fn relax<S: Simd, const W: usize>(
    simd: S,
    best: &mut Vectors<S, W>,
    row: &[Lanes; W],
    offset: f32,
) {
    for (best, row) in best.iter_mut().zip(row) {
        *best = best.max(row.load(simd) + offset);
    }
}

/// A set of states, which iterates from the lowest.
#[derive(Clone, Copy)]
pub(crate) struct StateSet<const W: usize>(u128);

impl<const W: usize> StateSet<W> {
    /// The states whose score is above `threshold`.
    #[inline(always)]
    pub fn above<S: Simd>(simd: S, scores: &[Lanes; W], threshold: f32) -> Self {
        let mut bits = 0;
        for w in 0..W {
            bits |= Self::place(scores[w].load(simd).simd_gt(threshold).to_bitmask(), w);
        }
        Self(bits)
    }

    /// The states that trail `lead` by less than their `gains`.
    #[inline(always)]
    pub fn candidates<S: Simd>(
        simd: S,
        scores: &[Lanes; W],
        gains: &[Lanes; W],
        lead: f32,
    ) -> Self {
        let mut bits = 0;
        for w in 0..W {
            let reach = scores[w].load(simd) + gains[w].load(simd);
            bits |= Self::place(reach.simd_gt(lead).to_bitmask(), w);
        }
        Self(bits)
    }

    #[inline(always)]
    fn place(lanes: u64, vector: usize) -> u128 {
        u128::from(lanes as u8) << (vector * LANES)
    }

    #[inline(always)]
    pub fn with(self, state: usize) -> Self {
        Self(if W <= 8 { (self.0 as u64 | 1 << state).into() } else { self.0 | 1 << state })
    }

    /// At least one block of `N` members, filled up with the last of all the `states`. Trying a
    /// state for nothing costs less than a branch that the processor cannot foresee.
    #[inline(always)]
    pub fn blocks<const N: usize>(self, states: usize) -> Blocks<W, N> {
        Blocks { rest: Some(self), filler: states - 1 }
    }
}

/// See [`StateSet::blocks`].
pub(crate) struct Blocks<const W: usize, const N: usize> {
    rest: Option<StateSet<W>>,
    filler: usize,
}

impl<const W: usize, const N: usize> Iterator for Blocks<W, N> {
    type Item = [usize; N];

    #[inline(always)]
    fn next(&mut self) -> Option<[usize; N]> {
        let (mut rest, mut block) = (self.rest?, [0; N]);
        for state in &mut block {
            *state = rest.with(self.filler).next().unwrap_or(0);
            rest.next();
        }
        self.rest = rest.clone().next().map(|_| rest);
        Some(block)
    }
}

impl<const W: usize> Iterator for StateSet<W> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        // Saying that half the bits are unused lets the compiler drop their arithmetic.
        let bits = if W <= 8 { u128::from(self.0 as u64) } else { self.0 };
        self.0 =
            bits & if W <= 8 { (bits as u64).wrapping_sub(1).into() } else { bits.wrapping_sub(1) };
        (bits != 0).then(|| bits.trailing_zeros() as usize % (W * LANES))
    }
}

/// A bit for each state, in as few bytes as will do.
#[derive(Clone, Copy)]
pub(crate) struct Marks<const W: usize>([u8; W]);

impl<const W: usize> Marks<W> {
    pub const NONE: Self = Self([0; W]);

    /// Marks the states whose score is above their `base`.
    #[inline(always)]
    pub fn raised<S: Simd>(scores: &Vectors<S, W>, base: &Vectors<S, W>) -> Self {
        let mut bytes = [0; W];
        for w in 0..W {
            bytes[w] = scores[w].simd_gt(base[w]).to_bitmask() as u8;
        }
        Self(bytes)
    }

    #[inline(always)]
    pub fn has(&self, state: usize) -> bool {
        self.0[state / LANES % W] >> (state % LANES) & 1 == 1
    }
}

/// A neighbour's scores, whose maximum is 0, and the first state that reaches it.
#[derive(Clone, Copy)]
pub(crate) struct Neighbour<'a, const W: usize> {
    pub scores: &'a [Lanes; W],
    pub best: usize,
}

impl<const W: usize> Neighbour<'_, W> {
    /// Beyond the image's edge no real state is possible.
    #[inline(always)]
    pub fn outside(states: usize) -> Self {
        Self { scores: &const { [Lanes::IMPOSSIBLE; W] }, best: states }
    }

    #[inline(always)]
    pub fn score(&self, state: usize) -> f32 {
        flat(self.scores)[state]
    }
}

/// A site's two neighbours and its column.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a, const W: usize> {
    pub left: Neighbour<'a, W>,
    pub up: Neighbour<'a, W>,
    pub col: usize,
}

/// The scores of every state at every site.
#[derive(Default)]
pub(crate) struct Trellis {
    scores: Vec<Lanes>,
    best: Vec<u8>,
    states: usize,
}

impl Trellis {
    pub fn reset(&mut self, sites: usize, states: usize, width: usize) -> Result<()> {
        self.states = states;
        resize(&mut self.scores, Lanes::ZERO, sites * width)?;
        resize(&mut self.best, 0, sites)
    }

    #[inline(always)]
    pub fn at<const W: usize>(&self, site: usize) -> Neighbour<'_, W> {
        Neighbour { scores: &self.scores.as_chunks().0[site], best: self.best[site].into() }
    }

    #[inline(always)]
    pub fn site<const W: usize>(&self, row: usize, col: usize, cols: usize) -> Site<'_, W> {
        let (site, outside) = (row * cols + col, Neighbour::outside(self.states));
        Site {
            left: if col > 0 { self.at(site - 1) } else { outside },
            up: if row > 0 { self.at(site - cols) } else { outside },
            col,
        }
    }

    /// Stores a site's scores less their maximum, and says whether any state is possible.
    ///
    /// DeMenthon et al. (2000), eq. 10. Subtracting the best score stands in for their division
    /// by the diagonal neighbour: both shift all states alike.
    #[inline(always)]
    pub fn set<S: Simd, const W: usize>(&mut self, site: usize, scores: Vectors<S, W>) -> bool {
        let mut top = scores[0];
        for vector in &scores[1..] {
            top = top.max(*vector);
        }
        let top = top.reduce_max();
        let out: &mut [Lanes; W] = &mut self.scores.as_chunks_mut().0[site];
        let mut hits = 0;
        for w in 0..W {
            hits |= StateSet::<W>::place(scores[w].simd_eq(top).to_bitmask(), w);
            out[w].store(scores[w] - top);
        }
        self.best[site] = StateSet::<W>(hits).next().unwrap_or(0) as u8;
        top > f32::NEG_INFINITY
    }
}

/// Where the sweep gets its transitions.
pub(crate) trait TransitionSource<const W: usize> {
    /// For each state, the best sum of the neighbours' scores and the transition into it. Called
    /// once per site, after its left and upper neighbours and before the site below its left one.
    /// `index` counts the sites in raster order.
    fn enter<S: Simd>(&mut self, simd: S, index: usize, site: Site<W>) -> Vectors<S, W>;

    /// The left and upper states that gave `state` that sum.
    fn parents<S: Simd>(
        &self,
        simd: S,
        index: usize,
        site: Site<W>,
        state: usize,
    ) -> (usize, usize);
}

/// The plain mesh: one table for every site.
pub(crate) struct Plain<'a, const W: usize> {
    transitions: &'a Transitions,
    /// `[site]`: the states whose parents are not the neighbours' best states.
    off_best: Vec<Marks<W>>,
}

impl<'a, const W: usize> Plain<'a, W> {
    pub fn new(transitions: &'a Transitions, sites: usize) -> Result<Self> {
        Ok(Self { transitions, off_best: crate::base::runtime::filled(Marks::NONE, sites)? })
    }

    /// Raises `best` by every pair of a left and an upper candidate, `N` by `N` at a time.
    #[inline(always)]
    fn try_pairs<S: Simd, const N: usize>(
        &self,
        simd: S,
        Site { left, up, .. }: Site<W>,
        [lefts, ups]: [StateSet<W>; 2],
        best: &mut Vectors<S, W>,
    ) {
        let table = self.transitions;
        for columns in ups.blocks::<N>(table.states) {
            for rows in lefts.blocks::<N>(table.states) {
                for i in rows {
                    let row = table.after_left::<W>(i);
                    let mut own = load(simd, &row[columns[0]]);
                    for sum in &mut own {
                        *sum += up.score(columns[0]);
                    }
                    for &j in &columns[1..] {
                        relax(simd, &mut own, &row[j], up.score(j));
                    }
                    for w in 0..W {
                        best[w] = best[w].max(own[w] + left.score(i));
                    }
                }
            }
        }
    }
}

impl<const W: usize> TransitionSource<W> for Plain<'_, W> {
    #[inline(always)]
    fn enter<S: Simd>(&mut self, simd: S, index: usize, site: Site<W>) -> Vectors<S, W> {
        let (table, Site { left, up, .. }) = (self.transitions, site);
        let base = load(simd, table.over_state(left.best, up.best));
        let gains = table.gains(simd, left.best, up.best);
        let mut best = base;
        if left.best == table.states || up.best == table.states {
            for i in StateSet::candidates(simd, left.scores, gains.left, 0.0) {
                relax(simd, &mut best, table.over_state(i, up.best), left.score(i));
            }
            for j in StateSet::candidates(simd, up.scores, gains.up, 0.0) {
                relax(simd, &mut best, table.over_state(left.best, j), up.score(j));
            }
        } else {
            let lefts = StateSet::candidates(simd, left.scores, gains.rows, 0.0).with(left.best);
            let ups = StateSet::candidates(simd, up.scores, gains.columns, 0.0).with(up.best);
            // Among few states there are seldom more than two candidates.
            if W == 1 {
                self.try_pairs::<S, 2>(simd, site, [lefts, ups], &mut best);
            } else {
                self.try_pairs::<S, 3>(simd, site, [lefts, ups], &mut best);
            }
        }
        self.off_best[index] = Marks::raised(&best, &base);
        best
    }

    /// Few sites need their back-pointers, so they are found again instead of being stored. Ties
    /// go to the neighbours' best states, and then to the lowest.
    #[inline(always)]
    fn parents<S: Simd>(
        &self,
        simd: S,
        index: usize,
        site: Site<W>,
        state: usize,
    ) -> (usize, usize) {
        let (table, Site { left, up, .. }) = (self.transitions, site);
        let mut parents = (left.best, up.best);
        if !self.off_best[index].has(state) {
            return parents;
        }
        if up.best == table.states {
            return (best_sum(simd, left.scores, 0.0, table.over_left(up.best, state)).1, up.best);
        }
        if left.best == table.states {
            return (left.best, best_sum(simd, up.scores, 0.0, table.over_up(left.best, state)).1);
        }
        let mut highest = f32::NEG_INFINITY;
        let gains = table.gains(simd, left.best, up.best);
        for i in StateSet::candidates(simd, left.scores, gains.rows, 0.0) {
            let (sum, j) = best_sum(simd, up.scores, left.score(i), table.over_up(i, state));
            if sum > highest {
                (highest, parents) = (sum, (i, j));
            }
        }
        parents
    }
}

/// The largest of `scores + offset + row`, and its first place.
#[inline(always)]
pub(crate) fn best_sum<S: Simd, const W: usize>(
    simd: S,
    scores: &[Lanes; W],
    offset: f32,
    row: &[Lanes; W],
) -> (f32, usize) {
    let mut sums = [Lanes::ZERO; W];
    for w in 0..W {
        sums[w].store(scores[w].load(simd) + offset + row[w].load(simd));
    }
    arg_max(simd, &sums)
}

/// Fills the trellis, a band of rows at a time. Within a band it follows the anti-diagonals, whose
/// sites do not depend on each other, so the processor can overlap them.
#[simd]
pub(crate) fn sweep<S: Simd, const W: usize>(
    simd: S,
    runtime: &Runtime,
    source: &mut impl TransitionSource<W>,
    scores: &Scores,
    trellis: &mut Trellis,
) -> Result<()> {
    let [_, rows, cols] = scores.shape;
    let emissions: &[[Lanes; W]] = scores.values.as_chunks().0;
    for top in (0..rows).step_by(BAND) {
        runtime.check()?;
        let height = BAND.min(rows - top);
        for diagonal in 0..cols + height - 1 {
            for down in (diagonal + 1).saturating_sub(cols)..height.min(diagonal + 1) {
                let (row, col) = (top + down, diagonal - down);
                let index = row * cols + col;
                let mut sums = source.enter(simd, index, trellis.site(row, col, cols));
                for (sum, emission) in sums.iter_mut().zip(&emissions[index]) {
                    *sum += emission.load(simd);
                }
                if !trellis.set(index, sums) {
                    return Err(impossible(scores.shape, index));
                }
            }
        }
    }
    Ok(())
}

//! The sweep's source of transitions when regions have sizes.
//!
//! Every state of every site carries the height and width of its region along its best path. The
//! transitions then differ from site to site, so they are worked out for one left state at a time,
//! with vectors across the upper states. Left states that trail too far to matter are skipped.

use std::sync::Arc;

use fearless_simd::{i32x8, prelude::*};

use super::{Odds, OddsTables, SemiMarkov};
use crate::base::runtime::filled;
use crate::base::simd::{LANES, Lanes, arg_max, flat, flat_mut, ln, splat};
use crate::mesh::decoder::{Site, StateSet, TransitionSource, Vectors, load};
use crate::{Result, Shape};

/// A pair of parents is coded as `left << SHIFT | up`.
const SHIFT: u32 = 8;

/// `[axis][vector][lane]`: each state's height and width.
type Extents<const W: usize> = [[[i32; LANES]; W]; 2];

pub(crate) struct WithSizes<'a, const W: usize> {
    model: &'a SemiMarkov,
    odds: Arc<OddsTables>,
    /// `[col]`, for the lowest site so far.
    extents: Vec<Extents<W>>,
    /// `[site][vector][lane]`
    parents: Vec<[[u16; LANES]; W]>,
    /// 0 for a state and infinity for padding.
    padding: [Lanes; W],
}

/// All states of one neighbour, with the odds that their regions grow.
struct Candidates<'a, const W: usize> {
    /// As in the first row; elsewhere they are the upper neighbour's.
    are_left: bool,
    scores: &'a [Lanes; W],
    ratios: [Lanes; W],
    logs: [Lanes; W],
}

/// The best way into each state so far.
struct Best<S: Simd, const W: usize> {
    sums: Vectors<S, W>,
    parents: [i32x8<S>; W],
}

impl<S: Simd, const W: usize> Best<S, W> {
    #[inline(always)]
    fn offer(&mut self, w: usize, sums: fearless_simd::f32x8<S>, parents: i32x8<S>) {
        self.parents[w] = sums.simd_gt(self.sums[w]).select(parents, self.parents[w]);
        self.sums[w] = self.sums[w].max(sums);
    }

    /// No transition raises a sum, so parents that score no more than this cannot win any state.
    #[inline(always)]
    fn worst(&self, simd: S, padding: &[Lanes; W]) -> f32 {
        let mut worst = splat(simd, f32::INFINITY);
        for w in 0..W {
            worst = worst.min(self.sums[w].max(padding[w].load(simd)));
        }
        worst.reduce_min()
    }
}

/// The states of one vector.
#[inline(always)]
fn states_of<S: Simd>(simd: S, w: usize) -> i32x8<S> {
    i32x8::load_array(simd, [0, 1, 2, 3, 4, 5, 6, 7]) + (w * LANES) as i32
}

impl<'a, const W: usize> WithSizes<'a, W> {
    pub fn new(model: &'a SemiMarkov, [_, rows, cols]: Shape) -> Result<Self> {
        let mut padding = [Lanes::IMPOSSIBLE; W];
        flat_mut(&mut padding)[model.states..].fill(f32::INFINITY);
        Ok(Self {
            model,
            odds: model.odds(rows.max(cols)),
            extents: filled([[[1; LANES]; W]; 2], cols)?,
            parents: filled([[0; LANES]; W], rows * cols)?,
            padding,
        })
    }

    #[inline(always)]
    fn odds(&self, col: usize, axis: usize, state: usize) -> Odds {
        self.odds.get(axis, state, self.extents[col][axis].as_flattened()[state] as usize)
    }

    #[inline(always)]
    fn candidates<'b>(
        &self,
        scores: &'b [Lanes; W],
        col: usize,
        are_left: bool,
    ) -> Candidates<'b, W> {
        let (col, axis) = if are_left { (col - 1, 1) } else { (col, 0) };
        let mut candidates = Candidates {
            are_left,
            scores,
            ratios: [Lanes([1.0; LANES]); W],
            logs: [Lanes::ZERO; W],
        };
        for state in 0..self.model.states.min(W * LANES) {
            let odds = self.odds(col, axis, state);
            flat_mut(&mut candidates.ratios)[state] = odds.ratio;
            flat_mut(&mut candidates.logs)[state] = odds.log;
        }
        candidates
    }

    /// Offers the states that start a new region after the parents `left` and `up`.
    #[inline(always)]
    fn start<S: Simd>(&self, simd: S, best: &mut Best<S, W>, [left, up]: [usize; 2], sum: f32) {
        let rows: &[[Lanes; W]] = self.model.fresh_rows.as_chunks().0;
        let row = load(simd, &rows[left * (self.model.states + 1) + up]);
        for w in 0..W {
            best.offer(w, row[w] + sum, i32x8::splat(simd, (left << SHIFT | up) as i32));
        }
    }

    /// Offers every pair of one of the `candidates` and one `state` of the other neighbour.
    /// `threshold` is the worst sum so far, if there has been an offer.
    #[inline(always)]
    fn pair_with<S: Simd>(
        &self,
        simd: S,
        best: &mut Best<S, W>,
        (state, score, odds): (usize, f32, Odds),
        candidates: &Candidates<W>,
        threshold: Option<f32>,
    ) {
        let pair =
            |candidate| if candidates.are_left { [candidate, state] } else { [state, candidate] };
        let has_fresh: &[Lanes; W] =
            &self.model.has_fresh_rows[usize::from(candidates.are_left)].as_chunks().0[state];
        // Each pair's score, less the log of the sum of its weights; and the same without `state`.
        let (mut sums, mut others) = ([Lanes::ZERO; W], [Lanes::ZERO; W]);
        for w in 0..W {
            let (states, ratios) = (states_of(simd, w), candidates.ratios[w].load(simd));
            let is_same = states.simd_eq(state as i32);
            let total =
                is_same.select(ratios * odds.ratio, ratios + odds.ratio) + has_fresh[w].load(simd);
            let sum = candidates.scores[w].load(simd) + score - ln(simd, total);
            let grown = sum + candidates.logs[w].load(simd);
            let parents = if candidates.are_left {
                (states << SHIFT) | state as i32
            } else {
                states | (state << SHIFT) as i32
            };
            best.offer(w, is_same.select(grown + odds.log, grown), parents);
            sums[w].store(sum);
            others[w].store(is_same.select(splat(simd, f32::NEG_INFINITY), sum));
        }
        let (sum, candidate) = arg_max(simd, &others);
        let [left, up] = pair(candidate);
        for w in 0..W {
            let is_own = states_of(simd, w).simd_eq(state as i32);
            let grown = is_own.select(splat(simd, sum + odds.log), splat(simd, f32::NEG_INFINITY));
            best.offer(w, grown, i32x8::splat(simd, (left << SHIFT | up) as i32));
        }
        let mut starters = StateSet::above(simd, &sums, threshold.unwrap_or(f32::INFINITY));
        if threshold.is_none() {
            // The likeliest pair alone gives nearly every state a sum, and the rest a threshold.
            let (sum, first) = arg_max(simd, &sums);
            self.start(simd, best, pair(first), sum);
            starters = StateSet::above(simd, &sums, best.worst(simd, &self.padding)).without(first);
        }
        for candidate in starters {
            self.start(simd, best, pair(candidate), flat(&sums)[candidate]);
        }
    }

    /// Records the parents, and gives each state the size of the region that they put it in.
    #[inline(always)]
    fn commit<S: Simd>(&mut self, simd: S, index: usize, col: usize, parents: &[i32x8<S>; W]) {
        let (left, up) = (self.extents[col.saturating_sub(1)], &mut self.extents[col]);
        let one = i32x8::splat(simd, 1);
        for w in 0..W {
            let is_left = (parents[w] >> SHIFT).simd_eq(states_of(simd, w));
            let is_up = (parents[w] & ((1 << SHIFT) - 1)).simd_eq(states_of(simd, w));
            for axis in 0..2 {
                let from_left = i32x8::load_array(simd, left[axis][w]) + axis as i32;
                let from_up = i32x8::load_array(simd, up[axis][w]) + (1 - axis as i32);
                let size = is_left.select(from_left, one).max(is_up.select(from_up, one));
                size.store_array(&mut up[axis][w]);
            }
            let mut codes = [0; LANES];
            parents[w].store_array(&mut codes);
            for (out, code) in self.parents[index][w].iter_mut().zip(codes) {
                *out = code as u16;
            }
        }
    }
}

impl<const W: usize> TransitionSource<W> for WithSizes<'_, W> {
    #[inline(always)]
    fn enter<S: Simd>(&mut self, simd: S, index: usize, site: Site<W>) -> Vectors<S, W> {
        let (Site { left, up, col }, outside) = (site, self.model.states);
        let mut best = Best {
            sums: [splat(simd, f32::NEG_INFINITY); W],
            parents: [i32x8::splat(simd, (outside << SHIFT | outside) as i32); W],
        };
        if index == 0 {
            self.start(simd, &mut best, [outside; 2], 0.0);
        } else {
            let (single, many) = if up.best == outside { (up, left) } else { (left, up) };
            let candidates = self.candidates(many.scores, col, up.best == outside);
            let (mut state, mut threshold) = (single.best, None);
            let mut waiting = StateSet::<W>::NONE;
            loop {
                let one = if state == outside {
                    (state, 0.0, Odds::NEVER)
                } else {
                    (state, single.score(state), self.odds(col - 1, 1, state))
                };
                self.pair_with(simd, &mut best, one, &candidates, threshold);
                if threshold.is_none() {
                    let worst = *threshold.insert(best.worst(simd, &self.padding));
                    waiting = StateSet::above(simd, single.scores, worst);
                    waiting = if state == outside { waiting } else { waiting.without(state) };
                }
                let Some(next) = waiting.next() else { break };
                state = next;
            }
        }
        self.commit(simd, index, col, &best.parents);
        best.sums
    }

    #[inline(always)]
    fn parents<S: Simd>(&self, _: S, index: usize, _: Site<W>, state: usize) -> (usize, usize) {
        let code = usize::from(self.parents[index].as_flattened()[state]);
        (code >> SHIFT, code & ((1 << SHIFT) - 1))
    }
}

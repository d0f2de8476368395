//! The sweep's source of transitions when regions have sizes.
//!
//! Every state of every site carries the height and width of its region along its best path. The
//! transitions then differ from site to site, so they are worked out for a block of pairs of
//! parents at a time. Parents that trail too far to matter are skipped.

use std::sync::Arc;

use fearless_simd::{f32x8, i32x8, prelude::*};

use super::{Odds, OddsTables, SemiMarkov};
use crate::base::runtime::filled;
use crate::base::simd::{LANES, Lanes, ln, rough_ln, splat};
use crate::mesh::decoder::{Neighbour, Site, StateSet, TransitionSource, Vectors};
use crate::{Result, Shape};

/// A pair of parents is coded as `left << SHIFT | up`.
const SHIFT: u32 = 8;
/// The left and the upper states in a block, whose pairs fill a vector.
const LEFTS: usize = 2;
const UPS: usize = LANES / LEFTS;

/// `[axis][vector][lane]`: each state's height and width.
type Extents<const W: usize> = [[[i32; LANES]; W]; 2];

pub(crate) struct WithSizes<'a, const W: usize> {
    model: &'a SemiMarkov,
    odds: Arc<OddsTables>,
    /// `[col]`, for the lowest site so far.
    extents: Vec<Extents<W>>,
    /// `[site][vector][lane]`
    parents: Vec<[[u16; LANES]; W]>,
}

/// One state of a neighbour, with the odds that its region grows into the site.
#[derive(Clone, Copy)]
struct Parent {
    state: usize,
    score: f32,
    odds: Odds,
}

impl Parent {
    /// The log-odds in its own state's lane, and 0 in the others.
    #[inline(always)]
    fn growth<S: Simd, const W: usize>(&self, simd: S) -> Vectors<S, W> {
        let mut growth = [splat(simd, 0.0); W];
        for w in 0..W {
            let is_own = states_of(simd, w).simd_eq(self.state as i32);
            growth[w] = is_own.select(splat(simd, self.odds.log), growth[w]);
        }
        growth
    }
}

/// The best way into each state so far.
struct Best<S: Simd, const W: usize> {
    sums: Vectors<S, W>,
    parents: [i32x8<S>; W],
}

/// The states of one vector.
#[inline(always)]
fn states_of<S: Simd>(simd: S, w: usize) -> i32x8<S> {
    i32x8::load_array(simd, [0, 1, 2, 3, 4, 5, 6, 7]) + (w * LANES) as i32
}

impl<'a, const W: usize> WithSizes<'a, W> {
    pub fn new(model: &'a SemiMarkov, [_, rows, cols]: Shape) -> Result<Self> {
        Ok(Self {
            model,
            odds: model.odds(rows.max(cols)),
            extents: filled([[[1; LANES]; W]; 2], cols)?,
            parents: filled([[0; LANES]; W], rows * cols)?,
        })
    }

    /// Some `states` of the neighbour before `col` along `axis`.
    #[inline(always)]
    fn of<const N: usize>(
        &self,
        neighbour: Neighbour<W>,
        col: usize,
        axis: usize,
        states: [usize; N],
    ) -> [Parent; N] {
        let mut parents = [Parent { state: self.model.states, score: 0.0, odds: Odds::NEVER }; N];
        if neighbour.best < self.model.states {
            let sizes = self.extents[col - axis][axis].as_flattened();
            for (parent, state) in parents.iter_mut().zip(states) {
                let odds = self.odds.get(axis, state, sizes[state] as usize);
                *parent = Parent { state, score: neighbour.score(state), odds };
            }
        }
        parents
    }

    #[inline(always)]
    fn place(&self, left: &Parent, up: &Parent) -> usize {
        left.state * (self.model.states + 1) + up.state
    }

    /// The likeliest pair of parents gives every state more than this. No transition raises a sum,
    /// so parents that score no more cannot win any state.
    #[inline(always)]
    fn threshold<S: Simd>(&self, simd: S, left: Parent, up: Parent) -> f32 {
        let (h, v, place) = (left.odds, up.odds, self.place(&left, &up));
        let own =
            |parent: Parent| if parent.state < self.model.states { parent.odds.log } else { 0.0 };
        let (total, least) = if left.state == up.state {
            (h.ratio * v.ratio, own(left) + own(up))
        } else {
            (h.ratio + v.ratio, own(left).min(own(up)))
        };
        let log_total = rough_ln(simd, splat(simd, total + self.model.has_fresh[place]))[0] + 0.1;
        (least.min(self.model.least_fresh[place]) - log_total).min(-0.01)
    }

    /// Offers each state every pair of one of the `lefts` and one of the `ups`.
    #[inline(always)]
    fn offer<S: Simd>(
        &self,
        simd: S,
        best: &mut Best<S, W>,
        lefts: [Parent; LEFTS],
        ups: [Parent; UPS],
    ) {
        let [mut h, mut v, mut fresh, mut scores, mut steps] = [[0.0; LANES]; 5];
        for lane in 0..LANES {
            let (left, up) = (&lefts[lane / UPS], &ups[lane % UPS]);
            (h[lane], v[lane]) = (left.odds.ratio, up.odds.ratio);
            (scores[lane], steps[lane]) =
                (left.score + up.score, (left.state as i32 - up.state as i32) as f32);
            fresh[lane] = self.model.has_fresh[self.place(left, up)];
        }
        let load = |values| f32x8::load_array(simd, values);
        let total =
            load(steps).simd_eq(0.0).select(load(h) * load(v), load(h) + load(v)) + load(fresh);
        let mut sums = Lanes::ZERO;
        sums.store(load(scores) - ln(simd, total));
        let rows: &[[Lanes; W]] = self.model.fresh_rows.as_chunks().0;
        let mut across = [[splat(simd, 0.0); W]; LEFTS];
        for a in 0..LEFTS {
            across[a] = lefts[a].growth(simd);
        }
        for (b, up) in ups.iter().enumerate() {
            let down = up.growth::<S, W>(simd);
            for (a, left) in lefts.iter().enumerate() {
                let row = &rows[self.place(left, up)];
                let code = i32x8::splat(simd, (left.state << SHIFT | up.state) as i32);
                for w in 0..W {
                    let sum = row[w].load(simd) + sums.0[a * UPS + b] + down[w] + across[a][w];
                    best.parents[w] = sum.simd_gt(best.sums[w]).select(code, best.parents[w]);
                    best.sums[w] = best.sums[w].max(sum);
                }
            }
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
        let (Site { left, up, col }, states) = (site, self.model.states);
        let mut best = Best {
            sums: [splat(simd, f32::NEG_INFINITY); W],
            parents: [i32x8::splat(simd, (states << SHIFT | states) as i32); W],
        };
        let ([first], [second]) =
            (self.of(left, col, 1, [left.best]), self.of(up, col, 0, [up.best]));
        let threshold = self.threshold(simd, first, second);
        let lefts = StateSet::above(simd, left.scores, threshold);
        for ups in StateSet::above(simd, up.scores, threshold).blocks(states) {
            let ups = self.of(up, col, 0, ups);
            for lefts in lefts.blocks(states) {
                self.offer(simd, &mut best, self.of(left, col, 1, lefts), ups);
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

//! Improves a labelling by decoding each row, then each column, with all the others held fixed.
//!
//! A line is then an ordinary chain, which Viterbi solves exactly, so the joint probability never
//! falls. This is not in the paper.
//!
//! Scores are measured from the line's old labels instead of from the best state. Those are known
//! beforehand and seldom have a candidate, so most steps need not wait for the one before.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Transitions;
use super::decoder::{Marks, StateSet, best_sum, load, relax};
use crate::base::runtime::filled;
use crate::base::scores::Scores;
use crate::base::simd::{Lanes, arg_max, flat};
use crate::{Label, Result, Runtime};

/// A label that scores less than this would cost the other states their precision.
const MIN_ANCHOR_SCORE: f32 = -256.0;

/// One site of a line.
#[derive(Clone, Copy)]
struct ChainSite<const W: usize> {
    /// At first what the site alone adds for each state; then the best sum over the line so far.
    scores: [Lanes; W],
    /// The state from which the next step measures.
    anchor: usize,
    /// The label beside this site in the previous line.
    beside: usize,
    /// The states whose parent is not the previous anchor.
    off_best: Marks<W>,
}

/// Decodes every row again, or with `COLUMNS` every column.
#[simd]
pub(crate) fn refine<S: Simd, const W: usize, const COLUMNS: bool>(
    simd: S,
    runtime: &Runtime,
    table: &Transitions,
    scores: &Scores,
    labels: &mut [Label],
) -> Result<()> {
    let [_, rows, cols] = scores.shape;
    let (lines, len, across, along) =
        if COLUMNS { (cols, rows, 1, cols) } else { (rows, cols, cols, 1) };
    let emissions: &[[Lanes; W]] = scores.values.as_chunks().0;
    let outside = table.states;
    let blank =
        ChainSite { scores: [Lanes::ZERO; W], anchor: 0, beside: outside, off_best: Marks::NONE };
    let mut steps = filled(blank, len)?;
    for line in 0..lines {
        runtime.check()?;
        let mut other = outside;
        for (place, step) in steps.iter_mut().enumerate() {
            let site = line * across + place * along;
            let mut own = load(simd, &emissions[site]);
            if line + 1 < lines {
                // This site is also a parent of the one beside it in the next line.
                let child = labels[site + across] as usize;
                let row = over_beside::<W, COLUMNS>(table, other, child);
                for w in 0..W {
                    own[w] += row[w].load(simd);
                }
                other = child;
            }
            for w in 0..W {
                step.scores[w].store(own[w]);
            }
            step.anchor = labels[site] as usize;
            step.beside = if line > 0 { labels[site - across] as usize } else { outside };
        }
        if !forward::<S, W, COLUMNS>(simd, table, &mut steps) {
            // Hard zeros leave this line no labelling that fits its neighbours.
            continue;
        }
        let mut state = arg_max(simd, &steps[len - 1].scores).1;
        for place in (1..len).rev() {
            labels[line * across + place * along] = state as Label;
            let (previous, step) = (&steps[place - 1], &steps[place]);
            state = if step.off_best.has(state) {
                let row = over_previous::<W, COLUMNS>(table, step.beside, state);
                best_sum(simd, &previous.scores, 0.0, row).1
            } else {
                previous.anchor
            };
        }
        labels[line * across] = state as Label;
    }
    Ok(())
}

/// Viterbi's forward pass along one line. Says whether any labelling is possible.
#[inline(always)]
fn forward<S: Simd, const W: usize, const COLUMNS: bool>(
    simd: S,
    table: &Transitions,
    steps: &mut [ChainSite<W>],
) -> bool {
    let parents = |previous, beside| if COLUMNS { (beside, previous) } else { (previous, beside) };
    let (mut previous, mut anchor, mut lead) = (&[Lanes::IMPOSSIBLE; W], table.states, 0.0);
    for step in steps {
        let (left, up) = parents(anchor, step.beside);
        let base = load::<S, W>(simd, table.over_state(left, up));
        let gains = table.gains(simd, left, up);
        let gains = if COLUMNS { gains.up } else { gains.left };
        let mut sums = base;
        for candidate in StateSet::candidates(simd, previous, gains, lead) {
            let (left, up) = parents(candidate, step.beside);
            relax(simd, &mut sums, table.over_state(left, up), flat(previous)[candidate] - lead);
        }
        for w in 0..W {
            step.scores[w].store(sums[w] + step.scores[w].load(simd));
        }
        step.off_best = Marks::raised(&sums, &base);
        lead = flat(&step.scores)[step.anchor];
        if lead < MIN_ANCHOR_SCORE {
            (lead, step.anchor) = arg_max(simd, &step.scores);
            if lead == f32::NEG_INFINITY {
                return false;
            }
        }
        (previous, anchor) = (&step.scores, step.anchor);
    }
    true
}

/// The transitions into `state`, over its parent in the same line.
#[inline(always)]
fn over_previous<const W: usize, const COLUMNS: bool>(
    table: &Transitions,
    beside: usize,
    state: usize,
) -> &[Lanes; W] {
    if COLUMNS { table.over_up(beside, state) } else { table.over_left(beside, state) }
}

/// The transitions into `state`, over its parent in the line before.
#[inline(always)]
fn over_beside<const W: usize, const COLUMNS: bool>(
    table: &Transitions,
    previous: usize,
    state: usize,
) -> &[Lanes; W] {
    if COLUMNS { table.over_left(previous, state) } else { table.over_up(previous, state) }
}

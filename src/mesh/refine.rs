//! Improves a labelling by decoding each row, then each column, with all the others held fixed.
//!
//! A line is then an ordinary chain, which Viterbi solves exactly, so the joint probability never
//! falls. This is not in the paper.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::Transitions;
use super::decoder::{Neighbour, StateSet, Trellis, best_sum, load, relax};
use crate::scores::Scores;
use crate::simd::Lanes;
use crate::{Label, Result, Runtime};

/// Decodes every row again, or with `COLUMNS` every column.
#[simd]
pub(crate) fn refine<S: Simd, const W: usize, const COLUMNS: bool>(
    simd: S,
    runtime: &Runtime,
    table: &Transitions,
    scores: &Scores,
    trellis: &mut Trellis,
    labels: &mut [Label],
) -> Result<()> {
    let [_, rows, cols] = scores.shape;
    let (lines, len, across, along) =
        if COLUMNS { (cols, rows, 1, cols) } else { (rows, cols, cols, 1) };
    let emissions: &[[Lanes; W]] = scores.values.as_chunks().0;
    let outside = table.states;
    // A site's parents are the previous site of its line and the one beside it in the last line.
    let parents = |previous, beside| if COLUMNS { (beside, previous) } else { (previous, beside) };
    'lines: for line in 0..lines {
        runtime.check()?;
        let beside = |labels: &[Label], step: usize| match line {
            0 => outside,
            _ => labels[(line - 1) * across + step * along] as usize,
        };
        for step in 0..len {
            let site = line * across + step * along;
            let previous =
                if step > 0 { trellis.at::<W>(step - 1) } else { Neighbour::outside(outside) };
            let beside = beside(labels, step);
            let (left, up) = parents(previous.best, beside);
            let mut sums = load::<S, W>(simd, table.over_state(left, up));
            let gains = table.gains(simd, left, up);
            for rival in StateSet::rivals(
                simd,
                previous.scores,
                if COLUMNS { &gains.up } else { &gains.left },
            ) {
                let (left, up) = parents(rival, beside);
                relax(simd, &mut sums, table.over_state(left, up), previous.score(rival));
            }
            let mut own = load(simd, &emissions[site]);
            if line + 1 < lines {
                // This site is also a parent of the one beside it in the next line.
                let child = labels[site + across] as usize;
                let other = if step > 0 { labels[site + across - along] as usize } else { outside };
                let row = if COLUMNS {
                    table.over_left::<W>(other, child)
                } else {
                    table.over_up(other, child)
                };
                for w in 0..W {
                    own[w] += row[w].load(simd);
                }
            }
            for w in 0..W {
                sums[w] += own[w];
            }
            if !trellis.set(step, sums) {
                // Hard zeros leave this line no labelling that fits its neighbours.
                continue 'lines;
            }
        }
        let mut state = trellis.at::<W>(len - 1).best;
        for step in (1..len).rev() {
            labels[line * across + step * along] = state as Label;
            let beside = beside(labels, step);
            let row =
                if COLUMNS { table.over_up(beside, state) } else { table.over_left(beside, state) };
            state = best_sum::<S, W>(simd, trellis.at(step - 1).scores, 0.0, row).1;
        }
        labels[line * across] = state as Label;
    }
    Ok(())
}

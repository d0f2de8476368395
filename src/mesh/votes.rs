//! Backtracking by counting paths (DeMenthon et al., 2000, section 6, step 4).
//!
//! Many paths lead back from the last site to any other, and they may disagree; a site takes the
//! state that most of them reach. The counts overflow on large images, so shares are carried: with
//! `a` rows below a site and `r` columns to its right, `r / (a + r)` of the paths come from the
//! right and the rest from below.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::decoder::{TransitionSource, Trellis};
use crate::{Label, Result, Runtime, Shape};

/// Shares this close are one count of paths that was rounded in two ways.
const TIE: f64 = 1e-12;
/// Shares only ever mix, so one this small can never matter again.
const NEGLIGIBLE: f64 = 1e-17;

/// A state and its share of the paths.
type Vote = (usize, f64);

#[inline(always)]
fn cast(votes: &mut Vec<Vote>, state: usize, share: f64) {
    match votes.iter_mut().find(|vote| vote.0 == state) {
        Some(vote) => vote.1 += share,
        None if share > NEGLIGIBLE => votes.push((state, share)),
        None => {}
    }
}

fn winner(votes: &[Vote]) -> usize {
    let most = votes.iter().fold(0.0, |most, vote| vote.1.max(most));
    let leaders = votes.iter().filter(|vote| vote.1 >= most - TIE);
    leaders.map(|vote| vote.0).min().expect("some path reaches every site")
}

/// Writes each site's state and, if `ambiguity` is not empty, the entropy of its shares in nats.
#[simd]
pub(crate) fn backtrack<S: Simd, const W: usize>(
    simd: S,
    runtime: &Runtime,
    source: &impl TransitionSource<W>,
    trellis: &Trellis,
    [_, rows, cols]: Shape,
    labels: &mut [Label],
    ambiguity: &mut [f32],
) -> Result<()> {
    // What the row below sent up, in the order in which this row will ask: column `col`'s votes
    // end at `ends[col]`.
    let (mut from_below, mut to_above) = (Vec::<Vote>::new(), Vec::<Vote>::new());
    let mut ends = crate::runtime::filled(0, cols)?;
    let mut from_right = vec![(trellis.at::<W>(rows * cols - 1).best, 1.0)];
    let mut votes = Vec::new();
    for row in (0..rows).rev() {
        runtime.check()?;
        let mut start = 0;
        for col in (0..cols).rev() {
            let below = &from_below[start..ends[col]];
            start = ends[col];
            votes.clear();
            match (from_right.as_slice(), below) {
                (&[(a, _)], &[(b, _)]) if a == b => votes.push((a, 1.0)),
                (only, []) | ([], only) => only.iter().for_each(|v| cast(&mut votes, v.0, v.1)),
                (right, below) => {
                    let (a, r) = ((rows - 1 - row) as f64, (cols - 1 - col) as f64);
                    right.iter().for_each(|v| cast(&mut votes, v.0, v.1 * r / (a + r)));
                    below.iter().for_each(|v| cast(&mut votes, v.0, v.1 * a / (a + r)));
                }
            }
            let index = row * cols + col;
            labels[index] = if votes.len() == 1 { votes[0].0 } else { winner(&votes) } as Label;
            if votes.len() > 1 && !ambiguity.is_empty() {
                let entropy: f64 = votes.iter().map(|vote| -vote.1 * vote.1.ln()).sum();
                ambiguity[index] = entropy.max(0.0) as f32;
            }
            from_right.clear();
            let site = trellis.site::<W>(row, col, cols);
            for &(state, share) in &votes {
                let (left, up) = source.parents(simd, index, site, state);
                from_right.push((left, share));
                to_above.push((up, share));
            }
            ends[col] = to_above.len();
        }
        from_right.clear();
        std::mem::swap(&mut from_below, &mut to_above);
        to_above.clear();
    }
    Ok(())
}

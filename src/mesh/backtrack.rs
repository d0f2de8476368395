//! Backtracking by counting paths (DeMenthon et al., 2000, section 6, step 4).
//!
//! Many paths lead back from the last site to any other, and they may disagree; a site takes the
//! state that most of them reach. The counts overflow on large images, so shares are carried: with
//! `a` rows below a site and `r` columns to its right, `r / (a + r)` of the paths come from the
//! right and the rest from below.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::decoder::{TransitionSource, Trellis};
use crate::base::runtime::filled;
use crate::{Label, Result, Runtime, Shape};

/// Shares this close are one count of paths that was rounded in two ways.
const TIE: f64 = 1e-12;
/// Shares only ever mix, so one this small can never matter again.
const NEGLIGIBLE: f64 = 1e-17;

/// A state and its share of the paths.
type Vote = (usize, f64);

/// In place of a state, where the paths disagree.
const MIXED: usize = usize::MAX;

/// What a site sends to one of its parents.
#[derive(Clone, Copy)]
enum PathShares {
    /// All of its paths reach this state.
    Sure(u8),
    /// This many votes, which wait in a queue.
    Mixed(u8),
}

impl PathShares {
    #[inline(always)]
    fn count(self, queue: &mut &[Vote], weight: f64, votes: &mut Vec<Vote>) {
        match self {
            Self::Sure(state) => cast(votes, state.into(), weight),
            Self::Mixed(len) => {
                let own = queue.split_off(..len.into()).expect("its votes were queued");
                own.iter().for_each(|&(state, share)| cast(votes, state, share * weight));
            }
        }
    }
}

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
    let mut from_below = filled(PathShares::Mixed(0), cols)?;
    let mut from_right = PathShares::Sure(trellis.at::<W>(rows * cols - 1).best as u8);
    // The votes of the mixed sites, in the order in which they will be asked for.
    let [mut below, mut above, mut right, mut votes] = [const { Vec::<Vote>::new() }; 4];
    for row in (0..rows).rev() {
        runtime.check()?;
        let mut unread = below.as_slice();
        for col in (0..cols).rev() {
            let (index, site) = (row * cols + col, trellis.site::<W>(row, col, cols));
            let mut state = match (from_right, from_below[col]) {
                (PathShares::Sure(a), PathShares::Sure(b)) if a == b => usize::from(a),
                incoming => {
                    let (a, r) = ((rows - 1 - row) as f64, (cols - 1 - col) as f64);
                    let weight = if a == 0.0 { 1.0 } else { r / (a + r) };
                    votes.clear();
                    incoming.0.count(&mut right.as_slice(), weight, &mut votes);
                    incoming.1.count(&mut unread, 1.0 - weight, &mut votes);
                    if let [(only, _)] = votes[..] { only } else { MIXED }
                }
            };
            if state == MIXED {
                state = winner(&votes);
                if !ambiguity.is_empty() {
                    let entropy: f64 = votes.iter().map(|vote| -vote.1 * vote.1.ln()).sum();
                    ambiguity[index] = entropy.max(0.0) as f32;
                }
                right.clear();
                for &(state, share) in &votes {
                    let (left, up) = source.parents(simd, index, site, state);
                    right.push((left, share));
                    above.push((up, share));
                }
                from_right = PathShares::Mixed(votes.len() as u8);
                from_below[col] = from_right;
            } else {
                let (left, up) = source.parents(simd, index, site, state);
                (from_right, from_below[col]) =
                    (PathShares::Sure(left as u8), PathShares::Sure(up as u8));
            }
            labels[index] = state as Label;
        }
        from_right = PathShares::Mixed(0);
        std::mem::swap(&mut below, &mut above);
        above.clear();
    }
    Ok(())
}

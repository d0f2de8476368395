//! The second-order Markov mesh of DeMenthon, Vuilleumier and Doermann (2000): each site's state
//! depends on the states to its left and above it.

mod counts;
mod decoder;
mod estimate;
mod merging;
mod outlines;
mod passes;
mod refine;
mod sample;
mod semi_markov;
mod sized;
mod transitions;
mod votes;

pub use counts::{Tally, count_triples, tally};
pub use estimate::Frequencies;
pub use merging::merge_states;
pub use outlines::Outlines;
pub use passes::{Decoding, Plan, decode, viterbi};
pub use sample::sample;
pub use transitions::{MAX_STATES, Transitions};

/// Runs `$body` with `$width` as a constant, so that a site's scores can stay in registers.
macro_rules! with_width {
    ($value:expr, $width:ident => $body:expr) => {
        $crate::mesh::with_width!(@arms $value, $width, $body, 1 2 4 8 16)
    };
    (@arms $value:expr, $width:ident, $body:expr, $($each:literal)*) => {
        match $value {
            $($each => {
                const $width: usize = $each;
                $body
            })*
            _ => unreachable!("widths are powers of two up to MAX_STATES / LANES"),
        }
    };
}
pub(crate) use with_width;

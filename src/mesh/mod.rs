//! The second-order Markov mesh of DeMenthon, Vuilleumier and Doermann (2000): each site's state
//! depends on the states to its left and above it.

mod backtrack;
mod decoder;
mod estimate;
mod passes;
mod refine;
mod sample;
mod semi_markov;
mod transitions;

pub use estimate::{MeshTables, count_triples};
pub use passes::{DecodeOptions, MESH_MARGIN, MESH_TILE, decode, viterbi};
pub use sample::sample;
pub use semi_markov::outlines::Outlines;
pub use semi_markov::sizes::{Gamma, Sizes};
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

//! The overlapping tiles in which an image is labelled.
//!
//! Part of the model format: the random trees repeat with the tiles.

use super::{EnsembleInput, TreeEnsemble};
use crate::Shape;

/// The side of a tile in a flat image and in a volume. Smaller tiles divide it.
pub const TREE_TILE: (usize, usize) = (64, 32);
/// The halo that is solved with a tile and then dropped, in a flat image and in a volume. A model
/// may have a narrower one.
pub const TREE_MARGIN: (usize, usize) = (12, 5);

impl TreeEnsemble {
    /// The tile and the margin around it.
    pub(super) fn tile_shape(&self, input: &EnsembleInput) -> (Shape, Shape) {
        let (shape, is_volume) = (input.sites.shape, input.sites.shape[0] > 1);
        let (period, widest) =
            if is_volume { (TREE_TILE.1, TREE_MARGIN.1) } else { (TREE_TILE.0, TREE_MARGIN.0) };
        let (side, margin) = match self.margin {
            None if is_volume && self.states > 48 => (period / 2, widest),
            None => (period, widest),
            Some(margin) if is_volume => {
                let margin = (2 * margin).div_ceil(3).min(widest);
                (if margin > 2 && self.states <= 48 { period } else { period / 2 }, margin)
            }
            // An image that is too small to be cut into chunks fills the lanes with smaller tiles.
            Some(margin) if input.window.shape == shape && shape[1].max(shape[2]) <= period => {
                (period / 4, margin)
            }
            Some(margin) => (period / 2, margin),
        };
        // With narrow margins, an axis that could be cut into chunks is always cut into tiles.
        let longest = (side + 2 * margin).min(self.margin.map_or(usize::MAX, |_| period));
        // The last sliver of a large image gets the same tiles as the rest.
        let is_split: [bool; 3] =
            std::array::from_fn(|a| shape[a] > longest || input.window.shape[a] < shape[a]);
        let tile = std::array::from_fn(|axis| if is_split[axis] { side } else { shape[axis] });
        (tile, is_split.map(|is_split| if is_split { margin } else { 0 }))
    }
}

//! From pixels to one vector per site.

mod appearance;
mod blocks;
mod colour;
mod edges;
mod filters;
mod pixels;
mod projection;
mod pyramid;
mod resize;
mod scaling;
mod survey;
mod texture;
mod units;

pub use appearance::appearance;
pub use blocks::block_dct;
pub use colour::{ColourSpace, convert_colour};
pub use edges::{Upsampler, edge_cuts, edge_steps};
pub use filters::{blur, despeckle, find_spikes};
pub use pixels::{Pixel, Pixels};
pub use projection::Projection;
pub use pyramid::{Layer, Stack, block_means, halve, wide_blur};
pub use resize::resize;
pub use scaling::Scaling;
pub use survey::{Survey, survey};
pub use texture::Texture;
pub use units::Units;

use ndarray::Array4;

use crate::Shape;

/// Features as `[depth, rows, cols, channels]`, with NaN where they are missing.
pub type Features = Array4<f32>;

pub(crate) fn features([depth, rows, cols]: Shape, channels: usize, values: Vec<f32>) -> Features {
    Array4::from_shape_vec([depth, rows, cols, channels], values).expect("a vector per site")
}

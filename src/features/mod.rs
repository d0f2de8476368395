//! From pixels to one vector per site.

mod blocks;
mod colour;
mod filters;
mod projection;
mod scaling;
mod survey;

pub use blocks::block_dct;
pub use colour::{ColourSpace, convert_colour};
pub use filters::{blur, despeckle};
pub use projection::Projection;
pub use scaling::{Pixel, Pixels, Scaling};
pub use survey::{Survey, survey};

use ndarray::Array4;

use crate::Shape;

/// Features as `[depth, rows, cols, channels]`, with NaN where they are missing.
pub type Features = Array4<f32>;

pub(crate) fn features([depth, rows, cols]: Shape, channels: usize, values: Vec<f32>) -> Features {
    Array4::from_shape_vec([depth, rows, cols, channels], values).expect("a vector per site")
}

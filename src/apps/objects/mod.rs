//! The per-pixel steps of separating objects: components, holes, distances, blurs and basins.
//!
//! A mask is `[depth, rows, cols]` in standard layout, with depth 1 for a flat image. Values that
//! only its true pixels have are listed in raster order.

mod basins;
mod blur;
mod components;
mod distances;

use ndarray::ArrayView3;

pub use basins::{Basins, basins};
pub use blur::gaussian_blur;
pub use components::{Components, components, fill_holes};
pub use distances::distances;

use crate::base::error::check_values;
use crate::{Error, Result};

/// The values of an array that is not empty, and few enough to be numbered in 32 bits.
fn flat<'a, T>(array: ArrayView3<'a, T>) -> Result<&'a [T]> {
    let is_allowed = |count| (1.0..=f64::from(1 << 29)).contains(&count);
    check_values("the number of pixels", [array.len() as f64], "from 1 to 2^29", is_allowed)?;
    let value = array.strides()[2] as f64;
    array.to_slice().ok_or(Error::Value { name: "a stride", value, allowed: "in standard layout" })
}

fn check_spacing(spacing: [f64; 3]) -> Result<()> {
    check_values("spacing", spacing, "positive", |side| side > 0.0 && side.is_finite())
}

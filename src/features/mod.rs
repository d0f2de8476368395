//! From pixels to one vector per site.

mod appearance;
mod blocks;
mod colour;
mod derivatives;
mod edges;
mod filters;
mod interpolate;
mod pixels;
mod projection;
mod pyramid;
mod resize;
mod scaling;
mod stack;
mod texture;
mod tile_stats;
mod units;
mod upsample;

pub use appearance::appearance;
pub use blocks::block_dct;
pub use colour::{ColourSpace, convert_colour};
pub use derivatives::derivatives;
pub use edges::{edge_cuts, edge_steps};
pub use filters::{blur, despeckle, find_spikes, local_mean, opening};
pub use interpolate::interpolate;
pub use pixels::{Pixel, Pixels};
pub use projection::Projection;
pub use pyramid::{block_means, halve};
pub use resize::resize;
pub use scaling::Scaling;
pub use stack::{Layer, Stack};
pub use texture::Texture;
pub use tile_stats::{TileStats, tile_stats};
pub use units::Units;
pub use upsample::Upsampler;

use crate::base::grid::{Features, features};

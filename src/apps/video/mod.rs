//! What the video jobs do at every site of every frame.
//!
//! Frames are `[rows, cols, 3]` red, green and blue, and NaN marks a missing site. A `level` is
//! one 255th of the frames' range.

mod background;
mod thumbnail;

pub use background::{Background, Illumination};
pub use thumbnail::{BANDS, Registration, THUMBNAIL_COLS, THUMBNAIL_ROWS, Thumbnail};

/// From red, green and blue to brightness and two colour differences. Grey has no colour, and noise
/// that is independent in red, green and blue stays independent.
pub const OPPONENT: [[f32; 3]; 3] =
    [[1.0 / 3.0, 1.0 / 3.0, 1.0 / 3.0], [0.5, 0.0, -0.5], [-0.25, 0.5, -0.25]];

//! The colour and texture by which whole images are compared.
//!
//! [`Texture`]'s log-energies all rise and fall with contrast. Their differences do not, and are
//! nearly uncorrelated, which suits Gaussians with diagonal covariances. The factors give every
//! feature a spread of about 1 in photographs, so that no scaling has to be learned.
//!
//! Part of the model format: saved indexes and classifiers hold these features, so every
//! constant and factor here, and the features' order, must stay.

use ndarray::{Zip, s};

use super::{Features, Texture, blur, features};
use crate::base::error::{check_shape, check_values};
use crate::base::runtime::filled;
use crate::{Result, Runtime, Sites};

/// Pixels per site along rows and columns.
const BLOCK: usize = 4;
/// One step of 8-bit data.
const FLOOR: f32 = 0.004;
const COLOUR_FACTORS: [f32; 3] = [6.0, 12.0, 12.0];
/// What [`Texture`] measures of three channels at each scale.
const MEASURES: usize = 12;
/// The scales and the traits of each that the short set has; the long set has one more scale.
const SHORT: (usize, usize) = (3, 5);
const TRAITS: usize = 10;

fn traits(measures: &[f32; MEASURES]) -> [f32; TRAITS] {
    let [s0, s1, s2, s3, c0, c1, c2, c3, bright, dark, ..] = *measures;
    let (slope, curvature) = ((s0 + s1 + s2 + s3) / 4.0, (c0 + c1 + c2 + c3) / 4.0);
    [
        slope,
        0.5 * (s0 - s2),
        0.5 * (s1 - s3),
        3.0 * (curvature - slope),
        1.5 * (bright - dark),
        s0 + s2 - s1 - s3,
        2.0 * (c0 - c2),
        2.0 * (c1 - c3),
        2.0 * (c0 + c2 - c1 - c3),
        2.0 * (bright + dark - 2.0 * curvature),
    ]
}

/// For each block of 4 by 4 pixels of a flat RGB image in 0 to 1, 19 features: lightness and two
/// opponent colours, the strength of colour edges, and at three scales the contrast, two
/// orientations, the fineness, and whether spots are bright or dark. With `long`, 25 more follow:
/// five further traits of each scale, and all ten of a fourth scale.
pub fn appearance(runtime: &Runtime, mut rgb: Features, long: bool) -> Result<Features> {
    let (depth, _, _, channels) = rgb.dim();
    check_values("the image's depth", [depth as f64], "1", |depth| depth == 1.0)?;
    check_shape("the image's channel axis", &[channels], &[3])?;
    Sites::new(rgb.view())?;
    for pixel in rgb.as_slice_mut().expect("just checked").as_chunks_mut().0 {
        let [red, green, blue] = *pixel;
        let (r, b) = (red - green, blue - green);
        *pixel = [green + 0.299 * r + 0.114 * b, 0.45 * r + 0.1 * b, 0.22 * r - 0.5 * b];
    }
    let (scales, count) = if long { (SHORT.0 + 1, TRAITS) } else { SHORT };
    let texture = Texture { block: [1, BLOCK, BLOCK], scales, floor: FLOOR, is_volume: false };
    let measured = texture.measure(runtime, Sites::new(rgb.view())?)?;

    let ((_, rows, cols, stride), width) = (measured.dim(), 4 + scales * count);
    let mut values = filled(0.0, rows * cols * width)?;
    let sites = measured.as_slice().expect("standard layout").chunks_exact(stride);
    for (out, site) in values.chunks_exact_mut(width).zip(sites) {
        let by_scale: &[[f32; MEASURES]] = site[3..].as_chunks().0;
        out[3] = (by_scale[1][MEASURES - 2] + by_scale[1][MEASURES - 1]) / 2.0;
        let (short, mut rest) = out[4..].split_at_mut(SHORT.0 * SHORT.1);
        for (scale, traits) in by_scale.iter().map(traits).enumerate() {
            let mut further = &traits[..count];
            if scale < SHORT.0 {
                short[scale * SHORT.1..][..SHORT.1].copy_from_slice(&traits[..SHORT.1]);
                further = &further[SHORT.1..];
            }
            rest.split_off_mut(..further.len()).expect("room for each").copy_from_slice(further);
        }
    }
    // Sixteen pixels are too few to measure texture, but enough for colour.
    let mut smooth = blur(Sites::new(features([1, rows, cols], width, values).view())?, 1)?;
    for (channel, factor) in COLOUR_FACTORS.into_iter().enumerate() {
        Zip::from(smooth.slice_mut(s![.., .., .., channel]))
            .and(measured.slice(s![.., .., .., channel]))
            .for_each(|out, colour| *out = colour * factor);
    }
    Ok(smooth)
}

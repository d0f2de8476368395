//! Colour spaces, from sRGB in 0 to 1 under the D65 white.
//!
//! Part of the model format: saved emissions are in the units of these matrices.

use fearless_simd::{dispatch, f32x8, prelude::*};
use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::{Features, features};
use crate::base::error::check_shape;
use crate::base::runtime::filled;
use crate::base::simd::{LANES, Lanes, exp2_above, flat, flat_mut, ln};
use crate::{Result, Runtime, Sites};

/// A space in which lightness is apart from colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColourSpace {
    /// Luma and colour differences of ITU-R BT.601, with Y in 0 to 1.
    Yuv,
    /// CIE L\*a\*b\*, with L in 0 to 100.
    Lab,
    /// CIE L\*u\*v\*, with L in 0 to 100.
    Luv,
}

/// Pixels that are converted together, a plane for each channel.
const RUN: usize = 256;
const TO_YUV: [[f32; 3]; 3] =
    [[0.299, 0.587, 0.114], [-0.147_141, -0.288_869, 0.436_01], [0.614_975, -0.514_965, -0.100_01]];
/// Linear sRGB to XYZ, each row divided by the white's value.
const TO_XYZ: [[f32; 3]; 3] = [
    [0.433_95, 0.376_21, 0.189_84],
    [0.212_673, 0.715_152, 0.072_175],
    [0.017_757, 0.109_468, 0.872_775],
];
const WHITE: [f32; 3] = [0.950_47, 1.0, 1.088_83];

#[inline(always)]
fn transform<S: Simd>(matrix: &[[f32; 3]; 3], [a, b, c]: [f32x8<S>; 3]) -> [f32x8<S>; 3] {
    let [x, y, z] = matrix;
    [a * x[0] + b * x[1] + c * x[2], a * y[0] + b * y[1] + c * y[2], a * z[0] + b * z[1] + c * z[2]]
}

#[inline(always)]
fn power<S: Simd>(simd: S, base: f32x8<S>, exponent: f32) -> f32x8<S> {
    exp2_above(simd, ln(simd, base) * (exponent * std::f32::consts::LOG2_E), -80.0)
}

#[inline(always)]
fn linearise<S: Simd>(simd: S, value: f32x8<S>) -> f32x8<S> {
    let curve = power(simd, (value.max(0.04).min(1e6) + 0.055) * (1.0 / 1.055), 2.4);
    value.simd_gt(0.04045).select(curve, value * (1.0 / 12.92))
}

/// The cube root with a linear foot, on which CIE lightness is built.
#[inline(always)]
fn compress<S: Simd>(simd: S, value: f32x8<S>) -> f32x8<S> {
    let root = power(simd, value.max(0.008), 1.0 / 3.0);
    value.simd_gt(216.0 / 24389.0).select(root, value.mul_add(841.0 / 108.0, 4.0 / 29.0))
}

/// A NaN in any channel spreads to all three.
#[simd]
fn convert<S: Simd>(simd: S, space: ColourSpace, rgb: &[[f32; 3]], out: &mut [[f32; 3]]) {
    let mut planes = [[Lanes::ZERO; RUN / LANES]; 3];
    let [reds, greens, blues] = planes.each_mut().map(|plane| &mut flat_mut(plane)[..rgb.len()]);
    for at in 0..rgb.len() {
        [reds[at], greens[at], blues[at]] = rgb[at];
    }
    let vectors = rgb.len().div_ceil(LANES);
    // In short passes, so that the processor can overlap the long chains of several vectors.
    for plane in planes.iter_mut().filter(|_| space != ColourSpace::Yuv) {
        for value in &mut plane[..vectors] {
            value.store(linearise(simd, value.load(simd)));
        }
    }
    for at in 0..vectors {
        let pixel = [planes[0][at].load(simd), planes[1][at].load(simd), planes[2][at].load(simd)];
        let mixed = transform(if space == ColourSpace::Yuv { &TO_YUV } else { &TO_XYZ }, pixel);
        for channel in 0..3 {
            planes[channel][at].store(mixed[channel]);
        }
    }
    for plane in planes.iter_mut().filter(|_| space == ColourSpace::Lab) {
        for value in &mut plane[..vectors] {
            value.store(compress(simd, value.load(simd)));
        }
    }
    for at in (0..vectors).filter(|_| space != ColourSpace::Yuv) {
        let [x, y, z] =
            [planes[0][at].load(simd), planes[1][at].load(simd), planes[2][at].load(simd)];
        let converted = if space == ColourSpace::Lab {
            [y.mul_add(116.0, -16.0), (x - y) * 500.0, (y - z) * 200.0]
        } else {
            let lightness = compress(simd, y).mul_add(116.0, -16.0);
            let sum = (x * WHITE[0] + y * 15.0 + z * (3.0 * WHITE[2])).max(1e-12);
            let white = WHITE[0] + 15.0 + 3.0 * WHITE[2];
            let u = x * (4.0 * WHITE[0]) / sum - 4.0 * WHITE[0] / white;
            let v = y * 9.0 / sum - 9.0 / white;
            [lightness, lightness * u * 13.0, lightness * v * 13.0]
        };
        for channel in 0..3 {
            planes[channel][at].store(converted[channel]);
        }
    }
    let [first, second, third] = planes.each_ref().map(|plane| &flat(plane)[..out.len()]);
    for at in 0..out.len() {
        out[at] = [first[at], second[at], third[at]];
    }
}

/// Converts three channels of sRGB. A site that lacks any of them becomes missing.
pub fn convert_colour(runtime: &Runtime, rgb: Sites, space: ColourSpace) -> Result<Features> {
    const CHUNK: usize = 3 * 4096;
    check_shape("the channel axis of an RGB image", &[rgb.channels], &[3])?;
    let mut values = filled(0.0, rgb.values.len())?;
    let chunks = rgb.values.par_chunks(CHUNK).zip(values.par_chunks_mut(CHUNK));
    chunks.try_for_each(|(rgb, out)| {
        for (rgb, out) in rgb.as_chunks().0.chunks(RUN).zip(out.as_chunks_mut().0.chunks_mut(RUN)) {
            dispatch!(runtime.level, simd => convert(simd, space, rgb, out));
        }
        runtime.check()
    })?;
    Ok(features(rgb.shape, 3, values))
}

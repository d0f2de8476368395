//! Discrete cosine transforms of square blocks.
//!
//! Part of the model format: the coefficients' scale and order.

use fearless_simd::{dispatch, prelude::*};
use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::{Features, features};
use crate::base::error::{check_positive, check_values};
use crate::base::runtime::filled;
use crate::base::simd::{LANES, Lanes, or_zero, presence, splat};
use crate::{Result, Runtime, Sites, Window};

/// The first `count` frequencies `(vertical, horizontal)` in JPEG's zigzag order.
fn zigzag(side: usize, count: usize) -> Vec<(usize, usize)> {
    let mut order: Vec<_> = (0..side).flat_map(|v| (0..side).map(move |h| (v, h))).collect();
    order.sort_by_key(|&(v, h)| (v + h, if (v + h) % 2 == 1 { v } else { h }));
    order.truncate(count);
    order
}

/// Transforms one channel of eight blocks, given as `pixels[row, col]`.
#[simd]
fn transform<S: Simd>(
    simd: S,
    pixels: &[Lanes],
    cosines: &[Vec<f32>],
    order: &[(usize, usize)],
    out: &mut [Lanes],
) {
    let side = cosines[0].len();
    let (mut sum, mut count) = (splat(simd, 0.0), splat(simd, 0.0));
    for pixel in pixels {
        sum += or_zero(simd, pixel.load(simd));
        count += presence(simd, std::slice::from_ref(pixel));
    }
    let mean = sum / count;
    // Zero for a block with any pixel, and NaN for one with none.
    out.iter_mut().for_each(
        #[inline(always)]
        |out| out.store(mean * 0.0),
    );
    let mut across = vec![Lanes::ZERO; cosines.len()];
    for (row, pixels) in pixels.chunks_exact(side).enumerate() {
        for (total, cosine) in across.iter_mut().zip(cosines) {
            let mut sum = splat(simd, 0.0);
            for (pixel, &weight) in pixels.iter().zip(cosine) {
                sum = or_zero(simd, pixel.load(simd) - mean).mul_add(weight, sum);
            }
            total.store(sum);
        }
        for (out, &(v, h)) in out.iter_mut().zip(order) {
            out.store(across[h].load(simd).mul_add(cosines[v][row], out.load(simd)));
        }
    }
    out[0].store(mean * side as f32);
}

/// For each `side` by `side` block of each slice, the first `count` coefficients of the
/// orthonormal DCT-II in zigzag order, channel by channel. Pixels that are missing, or beyond the
/// image, count as their block's mean.
pub fn block_dct(runtime: &Runtime, sites: Sites, side: usize, count: usize) -> Result<Features> {
    check_positive("the number of coefficients", count)?;
    check_values(
        "a block's side",
        [side as f64],
        "up to 256, and hold the coefficients",
        |side| side <= 256.0 && side * side >= count as f64,
    )?;
    let order = zigzag(side, count);
    let cosine = |frequency: usize| {
        let scale = (if frequency == 0 { 1.0 } else { 2.0 } / side as f64).sqrt();
        let step = std::f64::consts::PI * frequency as f64 / side as f64;
        (0..side).map(|at| (scale * (step * (at as f64 + 0.5)).cos()) as f32).collect()
    };
    let highest = order.iter().map(|&(v, h)| v.max(h)).max().unwrap_or(0);
    let cosines: Vec<Vec<f32>> = (0..=highest).map(cosine).collect();
    let blocks: Vec<Window> = sites.whole().tiles([1, side, side]).collect();
    let width = sites.channels * count;
    let mut values = filled(0.0, blocks.len() * width)?;
    blocks.par_chunks(LANES).zip(values.par_chunks_mut(LANES * width)).try_for_each(
        |(blocks, out)| {
            let mut packed = vec![Lanes::NAN; side * side * sites.channels];
            for (lane, &block) in blocks.iter().enumerate() {
                sites.fill_lane(block, lane, &mut packed);
            }
            let mut coefficients = vec![Lanes::ZERO; width];
            for (channel, out) in coefficients.chunks_mut(count).enumerate() {
                let pixels: Vec<Lanes> =
                    packed[channel..].iter().step_by(sites.channels).copied().collect();
                dispatch!(runtime.level, simd => transform(simd, &pixels, &cosines, &order, out));
            }
            for (lane, out) in out.chunks_mut(width).enumerate() {
                out.iter_mut().zip(&coefficients).for_each(|(out, vector)| *out = vector.0[lane]);
            }
            runtime.check()
        },
    )?;
    let [depth, rows, cols] = sites.shape;
    Ok(features([depth, rows.div_ceil(side), cols.div_ceil(side)], width, values))
}

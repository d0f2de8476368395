//! Grey or RGB pixels at another size.

use rayon::prelude::*;

use super::{Features, Pixel, Pixels, features};
use crate::base::error::{check_positive, check_values};
use crate::base::runtime::filled;
use crate::{Result, Runtime};

/// Red, green and blue times a weight, and the weight; all zero for a missing pixel.
type Weighted = [f32; 4];
/// Values that are worth a task of their own.
const GRAIN: usize = 1 << 18;
/// Values further than this many ranges from black are held there, so that no sum overflows.
const MAX_RANGES: f64 = 32.0;

/// For each new pixel along an axis, its first old pixel and the weights from there on. The
/// filter is a tent, as wide as it takes to cover every old pixel.
///
/// Part of the model format: saved indexes hold features of images that were resized so.
fn taps(old: usize, new: usize) -> Vec<(usize, Vec<f32>)> {
    let step = old as f64 / new as f64;
    let radius = step.max(1.0);
    let tent = |at: usize| {
        let centre = (at as f64 + 0.5) * step - 0.5;
        let first = (centre - radius + 1.0).floor().max(0.0) as usize;
        let end = ((centre + radius).ceil() as usize).min(old);
        (first, (first..end).map(|i| (1.0 - (i as f64 - centre).abs() / radius) as f32).collect())
    };
    (0..new).map(tent).collect()
}

#[inline(always)]
fn add(sum: &mut Weighted, pixel: &Weighted, weight: f32) {
    for channel in 0..4 {
        sum[channel] += pixel[channel] * weight;
    }
}

/// A flat grey or RGB image as `[1, rows, cols, 3]`, with `black` at 0 and `white` at 1. Pixels
/// that lack any channel are left out of the averages.
pub fn resize<T: Pixel>(
    runtime: &Runtime,
    pixels: Pixels<T>,
    [black, white]: [f64; 2],
    [rows, cols]: [usize; 2],
) -> Result<Features> {
    let ([depth, old_rows, old_cols], channels) = pixels.checked_shape()?;
    check_values("the image's depth", [depth as f64], "1", |depth| depth == 1.0)?;
    check_values("the number of channels", [channels as f64], "1 or 3", |n| n == 1.0 || n == 3.0)?;
    check_values("white less black", [white - black], "positive", |span| span > 0.0)?;
    check_positive("the new size", rows.min(cols))?;

    let (across, per_unit) = (taps(old_cols, cols), 1.0 / (white - black));
    let mut narrow = filled([0.0; 4], old_rows.saturating_mul(cols))?;
    let lines = narrow.par_chunks_mut(cols).enumerate().with_min_len(1 + GRAIN / old_cols);
    type Buffers = (Vec<f64>, Vec<f32>, Vec<Weighted>);
    lines.try_for_each_init(Buffers::default, |(values, units, line), (row, out)| {
        pixels.read_row(0, row, values)?;
        units.clear();
        units.extend(
            values.iter().map(|v| ((v - black) * per_unit).clamp(-MAX_RANGES, MAX_RANGES) as f32),
        );
        let weighted = |r: f32, g: f32, b: f32| {
            if (r + g + b).is_nan() { [0.0; 4] } else { [r, g, b, 1.0] }
        };
        line.clear();
        match channels {
            1 => line.extend(units.iter().map(|&grey| weighted(grey, grey, grey))),
            _ => line.extend(units.as_chunks().0.iter().map(|&[r, g, b]| weighted(r, g, b))),
        }
        for (out, (first, weights)) in out.iter_mut().zip(&across) {
            let mut sum = [0.0; 4];
            line[*first..].iter().zip(weights).for_each(|(pixel, &w)| add(&mut sum, pixel, w));
            *out = sum;
        }
        runtime.check()
    })?;

    let mut values = filled(0.0, rows.saturating_mul(cols).saturating_mul(3))?;
    let mut sums = filled([0.0; 4], cols)?;
    for (out, (first, weights)) in values.chunks_exact_mut(3 * cols).zip(taps(old_rows, rows)) {
        sums.fill([0.0; 4]);
        for (line, weight) in narrow[first * cols..].chunks_exact(cols).zip(weights) {
            sums.iter_mut().zip(line).for_each(|(sum, pixel)| add(sum, pixel, weight));
        }
        for (out, &[r, g, b, weight]) in out.as_chunks_mut().0.iter_mut().zip(&sums) {
            *out = [r / weight, g / weight, b / weight];
        }
    }
    Ok(features([1, rows, cols], 3, values))
}

//! The steps of a guide image, and the cuts that they make between neighbours.

use fearless_simd::{dispatch, prelude::*};
use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::{Features, features};
use crate::base::error::check_values;
use crate::base::grid::{strides, volume};
use crate::base::runtime::filled;
use crate::{Result, Runtime, Sites};

pub(super) fn check_scale(name: &'static str, scale: f32) -> Result<()> {
    check_values(name, [scale.into()], "from 1e-15 to 1e15", |scale| {
        (1e-15..=1e15).contains(&scale)
    })
}

/// Writes the squared distances between the sites of two lines, over the channels that both have,
/// or NaN if there is none. `squares` is a buffer.
#[inline(always)]
fn square_distances(lines: [&[f32]; 2], channels: usize, squares: &mut Vec<f32>, out: &mut [f32]) {
    squares.clear();
    squares.extend(lines[0].iter().zip(lines[1]).map(|(a, b)| (a - b) * (a - b)));
    let has_gaps = squares.iter().fold(false, |any, square| any | square.is_nan());
    let sites = out.iter_mut().zip(squares.chunks_exact(channels));
    match channels {
        1 => out.copy_from_slice(squares),
        _ if has_gaps => sites.for_each(|(out, site)| {
            let known = site.iter().copied().filter(|square| !square.is_nan());
            *out = known.reduce(|a, b| a + b).unwrap_or(f32::NAN);
        }),
        3 => {
            for (out, [a, b, c]) in out.iter_mut().zip(squares.as_chunks().0) {
                *out = a + b + c;
            }
        }
        _ => sites.for_each(|(out, site)| *out = site.iter().sum()),
    }
}

/// One line of [`map_steps`]. The buffers are `[axis, col]` and one for the channels.
#[simd]
fn map_line<S: Simd>(
    _simd: S,
    guide: &Sites,
    line: usize,
    convert: &impl Fn(f32) -> f32,
    [steps, squares]: &mut [Vec<f32>; 2],
    out: &mut [f32],
) {
    let ([_, rows, cols], channels) = (guide.shape, guide.channels);
    let axes = out.len() / cols;
    steps.clear();
    steps.resize(out.len(), f32::NAN);
    let firsts = [cols * usize::from(line < rows), cols * usize::from(line % rows == 0), 1];
    for (steps, axis) in steps.chunks_exact_mut(cols).zip(3 - axes..3) {
        let (start, end) = ((line * cols + firsts[axis]) * channels, (line + 1) * cols * channels);
        if start < end {
            let before = &guide.values[start - strides(guide.shape)[axis] * channels..];
            let lines = [&guide.values[start..end], before];
            square_distances(lines, channels, squares, &mut steps[firsts[axis]..]);
        }
    }
    for step in steps.iter_mut() {
        *step = convert(*step);
    }
    if axes == 2 {
        let (down, across) = steps.split_at(cols);
        for (out, (&down, &across)) in out.as_chunks_mut().0.iter_mut().zip(down.iter().zip(across))
        {
            *out = [down, across];
        }
    } else {
        for (col, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
            *out = [steps[col], steps[cols + col], steps[2 * cols + col]];
        }
    }
}

/// `convert` of the squared distance from each site to its predecessor along each axis: rows and
/// columns for a flat image, and depth first for a volume.
fn map_steps(
    runtime: &Runtime,
    guide: Sites,
    is_volume: bool,
    convert: impl Fn(f32) -> f32 + Sync,
) -> Result<Features> {
    let (cols, axes) = (guide.shape[2], 2 + usize::from(is_volume));
    let mut values = filled(0.0, volume(guide.shape) * axes)?;
    let lines = values.par_chunks_mut(cols * axes).enumerate().with_min_len(1 + 16384 / cols);
    lines.try_for_each_init(Default::default, |buffers, (line, out)| {
        dispatch!(runtime.level, simd => map_line(simd, &guide, line, &convert, buffers, out));
        runtime.check()
    })?;
    Ok(features(guide.shape, axes, values))
}

/// The distance from each site to its predecessor along each axis, over the channels that both
/// have, or NaN if there is none. Its typical size is what `edge_scale` is chosen by.
pub fn edge_steps(runtime: &Runtime, guide: Sites, is_volume: bool) -> Result<Features> {
    map_steps(runtime, guide, is_volume, f32::sqrt)
}

/// Each site's probability of being cut from its predecessor, for the tree ensemble:
/// `ceiling * x^4 / (1 + x^4)` for a step of `x` times `edge_scale`, and 0 where there is no step.
///
/// Part of the model format: a saved edge scale and ceiling belong to this curve.
pub fn edge_cuts(
    runtime: &Runtime,
    guide: Sites,
    is_volume: bool,
    edge_scale: f32,
    ceiling: f32,
) -> Result<Features> {
    check_scale("the edge scale", edge_scale)?;
    check_values("the ceiling", [ceiling.into()], "from 0 to 1", |x| (0.0..=1.0).contains(&x))?;
    let per_square = edge_scale.powi(-2);
    map_steps(runtime, guide, is_volume, |square| {
        let power = (square * per_square) * (square * per_square);
        if power.is_nan() { 0.0 } else { ceiling - ceiling / (1.0 + power) }
    })
}

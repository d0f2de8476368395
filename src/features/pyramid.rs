//! A Gaussian pyramid of features.
//!
//! A blur that is hundreds of sites wide costs no more than a narrow one when it is kept on a grid
//! as coarse as the blur, and is only interpolated where it is needed.

use fearless_simd::{dispatch, prelude::*};
use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::{Features, features};
use crate::base::error::check_values;
use crate::base::grid::volume;
use crate::base::runtime::filled;
use crate::{Result, Runtime, Shape, Sites};

/// Values that are worth a task of their own.
const GRAIN: usize = 1 << 14;

pub(super) fn block_grid(shape: Shape, block: Shape) -> Result<Shape> {
    let sides = block.map(|side| side as f64);
    check_values("a block's side", sides, "from 1 to 256", |side| (1.0..=256.0).contains(&side))?;
    Ok(std::array::from_fn(|axis| shape[axis].div_ceil(block[axis])))
}

/// Compiles `body` apart for each of the usual few channels, so that its loops over them unroll.
macro_rules! for_channels {
    ($count:expr, $channels:ident => $body:expr) => {
        for_channels!($count, $channels => $body; 1 2 3 4)
    };
    ($count:expr, $channels:ident => $body:expr; $($few:literal)*) => {
        match $count {
            $($few => {
                let $channels: usize = $few;
                $body
            })*
            $channels => $body,
        }
    };
}
pub(super) use for_channels;

#[inline(always)]
pub(super) fn add_known(sums: &mut [f32], weights: &mut [f32], values: &[f32], weight: f32) {
    for ((sum, total), &value) in sums.iter_mut().zip(weights).zip(values) {
        *sum += if value.is_nan() { 0.0 } else { value * weight };
        *total += if value.is_nan() { 0.0 } else { weight };
    }
}

/// Along one axis, cell `i` averages the sites from `i * stride - before` on, by `weights`.
struct Taps {
    stride: usize,
    before: usize,
    weights: Vec<f32>,
}

impl Taps {
    #[inline(always)]
    fn of(&self, cell: usize, extent: usize) -> impl Iterator<Item = (usize, f32)> {
        let first = (cell * self.stride).wrapping_sub(self.before);
        let taps = self.weights.iter().enumerate();
        taps.map(move |(tap, &weight)| (first.wrapping_add(tap), weight))
            .filter(move |&(at, _)| at < extent)
    }
}

#[simd]
fn reduce_row<S: Simd>(
    _simd: S,
    sites: &Sites,
    taps: &[Taps; 3],
    [slice, row]: [usize; 2],
    [sums, weights, totals]: &mut [Vec<f32>; 3],
    out: &mut [f32],
) {
    let ([depth, rows, cols], channels) = (sites.shape, sites.channels);
    for buffer in [&mut *sums, &mut *weights] {
        buffer.clear();
        buffer.resize(cols * channels, 0.0);
    }
    for (slice, outer) in taps[0].of(slice, depth) {
        for (row, inner) in taps[1].of(row, rows) {
            let values = &sites.values[(slice * rows + row) * cols * channels..];
            add_known(sums, weights, values, outer * inner);
        }
    }
    totals.clear();
    totals.resize(out.len(), 0.0);
    for_channels!(channels, channels => {
        let Taps { stride, before, weights: shares } = &taps[2];
        for (from, to) in [(&*sums, &mut *out), (&*weights, &mut totals[..])] {
            for (tap, &share) in shares.iter().enumerate() {
                // The first cell for which this tap is inside the row.
                let first = before.saturating_sub(tap).div_ceil(*stride);
                let from = from.get((first * stride + tap - before) * channels..).unwrap_or(&[]);
                let cells = to[first * channels..].chunks_exact_mut(channels);
                for (cell, site) in cells.zip(from.chunks(stride * channels)) {
                    cell.iter_mut().zip(&site[..channels]).for_each(|(sum, x)| *sum += x * share);
                }
            }
        }
    });
    out.iter_mut().zip(totals).for_each(|(out, total)| *out /= *total);
}

fn reduce(runtime: &Runtime, sites: Sites, taps: [Taps; 3]) -> Result<Features> {
    let grid = block_grid(sites.shape, taps.each_ref().map(|taps| taps.stride))?;
    let line = grid[2] * sites.channels;
    let mut values = filled(0.0, volume(grid) * sites.channels)?;
    let lines = values.par_chunks_mut(line).enumerate().with_min_len(1 + GRAIN / line);
    lines.try_for_each_init(Default::default, |buffers, (line, out)| {
        let at = [line / grid[1], line % grid[1]];
        dispatch!(runtime.level, simd => reduce_row(simd, &sites, &taps, at, buffers, out));
        runtime.check()
    })?;
    Ok(features(grid, sites.channels, values))
}

/// The mean of the values that each block has, or NaN if it has none.
pub fn block_means(runtime: &Runtime, sites: Sites, block: Shape) -> Result<Features> {
    block_grid(sites.shape, block)?;
    reduce(
        runtime,
        sites,
        block.map(|side| Taps { stride: side, before: 0, weights: vec![1.0; side] }),
    )
}

/// Blurs by (1, 3, 3, 1) and keeps one cell for every two sites along each axis, stepping over
/// missing values. After `k` halvings, the blur's deviation is about `2^k / 2` of the first sites.
///
/// Part of the model format: saved classifiers were trained on these taps.
pub fn halve(runtime: &Runtime, sites: Sites) -> Result<Features> {
    let taps = [(); 3].map(|()| Taps { stride: 2, before: 1, weights: vec![1.0, 3.0, 3.0, 1.0] });
    reduce(runtime, sites, taps)
}

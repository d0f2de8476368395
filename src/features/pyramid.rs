//! A Gaussian pyramid of features, and interpolation back onto a fine one.
//!
//! A blur that is hundreds of sites wide costs no more than a narrow one when it is kept on a grid
//! as coarse as the blur, and is only interpolated where it is needed.

use fearless_simd::{dispatch, f32x8, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

use super::{Features, features};
use crate::base::error::{check_finite, check_positive, check_shape, check_values};
use crate::base::grid::volume;
use crate::base::runtime::filled;
use crate::base::simd::LANES;
use crate::{Result, Runtime, Shape, Sites};

/// Values that are worth a task of their own.
const GRAIN: usize = 1 << 14;

pub(super) fn block_grid(shape: Shape, block: Shape) -> Result<Shape> {
    let sides = block.map(|side| side as f64);
    check_values("a block's side", sides, "from 1 to 256", |side| (1.0..=256.0).contains(&side))?;
    Ok(std::array::from_fn(|axis| shape[axis].div_ceil(block[axis])))
}

#[inline(always)]
fn add_known(sums: &mut [f32], weights: &mut [f32], values: &[f32], weight: f32) {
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
    let cells = out.chunks_exact_mut(channels).zip(totals.chunks_exact_mut(channels));
    for (cell, (out, totals)) in cells.enumerate() {
        for (col, weight) in taps[2].of(cell, cols) {
            let sums = &sums[col * channels..][..channels];
            let weights = &weights[col * channels..][..channels];
            for channel in 0..channels {
                out[channel] += sums[channel] * weight;
                totals[channel] += weights[channel] * weight;
            }
        }
    }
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

/// Features on a grid of their own, as a finer grid sees them.
#[derive(Debug, Clone, Copy)]
pub struct Layer<'a> {
    /// The features.
    pub cells: Sites<'a>,
    /// Along each axis, site `i` of the fine grid lies at cell `origin + i * step`.
    pub origin: [f64; 3],
    /// Cells per site.
    pub step: [f64; 3],
}

impl<'a> Layer<'a> {
    /// The cell at or before a site, and the next cell's share. The border's cells extend outwards.
    #[inline(always)]
    fn locate(&self, axis: usize, site: usize) -> (usize, f32) {
        let last = (self.cells.shape[axis] - 1) as f64;
        let at = (self.origin[axis] + site as f64 * self.step[axis]).clamp(0.0, last);
        (at as usize, (at - f64::from(at as u32)) as f32)
    }

    /// Interpolates linearly for `count` sites along a row from `first` on, leaving out missing
    /// cells. Each site's channels go to the start of its `stride` values of `out`.
    #[inline(always)]
    fn read<S: Simd>(
        &self,
        simd: S,
        first: Shape,
        [count, stride]: [usize; 2],
        [sums, weights]: &mut [Vec<f32>; 2],
        out: &mut [f32],
    ) {
        let ([_, rows, cols], channels) = (self.cells.shape, self.cells.channels);
        let [(slice, deep), (row, down)] = [self.locate(0, first[0]), self.locate(1, first[1])];
        let ends = [self.locate(2, first[2]).0, self.locate(2, first[2] + count - 1).0];
        let span = ends[0].min(ends[1])..cols.min(ends[0].max(ends[1]) + 2);
        for buffer in [&mut *sums, &mut *weights] {
            buffer.clear();
            buffer.resize(span.len() * channels, 0.0);
        }
        for (slice, outer) in [(slice, 1.0 - deep), (slice + 1, deep)] {
            for (row, inner) in [(row, 1.0 - down), (row + 1, down)] {
                // A row with no share may be outside the grid.
                if outer * inner > 0.0 {
                    let start = ((slice * rows + row) * cols + span.start) * channels;
                    add_known(sums, weights, &self.cells.values[start..], outer * inner);
                }
            }
        }
        for site in 0..count {
            let (col, right) = self.locate(2, first[2] + site);
            let before = (col - span.start) * channels;
            let after = before + usize::from(right > 0.0) * channels;
            let out = &mut out[site * stride..][..channels];
            if channels < LANES {
                for (i, out) in out.iter_mut().enumerate() {
                    let mix =
                        |line: &[f32]| line[before + i] * (1.0 - right) + line[after + i] * right;
                    *out = mix(sums) / mix(weights);
                }
                continue;
            }
            // The last vector overlaps the one before.
            for vector in 0..channels.div_ceil(LANES) {
                let i = (vector * LANES).min(channels - LANES);
                let places = [before + i, after + i];
                let mean =
                    between(simd, sums, places, right) / between(simd, weights, places, right);
                mean.store_slice(&mut out[i..i + LANES]);
            }
        }
    }
}

#[inline(always)]
fn between<S: Simd>(simd: S, line: &[f32], [before, after]: [usize; 2], share: f32) -> f32x8<S> {
    let before = f32x8::from_slice(simd, &line[before..before + LANES]);
    f32x8::from_slice(simd, &line[after..after + LANES]).mul_add(share, before * (1.0 - share))
}

/// Layers side by side: a site's vector holds the channels of one after another.
#[derive(Debug, Clone)]
pub struct Stack<'a> {
    layers: Vec<Layer<'a>>,
    width: usize,
}

impl<'a> Stack<'a> {
    /// Takes one layer or more.
    pub fn new(layers: Vec<Layer<'a>>) -> Result<Self> {
        check_positive("the number of layers", layers.len())?;
        let places = layers.iter().flat_map(|layer| layer.origin.into_iter().chain(layer.step));
        check_finite("a layer's origin or step", places)?;
        Ok(Self { width: layers.iter().map(|layer| layer.cells.channels).sum(), layers })
    }

    /// The length of a site's vector.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Fills `out[site, channel]` for the sites along a row from `first` on.
    #[simd]
    fn read_row<S: Simd>(&self, simd: S, first: Shape, lines: &mut [Vec<f32>; 2], out: &mut [f32]) {
        let (count, mut start) = (out.len() / self.width, 0);
        for layer in &self.layers {
            layer.read(simd, first, [count, self.width], lines, &mut out[start..]);
            start += layer.cells.channels;
        }
    }

    /// Fills `out[site, channel]` for the sites of a grid from raster position `at` on.
    pub(crate) fn read_run(
        &self,
        runtime: &Runtime,
        shape: Shape,
        mut at: usize,
        mut out: &mut [f32],
    ) {
        let mut lines = Default::default();
        while !out.is_empty() {
            let first = [at / shape[2] / shape[1], at / shape[2] % shape[1], at % shape[2]];
            let count = (shape[2] - first[2]).min(out.len() / self.width);
            let (row, rest) = out.split_at_mut(count * self.width);
            dispatch!(runtime.level, simd => self.read_row(simd, first, &mut lines, row));
            (at, out) = (at + count, rest);
        }
    }

    /// The vectors at `sites[site, axis]`.
    pub fn gather(&self, runtime: &Runtime, sites: ArrayView2<u32>) -> Result<Array2<f32>> {
        check_shape("the sites' last axis", &[sites.ncols()], &[3])?;
        let mut values = filled(0.0, sites.nrows() * self.width)?;
        let vectors = values.par_chunks_exact_mut(self.width).enumerate().with_min_len(128);
        vectors.try_for_each_init(Default::default, |lines, (index, out)| {
            let site = [0, 1, 2].map(|axis| sites[[index, axis]] as usize);
            dispatch!(runtime.level, simd => self.read_row(simd, site, lines, out));
            runtime.check()
        })?;
        Ok(Array2::from_shape_vec([sites.nrows(), self.width], values).expect("a vector per site"))
    }
}

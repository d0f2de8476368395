//! Features on grids of any resolution, interpolated at the sites of one grid.

use fearless_simd::{dispatch, f32x16, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

use super::pyramid::{add_known, for_channels};
use super::{Features, features};
use crate::base::error::{check_finite, check_positive, check_shape};
use crate::base::runtime::filled;
use crate::base::simd::{WIDE, Wide};
use crate::{Result, Runtime, Shape, Sites};

/// A task reads this many rows, and this many sites of each at a time, which stay in the cache.
const BAND: usize = 32;
const RUN: usize = 8 * WIDE;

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
        (at as u32 as usize, (at - f64::from(at as u32)) as f32)
    }

    /// The up to four rows of cells around a row of sites, each with its slice, row and share.
    #[inline(always)]
    fn rows_around(&self, slice: usize, row: usize) -> [(usize, usize, f32); 4] {
        let ((slice, deep), (row, down)) = (self.locate(0, slice), self.locate(1, row));
        [
            (slice, row, (1.0 - deep) * (1.0 - down)),
            (slice, row + 1, (1.0 - deep) * down),
            (slice + 1, row, deep * (1.0 - down)),
            (slice + 1, row + 1, deep * down),
        ]
    }

    #[inline(always)]
    fn row(&self, slice: usize, row: usize) -> &'a [f32] {
        let len = self.cells.shape[2] * self.cells.channels;
        &self.cells.values[(slice * self.cells.shape[1] + row) * len..][..len]
    }
}

/// A row of cells, interpolated at a run of sites, as `[strip of sites, channel]`.
#[derive(Default)]
struct Line {
    source: Option<[usize; 2]>,
    sums: Vec<Wide>,
    /// The share of each sum that was not missing. Empty if none was.
    weights: Vec<Wide>,
}

/// Reads one layer down a run of columns. A coarse row serves many rows of sites, so it is
/// interpolated along the row once, and what is left for each site is a weighted sum of vectors.
#[derive(Default)]
struct Reader {
    /// For each site, the cell before it and the next one's share.
    taps: Vec<(usize, f32)>,
    /// Whether the sites are consecutive cells.
    is_aligned: bool,
    /// By whether their slice and their row are odd.
    lines: [Line; 4],
}

impl Reader {
    fn start(&mut self, layer: &Layer, cols: std::ops::Range<usize>) {
        self.taps.clear();
        self.taps.extend(cols.map(|col| layer.locate(2, col)));
        self.is_aligned = self.taps.iter().zip(self.taps[0].0..).all(|(&tap, at)| tap == (at, 0.0));
        self.lines.iter_mut().for_each(|line| line.source = None);
    }

    #[simd]
    fn interpolate<S: Simd>(&mut self, _simd: S, row: &[f32], channels: usize, slot: usize) {
        let (taps, Line { sums, weights, .. }) = (&self.taps, &mut self.lines[slot]);
        let ends = [taps[0].0, taps[taps.len() - 1].0];
        let end = row.len().min((ends[0].max(ends[1]) + 2) * channels);
        let span = &row[ends[0].min(ends[1]) * channels..end];
        sums.resize(taps.len().div_ceil(WIDE) * channels, Wide::ZERO);
        weights.clear();
        if span.iter().fold(false, |any, value| any | value.is_nan()) {
            weights.resize(sums.len(), Wide::ZERO);
            mix(row, taps, channels, sums, |x| if x.is_nan() { 0.0 } else { x });
            mix(row, taps, channels, weights, |x| if x.is_nan() { 0.0 } else { 1.0 });
        } else if self.is_aligned {
            for_channels!(channels, channels => transpose(span, channels, sums));
        } else {
            for_channels!(channels, channels => mix(row, taps, channels, sums, |x| x));
        }
    }

    /// Writes the layer's channels to the start of each strip's `width` vectors of `out`.
    #[simd]
    fn read<S: Simd>(
        &mut self,
        simd: S,
        layer: &Layer,
        at: [usize; 2],
        out: &mut [Wide],
        width: usize,
    ) {
        let (channels, mut used, mut count) = (layer.cells.channels, [(0, 0.0); 4], 0);
        for (slice, row, share) in layer.rows_around(at[0], at[1]) {
            // A row with no share may be outside the grid.
            if share > 0.0 {
                let slot = slice % 2 * 2 + row % 2;
                if self.lines[slot].source.replace([slice, row]) != Some([slice, row]) {
                    self.interpolate(simd, layer.row(slice, row), channels, slot);
                }
                (used[count], count) = ((slot, share), count + 1);
            }
        }
        let (lines, used) = (&self.lines, &used[..count]);
        let has_gaps = used.iter().any(|&(slot, _)| !lines[slot].weights.is_empty());
        let (first, last) = (used[0], used[count - 1]);
        if count <= 2 && !has_gaps {
            let second = if count == 2 { last.1 } else { 0.0 };
            let [above, below] = [first, last].map(|it| lines[it.0].sums.chunks_exact(channels));
            for ((out, above), below) in out.chunks_mut(width).zip(above).zip(below) {
                for ((out, above), below) in out.iter_mut().zip(above).zip(below) {
                    out.store(below.load(simd).mul_add(second, above.load(simd) * first.1));
                }
            }
            return;
        }
        let (zero, one) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 1.0));
        for (strip, out) in out.chunks_mut(width).enumerate() {
            for (at, out) in (strip * channels..).zip(&mut out[..channels]) {
                let (mut sum, mut total) = (zero, zero);
                for &(slot, share) in used {
                    let Line { sums, weights, .. } = &lines[slot];
                    let weight = if weights.is_empty() { one } else { weights[at].load(simd) };
                    sum = sums[at].load(simd).mul_add(share, sum);
                    total = weight.mul_add(share, total);
                }
                out.store(if has_gaps { sum / total } else { sum });
            }
        }
    }
}

#[inline(always)]
fn mix(
    row: &[f32],
    taps: &[(usize, f32)],
    channels: usize,
    out: &mut [Wide],
    of: impl Fn(f32) -> f32,
) {
    for (taps, out) in taps.chunks(WIDE).zip(out.chunks_exact_mut(channels)) {
        for (lane, &(cell, right)) in (0..WIDE).zip(taps) {
            let before = &row[cell * channels..][..channels];
            let after = &row[(cell + usize::from(right > 0.0)) * channels..][..channels];
            for ((out, &before), &after) in out.iter_mut().zip(before).zip(after) {
                out.0[lane] = of(before) * (1.0 - right) + of(after) * right;
            }
        }
    }
}

/// From `[site, channel]` to `[strip of sites, channel]`.
#[inline(always)]
fn transpose(sites: &[f32], channels: usize, out: &mut [Wide]) {
    for (sites, out) in sites.chunks(WIDE * channels).zip(out.chunks_exact_mut(channels)) {
        // Whole strips, whose size is known, compile to shuffles.
        if sites.len() == WIDE * channels {
            for (channel, out) in out.iter_mut().enumerate() {
                *out = Wide(std::array::from_fn(|lane| sites[lane * channels + channel]));
            }
            continue;
        }
        for (lane, site) in sites.chunks_exact(channels).enumerate() {
            out.iter_mut().zip(site).for_each(|(out, &value)| out.0[lane] = value);
        }
    }
}

/// Layers side by side: a site's vector holds the channels of one after another. Interpolation is
/// linear, and leaves out missing cells.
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

    /// Has `work` turn the vectors of each strip of sites along a row, `[channel]`, into their
    /// `[output]`. It may overwrite them. The last strip's spare lanes hold anything.
    pub(crate) fn map_strips(
        &self,
        runtime: &Runtime,
        shape: Shape,
        [outputs, scratch]: [usize; 2],
        work: impl Fn(&mut [Wide], &mut [Wide], &mut [Wide]) + Sync,
    ) -> Result<Features> {
        let len = shape.iter().fold(outputs, |len, &extent| len.saturating_mul(extent));
        let ([_, rows, cols], mut values) = (shape, filled(0.0, len)?);
        let buffers = || {
            let readers = Vec::from_iter(self.layers.iter().map(|_| Reader::default()));
            let sizes = [RUN / WIDE * self.width, scratch, outputs];
            (readers, sizes.map(|size| vec![Wide::ZERO; size]))
        };
        let bands = values.par_chunks_mut((BAND * cols * outputs).max(1)).enumerate();
        bands.try_for_each_init(buffers, |(readers, [run, scratch, results]), (band, out)| {
            for first in (0..cols).step_by(RUN) {
                let span = first..cols.min(first + RUN);
                let run = &mut run[..span.len().div_ceil(WIDE) * self.width];
                for (reader, layer) in readers.iter_mut().zip(&self.layers) {
                    reader.start(layer, span.clone());
                }
                for (line, out) in (band * BAND..).zip(out.chunks_exact_mut(cols * outputs)) {
                    let (at, mut start) = ([line / rows, line % rows], 0);
                    for (reader, layer) in readers.iter_mut().zip(&self.layers) {
                        let out = &mut run[start..];
                        dispatch!(runtime.level, simd => reader.read(simd, layer, at, out, self.width));
                        start += layer.cells.channels;
                    }
                    let out = out[span.start * outputs..span.end * outputs].chunks_mut(WIDE * outputs);
                    for (strip, out) in run.chunks_exact_mut(self.width).zip(out) {
                        work(strip, scratch, results);
                        for_channels!(outputs, outputs => {
                            for (lane, site) in (0..WIDE).zip(out.chunks_exact_mut(outputs)) {
                                let pairs = site.iter_mut().zip(&results[..outputs]);
                                pairs.for_each(|(out, result)| *out = result.0[lane]);
                            }
                        });
                    }
                }
                runtime.check()?;
            }
            Ok(())
        })?;
        Ok(features(shape, outputs, values))
    }

    /// The vectors at every site of a grid.
    pub fn resample(&self, runtime: &Runtime, shape: Shape) -> Result<Features> {
        self.map_strips(runtime, shape, [self.width, 0], |strip, _, out| out.copy_from_slice(strip))
    }

    /// The vectors at `sites[site, axis]`.
    pub fn gather(&self, runtime: &Runtime, sites: ArrayView2<u32>) -> Result<Array2<f32>> {
        check_shape("the sites' last axis", &[sites.ncols()], &[3])?;
        let mut values = filled(0.0, sites.nrows() * self.width)?;
        let vectors = values.par_chunks_exact_mut(self.width).enumerate().with_min_len(128);
        let totals = || vec![0.0; self.width];
        vectors.try_for_each_init(totals, |totals, (index, out)| {
            let site = [0, 1, 2].map(|axis| sites[[index, axis]] as usize);
            dispatch!(runtime.level, simd => self.read_site(simd, site, totals, out));
            runtime.check()
        })?;
        Ok(Array2::from_shape_vec([sites.nrows(), self.width], values).expect("a vector per site"))
    }

    #[simd]
    fn read_site<S: Simd>(&self, _simd: S, site: Shape, totals: &mut [f32], out: &mut [f32]) {
        totals.fill(0.0);
        let mut start = 0;
        for layer in &self.layers {
            let (col, right) = layer.locate(2, site[2]);
            for_channels!(layer.cells.channels, channels => {
                let (sums, totals) = (&mut out[start..][..channels], &mut totals[start..][..channels]);
                for (slice, row, share) in layer.rows_around(site[0], site[1]) {
                    for (col, share) in [(col, share * (1.0 - right)), (col + 1, share * right)] {
                        if share > 0.0 {
                            let cell = &layer.row(slice, row)[col * channels..][..channels];
                            add_known(sums, totals, cell, share);
                        }
                    }
                }
                start += channels;
            });
        }
        out.iter_mut().zip(totals).for_each(|(out, total)| *out /= *total);
    }
}

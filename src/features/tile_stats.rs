//! A summary of every tile of an image, from which training picks its patches.

use std::ops::Range;

use fearless_simd::dispatch;
use ndarray::{Array1, Array3};
use rayon::prelude::*;

use super::pixels::PIECE;
use super::{Pixel, Pixels};
use crate::base::error::check_positive;
use crate::base::runtime::filled;
use crate::{Result, Runtime, Shape};

/// What the tiles hold, in raster order.
#[derive(Debug, Clone)]
pub struct TileStats {
    /// `[tile]`: the sites that have any channel.
    pub counts: Array1<u32>,
    /// `[tile, channel, 2]`: the lowest and highest level that some 2 by 2 block reaches as a
    /// whole, so that a lone hot pixel does not count. NaN if there is no value.
    pub ranges: Array3<f64>,
}

/// The lesser of two values, or the one that is not NaN.
#[inline(always)]
fn lesser(a: f64, b: f64) -> f64 {
    if b < a || a.is_nan() { b } else { a }
}

#[inline(always)]
fn greater(a: f64, b: f64) -> f64 {
    if b > a || a.is_nan() { b } else { a }
}

/// Reads every pixel once. Infinity is an error.
pub fn tile_stats<T: Pixel>(
    runtime: &Runtime,
    pixels: Pixels<T>,
    tile: Shape,
) -> Result<TileStats> {
    let ([depth, rows, cols], channels) = pixels.checked_shape()?;
    check_positive("a tile's size", tile.iter().product())?;
    let (bands, across) = (rows.div_ceil(tile[1]), cols.div_ceil(tile[2]));
    let tiles = depth.div_ceil(tile[0]) * bands * across;
    let (mut counts, mut ranges) = (filled(0, tiles)?, filled(f64::NAN, tiles * channels * 2)?);
    let per_piece = (PIECE / channels / tile[2]).max(1);
    let outputs = counts.par_chunks_mut(across).zip(ranges.par_chunks_mut(across * channels * 2));
    outputs.enumerate().try_for_each(|(band, (counts, ranges))| {
        let (slices, rows) =
            (span(band / bands, tile[0], depth), span(band % bands, tile[1], rows));
        let pieces =
            counts.par_chunks_mut(per_piece).zip(ranges.par_chunks_mut(per_piece * channels * 2));
        pieces.enumerate().try_for_each(|(piece, (counts, ranges))| {
            let pixels = pixels.columns(span(piece, per_piece * tile[2], cols));
            let band = Band { pixels, slices: slices.clone(), rows: rows.clone(), side: tile[2] };
            dispatch!(runtime.level, _ => band.tile_stats(runtime, counts, ranges))
        })
    })?;
    let ranges = Array3::from_shape_vec([tiles, channels, 2], ranges).expect("a range per channel");
    Ok(TileStats { counts: counts.into(), ranges })
}

fn span(index: usize, side: usize, end: usize) -> Range<usize> {
    index * side..end.min((index + 1) * side)
}

/// Tiles that lie side by side, each `side` columns wide.
struct Band<'a, T> {
    pixels: Pixels<'a, T>,
    slices: Range<usize>,
    rows: Range<usize>,
    side: usize,
}

impl<T: Pixel> Band<'_, T> {
    #[inline(always)]
    fn tile_stats(&self, runtime: &Runtime, counts: &mut [u32], ranges: &mut [f64]) -> Result<()> {
        let (pixels, rows, side) = (self.pixels, &self.rows, self.side);
        let (_, _, cols, channels) = pixels.values.dim();
        let len = cols * channels;
        let (mut upper, mut lower) = (Vec::new(), Vec::new());
        let (mut lows, mut highs) = (filled(f64::NAN, len)?, filled(f64::NAN, len)?);
        let mut count = |row: &[f64]| {
            let is_whole = !row.iter().fold(false, |found, value| found | value.is_nan());
            for (count, part) in counts.iter_mut().zip(row.chunks(side * channels)) {
                let sites = part.chunks_exact(channels);
                let is_present = |site: &&[f64]| site.iter().any(|value| !value.is_nan());
                *count +=
                    if is_whole { sites.len() } else { sites.filter(is_present).count() } as u32;
            }
        };
        for slice in self.slices.clone() {
            for row in rows.clone().step_by(2) {
                runtime.check()?;
                pixels.read_row(slice, row, &mut upper)?;
                count(&upper);
                if row + 1 < rows.end {
                    pixels.read_row(slice, row + 1, &mut lower)?;
                    count(&lower);
                } else {
                    pixels.read_row(slice, row, &mut lower)?;
                }
                let next = if cols > 1 { channels } else { 0 };
                let size = len - next;
                let (a, b, c, d) =
                    (&upper[..size], &upper[next..len], &lower[..size], &lower[next..len]);
                let (lows, highs) = (&mut lows[..size], &mut highs[..size]);
                for at in 0..size {
                    lows[at] =
                        lesser(lows[at], greater(greater(a[at], b[at]), greater(c[at], d[at])));
                    highs[at] =
                        greater(highs[at], lesser(lesser(a[at], b[at]), lesser(c[at], d[at])));
                }
            }
        }
        // A block that straddles two tiles belongs to neither, unless a tile has no other.
        for (index, range) in ranges.chunks_exact_mut(channels * 2).enumerate() {
            let span = span(index, side, cols);
            for col in span.start.min(cols.saturating_sub(2))..(span.end - 1).max(1) {
                for (channel, range) in range.chunks_exact_mut(2).enumerate() {
                    range[0] = lesser(range[0], lows[col * channels + channel]);
                    range[1] = greater(range[1], highs[col * channels + channel]);
                }
            }
        }
        Ok(())
    }
}

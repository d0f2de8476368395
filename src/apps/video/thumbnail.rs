//! A downsampled frame, and its registration to the one before by block matching.
//!
//! The prediction is the earlier frame moved as a whole, and then each of twelve cells moved a
//! little further. It is judged by the correlation of fine detail, which no change of exposure
//! alters. The energy of that detail is then compared on the part that both frames show, so that a
//! pan leaves it unchanged and a dissolve does not.

use std::array::from_fn;
use std::ops::Range;

use fearless_simd::{dispatch, f32x8, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array3, ArrayView3};

use super::OPPONENT;
use crate::base::error::{check_shape, check_values};
use crate::base::simd::{LANES, or_zero, splat};
use crate::{Result, Runtime};

/// The height of a thumbnail, whatever the shape of the frame.
pub const THUMBNAIL_ROWS: usize = 48;
/// Its width.
pub const THUMBNAIL_COLS: usize = 64;
/// Brightness along both axes at three scales, then the two colour differences along both axes.
pub const BANDS: usize = 10;

const ROWS: usize = THUMBNAIL_ROWS;
const COLS: usize = THUMBNAIL_COLS;
/// The missing sites around a plane, and so the furthest that a frame can be moved.
const MARGIN: usize = 16;
const STRIDE: usize = COLS + 2 * MARGIN;
const CELL: usize = 16;
const CELLS: usize = (ROWS / CELL) * (COLS / CELL);
/// How far a cell may move against the whole frame.
const SLACK: isize = 4;
/// Each band's channel, and the offset of the neighbours in its second difference.
const TAPS: [(usize, usize); BANDS] = [
    (0, 1),
    (0, STRIDE),
    (0, 2),
    (0, 2 * STRIDE),
    (0, 4),
    (0, 4 * STRIDE),
    (1, 2),
    (1, 2 * STRIDE),
    (2, 2),
    (2, 2 * STRIDE),
];

/// One channel, inside its margin.
#[derive(Clone)]
struct Channel(Vec<f32>);

#[inline(always)]
fn place(row: usize, col: usize) -> usize {
    (row + MARGIN) * STRIDE + col + MARGIN
}

/// The place of every vector in the picture.
#[inline(always)]
fn vectors() -> impl Iterator<Item = usize> {
    (0..ROWS * COLS / LANES).map(|index| place(index * LANES / COLS, index * LANES % COLS))
}

#[inline(always)]
fn second_difference<S: Simd>(
    simd: S,
    [before, middle, after]: [&[f32; COLS]; 3],
    col: usize,
) -> f32x8<S> {
    let span = col..col + LANES;
    f32x8::from_slice(simd, &before[span.clone()]) + f32x8::from_slice(simd, &after[span.clone()])
        - f32x8::from_slice(simd, &middle[span]) * 2.0
}

impl Channel {
    fn filled(value: f32) -> Self {
        Self(vec![value; (ROWS + 2 * MARGIN) * STRIDE])
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, at: usize) -> f32x8<S> {
        f32x8::from_slice(simd, &self.0[at..at + LANES])
    }

    #[inline(always)]
    fn store<S: Simd>(&mut self, at: usize, vector: f32x8<S>) {
        vector.store_slice(&mut self.0[at..at + LANES]);
    }

    #[inline(always)]
    fn curvature<S: Simd>(&self, simd: S, at: usize, lag: usize) -> f32x8<S> {
        self.load(simd, at - lag) + self.load(simd, at + lag) - self.load(simd, at) * 2.0
    }

    /// A row's worth of values from `at` on, and those `lag` before and after.
    #[inline(always)]
    fn taps(&self, at: usize, lag: usize) -> [&[f32; COLS]; 3] {
        let row = |at: usize| self.0[at..].first_chunk().expect("inside the margin");
        [row(at - lag), row(at), row(at + lag)]
    }

    /// The cell whose first site is `at` times a cell of `other`, and that cell's own energy.
    #[inline(always)]
    fn products<S: Simd>(&self, simd: S, at: usize, other: &Self, from: usize) -> (f32, f32) {
        const SPAN: usize = (CELL - 1) * STRIDE + CELL;
        let (ours, theirs) = (&self.0[at..at + SPAN], &other.0[from..from + SPAN]);
        let (mut products, mut squares) = ([splat(simd, 0.0); 4], [splat(simd, 0.0); 4]);
        for rows in 0..CELL / 2 {
            for part in 0..4 {
                let start = (2 * rows + part / 2) * STRIDE + part % 2 * LANES;
                let x = f32x8::from_slice(simd, &ours[start..start + LANES]);
                let y = f32x8::from_slice(simd, &theirs[start..start + LANES]);
                products[part] = x.mul_add(y, products[part]);
                squares[part] = y.mul_add(y, squares[part]);
            }
        }
        let product = products[0] + products[1] + products[2] + products[3];
        (product.reduce_sum(), (squares[0] + squares[1] + squares[2] + squares[3]).reduce_sum())
    }
}

/// The lines between two black bars, without the blurred line next to each.
///
/// Bars are equally wide and end in a line that is mostly picture, unlike a dark background.
fn between_bars(lines: usize, len: usize, is_lit: impl Fn(usize, usize) -> bool) -> Range<usize> {
    let lit = |line: usize| (0..len).filter(|&along| is_lit(line, along)).count();
    let most = lines * 3 / 8;
    let bar = (0..most).take_while(|&line| lit(line) + lit(lines - 1 - line) == 0).count();
    let has_edge = lit(bar + 1).max(lit(lines - 2 - bar)) > len / 3;
    let trim = if bar > 0 && bar < most && has_edge { bar + 2 } else { 0 };
    trim..lines - trim
}

/// A frame, ready to be compared with others.
pub struct Thumbnail {
    /// Brightness and colour, blurred so that moving by part of a site changes little.
    channels: [Channel; 3],
    /// The signed root of the Laplacian, in which a few strong edges do not outweigh the rest.
    detail: Channel,
    level: f32,
}

/// How one frame follows from an earlier one.
#[derive(Debug, Clone, PartialEq)]
pub struct Registration {
    /// Near 1 if moving the earlier frame gives this one's detail, and 0 if there is no detail.
    pub similarity: f32,
    /// The rows and columns by which the picture moved.
    pub shift: [isize; 2],
    /// `[frame, band]`: the mean energy of the earlier and the later frame where they overlap.
    pub energies: [[f32; BANDS]; 2],
}

#[simd]
fn prepare<S: Simd>(simd: S, channels: &mut [Channel; 3], detail: &mut Channel) {
    let mut across = Channel::filled(f32::NAN);
    for channel in channels.iter_mut() {
        for at in vectors() {
            across.store(at, channel.curvature(simd, at, 1).mul_add(0.25, channel.load(simd, at)));
        }
        for at in vectors() {
            let blurred = across.curvature(simd, at, STRIDE).mul_add(0.25, across.load(simd, at));
            channel.store(at, blurred);
        }
    }
    for at in vectors() {
        let sum = channels[0].curvature(simd, at, 2) + channels[0].curvature(simd, at, 2 * STRIDE);
        let sum = or_zero(simd, sum);
        detail.store(at, sum.abs().sqrt().copysign(sum));
    }
}

/// The similarity, and the shift of the whole frame.
#[simd]
fn align<S: Simd>(simd: S, now: &Thumbnail, before: &Thumbnail, reach: isize) -> (f32, [isize; 2]) {
    let starts: [usize; CELLS] =
        from_fn(|cell| place(cell / (COLS / CELL) * CELL, cell % (COLS / CELL) * CELL));
    // A cell whose detail is as weak as rounding has half the weight.
    let faint = (CELL * CELL) as f32 * now.level;
    let (mut energies, mut weights) = ([0.0; CELLS], [0.0; CELLS]);
    for (cell, &at) in starts.iter().enumerate() {
        let (_, earlier) = now.detail.products(simd, at, &before.detail, at);
        (energies[cell], _) = now.detail.products(simd, at, &now.detail, at);
        let energy = earlier.max(energies[cell]) / faint;
        weights[cell] = energy * energy / (energy * energy + 1.0);
    }
    let mut table = Vec::with_capacity((2 * reach as usize + 1).pow(2));
    let (mut top, mut shift) = (0.0, [0, 0]);
    for down in -reach..=reach {
        for right in -reach..=reach {
            let mut scores = [0.0; CELLS];
            for (cell, &at) in starts.iter().enumerate() {
                let from = at.wrapping_add_signed(-down * STRIDE as isize - right);
                let (product, energy) = now.detail.products(simd, at, &before.detail, from);
                let norm = energy.sqrt() * energies[cell].sqrt() + 0.01 * faint;
                scores[cell] = weights[cell] * product / norm;
            }
            // Among equally good shifts, as along stripes, the shortest wins.
            let total = scores.iter().sum::<f32>() - 0.01 * (down.abs() + right.abs()) as f32;
            if total > top {
                (top, shift) = (total, [down, right]);
            }
            table.push(([down, right], scores));
        }
    }
    let mut best = [0.0f32; CELLS];
    for ([down, right], scores) in table {
        if (down - shift[0]).abs().max((right - shift[1]).abs()) <= SLACK {
            best = from_fn(|cell| best[cell].max(scores[cell]));
        }
    }
    (best.iter().sum::<f32>() / (weights.iter().sum::<f32>() + 0.1), shift)
}

#[simd]
fn shared_energies<S: Simd>(
    simd: S,
    now: &Thumbnail,
    before: &Thumbnail,
    [down, right]: [isize; 2],
) -> [[f32; BANDS]; 2] {
    let mut energies = [[0.0; BANDS]; 2];
    let zero = splat(simd, 0.0);
    for (band, &(channel, lag)) in TAPS.iter().enumerate() {
        let (mut earlier, mut later, mut count) = (zero, zero, zero);
        let (old, new) = (&before.channels[channel], &now.channels[channel]);
        let rows = down.max(0) as usize..(ROWS as isize + down.min(0)) as usize;
        for row in rows {
            let (at, from) =
                (place(row, 0), place(row, 0).wrapping_add_signed(-down * STRIDE as isize - right));
            let (old, new) = (old.taps(from, lag), new.taps(at, lag));
            for col in (0..COLS / LANES).map(|vector| vector * LANES) {
                let x = second_difference(simd, old, col);
                let y = second_difference(simd, new, col);
                let is_shared = (x + y).simd_eq(x + y);
                earlier += is_shared.select(x * x, zero);
                later += is_shared.select(y * y, zero);
                count += is_shared.select(splat(simd, 1.0), zero);
            }
        }
        let count = count.reduce_sum().max(1.0);
        energies[0][band] = earlier.reduce_sum() / count;
        energies[1][band] = later.reduce_sum() / count;
    }
    energies
}

impl Thumbnail {
    /// Takes a frame that has been scaled to the thumbnail's shape. Black bars are left out.
    pub fn new(runtime: &Runtime, frame: ArrayView3<f32>, level: f32) -> Result<Self> {
        check_shape("the thumbnail", frame.shape(), &[ROWS, COLS, 3])?;
        check_values("the level", [f64::from(level)], "positive", |level| level > 0.0)?;
        let frame = frame.as_standard_layout();
        let (pixels, _) = frame.as_slice().expect("standard layout").as_chunks::<3>();
        let is_lit = |row: usize, col: usize| pixels[row * COLS + col][1] > 6.0 * level;
        let rows = between_bars(ROWS, COLS, is_lit);
        let cols = between_bars(COLS, ROWS, |col, row| is_lit(row, col));
        let (mut channels, mut detail): ([Channel; 3], _) =
            (from_fn(|_| Channel::filled(f32::NAN)), Channel::filled(0.0));
        dispatch!(runtime.level, simd => {
            for row in rows {
                let pixels = &pixels[row * COLS..][cols.clone()];
                for (plane, [red, green, blue]) in channels.iter_mut().zip(OPPONENT) {
                    for (out, pixel) in plane.0[place(row, 0)..][cols.clone()].iter_mut().zip(pixels) {
                        *out = red * pixel[0] + green * pixel[1] + blue * pixel[2];
                    }
                }
            }
            prepare(simd, &mut channels, &mut detail);
        });
        Ok(Self { channels, detail, level })
    }

    /// Brightness and the two colour differences at every other site, `[rows, cols, 3]`.
    pub fn sites(&self) -> Array3<f32> {
        Array3::from_shape_fn((ROWS / 2 - 1, COLS / 2 - 1, 3), |(row, col, channel)| {
            self.channels[channel].0[place(2 * row + 1, 2 * col + 1)]
        })
    }

    /// The means of those three channels, then their standard deviations.
    pub fn tones(&self) -> [f32; 6] {
        let moments = self.channels.each_ref().map(|plane| {
            let (mut count, mut sum, mut squares) = (1e-9, 0.0, 0.0);
            let rows = (1..ROWS).step_by(2).map(|row| &plane.0[place(row, 1)..][..COLS - 2]);
            for &value in rows.flat_map(|row| row.iter().step_by(2)).filter(|x| !x.is_nan()) {
                let value = f64::from(value);
                (count, sum, squares) = (count + 1.0, sum + value, squares + value * value);
            }
            [sum / count, (squares / count - (sum / count).powi(2)).max(0.0).sqrt()]
        });
        from_fn(|index| moments[index % 3][index / 3] as f32)
    }

    /// Registers this frame to `before`, if the picture moved by at most `reach` sites.
    pub fn register(&self, runtime: &Runtime, before: &Self, reach: usize) -> Result<Registration> {
        check_values("the reach", [reach as f64], "at most 16", |reach| reach <= MARGIN as f64)?;
        let (similarity, shift) =
            dispatch!(runtime.level, simd => align(simd, self, before, reach as isize));
        let energies = dispatch!(runtime.level, simd => shared_energies(simd, self, before, shift));
        Ok(Registration { similarity, shift, energies })
    }
}

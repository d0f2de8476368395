//! Colour and oriented gradient energy at several scales, averaged over blocks.
//!
//! Each scale blurs the one before by (1, 2, 1) and doubles the distance to the neighbours that
//! are compared, without leaving out any pixel. A missing neighbour counts as equal to the centre.
//!
//! Part of the model format: the filters, their factors and the order of the measures.

use fearless_simd::{dispatch, f32x8, prelude::*};
use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::pyramid::{block_grid, block_means};
use super::{Features, features};
use crate::base::error::check_values;
use crate::base::grid::volume;
use crate::base::runtime::filled;
use crate::base::simd::{LANES, Lanes, flat, flat_mut, ln, or_zero, splat};
use crate::{Result, Runtime, Shape, Sites};

/// Only this many of the first channels have their texture measured.
const TEXTURED: usize = 3;
/// The measures of the first channel within a slice.
const ORIENTED: usize = 10;
/// Along rows, down the diagonal, down columns, and down the other diagonal.
const DIRECTIONS: [[isize; 3]; 4] = [[0, 0, 1], [0, 1, 1], [0, 1, 0], [0, 1, -1]];
const AXES: [[isize; 3]; 3] = [[1, 0, 0], [0, 1, 0], [0, 0, 1]];

/// One channel. Rows have NaN at both ends, and a last row of NaN stands for all that is outside.
struct Plane {
    values: Vec<f32>,
    shape: Shape,
    margin: usize,
    stride: usize,
}

impl Plane {
    fn empty(shape: Shape, margin: usize) -> Result<Self> {
        let stride = shape[2].next_multiple_of(LANES) + 2 * margin;
        let values = filled(f32::NAN, (shape[0] * shape[1] + 1) * stride)?;
        Ok(Self { values, shape, margin, stride })
    }

    /// Calls `fill(slice and row, values)` on every row.
    fn fill(&mut self, fill: impl Fn([usize; 2], &mut [f32]) + Sync) {
        let ([depth, rows, _], margin, stride) = (self.shape, self.margin, self.stride);
        let lines = self.values.par_chunks_mut(stride).take(depth * rows).enumerate();
        lines.with_min_len(1 + 32768 / stride).for_each(|(line, out)| {
            fill([line / rows, line % rows], &mut out[margin..stride - margin]);
        });
    }

    /// The row at `[slice, row]`, moved by `distance` times `direction`.
    #[inline(always)]
    fn row(&self, at: [usize; 2], direction: [isize; 3], distance: isize) -> &[[f32; LANES]] {
        let [depth, rows, _] = self.shape;
        let slice = at[0].wrapping_add_signed(direction[0] * distance);
        let row = at[1].wrapping_add_signed(direction[1] * distance);
        let line = if slice < depth && row < rows { slice * rows + row } else { depth * rows };
        let start = line * self.stride + self.margin.wrapping_add_signed(direction[2] * distance);
        self.values[start..][..self.stride - 2 * self.margin].as_chunks().0
    }

    #[inline(always)]
    fn around(&self, at: [usize; 2], direction: [isize; 3], distance: isize) -> Neighbours<'_> {
        Neighbours([self.row(at, direction, -distance), self.row(at, direction, distance)])
    }
}

/// The rows on either side of a row.
#[derive(Clone, Copy)]
struct Neighbours<'a>([&'a [[f32; LANES]]; 2]);

impl Neighbours<'_> {
    /// The first and the second difference across `centre`; 0 where it is missing.
    #[inline(always)]
    fn differences<S: Simd>(&self, simd: S, at: usize, centre: f32x8<S>) -> (f32x8<S>, f32x8<S>) {
        let before = or_zero(simd, f32x8::load_array_ref(simd, &self.0[0][at]) - centre);
        let after = or_zero(simd, f32x8::load_array_ref(simd, &self.0[1][at]) - centre);
        (after - before, after + before)
    }
}

#[simd]
fn blur_row<S: Simd>(simd: S, centres: &[[f32; LANES]], around: Neighbours, out: &mut [f32]) {
    for (at, (out, centre)) in out.as_chunks_mut().0.iter_mut().zip(centres).enumerate() {
        let centre = f32x8::load_array_ref(simd, centre);
        around.differences(simd, at, centre).1.mul_add(0.25, centre).store_array(out);
    }
}

#[inline(always)]
fn add<S: Simd>(simd: S, sum: &mut Lanes, value: f32x8<S>) {
    sum.store(sum.load(simd) + value);
}

/// Adds one row's measures to `sums[measure, vector]`. The last measure counts the pixels.
#[simd]
fn measure_row<S: Simd>(
    simd: S,
    plane: &Plane,
    at: [usize; 2],
    distance: isize,
    measures: usize,
    sums: &mut [Lanes],
) {
    let around = DIRECTIONS.map(|direction| plane.around(at, direction, distance));
    let through = plane.around(at, AXES[0], distance);
    let centres = plane.row(at, [0; 3], 0);
    for (at, centre) in centres.iter().enumerate() {
        let place = |measure: usize| measure * centres.len() + at;
        let centre = f32x8::load_array_ref(simd, centre);
        add(simd, &mut sums[place(measures)], or_zero(simd, centre.mul_add(0.0, 1.0)));
        let across = around[0].differences(simd, at, centre);
        let down = around[2].differences(simd, at, centre);
        if measures == 1 {
            let deep = through.differences(simd, at, centre).0;
            add(
                simd,
                &mut sums[place(0)],
                (across.0 * across.0 + down.0 * down.0 + deep * deep).sqrt(),
            );
            continue;
        }
        let falling = around[1].differences(simd, at, centre);
        let rising = around[3].differences(simd, at, centre);
        // Taking away the slope at right angles makes each direction answer to its own edges only.
        let straight = across.0.abs() - down.0.abs();
        let slanted = (falling.0.abs() - rising.0.abs()) * std::f32::consts::FRAC_1_SQRT_2;
        let spot = across.1 + down.1;
        let values: [_; ORIENTED] = [
            straight.max(0.0),
            slanted.max(0.0),
            (-straight).max(0.0),
            (-slanted).max(0.0),
            across.1.abs(),
            falling.1.abs(),
            down.1.abs(),
            rising.1.abs(),
            (-spot).max(0.0),
            spot.max(0.0),
        ];
        for measure in 0..ORIENTED {
            add(simd, &mut sums[place(measure)], values[measure]);
        }
        if measures > ORIENTED {
            let (slope, bend) = through.differences(simd, at, centre);
            add(simd, &mut sums[place(ORIENTED)], slope.abs());
            add(simd, &mut sums[place(ORIENTED + 1)], bend.abs());
        }
    }
}

#[inline(always)]
fn add_up_blocks(sums: &[f32], side: usize, totals: &mut [f32]) {
    let whole = sums.chunks_exact(side);
    if let Some(last) = totals.get_mut(whole.len()) {
        *last = whole.remainder().iter().sum();
    }
    totals.iter_mut().zip(whole).for_each(|(total, sums)| *total = sums.iter().sum());
}

/// Turns `sums[measure, vector]` into `logs[measure, vector of blocks]`, the log of `floor` plus
/// each block's mean.
#[simd]
fn finish_row<S: Simd>(
    simd: S,
    sums: &[Lanes],
    [side, measures]: [usize; 2],
    floor: f32,
    logs: &mut [Lanes],
) {
    let (wide, narrow) = (sums.len() / (measures + 1), logs.len() / (measures + 1));
    for (sums, totals) in sums.chunks_exact(wide).zip(logs.chunks_exact_mut(narrow)) {
        // A side that is known at compile time lets the sums be vectorised.
        match side {
            1 => add_up_blocks(flat(sums), 1, flat_mut(totals)),
            2 => add_up_blocks(flat(sums), 2, flat_mut(totals)),
            4 => add_up_blocks(flat(sums), 4, flat_mut(totals)),
            _ => add_up_blocks(flat(sums), side, flat_mut(totals)),
        }
    }
    let (logs, counts) = logs.split_at_mut(measures * narrow);
    for logs in logs.chunks_exact_mut(narrow) {
        for (log, count) in logs.iter_mut().zip(&*counts) {
            let mean = log.load(simd) / count.load(simd);
            log.store(mean.is_nan().select(splat(simd, f32::NAN), ln(simd, mean + floor)));
        }
    }
}

/// What [`Texture::measure`] measures.
#[derive(Debug, Clone, Copy)]
pub struct Texture {
    /// Pixels per site along each axis.
    pub block: Shape,
    /// Neighbours are compared at 1, 2, ... `2^(scales - 1)` pixels, and a pixel bears on others
    /// up to `2^scales - 1` away.
    pub scales: usize,
    /// Differences well below this count as none.
    pub floor: f32,
    /// Whether to measure along the depth too.
    pub is_volume: bool,
}

impl Texture {
    fn measures(&self, channel: usize) -> usize {
        if channel == 0 { ORIENTED + 2 * usize::from(self.is_volume) } else { 1 }
    }

    /// For each block, the mean of every channel, and then for each scale the logarithms of:
    ///
    /// - the first channel's slope in four directions, its curvature in the same four, its bright
    ///   spots and its dark spots, and in a volume its slope and curvature along the depth;
    /// - the size of the gradient of the second and third channels, if there are any.
    ///
    /// So lightness, or the first principal component, should come first.
    pub fn measure(&self, runtime: &Runtime, sites: Sites) -> Result<Features> {
        check_values("the number of scales", [self.scales as f64], "up to 8", |n| n <= 8.0)?;
        check_values("the floor", [self.floor.into()], "from 1e-30 to 1e30", |floor| {
            (1e-30..=1e30).contains(&floor)
        })?;
        let (grid, channels) = (block_grid(sites.shape, self.block)?, sites.channels);
        let textured = channels.min(TEXTURED);
        let per_scale: usize = (0..textured).map(|channel| self.measures(channel)).sum();
        let width = channels + self.scales * per_scale;
        let mut values = filled(0.0, volume(grid) * width)?;
        let means = block_means(runtime, sites, self.block)?;
        let means = means.as_slice().expect("standard layout").chunks_exact(channels);
        for (out, means) in values.chunks_exact_mut(width).zip(means) {
            out[..channels].copy_from_slice(means);
        }

        let margin = (1 << self.scales) / 2;
        let [mut plane, mut spare] =
            [Plane::empty(sites.shape, margin)?, Plane::empty(sites.shape, margin)?];
        let ([_, rows, cols], mut first) = (sites.shape, channels);
        for channel in 0..textured {
            plane.fill(|[slice, row], out| {
                let pixels = &sites.values[(slice * rows + row) * cols * channels..];
                for (out, pixel) in out[..cols].iter_mut().zip(pixels.chunks_exact(channels)) {
                    *out = pixel[channel];
                }
            });
            for scale in 0..self.scales {
                for &axis in AXES[usize::from(!self.is_volume)..].iter().filter(|_| scale > 0) {
                    spare.fill(|at, out| {
                        let (centres, around) =
                            (plane.row(at, axis, 0), plane.around(at, axis, 1 << (scale - 1)));
                        dispatch!(runtime.level, simd => blur_row(simd, centres, around, out));
                    });
                    std::mem::swap(&mut plane, &mut spare);
                }
                let columns = [first + scale * per_scale, self.measures(channel), width];
                self.measure_plane(runtime, &plane, 1 << scale, columns, &mut values)?;
            }
            first += self.measures(channel);
        }
        Ok(features(grid, width, values))
    }

    /// Writes `measures` values from `first` on into each block's `width` values.
    fn measure_plane(
        &self,
        runtime: &Runtime,
        plane: &Plane,
        distance: isize,
        [first, measures, width]: [usize; 3],
        values: &mut [f32],
    ) -> Result<()> {
        let (shape @ [.., cols], block) = (plane.shape, self.block);
        let grid = block_grid(shape, block)?;
        let span =
            |axis: usize, at: usize| at * block[axis]..shape[axis].min((at + 1) * block[axis]);
        let buffers = || {
            let sums = vec![Lanes::ZERO; cols.div_ceil(LANES) * (measures + 1)];
            (sums, vec![Lanes::ZERO; grid[2].div_ceil(LANES) * (measures + 1)])
        };
        let lines = values.par_chunks_mut(grid[2] * width).enumerate();
        let lines = lines.with_min_len(1 + 16384 / (cols * block[0] * block[1]));
        lines.try_for_each_init(buffers, |(sums, logs), (line, out)| {
            sums.fill(Lanes::ZERO);
            dispatch!(runtime.level, simd => {
                for slice in span(0, line / grid[1]) {
                    for row in span(1, line % grid[1]) {
                        measure_row(simd, plane, [slice, row], distance, measures, sums);
                    }
                }
                finish_row(simd, sums, [block[2], measures], self.floor, logs);
            });
            for (measure, logs) in logs.chunks(grid[2].div_ceil(LANES)).take(measures).enumerate() {
                out.chunks_exact_mut(width)
                    .zip(flat(logs))
                    .for_each(|(out, &log)| out[first + measure] = log);
            }
            runtime.check()
        })
    }
}

//! Edge cuts and joint bilateral upsampling, both steered by a guide image.

use fearless_simd::{dispatch, prelude::*};
use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::pyramid::{block_grid, block_means};
use super::{Features, features};
use crate::base::error::{check_shape, check_values};
use crate::base::grid::{shaped, strides, volume};
use crate::base::runtime::filled;
use crate::base::simd::{LANES, Lanes, or_zero, presence, splat};
use crate::{Label, Labels, MISSING, Result, Runtime, Shape, Sites};

fn check_scale(name: &'static str, scale: f32) -> Result<()> {
    check_values(name, [scale.into()], "from 1e-15 to 1e15", |scale| {
        (1e-15..=1e15).contains(&scale)
    })
}

/// `convert` of the squared distance from each site to its predecessor along each axis: rows and
/// columns for a flat image, and depth first for a volume.
fn map_steps(
    runtime: &Runtime,
    guide: Sites,
    is_volume: bool,
    convert: impl Fn(f32) -> f32 + Sync,
) -> Result<Features> {
    let ([_, rows, cols], channels) = (guide.shape, guide.channels);
    let axes = 2 + usize::from(is_volume);
    let mut values = filled(convert(f32::NAN), volume(guide.shape) * axes)?;
    let lines = values.par_chunks_mut(cols * axes).enumerate().with_min_len(1 + 8192 / cols);
    lines.try_for_each(|(line, out)| {
        for (column, axis) in (3 - axes..3).enumerate() {
            let first = [cols * usize::from(line < rows), cols * usize::from(line % rows == 0), 1];
            let back = strides(guide.shape)[axis] * channels;
            for col in first[axis]..cols {
                let at = (line * cols + col) * channels;
                let pairs = guide.values[at..at + channels].iter().zip(&guide.values[at - back..]);
                let squares = pairs.map(|(a, b)| (a - b) * (a - b)).filter(|x| !x.is_nan());
                out[col * axes + column] =
                    convert(squares.reduce(|a, b| a + b).unwrap_or(f32::NAN));
            }
        }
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
        let power = (square * per_square).powi(2);
        if power.is_nan() { 0.0 } else { ceiling - ceiling / (1.0 + power) }
    })
}

/// Joint bilateral upsampling of blocks' probabilities to the pixels of a guide image.
///
/// A pixel averages its own block and those that touch it. A block's weight is the product of
/// `max(0, 1.5 - distance in blocks)` over the axes, divided by `(1 + x^2)^2` where its mean colour
/// is `x` times `range_sigma` from the pixel's.
///
/// Part of the model format: a saved range sigma belongs to these kernels.
pub struct Upsampler<'a> {
    probabilities: Sites<'a>,
    guide: Sites<'a>,
    block: Shape,
    per_square: f32,
    colours: Vec<f32>,
    /// Each block's most probable state, or [`MISSING`].
    best: Vec<Label>,
}

/// One thread's buffers for the pixels of a block, eight at a time.
#[derive(Default)]
struct Mixer {
    /// Each block around: its raster position and its centre in pixels.
    around: Vec<(usize, [f32; 3])>,
    pixels: Vec<Shape>,
    colours: Vec<Lanes>,
    mixed: Vec<Lanes>,
}

impl<'a> Upsampler<'a> {
    /// `probabilities` has a site for each block of `guide`; NaN marks one that is left out.
    pub fn new(
        runtime: &Runtime,
        probabilities: Sites<'a>,
        guide: Sites<'a>,
        block: Shape,
        range_sigma: f32,
    ) -> Result<Self> {
        check_scale("the range sigma", range_sigma)?;
        check_shape("the probabilities", &probabilities.shape, &block_grid(guide.shape, block)?)?;
        let states = probabilities.channels;
        check_values("the number of states", [states as f64], "up to 4096", |n| n <= 4096.0)?;
        let colours = block_means(runtime, guide, block)?.into_raw_vec_and_offset().0;
        let sites = probabilities.values.chunks(states).zip(colours.chunks(guide.channels));
        let best = sites.map(|(site, colour)| {
            if colour.iter().all(|x| x.is_nan()) { MISSING } else { most_probable(site.iter()) }
        });
        let (best, per_square) = (best.collect(), range_sigma.powi(-2));
        Ok(Self { probabilities, guide, block, per_square, colours, best })
    }

    /// Each pixel's most probable state, or [`MISSING`] if it or all blocks around it are missing.
    pub fn labels(&self, runtime: &Runtime) -> Result<Labels> {
        let labels = self.map(runtime, 1, MISSING, Some(|label| label), |mixed, lane, out| {
            out[0] = most_probable(mixed.iter().map(|state| &state.0[lane]));
        })?;
        Ok(shaped(self.guide.shape, labels))
    }

    /// Each pixel's probabilities, which are NaN where its label is [`MISSING`].
    pub fn probabilities(&self, runtime: &Runtime) -> Result<Features> {
        let states = self.probabilities.channels;
        let values = self.map(runtime, states, f32::NAN, None, |mixed, lane, out| {
            out.iter_mut().zip(mixed).for_each(|(out, state)| *out = state.0[lane]);
        })?;
        Ok(features(self.guide.shape, states, values))
    }

    /// Has `write` turn each pixel's mixture into `width` values. Where all blocks around agree on
    /// the best state, any mixture of them does too, and `agreed` gives the value at once.
    fn map<T: Copy + Send + Sync>(
        &self,
        runtime: &Runtime,
        width: usize,
        missing: T,
        agreed: Option<fn(Label) -> T>,
        write: impl Fn(&[Lanes], usize, &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        let (shape @ [_, rows, cols], grid) = (self.guide.shape, self.probabilities.shape);
        let (block, channels) = (self.block, self.guide.channels);
        let mut values = filled(missing, volume(shape) * width)?;
        // A band is the rows of one slice that lie in one row of blocks.
        let bands =
            values.par_chunks_mut(rows * cols * width).enumerate().flat_map(|(slice, out)| {
                let bands = out.par_chunks_mut(block[1] * cols * width).enumerate();
                bands.with_min_len(1 + 4096 / cols).map(move |(band, out)| (slice, band, out))
            });
        bands.try_for_each_init(Mixer::default, |mixer, (slice, band, out)| {
            let top = band * block[1];
            for column in 0..grid[2] {
                let label = self.look_around([slice / block[0], band, column], mixer);
                let span = column * block[2]..cols.min((column + 1) * block[2]);
                let lines = top..rows.min(top + block[1]);
                if let (Some(label), Some(agreed)) = (label, agreed) {
                    for row in lines {
                        let first = (slice * rows + row) * cols + span.start;
                        let pixels = self.guide.values[first * channels..].chunks_exact(channels);
                        for (out, pixel) in
                            out[(row - top) * cols..][span.clone()].iter_mut().zip(pixels)
                        {
                            *out = if pixel.iter().all(|x| x.is_nan()) {
                                missing
                            } else {
                                agreed(label)
                            };
                        }
                    }
                    continue;
                }
                mixer.pixels.clear();
                lines
                    .for_each(|row| mixer.pixels.extend(span.clone().map(|col| [slice, row, col])));
                for first in (0..mixer.pixels.len()).step_by(LANES) {
                    dispatch!(runtime.level, simd => self.mix(simd, first, mixer));
                    for (lane, [_, row, col]) in
                        mixer.pixels[first..].iter().take(LANES).enumerate()
                    {
                        write(
                            &mixer.mixed,
                            lane,
                            &mut out[((row - top) * cols + col) * width..][..width],
                        );
                    }
                }
            }
            runtime.check()
        })?;
        Ok(values)
    }

    /// Lists the blocks that are averaged in block `at`, and gives their best state if they agree.
    fn look_around(&self, at: Shape, mixer: &mut Mixer) -> Option<Label> {
        let grid = self.probabilities.shape;
        let span = |axis: usize| {
            let reach = usize::from(self.block[axis] > 1);
            at[axis].saturating_sub(reach)..grid[axis].min(at[axis] + reach + 1)
        };
        let centre = |axis: usize, at: usize| (at as f32 + 0.5) * self.block[axis] as f32 - 0.5;
        mixer.around.clear();
        for slice in span(0) {
            for row in span(1) {
                for col in span(2) {
                    let site = (slice * grid[1] + row) * grid[2] + col;
                    if self.best[site] != MISSING {
                        mixer
                            .around
                            .push((site, [centre(0, slice), centre(1, row), centre(2, col)]));
                    }
                }
            }
        }
        let mut labels = mixer.around.iter().map(|&(site, _)| self.best[site]);
        let first = labels.next().unwrap_or(MISSING);
        labels.all(|label| label == first).then_some(first)
    }

    /// Leaves in `mixer.mixed` the probabilities of the eight pixels from `first` on.
    #[simd]
    fn mix<S: Simd>(&self, simd: S, first: usize, mixer: &mut Mixer) {
        let ([_, rows, cols], channels) = (self.guide.shape, self.guide.channels);
        let states = self.probabilities.channels;
        let mut places = [Lanes::ZERO; 3];
        mixer.colours.resize(channels, Lanes::ZERO);
        for (lane, &pixel @ [slice, row, col]) in
            mixer.pixels[first..].iter().take(LANES).enumerate()
        {
            let colour = &self.guide.values[((slice * rows + row) * cols + col) * channels..];
            mixer.colours.iter_mut().zip(colour).for_each(|(vector, &x)| vector.0[lane] = x);
            places.iter_mut().zip(pixel).for_each(|(vector, at)| vector.0[lane] = at as f32);
        }
        mixer.mixed.clear();
        mixer.mixed.resize(states, Lanes::ZERO);
        let (mut total, present) = (splat(simd, 0.0), presence(simd, &mixer.colours));
        for &(site, centre) in &mixer.around {
            let mut square = splat(simd, 0.0);
            for (own, &mean) in mixer.colours.iter().zip(&self.colours[site * channels..]) {
                let difference = or_zero(simd, own.load(simd) - mean);
                square = difference.mul_add(difference, square);
            }
            let unlike = square.mul_add(self.per_square, 1.0).min(1e12);
            let mut weight = present / (unlike * unlike);
            for axis in 0..3 {
                let distance = (places[axis].load(simd) - centre[axis]).abs();
                weight *= distance.mul_add(-1.0 / self.block[axis] as f32, 1.5).max(0.0);
            }
            total += weight;
            for (sum, &probability) in
                mixer.mixed.iter_mut().zip(&self.probabilities.values[site * states..])
            {
                sum.store(weight.mul_add(probability, sum.load(simd)));
            }
        }
        let share = splat(simd, 1.0) / total;
        for sum in &mut mixer.mixed {
            sum.store(sum.load(simd) * share);
        }
    }
}

/// The first of the largest values, or [`MISSING`] if all are NaN.
#[inline(always)]
fn most_probable<'a>(probabilities: impl Iterator<Item = &'a f32>) -> Label {
    let (mut top, mut best) = (f32::NEG_INFINITY, MISSING);
    for (state, &probability) in probabilities.enumerate() {
        best = if probability > top { state as Label } else { best };
        top = if probability > top { probability } else { top };
    }
    best
}

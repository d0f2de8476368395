//! Joint bilateral upsampling, steered by a guide image.

use fearless_simd::{dispatch, f32x8, i32x8, prelude::*};
use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::edges::check_scale;
use super::pyramid::{block_grid, block_means};
use super::{Features, features};
use crate::base::error::{check_shape, check_values};
use crate::base::grid::{shaped, volume};
use crate::base::runtime::filled;
use crate::base::simd::{LANES, Lanes, or_zero, presence, splat};
use crate::{Label, Labels, MISSING, Result, Runtime, Shape, Sites};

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
    sides: [f32; 3],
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
    /// Of each block around.
    weights: Vec<Lanes>,
    mixed: Vec<Lanes>,
    /// Each pixel's most probable state, or [`MISSING`].
    best: [i32; LANES],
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
        let sides = block.map(|side| side as f32);
        Ok(Self { probabilities, guide, block, sides, per_square, colours, best })
    }

    /// Each pixel's most probable state, or [`MISSING`] if it or all blocks around it are missing.
    pub fn labels(&self, runtime: &Runtime) -> Result<Labels> {
        let labels = self.map(runtime, 1, MISSING, Some(|label| label), |mixer, lane, out| {
            out[0] = mixer.best[lane] as Label;
        })?;
        Ok(shaped(self.guide.shape, labels))
    }

    /// Each pixel's probabilities, which are NaN where its label is [`MISSING`].
    pub fn probabilities(&self, runtime: &Runtime) -> Result<Features> {
        let states = self.probabilities.channels;
        let values = self.map(runtime, states, f32::NAN, None, |mixer, lane, out| {
            out.iter_mut().zip(&mixer.mixed).for_each(|(out, state)| *out = state.0[lane]);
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
        write: impl Fn(&Mixer, usize, &mut [T]) + Sync,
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
            let lines = band * block[1]..rows.min((band + 1) * block[1]);
            let pixels = &self.guide.values[(slice * rows + lines.start) * cols * channels..];
            let pixels = &pixels[..lines.len() * cols * channels];
            let has_gaps = pixels.iter().fold(false, |any, x| any | x.is_nan());
            let agreed = agreed.filter(|_| !has_gaps);
            for column in 0..grid[2] {
                let at = [slice / block[0], band, column];
                let span = column * block[2]..cols.min((column + 1) * block[2]);
                if let Some(value) = agreed.and_then(|agreed| self.agreement(at).map(agreed)) {
                    out.chunks_exact_mut(cols).for_each(|out| out[span.clone()].fill(value));
                    continue;
                }
                self.look_around(at, mixer);
                mixer.pixels.clear();
                for row in lines.clone() {
                    mixer.pixels.extend(span.clone().map(|col| [slice, row, col]));
                }
                for first in (0..mixer.pixels.len()).step_by(LANES) {
                    dispatch!(runtime.level, simd => self.mix(simd, first, mixer));
                    for (lane, [_, row, col]) in
                        mixer.pixels[first..].iter().take(LANES).enumerate()
                    {
                        write(
                            mixer,
                            lane,
                            &mut out[((row - lines.start) * cols + col) * width..][..width],
                        );
                    }
                }
            }
            runtime.check()
        })?;
        Ok(values)
    }

    /// Calls `visit` with the place and the raster position of each block that is averaged in `at`.
    #[inline(always)]
    fn for_around(&self, at: Shape, mut visit: impl FnMut(Shape, usize)) {
        let grid = self.probabilities.shape;
        let span = |axis: usize| {
            let reach = usize::from(self.block[axis] > 1);
            at[axis].saturating_sub(reach)..grid[axis].min(at[axis] + reach + 1)
        };
        for slice in span(0) {
            for row in span(1) {
                for col in span(2) {
                    visit([slice, row, col], (slice * grid[1] + row) * grid[2] + col);
                }
            }
        }
    }

    /// The best state of the blocks around `at`, if they agree on it.
    fn agreement(&self, at: Shape) -> Option<Label> {
        let (mut low, mut high) = (Label::MAX, Label::MIN);
        self.for_around(at, |_, site| {
            (low, high) = (low.min(self.best[site]), high.max(self.best[site]))
        });
        (low == high).then_some(low)
    }

    /// Lists the blocks around `at` that are not missing.
    fn look_around(&self, at: Shape, mixer: &mut Mixer) {
        mixer.around.clear();
        self.for_around(at, |place, site| {
            if self.best[site] != MISSING {
                let centre =
                    |axis: usize| (place[axis] as i32 as f32 + 0.5) * self.sides[axis] - 0.5;
                mixer.around.push((site, [centre(0), centre(1), centre(2)]));
            }
        });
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
            places
                .iter_mut()
                .zip(pixel)
                .for_each(|(vector, at)| vector.0[lane] = at as isize as f32);
        }
        let (mut total, present) = (splat(simd, 0.0), presence(simd, &mixer.colours));
        let slopes = self.sides.map(|side| -1.0 / side);
        mixer.weights.resize(mixer.around.len(), Lanes::ZERO);
        for (&(site, centre), out) in mixer.around.iter().zip(&mut mixer.weights) {
            let mut square = splat(simd, 0.0);
            for (own, &mean) in mixer.colours.iter().zip(&self.colours[site * channels..]) {
                let difference = or_zero(simd, own.load(simd) - mean);
                square = difference.mul_add(difference, square);
            }
            let unlike = square.mul_add(self.per_square, 1.0).min(1e12);
            let mut weight = present / (unlike * unlike);
            for axis in 0..3 {
                let distance = (places[axis].load(simd) - centre[axis]).abs();
                weight *= distance.mul_add(slopes[axis], 1.5).max(0.0);
            }
            total += weight;
            out.store(weight);
        }
        mixer.mixed.resize(states, Lanes::ZERO);
        let share = splat(simd, 1.0) / total;
        match states {
            1 => self.add_up::<S, 1>(simd, share, mixer),
            2..4 => self.add_up::<S, 2>(simd, share, mixer),
            4..7 => self.add_up::<S, 4>(simd, share, mixer),
            _ => self.add_up::<S, 7>(simd, share, mixer),
        }
        let (mut top, mut best) = (splat(simd, f32::MIN), i32x8::splat(simd, i32::from(MISSING)));
        for (state, probability) in mixer.mixed.iter().enumerate() {
            let is_better = probability.load(simd).simd_gt(top);
            best = is_better.select(i32x8::splat(simd, state as i32), best);
            top = is_better.select(probability.load(simd), top);
        }
        best.store_array(&mut mixer.best);
    }

    /// The weighted sums, for `N` states at a time. The last ones overlap those before.
    #[inline(always)]
    fn add_up<S: Simd, const N: usize>(&self, simd: S, share: f32x8<S>, mixer: &mut Mixer) {
        let states = self.probabilities.channels;
        for first in (0..states).step_by(N).map(|first| first.min(states - N)) {
            let mut sums = [splat(simd, 0.0); N];
            for (&(site, _), weight) in mixer.around.iter().zip(&mixer.weights) {
                let probabilities = &self.probabilities.values[site * states + first..][..N];
                for k in 0..N {
                    sums[k] = weight.load(simd).mul_add(probabilities[k], sums[k]);
                }
            }
            for k in 0..N {
                mixer.mixed[first + k].store(sums[k] * share);
            }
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

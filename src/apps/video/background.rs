//! Background subtraction for a fixed camera, with a running Gaussian at each site.
//!
//! A site has a Gaussian whose mean is kept under a reference light, so that a site which is hidden
//! while the light changes is still right when it shows again. While it is covered it also follows
//! what covers it, and that becomes the background once it has been still for long enough.

use fearless_simd::{dispatch, f32x8, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array2, Array4, ArrayView2, ArrayView3};
use rayon::prelude::*;

use super::OPPONENT;
use crate::base::error::{check_positive, check_shape, check_values};
use crate::base::runtime::filled;
use crate::base::simd::{LANES, Lanes, exp, ln, or_zero, splat};
use crate::{Label, Result, Runtime};

/// The frames over which a mean is averaged.
const MAX_AVERAGED: f32 = 40.0;
/// The frames for which a candidate must be still to replace a well-known background.
const MAX_AGE: f32 = 100.0;
/// How many frames of a site's own history the noise of the whole frame is worth.
const PRIOR: f32 = 12.0;
/// The share of an object that is nearly the colour of what it hides.
const CAMOUFLAGE: f32 = 0.02;
/// The most evidence for a change that one site can give, in nats. A hot pixel is no object.
const CEILING: f32 = 7.0;
/// Sites this many levels from zero, now and in the background, are bars that no light reaches.
const BLACK: f32 = 4.0;

/// A frame's illumination and noise. Variances are of brightness and the two colour differences.
#[derive(Debug, Clone, Copy)]
pub struct Illumination {
    /// `[channel, term]`: a gain with terms in 1, x, y, x², xy and y², then an offset. The
    /// coordinates run from -1 to 1.
    pub terms: [[f32; 7]; 3],
    /// The value at which the camera saturates.
    pub white: f32,
    /// One 255th of the frames' range.
    pub level: f32,
    /// The variance of a typical site.
    pub noise: [f32; 3],
    /// The variance of the difference between an object and what it hides.
    pub contrast: [f32; 3],
}

/// Eight sites of one row.
#[derive(Debug, Clone, Copy)]
struct SiteGroup {
    seen: [Lanes; 3],
    mean: [Lanes; 3],
    /// By how much the variance exceeds that of a typical site.
    excess: [Lanes; 3],
    /// The frames in which the background has shown.
    age: Lanes,
    candidate: [Lanes; 3],
    /// The frames for which the candidate has been still.
    stay: Lanes,
}

type Colour<S> = [f32x8<S>; 3];

#[inline(always)]
fn opponent<S: Simd>([red, green, blue]: Colour<S>) -> Colour<S> {
    OPPONENT.map(
        #[inline(always)]
        |row| red * row[0] + green * row[1] + blue * row[2],
    )
}

/// A group's frame, set against its background under the present light.
struct Comparison<S: Simd> {
    gains: Colour<S>,
    /// In red, green and blue; NaN where the frame or the background is missing.
    residuals: Colour<S>,
    variances: Colour<S>,
}

impl SiteGroup {
    #[inline(always)]
    fn compare<S: Simd>(
        &self,
        simd: S,
        light: &Illumination,
        x: f32x8<S>,
        y: f32,
    ) -> Comparison<S> {
        let zero = splat(simd, 0.0);
        let (mut gains, mut residuals, mut variances) = ([zero; 3], [zero; 3], [zero; 3]);
        let age = self.age.load(simd).min(MAX_AVERAGED);
        let own = age / (age + PRIOR);
        for c in 0..3 {
            let (seen, mean) = (self.seen[c].load(simd), self.mean[c].load(simd));
            let t = light.terms[c];
            gains[c] = (x * t[3] + (t[1] + t[4] * y)).mul_add(x, t[0] + (t[2] + t[5] * y) * y);
            let expected = gains[c].mul_add(mean, t[6]);
            let is_bar = (seen.abs() + mean.abs()).simd_lt(2.0 * BLACK * light.level);
            let is_saturated = seen.simd_ge(light.white) & expected.simd_ge(light.white);
            let is_crushed = seen.simd_eq(0.0) & expected.simd_le(0.0);
            residuals[c] = (is_bar | is_saturated | is_crushed).select(zero, seen - expected);
            variances[c] = own.mul_add(self.excess[c].load(simd).max(0.0), light.noise[c]);
        }
        Comparison { gains, residuals, variances }
    }
}

/// The horizontal coordinates of a group's sites.
#[inline(always)]
fn across<S: Simd>(simd: S, group: usize, cols: usize) -> f32x8<S> {
    let lanes = Lanes([0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5]).load(simd);
    (lanes + (group * LANES) as f32) * (2.0 / cols as f32) - 1.0
}

#[simd]
fn score_row<S: Simd>(
    simd: S,
    groups: &mut [SiteGroup],
    light: &Illumination,
    y: f32,
    pixels: &[f32],
    out: &mut [f32],
) {
    let cols = out.len() / 2;
    let parts = pixels.chunks(3 * LANES).zip(out.chunks_mut(2 * LANES));
    for (index, (group, (pixels, out))) in groups.iter_mut().zip(parts).enumerate() {
        for (lane, pixel) in pixels.chunks_exact(3).enumerate() {
            (0..3).for_each(|c| group.seen[c].0[lane] = pixel[c]);
        }
        let comparison = group.compare(simd, light, across(simd, index, cols), y);
        let residuals = opponent(comparison.residuals);
        let (mut gap, mut narrowing) = (splat(simd, 0.0), splat(simd, 1.0));
        for c in 0..3 {
            let variance = comparison.variances[c];
            let ratio = variance / (variance + light.contrast[c]);
            gap += residuals[c] * residuals[c] / variance * (splat(simd, 1.0) - ratio);
            narrowing *= ratio;
        }
        let log_ratio = (gap + ln(simd, narrowing.max(1e-30))) * 0.5;
        let ratio = exp(simd, log_ratio.min(CEILING)).mul_add(1.0 - CAMOUFLAGE, CAMOUFLAGE);
        // A missing site leans to the background, or changes would spread across it.
        let evidence = gap.simd_eq(gap).select(ln(simd, ratio), splat(simd, CAMOUFLAGE.ln()));
        for (lane, out) in out.chunks_exact_mut(2).enumerate() {
            out[1] = evidence[lane];
        }
    }
}

#[simd]
fn learn_row<S: Simd>(
    simd: S,
    groups: &mut [SiteGroup],
    light: &Illumination,
    y: f32,
    labels: &[Label],
) {
    let (zero, one) = (splat(simd, 0.0), splat(simd, 1.0));
    for (index, (group, part)) in groups.iter_mut().zip(labels.chunks(LANES)).enumerate() {
        let mut changed = Lanes::ZERO;
        changed.0.iter_mut().zip(part).for_each(|(lane, &label)| *lane = f32::from(label));
        let is_changed = changed.load(simd).simd_gt(0.0);
        let Comparison { gains, residuals, variances } =
            group.compare(simd, light, across(simd, index, labels.len()), y);

        let mut moves = [zero; 3];
        for c in 0..3 {
            moves[c] = or_zero(simd, group.seen[c].load(simd) - group.candidate[c].load(simd));
        }
        let (differences, drifts) = (opponent(residuals), opponent(moves));
        let mut distance = zero;
        for c in 0..3 {
            distance += drifts[c] * drifts[c] / variances[c];
        }
        // The candidate's mean is itself noisy while it is young.
        let stay = group.stay.load(simd);
        let is_still = (distance * stay).simd_lt((stay + 1.0) * 14.0);
        let stay = is_changed.select(is_still.select(stay + 1.0, one), zero);

        let age = group.age.load(simd);
        let is_shown = !is_changed & differences[0].simd_eq(differences[0]);
        let rate = is_shown.select(one / (age + 1.0).min(MAX_AVERAGED), zero);
        let has_settled = stay.simd_gt(age.max(5.0));
        for c in 0..3 {
            let (seen, mean) = (group.seen[c].load(simd), group.mean[c].load(simd));
            let candidate = seen - moves[c] * (one - one / stay.max(1.0));
            // A dark frame says little about the background, so its residuals are not enlarged.
            let learnt = (or_zero(simd, residuals[c]) / gains[c].max(1.0)).mul_add(rate, mean);
            let settled = (candidate - light.terms[c][6]) / gains[c].max(0.1);
            let is_replaced = has_settled | !mean.simd_eq(mean);
            group.mean[c].store(is_replaced.select(settled, learnt));
            group.candidate[c].store(candidate);
            let square = or_zero(simd, differences[c] * differences[c]).min(variances[c] * 16.0);
            let excess = group.excess[c].load(simd);
            group.excess[c].store((square - light.noise[c] - excess).mul_add(rate, excess));
        }
        let age = is_shown.select((age + 1.0).min(MAX_AGE), age);
        group.age.store(has_settled.select(stay.min(MAX_AGE), age));
        group.stay.store(has_settled.select(zero, stay));
    }
}

/// The background of every site.
#[derive(Debug)]
pub struct Background {
    rows: usize,
    cols: usize,
    groups: Vec<SiteGroup>,
}

impl Background {
    /// Starts from a picture of the scene, and the number of frames that bear out each site.
    pub fn new(scene: ArrayView3<f32>, support: ArrayView2<f32>) -> Result<Self> {
        let (rows, cols) = support.dim();
        check_positive("the number of sites", rows * cols)?;
        check_shape("the scene", scene.shape(), &[rows, cols, 3])?;
        let (none, zero) = ([Lanes::ZERO; 3], Lanes::ZERO);
        let blank = SiteGroup {
            seen: none,
            mean: none,
            excess: none,
            age: zero,
            candidate: none,
            stay: zero,
        };
        let mut groups = filled(blank, rows * cols.div_ceil(LANES))?;
        for ((row, col), &frames) in support.indexed_iter() {
            let group = &mut groups[row * cols.div_ceil(LANES) + col / LANES];
            group.age.0[col % LANES] = frames;
            (0..3).for_each(|c| group.mean[c].0[col % LANES] = scene[[row, col, c]]);
        }
        Ok(Self { rows, cols, groups })
    }

    /// The means under the reference light, `[site, 3]`, at some sites in raster order.
    pub fn means(&self, sites: &[u32]) -> Result<Array2<f32>> {
        let size = (self.rows * self.cols) as f64;
        check_values("a site", sites.iter().map(|&s| f64::from(s)), "in the frame", |s| s < size)?;
        Ok(Array2::from_shape_fn((sites.len(), 3), |(index, channel)| {
            let (row, col) = (sites[index] as usize / self.cols, sites[index] as usize % self.cols);
            let group = &self.groups[row * self.cols.div_ceil(LANES) + col / LANES];
            group.mean[channel].0[col % LANES]
        }))
    }

    /// Each row's groups, with its vertical coordinate.
    fn lines(&mut self) -> impl IndexedParallelIterator<Item = (&mut [SiteGroup], f32)> {
        let rows = self.rows as f32;
        let lines = self.groups.par_chunks_mut(self.cols.div_ceil(LANES)).enumerate();
        lines.map(move |(row, groups)| (groups, (2 * row + 1) as f32 / rows - 1.0)).with_min_len(32)
    }

    /// The log-emissions `[1, rows, cols, 2]` of background and of change, up to a constant.
    pub fn score(
        &mut self,
        runtime: &Runtime,
        frame: ArrayView3<f32>,
        light: &Illumination,
    ) -> Result<Array4<f32>> {
        let (rows, cols) = (self.rows, self.cols);
        check_shape("the frame", frame.shape(), &[rows, cols, 3])?;
        let frame = frame.as_standard_layout();
        let pixels = frame.as_slice().expect("standard layout").par_chunks(3 * cols);
        let mut scores = filled(0.0, rows * cols * 2)?;
        let lines = self.lines().zip(pixels).zip(scores.par_chunks_mut(2 * cols));
        lines.for_each(|(((groups, y), pixels), out)| {
            dispatch!(runtime.level, simd => score_row(simd, groups, light, y, pixels, out));
        });
        Ok(Array4::from_shape_vec((1, rows, cols, 2), scores).expect("two scores per site"))
    }

    /// Learns from the frame that was scored last, in which `labels` are 1 where it has changed.
    pub fn learn(
        &mut self,
        runtime: &Runtime,
        labels: ArrayView2<Label>,
        light: &Illumination,
    ) -> Result<()> {
        check_shape("the labels", labels.shape(), &[self.rows, self.cols])?;
        let labels = labels.as_standard_layout();
        let labels = labels.as_slice().expect("standard layout").par_chunks(self.cols);
        self.lines().zip(labels).for_each(|((groups, y), labels)| {
            dispatch!(runtime.level, simd => learn_row(simd, groups, light, y, labels));
        });
        Ok(())
    }
}

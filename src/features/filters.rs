//! Small neighbourhood filters that step over missing values.

use super::{Features, features};
use crate::base::error::check_shape;
use crate::base::grid::strides;
use crate::base::runtime::filled;
use crate::{Result, Shape, Sites};

/// Values that are checked for spikes together.
const RUN: usize = 64;
const THIRD: f32 = 1.0 / 3.0;

/// One axis of an array in raster order.
#[derive(Clone, Copy)]
struct Lines {
    stride: usize,
    extent: usize,
}

impl Lines {
    /// Those of the axes that are longer than one site.
    fn of(shape: Shape, channels: usize) -> impl Iterator<Item = Self> {
        let axes = strides(shape).into_iter().zip(shape).filter(|&(_, extent)| extent > 1);
        axes.map(move |(stride, extent)| Self { stride: stride * channels, extent })
    }

    /// Sets `out` to `combine(before, own, after)` of values that are `step` sites apart. Past the
    /// ends lies `outside`, or else the last value again.
    #[inline(always)]
    fn three_taps(
        self,
        values: &[f32],
        out: &mut [f32],
        step: usize,
        outside: Option<f32>,
        combine: impl Fn(f32, f32, f32) -> f32,
    ) {
        let Self { stride, extent } = self;
        // One long run serves all lines, however short; their ends are then done again.
        if let Some(after) = values.get(2 * step * stride..) {
            let taps = values.iter().zip(&values[step * stride..]).zip(after);
            for (out, ((&before, &own), &after)) in out[step * stride..].iter_mut().zip(taps) {
                *out = combine(before, own, after);
            }
        }
        match stride {
            1 => Self { stride: 1, extent }.ends(values, out, step, outside, combine),
            _ => self.ends(values, out, step, outside, combine),
        }
    }

    #[inline(always)]
    fn ends(
        self,
        values: &[f32],
        out: &mut [f32],
        step: usize,
        outside: Option<f32>,
        combine: impl Fn(f32, f32, f32) -> f32,
    ) {
        let (Self { stride, extent }, head) = (self, step.min(self.extent));
        let lines = values.chunks_exact(stride * extent).zip(out.chunks_exact_mut(stride * extent));
        for (line, out) in lines {
            for places in [0..head, (extent - head).max(head)..extent] {
                for at in places {
                    let before = &line[at.saturating_sub(step) * stride..][..stride];
                    let after = &line[(at + step).min(extent - 1) * stride..][..stride];
                    let low = outside.filter(|_| at < step);
                    let high = outside.filter(|_| at + step >= extent);
                    for (i, out) in out[at * stride..][..stride].iter_mut().enumerate() {
                        let own = line[at * stride + i];
                        *out = combine(low.unwrap_or(before[i]), own, high.unwrap_or(after[i]));
                    }
                }
            }
        }
    }
}

/// An array that is filtered again and again.
struct Filtered {
    values: Vec<f32>,
    spare: Vec<f32>,
}

impl Filtered {
    fn new(values: &[f32], convert: impl Fn(f32) -> f32) -> Result<Self> {
        let mut converted = filled(0.0, values.len())?;
        converted.iter_mut().zip(values).for_each(|(out, &value)| *out = convert(value));
        Ok(Self { values: converted, spare: filled(0.0, values.len())? })
    }

    /// The values with 0 for NaN, and 1 for each that is not NaN.
    fn sums_and_counts(values: &[f32]) -> Result<[Self; 2]> {
        let sums = Self::new(values, |value| if value.is_nan() { 0.0 } else { value })?;
        Ok([sums, Self::new(values, |value| f32::from(!value.is_nan()))?])
    }

    fn apply(
        &mut self,
        lines: Lines,
        step: usize,
        outside: Option<f32>,
        combine: impl Fn(f32, f32, f32) -> f32,
    ) {
        lines.three_taps(&self.values, &mut self.spare, step, outside, combine);
        std::mem::swap(&mut self.values, &mut self.spare);
    }

    fn average(&mut self, lines: Lines, passes: usize) {
        for _ in 0..passes {
            self.apply(lines, 1, Some(0.0), |before, own, after| (own + after + before) * THIRD);
        }
    }

    /// Combines all values within `reach`. Each pass nearly triples the window.
    /// Returns how many there were.
    fn widen(&mut self, sites: &Sites, reach: usize, combine: impl Fn(f32, f32) -> f32) -> i32 {
        let mut passes = 0;
        for lines in Lines::of(sites.shape, sites.channels) {
            let mut done = 0;
            while done < reach.min(lines.extent - 1) {
                let step = (2 * done + 1).min(reach - done);
                self.apply(lines, step, None, |a, own, b| combine(combine(a, b), own));
                (done, passes) = (done + step, passes + 1);
            }
        }
        passes
    }
}

fn has_gaps(sites: &Sites) -> bool {
    sites.values.iter().fold(false, |found, value| found | value.is_nan())
}

/// Clamps each value to the range of its nearest neighbours, which removes lone outliers and
/// keeps lines and corners.
pub fn despeckle(sites: Sites) -> Result<Features> {
    let values = sites.values;
    let missing = || filled(f32::NAN, values.len());
    let (mut lows, mut highs, mut pairs) = (missing()?, missing()?, missing()?);
    for lines in Lines::of(sites.shape, sites.channels) {
        lines.three_taps(values, &mut pairs, 1, Some(f32::NAN), |a, _, b| a.min(b));
        lows.iter_mut().zip(&pairs).for_each(|(low, pair)| *low = low.min(*pair));
        lines.three_taps(values, &mut pairs, 1, Some(f32::NAN), |a, _, b| a.max(b));
        highs.iter_mut().zip(&pairs).for_each(|(high, pair)| *high = high.max(*pair));
    }
    for ((low, &high), &value) in lows.iter_mut().zip(&highs).zip(values) {
        *low = if value.is_nan() { value } else { value.max(*low).min(high) };
    }
    Ok(features(sites.shape, sites.channels, lows))
}

/// Averages each value with its two neighbours along every axis, `passes` times over. The blur's
/// variance is two thirds of `passes`. Missing values stay missing.
pub fn blur(sites: Sites, passes: usize) -> Result<Features> {
    let axes = || Lines::of(sites.shape, sites.channels);
    if has_gaps(&sites) {
        let mut parts = Filtered::sums_and_counts(sites.values)?;
        parts.iter_mut().for_each(|part| axes().for_each(|lines| part.average(lines, passes)));
        let [mut sums, weights] = parts.map(|part| part.values);
        for ((sum, weight), value) in sums.iter_mut().zip(weights).zip(sites.values) {
            *sum = if value.is_nan() { f32::NAN } else { *sum / weight };
        }
        return Ok(features(sites.shape, sites.channels, sums));
    }
    // With nothing missing, the weights are a product over the axes, and 1 but for the ends.
    let mut sums = Filtered::new(sites.values, |value| value)?;
    for lines in axes() {
        sums.average(lines, passes);
        let mut weights = Filtered::new(&filled(1.0, lines.extent)?, |one| one)?;
        weights.average(Lines { stride: 1, ..lines }, passes);
        for (at, weight) in weights.values.into_iter().enumerate().filter(|&(_, w)| w != 1.0) {
            for line in sums.values.chunks_exact_mut(lines.stride * lines.extent) {
                line[at * lines.stride..][..lines.stride].iter_mut().for_each(|x| *x /= weight);
            }
        }
    }
    Ok(features(sites.shape, sites.channels, sums.values))
}

/// The grey opening, or with `is_closing` the closing, by a cube that has this `reach`. The
/// filter steps over missing values, and is NaN only where it finds no other.
pub fn opening(sites: Sites, reach: usize, is_closing: bool) -> Result<Features> {
    // A closing is minus the opening of minus the values, and a dilation minus an erosion.
    let sign = if is_closing { -1.0 } else { 1.0 };
    let erode = |it: &mut Filtered| it.widen(&sites, reach, |a, b| if a < b { a } else { b });
    let mut opened = Filtered::new(sites.values, |x| if x.is_nan() { f32::MAX } else { sign * x })?;
    erode(&mut opened);
    opened.values.iter_mut().for_each(|x| *x = if *x == f32::MAX { *x } else { -*x });
    erode(&mut opened);
    opened.values.iter_mut().for_each(|x| *x = if *x == f32::MAX { f32::NAN } else { -sign * *x });
    Ok(features(sites.shape, sites.channels, opened.values))
}

/// A mean of the values within `reach` that are present, or 0. Part of the model format: past a
/// reach of 1, the windows of its passes overlap, so that the middle counts for more.
pub fn local_mean(sites: Sites, reach: usize) -> Result<Features> {
    if !has_gaps(&sites) {
        let mut means = Filtered::new(sites.values, |value| value)?;
        let count = 3f32.powi(means.widen(&sites, reach, |a, b| a + b));
        means.values.iter_mut().for_each(|sum| *sum /= count);
        return Ok(features(sites.shape, sites.channels, means.values));
    }
    let mut parts = Filtered::sums_and_counts(sites.values)?;
    for part in &mut parts {
        part.widen(&sites, reach, |a, b| a + b);
    }
    let [mut sums, counts] = parts.map(|part| part.values);
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum /= count.max(1.0));
    Ok(features(sites.shape, sites.channels, sums))
}

/// The values that lie beyond all their nearest neighbours by more than their channel's `limits`:
/// each one's place among the values, and the nearest of those neighbours' values.
pub fn find_spikes(sites: Sites, limits: &[f32]) -> Result<Vec<(usize, f32)>> {
    let (values, channels) = (sites.values, sites.channels);
    check_shape("the limits", &[limits.len()], &[channels])?;
    let (steps, least) = (
        strides(sites.shape).map(|stride| stride * channels),
        limits.iter().copied().fold(f32::INFINITY, f32::min),
    );
    let despiked = |place: usize| {
        let (mut low, mut high) = (f32::INFINITY, f32::NEG_INFINITY);
        for (step, extent) in steps.into_iter().zip(sites.shape) {
            let at = place / step % extent;
            let neighbours =
                [(at > 0).then(|| place - step), (at + 1 < extent).then(|| place + step)];
            for other in neighbours.into_iter().flatten() {
                (low, high) = (low.min(values[other]), high.max(values[other]));
            }
        }
        let nearest = (low <= high).then(|| values[place].clamp(low, high))?;
        ((values[place] - nearest).abs() > limits[place % channels]).then_some((place, nearest))
    };
    let mut spikes = Vec::new();
    for (row, line) in values.chunks_exact(steps[1]).enumerate() {
        // Nearly every value is close to the one before it, or missing, and so is no spike.
        let is_quiet =
            |(before, value): (&f32, &f32)| value.is_nan() | ((value - before).abs() <= least);
        let start = row * steps[1];
        spikes.extend((start..start + channels).filter_map(despiked));
        for (run, part) in line[channels..].chunks(RUN).enumerate() {
            let pairs = || line[run * RUN..].iter().zip(part);
            if !pairs().fold(true, |all, pair| all & is_quiet(pair)) {
                let loud = pairs().enumerate().filter(|&(_, pair)| !is_quiet(pair));
                spikes
                    .extend(loud.filter_map(|(at, _)| despiked(start + channels + run * RUN + at)));
            }
        }
    }
    Ok(spikes)
}

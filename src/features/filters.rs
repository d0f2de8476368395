//! Small neighbourhood filters that step over missing values.

use super::{Features, features};
use crate::base::error::check_shape;
use crate::base::grid::strides;
use crate::base::runtime::filled;
use crate::{Result, Sites};

/// Values that are checked for spikes together.
const RUN: usize = 64;

/// Calls `combine(place, neighbour)` on ranges of values, for both neighbours along `axis`.
fn for_neighbours(sites: &Sites, axis: usize, mut combine: impl FnMut(usize, usize, usize)) {
    let step = strides(sites.shape)[axis] * sites.channels;
    let line = step * sites.shape[axis];
    if line > step {
        for start in (0..sites.values.len()).step_by(line) {
            combine(start, start + step, line - step);
            combine(start + step, start, line - step);
        }
    }
}

/// Clamps each value to the range of its nearest neighbours, which removes lone outliers and
/// keeps lines and corners.
pub fn despeckle(sites: Sites) -> Result<Features> {
    let values = sites.values;
    let mut lows = filled(f32::INFINITY, values.len())?;
    let mut highs = filled(f32::NEG_INFINITY, values.len())?;
    for axis in 0..3 {
        for_neighbours(&sites, axis, |to, from, len| {
            let bounds = lows[to..to + len].iter_mut().zip(&mut highs[to..to + len]);
            for ((low, high), &value) in bounds.zip(&values[from..]) {
                *low = if value < *low { value } else { *low };
                *high = if value > *high { value } else { *high };
            }
        });
    }
    for ((low, &high), &value) in lows.iter_mut().zip(&highs).zip(values) {
        *low = if *low <= high { value.clamp(*low, high) } else { value };
    }
    Ok(features(sites.shape, sites.channels, lows))
}

/// Averages each value with its two neighbours along every axis, `passes` times over. The blur's
/// variance is two thirds of `passes`. Missing values stay missing.
pub fn blur(sites: Sites, passes: usize) -> Result<Features> {
    let len = sites.values.len();
    let [mut sums, mut weights, mut spare] =
        [filled(0.0, len)?, filled(0.0, len)?, filled(0.0, len)?];
    for ((sum, weight), &value) in sums.iter_mut().zip(&mut weights).zip(sites.values) {
        (*sum, *weight) = if value.is_nan() { (0.0, 0.0) } else { (value, 1.0) };
    }
    for axis in (0..3).filter(|&axis| sites.shape[axis] > 1) {
        for _ in 0..passes {
            for values in [&mut sums, &mut weights] {
                spare.copy_from_slice(values);
                for_neighbours(&sites, axis, |to, from, len| {
                    values[to..to + len].iter_mut().zip(&spare[from..]).for_each(|(a, b)| *a += b);
                });
                values.iter_mut().for_each(|value| *value *= 1.0 / 3.0);
            }
        }
    }
    for ((sum, weight), value) in sums.iter_mut().zip(weights).zip(sites.values) {
        *sum = if value.is_nan() { f32::NAN } else { *sum / weight };
    }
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

//! k-means, which gives training its first labels.

use fearless_simd::{dispatch, f32x8, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

use crate::error::{check_positive, check_shape};
use crate::grid::{pack, shaped};
use crate::simd::{LANES, Lanes, flat, or_zero, presence, splat};
use crate::{Label, Labels, MISSING, Random, Result, Runtime, Sites};

const MAX_ITERATIONS: usize = 30;
/// Lloyd's iterations stop when they gain less than this share of the squared error.
const TOLERANCE: f64 = 2e-3;

/// The squared distance over the channels that are present.
#[inline(always)]
fn distance<S: Simd>(simd: S, point: &[Lanes], centre: &[f32]) -> f32x8<S> {
    let mut sum = splat(simd, 0.0);
    for (channel, &centre) in point.iter().zip(centre) {
        let difference = or_zero(simd, channel.load(simd) - centre);
        sum = difference.mul_add(difference, sum);
    }
    sum
}

/// Each point's nearest centre, or [`MISSING`], and the total squared distance.
#[simd]
fn nearest<S: Simd>(
    simd: S,
    packed: &[Lanes],
    channels: usize,
    centres: &[f32],
) -> (Vec<Lanes>, f64) {
    let (mut labels, mut error) = (vec![Lanes::ZERO; packed.len() / channels], 0.0);
    for (label, point) in labels.iter_mut().zip(packed.chunks_exact(channels)) {
        let (mut least, mut best) = (splat(simd, f32::INFINITY), splat(simd, 0.0));
        for (index, centre) in centres.chunks_exact(channels).enumerate() {
            let distance = distance(simd, point, centre);
            best = distance.simd_lt(least).select(splat(simd, index as f32), best);
            least = least.min(distance);
        }
        label.store(presence(simd, point).simd_gt(0.0).select(best, splat(simd, MISSING.into())));
        error += f64::from(least.reduce_sum());
    }
    (labels, error)
}

/// Greedy k-means++ (Arthur and Vassilvitskii, 2007). It stops early if every point is a centre.
#[simd]
fn seed<S: Simd>(
    simd: S,
    points: &[f32],
    packed: &[Lanes],
    channels: usize,
    count: usize,
    random: Random,
) -> Vec<f32> {
    let size = points.len() / channels;
    let mut gaps = vec![Lanes([1e30; LANES]); packed.len() / channels];
    let (mut trial, mut kept, mut centres) = (gaps.clone(), gaps.clone(), Vec::new());
    for index in 0..count {
        let mut best = (f64::INFINITY, 0);
        for attempt in 0..if index == 0 { 1 } else { 3 } {
            let weights = flat(&gaps)[..size].iter().map(|&gap| f64::from(gap));
            let candidate = random.branch(index).choose(attempt, weights);
            let (centre, mut error) = (&points[candidate * channels..][..channels], 0.0);
            for ((out, gap), point) in
                trial.iter_mut().zip(&gaps).zip(packed.chunks_exact(channels))
            {
                out.store(gap.load(simd).min(distance(simd, point, centre)));
                error += f64::from(out.load(simd).reduce_sum());
            }
            if error < best.0 {
                best = (error, candidate);
                std::mem::swap(&mut trial, &mut kept);
            }
        }
        std::mem::swap(&mut gaps, &mut kept);
        let centre = &points[best.1 * channels..][..channels];
        centres.extend(centre.iter().map(|&x| if x.is_nan() { 0.0 } else { x }));
        if best.0 == 0.0 {
            break;
        }
    }
    centres
}

/// The best of several `starts` at up to `count` centres for `points[point, channel]`. There are
/// fewer if the points have fewer distinct values. NaN marks a missing channel.
pub fn fit(
    runtime: &Runtime,
    points: ArrayView2<f32>,
    count: usize,
    starts: usize,
    random: Random,
) -> Result<Array2<f32>> {
    check_positive("the size of points", points.len())?;
    check_positive("the number of centres and of starts", count.min(starts))?;
    let (channels, points) = (points.ncols(), points.as_standard_layout());
    let points = points.as_slice().expect("standard layout");
    let mut packed = Vec::new();
    pack(points, channels, &mut packed);
    let run = |start| {
        let random = random.branch(start);
        let mut centres =
            dispatch!(runtime.level, simd => seed(simd, points, &packed, channels, count, random));
        let mut last = f64::INFINITY;
        for _ in 0..MAX_ITERATIONS {
            runtime.check()?;
            let (labels, error) =
                dispatch!(runtime.level, simd => nearest(simd, &packed, channels, &centres));
            let mut sums = vec![(0.0, 0.0); centres.len()];
            for (point, &label) in points.chunks_exact(channels).zip(flat(&labels)) {
                let sums = &mut sums[label as usize * channels..];
                for (sum, &x) in sums.iter_mut().zip(point).filter(|(_, x)| !x.is_nan()) {
                    *sum = (sum.0 + f64::from(x), sum.1 + 1.0);
                }
            }
            for (centre, (sum, size)) in centres.iter_mut().zip(sums).filter(|(_, sum)| sum.1 > 0.0)
            {
                *centre = (sum / size) as f32;
            }
            if std::mem::replace(&mut last, error) * (1.0 - TOLERANCE) <= error {
                break;
            }
        }
        Ok((last, centres))
    };
    let runs: Vec<(f64, Vec<f32>)> = (0..starts).into_par_iter().map(run).collect::<Result<_>>()?;
    let (_, centres) =
        runs.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("at least one start");
    Ok(Array2::from_shape_vec([centres.len() / channels, channels], centres)
        .expect("whole centres"))
}

/// Labels each site with its nearest of `centres[centre, channel]`.
pub fn assign(runtime: &Runtime, sites: Sites, centres: ArrayView2<f32>) -> Result<Labels> {
    check_shape("centres", centres.shape(), &[centres.nrows().max(1), sites.channels])?;
    let (centres, mut packed): (Vec<f32>, _) = (centres.iter().copied().collect(), Vec::new());
    pack(sites.values, sites.channels, &mut packed);
    let (labels, _) =
        dispatch!(runtime.level, simd => nearest(simd, &packed, sites.channels, &centres));
    let labels = &flat(&labels)[..sites.values.len() / sites.channels];
    Ok(shaped(sites.shape, labels.iter().map(|&label| label as Label).collect()))
}

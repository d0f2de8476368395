//! k-means, which gives training its first labels.

use fearless_simd::{dispatch, f32x8, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

use crate::base::error::{check_positive, check_shape};
use crate::base::grid::{pack, shaped};
use crate::base::runtime::filled;
use crate::base::simd::{LANES, Lanes, flat, or_zero, presence, splat};
use crate::{Label, Labels, MISSING, Random, Result, Runtime, Sites};

const MAX_ITERATIONS: usize = 30;
/// Lloyd's iterations stop when they gain less than this share of the squared error.
const TOLERANCE: f64 = 2e-3;

/// Vectors whose squared distances are summed together.
const RUN: usize = 16;
/// Sites that are labelled together, in the cache.
const PIECE: usize = 1024;

/// Vectors of points that share each pass over the centres.
const BLOCK: usize = 4;

/// Minus 1 for a channel that is present and else 0, and its value or 0.
#[inline(always)]
fn split<S: Simd>(simd: S, channel: &Lanes) -> [f32x8<S>; 2] {
    [-presence(simd, std::slice::from_ref(channel)), or_zero(simd, channel.load(simd))]
}

/// The squared distance over the channels that are present, each as [`split`] gives it.
#[inline(always)]
fn distance<S: Simd>(
    simd: S,
    point: impl Iterator<Item = [f32x8<S>; 2]>,
    centre: &[f32],
) -> f32x8<S> {
    let mut sum = splat(simd, 0.0);
    for ([sign, value], &centre) in point.zip(centre) {
        let difference = sign.mul_add(centre, value);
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
    // A known number of channels lets their loop unroll.
    match channels {
        1 => nearest_in(simd, packed, 1, centres),
        3 => nearest_in(simd, packed, 3, centres),
        _ => nearest_in(simd, packed, channels, centres),
    }
}

#[inline(always)]
fn nearest_in<S: Simd>(
    simd: S,
    packed: &[Lanes],
    channels: usize,
    centres: &[f32],
) -> (Vec<Lanes>, f64) {
    let (mut labels, mut error) = (vec![Lanes::ZERO; packed.len() / channels], 0.0);
    let zero = splat(simd, 0.0);
    let mut block = vec![[zero; 2]; BLOCK * channels];
    let block = &mut block[..BLOCK * channels];
    for (labels, points) in labels.chunks_mut(BLOCK).zip(packed.chunks(BLOCK * channels)) {
        for (parts, channel) in block.iter_mut().zip(points) {
            *parts = split(simd, channel);
        }
        let (mut least, mut best) = ([splat(simd, f32::INFINITY); BLOCK], [zero; BLOCK]);
        let mut index = zero;
        for centre in centres.chunks_exact(channels) {
            for k in 0..BLOCK {
                let point = block[k * channels..][..channels].iter().copied();
                let distance = distance(simd, point, centre);
                best[k] = distance.simd_lt(least[k]).select(index, best[k]);
                least[k] = least[k].min(distance);
            }
            index += 1.0;
        }
        for (k, (label, point)) in labels.iter_mut().zip(points.chunks_exact(channels)).enumerate()
        {
            let is_present = presence(simd, point).simd_gt(0.0);
            label.store(is_present.select(best[k], splat(simd, MISSING.into())));
            error += f64::from(least[k].reduce_sum());
        }
    }
    (labels, error)
}

/// Each point's squared distance to the nearest centre so far.
#[derive(Clone)]
struct Gaps {
    each: Vec<Lanes>,
    /// The sum over each run of vectors.
    sums: Vec<f64>,
}

impl Gaps {
    fn endless(vectors: usize) -> Self {
        Self { each: vec![Lanes([1e30; LANES]); vectors], sums: vec![0.0; vectors.div_ceil(RUN)] }
    }

    /// Becomes `before`, with one more centre. Returns the total.
    #[simd]
    fn narrow<S: Simd>(&mut self, simd: S, before: &Self, packed: &[Lanes], centre: &[f32]) -> f64 {
        let runs = self.each.chunks_mut(RUN).zip(before.each.chunks(RUN));
        for (((run, before), points), total) in
            runs.zip(packed.chunks(RUN * centre.len())).zip(&mut self.sums)
        {
            let mut sum = splat(simd, 0.0);
            for ((gap, before), point) in
                run.iter_mut().zip(before).zip(points.chunks_exact(centre.len()))
            {
                let point = point.iter().map(
                    #[inline(always)]
                    |channel| split(simd, channel),
                );
                gap.store(before.load(simd).min(distance(simd, point, centre)));
                sum += gap.load(simd);
            }
            *total = f64::from(sum.reduce_sum());
        }
        self.sums.iter().sum()
    }

    /// A point, with a probability in proportion to its gap.
    fn draw(&self, random: Random) -> usize {
        let run = random.choose(0, self.sums.iter().copied());
        let gaps = flat(&self.each[run * RUN..]).iter().take(RUN * LANES);
        run * RUN * LANES + random.choose(1, gaps.map(|&gap| f64::from(gap)))
    }
}

/// A point as a centre, with 0 for each channel that it lacks.
fn as_centre(points: &[f32], channels: usize, point: usize) -> Vec<f32> {
    let values = points[point * channels..][..channels].iter();
    values.map(|&x| if x.is_nan() { 0.0 } else { x }).collect()
}

/// Greedy k-means++ (Arthur and Vassilvitskii, 2007). It stops early if every point is a centre.
fn seed<S: Simd>(
    simd: S,
    points: &[f32],
    packed: &[Lanes],
    channels: usize,
    count: usize,
    random: Random,
) -> Vec<f32> {
    let mut gaps = Gaps::endless(packed.len() / channels);
    let (mut trial, mut kept, mut centres) = (gaps.clone(), gaps.clone(), Vec::new());
    for index in 0..count {
        let (random, mut best) = (random.branch(index), (f64::INFINITY, Vec::new()));
        for attempt in 0..if index == 0 { 1 } else { 3 } {
            let candidate = match index {
                0 => (random.uniform(0) * (points.len() / channels) as f64) as usize,
                _ => gaps.draw(random.branch(attempt)),
            };
            let centre = as_centre(points, channels, candidate);
            let error = trial.narrow(simd, &gaps, packed, &centre);
            if error < best.0 || attempt == 0 {
                best = (error, centre);
                std::mem::swap(&mut trial, &mut kept);
            }
        }
        std::mem::swap(&mut gaps, &mut kept);
        centres.extend(best.1);
        if best.0 == 0.0 {
            break;
        }
    }
    centres
}

/// Adds a point, times `sign`, to its label's sum and count of each channel.
#[inline(always)]
fn add_point(sums: &mut [(f64, f64)], label: f32, point: &[f32], sign: f64) {
    if label >= 0.0 {
        let sums = sums[label as usize * point.len()..].iter_mut().zip(point);
        for (sum, &x) in sums.filter(|(_, x)| !x.is_nan()) {
            *sum = (sum.0 + sign * f64::from(x), sum.1 + sign);
        }
    }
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
        let (mut last, mut sums) = (f64::INFINITY, vec![(0.0, 0.0); centres.len()]);
        let mut labels = vec![Lanes([MISSING.into(); LANES]); packed.len() / channels];
        for _ in 0..MAX_ITERATIONS {
            runtime.check()?;
            let (new, error) =
                dispatch!(runtime.level, simd => nearest(simd, &packed, channels, &centres));
            // Few points change their centre, so only those are moved between the sums.
            let vectors = points.chunks(LANES * channels).zip(labels.iter().zip(&new));
            for (points, (old, new)) in vectors.filter(|(_, (old, new))| old != new) {
                let lanes = points.chunks_exact(channels).zip(old.0.iter().zip(&new.0));
                for (point, (&old, &new)) in lanes.filter(|(_, (old, new))| old != new) {
                    add_point(&mut sums, old, point, -1.0);
                    add_point(&mut sums, new, point, 1.0);
                }
            }
            labels = new;
            for (centre, (sum, size)) in
                centres.iter_mut().zip(&sums).filter(|(_, sum)| sum.1 > 0.0)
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

/// Multiplies each point by `matrix[coordinate, channel]`. A channel that it lacks counts as 0.
#[simd]
fn transform<S: Simd>(simd: S, packed: &mut [Lanes], matrix: &[f32], channels: usize) {
    let mut old = vec![Lanes::ZERO; channels];
    for point in packed.chunks_exact_mut(channels) {
        let is_present = presence(simd, point).simd_gt(0.0);
        for (old, value) in old.iter_mut().zip(&*point) {
            old.store(or_zero(simd, value.load(simd)));
        }
        for (value, row) in point.iter_mut().zip(matrix.chunks_exact(channels)) {
            let mut sum = is_present.select(splat(simd, 0.0), splat(simd, f32::NAN));
            for (old, &weight) in old.iter().zip(row) {
                sum = old.load(simd).mul_add(weight, sum);
            }
            value.store(sum);
        }
    }
}

/// Labels each site with its nearest of `centres[centre, channel]`, after the square matrix
/// `whitening[coordinate, channel]` if there is one.
pub fn assign(
    runtime: &Runtime,
    sites: Sites,
    centres: ArrayView2<f32>,
    whitening: Option<ArrayView2<f32>>,
) -> Result<Labels> {
    let channels = sites.channels;
    check_shape("centres", centres.shape(), &[centres.nrows().max(1), channels])?;
    whitening.iter().try_for_each(|it| check_shape("the whitening", it.shape(), &[channels; 2]))?;
    let flattened = |array: ArrayView2<f32>| Vec::from_iter(array.iter().copied());
    let (centres, whitening, mut packed) =
        (flattened(centres), whitening.map(flattened), Vec::new());
    let mut labels = filled(MISSING, sites.values.len() / channels)?;
    for (values, labels) in sites.values.chunks(PIECE * channels).zip(labels.chunks_mut(PIECE)) {
        pack(values, channels, &mut packed);
        dispatch!(runtime.level, simd => {
            if let Some(whitening) = &whitening {
                transform(simd, &mut packed, whitening, channels);
            }
            let (found, _) = nearest(simd, &packed, channels, &centres);
            // Adding 1.5 * 2^23 leaves a whole number in the low bits, which vectors can take.
            let whole = flat(&found).iter().map(|label| (label + 12_582_912.0).to_bits() as Label);
            labels.iter_mut().zip(whole).for_each(|(label, found)| *label = found);
        });
    }
    Ok(shaped(sites.shape, labels))
}

/// Farthest-first traversal: the places of up to `more` of `points[point, channel]` beyond the
/// `first` ones, each the farthest from those and from all that were picked before it.
pub fn farthest(
    runtime: &Runtime,
    points: ArrayView2<f32>,
    first: usize,
    more: usize,
) -> Result<Vec<usize>> {
    check_positive("the size of points", points.len())?;
    let ((count, channels), points) = (points.dim(), points.as_standard_layout());
    let (points, mut packed) = (points.as_slice().expect("standard layout"), Vec::new());
    pack(points, channels, &mut packed);
    let mut gaps = Gaps::endless(packed.len() / channels);
    let (mut spare, mut picked) = (gaps.clone(), Vec::new());
    for turn in 0..count.min(first.saturating_add(more)) {
        runtime.check()?;
        let mut point = turn;
        if turn >= first {
            let gap = |point: &usize| flat(&gaps.each)[*point];
            let others = (first..count).rev().filter(|point| !picked.contains(point));
            point = others.max_by(|a, b| gap(a).total_cmp(&gap(b))).expect("a point is left");
            picked.push(point);
        }
        let centre = as_centre(points, channels, point);
        dispatch!(runtime.level, simd => spare.narrow(simd, &gaps, &packed, &centre));
        std::mem::swap(&mut gaps, &mut spare);
    }
    Ok(picked)
}

//! The sums from which a labelling's account of an image's increments is scored.
//!
//! An increment is the difference between two sites some way apart. A labelling predicts it as the
//! difference of two class means, and is scored by the Gaussian likelihood of what is left.
//! Whatever varies slowly cancels in a short increment, so only boundaries that lie on the image's
//! edges gain much. The score of any grouping of clusters follows from sums over pairs of them.

use fearless_simd::{dispatch, f32x8, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView4, ArrayViewMut2, Axis, s};

use crate::base::error::check_shape;
use crate::base::grid::{strides, volume};
use crate::base::runtime::filled;
use crate::base::simd::{LANES, splat};
use crate::{Label, Labels, Result, Runtime, Shape};

/// How the increments of one window of sites are taken.
#[derive(Debug, Clone)]
pub struct Lags {
    /// For each scale, how many sites apart a pair is.
    pub distances: Vec<usize>,
    /// What each pair counts for.
    pub weight: f64,
}

/// The normal equations of the regression of increments on clusters.
#[derive(Debug, Clone)]
pub(super) struct IncrementSums {
    /// `[cluster, cluster]`: the Laplacian of the graph that has an edge for each pair of sites.
    pub laplacian: Array2<f64>,
    /// `[cluster, channel]`: the increments into each cluster, less those out of it.
    pub flows: Array2<f64>,
    /// `[channel, channel]`: the increments' outer products.
    pub scatter: Array2<f64>,
}

/// Counts pairs of labels in `table[first + 1, second + 1]`, which so has room for missing ones.
pub(super) fn tally(table: ArrayViewMut2<f64>, first: &[Label], second: &[Label], weight: f64) {
    let width = table.ncols();
    let table = table.into_slice().expect("standard layout");
    for (&a, &b) in first.iter().zip(second) {
        table[(a + 1) as usize * width + (b + 1) as usize] += weight;
    }
}

/// The runs of sites that have a partner `lag` further along an axis: start, length and offset.
fn runs(shape: Shape, lag: usize) -> impl Iterator<Item = (usize, usize, usize)> {
    let axes = strides(shape).into_iter().zip(shape).filter(move |&(_, extent)| extent > lag);
    axes.flat_map(move |(stride, extent)| {
        let starts = (0..volume(shape)).step_by(stride * extent);
        starts.map(move |start| (start, stride * (extent - lag), stride * lag))
    })
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sum = splat(simd, 0.0);
    for (a, b) in a.iter().zip(b) {
        sum = f32x8::load_array_ref(simd, a).mul_add(f32x8::load_array_ref(simd, b), sum);
    }
    f64::from(sum.reduce_sum() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>())
}

/// Adds one window's increments to `flows[channel, site]`, and returns their outer products.
#[simd]
fn add_increments<S: Simd>(
    simd: S,
    planes: &[f32],
    clusters: &[Label],
    shape: Shape,
    lag: usize,
    flows: &mut [f32],
) -> Array2<f64> {
    const PIECE: usize = 512;
    let (sites, channels) = (clusters.len(), planes.len() / clusters.len());
    let (mut steps, mut scatter) = (vec![0.0; channels * PIECE], vec![0.0; channels * channels]);
    for (start, len, offset) in runs(shape, lag) {
        for from in (start..start + len).step_by(PIECE) {
            let (to, len) = (from + offset, PIECE.min(start + len - from));
            let (first, second) = (&clusters[from..][..len], &clusters[to..][..len]);
            for c in 0..channels {
                let (plane, flows) = (&planes[c * sites..], &mut flows[c * sites..]);
                let (low, high) = (&plane[from..][..len], &plane[to..][..len]);
                let step = &mut steps[c * PIECE..][..len];
                for i in 0..len {
                    step[i] = if (first[i] | second[i]) >= 0 { high[i] - low[i] } else { 0.0 };
                }
                flows[from..].iter_mut().zip(&*step).for_each(|(flow, step)| *flow -= step);
                flows[to..].iter_mut().zip(&*step).for_each(|(flow, step)| *flow += step);
                for d in 0..=c {
                    scatter[c * channels + d] +=
                        dot(simd, &steps[c * PIECE..][..len], &steps[d * PIECE..][..len]);
                }
            }
        }
    }
    Array2::from_shape_fn([channels; 2], |(c, d)| scatter[c.max(d) * channels + c.min(d)])
}

/// Windows of clustered sites, and how often each pair of clusters meets at each scale.
pub(super) struct Pairs<'a> {
    clusters: &'a [Labels],
    lags: &'a [Lags],
    /// For each scale, `[cluster, cluster]`, both ways round.
    counts: Vec<Array2<f64>>,
}

impl<'a> Pairs<'a> {
    /// A site whose cluster is negative is missing.
    pub fn new(clusters: &'a [Labels], count: usize, lags: &'a [Lags]) -> Self {
        let at_scale = |scale: usize| {
            let mut table = Array2::zeros([count + 1; 2]);
            for (labels, lags) in clusters.iter().zip(lags) {
                let own = labels.as_slice().expect("standard layout");
                for (start, len, offset) in runs(labels.dim().into(), lags.distances[scale]) {
                    tally(
                        table.view_mut(),
                        &own[start..][..len],
                        &own[start + offset..],
                        lags.weight,
                    );
                }
            }
            let known = table.slice(s![1.., 1..]);
            &known + &known.t()
        };
        Self { clusters, lags, counts: (0..lags[0].distances.len()).map(at_scale).collect() }
    }

    /// The sums for each window's `values[channel, depth, row, col]`. The scales count alike,
    /// except that one with under half the pairs of the first counts only for those it has: a lag
    /// that barely fits sees two borders alone.
    pub fn sums(&self, runtime: &Runtime, values: &[ArrayView4<f32>]) -> Result<IncrementSums> {
        check_shape("the list of heights", &[values.len()], &[self.clusters.len()])?;
        let (count, channels) = (self.counts[0].nrows(), values[0].dim().0);
        let mut total = IncrementSums {
            laplacian: Array2::zeros([count; 2]),
            flows: Array2::zeros([count, channels]),
            scatter: Array2::zeros([channels; 2]),
        };
        let mut enough = None;
        for (scale, counts) in self.counts.iter().enumerate() {
            let (mut flows, mut scatter) =
                (vec![0.0; (count + 1) * channels], Array2::zeros([channels; 2]));
            for ((planes, labels), lags) in values.iter().zip(self.clusters).zip(self.lags) {
                let shape @ [depth, rows, cols] = labels.dim().into();
                check_shape("the heights", planes.shape(), &[channels, depth, rows, cols])?;
                let planes = planes.as_standard_layout();
                let (planes, own) = (planes.as_slice(), labels.as_slice());
                let (planes, own) = planes.zip(own).expect("standard layout");
                let (lag, mut at_sites) = (lags.distances[scale], filled(0.0, planes.len())?);
                let products = dispatch!(runtime.level, simd =>
                    add_increments(simd, planes, own, shape, lag, &mut at_sites));
                scatter.scaled_add(lags.weight, &products);
                for (sums, plane) in flows.chunks_mut(count + 1).zip(at_sites.chunks(own.len())) {
                    for (&cluster, &flow) in own.iter().zip(plane) {
                        sums[(cluster + 1) as usize] += lags.weight * f64::from(flow);
                    }
                }
            }
            if let power @ 1e-30.. = scatter.diag().sum() {
                let pairs = counts.sum() / 2.0;
                let weight = pairs.min(*enough.get_or_insert(pairs / 2.0)) / power;
                let flows = Array2::from_shape_vec([channels, count + 1], flows).expect("whole");
                total.laplacian.scaled_add(-weight, counts);
                total.flows.scaled_add(weight, &flows.slice(s![.., 1..]).t());
                total.scatter.scaled_add(weight, &scatter);
            }
            runtime.check()?;
        }
        let degrees = total.laplacian.sum_axis(Axis(1));
        total.laplacian.diag_mut().scaled_add(-1.0, &degrees);
        Ok(total)
    }
}

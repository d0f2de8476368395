//! The sums from which a labelling's account of an image's increments is scored.
//!
//! An increment is the difference between two sites some way apart. A labelling predicts it as the
//! difference of two class means, and is scored by the Gaussian likelihood of what is left.
//! Whatever varies slowly cancels in a short increment, so only boundaries that lie on the image's
//! edges gain much. The score of any grouping of clusters follows from sums over pairs of them.

use fearless_simd::{dispatch, f32x8, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView4, ArrayViewMut2, Axis, aview1, s};

use crate::base::error::check_shape;
use crate::base::grid::runs;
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
        let mut windows = Vec::new();
        for (planes, labels) in values.iter().zip(self.clusters) {
            let (depth, rows, cols) = labels.dim();
            check_shape("the heights", planes.shape(), &[channels, depth, rows, cols])?;
            // The flows at each site: of one scale, and of all.
            let flows = [filled(0.0, planes.len())?, filled(0.0, planes.len())?];
            windows.push((planes.as_standard_layout(), flows));
        }
        let mut enough = None;
        for (scale, counts) in self.counts.iter().enumerate() {
            let mut scatter = Array2::zeros([channels; 2]);
            for (window, (planes, [flows, _])) in windows.iter_mut().enumerate() {
                let (labels, lags) = (&self.clusters[window], &self.lags[window]);
                let (planes, own) = planes.as_slice().zip(labels.as_slice()).expect("standard");
                let (shape, lag) = (labels.dim().into(), lags.distances[scale]);
                flows.fill(0.0);
                let products = dispatch!(runtime.level, simd =>
                    add_increments(simd, planes, own, shape, lag, flows));
                scatter.scaled_add(lags.weight, &products);
            }
            if let power @ 1e-30.. = scatter.diag().sum() {
                let pairs = counts.sum() / 2.0;
                let weight = pairs.min(*enough.get_or_insert(pairs / 2.0)) / power;
                total.laplacian.scaled_add(-weight, counts);
                total.scatter.scaled_add(weight, &scatter);
                for (_, [flows, all]) in &mut windows {
                    all.iter_mut().zip(flows).for_each(|(sum, flow)| *sum += weight as f32 * *flow);
                }
            }
            runtime.check()?;
        }
        for (((_, [_, flows]), labels), lags) in windows.iter().zip(self.clusters).zip(self.lags) {
            for (mut column, plane) in
                total.flows.columns_mut().into_iter().zip(flows.chunks(labels.len()))
            {
                let mut sums = vec![0.0; count + 1];
                for (&cluster, &flow) in labels.as_slice().expect("standard").iter().zip(plane) {
                    sums[(cluster + 1) as usize] += f64::from(flow);
                }
                column.scaled_add(lags.weight, &aview1(&sums[1..]));
            }
        }
        let degrees = total.laplacian.sum_axis(Axis(1));
        total.laplacian.diag_mut().scaled_add(-1.0, &degrees);
        Ok(total)
    }
}

//! Groups clusters of values into the classes that best explain an image's increments.
//!
//! An increment is the difference between two sites some way apart. A labelling predicts it as the
//! difference of two class means, and is scored by the Gaussian likelihood of what is left, less a
//! Potts cost. Whatever varies slowly cancels in a short increment, so only boundaries that lie on
//! the image's edges gain much. The score of any grouping follows from sums over pairs of
//! clusters, so the search never returns to the sites.

use ndarray::{Array2, ArrayView2, ArrayView3, Axis, s};

use crate::base::error::{check_positive, check_shape};
use crate::base::grid::{check_labels, strides};
use crate::base::linalg::inverse;
use crate::{Label, Result, Runtime, Sites};

/// Keeps the means of clusters that are in no pair at 0.
const RIDGE: f64 = 1e-8;
const MAX_SWEEPS: usize = 32;

/// The normal equations of the regression of increments on clusters.
#[derive(Debug, Clone)]
pub struct IncrementSums {
    /// `[cluster, cluster]`: the Laplacian of the graph that has an edge for each pair of sites.
    pub laplacian: Array2<f64>,
    /// `[cluster, channel]`: the increments into each cluster, less those out of it.
    pub flows: Array2<f64>,
    /// `[channel, channel]`: the increments' outer products.
    pub scatter: Array2<f64>,
}

/// The class of each cluster.
#[derive(Debug, Clone)]
pub struct Grouping {
    /// Numbered from 0, in no particular order.
    pub classes: Vec<usize>,
    /// The gain in nats over a single class, less the Potts cost.
    pub score: f64,
}

impl IncrementSums {
    /// Sums over the pairs that are `lags[scale][window]` apart along an axis, with a weight
    /// for each window. The scales then count alike, except that one with under half the pairs of
    /// the first counts only for those it has: a lag that barely fits sees two borders alone.
    ///
    /// A site whose cluster is negative is missing; no other may hold NaN.
    pub fn of(
        values: &[Sites],
        clusters: &[ArrayView3<Label>],
        weights: &[f64],
        count: usize,
        lags: &[Vec<usize>],
    ) -> Result<Self> {
        check_positive("the number of windows", values.len())?;
        check_shape("the list of clusters", &[clusters.len()], &[values.len()])?;
        check_shape("the list of weights", &[weights.len()], &[values.len()])?;
        check_labels(clusters, count)?;
        let channels = values[0].channels;
        let (mut total, mut enough) = (Self::zero(count, channels), None);
        for lags in lags {
            check_shape("a list of lags", &[lags.len()], &[values.len()])?;
            let mut sums = Self::zero(count, channels);
            for (window, (sites, clusters)) in values.iter().zip(clusters).enumerate() {
                check_shape("the clusters", clusters.shape(), &sites.shape)?;
                check_shape("a window's channel axis", &[sites.channels], &[channels])?;
                let clusters = clusters.as_standard_layout();
                sums.add(
                    sites,
                    clusters.as_slice().expect("standard"),
                    lags[window],
                    weights[window],
                );
            }
            if let power @ 1e-30.. = sums.scatter.diag().sum() {
                let pairs = sums.laplacian.sum();
                let weight = pairs.min(*enough.get_or_insert(pairs / 2.0)) / power;
                total.laplacian.scaled_add(-weight, &(&sums.laplacian + &sums.laplacian.t()));
                total.flows.scaled_add(weight, &sums.flows);
                total.scatter.scaled_add(weight, &sums.scatter);
            }
        }
        let degrees = total.laplacian.sum_axis(Axis(1));
        total.laplacian.diag_mut().scaled_add(-1.0, &degrees);
        Ok(total)
    }

    fn zero(count: usize, channels: usize) -> Self {
        Self {
            laplacian: Array2::zeros([count, count]),
            flows: Array2::zeros([count, channels]),
            scatter: Array2::zeros([channels, channels]),
        }
    }

    /// Adds one window's pairs, which for now are only counted in `laplacian`.
    fn add(&mut self, sites: &Sites, clusters: &[Label], lag: usize, weight: f64) {
        let (count, channels) = self.flows.dim();
        let [pairs, flows, scatter] = [&mut self.laplacian, &mut self.flows, &mut self.scatter]
            .map(|sums| sums.as_slice_mut().expect("standard layout"));
        let mut step = vec![0.0; channels];
        for (stride, extent) in strides(sites.shape).into_iter().zip(sites.shape) {
            let starts = (0..clusters.len()).step_by(stride * extent);
            for from in starts.flat_map(|at| at..at + stride * extent.saturating_sub(lag)) {
                let to = from + lag * stride;
                let (Ok(a), Ok(b)) = (clusters[from].try_into(), clusters[to].try_into()) else {
                    continue;
                };
                let (a, b): (usize, usize) = (a, b);
                pairs[a * count + b] += weight;
                for c in 0..channels {
                    let [first, second] = [from, to].map(|at| sites.values[at * channels + c]);
                    step[c] = f64::from(second - first);
                    flows[a * channels + c] -= weight * step[c];
                    flows[b * channels + c] += weight * step[c];
                }
                for (row, x) in scatter.chunks_exact_mut(channels).zip(&step) {
                    row.iter_mut().zip(&step).for_each(|(sum, y)| *sum += weight * x * y);
                }
            }
        }
    }

    /// Up to `wanted` classes with a high score. Parting clusters `i` and `j` costs
    /// `potts[i, j]`, which must be symmetric.
    pub fn group(
        &self,
        runtime: &Runtime,
        potts: ArrayView2<f64>,
        wanted: usize,
    ) -> Result<Grouping> {
        let (count, channels) = self.flows.dim();
        check_positive("the number of classes", wanted.min(count))?;
        check_shape("the Laplacian", self.laplacian.shape(), &[count, count])?;
        check_shape("the scatter", self.scatter.shape(), &[channels, channels])?;
        check_shape("the Potts costs", potts.shape(), &[count, count])?;
        let mut classes = self.agglomerate(runtime, potts, wanted)?;
        for _ in 0..MAX_SWEEPS {
            if !self.reassign(potts, &mut classes)? {
                break;
            }
            runtime.check()?;
        }
        Ok(Grouping { score: self.score(potts, &classes)?, classes })
    }

    fn score(&self, potts: ArrayView2<f64>, classes: &[usize]) -> Result<f64> {
        let parted = potts.indexed_iter().filter(|((i, j), _)| classes[*i] < classes[*j]);
        let left = self.regress(classes)?.residual;
        let gain = (inverse(self.scatter.view())?.1 - inverse(left.view())?.1) / 2.0;
        Ok(gain - parted.map(|(_, cost)| cost).sum::<f64>())
    }

    fn regress(&self, classes: &[usize]) -> Result<Regression> {
        let count = classes.iter().max().map_or(0, |last| last + 1);
        // Increments fix only the means' differences; the constant pins their sum to 0.
        let scale = self.laplacian.diag().sum().max(1.0);
        let mut normal = (Array2::<f64>::eye(count) * RIDGE + 1.0) * scale;
        for ((i, j), weight) in self.laplacian.indexed_iter() {
            normal[[classes[i], classes[j]]] += weight;
        }
        let mut flows = Array2::zeros([count, self.flows.ncols()]);
        for (flow, &class) in self.flows.rows().into_iter().zip(classes) {
            flows.row_mut(class).scaled_add(1.0, &flow);
        }
        let covariance = inverse(normal.view())?.0;
        let means = covariance.dot(&flows);
        Ok(Regression { residual: &self.scatter - flows.t().dot(&means), means, covariance })
    }

    /// Merges the pair that costs least, again and again. Tying two means is a linear constraint,
    /// so each merge is a rank-one update of the regression.
    fn agglomerate(
        &self,
        runtime: &Runtime,
        potts: ArrayView2<f64>,
        wanted: usize,
    ) -> Result<Vec<usize>> {
        let mut classes = Vec::from_iter(0..self.flows.nrows());
        let (mut alive, mut potts) = (classes.clone(), potts.to_owned());
        let Regression { mut means, mut covariance, mut residual } = self.regress(&classes)?;
        while alive.len() > wanted {
            let products = means.dot(&inverse(residual.view())?.0).dot(&means.t());
            let mut best = (f64::INFINITY, alive[0], 1);
            for (later, &j) in alive.iter().enumerate() {
                for &i in &alive[..later] {
                    let gap = |m: &Array2<f64>| m[[i, i]] + m[[j, j]] - 2.0 * m[[i, j]];
                    let cost = (gap(&products) / gap(&covariance)).ln_1p() / 2.0 - potts[[i, j]];
                    if cost < best.0 {
                        best = (cost, i, later);
                    }
                }
            }
            let (kept, gone) = (best.1, alive.remove(best.2));
            let difference = |m: &Array2<f64>| &m.slice(s![kept..=kept, ..]) - &m.row(gone);
            let (lever, gap) = (difference(&covariance), difference(&means));
            let precision = 1.0 / (lever[[0, kept]] - lever[[0, gone]]);
            covariance.scaled_add(-precision, &(&lever.t() * &lever));
            means.scaled_add(-precision, &(&lever.t() * &gap));
            residual.scaled_add(precision, &(&gap.t() * &gap));
            let merged = &potts.row(kept) + &potts.row(gone);
            potts.row_mut(kept).assign(&merged);
            potts.column_mut(kept).assign(&merged);
            classes.iter_mut().filter(|class| **class == gone).for_each(|class| *class = kept);
            runtime.check()?;
        }
        Ok(classes.iter().map(|class| alive.partition_point(|other| other < class)).collect())
    }

    /// Moves each cluster to the class that suits it best under the present means, which cannot
    /// lower the score. No class is emptied. Returns whether any moved.
    fn reassign(&self, potts: ArrayView2<f64>, classes: &mut [usize]) -> Result<bool> {
        let Regression { means, residual, .. } = self.regress(classes)?;
        let weighted = means.dot(&inverse(residual.view())?.0);
        let (products, pulls) = (weighted.dot(&means.t()), self.flows.dot(&weighted.t()));
        let mut has_moved = false;
        for i in 0..classes.len() {
            let cost = |class: usize| {
                let others = classes.iter().enumerate().filter(|(j, _)| *j != i);
                let coupling = others.map(|(j, &other)| {
                    self.laplacian[[i, j]] * products[[class, other]]
                        + if other == class { 0.0 } else { potts[[i, j]] }
                });
                self.laplacian[[i, i]] * products[[class, class]] / 2.0 - pulls[[i, class]]
                    + coupling.sum::<f64>()
            };
            let costs = (0..means.nrows()).map(|class| (cost(class), class));
            let (least, best) = costs.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a class");
            let is_alone = classes.iter().filter(|&&class| class == classes[i]).count() == 1;
            if least < cost(classes[i]) - 1e-12 && !is_alone {
                (classes[i], has_moved) = (best, true);
            }
        }
        Ok(has_moved)
    }
}

struct Regression {
    /// `[class, channel]`
    means: Array2<f64>,
    /// `[class, class]`: the inverse of the normal matrix.
    covariance: Array2<f64>,
    /// `[channel, channel]`: the scatter that the means leave.
    residual: Array2<f64>,
}

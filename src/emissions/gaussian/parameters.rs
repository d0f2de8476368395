//! The parameters of Gaussian emissions, and their M-step.

use ndarray::{Array1, Array2, Array3, Array4, ArrayView1, ArrayView2, ArrayView3, Axis, s};

use super::SUMS;
use crate::Result;
use crate::base::error::{check_finite, check_positive, check_shape};
use crate::emissions::EMPTY;

/// Single-precision sums leave errors of about this share of the old squared deviations.
const ROUNDING: f64 = 1e-5;

/// A mixture of Gaussians for each state.
#[derive(Debug, Clone)]
pub struct GaussianParameters {
    /// `[state, component]`
    pub weights: Array2<f64>,
    /// `[state, component, channel]`
    pub means: Array3<f64>,
    /// `[state, component, channel, 1]` of variances, or `[state, component, channel, channel]`.
    pub covariances: Array4<f64>,
    /// Whether the M-step gives all components one covariance.
    pub pooled: bool,
    /// `[state, component, channel]`: how far a mean moves per unit of the bias field.
    pub loadings: Option<Array3<f64>>,
    /// Heavy tails: a state that trails a site's best by `x` nats is given a lag of no more than
    /// about `ln(1 + 2x) - outlier_level`. They leave the moments as they are.
    pub outlier_level: Option<f64>,
    /// `[state]`: added to the log-densities.
    pub log_biases: Option<Array1<f64>>,
}

impl GaussianParameters {
    /// One Gaussian of unit variance at each of `means[state, channel]`. With `full`, the M-step
    /// also finds the covariances between channels.
    pub fn around(means: ArrayView2<f64>, full: bool) -> Self {
        let (states, channels) = means.dim();
        let shape = [states, 1, channels, if full { channels } else { 1 }];
        Self {
            weights: Array2::ones([states, 1]),
            means: means.insert_axis(Axis(1)).to_owned(),
            covariances: Array4::from_shape_fn(shape, |(_, _, a, b)| f64::from(!full || a == b)),
            pooled: false,
            loadings: None,
            outlier_level: None,
            log_biases: None,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let ((states, components), channels) = (self.weights.dim(), self.means.dim().2);
        check_positive("the size of means", self.means.len())?;
        check_shape("means", self.means.shape(), &[states, components, channels])?;
        let width = if self.covariances.dim().3 == 1 { 1 } else { channels };
        check_shape(
            "covariances",
            self.covariances.shape(),
            &[states, components, channels, width],
        )?;
        let loadings = self.loadings.as_ref().unwrap_or(&self.means);
        check_shape("loadings", loadings.shape(), self.means.shape())?;
        check_shape(
            "log_biases",
            &[self.log_biases.as_ref().map_or(states, Array1::len)],
            &[states],
        )?;
        check_finite("a weight", self.weights.iter().copied())?;
        check_finite("outlier_level", self.outlier_level)
    }

    /// Each state's mean, and each component's deviations.
    pub(crate) fn summary(&self) -> Vec<f64> {
        let means = (&self.means * &self.weights.view().insert_axis(Axis(2))).sum_axis(Axis(1));
        let width = self.covariances.dim().3;
        let deviation = |(k, m, c)| self.covariances[[k, m, c, c % width]].sqrt();
        means
            .into_iter()
            .chain(ndarray::indices(self.means.dim()).into_iter().map(deviation))
            .collect()
    }

    /// The maximum-likelihood weights, means and covariances, from the `moments` that Gaussians
    /// with these parameters gave. No variance falls below its channel's `floor`.
    pub fn updated(&self, moments: ArrayView3<f64>, floor: ArrayView1<f64>) -> Result<Self> {
        self.check()?;
        let (states, components, channels) = self.means.dim();
        let is_full = self.covariances.dim().3 > 1;
        let (width, sums) = if is_full { (channels, SUMS + channels) } else { (1, 3) };
        let expected = [states * components, channels, moments.dim().2.max(sums)];
        check_shape("the moments", moments.shape(), &expected)?;
        check_shape("the floor", floor.shape(), &[channels])?;
        let (mut next, mut shifts) = (self.clone(), vec![0.0; channels]);
        let Self { weights, means, covariances, .. } = &mut next;
        for ((k, m), weight) in weights.indexed_iter_mut() {
            let sum = |channel, at| moments[[k * components + m, channel, at]];
            let count = |channel| sum(channel, 0).max(EMPTY);
            *weight = (0..channels).map(count).fold(EMPTY, f64::max);
            for c in (0..channels).filter(|_| *weight > EMPTY) {
                shifts[c] = if count(c) > EMPTY { sum(c, 1) / count(c) } else { 0.0 };
                means[[k, m, c]] += shifts[c];
                let square = sum(c, 2) / count(c);
                let variance = (square - shifts[c] * shifts[c]).max(0.0);
                if !is_full {
                    covariances[[k, m, c, 0]] = variance.max(floor[c]);
                    continue;
                }
                covariances[[k, m, c, c]] = variance + floor[c] + ROUNDING * square;
                // A missing channel adds nothing to a product, which keeps the matrix positive.
                for other in 0..c {
                    let product = sum(c, SUMS + other) / (count(c) * count(other)).sqrt();
                    covariances[[k, m, c, other]] = product - shifts[c] * shifts[other];
                    covariances[[k, m, other, c]] = covariances[[k, m, c, other]];
                }
            }
        }
        if self.pooled {
            let (mut common, total) = (Array2::zeros([channels, width]), weights.sum());
            for ((k, m), weight) in weights.indexed_iter() {
                common.scaled_add(weight / total, &covariances.slice(s![k, m, .., ..]));
            }
            covariances.assign(&common);
        }
        for mut row in weights.rows_mut() {
            row /= row.sum();
        }
        Ok(next)
    }
}

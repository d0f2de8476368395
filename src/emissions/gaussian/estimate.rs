//! The Gaussians that suit a pass's moments best.

use ndarray::{Array2, Array3, Array4, ArrayView1, ArrayView3, ArrayView4, s};

use super::SUMS;
use crate::Result;
use crate::base::error::check_shape;

/// A component with less weight than this keeps its parameters.
const EMPTY: f64 = 1e-3;
/// Single-precision sums leave errors of about this share of the old squared deviations.
const ROUNDING: f64 = 1e-5;

/// Maximum-likelihood parameters.
#[derive(Debug, Clone)]
pub struct GaussianEstimate {
    /// `[state, component]`
    pub weights: Array2<f64>,
    /// `[state, component, channel]`
    pub means: Array3<f64>,
    /// `[state, component, channel, 1 or channel]`
    pub covariances: Array4<f64>,
}

impl GaussianEstimate {
    /// From the `moments` that [`super::Gaussians`] with these `means` and `covariances` gave. No
    /// variance falls below its channel's `floor`. With `pooled`, all share one covariance.
    pub fn new(
        moments: ArrayView3<f64>,
        means: ArrayView3<f64>,
        covariances: ArrayView4<f64>,
        floor: ArrayView1<f64>,
        pooled: bool,
    ) -> Result<Self> {
        let (states, components, channels) = means.dim();
        let is_full = covariances.dim().3 > 1;
        let (width, sums) = if is_full { (channels, SUMS + channels) } else { (1, 3) };
        check_shape("covariances", covariances.shape(), &[states, components, channels, width])?;
        let expected = [states * components, channels, moments.dim().2.max(sums)];
        check_shape("the moments", moments.shape(), &expected)?;
        check_shape("the floor", floor.shape(), &[channels])?;
        let (mut means, mut covariances) = (means.to_owned(), covariances.to_owned());
        let (mut weights, mut shifts) = (Array2::zeros([states, components]), vec![0.0; channels]);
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
        if pooled {
            let (mut common, total) = (Array2::zeros([channels, width]), weights.sum());
            for ((k, m), weight) in weights.indexed_iter() {
                common.scaled_add(weight / total, &covariances.slice(s![k, m, .., ..]));
            }
            covariances.assign(&common);
        }
        for mut row in weights.rows_mut() {
            row /= row.sum();
        }
        Ok(Self { weights, means, covariances })
    }
}

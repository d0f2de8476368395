//! Factors that turn a Gaussian's deviations into independent unit normals.

use ndarray::ArrayView3;

use crate::base::linalg::{checked_root, inverse_cholesky};
use crate::{Result, Runtime};

/// Where a covariance is singular, rounding leaves a squared pivot of about 1e-16 of the variance,
/// and of either sign. Estimated covariances stay far above this limit.
const MIN_PIVOT: f64 = 1e-12;

/// The factors of every component, for sites that have a given set of channels.
#[derive(Debug)]
pub(super) struct Whitening {
    /// `[component, channel]` of inverse deviations, or `[component, channel, channel]` of
    /// inverse Cholesky factors. The entries of a missing channel are zero.
    pub factors: Vec<f32>,
    /// `[component]`: the log-density at the mean.
    pub log_peak: Vec<f32>,
}

impl Whitening {
    /// Takes `covariances[component, channel, 1 or channels]`. Leaving a channel's row and column
    /// out of a covariance marginalises it.
    pub fn new(runtime: &Runtime, covariances: ArrayView3<f64>, present: &[bool]) -> Result<Self> {
        let (_, channels, width) = covariances.dim();
        let kept: Vec<usize> = (0..channels).filter(|&channel| present[channel]).collect();
        let mut factors = vec![0.0; covariances.len()];
        let mut log_peak = Vec::new();
        for (covariance, out) in covariances.outer_iter().zip(factors.chunks_mut(channels * width))
        {
            let log_scale = if width == 1 {
                let invert = |&channel: &usize| {
                    let deviation = checked_root(covariance[[channel, 0]])?;
                    out[channel] = deviation.recip() as f32;
                    Ok(deviation.ln())
                };
                kept.iter().map(invert).sum::<Result<f64>>()?
            } else {
                inverse_cholesky(runtime, covariance, &kept, MIN_PIVOT, out)?
            };
            let constant = 0.5 * kept.len() as f64 * std::f64::consts::TAU.ln();
            log_peak.push(-(log_scale + constant) as f32);
        }
        Ok(Self { factors, log_peak })
    }
}

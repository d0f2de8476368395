//! Gaussians and their mixtures, with diagonal or full covariances.

mod chunk;
mod densities;
mod diagonal;
mod estimate;
mod moments;
mod whitening;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ndarray::{Array3, ArrayView2, ArrayView3};

pub(crate) use diagonal::Diagonal;
pub use estimate::GaussianEstimate;
use whitening::Whitening;

use crate::base::error::{check_finite, check_positive, check_shape};
use crate::{Result, Runtime};

/// The sums kept for each channel, ahead of the cross products.
const SUMS: usize = 6;
/// Keeps squared distances finite, however wild a value is.
const MAX_DISTANCE: f32 = 1e30;

/// The arguments of [`Gaussians::new`]. Components are numbered state by state.
#[derive(Debug, Clone, Copy)]
pub struct GaussianParameters<'a> {
    /// `[state, component]`
    pub log_weights: ArrayView2<'a, f64>,
    /// `[component, channel]`
    pub means: ArrayView2<'a, f64>,
    /// `[component, channel, 1]` of variances, or `[component, channel, channel]`.
    pub covariances: ArrayView3<'a, f64>,
    /// `[component, channel]`: how far a mean moves per unit of the bias field.
    pub loadings: Option<ArrayView2<'a, f64>>,
    /// Heavy tails: a state that trails a site's best by `x` nats is given a lag of no more than
    /// about `ln(1 + 2x) - outlier_level`. They leave the moments as they are.
    pub outlier_level: Option<f64>,
}

/// A mixture of Gaussians per state. Missing channels are marginalised.
///
/// The moments, or sufficient statistics, are `[component, channel, sum]`. With `r` the deviation
/// from the current mean and `f` the bias field, the sums are of `1, r, r², f, f², f r`, and for
/// full covariances then of `r` times each earlier channel's `r`.
#[derive(Debug)]
pub struct Gaussians {
    pub(super) states: usize,
    pub(super) channels: usize,
    components: usize,
    log_weights: Vec<f32>,
    means: Vec<f32>,
    loadings: Option<Vec<f32>>,
    outlier_level: Option<f32>,
    covariances: Array3<f64>,
    complete: Whitening,
    partial: Mutex<HashMap<Vec<bool>, Arc<Whitening>>>,
    pub(super) diagonal: Option<Box<Diagonal>>,
}

impl Gaussians {
    /// Checks the parameters and factorises the covariances.
    pub fn new(parameters: GaussianParameters) -> Result<Self> {
        Self::with_runtime(&Runtime::default(), parameters)
    }

    /// The same, and `runtime` can stop it: thousands of channels take seconds to factorise.
    pub fn with_runtime(runtime: &Runtime, parameters: GaussianParameters) -> Result<Self> {
        let GaussianParameters { log_weights, means, covariances, loadings, outlier_level } =
            parameters;
        let ((states, components), channels) = (log_weights.dim(), means.ncols());
        check_positive("the size of means", means.len())?;
        check_shape("means", means.shape(), &[states * components, channels])?;
        let width = if covariances.dim().2 == 1 { 1 } else { channels };
        check_shape("covariances", covariances.shape(), &[states * components, channels, width])?;
        let narrow = |name, values: ArrayView2<f64>| -> Result<Vec<f32>> {
            let values: Vec<f32> = values.iter().map(|&value| value as f32).collect();
            check_finite(name, values.iter().map(|&value| value.into()))?;
            Ok(values)
        };
        check_shape("loadings", loadings.unwrap_or(means).shape(), means.shape())?;
        check_finite("outlier_level", outlier_level)?;
        let mut gaussians = Self {
            states,
            channels,
            components,
            log_weights: narrow("a log-weight", log_weights)?,
            means: narrow("a mean", means)?,
            loadings: loadings.map(|loadings| narrow("a loading", loadings)).transpose()?,
            outlier_level: outlier_level.map(|level| level as f32),
            complete: Whitening::new(runtime, covariances, &vec![true; channels])?,
            covariances: covariances.to_owned(),
            partial: Mutex::default(),
            diagonal: None,
        };
        gaussians.diagonal = gaussians.as_diagonal().map(Box::new);
        Ok(gaussians)
    }

    fn as_diagonal(&self) -> Option<Diagonal> {
        let is_plain = self.log_weights.len() == self.states
            && self.log_weights.iter().all(|&weight| weight == 0.0)
            && !(self.is_full() || self.has_bias_field() || self.outlier_level.is_some());
        is_plain.then(|| Diagonal::new(&self.means, &self.complete.factors, self.channels))
    }

    pub(super) fn has_bias_field(&self) -> bool {
        self.loadings.is_some()
    }

    fn is_full(&self) -> bool {
        self.covariances.dim().2 > 1
    }

    fn columns(&self) -> usize {
        self.channels + usize::from(self.has_bias_field())
    }

    pub(super) fn moments_shape(&self) -> [usize; 3] {
        let cross = if self.is_full() { self.channels } else { 0 };
        [self.states * self.components, self.channels, SUMS + cross]
    }
}

//! Gaussians and their mixtures, with diagonal or full covariances.

mod chunk;
mod densities;
mod diagonal;
mod few_channels;
mod moments;
mod parameters;
mod whitening;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ndarray::{Array3, ArrayView3};

pub(crate) use diagonal::Diagonal;
pub use parameters::GaussianParameters;
use whitening::Whitening;

use crate::base::error::check_finite;
use crate::{Result, Runtime};

/// The sums kept for each channel, ahead of the cross products.
const SUMS: usize = 6;
/// Keeps squared distances finite, however wild a value is.
const MAX_DISTANCE: f32 = 1e30;
const MAX_VALUE: f32 = 1e15;

/// A mixture of Gaussians per state. Missing channels are marginalised.
///
/// The moments, or sufficient statistics, are `[component, channel, sum]`. With `r` the deviation
/// from the current mean and `f` the bias field, the sums are of `1, r, r², f, f², f r`, and for
/// full covariances then of `r` times each earlier channel's `r`.
#[derive(Debug)]
pub struct Gaussians {
    parameters: GaussianParameters,
    pub(super) states: usize,
    pub(super) channels: usize,
    components: usize,
    log_weights: Vec<f32>,
    means: Vec<f32>,
    loadings: Option<Vec<f32>>,
    outlier_level: Option<f32>,
    /// The columns of a covariance: 1 if it is diagonal.
    width: usize,
    complete: Whitening,
    partial: Mutex<HashMap<Vec<bool>, Arc<Whitening>>>,
    few_channels: Vec<few_channels::Component>,
    pub(super) diagonal: Option<Box<Diagonal>>,
}

impl Gaussians {
    /// Checks the parameters and factorises the covariances, which for thousands of channels takes
    /// seconds.
    pub fn new(runtime: &Runtime, mut parameters: GaussianParameters) -> Result<Self> {
        parameters.check()?;
        if !parameters.covariances.is_standard_layout() {
            parameters.covariances = parameters.covariances.as_standard_layout().into_owned();
        }
        let (states, components, channels, width) = parameters.covariances.dim();
        let checked = |name, values: Vec<f32>| {
            check_finite(name, values.iter().map(|&value| value.into())).map(|()| values)
        };
        let narrow =
            |name, values: &Array3<f64>| checked(name, values.iter().map(|&x| x as f32).collect());
        let log_weights = parameters.weights.indexed_iter().map(|((state, _), weight)| {
            let bias = parameters.log_biases.as_ref().map_or(0.0, |biases| biases[state]);
            (weight.max(1e-30).ln() + bias) as f32
        });
        let mut gaussians = Self {
            states,
            channels,
            components,
            width,
            log_weights: checked("a log-weight", log_weights.collect())?,
            means: narrow("a mean", &parameters.means)?,
            loadings: parameters.loadings.as_ref().map(|it| narrow("a loading", it)).transpose()?,
            outlier_level: parameters.outlier_level.map(|level| level as f32),
            complete: Whitening::new(runtime, by_component(&parameters), &vec![true; channels])?,
            partial: Mutex::default(),
            few_channels: Vec::new(),
            diagonal: None,
            parameters,
        };
        gaussians.few_channels = gaussians.as_few_channels();
        gaussians.diagonal = gaussians.as_diagonal().map(Box::new);
        Ok(gaussians)
    }

    /// What they were made from.
    pub fn parameters(&self) -> &GaussianParameters {
        &self.parameters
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
        self.width > 1
    }

    fn columns(&self) -> usize {
        self.channels + usize::from(self.has_bias_field())
    }

    pub(super) fn moments_shape(&self) -> [usize; 3] {
        let cross = if self.is_full() { self.channels } else { 0 };
        [self.states * self.components, self.channels, SUMS + cross]
    }
}

/// The covariances, with the components numbered state by state.
fn by_component(parameters: &GaussianParameters) -> ArrayView3<'_, f64> {
    let (states, components, channels, width) = parameters.covariances.dim();
    let shape = [states * components, channels, width];
    parameters.covariances.view().into_shape_with_order(shape).expect("standard layout")
}

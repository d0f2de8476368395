//! How likely each site's features are under each state.
//!
//! Kernels here take sites packed eight to a vector, `sites[vector, column]`, and do not care
//! which eight: neighbours in a row, or the same place in eight windows.

pub mod bias_field;
mod dense;
mod gaussian;
mod histogram;

use fearless_simd::Simd;
use fearless_simd_macros::simd;

pub use gaussian::{GaussianEstimate, GaussianParameters, Gaussians};
pub use histogram::Histograms;

use crate::base::error::check_shape;
use crate::base::simd::{Lanes, or_zero};
use crate::{Result, Sites};

/// A family of emission distributions with its parameters. A missing site scores 0 everywhere.
#[derive(Debug)]
pub enum Emissions {
    /// A Gaussian, or a mixture of them, per state.
    Gaussians(Gaussians),
    /// A histogram per state and channel.
    Histograms(Histograms),
    /// The sites' channels are the log-emissions of this many states, as from a classifier.
    Given(usize),
}

impl Emissions {
    /// The number of states.
    pub fn states(&self) -> usize {
        match self {
            Self::Gaussians(gaussians) => gaussians.states,
            Self::Histograms(histograms) => histograms.states,
            Self::Given(states) => *states,
        }
    }

    /// The number of observed channels.
    pub fn channels(&self) -> usize {
        match self {
            Self::Gaussians(gaussians) => gaussians.channels,
            Self::Histograms(histograms) => histograms.channels,
            Self::Given(states) => *states,
        }
    }

    /// Values per site: the channels, then the bias field if the model has one.
    pub fn columns(&self) -> usize {
        self.channels() + usize::from(matches!(self, Self::Gaussians(g) if g.has_bias_field()))
    }

    /// The shape of the emissions' sufficient statistics; each family says what it holds.
    pub fn moments_shape(&self) -> [usize; 3] {
        match self {
            Self::Gaussians(gaussians) => gaussians.moments_shape(),
            Self::Histograms(histograms) => histograms.moments_shape(),
            Self::Given(states) => [*states, 0, 0],
        }
    }

    pub(crate) fn check(&self, sites: &Sites, states: usize) -> Result<()> {
        check_shape("the emissions' state axis", &[self.states()], &[states])?;
        check_shape("the sites' channel axis", &[sites.channels], &[self.columns()])
    }

    /// The short cut, if these emissions allow it.
    pub(crate) fn diagonal(&self) -> Option<&gaussian::Diagonal> {
        match self {
            Self::Gaussians(gaussians) => gaussians.diagonal.as_deref(),
            _ => None,
        }
    }

    /// Whether the site whose columns these are has any channel.
    #[inline]
    pub(crate) fn is_present(&self, site: &[f32]) -> bool {
        !site[0].is_nan() || site[..self.channels()].iter().any(|value| !value.is_nan())
    }

    /// Writes `scores[vector, state]`.
    #[simd]
    pub(crate) fn score<S: Simd>(
        &self,
        simd: S,
        sites: &[Lanes],
        scores: &mut [Lanes],
    ) -> Result<()> {
        match self {
            Self::Gaussians(gaussians) => gaussians.score(simd, sites, scores)?,
            Self::Histograms(histograms) => histograms.score(sites, scores),
            Self::Given(_) => {
                for (score, given) in scores.iter_mut().zip(sites) {
                    score.store(or_zero(simd, given.load(simd)));
                }
            }
        }
        Ok(())
    }

    /// Adds to `moments` the sites, each shared among states by `weights[vector, state]`.
    pub(crate) fn accumulate<S: Simd>(
        &self,
        simd: S,
        sites: &[Lanes],
        weights: &[Lanes],
        moments: &mut [f64],
    ) -> Result<()> {
        match self {
            Self::Gaussians(gaussians) => gaussians.accumulate(simd, sites, weights, moments)?,
            Self::Histograms(histograms) => histograms.accumulate(sites, weights, moments),
            Self::Given(_) => {}
        }
        Ok(())
    }
}

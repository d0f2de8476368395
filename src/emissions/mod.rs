//! How likely each site's features are under each state.
//!
//! Kernels here take sites packed eight to a vector, `sites[vector, column]`, and do not care
//! which eight: neighbours in a row, or the same place in eight windows.

mod bias_field;
mod dense;
mod gaussian;
mod histogram;

use fearless_simd::Simd;
use fearless_simd_macros::simd;
use ndarray::{Array1, ArrayView1, ArrayView3};

pub use bias_field::BiasFieldFitter;
pub use gaussian::{GaussianParameters, Gaussians};
pub use histogram::{HistogramParameters, Histograms};

use crate::base::error::check_shape;
use crate::base::simd::{Lanes, or_zero};
use crate::{Result, Runtime, Sites};

/// A state or a component with less weight than this keeps its parameters.
const EMPTY: f64 = 1e-3;

/// A family of emission distributions with its parameters. A missing site scores 0 everywhere.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a model has one, behind a pointer")]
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

    /// The number of distributions: that of all the mixtures' components, or else of the states.
    pub fn components(&self) -> usize {
        self.moments_shape()[0]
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

    /// For Gaussians whose sites are single numbers: the least and the greatest value within a
    /// deviation of some mean, and the smallest deviation.
    pub(crate) fn extent(&self) -> Option<[f32; 3]> {
        let Self::Gaussians(gaussians) = self else { return None };
        let GaussianParameters { means, covariances, .. } = gaussians.parameters();
        let each = means.iter().zip(covariances).map(|(mean, variance)| {
            [mean - variance.sqrt(), mean + variance.sqrt(), variance.sqrt()].map(|x| x as f32)
        });
        each.filter(|_| self.columns() == 1)
            .reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1]), a[2].min(b[2])])
    }

    /// The shape of the emissions' sufficient statistics; each family says what it holds.
    pub fn moments_shape(&self) -> [usize; 3] {
        match self {
            Self::Gaussians(gaussians) => gaussians.moments_shape(),
            Self::Histograms(histograms) => histograms.moments_shape(),
            Self::Given(states) => [*states, 0, 0],
        }
    }

    /// The M-step: the likeliest emissions of the same form, from the `moments` that these gave.
    /// No variance falls below its channel's `floor`.
    pub fn updated(
        &self,
        runtime: &Runtime,
        moments: ArrayView3<f64>,
        floor: ArrayView1<f64>,
    ) -> Result<Self> {
        Ok(match self {
            Self::Gaussians(old) => {
                Self::Gaussians(Gaussians::new(runtime, old.parameters().updated(moments, floor)?)?)
            }
            Self::Histograms(old) => {
                Self::Histograms(Histograms::new(old.parameters().updated(moments, floor)?)?)
            }
            Self::Given(states) => Self::Given(*states),
        })
    }

    /// Whether no mean or deviation differs from `other`'s by more than `tolerance`.
    pub fn is_within(&self, tolerance: f64, other: &Self) -> bool {
        let [own, other] = [self, other].map(|emissions| match emissions {
            Self::Gaussians(gaussians) => gaussians.parameters().summary(),
            Self::Histograms(histograms) => histograms.parameters().summary(),
            Self::Given(_) => Vec::new(),
        });
        own.len() == other.len() && own.iter().zip(other).all(|(a, b)| (a - b).abs() <= tolerance)
    }

    /// The weight that each state had in these `moments`, unless the scores are given.
    pub(crate) fn sizes(&self, moments: ArrayView3<f64>) -> Option<Array1<f64>> {
        let components = moments.dim().0 / self.states();
        let mut sizes = Array1::zeros(self.states());
        for (component, sums) in moments.outer_iter().enumerate() {
            let weights = match self {
                Self::Gaussians(_) => sums.column(0).to_owned(),
                Self::Histograms(_) => sums.sum_axis(ndarray::Axis(1)),
                Self::Given(_) => return None,
            };
            sizes[component / components] +=
                weights.fold(0.0, |most: f64, &weight| most.max(weight));
        }
        Some(sizes)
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

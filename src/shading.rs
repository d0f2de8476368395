//! What sites say about a smooth field that moves every state's mean.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayView3};

use crate::Result;
use crate::cholesky::inverse_cholesky;
use crate::error::{check_positive, check_shape, check_values};

/// A site this many squared deviations off the old field is an outlier.
const OUTLIER: f32 = 25.0;
/// The sites' worth of trust that each state starts with, and the most that it can be raised.
const PRIOR: f32 = 20.0;
const MOST_TRUST: f32 = 5.0;

/// Gaussians whose means are `means + loadings * field`.
#[derive(Debug, Clone, Copy)]
pub struct Shaded<'a> {
    /// `[state, channel]`
    pub means: ArrayView2<'a, f64>,
    /// `[state, channel]`
    pub loadings: ArrayView2<'a, f64>,
    /// `[state, channel, 1]` of variances, or `[state, channel, channel]`.
    pub covariances: ArrayView3<'a, f64>,
}

/// The sites to which a field is fitted.
#[derive(Debug, Clone, Copy)]
pub struct Witnesses<'a> {
    /// `[channel, site]`
    pub values: ArrayView2<'a, f32>,
    /// `[site, state]`
    pub posteriors: ArrayView2<'a, f32>,
    /// `[site]`: the field so far, if there is one.
    pub field: Option<ArrayView1<'a, f32>>,
}

impl Shaded<'_> {
    /// The inverse covariance times the loading: what a site's values say about the field.
    fn direction(&self, state: usize) -> Result<Array1<f64>> {
        let (loading, covariance) =
            (self.loadings.row(state), self.covariances.index_axis(ndarray::Axis(0), state));
        let channels = loading.len();
        if covariance.ncols() == 1 {
            return Ok(&loading / &covariance.column(0));
        }
        let mut root = vec![0.0; channels * channels];
        inverse_cholesky(covariance, &Vec::from_iter(0..channels), &mut root)?;
        let root = Array2::from_shape_fn([channels; 2], |(i, j)| f64::from(root[i * channels + j]));
        Ok(root.t().dot(&root.dot(&loading)))
    }

    /// `[2, site]`: a pull and a weight. The likeliest field lies nearest to their ratio, by least
    /// squares with that weight.
    ///
    /// An even background shows the light better than varied objects do, even where the states
    /// share a covariance. So a state is trusted by how closely its sites follow the old field.
    pub fn pulls(&self, sites: Witnesses) -> Result<Array2<f32>> {
        let ((states, channels), count) = (self.means.dim(), sites.values.ncols());
        check_positive("the size of means", self.means.len())?;
        check_shape("loadings", self.loadings.shape(), self.means.shape())?;
        let width = self.covariances.dim().2 as f64;
        check_values("a covariance's width", [width], "1 or the channels", |w| {
            w == 1.0 || w == channels as f64
        })?;
        check_shape("covariances", &self.covariances.shape()[..2], self.means.shape())?;
        check_shape("the values", sites.values.shape(), &[channels, count])?;
        check_shape("the posteriors", sites.posteriors.shape(), &[count, states])?;
        check_shape("the field", &[sites.field.map_or(count, |field| field.len())], &[count])?;
        let mut out = Array2::zeros([2, count]);
        for state in 0..states {
            let direction = self.direction(state)?;
            let strength = direction.dot(&self.loadings.row(state)) as f32 + 1e-12;
            let mut pulls = Array1::from_elem(count, -direction.dot(&self.means.row(state)) as f32);
            for (&factor, values) in direction.iter().zip(sites.values.rows()) {
                pulls.scaled_add(factor as f32, &values);
            }
            let (mut chances, mut trust) = (sites.posteriors.column(state).to_owned(), 1.0);
            if let Some(field) = sites.field {
                let mut errors = pulls.clone();
                ndarray::azip!((error in &mut errors, chance in &mut chances, &field in field) {
                    *error = (*error - strength * field).powi(2) * strength.recip();
                    (*error, *chance) = if *error < OUTLIER { (*error, *chance) } else { (0.0, 0.0) };
                });
                trust = ((chances.sum() + PRIOR) / (chances.dot(&errors) + PRIOR)).min(MOST_TRUST);
            }
            pulls *= &chances;
            out.row_mut(0).scaled_add(trust, &pulls);
            out.row_mut(1).scaled_add(trust * strength, &chances);
        }
        Ok(out)
    }
}

//! The M-step of a bias field: a smooth field that moves every state's mean along its loading.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayView3, Axis};

use crate::Result;
use crate::base::error::{check_positive, check_shape, check_values};
use crate::base::linalg::solve;

/// A site this many squared deviations off the old field is an outlier.
const OUTLIER: f32 = 25.0;
/// The prior on each state's precision factor, in sites, and the factor's limit.
const PRIOR: f32 = 20.0;
const MAX_PRECISION: f32 = 5.0;

/// Gaussians whose means are `means + loadings * field`.
#[derive(Debug, Clone, Copy)]
pub struct BiasedGaussians<'a> {
    /// `[state, channel]`
    pub means: ArrayView2<'a, f64>,
    /// `[state, channel]`
    pub loadings: ArrayView2<'a, f64>,
    /// `[state, channel, 1]` of variances, or `[state, channel, channel]`.
    pub covariances: ArrayView3<'a, f64>,
}

/// The sites to which a field is fitted.
#[derive(Debug, Clone, Copy)]
pub struct FieldSamples<'a> {
    /// `[channel, site]`
    pub values: ArrayView2<'a, f32>,
    /// `[site, state]`
    pub posteriors: ArrayView2<'a, f32>,
    /// `[site]`: the field so far, if there is one.
    pub field: Option<ArrayView1<'a, f32>>,
}

impl BiasedGaussians<'_> {
    /// The inverse covariance times the loading: it projects a site's values onto the field.
    fn direction(&self, state: usize) -> Result<Array1<f64>> {
        let (loading, covariance) =
            (self.loadings.row(state), self.covariances.index_axis(Axis(0), state));
        if covariance.ncols() == 1 {
            Ok(&loading / &covariance.column(0))
        } else {
            solve(covariance, loading)
        }
    }

    /// `[2, site]`: a weighted target and its weight. The likeliest field is the weighted
    /// least-squares fit to the targets.
    ///
    /// An even background shows the light better than varied objects do, even where the states
    /// share a covariance. So a state is weighted by its residuals' precision about the old field.
    pub fn weighted_targets(&self, sites: FieldSamples) -> Result<Array2<f32>> {
        let ((states, channels), count) = (self.means.dim(), sites.values.ncols());
        self.check()?;
        check_shape("the values", sites.values.shape(), &[channels, count])?;
        check_shape("the posteriors", sites.posteriors.shape(), &[count, states])?;
        check_shape("the field", &[sites.field.map_or(count, |field| field.len())], &[count])?;
        let mut out = Array2::zeros([2, count]);
        for state in 0..states {
            let direction = self.direction(state)?;
            let strength = direction.dot(&self.loadings.row(state)) as f32 + 1e-12;
            let mut targets =
                Array1::from_elem(count, -direction.dot(&self.means.row(state)) as f32);
            for (&factor, values) in direction.iter().zip(sites.values.rows()) {
                targets.scaled_add(factor as f32, &values);
            }
            let (mut posteriors, mut precision) = (sites.posteriors.column(state).to_owned(), 1.0);
            if let Some(field) = sites.field {
                let mut errors = targets.clone();
                ndarray::azip!((error in &mut errors, p in &mut posteriors, &field in field) {
                    *error = (*error - strength * field).powi(2) * strength.recip();
                    (*error, *p) = if *error < OUTLIER { (*error, *p) } else { (0.0, 0.0) };
                });
                precision = ((posteriors.sum() + PRIOR) / (posteriors.dot(&errors) + PRIOR))
                    .min(MAX_PRECISION);
            }
            targets *= &posteriors;
            out.row_mut(0).scaled_add(precision, &targets);
            out.row_mut(1).scaled_add(precision * strength, &posteriors);
        }
        Ok(out)
    }

    /// New `[means, loadings]`, from the `moments` that gave these Gaussians their means.
    ///
    /// A loading is a constant plus a multiple of the state's brightness, which covers added light
    /// and gain alike, whatever the data's black level.
    pub fn update_loadings(&self, moments: ArrayView3<f64>) -> Result<[Array2<f64>; 2]> {
        self.check()?;
        let (states, channels) = self.means.dim();
        check_shape("the moments", moments.shape(), &[states, channels, moments.dim().2.max(6)])?;
        // Each state's own regression of its residuals on the field, and how much that says.
        let (mut alone, mut weights) =
            (self.loadings.to_owned(), Array2::zeros([states, channels]));
        let mut mean_field = weights.clone();
        for ((k, c), loading) in alone.indexed_iter_mut() {
            let [count, r, _, f, ff, fr] = std::array::from_fn(|at| moments[[k, c, at]]);
            mean_field[[k, c]] = f / (count + 1e-3);
            let leverage = (ff - f * mean_field[[k, c]]).max(0.0) + 1e-3;
            *loading += (fr - r * mean_field[[k, c]]) / leverage;
            weights[[k, c]] = leverage / self.covariances[[k, c, c % self.covariances.dim().2]];
        }
        let mean = |values: ArrayView2<f64>| {
            (&weights * &values).sum_axis(Axis(0)) / weights.sum_axis(Axis(0))
        };
        let (shared, brightness) = (mean(alone.view()), &self.means - &mean(self.means));
        let weighted = &weights * &brightness;
        let gain = (&weighted * &alone).sum() / ((&weighted * &brightness).sum() + 1.0);
        // Light moves no state the other way, so the gain stops where some state would stand still.
        let reach = brightness.dot(&shared) * (gain / (shared.dot(&shared) + 1e-12));
        let loadings = brightness * (gain / reach.fold(1.0, |most: f64, &x| most.max(-x))) + shared;
        Ok([&self.means - &((&loadings - &self.loadings) * mean_field), loadings])
    }

    fn check(&self) -> Result<()> {
        check_positive("the size of means", self.means.len())?;
        check_shape("loadings", self.loadings.shape(), self.means.shape())?;
        let (states, channels) = self.means.dim();
        let width = if self.covariances.dim().2 == 1 { 1 } else { channels };
        check_shape("covariances", self.covariances.shape(), &[states, channels, width])
    }
}

/// For each image, the ridge regression of its sites' `targets` on `terms[cell, term]`.
///
/// `targets` are as from [`BiasedGaussians::weighted_targets`], `cells[site]` is each site's cell
/// and `images[cell]` each cell's image. A term's penalty is its `ridge` times the image's whole
/// weight.
pub fn fit_bias_fields(
    terms: ArrayView2<f64>,
    images: &[u32],
    cells: &[u32],
    targets: ArrayView2<f32>,
    ridge: &[f64],
) -> Result<Array2<f64>> {
    let n = ridge.len();
    check_shape("the terms", terms.shape(), &[images.len(), n])?;
    check_shape("the targets", targets.shape(), &[2, cells.len()])?;
    let last = cells.iter().max().map(|&cell| f64::from(cell));
    check_values("a cell", last, "among the terms' rows", |cell| cell < images.len() as f64)?;
    let mut sums = vec![[0.0; 2]; images.len()];
    for (&cell, (&target, &weight)) in cells.iter().zip(targets.row(0).iter().zip(targets.row(1))) {
        let [targets, weights] = sums[cell as usize];
        sums[cell as usize] = [targets + f64::from(target), weights + f64::from(weight)];
    }
    let count = images.iter().max().map_or(0, |&last| last as usize + 1);
    let mut equations = vec![(Array2::zeros([n, n]), Array1::zeros(n), 0.0); count];
    for ((terms, &image), [target, weight]) in terms.rows().into_iter().zip(images).zip(sums) {
        let (normal, right, total) = &mut equations[image as usize];
        let (terms, normal) = (terms.to_vec(), normal.as_slice_mut().expect("standard layout"));
        for (i, row) in normal.chunks_exact_mut(n).enumerate() {
            row[..=i]
                .iter_mut()
                .zip(&terms)
                .for_each(|(sum, term)| *sum += weight * terms[i] * term);
            right[i] += target * terms[i];
        }
        *total += weight;
    }
    let mut fields = Array2::zeros([count, n]);
    for (mut field, (mut normal, right, total)) in fields.rows_mut().into_iter().zip(equations) {
        (0..n).for_each(|i| normal[[i, i]] += ridge[i] * total + 1e-12);
        field.assign(&solve(normal.view(), right.view())?);
    }
    Ok(fields)
}

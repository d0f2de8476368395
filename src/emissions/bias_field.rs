//! The M-step of a bias field: a smooth field that moves every state's mean along its loading.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayView3, Axis, azip, s};

use super::GaussianParameters;
use crate::base::error::{check_positive, check_shape, check_values};
use crate::base::linalg::solve;
use crate::{Error, Result};

/// A site this many squared deviations off the old field is an outlier.
const OUTLIER: f32 = 25.0;
/// The prior on each state's precision factor, in sites, and the factor's limit.
const PRIOR: f32 = 20.0;
const MAX_PRECISION: f32 = 5.0;
/// About how many sites a field is fitted to.
const POINTS: usize = 6000;
/// A smaller sample gives every third site, if that makes about this many.
const FEW_POINTS: usize = 2500;

/// One Gaussian per state, whose mean is `means + loadings * field`.
struct Biased<'a> {
    means: ArrayView2<'a, f64>,
    loadings: ArrayView2<'a, f64>,
    covariances: ArrayView3<'a, f64>,
}

impl GaussianParameters {
    fn biased(&self) -> Result<Biased<'_>> {
        self.check()?;
        check_shape("the component axis under a bias field", &[self.weights.ncols()], &[1])?;
        let missing = Error::Value {
            name: "the number of loadings",
            value: 0.0,
            allowed: "that of the means",
        };
        Ok(Biased {
            means: self.means.index_axis(Axis(1), 0),
            loadings: self.loadings.as_ref().ok_or(missing)?.index_axis(Axis(1), 0),
            covariances: self.covariances.index_axis(Axis(1), 0),
        })
    }

    /// With new loadings, from the `moments` that gave these Gaussians their means.
    ///
    /// A loading is a constant plus a multiple of the state's brightness, which covers added light
    /// and gain alike, whatever the data's black level.
    pub fn with_updated_loadings(self, moments: ArrayView3<f64>) -> Result<Self> {
        let Biased { means, loadings: old, covariances } = self.biased()?;
        let (states, channels) = means.dim();
        check_shape("the moments", moments.shape(), &[states, channels, moments.dim().2.max(6)])?;
        // Each state's own regression of its residuals on the field, and how much that says.
        let (mut alone, mut weights) = (old.to_owned(), Array2::zeros([states, channels]));
        let mut mean_field = weights.clone();
        for ((k, c), loading) in alone.indexed_iter_mut() {
            let [count, r, _, f, ff, fr] = std::array::from_fn(|at| moments[[k, c, at]]);
            mean_field[[k, c]] = f / (count + 1e-3);
            let leverage = (ff - f * mean_field[[k, c]]).max(0.0) + 1e-3;
            *loading += (fr - r * mean_field[[k, c]]) / leverage;
            weights[[k, c]] = leverage / covariances[[k, c, c % covariances.dim().2]];
        }
        let mean = |values: ArrayView2<f64>| {
            (&weights * &values).sum_axis(Axis(0)) / weights.sum_axis(Axis(0))
        };
        let (shared, brightness) = (mean(alone.view()), &means - &mean(means));
        let weighted = &weights * &brightness;
        let gain = (&weighted * &alone).sum() / ((&weighted * &brightness).sum() + 1.0);
        // Light moves no state the other way, so the gain stops where some state would stand still.
        let reach = brightness.dot(&shared) * (gain / (shared.dot(&shared) + 1e-12));
        let loadings = brightness * (gain / reach.fold(1.0, |most: f64, &x| most.max(-x))) + shared;
        let means = (&means - &((&loadings - &old) * mean_field)).insert_axis(Axis(1));
        Ok(Self { means, loadings: Some(loadings.insert_axis(Axis(1))), ..self })
    }
}

/// Fits a field to each image of a sample. A field is a weighted sum of terms, such as
/// polynomials, that are constant over small cells. Its weights are `fields[image, term]`.
#[derive(Debug, Clone)]
pub struct BiasFieldFitter {
    /// `[cell, term]`
    terms: Array2<f64>,
    orders: Vec<usize>,
    /// `[cell]`
    images: Vec<u32>,
    image_count: usize,
    /// `[cell]`: its share of the sites that are present.
    shares: Array1<f64>,
    /// `[site]`
    cells: Vec<u32>,
    /// The sites to which the fields are fitted, in order, and their `[channel, used]`.
    used: Vec<usize>,
    values: Array2<f32>,
}

impl BiasFieldFitter {
    /// Takes the sample's `values[site, channel]`, each site's cell, each cell's image, the
    /// `terms[cell, term]`, of which the first is 1, and each term's polynomial order.
    pub fn new(
        values: ArrayView2<f32>,
        cells: Vec<u32>,
        images: Vec<u32>,
        terms: Array2<f64>,
        orders: Vec<usize>,
    ) -> Result<Self> {
        check_shape("the terms", terms.shape(), &[images.len(), orders.len().max(1)])?;
        check_shape("the cells", &[cells.len()], &[values.nrows()])?;
        check_positive("the number of values", values.len())?;
        let last = cells.iter().max().map(|&cell| f64::from(cell));
        check_values("a cell", last, "among the terms' rows", |cell| cell < images.len() as f64)?;
        let (channels, values) = (values.ncols(), values.as_standard_layout());
        let (mut shares, mut present, mut complete) =
            (Array1::zeros(images.len()), Vec::new(), Vec::new());
        let sites = values.as_slice().expect("standard layout").chunks_exact(channels);
        for (site, own) in sites.enumerate() {
            let known = own.iter().filter(|value| !value.is_nan()).count();
            if known > 0 {
                shares[cells[site] as usize] += 1.0;
                present.push(site);
            }
            if known == channels {
                complete.push(site);
            }
        }
        check_positive("the number of sites that are present", present.len())?;
        shares /= present.len() as f64;
        let usable = if 2 * complete.len() > present.len() { complete } else { present };
        // An odd stride does not fall into step with rows.
        let stride = (usable.len() / POINTS).max((usable.len() / FEW_POINTS).min(3)) | 1;
        let used: Vec<usize> = usable.iter().step_by(stride).copied().collect();
        let values = Array2::from_shape_fn([channels, used.len()], |(channel, at)| {
            let value = values[[used[at], channel]];
            if value.is_nan() { 0.0 } else { value }
        });
        let image_count = images.iter().max().map_or(0, |&last| last as usize + 1);
        Ok(Self { terms, orders, images, image_count, shares, cells, used, values })
    }

    /// The sites whose posteriors [`Self::refit`] takes, in order.
    pub fn used(&self) -> &[usize] {
        &self.used
    }

    fn at_cells(&self, fields: ArrayView2<f64>) -> Result<Array1<f64>> {
        let rows = fields.nrows().max(self.image_count);
        check_shape("the fields", fields.shape(), &[rows, self.orders.len()])?;
        let cells = self.terms.rows().into_iter().zip(&self.images);
        Ok(cells.map(|(terms, &image)| terms.dot(&fields.row(image as usize))).collect())
    }

    fn at_used(&self, fields: ArrayView2<f64>) -> Result<Array1<f32>> {
        let field = self.at_cells(fields)?;
        Ok(self.used.iter().map(|&site| field[self.cells[site] as usize] as f32).collect())
    }

    /// The field at every site.
    pub fn at_sites(&self, fields: ArrayView2<f64>) -> Result<Vec<f32>> {
        let field: Vec<f32> = self.at_cells(fields)?.iter().map(|&x| x as f32).collect();
        Ok(self.cells.iter().map(|&cell| field[cell as usize]).collect())
    }

    /// The mean square of the fields over the sites that are present.
    pub fn mean_square(&self, fields: ArrayView2<f64>) -> Result<f64> {
        Ok(self.at_cells(fields)?.pow2().dot(&self.shares))
    }

    /// The likeliest fields, given `posteriors[used, state]`. If `quadratic`, higher orders are
    /// all but forbidden.
    ///
    /// An even background shows the light better than varied objects do, even where the states
    /// share a covariance. So a state is weighted by its residuals' precision about the `old` fields.
    pub fn refit(
        &self,
        gaussians: &GaussianParameters,
        old: Option<ArrayView2<f64>>,
        posteriors: ArrayView2<f32>,
        quadratic: bool,
    ) -> Result<Array2<f64>> {
        let Biased { means, loadings, covariances } = gaussians.biased()?;
        let ((channels, count), states) = (self.values.dim(), means.nrows());
        check_shape("means", means.shape(), &[states, channels])?;
        check_shape("the posteriors", posteriors.shape(), &[count, states])?;
        let field = old.map(|old| self.at_used(old)).transpose()?;
        let (mut targets, mut weights) = (Array1::zeros(count), Array1::zeros(count));
        for (state, covariance) in covariances.outer_iter().enumerate() {
            let loading = loadings.row(state);
            // The inverse covariance times the loading projects a site's values onto the field.
            let direction = match covariance.ncols() {
                1 => &loading / &covariance.column(0),
                _ => solve(covariance, loading)?,
            };
            let strength = direction.dot(&loading) as f32 + 1e-12;
            let mut own = Array1::from_elem(count, -direction.dot(&means.row(state)) as f32);
            for (&factor, values) in direction.iter().zip(self.values.rows()) {
                own.scaled_add(factor as f32, &values);
            }
            let (mut posteriors, mut precision) = (posteriors.column(state).to_owned(), 1.0);
            if let Some(field) = &field {
                let mut errors = own.clone();
                azip!((error in &mut errors, p in &mut posteriors, &field in field) {
                    *error = (*error - strength * field).powi(2) * strength.recip();
                    (*error, *p) = if *error < OUTLIER { (*error, *p) } else { (0.0, 0.0) };
                });
                precision = ((posteriors.sum() + PRIOR) / (posteriors.dot(&errors) + PRIOR))
                    .min(MAX_PRECISION);
            }
            own *= &posteriors;
            targets.scaled_add(precision, &own);
            weights.scaled_add(precision * strength, &posteriors);
        }
        self.regress(targets.view(), weights.view(), quadratic)
    }

    /// For each image, the ridge regression of `targets / weights` on the terms.
    fn regress(
        &self,
        targets: ArrayView1<f32>,
        weights: ArrayView1<f32>,
        quadratic: bool,
    ) -> Result<Array2<f64>> {
        let mut sums = Array2::<f64>::zeros([self.images.len(), 2]);
        for ((&site, &target), &weight) in self.used.iter().zip(targets).zip(weights) {
            sums[[self.cells[site] as usize, 0]] += f64::from(target);
            sums[[self.cells[site] as usize, 1]] += f64::from(weight);
        }
        let (n, mut first) = (self.orders.len(), 0);
        let mut equations = vec![(Array2::zeros([n, n]), Array1::zeros(n), 0.0); self.image_count];
        for run in self.images.chunk_by(|a, b| a == b) {
            let cells = s![first..first + run.len(), ..];
            let (terms, sums) = (self.terms.slice(cells), sums.slice(cells));
            let (normal, right, total) = &mut equations[run[0] as usize];
            *normal += &(&terms * &sums.slice(s![.., 1..])).t().dot(&terms);
            *right += &sums.t().dot(&terms).row(0);
            *total += sums.column(1).sum();
            first += run.len();
        }
        let mut fields = Array2::zeros([self.image_count, n]);
        for (mut field, (mut normal, right, total)) in fields.rows_mut().into_iter().zip(equations)
        {
            for (i, &order) in self.orders.iter().enumerate() {
                let pliant = 1e-4 * (order as f64).powi(2) + 1e-6;
                normal[[i, i]] += total * if quadratic && order > 2 { 1e3 } else { pliant } + 1e-12;
            }
            field.assign(&solve(normal.view(), right.view())?);
        }
        Ok(fields)
    }

    /// Quadratic fields that follow the commonest class, and each channel's loading on them.
    pub fn background(&self) -> Result<(Array2<f64>, Array1<f64>)> {
        let brightness = self.values.mean_axis(Axis(0)).expect("there are channels");
        let (mut weights, mut fields) = (Array1::ones(brightness.len()), Array2::zeros([0, 0]));
        for _ in 0..6 {
            fields = self.regress((&weights * &brightness).view(), weights.view(), true)?;
            let errors = (&brightness - &self.at_used(fields.view())?).abs();
            let mut some: Vec<f32> = errors.iter().step_by(7).copied().collect();
            some.sort_unstable_by(f32::total_cmp);
            let scale = 0.75 * (some[some.len() / 2] + some[(some.len() - 1) / 2]) + 1e-6;
            weights = errors.mapv(|error| (1.0 + (error / scale).powi(2)).powi(-2));
        }
        let (field, weights) =
            (self.at_used(fields.view())?.mapv(f64::from), weights.mapv(f64::from));
        let field = &field - field.dot(&weights) / weights.sum();
        let weighted = &weights * &field;
        Ok((fields, self.values.mapv(f64::from).dot(&weighted) / (weighted.dot(&field) + 1e-12)))
    }

    /// The same model, with its fields scaled to a mean of 0 and a variance of 1.
    pub fn standardised(
        &self,
        gaussians: GaussianParameters,
        mut fields: Array2<f64>,
    ) -> Result<(GaussianParameters, Array2<f64>)> {
        let loadings = gaussians.biased()?.loadings.insert_axis(Axis(1));
        let field = self.at_cells(fields.view())?;
        let mean = field.dot(&self.shares);
        let spread = (field - mean).pow2().dot(&self.shares).sqrt() + 1e-9;
        fields.column_mut(0).mapv_inplace(|constant| constant - mean);
        let (means, loadings) = (&gaussians.means + &loadings * mean, Some(&loadings * spread));
        Ok((GaussianParameters { means, loadings, ..gaussians }, fields / spread))
    }
}

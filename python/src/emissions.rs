//! Emissions, their M-step, and the bias field.

use std::sync::Arc;

use markovmesh::kernels::emissions;
use markovmesh::kernels::train::statistics;
use markovmesh::ndarray::Array2;
use markovmesh::{GaussianParameters, Gaussians, HistogramParameters, Histograms, Runtime};
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2,
    PyReadonlyArray3, PyReadonlyArray4, ToPyArray,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::base::{
    LabelsIn, SitesIn, SitesOut, all_labels, all_sites, map_sized, owned, raise, run, run_sized,
    values_in,
};

/// Small covariances need no other thread, and large ones must hear Ctrl-C.
fn factorise<T: Send>(
    py: Python,
    size: usize,
    work: impl FnOnce(&Runtime) -> markovmesh::Result<T> + Send,
) -> PyResult<T> {
    if size < 1 << 16 { work(&Runtime::default()).map_err(raise) } else { run(py, work) }
}

/// The size, for [`run_sized`], of one pass of a model over so many `values`.
pub fn pass_size(emissions: &markovmesh::Emissions, values: usize) -> usize {
    let per_value = emissions.components() * (1 + (emissions.states() + emissions.channels()) / 16);
    values.saturating_mul(per_value)
}

#[pyclass(frozen, module = "markovmesh._native")]
pub struct Emissions(pub Arc<markovmesh::Emissions>);

impl Emissions {
    fn of_gaussians(py: Python, parameters: GaussianParameters) -> PyResult<Self> {
        let size = parameters.covariances.len();
        let gaussians = factorise(py, size, |runtime| Gaussians::new(runtime, parameters))?;
        Ok(Self(markovmesh::Emissions::Gaussians(gaussians).into()))
    }

    fn gaussian_parameters(&self) -> PyResult<&GaussianParameters> {
        match &*self.0 {
            markovmesh::Emissions::Gaussians(gaussians) => Ok(gaussians.parameters()),
            _ => Err(PyValueError::new_err("only Gaussians have a bias field")),
        }
    }
}

#[pymethods]
impl Emissions {
    #[staticmethod]
    fn gaussians(
        weights: PyReadonlyArray2<f64>,
        means: PyReadonlyArray3<f64>,
        covariances: PyReadonlyArray4<f64>,
        pooled: bool,
        loadings: Option<PyReadonlyArray3<f64>>,
        outlier_level: Option<f64>,
        log_biases: Option<PyReadonlyArray1<f64>>,
    ) -> PyResult<Self> {
        let parameters = GaussianParameters {
            weights: owned(&weights),
            means: owned(&means),
            covariances: owned(&covariances),
            pooled,
            loadings: loadings.as_ref().map(owned),
            outlier_level,
            log_biases: log_biases.as_ref().map(owned),
        };
        Self::of_gaussians(weights.py(), parameters)
    }

    #[staticmethod]
    fn histograms(
        probabilities: PyReadonlyArray3<f64>,
        low: PyReadonlyArray1<f64>,
        high: PyReadonlyArray1<f64>,
        smoothed: bool,
    ) -> PyResult<Self> {
        let (probabilities, low, high) = (owned(&probabilities), owned(&low), owned(&high));
        let histograms =
            Histograms::new(HistogramParameters { probabilities, low, high, smoothed });
        Ok(Self(markovmesh::Emissions::Histograms(histograms.map_err(raise)?).into()))
    }

    #[staticmethod]
    fn given(states: usize) -> Self {
        Self(markovmesh::Emissions::Given(states).into())
    }

    /// The parameters that an M-step changes.
    fn estimates<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        match &*self.0 {
            markovmesh::Emissions::Gaussians(gaussians) => {
                let GaussianParameters { weights, means, covariances, loadings, .. } =
                    gaussians.parameters();
                let loadings = loadings.as_ref().map(|loadings| loadings.to_pyarray(py));
                (weights.to_pyarray(py), means.to_pyarray(py), covariances.to_pyarray(py), loadings)
                    .into_pyobject(py)
            }
            markovmesh::Emissions::Histograms(histograms) => {
                (histograms.parameters().probabilities.to_pyarray(py),).into_pyobject(py)
            }
            markovmesh::Emissions::Given(_) => Ok(PyTuple::empty(py)),
        }
    }

    fn updated(
        &self,
        moments: PyReadonlyArray3<f64>,
        floor: PyReadonlyArray1<f64>,
    ) -> PyResult<Self> {
        let (py, moments, floor) = (moments.py(), moments.as_array(), floor.as_array());
        let next = factorise(py, moments.len(), |runtime| self.0.updated(runtime, moments, floor))?;
        Ok(Self(next.into()))
    }

    fn is_within(&self, tol: f64, old: &Self) -> bool {
        self.0.is_within(tol, &old.0)
    }

    fn scores<'py>(&self, py: Python<'py>, images: Vec<SitesIn>) -> PyResult<Vec<SitesOut<'py>>> {
        let size = pass_size(&self.0, values_in(&images));
        map_sized(py, size, &all_sites(&images)?, |runtime, &sites| {
            self.0.dense_scores(runtime, sites)
        })
    }

    fn moments<'py>(
        &self,
        py: Python<'py>,
        images: Vec<SitesIn>,
        labels: Vec<LabelsIn>,
    ) -> PyResult<Bound<'py, PyArray3<f64>>> {
        let size = pass_size(&self.0, values_in(&images));
        let (images, labels) = (all_sites(&images)?, all_labels(&labels));
        Ok(run_sized(py, size, |runtime| statistics::moments(runtime, &self.0, &images, &labels))?
            .into_pyarray(py))
    }
}

type FieldsIn<'py> = PyReadonlyArray2<'py, f64>;
type FieldsOut<'py> = Bound<'py, PyArray2<f64>>;

#[pyclass(frozen, module = "markovmesh._native")]
pub struct BiasFieldFitter(pub Arc<emissions::BiasFieldFitter>);

#[pymethods]
impl BiasFieldFitter {
    #[new]
    fn new(
        values: PyReadonlyArray2<f32>,
        cells: PyReadonlyArray1<u32>,
        images: PyReadonlyArray1<u32>,
        terms: PyReadonlyArray2<f64>,
        orders: Vec<usize>,
    ) -> PyResult<Self> {
        let (cells, images) = (cells.as_array().to_vec(), images.as_array().to_vec());
        let fitter = emissions::BiasFieldFitter::new(
            values.as_array(),
            cells,
            images,
            owned(&terms),
            orders,
        );
        Ok(Self(fitter.map_err(raise)?.into()))
    }

    fn at_sites<'py>(&self, fields: FieldsIn<'py>) -> PyResult<Bound<'py, PyArray1<f32>>> {
        Ok(self.0.at_sites(fields.as_array()).map_err(raise)?.into_pyarray(fields.py()))
    }

    fn mean_square(&self, fields: FieldsIn) -> PyResult<f64> {
        self.0.mean_square(fields.as_array()).map_err(raise)
    }

    fn background<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(FieldsOut<'py>, Bound<'py, PyArray1<f64>>)> {
        let (fields, loadings) = self.0.background().map_err(raise)?;
        Ok((fields.into_pyarray(py), loadings.into_pyarray(py)))
    }

    /// Takes the posteriors of all the sites.
    fn refit<'py>(
        &self,
        emissions: &Emissions,
        fields: Option<FieldsIn>,
        posteriors: PyReadonlyArray2<'py, f32>,
        quadratic: bool,
    ) -> PyResult<FieldsOut<'py>> {
        let (py, posteriors) = (posteriors.py(), posteriors.as_array());
        let used =
            &self.0.used()[..self.0.used().partition_point(|&site| site < posteriors.nrows())];
        let used = Array2::from_shape_fn([used.len(), posteriors.ncols()], |(at, state)| {
            posteriors[[used[at], state]]
        });
        let old = fields.as_ref().map(|fields| fields.as_array());
        let fields = self.0.refit(emissions.gaussian_parameters()?, old, used.view(), quadratic);
        Ok(fields.map_err(raise)?.into_pyarray(py))
    }

    fn standardised<'py>(
        &self,
        emissions: &Emissions,
        fields: FieldsIn<'py>,
    ) -> PyResult<(Emissions, FieldsOut<'py>)> {
        let (py, gaussians) = (fields.py(), emissions.gaussian_parameters()?.clone());
        let (gaussians, fields) = self.0.standardised(gaussians, owned(&fields)).map_err(raise)?;
        Ok((Emissions::of_gaussians(py, gaussians)?, fields.into_pyarray(py)))
    }
}

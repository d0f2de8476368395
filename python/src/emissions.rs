//! Emissions, their M-step, and the bias field.

use markovmesh::kernels::emissions::bias_field::{self, BiasedGaussians, FieldSamples};
use markovmesh::kernels::emissions::{
    self, GaussianEstimate, GaussianParameters, Gaussians, Histograms,
};
use markovmesh::kernels::train::statistics;
use numpy::{
    IntoPyArray, PyArray2, PyArray3, PyArray4, PyReadonlyArray1, PyReadonlyArray2,
    PyReadonlyArray3, PyReadonlyArray4,
};
use pyo3::prelude::*;

use crate::base::{LabelsIn, SitesIn, SitesOut, all_labels, all_sites, map_images, raise, run};

#[pyclass(frozen, module = "markovmesh._native")]
pub struct Emissions(pub emissions::Emissions);

#[pymethods]
impl Emissions {
    #[staticmethod]
    fn gaussians(
        log_weights: PyReadonlyArray2<f64>,
        means: PyReadonlyArray2<f64>,
        covariances: PyReadonlyArray3<f64>,
        loadings: Option<PyReadonlyArray2<f64>>,
        outlier_level: Option<f64>,
    ) -> PyResult<Self> {
        let parameters = GaussianParameters {
            log_weights: log_weights.as_array(),
            means: means.as_array(),
            covariances: covariances.as_array(),
            loadings: loadings.as_ref().map(|loadings| loadings.as_array()),
            outlier_level,
        };
        // Small covariances take less time than handing them to the pool would.
        let gaussians = if parameters.covariances.len() < 1 << 16 {
            Gaussians::new(parameters).map_err(raise)?
        } else {
            run(covariances.py(), |runtime| Gaussians::with_runtime(runtime, parameters))?
        };
        Ok(Self(emissions::Emissions::Gaussians(gaussians)))
    }

    #[staticmethod]
    fn histograms(
        log_density: PyReadonlyArray3<f64>,
        low: PyReadonlyArray1<f64>,
        high: PyReadonlyArray1<f64>,
    ) -> PyResult<Self> {
        let histograms = Histograms::new(log_density.as_array(), low.as_array(), high.as_array());
        Ok(Self(emissions::Emissions::Histograms(histograms.map_err(raise)?)))
    }

    #[staticmethod]
    fn given(states: usize) -> Self {
        Self(emissions::Emissions::Given(states))
    }

    fn scores<'py>(&self, py: Python<'py>, images: Vec<SitesIn>) -> PyResult<Vec<SitesOut<'py>>> {
        map_images(py, &all_sites(&images)?, |runtime, &sites| self.0.dense_scores(runtime, sites))
    }

    fn moments<'py>(
        &self,
        py: Python<'py>,
        images: Vec<SitesIn>,
        labels: Vec<LabelsIn>,
    ) -> PyResult<Bound<'py, PyArray3<f64>>> {
        let (images, labels) = (all_sites(&images)?, all_labels(&labels));
        Ok(run(py, |runtime| statistics::moments(runtime, &self.0, &images, &labels))?
            .into_pyarray(py))
    }
}

/// Weights, means and covariances.
type GaussiansOut<'py> =
    (Bound<'py, PyArray2<f64>>, Bound<'py, PyArray3<f64>>, Bound<'py, PyArray4<f64>>);

#[pyfunction]
pub fn estimate_gaussians<'py>(
    py: Python<'py>,
    moments: PyReadonlyArray3<f64>,
    means: PyReadonlyArray3<f64>,
    covariances: PyReadonlyArray4<f64>,
    floor: PyReadonlyArray1<f64>,
    pooled: bool,
) -> PyResult<GaussiansOut<'py>> {
    let GaussianEstimate { weights, means, covariances } = GaussianEstimate::new(
        moments.as_array(),
        means.as_array(),
        covariances.as_array(),
        floor.as_array(),
        pooled,
    )
    .map_err(raise)?;
    Ok((weights.into_pyarray(py), means.into_pyarray(py), covariances.into_pyarray(py)))
}

/// Means, loadings and covariances.
type BiasedIn<'py> =
    (PyReadonlyArray2<'py, f64>, PyReadonlyArray2<'py, f64>, PyReadonlyArray3<'py, f64>);

fn biased<'a>((means, loadings, covariances): &'a BiasedIn) -> BiasedGaussians<'a> {
    BiasedGaussians {
        means: means.as_array(),
        loadings: loadings.as_array(),
        covariances: covariances.as_array(),
    }
}

#[pyfunction]
pub fn bias_field_targets<'py>(
    gaussians: BiasedIn,
    values: PyReadonlyArray2<'py, f32>,
    posteriors: PyReadonlyArray2<f32>,
    field: Option<PyReadonlyArray1<f32>>,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let field = field.as_ref().map(|field| field.as_array());
    let sites =
        FieldSamples { values: values.as_array(), posteriors: posteriors.as_array(), field };
    Ok(biased(&gaussians).weighted_targets(sites).map_err(raise)?.into_pyarray(values.py()))
}

#[pyfunction]
pub fn update_loadings<'py>(
    gaussians: BiasedIn,
    moments: PyReadonlyArray3<'py, f64>,
) -> PyResult<[Bound<'py, PyArray2<f64>>; 2]> {
    let arrays = biased(&gaussians).update_loadings(moments.as_array()).map_err(raise)?;
    Ok(arrays.map(|array| array.into_pyarray(moments.py())))
}

#[pyfunction]
pub fn fit_bias_fields<'py>(
    terms: PyReadonlyArray2<'py, f64>,
    images: PyReadonlyArray1<u32>,
    cells: PyReadonlyArray1<u32>,
    targets: PyReadonlyArray2<f32>,
    ridge: PyReadonlyArray1<f64>,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (images, cells, ridge) = (images.as_slice()?, cells.as_slice()?, ridge.as_slice()?);
    let fields =
        bias_field::fit_bias_fields(terms.as_array(), images, cells, targets.as_array(), ridge);
    Ok(fields.map_err(raise)?.into_pyarray(terms.py()))
}

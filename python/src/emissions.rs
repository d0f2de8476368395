//! Emissions and their statistics.

use markovmesh::emissions::{self, GaussianParameters, Gaussians, Histograms};
use markovmesh::statistics;
use numpy::{IntoPyArray, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3};
use pyo3::prelude::*;

use crate::arrays::{LabelsIn, SitesIn, SitesOut, all_labels, all_sites};
use crate::features::map_images;
use crate::threads::{raise, run};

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
        let gaussians = Gaussians::new(GaussianParameters {
            log_weights: log_weights.as_array(),
            means: means.as_array(),
            covariances: covariances.as_array(),
            loadings: loadings.as_ref().map(|loadings| loadings.as_array()),
            outlier_level,
        });
        Ok(Self(emissions::Emissions::Gaussians(gaussians.map_err(raise)?)))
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

#[pyfunction]
fn count_pairs<'py>(
    py: Python<'py>,
    labels: Vec<LabelsIn>,
    states: usize,
) -> PyResult<Bound<'py, PyArray3<f64>>> {
    let labels = all_labels(&labels);
    Ok(run(py, |_| statistics::count_pairs(&labels, states))?.into_pyarray(py))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Emissions>()?;
    module.add_function(wrap_pyfunction!(count_pairs, module)?)
}

//! Passes over a classifier's probabilities.

use markovmesh::apps::smooth;
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray4};
use pyo3::prelude::*;

use crate::base::{SitesIn, all_sites, raise, run_sized};
use crate::threads::runtime;

/// In place. Returns the sum that was farthest from 1, and the lowest value.
#[pyfunction]
pub fn normalise(mut probabilities: PyReadwriteArray4<f32>) -> PyResult<[f32; 2]> {
    let (py, classes) = (probabilities.py(), probabilities.as_array().dim().3);
    let values = probabilities.as_slice_mut()?;
    run_sized(py, values.len() / 4, |_| smooth::normalise(values, classes))
}

#[pyfunction]
pub fn hedge(mut smoothed: PyReadwriteArray4<f32>, own: SitesIn, share: f32) -> PyResult<()> {
    let (py, smoothed, own) = (own.py(), smoothed.as_slice_mut()?, own.as_slice()?);
    run_sized(py, own.len() / 8, |_| smooth::hedge(smoothed, own, share))
}

#[pyfunction]
pub fn class_sums<'py>(
    values: PyReadonlyArray2<'py, f32>,
    bins: PyReadonlyArray1<i32>,
    count: usize,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let (py, classes) = (values.py(), values.as_array().ncols());
    let (values, bins) = (values.as_slice()?, bins.as_slice()?.iter().map(|&bin| bin as usize));
    let sums = py.detach(|| smooth::class_sums(values, bins, count, classes));
    Ok(sums.map_err(raise)?.into_pyarray(py))
}

#[pyfunction]
pub fn error_power(
    py: Python,
    patches: Vec<SitesIn>,
    posteriors: Vec<SitesIn>,
) -> PyResult<[f64; 2]> {
    let size = patches.iter().map(|patch| patch.as_array().len()).sum();
    let (patches, posteriors) = (all_sites(&patches)?, all_sites(&posteriors)?);
    run_sized(py, size, |_| smooth::error_power(&patches, &posteriors))
}

#[pyclass(frozen, module = "markovmesh._native")]
pub struct TemperatureScaling(smooth::TemperatureScaling, usize);

#[pymethods]
impl TemperatureScaling {
    #[new]
    fn new(probabilities: PyReadonlyArray2<f32>, floors: Vec<f32>) -> PyResult<Self> {
        let (runtime, probabilities) = (runtime(), probabilities.as_array());
        let regression = smooth::TemperatureScaling::new(&runtime, probabilities, &floors);
        Ok(Self(regression.map_err(raise)?, probabilities.len()))
    }

    fn total(&self, targets: PyReadonlyArray2<f32>) -> PyResult<f64> {
        self.0.total(targets.as_array()).map_err(raise)
    }

    fn moments(&self, py: Python, temperature: f32, biases: Vec<f32>) -> PyResult<Vec<f64>> {
        run_sized(py, self.1 / 4, |runtime| self.0.moments(runtime, temperature, &biases))
    }
}

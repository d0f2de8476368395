//! k-means.

use markovmesh::{Random, Sites, kmeans};
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray2};
use pyo3::prelude::*;
use rayon::prelude::*;

use crate::arrays::{LabelsOut, SitesIn, all_sites};
use crate::threads::run;

#[pyfunction]
fn kmeans_fit<'py>(
    py: Python<'py>,
    points: PyReadonlyArray2<f32>,
    count: usize,
    starts: usize,
    seed: u64,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let points = points.as_array();
    Ok(run(py, |runtime| kmeans::fit(runtime, points, count, starts, Random::new(seed)))?
        .into_pyarray(py))
}

#[pyfunction]
fn kmeans_assign<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    centres: PyReadonlyArray2<f32>,
) -> PyResult<Vec<LabelsOut<'py>>> {
    let (images, centres) = (all_sites(&images)?, centres.as_array());
    let labels: Vec<_> = run(py, |runtime| {
        images.par_iter().map(|&sites: &Sites| kmeans::assign(runtime, sites, centres)).collect()
    })?;
    Ok(labels.into_iter().map(|labels| labels.into_pyarray(py)).collect())
}

#[pyfunction]
fn farthest(
    py: Python,
    points: PyReadonlyArray2<f32>,
    first: usize,
    more: usize,
) -> PyResult<Vec<usize>> {
    let points = points.as_array();
    run(py, |runtime| kmeans::farthest(runtime, points, first, more))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(kmeans_fit, module)?)?;
    module.add_function(wrap_pyfunction!(kmeans_assign, module)?)?;
    module.add_function(wrap_pyfunction!(farthest, module)?)
}

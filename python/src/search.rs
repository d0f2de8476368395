//! The features and distances by which whole images are compared.

use markovmesh::{codes, features};
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::arrays::SitesOut;
use crate::features::{AnyPixels, PixelsIn, each_type, pixels};
use crate::threads::run;

#[pyfunction]
fn appearance<'py>(
    py: Python<'py>,
    image: PixelsIn,
    range: [f64; 2],
    size: [usize; 2],
    long: bool,
) -> PyResult<SitesOut<'py>> {
    let image = pixels(&image);
    let sites = run(py, |runtime| {
        let rgb = each_type!(AnyPixels, image, p => features::resize(runtime, p, range, size))?;
        features::appearance(runtime, rgb, long)
    })?;
    Ok(sites.into_pyarray(py))
}

#[pyfunction]
fn cosine_distances<'py>(
    py: Python<'py>,
    codes: PyReadonlyArray2<i8>,
    queries: PyReadonlyArray2<i8>,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let (codes, queries) = (codes.as_array(), queries.as_array());
    Ok(run(py, |runtime| codes::cosine_distances(runtime, codes, queries))?.into_pyarray(py))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(appearance, module)?)?;
    module.add_function(wrap_pyfunction!(cosine_distances, module)?)
}

//! The per-pixel steps of `find_objects`.

use markovmesh::apps::objects;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray3};
use pyo3::prelude::*;

use crate::base::run;

type MaskIn<'py> = PyReadonlyArray3<'py, bool>;
type Both<'py, A, B> = PyResult<(Bound<'py, A>, Bound<'py, B>)>;

#[pyfunction]
pub fn components<'py>(
    py: Python<'py>,
    mask: MaskIn,
    corners: bool,
) -> Both<'py, PyArray3<i32>, PyArray2<i64>> {
    let mask = mask.as_array();
    let found = run(py, |runtime| objects::components(runtime, mask, corners))?;
    Ok((found.labels.into_pyarray(py), found.boxes.into_pyarray(py)))
}

#[pyfunction]
pub fn fill_holes<'py>(py: Python<'py>, mask: MaskIn) -> PyResult<Bound<'py, PyArray3<bool>>> {
    let mask = mask.as_array();
    Ok(run(py, |runtime| objects::fill_holes(runtime, mask))?.into_pyarray(py))
}

#[pyfunction]
pub fn distances<'py>(
    py: Python<'py>,
    mask: MaskIn,
    spacing: [f64; 3],
) -> PyResult<Bound<'py, PyArray1<f32>>> {
    let mask = mask.as_array();
    Ok(run(py, |runtime| objects::distances(runtime, mask, spacing))?.into_pyarray(py))
}

#[pyfunction]
pub fn gaussian_blur<'py>(
    py: Python<'py>,
    values: PyReadonlyArray3<f32>,
    sigmas: [f64; 3],
) -> PyResult<Bound<'py, PyArray3<f32>>> {
    let values = values.as_array();
    Ok(run(py, |runtime| objects::gaussian_blur(runtime, values, sigmas))?.into_pyarray(py))
}

#[pyfunction]
pub fn basins<'py>(
    py: Python<'py>,
    mask: MaskIn,
    heights: PyReadonlyArray1<f32>,
    spacing: [f64; 3],
) -> Both<'py, PyArray1<u32>, PyArray2<u32>> {
    let (mask, heights) = (mask.as_array(), heights.as_slice()?);
    let found = run(py, |runtime| objects::basins(runtime, mask, heights, spacing))?;
    Ok((found.of_pixel.into_pyarray(py), found.contacts.into_pyarray(py)))
}

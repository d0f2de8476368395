//! What every binding shares: views of NumPy arrays, and exceptions.

use markovmesh::ndarray::{Array, ArrayView3, Dimension};
use markovmesh::{Decoding, Error, Features, Label, Runtime, Shape, Sites, Window};
use numpy::{
    Element, IntoPyArray, PyArray, PyArray3, PyArray4, PyReadonlyArray, PyReadonlyArray3,
    PyReadonlyArray4, PyUntypedArrayMethods,
};
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyValueError};
use pyo3::prelude::*;
use rayon::prelude::*;

pub use crate::threads::{run, run_sized};

pub type SitesIn<'py> = PyReadonlyArray4<'py, f32>;
pub type SitesOut<'py> = Bound<'py, PyArray4<f32>>;
pub type LabelsIn<'py> = PyReadonlyArray3<'py, Label>;
pub type LabelsOut<'py> = Bound<'py, PyArray3<Label>>;
/// Labels, their log-probability and, if asked for, their ambiguity.
pub type DecodingOut<'py> = (LabelsOut<'py>, f64, Option<Bound<'py, PyArray3<f32>>>);
/// A window's start and shape, for each image.
pub type WindowsIn = Option<Vec<([isize; 3], Shape)>>;

/// Log-emissions in either precision.
#[derive(FromPyObject)]
pub enum ScoresIn<'py> {
    Single(PyReadonlyArray4<'py, f32>),
    Double(PyReadonlyArray4<'py, f64>),
}

pub fn owned<T: Element + Clone, D: Dimension>(array: &PyReadonlyArray<T, D>) -> Array<T, D> {
    array.as_array().as_standard_layout().into_owned()
}

pub fn sites<'a>(array: &'a SitesIn) -> PyResult<Sites<'a>> {
    Sites::new(array.as_array()).map_err(raise)
}

pub fn all_sites<'a>(arrays: &'a [SitesIn]) -> PyResult<Vec<Sites<'a>>> {
    arrays.iter().map(sites).collect()
}

pub fn all_labels<'a>(arrays: &'a [LabelsIn]) -> Vec<ArrayView3<'a, Label>> {
    arrays.iter().map(|array| array.as_array()).collect()
}

/// Pairs each image with its window, which by default is the whole image.
pub fn windowed<'a>(
    arrays: &'a [SitesIn],
    windows: WindowsIn,
) -> PyResult<Vec<(Sites<'a>, Window)>> {
    let mut windows = windows.into_iter().flatten().map(|(start, shape)| Window { start, shape });
    let pair = |sites: Sites<'a>| (sites, windows.next().unwrap_or(sites.whole()));
    Ok(all_sites(arrays)?.into_iter().map(pair).collect())
}

pub fn unpack(py: Python, decoding: Decoding) -> DecodingOut {
    let ambiguity = decoding.ambiguity.map(|ambiguity| ambiguity.into_pyarray(py));
    (decoding.labels.into_pyarray(py), decoding.log_prob, ambiguity)
}

pub fn into_arrays<T: Element, D: Dimension>(
    py: Python,
    arrays: Vec<Array<T, D>>,
) -> Vec<Bound<PyArray<T, D>>> {
    arrays.into_iter().map(|array| array.into_pyarray(py)).collect()
}

/// The one place where core errors become exceptions.
pub fn raise(error: Error) -> PyErr {
    match error {
        Error::OutOfMemory(_) => PyMemoryError::new_err(error.to_string()),
        Error::Stopped => PyKeyboardInterrupt::new_err(()),
        _ => PyValueError::new_err(error.to_string()),
    }
}

/// The number of values in some arrays, as a size for [`run_sized`].
pub fn values_in<T: Element, D: Dimension>(arrays: &[PyReadonlyArray<T, D>]) -> usize {
    arrays.iter().map(|array| array.len()).sum()
}

/// Applies one kernel to each of several images, in parallel.
pub fn map_images<'py, I: Sync>(
    py: Python<'py>,
    images: &[I],
    kernel: impl Fn(&Runtime, &I) -> markovmesh::Result<Features> + Send + Sync,
) -> PyResult<Vec<SitesOut<'py>>> {
    map_sized(py, usize::MAX, images, kernel)
}

/// The same, with a `size` as for [`run_sized`].
pub fn map_sized<'py, I: Sync>(
    py: Python<'py>,
    size: usize,
    images: &[I],
    kernel: impl Fn(&Runtime, &I) -> markovmesh::Result<Features> + Send + Sync,
) -> PyResult<Vec<SitesOut<'py>>> {
    let results: Vec<Features> =
        run_sized(py, size, |runtime| images.par_iter().map(|i| kernel(runtime, i)).collect())?;
    Ok(into_arrays(py, results))
}

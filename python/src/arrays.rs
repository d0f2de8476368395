//! Views of NumPy arrays as the core's types.

use markovmesh::ndarray::ArrayView3;
use markovmesh::{Label, Shape, Sites, Window};
use numpy::{PyArray3, PyArray4, PyReadonlyArray3, PyReadonlyArray4};
use pyo3::prelude::*;

use crate::threads::raise;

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

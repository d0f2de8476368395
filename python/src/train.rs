//! Initial labels, and the statistics of a labelling.

use markovmesh::ndarray::ArrayView3;
use markovmesh::train::residuals::{self, ResidualPower};
use markovmesh::train::{self, kmeans, statistics};
use markovmesh::{Label, Random, Runtime, Sites};
use numpy::{
    IntoPyArray, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
};
use pyo3::prelude::*;
use rayon::prelude::*;

use crate::base::{LabelsIn, LabelsOut, SitesIn, all_labels, all_sites, into_arrays, run, sites};

#[pyfunction]
pub fn kmeans_fit<'py>(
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
pub fn kmeans_assign<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    centres: PyReadonlyArray2<f32>,
) -> PyResult<Vec<LabelsOut<'py>>> {
    let (images, centres) = (all_sites(&images)?, centres.as_array());
    let labels: Vec<_> = run(py, |runtime| {
        images.par_iter().map(|&sites: &Sites| kmeans::assign(runtime, sites, centres)).collect()
    })?;
    Ok(into_arrays(py, labels))
}

#[pyfunction]
pub fn farthest(
    py: Python,
    points: PyReadonlyArray2<f32>,
    first: usize,
    more: usize,
) -> PyResult<Vec<usize>> {
    let points = points.as_array();
    run(py, |runtime| kmeans::farthest(runtime, points, first, more))
}

#[pyfunction]
pub fn merge_regions<'py>(
    py: Python<'py>,
    image: SitesIn,
    strengths: SitesIn,
    count: usize,
    balance: f32,
) -> PyResult<LabelsOut<'py>> {
    let (image, strengths) = (sites(&image)?, sites(&strengths)?);
    let merge = |runtime: &Runtime| train::merge_regions(runtime, image, strengths, count, balance);
    Ok(run(py, merge)?.into_pyarray(py))
}

#[pyfunction]
pub fn count_pairs<'py>(
    py: Python<'py>,
    labels: Vec<LabelsIn>,
    states: usize,
) -> PyResult<Bound<'py, PyArray3<f64>>> {
    let labels = all_labels(&labels);
    Ok(run(py, |_| statistics::count_pairs(&labels, states))?.into_pyarray(py))
}

#[pyfunction]
pub fn merge_states(
    py: Python,
    moments: PyReadonlyArray3<f64>,
    triples: PyReadonlyArray3<f64>,
    floor: PyReadonlyArray1<f64>,
    wanted: usize,
) -> PyResult<Vec<usize>> {
    let (moments, triples, floor) = (moments.as_array(), triples.as_array(), floor.as_array());
    run(py, |runtime| train::merge_states(runtime, moments, triples, floor, wanted))
}

/// Adds up, in their order, what `measure` finds in each patch.
fn sum_over<const N: usize>(
    py: Python,
    patches: &[SitesIn],
    labels: &[LabelsIn],
    measure: impl Fn(Sites, ArrayView3<Label>) -> markovmesh::Result<[f64; N]> + Sync,
) -> PyResult<[f64; N]> {
    let patches: Vec<_> = all_sites(patches)?.into_iter().zip(all_labels(labels)).collect();
    let parts: Vec<_> =
        run(py, |_| patches.par_iter().map(|&(sites, labels)| measure(sites, labels)).collect())?;
    Ok(std::array::from_fn(|at| parts.iter().map(|part| part[at]).sum()))
}

#[pyfunction]
pub fn sign_agreement(
    py: Python,
    patches: Vec<SitesIn>,
    labels: Vec<LabelsIn>,
) -> PyResult<[f64; 2]> {
    sum_over(py, &patches, &labels, residuals::agreement)
}

/// The fields of [`ResidualPower`], one after another.
#[pyfunction]
pub fn residual_power(
    py: Python,
    patches: Vec<SitesIn>,
    labels: Vec<LabelsIn>,
) -> PyResult<[f64; 6]> {
    sum_over(py, &patches, &labels, |sites, labels| {
        let ResidualPower { pairs, inner, all } = ResidualPower::of(sites, labels)?;
        Ok([pairs[0], pairs[1], inner[0], inner[1], all[0], all[1]])
    })
}

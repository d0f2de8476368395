//! Initial labels, and the statistics of a labelling.

use markovmesh::kernels::train::residuals::ResidualPower;
use markovmesh::kernels::train::{self, kmeans, statistics};
use markovmesh::ndarray::{Array2, ArrayView3};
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
#[pyo3(signature = (labels, states, *, bridge_gaps=false))]
pub fn count_pairs<'py>(
    py: Python<'py>,
    labels: Vec<LabelsIn>,
    states: usize,
    bridge_gaps: bool,
) -> PyResult<Bound<'py, PyArray3<f64>>> {
    let labels = all_labels(&labels);
    let count = if bridge_gaps { statistics::count_bridged_pairs } else { statistics::count_pairs };
    Ok(run(py, |_| count(&labels, states))?.into_pyarray(py))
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

/// The fields of [`ResidualPower`], one after another, added up over the patches in their order.
#[pyfunction]
pub fn residual_power(
    py: Python,
    patches: Vec<SitesIn>,
    labels: Vec<LabelsIn>,
) -> PyResult<[f64; 6]> {
    let patches: Vec<_> = all_sites(&patches)?.into_iter().zip(all_labels(&labels)).collect();
    let measure = |&(sites, labels): &(Sites, ArrayView3<Label>)| ResidualPower::of(sites, labels);
    let parts: Vec<_> = run(py, |_| patches.par_iter().map(measure).collect())?;
    let field =
        |part: &ResidualPower, at: usize| [part.pairs, part.inner, part.all][at / 2][at % 2];
    Ok(std::array::from_fn(|at| parts.iter().map(|part| field(part, at)).sum()))
}

/// The sums from which any grouping of clusters is scored.
#[pyclass(frozen, module = "markovmesh._native")]
pub struct IncrementSums {
    sums: train::IncrementSums,
    potts: Array2<f64>,
}

#[pymethods]
impl IncrementSums {
    /// `ridge` is the share of the total variance that is added to each channel's.
    #[new]
    fn new(
        py: Python,
        values: Vec<SitesIn>,
        clusters: Vec<LabelsIn>,
        weights: Vec<f64>,
        lags: Vec<Vec<usize>>,
        potts: PyReadonlyArray2<f64>,
        ridge: f64,
    ) -> PyResult<Self> {
        let (values, clusters) = (all_sites(&values)?, all_labels(&clusters));
        let potts = potts.as_array().to_owned();
        let mut sums = run(py, |_| {
            train::IncrementSums::of(&values, &clusters, &weights, potts.nrows(), &lags)
        })?;
        let floor = ridge * sums.scatter.diag().sum().max(1.0);
        sums.scatter.diag_mut().mapv_inplace(|variance| variance + floor);
        Ok(Self { sums, potts })
    }

    fn group(&self, py: Python, wanted: usize) -> PyResult<(Vec<usize>, f64)> {
        let found = run(py, |runtime| self.sums.group(runtime, self.potts.view(), wanted))?;
        Ok((found.classes, found.score))
    }
}

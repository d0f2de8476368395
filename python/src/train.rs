//! Initial labels, and the statistics of a labelling.

use markovmesh::kernels::train::residuals::ResidualPower;
use markovmesh::kernels::train::{self, EdgeCriterion, Lags, View, kmeans, statistics};
use markovmesh::ndarray::{ArrayView3, ArrayView4};
use markovmesh::{Label, Random, Runtime, Sites};
use numpy::{
    IntoPyArray, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
};
use pyo3::prelude::*;
use rayon::prelude::*;

use crate::base::{
    LabelsIn, LabelsOut, SitesIn, all_labels, all_sites, into_arrays, raise, run, run_sized, sites,
    values_in,
};

#[pyfunction]
pub fn kmeans_fit<'py>(
    py: Python<'py>,
    points: PyReadonlyArray2<f32>,
    count: usize,
    starts: usize,
    seed: u64,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let points = points.as_array();
    let size = points.len().saturating_mul(count).saturating_mul(starts);
    Ok(run_sized(py, size, |runtime| {
        kmeans::fit(runtime, points, count, starts, Random::new(seed))
    })?
    .into_pyarray(py))
}

#[pyfunction]
#[pyo3(signature = (images, centres, whitening=None))]
pub fn kmeans_assign<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    centres: PyReadonlyArray2<f32>,
    whitening: Option<PyReadonlyArray2<f32>>,
) -> PyResult<Vec<LabelsOut<'py>>> {
    let size = values_in(&images) * centres.as_array().nrows();
    let (images, centres) = (all_sites(&images)?, centres.as_array());
    let whitening = whitening.as_ref().map(|matrix| matrix.as_array());
    let labels: Vec<_> = run_sized(py, size, |runtime| {
        images.par_iter().map(|&sites| kmeans::assign(runtime, sites, centres, whitening)).collect()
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
    run_sized(py, points.len().saturating_mul(first.saturating_add(more)), |runtime| {
        kmeans::farthest(runtime, points, first, more)
    })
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
    let (size, labels) = (values_in(&labels), all_labels(&labels));
    let count = if bridge_gaps { statistics::count_bridged_pairs } else { statistics::count_pairs };
    Ok(run_sized(py, size, |_| count(&labels, states))?.into_pyarray(py))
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
    let size = (triples.len() + moments.len() * moments.dim().0) * moments.dim().0;
    run_sized(py, size, |runtime| train::merge_states(runtime, moments, triples, floor, wanted))
}

/// The fields of [`ResidualPower`], one after another, added up over the patches in their order.
#[pyfunction]
pub fn residual_power(
    py: Python,
    patches: Vec<SitesIn>,
    labels: Vec<LabelsIn>,
) -> PyResult<[f64; 6]> {
    let size = values_in(&patches);
    let patches: Vec<_> = all_sites(&patches)?.into_iter().zip(all_labels(&labels)).collect();
    let measure = |&(sites, labels): &(Sites, ArrayView3<Label>)| ResidualPower::of(sites, labels);
    let parts: Vec<_> = run_sized(py, size, |_| patches.par_iter().map(measure).collect())?;
    let field =
        |part: &ResidualPower, at: usize| [part.pairs, part.inner, part.all][at / 2][at % 2];
    Ok(std::array::from_fn(|at| parts.iter().map(|part| field(part, at)).sum()))
}

#[pyfunction]
pub fn lagged_products(py: Python, patches: Vec<SitesIn>, lag: usize) -> PyResult<[f64; 2]> {
    let (size, patches) = (values_in(&patches), all_sites(&patches)?);
    let sums = |&sites: &Sites| train::residuals::lagged_products(sites, lag);
    let parts: Vec<_> =
        run_sized(py, size, |_| Ok(patches.par_iter().with_min_len(32).map(sums).collect()))?;
    Ok([0, 1].map(|at| parts.iter().map(|part| part[at]).sum()))
}

#[pyclass(frozen, module = "markovmesh._native")]
pub struct Dendrogram(train::Dendrogram);

#[pymethods]
impl Dendrogram {
    fn group(&self, wanted: usize) -> PyResult<(Vec<usize>, f64)> {
        self.0.group(wanted).map(|found| (found.classes, found.score)).map_err(raise)
    }
}

type Matrix<'py> = Bound<'py, PyArray2<f32>>;
type WindowIn<'py> = (SitesIn<'py>, [Option<SitesIn<'py>>; 3]);
type ViewIn<'py> = (Vec<WindowIn<'py>>, Option<Vec<SitesIn<'py>>>);
type ClusteringOut<'py> = (
    Matrix<'py>,
    Matrix<'py>,
    Vec<LabelsOut<'py>>,
    Bound<'py, PyArray3<f64>>,
    Dendrogram,
    Option<Dendrogram>,
);

fn window<'a>((own, next): &'a WindowIn) -> PyResult<(Sites<'a>, [Option<Sites<'a>>; 3])> {
    let [depth, rows, cols] = next.each_ref().map(|it| it.as_ref().map(sites).transpose());
    Ok((sites(own)?, [depth?, rows?, cols?]))
}

fn arrays<'a>(arrays: &'a [SitesIn]) -> Vec<ArrayView4<'a, f32>> {
    arrays.iter().map(|array| array.as_array()).collect()
}

/// The fields of each view's [`train::Clustering`]. `lags` has distances and a weight.
#[pyfunction]
pub fn cluster_views<'py>(
    py: Python<'py>,
    views: Vec<ViewIn>,
    heights: Vec<SitesIn>,
    lags: Vec<(Vec<usize>, f64)>,
    units: Vec<f32>,
    clusters: usize,
    potts_and_ridge: (f64, f64),
) -> PyResult<Vec<ClusteringOut<'py>>> {
    let (potts, ridge) = potts_and_ridge;
    let size = values_in(&heights) * views.len() * (clusters + lags.len());
    let lags = lags.into_iter().map(|(distances, weight)| Lags { distances, weight }).collect();
    let criterion =
        EdgeCriterion { heights: arrays(&heights), lags, units, clusters, potts, ridge };
    let views = views.iter().map(|(values, levelled)| {
        let values = values.iter().map(window).collect::<PyResult<_>>()?;
        Ok(View { values, levelled: levelled.as_deref().map(arrays) })
    });
    let views: Vec<View> = views.collect::<PyResult<_>>()?;
    let found: Vec<_> = run_sized(py, size, |runtime| {
        views.par_iter().with_max_len(1).map(|view| criterion.cluster(runtime, view)).collect()
    })?;
    let unpack = |it: train::Clustering| {
        let (whitening, centres) = (it.whitening.into_pyarray(py), it.centres.into_pyarray(py));
        let (clusters, adjacent) = (into_arrays(py, it.clusters), it.adjacent.into_pyarray(py));
        (whitening, centres, clusters, adjacent, Dendrogram(it.plain), it.levelled.map(Dendrogram))
    };
    Ok(found.into_iter().map(unpack).collect())
}

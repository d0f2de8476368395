//! The Markov mesh, plain and semi-Markov.

use markovmesh::Random;
use markovmesh::kernels::mesh::{
    self, DecodeOptions, Outlines, Sizes, TransitionEstimate, Transitions,
};
use markovmesh::kernels::train::statistics;
use markovmesh::ndarray::{Axis, arr2};
use numpy::{
    IntoPyArray, PyArray2, PyArray3, PyArrayDyn, PyReadonlyArray1, PyReadonlyArray2,
    PyReadonlyArray3, ToPyArray,
};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::base::{
    DecodingOut, LabelsIn, LabelsOut, ScoresIn, SitesIn, WindowsIn, all_labels, all_sites, raise,
    run, unpack, windowed,
};
use crate::emissions::Emissions;

type CountsOut<'py> = Bound<'py, PyArray3<f64>>;
/// Means and variances as `[state, axis]`, and the outlier fraction.
type SizesIn<'py> = (PyReadonlyArray2<'py, f64>, PyReadonlyArray2<'py, f64>, f64);
type SizesOut<'py> = (Bound<'py, PyArray2<f64>>, Bound<'py, PyArray2<f64>>);

fn to_sizes((means, variances, outlier_fraction): &SizesIn) -> markovmesh::Result<Sizes> {
    Sizes::new(means.as_array(), variances.as_array(), *outlier_fraction)
}

fn from_sizes<'py>(py: Python<'py>, sizes: &Sizes) -> SizesOut<'py> {
    (sizes.means().to_pyarray(py), sizes.variances().to_pyarray(py))
}

#[pyclass(frozen, module = "markovmesh._native")]
pub struct Mesh(pub Transitions);

#[pymethods]
impl Mesh {
    #[new]
    #[pyo3(signature = (log_transitions, log_start, log_first_row, log_first_col, sizes=None))]
    fn new(
        log_transitions: PyReadonlyArray3<f64>,
        log_start: PyReadonlyArray1<f64>,
        log_first_row: PyReadonlyArray2<f64>,
        log_first_col: PyReadonlyArray2<f64>,
        sizes: Option<SizesIn>,
    ) -> PyResult<Self> {
        let (row, col) = (log_first_row.as_array(), log_first_col.as_array());
        Transitions::new(log_transitions.as_array(), log_start.as_array(), row, col)
            .and_then(|plain| match &sizes {
                Some(sizes) => plain.with_sizes(to_sizes(sizes)?),
                None => Ok(plain),
            })
            .map(Self)
            .map_err(raise)
    }

    fn viterbi<'py>(&self, py: Python<'py>, log_emissions: ScoresIn) -> PyResult<DecodingOut<'py>> {
        let decoding = match &log_emissions {
            ScoresIn::Single(scores) => {
                let scores = scores.as_array().remove_axis(Axis(0));
                run(py, |runtime| mesh::viterbi(runtime, scores, &self.0))
            }
            ScoresIn::Double(scores) => {
                let scores = scores.as_array().remove_axis(Axis(0));
                run(py, |runtime| mesh::viterbi(runtime, scores, &self.0))
            }
        };
        Ok(unpack(py, decoding?))
    }

    #[pyo3(signature = (emissions, images, windows=None, *, tiled=false, refine=false, ambiguity=false))]
    fn decode<'py>(
        &self,
        emissions: &Bound<'py, Emissions>,
        images: Vec<SitesIn>,
        windows: WindowsIn,
        tiled: bool,
        refine: bool,
        ambiguity: bool,
    ) -> PyResult<Vec<DecodingOut<'py>>> {
        let (py, emissions) = (emissions.py(), &emissions.get().0);
        let (images, options) =
            (windowed(&images, windows)?, DecodeOptions { tiled, refine, ambiguity });
        let decodings =
            run(py, |runtime| mesh::decode(runtime, emissions, &self.0, &images, options))?;
        Ok(decodings.into_iter().map(|decoding| unpack(py, decoding)).collect())
    }

    /// Decodes patches, and returns their moments, triples, sizes and log-probability.
    #[pyo3(signature = (emissions, images, *, tiled, refine))]
    fn viterbi_statistics<'py>(
        &self,
        emissions: &Bound<'py, Emissions>,
        images: Vec<SitesIn>,
        tiled: bool,
        refine: bool,
    ) -> PyResult<(CountsOut<'py>, CountsOut<'py>, Option<SizesOut<'py>>, f64)> {
        let (py, emissions) = (emissions.py(), &emissions.get().0);
        let (images, options) =
            (all_sites(&images)?, DecodeOptions { tiled, refine, ambiguity: false });
        let sums = run(py, |runtime| {
            statistics::viterbi_statistics(runtime, emissions, &self.0, &images, options)
        })?;
        let sizes = sums.sizes.map(|sizes| from_sizes(py, &sizes));
        Ok((sums.moments.into_pyarray(py), sums.triples.into_pyarray(py), sizes, sums.log_prob))
    }

    fn sample<'py>(
        &self,
        py: Python<'py>,
        shape: [usize; 2],
        seed: u64,
    ) -> PyResult<LabelsOut<'py>> {
        Ok(run(py, |runtime| mesh::sample(runtime, &self.0, shape, Random::new(seed)))?
            .into_pyarray(py))
    }
}

#[pyfunction]
pub fn count_triples<'py>(
    py: Python<'py>,
    labels: Vec<LabelsIn>,
    states: usize,
) -> PyResult<CountsOut<'py>> {
    let labels = all_labels(&labels);
    Ok(run(py, |_| mesh::count_triples(&labels, states))?.into_pyarray(py))
}

#[pyfunction]
pub fn measure_sizes<'py>(
    py: Python<'py>,
    labels: Vec<LabelsIn>,
    states: usize,
) -> PyResult<SizesOut<'py>> {
    let labels = all_labels(&labels);
    Ok(from_sizes(py, &run(py, |_| Sizes::measure(&labels, states))?))
}

/// The log of the probability that a state's region grows, at sizes from 1 to `len`.
#[pyfunction]
pub fn log_stay(mean: f64, variance: f64, outlier_fraction: f64, len: usize) -> PyResult<Vec<f64>> {
    let (means, variances) = (arr2(&[[mean; 2]]), arr2(&[[variance; 2]]));
    let sizes = Sizes::new(means.view(), variances.view(), outlier_fraction).map_err(raise)?;
    Ok(sizes.log_stay(0, 0).take(len).collect())
}

/// The table, the first row's and the first column's, the pairs' frequencies and the priors.
#[pyfunction]
pub fn estimate_mesh_transitions<'py>(
    triples: PyReadonlyArray3<'py, f64>,
) -> PyResult<[Bound<'py, PyArrayDyn<f64>>; 5]> {
    let TransitionEstimate { table, first_row, first_col, pair_frequencies, priors } =
        TransitionEstimate::new(triples.as_array()).map_err(raise)?;
    let arrays = [
        table.into_dyn(),
        first_row.into_dyn(),
        first_col.into_dyn(),
        pair_frequencies.into_dyn(),
        priors.into_dyn(),
    ];
    Ok(arrays.map(|array| array.into_pyarray(triples.py())))
}

type Table<'py> = PyReadonlyArray3<'py, f64>;
type PerAxis<'py> = PyReadonlyArray2<'py, f64>;

/// The fields of [`Outlines`], in order.
#[pyfunction]
pub fn fit_outlines<'py>(
    py: Python<'py>,
    labels: Vec<LabelsIn>,
    states: usize,
) -> PyResult<Bound<'py, PyTuple>> {
    let labels = all_labels(&labels);
    let Outlines { factors, births, means, limits, shares } =
        run(py, |runtime| Outlines::fit(runtime, &labels, states))?;
    let [factors, births] = [factors, births].map(|array| array.into_pyarray(py));
    let [means, limits] = [means, limits].map(|array| array.into_pyarray(py));
    (factors, births, means, limits, shares.into_pyarray(py)).into_pyobject(py)
}

#[pyfunction]
pub fn sample_outlines<'py>(
    py: Python<'py>,
    outlines: (Table, Table, PerAxis, PerAxis, PyReadonlyArray1<f64>),
    shape: [usize; 2],
    seed: u64,
) -> PyResult<LabelsOut<'py>> {
    let (factors, births, means, limits, shares) = outlines;
    let [factors, births] = [factors, births].map(|array| array.as_array().to_owned());
    let [means, limits] = [means, limits].map(|a| a.as_array().to_owned());
    let shares = shares.as_array().to_owned();
    let outlines = Outlines { factors, births, means, limits, shares };
    Ok(run(py, |runtime| outlines.sample(runtime, shape, Random::new(seed)))?.into_pyarray(py))
}

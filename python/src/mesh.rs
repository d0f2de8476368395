//! The Markov mesh, plain and semi-Markov.

use markovmesh::kernels::mesh::{self, Outlines, Sizes, Transitions};
use markovmesh::ndarray::{Axis, arr2};
use markovmesh::{MeshTables, Random};
use numpy::{
    IntoPyArray, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
    ToPyArray,
};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::base::{
    DecodingOut, LabelsIn, LabelsOut, ScoresIn, all_labels, raise, run, run_sized, unpack,
    values_in,
};

type CountsOut<'py> = Bound<'py, PyArray3<f64>>;
/// Means and variances, as `[state, axis]`.
type SizesOut<'py> = (Bound<'py, PyArray2<f64>>, Bound<'py, PyArray2<f64>>);

pub fn from_sizes<'py>(py: Python<'py>, sizes: &Sizes) -> SizesOut<'py> {
    (sizes.means().to_pyarray(py), sizes.variances().to_pyarray(py))
}

/// The fields, in order.
pub fn from_tables<'py>(py: Python<'py>, tables: &MeshTables) -> PyResult<Bound<'py, PyTuple>> {
    let MeshTables { table, start, first_row, first_col, pair_frequencies, shares } = tables;
    let [row, col, pairs] = [first_row, first_col, pair_frequencies].map(|it| it.to_pyarray(py));
    (table.to_pyarray(py), start.to_pyarray(py), row, col, pairs, shares.to_pyarray(py))
        .into_pyobject(py)
}

#[pyfunction]
pub fn mesh_viterbi<'py>(
    log_emissions: ScoresIn,
    log_transitions: PyReadonlyArray3<'py, f64>,
    log_start: PyReadonlyArray1<f64>,
    log_first_row: PyReadonlyArray2<f64>,
    log_first_col: PyReadonlyArray2<f64>,
) -> PyResult<DecodingOut<'py>> {
    let (py, row, col) = (log_transitions.py(), log_first_row.as_array(), log_first_col.as_array());
    let table = Transitions::new(log_transitions.as_array(), log_start.as_array(), row, col)
        .map_err(raise)?;
    let decoding = match &log_emissions {
        ScoresIn::Single(scores) => {
            let scores = scores.as_array().remove_axis(Axis(0));
            run(py, |runtime| mesh::viterbi(runtime, scores, &table))
        }
        ScoresIn::Double(scores) => {
            let scores = scores.as_array().remove_axis(Axis(0));
            run(py, |runtime| mesh::viterbi(runtime, scores, &table))
        }
    };
    Ok(unpack(py, decoding?))
}

#[pyfunction]
pub fn count_triples<'py>(
    py: Python<'py>,
    labels: Vec<LabelsIn>,
    states: usize,
) -> PyResult<CountsOut<'py>> {
    let (size, labels) = (values_in(&labels), all_labels(&labels));
    Ok(run_sized(py, size, |_| mesh::count_triples(&labels, states))?.into_pyarray(py))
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

#[pyfunction]
pub fn estimate_mesh_transitions<'py>(
    triples: PyReadonlyArray3<'py, f64>,
) -> PyResult<Bound<'py, PyTuple>> {
    from_tables(triples.py(), &MeshTables::counted(triples.as_array()).map_err(raise)?)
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

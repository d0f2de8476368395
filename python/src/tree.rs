//! Exact inference on one given tree.

use markovmesh::kernels::tree::Tree;
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray3};
use pyo3::prelude::*;

use crate::base::{LabelsOut, ScoresIn, SitesOut, run};

/// The arguments of [`Tree::new`].
type TreeIn<'py> =
    (PyReadonlyArray3<'py, f64>, PyReadonlyArray1<'py, f64>, PyReadonlyArray3<'py, u8>);

/// Calls a method of the tree with scores of either precision.
macro_rules! solve {
    ($py:expr, $tree:expr, $scores:expr, $method:ident) => {{
        let (tables, start, parents) = ($tree.0.as_array(), $tree.1.as_array(), $tree.2.as_array());
        match &$scores {
            ScoresIn::Single(scores) => {
                let scores = scores.as_array();
                run($py, |runtime| Tree::new(tables, start, parents)?.$method(runtime, scores))
            }
            ScoresIn::Double(scores) => {
                let scores = scores.as_array();
                run($py, |runtime| Tree::new(tables, start, parents)?.$method(runtime, scores))
            }
        }
    }};
}

#[pyfunction]
pub fn tree_viterbi<'py>(
    py: Python<'py>,
    log_emissions: ScoresIn,
    tree: TreeIn,
) -> PyResult<(LabelsOut<'py>, f64)> {
    let (labels, log_prob) = solve!(py, tree, log_emissions, viterbi)?;
    Ok((labels.into_pyarray(py), log_prob))
}

#[pyfunction]
pub fn tree_posteriors<'py>(
    py: Python<'py>,
    log_emissions: ScoresIn,
    tree: TreeIn,
) -> PyResult<(SitesOut<'py>, f64)> {
    let (probabilities, log_likelihood) = solve!(py, tree, log_emissions, posteriors)?;
    Ok((probabilities.into_pyarray(py), log_likelihood))
}

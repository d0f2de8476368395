//! The sampler of the semi-Markov mesh.

use markovmesh::Random;
use markovmesh::mesh::Outlines;
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arrays::{LabelsIn, LabelsOut, all_labels};
use crate::threads::run;

type Table<'py> = PyReadonlyArray3<'py, f64>;
type PerAxis<'py> = PyReadonlyArray2<'py, f64>;

/// The fields of [`Outlines`], in order.
#[pyfunction]
fn fit_outlines<'py>(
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
fn sample_outlines<'py>(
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

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fit_outlines, module)?)?;
    module.add_function(wrap_pyfunction!(sample_outlines, module)?)
}

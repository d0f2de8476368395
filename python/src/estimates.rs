//! The steps of training that turn sums and residuals into parameters.

use markovmesh::emissions::Estimate;
use markovmesh::mesh::Frequencies;
use markovmesh::ndarray::ArrayView3;
use markovmesh::residuals::{self, Power};
use markovmesh::shading::{self, Shaded, Witnesses};
use markovmesh::{Label, Sites, mesh};
use numpy::{
    IntoPyArray, PyArray2, PyArray3, PyArray4, PyArrayDyn, PyReadonlyArray1, PyReadonlyArray2,
    PyReadonlyArray3, PyReadonlyArray4,
};
use pyo3::prelude::*;
use rayon::prelude::*;

use crate::arrays::{LabelsIn, SitesIn, all_labels, all_sites};
use crate::threads::{raise, run};

/// Weights, means and covariances.
type GaussiansOut<'py> =
    (Bound<'py, PyArray2<f64>>, Bound<'py, PyArray3<f64>>, Bound<'py, PyArray4<f64>>);

#[pyfunction]
fn estimate_gaussians<'py>(
    py: Python<'py>,
    moments: PyReadonlyArray3<f64>,
    means: PyReadonlyArray3<f64>,
    covariances: PyReadonlyArray4<f64>,
    floor: PyReadonlyArray1<f64>,
    pooled: bool,
) -> PyResult<GaussiansOut<'py>> {
    let Estimate { weights, means, covariances } = Estimate::new(
        moments.as_array(),
        means.as_array(),
        covariances.as_array(),
        floor.as_array(),
        pooled,
    )
    .map_err(raise)?;
    Ok((weights.into_pyarray(py), means.into_pyarray(py), covariances.into_pyarray(py)))
}

/// The table, the first row's and the first column's, the contexts and the shares.
#[pyfunction]
fn mesh_frequencies<'py>(
    triples: PyReadonlyArray3<'py, f64>,
) -> PyResult<[Bound<'py, PyArrayDyn<f64>>; 5]> {
    let Frequencies { table, first_row, first_col, contexts, shares } =
        Frequencies::new(triples.as_array()).map_err(raise)?;
    let arrays = [
        table.into_dyn(),
        first_row.into_dyn(),
        first_col.into_dyn(),
        contexts.into_dyn(),
        shares.into_dyn(),
    ];
    Ok(arrays.map(|array| array.into_pyarray(triples.py())))
}

#[pyfunction]
fn merge_states(
    py: Python,
    moments: PyReadonlyArray3<f64>,
    triples: PyReadonlyArray3<f64>,
    floor: PyReadonlyArray1<f64>,
    wanted: usize,
) -> PyResult<Vec<usize>> {
    let (moments, triples, floor) = (moments.as_array(), triples.as_array(), floor.as_array());
    run(py, |runtime| mesh::merge_states(runtime, moments, triples, floor, wanted))
}

/// Means, loadings and covariances.
type ShadedIn<'py> =
    (PyReadonlyArray2<'py, f64>, PyReadonlyArray2<'py, f64>, PyReadonlyArray3<'py, f64>);

fn shaded<'a>((means, loadings, covariances): &'a ShadedIn) -> Shaded<'a> {
    Shaded {
        means: means.as_array(),
        loadings: loadings.as_array(),
        covariances: covariances.as_array(),
    }
}

#[pyfunction]
fn field_pulls<'py>(
    gaussians: ShadedIn,
    values: PyReadonlyArray2<'py, f32>,
    posteriors: PyReadonlyArray2<f32>,
    field: Option<PyReadonlyArray1<f32>>,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let field = field.as_ref().map(|field| field.as_array());
    let sites = Witnesses { values: values.as_array(), posteriors: posteriors.as_array(), field };
    Ok(shaded(&gaussians).pulls(sites).map_err(raise)?.into_pyarray(values.py()))
}

#[pyfunction]
fn reload<'py>(
    gaussians: ShadedIn,
    moments: PyReadonlyArray3<'py, f64>,
) -> PyResult<[Bound<'py, PyArray2<f64>>; 2]> {
    let arrays = shaded(&gaussians).reloaded(moments.as_array()).map_err(raise)?;
    Ok(arrays.map(|array| array.into_pyarray(moments.py())))
}

#[pyfunction]
fn fit_fields<'py>(
    terms: PyReadonlyArray2<'py, f64>,
    images: PyReadonlyArray1<u32>,
    cells: PyReadonlyArray1<u32>,
    pulls: PyReadonlyArray2<f32>,
    stiffness: PyReadonlyArray1<f64>,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (images, cells, stiffness) = (images.as_slice()?, cells.as_slice()?, stiffness.as_slice()?);
    let fields = shading::fit_fields(terms.as_array(), images, cells, pulls.as_array(), stiffness);
    Ok(fields.map_err(raise)?.into_pyarray(terms.py()))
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
fn sign_agreement(py: Python, patches: Vec<SitesIn>, labels: Vec<LabelsIn>) -> PyResult<[f64; 2]> {
    sum_over(py, &patches, &labels, residuals::agreement)
}

/// The fields of [`Power`], one after another.
#[pyfunction]
fn residual_power(py: Python, patches: Vec<SitesIn>, labels: Vec<LabelsIn>) -> PyResult<[f64; 6]> {
    sum_over(py, &patches, &labels, |sites, labels| {
        let Power { pairs, inner, all } = Power::of(sites, labels)?;
        Ok([pairs[0], pairs[1], inner[0], inner[1], all[0], all[1]])
    })
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(estimate_gaussians, module)?)?;
    module.add_function(wrap_pyfunction!(mesh_frequencies, module)?)?;
    module.add_function(wrap_pyfunction!(merge_states, module)?)?;
    module.add_function(wrap_pyfunction!(field_pulls, module)?)?;
    module.add_function(wrap_pyfunction!(reload, module)?)?;
    module.add_function(wrap_pyfunction!(fit_fields, module)?)?;
    module.add_function(wrap_pyfunction!(sign_agreement, module)?)?;
    module.add_function(wrap_pyfunction!(residual_power, module)?)
}

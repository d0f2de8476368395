//! The two models, and the patches that they are fitted to.

use std::sync::Arc;

use markovmesh::kernels::mesh::Sizes;
use markovmesh::kernels::tree::{EnsembleInput, Expectation, MeanFieldCrf, Prediction};
use markovmesh::ndarray::Array2;
use markovmesh::{DecodeOptions, MeshTables, Random, Shape, TreePrior};
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2,
    PyReadonlyArray3, ToPyArray,
};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::base::{
    DecodingOut, LabelsOut, SitesIn, SitesOut, WindowsIn, all_sites, into_arrays, owned, raise,
    run, run_sized, unpack, values_in, windowed,
};
use crate::emissions::{BiasFieldFitter, Emissions, pass_size};
use crate::mesh::{from_sizes, from_tables};

type Sums<'py> = Bound<'py, PyArray3<f64>>;
type Vector<'py> = PyReadonlyArray1<'py, f64>;
type Matrix<'py> = PyReadonlyArray2<'py, f64>;

#[pyclass(frozen, module = "markovmesh._native")]
pub struct TrainingSet {
    set: markovmesh::TrainingSet,
    values: usize,
}

#[pymethods]
impl TrainingSet {
    #[new]
    #[pyo3(signature = (patches, floor, fitter=None, *, bridge_gaps=false))]
    fn new(
        patches: Vec<SitesIn>,
        floor: Vector,
        fitter: Option<&BiasFieldFitter>,
        bridge_gaps: bool,
    ) -> PyResult<Self> {
        let mut set =
            markovmesh::TrainingSet::new(&all_sites(&patches)?, floor.as_array()).map_err(raise)?;
        if let Some(fitter) = fitter {
            set = set.with_bias_fields(fitter.0.clone());
        }
        let set = if bridge_gaps { set.with_bridged_gaps() } else { set };
        Ok(Self { set, values: values_in(&patches) })
    }
}

fn inputs<'a>(
    images: &'a [SitesIn],
    windows: WindowsIn,
    cuts: &'a Option<Vec<SitesIn>>,
) -> PyResult<Vec<EnsembleInput<'a>>> {
    let mut cuts = all_sites(cuts.as_deref().unwrap_or_default())?.into_iter();
    let input = |(sites, window)| EnsembleInput { sites, cuts: cuts.next(), window };
    Ok(windowed(images, windows)?.into_iter().map(input).collect())
}

#[pyclass(frozen, module = "markovmesh._native")]
pub struct TreeHmm(markovmesh::TreeHmm);

impl TreeHmm {
    fn size(&self, values: usize) -> usize {
        pass_size(self.0.emissions(), values).saturating_mul(self.0.trees())
    }
}

#[pymethods]
impl TreeHmm {
    #[new]
    fn new(
        emissions: &Emissions,
        tables: PyReadonlyArray3<f64>,
        shares: Vector,
        emission_weight: f64,
        trees: usize,
        seed: u64,
    ) -> PyResult<Self> {
        let prior = TreePrior { tables: owned(&tables), shares: owned(&shares), emission_weight };
        let model = markovmesh::TreeHmm::new(emissions.0.clone(), prior).map_err(raise)?;
        Ok(Self(model.with_trees(trees, Random::new(seed))))
    }

    fn with_margin(&self, margin: usize) -> Self {
        Self(self.0.clone().with_margin(margin))
    }

    fn with_crf(&self, weights: PyReadonlyArray1<f32>, is_volume: bool) -> PyResult<Self> {
        let crf = MeanFieldCrf::new(&weights.as_array().to_vec(), is_volume).map_err(raise)?;
        Ok(Self(self.0.clone().with_crf(crf)))
    }

    fn with_bias_fields(&self, fields: Matrix, quadratic: bool) -> Self {
        Self(self.0.clone().with_bias_fields(owned(&fields), quadratic))
    }

    /// The emissions, the tables, the shares and any bias fields.
    fn parts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let (prior, fields) = (self.0.prior(), self.0.bias_fields().map(|it| it.to_pyarray(py)));
        let emissions = Emissions(self.0.emissions().clone());
        (emissions, prior.tables.to_pyarray(py), prior.shares.to_pyarray(py), fields)
            .into_pyobject(py)
    }

    #[pyo3(signature = (images, *, ambiguity=false))]
    fn decode<'py>(
        &self,
        py: Python<'py>,
        images: Vec<SitesIn>,
        ambiguity: bool,
    ) -> PyResult<Vec<DecodingOut<'py>>> {
        let images = all_sites(&images)?;
        let decodings = run(py, |runtime| self.0.decode(runtime, &images, ambiguity))?;
        Ok(decodings.into_iter().map(|decoding| unpack(py, decoding)).collect())
    }

    #[pyo3(signature = (images, windows=None, *, cuts=None, probabilities=false))]
    fn predict<'py>(
        &self,
        py: Python<'py>,
        images: Vec<SitesIn>,
        windows: WindowsIn,
        cuts: Option<Vec<SitesIn>>,
        probabilities: bool,
    ) -> PyResult<Vec<(LabelsOut<'py>, Option<SitesOut<'py>>)>> {
        let inputs = inputs(&images, windows, &cuts)?;
        let predictions = run_sized(py, self.size(values_in(&images)), |runtime| {
            self.0.predict(runtime, &inputs, probabilities)
        })?;
        let unpack = |Prediction { labels, probabilities }| {
            (labels.into_pyarray(py), probabilities.map(|it| it.into_pyarray(py)))
        };
        Ok(predictions.into_iter().map(unpack).collect())
    }

    fn sample<'py>(&self, py: Python<'py>, shape: Shape, seed: u64) -> PyResult<LabelsOut<'py>> {
        Ok(run(py, |runtime| self.0.sample(runtime, shape, Random::new(seed)))?.into_pyarray(py))
    }

    #[pyo3(signature = (patches, targets, *, cuts=None, potts_offset=0.0))]
    fn fit_crf<'py>(
        &self,
        py: Python<'py>,
        patches: Vec<SitesIn>,
        targets: Vec<SitesIn>,
        cuts: Option<Vec<SitesIn>>,
        potts_offset: f32,
    ) -> PyResult<Bound<'py, PyArray1<f32>>> {
        let size = self.size(values_in(&patches));
        let (patches, targets) = (inputs(&patches, None, &cuts)?, all_sites(&targets)?);
        let crf = run_sized(py, size, |runtime| {
            self.0.fit_crf(runtime, &patches, &targets)?.with_potts_offset(potts_offset)
        })?;
        Ok(PyArray1::from_slice(py, crf.weights()))
    }

    #[pyo3(signature = (patches, *, cuts=None, posteriors=false, bridge_gaps=false))]
    fn e_step<'py>(
        &self,
        py: Python<'py>,
        patches: Vec<SitesIn>,
        cuts: Option<Vec<SitesIn>>,
        posteriors: bool,
        bridge_gaps: bool,
    ) -> PyResult<(Sums<'py>, Sums<'py>, f64, Vec<SitesOut<'py>>)> {
        let (size, patches) = (self.size(values_in(&patches)), inputs(&patches, None, &cuts)?);
        let Expectation { statistics, posteriors } = run_sized(py, size, |runtime| {
            self.0.e_step(runtime, &patches, posteriors, bridge_gaps)
        })?;
        let (moments, pairs) =
            (statistics.moments.into_pyarray(py), statistics.pairs.into_pyarray(py));
        Ok((moments, pairs, statistics.log_likelihood, into_arrays(py, posteriors)))
    }

    /// The log-likelihood, and if asked for the posteriors of all the patches as `[site, state]`.
    #[pyo3(signature = (set, *, posteriors=false))]
    fn expectation<'py>(
        &self,
        py: Python<'py>,
        set: &TrainingSet,
        posteriors: bool,
    ) -> PyResult<(f64, Bound<'py, PyArray2<f32>>)> {
        let found = run_sized(py, self.size(set.values), |runtime| {
            self.0.expectation(runtime, &set.set, posteriors)
        })?;
        let parts: Vec<_> = found.posteriors.iter().filter_map(|part| part.as_slice()).collect();
        let (values, states) = (parts.concat(), self.0.emissions().states());
        let joined = Array2::from_shape_vec([values.len() / states, states], values);
        Ok((found.statistics.log_likelihood, joined.expect("whole rows").into_pyarray(py)))
    }

    fn em_step(&self, py: Python, set: &TrainingSet) -> PyResult<(Self, f64)> {
        run_sized(py, self.size(set.values), |runtime| self.0.em_step(runtime, &set.set))
            .map(|(next, score)| (Self(next), score))
    }

    fn is_within(&self, tol: f64, old: &Self) -> bool {
        self.0.is_within(tol, &old.0)
    }
}

/// The tables and the shares.
#[pyfunction]
pub fn estimate_tree_transitions<'py>(
    pairs: PyReadonlyArray3<'py, f64>,
    sizes: Option<Vector>,
) -> PyResult<(Sums<'py>, Bound<'py, PyArray1<f64>>)> {
    let sizes = sizes.as_ref().map(|sizes| sizes.as_array());
    let prior = TreePrior::counted(pairs.as_array(), sizes).map_err(raise)?;
    Ok((prior.tables.into_pyarray(pairs.py()), prior.shares.into_pyarray(pairs.py())))
}

#[pyclass(frozen, module = "markovmesh._native")]
pub struct MeshPrior(Arc<markovmesh::MeshPrior>);

#[pymethods]
impl MeshPrior {
    /// Takes the fields of [`MeshTables`], and the arguments of [`Sizes::new`].
    #[new]
    fn new(
        tables: (PyReadonlyArray3<f64>, Vector, Matrix, Matrix, Matrix, Vector),
        sizes: Option<(Matrix, Matrix, f64)>,
    ) -> PyResult<Self> {
        let tables = MeshTables {
            table: owned(&tables.0),
            start: owned(&tables.1),
            first_row: owned(&tables.2),
            first_col: owned(&tables.3),
            pair_frequencies: owned(&tables.4),
            shares: owned(&tables.5),
        };
        let sizes = sizes.map(|(means, variances, outlier_fraction)| {
            Sizes::new(means.as_array(), variances.as_array(), outlier_fraction)
        });
        let prior = sizes.transpose().and_then(|sizes| markovmesh::MeshPrior::new(tables, sizes));
        Ok(Self(prior.map_err(raise)?.into()))
    }

    fn sample<'py>(
        &self,
        py: Python<'py>,
        shape: [usize; 2],
        seed: u64,
    ) -> PyResult<LabelsOut<'py>> {
        Ok(run(py, |runtime| self.0.sample(runtime, shape, Random::new(seed)))?.into_pyarray(py))
    }
}

#[pyclass(frozen, module = "markovmesh._native")]
pub struct MeshHmm(markovmesh::MeshHmm);

#[pymethods]
impl MeshHmm {
    #[new]
    fn new(emissions: &Emissions, prior: &MeshPrior) -> PyResult<Self> {
        markovmesh::MeshHmm::new(emissions.0.clone(), prior.0.clone()).map(Self).map_err(raise)
    }

    /// The emissions, the tables and any sizes.
    fn parts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let (prior, emissions) = (self.0.prior(), Emissions(self.0.emissions().clone()));
        let sizes = prior.sizes().map(|sizes| from_sizes(py, sizes));
        (emissions, from_tables(py, prior.tables())?, sizes).into_pyobject(py)
    }

    #[pyo3(signature = (images, windows=None, *, tiled=false, refine=false, ambiguity=false))]
    fn decode<'py>(
        &self,
        py: Python<'py>,
        images: Vec<SitesIn>,
        windows: WindowsIn,
        tiled: bool,
        refine: bool,
        ambiguity: bool,
    ) -> PyResult<Vec<DecodingOut<'py>>> {
        let size = pass_size(self.0.emissions(), values_in(&images));
        let (images, options) =
            (windowed(&images, windows)?, DecodeOptions { tiled, refine, ambiguity });
        let decodings = run_sized(py, size, |runtime| self.0.decode(runtime, &images, options))?;
        Ok(decodings.into_iter().map(|decoding| unpack(py, decoding)).collect())
    }

    /// The moments, the triples and the log-probability.
    #[pyo3(signature = (set, *, tiled, refine))]
    fn e_step<'py>(
        &self,
        py: Python<'py>,
        set: &TrainingSet,
        tiled: bool,
        refine: bool,
    ) -> PyResult<(Sums<'py>, Sums<'py>, f64)> {
        let options = DecodeOptions { tiled, refine, ambiguity: false };
        let sums = run_sized(py, pass_size(self.0.emissions(), set.values), |runtime| {
            self.0.e_step(runtime, &set.set, options)
        })?;
        Ok((sums.moments.into_pyarray(py), sums.triples.into_pyarray(py), sums.log_prob))
    }

    #[pyo3(signature = (set, *, tiled, refine))]
    fn em_step(
        &self,
        py: Python,
        set: &TrainingSet,
        tiled: bool,
        refine: bool,
    ) -> PyResult<(Self, f64)> {
        let options = DecodeOptions { tiled, refine, ambiguity: false };
        let (next, score) = run_sized(py, pass_size(self.0.emissions(), set.values), |runtime| {
            self.0.em_step(runtime, &set.set, options)
        })?;
        Ok((Self(next), score))
    }

    fn is_within(&self, tol: f64, old: &Self) -> bool {
        self.0.is_within(tol, &old.0)
    }
}

//! Dependency trees, one at a time and averaged.

use markovmesh::kernels::tree::{self, EnsembleInput};
use markovmesh::ndarray::{Array1, Array3};
use markovmesh::{Random, Runtime, Shape};
use numpy::{IntoPyArray, PyArray1, PyArray3, PyReadonlyArray1, PyReadonlyArray3};
use pyo3::prelude::*;
use rayon::prelude::*;

use crate::base::{
    DecodingOut, LabelsOut, ScoresIn, SitesIn, SitesOut, WindowsIn, all_sites, into_arrays, raise,
    run, unpack, windowed,
};
use crate::emissions::Emissions;

/// Tables for single trees, which are given or drawn from a seed.
#[pyclass(frozen, module = "markovmesh._native")]
pub struct Tree {
    log_transitions: Array3<f64>,
    log_start: Array1<f64>,
}

impl Tree {
    fn on(&self, parents: markovmesh::ndarray::ArrayView3<u8>) -> markovmesh::Result<tree::Tree> {
        tree::Tree::new(self.log_transitions.view(), self.log_start.view(), parents)
    }

    fn drawn(&self, shape: Shape, random: Random) -> markovmesh::Result<tree::Tree> {
        self.on(tree::random_parents(shape, random)?.view())
    }
}

/// Calls a method of the tree on `$parents` with scores of either precision.
macro_rules! solve {
    ($py:expr, $tables:expr, $parents:expr, $scores:expr, $method:ident) => {{
        let parents = $parents.as_array();
        match &$scores {
            ScoresIn::Single(scores) => {
                let scores = scores.as_array();
                run($py, |runtime| $tables.on(parents)?.$method(runtime, scores))
            }
            ScoresIn::Double(scores) => {
                let scores = scores.as_array();
                run($py, |runtime| $tables.on(parents)?.$method(runtime, scores))
            }
        }
    }};
}

#[pymethods]
impl Tree {
    #[new]
    fn new(log_transitions: PyReadonlyArray3<f64>, log_start: PyReadonlyArray1<f64>) -> Self {
        Self {
            log_transitions: log_transitions.as_array().to_owned(),
            log_start: log_start.as_array().to_owned(),
        }
    }

    fn viterbi<'py>(
        &self,
        py: Python<'py>,
        log_emissions: ScoresIn,
        parents: PyReadonlyArray3<u8>,
    ) -> PyResult<(LabelsOut<'py>, f64)> {
        let (labels, log_prob) = solve!(py, self, parents, log_emissions, viterbi)?;
        Ok((labels.into_pyarray(py), log_prob))
    }

    fn posteriors<'py>(
        &self,
        py: Python<'py>,
        log_emissions: ScoresIn,
        parents: PyReadonlyArray3<u8>,
    ) -> PyResult<(SitesOut<'py>, f64)> {
        let (probabilities, log_likelihood) = solve!(py, self, parents, log_emissions, posteriors)?;
        Ok((probabilities.into_pyarray(py), log_likelihood))
    }

    /// Decodes each image on a tree of its own.
    #[pyo3(signature = (emissions, images, seed, *, ambiguity=false))]
    fn decode<'py>(
        &self,
        emissions: &Bound<'py, Emissions>,
        images: Vec<SitesIn>,
        seed: u64,
        ambiguity: bool,
    ) -> PyResult<Vec<DecodingOut<'py>>> {
        let (py, emissions, images) = (emissions.py(), &emissions.get().0, all_sites(&images)?);
        let decode = |runtime: &Runtime, index: usize| {
            let tree = self.drawn(images[index].whole().shape, Random::new(seed).branch(index))?;
            tree.decode(runtime, emissions, images[index], ambiguity)
        };
        let decodings: Vec<_> = run(py, |runtime| {
            (0..images.len()).into_par_iter().map(|i| decode(runtime, i)).collect()
        })?;
        Ok(decodings.into_iter().map(|decoding| unpack(py, decoding)).collect())
    }

    /// Draws states on the tree that `decode` uses for its first image.
    fn sample<'py>(
        &self,
        py: Python<'py>,
        shape: Shape,
        tree_seed: u64,
        seed: u64,
    ) -> PyResult<LabelsOut<'py>> {
        let labels = run(py, |runtime| {
            self.drawn(shape, Random::new(tree_seed).branch(0))?.sample(runtime, Random::new(seed))
        })?;
        Ok(labels.into_pyarray(py))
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

type Sums<'py> = Bound<'py, PyArray3<f64>>;

#[pyclass(frozen, module = "markovmesh._native")]
pub struct TreeEnsemble {
    ensemble: tree::TreeEnsemble,
    trees: usize,
    random: Random,
}

#[pymethods]
impl TreeEnsemble {
    #[new]
    fn new(
        log_transitions: PyReadonlyArray3<f64>,
        log_start: PyReadonlyArray1<f64>,
        weight: f64,
        trees: usize,
        seed: u64,
    ) -> PyResult<Self> {
        let ensemble =
            tree::TreeEnsemble::new(log_transitions.as_array(), log_start.as_array(), weight);
        Ok(Self { ensemble: ensemble.map_err(raise)?, trees, random: Random::new(seed) })
    }

    fn with_crf(&self, weights: PyReadonlyArray1<f32>, is_volume: bool) -> PyResult<Self> {
        let crf =
            tree::MeanFieldCrf::new(&weights.as_array().to_vec(), is_volume).map_err(raise)?;
        Ok(Self { ensemble: self.ensemble.clone().with_crf(crf), ..*self })
    }

    #[pyo3(signature = (emissions, patches, targets, *, cuts=None, potts_offset=0.0))]
    fn fit_crf<'py>(
        &self,
        emissions: &Bound<'py, Emissions>,
        patches: Vec<SitesIn>,
        targets: Vec<SitesIn>,
        cuts: Option<Vec<SitesIn>>,
        potts_offset: f32,
    ) -> PyResult<Bound<'py, PyArray1<f32>>> {
        let (py, emissions) = (emissions.py(), &emissions.get().0);
        let (patches, targets) = (inputs(&patches, None, &cuts)?, all_sites(&targets)?);
        let crf = run(py, |runtime| {
            self.ensemble
                .fit_crf(runtime, emissions, &patches, &targets, self.trees, self.random)?
                .with_potts_offset(potts_offset)
        })?;
        Ok(PyArray1::from_slice(py, crf.weights()))
    }

    #[pyo3(signature = (emissions, patches, *, cuts=None, posteriors=false))]
    fn e_step<'py>(
        &self,
        emissions: &Bound<'py, Emissions>,
        patches: Vec<SitesIn>,
        cuts: Option<Vec<SitesIn>>,
        posteriors: bool,
    ) -> PyResult<(Sums<'py>, Sums<'py>, f64, Vec<SitesOut<'py>>)> {
        let (py, emissions, patches) =
            (emissions.py(), &emissions.get().0, inputs(&patches, None, &cuts)?);
        let tree::Expectation { statistics, posteriors } = run(py, |runtime| {
            self.ensemble.e_step(runtime, emissions, &patches, self.trees, self.random, posteriors)
        })?;
        let posteriors = into_arrays(py, posteriors);
        let (moments, pairs) =
            (statistics.moments.into_pyarray(py), statistics.pairs.into_pyarray(py));
        Ok((moments, pairs, statistics.log_likelihood, posteriors))
    }

    #[pyo3(signature = (emissions, images, windows=None, *, cuts=None, probabilities=false))]
    fn predict<'py>(
        &self,
        emissions: &Bound<'py, Emissions>,
        images: Vec<SitesIn>,
        windows: WindowsIn,
        cuts: Option<Vec<SitesIn>>,
        probabilities: bool,
    ) -> PyResult<Vec<(LabelsOut<'py>, Option<SitesOut<'py>>)>> {
        let (py, emissions, inputs) =
            (emissions.py(), &emissions.get().0, inputs(&images, windows, &cuts)?);
        let predictions = run(py, |runtime| {
            self.ensemble.predict(
                runtime,
                emissions,
                &inputs,
                self.trees,
                self.random,
                probabilities,
            )
        })?;
        let unpack = |prediction: tree::Prediction| {
            (
                prediction.labels.into_pyarray(py),
                prediction.probabilities.map(|p| p.into_pyarray(py)),
            )
        };
        Ok(predictions.into_iter().map(unpack).collect())
    }
}

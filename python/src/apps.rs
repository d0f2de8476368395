//! The multilayer perceptron, retrieval and video.

use markovmesh::apps::mlp::{self, Batch};
use markovmesh::apps::video::{self, Illumination};
use markovmesh::apps::{geodesic, retrieval};
use markovmesh::ndarray::Array1;
use markovmesh::{Label, Random, Shape};
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
};
use pyo3::prelude::*;

use crate::base::{SitesIn, SitesOut, map_images, raise, run, sites};
use crate::features::{LayersIn, stack};
use crate::threads::runtime;

#[pyclass(frozen, module = "markovmesh._native")]
pub struct Mlp(mlp::Mlp);

#[pymethods]
impl Mlp {
    #[new]
    fn new(
        centre: PyReadonlyArray1<f32>,
        spread: PyReadonlyArray1<f32>,
        layers: Vec<(PyReadonlyArray2<f32>, PyReadonlyArray1<f32>)>,
    ) -> PyResult<Self> {
        let owned =
            |array: &PyReadonlyArray1<f32>| Array1::from_iter(array.as_array().iter().copied());
        let layers =
            layers.iter().map(|(weights, biases)| (weights.as_array().to_owned(), owned(biases)));
        mlp::Mlp::new(owned(&centre), owned(&spread), layers.collect()).map(Self).map_err(raise)
    }

    fn classify<'py>(
        &self,
        py: Python<'py>,
        grids: Vec<(LayersIn, Shape)>,
    ) -> PyResult<Vec<SitesOut<'py>>> {
        let grids = grids.iter().map(|(layers, shape)| Ok((stack(layers)?, *shape)));
        map_images(py, &grids.collect::<PyResult<Vec<_>>>()?, |runtime, (stack, shape)| {
            self.0.classify(runtime, stack, *shape)
        })
    }
}

#[pyclass(module = "markovmesh._native")]
pub struct MlpTrainer(mlp::MlpTrainer);

#[pymethods]
impl MlpTrainer {
    #[new]
    fn new(inputs: usize, hidden: usize, classes: usize, seed: u64) -> PyResult<Self> {
        mlp::MlpTrainer::new(inputs, hidden, classes, Random::new(seed)).map(Self).map_err(raise)
    }

    #[staticmethod]
    fn resuming(layers: [PyReadonlyArray2<f32>; 2]) -> PyResult<Self> {
        let layers = layers.map(|layer| layer.as_array().to_owned());
        mlp::MlpTrainer::resuming(&layers).map(Self).map_err(raise)
    }

    /// Returns both layers' weights, each with its biases as a last row.
    fn learn<'py>(
        &mut self,
        values: PyReadonlyArray2<'py, f32>,
        classes: PyReadonlyArray1<u32>,
        order: PyReadonlyArray1<u32>,
        gains: PyReadonlyArray1<f32>,
        noise: PyReadonlyArray2<f32>,
        rate: f32,
    ) -> PyResult<[Bound<'py, PyArray2<f32>>; 2]> {
        let (py, order, gains) = (values.py(), order.as_slice()?, gains.as_slice()?);
        let (values, classes, noise) = (values.as_array(), classes.as_array(), noise.as_array());
        run(py, |runtime| {
            self.0.learn(runtime, Batch { values, classes, order, gains, noise, rate })
        })?;
        Ok(self.0.layers().map(|layer| layer.into_pyarray(py)))
    }
}

#[pyfunction]
pub fn feature_importance<'py>(
    py: Python<'py>,
    values: PyReadonlyArray2<f32>,
    classes: Vec<u16>,
    trees: usize,
    seed: u64,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (values, random) = (values.as_array(), Random::new(seed));
    Ok(run(py, |runtime| mlp::feature_importance(runtime, values, &classes, trees, random))?
        .into_pyarray(py))
}

#[pyfunction]
#[pyo3(signature = (points, known, weights=None))]
pub fn laplace_kernel<'py>(
    py: Python<'py>,
    points: SitesIn,
    known: PyReadonlyArray2<f32>,
    weights: Option<PyReadonlyArray2<f32>>,
) -> PyResult<SitesOut<'py>> {
    let (points, known) = (sites(&points)?, known.as_array());
    let weights = weights.as_ref().map(|weights| weights.as_array());
    Ok(run(py, |runtime| mlp::laplace_kernel(runtime, points, known, weights))?.into_pyarray(py))
}

#[pyfunction]
pub fn geodesic_distances<'py>(
    py: Python<'py>,
    starts: SitesIn,
    costs: [SitesIn; 3],
    sweeps: usize,
) -> PyResult<SitesOut<'py>> {
    let (starts, costs) =
        (sites(&starts)?, [sites(&costs[0])?, sites(&costs[1])?, sites(&costs[2])?]);
    Ok(run(py, |runtime| geodesic::distances(runtime, starts, costs, sweeps))?.into_pyarray(py))
}

#[pyfunction]
pub fn cosine_distances<'py>(
    py: Python<'py>,
    codes: PyReadonlyArray2<i8>,
    queries: PyReadonlyArray2<i8>,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let (codes, queries) = (codes.as_array(), queries.as_array());
    Ok(run(py, |runtime| retrieval::cosine_distances(runtime, codes, queries))?.into_pyarray(py))
}

/// Its methods take microseconds, less than handing them to the pool would.
#[pyclass(frozen, module = "markovmesh._native")]
pub struct Thumbnail(video::Thumbnail);

#[pymethods]
impl Thumbnail {
    #[classattr]
    const SHAPE: (usize, usize) = (video::THUMBNAIL_ROWS, video::THUMBNAIL_COLS);
    #[classattr]
    const BANDS: usize = video::BANDS;

    #[new]
    fn new(frame: PyReadonlyArray3<f32>, level: f32) -> PyResult<Self> {
        let (py, frame) = (frame.py(), frame.as_array());
        py.detach(|| video::Thumbnail::new(&runtime(), frame, level)).map(Self).map_err(raise)
    }

    fn sites<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray3<f32>> {
        self.0.sites().into_pyarray(py)
    }

    fn tones(&self) -> [f32; 6] {
        self.0.tones()
    }

    fn register<'py>(
        &self,
        py: Python<'py>,
        before: &Self,
        reach: usize,
    ) -> PyResult<(f32, [isize; 2], Bound<'py, PyArray2<f32>>)> {
        let step = py.detach(|| self.0.register(&runtime(), &before.0, reach));
        let video::Registration { similarity, shift, energies } = step.map_err(raise)?;
        Ok((similarity, shift, markovmesh::ndarray::arr2(&energies).into_pyarray(py)))
    }
}

#[derive(FromPyObject)]
struct IlluminationIn {
    terms: [[f32; 7]; 3],
    white: f32,
    level: f32,
    noise: [f32; 3],
    contrast: [f32; 3],
}

impl From<IlluminationIn> for Illumination {
    fn from(IlluminationIn { terms, white, level, noise, contrast }: IlluminationIn) -> Self {
        Self { terms, white, level, noise, contrast }
    }
}

#[pyclass(module = "markovmesh._native")]
pub struct Background(video::Background);

#[pymethods]
impl Background {
    #[classattr]
    const OPPONENT: [[f32; 3]; 3] = video::OPPONENT;

    #[new]
    fn new(scene: PyReadonlyArray3<f32>, support: PyReadonlyArray2<f32>) -> PyResult<Self> {
        video::Background::new(scene.as_array(), support.as_array()).map(Self).map_err(raise)
    }

    fn means<'py>(&self, sites: PyReadonlyArray1<'py, u32>) -> PyResult<Bound<'py, PyArray2<f32>>> {
        Ok(self.0.means(sites.as_slice()?).map_err(raise)?.into_pyarray(sites.py()))
    }

    fn score<'py>(
        &mut self,
        frame: PyReadonlyArray3<'py, f32>,
        light: IlluminationIn,
    ) -> PyResult<SitesOut<'py>> {
        let (py, frame) = (frame.py(), frame.as_array());
        Ok(run(py, |runtime| self.0.score(runtime, frame, &light.into()))?.into_pyarray(py))
    }

    fn learn(&mut self, labels: PyReadonlyArray2<Label>, light: IlluminationIn) -> PyResult<()> {
        let (py, labels) = (labels.py(), labels.as_array());
        run(py, |runtime| self.0.learn(runtime, labels, &light.into()))
    }
}

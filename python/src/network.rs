//! The network that classifies sites, and its training.

use markovmesh::ndarray::Array1;
use markovmesh::network::{self, Lesson};
use markovmesh::{Random, Shape};
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2, ToPyArray};
use pyo3::prelude::*;

use crate::arrays::SitesOut;
use crate::context::{LayersIn, stack};
use crate::features::map_images;
use crate::threads::{raise, run};

#[pyclass(frozen, module = "markovmesh._native")]
struct Network(network::Network);

#[pymethods]
impl Network {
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
        network::Network::new(owned(&centre), owned(&spread), layers.collect())
            .map(Self)
            .map_err(raise)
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
struct Trainer(network::Trainer);

#[pymethods]
impl Trainer {
    #[new]
    fn new(inputs: usize, hidden: usize, classes: usize, seed: u64) -> PyResult<Self> {
        network::Trainer::new(inputs, hidden, classes, Random::new(seed)).map(Self).map_err(raise)
    }

    /// Returns both layers' weights, each with its biases as a last row.
    fn learn<'py>(
        &mut self,
        values: PyReadonlyArray2<'py, f32>,
        classes: PyReadonlyArray1<u32>,
        order: PyReadonlyArray1<u32>,
        gains: PyReadonlyArray1<f32>,
        noise: PyReadonlyArray2<f32>,
    ) -> PyResult<[Bound<'py, PyArray2<f32>>; 2]> {
        let (py, order, gains) = (values.py(), order.as_slice()?, gains.as_slice()?);
        let (values, classes, noise) = (values.as_array(), classes.as_array(), noise.as_array());
        run(py, |runtime| self.0.learn(runtime, Lesson { values, classes, order, gains, noise }))?;
        Ok(self.0.layers().each_ref().map(|layer| layer.to_pyarray(py)))
    }
}

#[pyfunction]
fn relevance<'py>(
    py: Python<'py>,
    values: PyReadonlyArray2<f32>,
    classes: Vec<u16>,
    seed: u64,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (values, random) = (values.as_array(), Random::new(seed));
    Ok(run(py, |runtime| network::relevance(runtime, values, &classes, random))?.into_pyarray(py))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Network>()?;
    module.add_class::<Trainer>()?;
    module.add_function(wrap_pyfunction!(relevance, module)?)
}

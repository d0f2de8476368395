//! Thumbnails of frames, and the background of a fixed camera.

use markovmesh::video::{self, Light};
use markovmesh::{Label, Runtime};
use numpy::{
    IntoPyArray, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
};
use pyo3::prelude::*;

use crate::arrays::SitesOut;
use crate::threads::{raise, run};

/// Its methods take microseconds, less than handing them to the pool would.
#[pyclass(frozen, module = "markovmesh._native")]
struct Thumbnail(video::Thumbnail);

#[pymethods]
impl Thumbnail {
    #[classattr]
    const SHAPE: (usize, usize) = (video::THUMBNAIL_ROWS, video::THUMBNAIL_COLS);
    #[classattr]
    const BANDS: usize = video::BANDS;

    #[new]
    fn new(frame: PyReadonlyArray3<f32>, level: f32) -> PyResult<Self> {
        let (py, frame) = (frame.py(), frame.as_array());
        py.detach(|| video::Thumbnail::new(&Runtime::default(), frame, level))
            .map(Self)
            .map_err(raise)
    }

    fn sites<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray3<f32>> {
        self.0.sites().into_pyarray(py)
    }

    fn tones(&self) -> [f32; 6] {
        self.0.tones()
    }

    fn after<'py>(
        &self,
        py: Python<'py>,
        before: &Self,
        reach: usize,
    ) -> PyResult<(f32, [isize; 2], Bound<'py, PyArray2<f32>>)> {
        let step = py.detach(|| self.0.after(&Runtime::default(), &before.0, reach));
        let video::Step { similarity, shift, energies } = step.map_err(raise)?;
        Ok((similarity, shift, markovmesh::ndarray::arr2(&energies).into_pyarray(py)))
    }
}

#[derive(FromPyObject)]
struct LightIn {
    terms: [[f32; 7]; 3],
    white: f32,
    level: f32,
    noise: [f32; 3],
    contrast: [f32; 3],
}

impl From<LightIn> for Light {
    fn from(LightIn { terms, white, level, noise, contrast }: LightIn) -> Self {
        Self { terms, white, level, noise, contrast }
    }
}

#[pyclass(module = "markovmesh._native")]
struct Background(video::Background);

#[pymethods]
impl Background {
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
        light: LightIn,
    ) -> PyResult<SitesOut<'py>> {
        let (py, frame) = (frame.py(), frame.as_array());
        Ok(run(py, |runtime| self.0.score(runtime, frame, &light.into()))?.into_pyarray(py))
    }

    fn learn(&mut self, labels: PyReadonlyArray2<Label>, light: LightIn) -> PyResult<()> {
        let (py, labels) = (labels.py(), labels.as_array());
        run(py, |runtime| self.0.learn(runtime, labels, &light.into()))
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Thumbnail>()?;
    module.add_class::<Background>()
}

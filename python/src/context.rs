//! Texture, wide context and edges.

use markovmesh::features::{self, Layer, Stack, Texture, Upsampler};
use markovmesh::{Runtime, Shape, Sites, regions};
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray2};
use pyo3::prelude::*;
use rayon::prelude::*;

use crate::arrays::{LabelsOut, SitesIn, SitesOut, all_sites, sites};
use crate::features::map_images;
use crate::threads::{raise, run};

#[pyfunction]
#[pyo3(signature = (images, block, scales, floor, *, volume=false))]
fn texture<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    block: Shape,
    scales: usize,
    floor: f32,
    volume: bool,
) -> PyResult<Vec<SitesOut<'py>>> {
    let texture = Texture { block, scales, floor, is_volume: volume };
    map_images(py, &all_sites(&images)?, |runtime, &sites| texture.measure(runtime, sites))
}

#[pyfunction]
fn block_means<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    block: Shape,
) -> PyResult<Vec<SitesOut<'py>>> {
    map_images(py, &all_sites(&images)?, |runtime, &s| features::block_means(runtime, s, block))
}

#[pyfunction]
fn halve<'py>(py: Python<'py>, images: Vec<SitesIn>) -> PyResult<Vec<SitesOut<'py>>> {
    map_images(py, &all_sites(&images)?, |runtime, &sites| features::halve(runtime, sites))
}

#[pyfunction]
fn wide_blur<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    halvings: usize,
) -> PyResult<Vec<SitesOut<'py>>> {
    map_images(py, &all_sites(&images)?, |runtime, &s| features::wide_blur(runtime, s, halvings))
}

/// Cells, their origin and their step.
pub type LayersIn<'py> = Vec<(SitesIn<'py>, [f64; 3], [f64; 3])>;

pub fn stack<'a>(layers: &'a LayersIn) -> PyResult<Stack<'a>> {
    let layers = layers.iter().map(|(cells, origin, step)| {
        Ok(Layer { cells: sites(cells)?, origin: *origin, step: *step })
    });
    Stack::new(layers.collect::<PyResult<_>>()?).map_err(raise)
}

#[pyfunction]
fn gather<'py>(
    py: Python<'py>,
    layers: LayersIn,
    sites: PyReadonlyArray2<u32>,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let (stack, sites) = (stack(&layers)?, sites.as_array());
    Ok(run(py, |runtime| stack.gather(runtime, sites))?.into_pyarray(py))
}

#[pyfunction]
#[pyo3(signature = (images, *, volume=false))]
fn edge_steps<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    volume: bool,
) -> PyResult<Vec<SitesOut<'py>>> {
    map_images(py, &all_sites(&images)?, |runtime, &s| features::edge_steps(runtime, s, volume))
}

#[pyfunction]
#[pyo3(signature = (images, contrast, ceiling=1.0, *, volume=false))]
fn edge_cuts<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    contrast: f32,
    ceiling: f32,
    volume: bool,
) -> PyResult<Vec<SitesOut<'py>>> {
    map_images(py, &all_sites(&images)?, |runtime, &guide| {
        features::edge_cuts(runtime, guide, volume, contrast, ceiling)
    })
}

#[pyfunction]
fn merge_regions<'py>(
    py: Python<'py>,
    image: SitesIn,
    strengths: SitesIn,
    count: usize,
    balance: f32,
) -> PyResult<LabelsOut<'py>> {
    let (image, strengths) = (sites(&image)?, sites(&strengths)?);
    let merge =
        |runtime: &Runtime| regions::merge_regions(runtime, image, strengths, count, balance);
    Ok(run(py, merge)?.into_pyarray(py))
}

/// Each image's block probabilities and its guide.
type GuidedIn<'py> = Vec<(SitesIn<'py>, SitesIn<'py>)>;

fn upsample<T: Send>(
    py: Python,
    images: &GuidedIn,
    block: Shape,
    contrast: f32,
    finish: impl Fn(&Upsampler, &Runtime) -> markovmesh::Result<T> + Send + Sync,
) -> PyResult<Vec<T>> {
    let images = images.iter().map(|(blocks, guide)| Ok((sites(blocks)?, sites(guide)?)));
    let images: Vec<(Sites, Sites)> = images.collect::<PyResult<_>>()?;
    run(py, |runtime| {
        let one = |&(blocks, guide)| {
            finish(&Upsampler::new(runtime, blocks, guide, block, contrast)?, runtime)
        };
        images.par_iter().map(one).collect()
    })
}

#[pyfunction]
fn upsample_labels<'py>(
    py: Python<'py>,
    images: GuidedIn,
    block: Shape,
    contrast: f32,
) -> PyResult<Vec<LabelsOut<'py>>> {
    let labels = upsample(py, &images, block, contrast, |it, runtime| it.labels(runtime))?;
    Ok(labels.into_iter().map(|labels| labels.into_pyarray(py)).collect())
}

#[pyfunction]
fn upsample_probabilities<'py>(
    py: Python<'py>,
    images: GuidedIn,
    block: Shape,
    contrast: f32,
) -> PyResult<Vec<SitesOut<'py>>> {
    let arrays = upsample(py, &images, block, contrast, |it, runtime| it.probabilities(runtime))?;
    Ok(arrays.into_iter().map(|array| array.into_pyarray(py)).collect())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(texture, module)?)?;
    module.add_function(wrap_pyfunction!(block_means, module)?)?;
    module.add_function(wrap_pyfunction!(halve, module)?)?;
    module.add_function(wrap_pyfunction!(wide_blur, module)?)?;
    module.add_function(wrap_pyfunction!(gather, module)?)?;
    module.add_function(wrap_pyfunction!(edge_steps, module)?)?;
    module.add_function(wrap_pyfunction!(edge_cuts, module)?)?;
    module.add_function(wrap_pyfunction!(merge_regions, module)?)?;
    module.add_function(wrap_pyfunction!(upsample_labels, module)?)?;
    module.add_function(wrap_pyfunction!(upsample_probabilities, module)?)
}

//! Pixels to features, and the edges of a guide image.

use markovmesh::kernels::features::{
    self, ColourSpace, Layer, Pixels, Projection, Scaling, Stack, Texture, Units, Upsampler,
};
use markovmesh::ndarray::arr2;
use markovmesh::{Runtime, Shape, Sites};
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2,
    PyReadonlyArray3, PyReadonlyArray4, ToPyArray,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rayon::prelude::*;

use crate::base::{
    LabelsOut, SitesIn, SitesOut, all_sites, into_arrays, map_images, map_sized, raise, run,
    run_sized, sites, values_in,
};

#[derive(FromPyObject)]
pub enum ValuesIn<'py> {
    U8(PyReadonlyArray4<'py, u8>),
    F32(PyReadonlyArray4<'py, f32>),
    F64(PyReadonlyArray4<'py, f64>),
    U16(PyReadonlyArray4<'py, u16>),
    I16(PyReadonlyArray4<'py, i16>),
}

pub type PixelsIn<'py> = (ValuesIn<'py>, Option<PyReadonlyArray3<'py, bool>>);

pub enum AnyPixels<'a> {
    U8(Pixels<'a, u8>),
    F32(Pixels<'a, f32>),
    F64(Pixels<'a, f64>),
    U16(Pixels<'a, u16>),
    I16(Pixels<'a, i16>),
}

/// Evaluates `$body` for whichever type `$value`, one of the two enums above, holds.
macro_rules! each_type {
    ($kind:ident, $value:expr, $inner:ident => $body:expr $(, wrapped in $outer:ident)?) => {
        each_type!(@arms $kind, $value, $inner, $body, [$($outer)?], U8 F32 F64 U16 I16)
    };
    (@arms $kind:ident, $value:expr, $inner:ident, $body:expr, [], $($name:ident)*) => {
        match $value { $($kind::$name($inner) => $body,)* }
    };
    (@arms $kind:ident, $value:expr, $inner:ident, $body:expr, [$outer:ident], $($name:ident)*) => {
        match $value { $($kind::$name($inner) => $outer::$name($body),)* }
    };
}

impl AnyPixels<'_> {
    fn len(&self) -> usize {
        each_type!(AnyPixels, self, pixels => pixels.values.len())
    }
}

pub fn pixels<'a>((values, valid): &'a PixelsIn) -> AnyPixels<'a> {
    let valid = valid.as_ref().map(|valid| valid.as_array());
    each_type!(ValuesIn, values, array => Pixels { values: array.as_array(), valid }, wrapped in AnyPixels)
}

#[pyfunction]
pub fn scale<'py>(
    py: Python<'py>,
    images: Vec<PixelsIn>,
    offset: PyReadonlyArray1<f64>,
    step: PyReadonlyArray1<f64>,
    unit: PyReadonlyArray1<f64>,
    projection: Option<(PyReadonlyArray2<f64>, PyReadonlyArray1<f64>)>,
) -> PyResult<Vec<SitesOut<'py>>> {
    let [offset, step, unit] = [offset, step, unit].map(|array| array.as_array().to_owned());
    let projection = projection.map(|(basis, weights)| Projection {
        basis: basis.as_array().to_owned(),
        weights: weights.as_array().to_owned(),
    });
    let (scaling, images) =
        (Scaling { offset, step, unit, projection }, images.iter().map(pixels).collect::<Vec<_>>());
    let coordinates = scaling.projection.as_ref().map_or(1, |it| it.basis.ncols());
    map_sized(
        py,
        images.iter().map(AnyPixels::len).sum::<usize>() * coordinates,
        &images,
        |runtime, image| each_type!(AnyPixels, image, p => scaling.apply(runtime, *p)),
    )
}

type TileStatsOut<'py> = (Bound<'py, PyArray1<u32>>, Bound<'py, PyArray3<f64>>);

#[pyfunction]
pub fn tile_stats<'py>(
    py: Python<'py>,
    image: PixelsIn,
    tile: Shape,
) -> PyResult<TileStatsOut<'py>> {
    let image = pixels(&image);
    let stats = run_sized(
        py,
        image.len(),
        |runtime| each_type!(AnyPixels, image, p => features::tile_stats(runtime, p, tile)),
    )?;
    Ok((stats.counts.into_pyarray(py), stats.ranges.into_pyarray(py)))
}

#[pyfunction]
pub fn convert_colour<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    space: &str,
) -> PyResult<Vec<SitesOut<'py>>> {
    let space = match space {
        "yuv" => ColourSpace::Yuv,
        "lab" => ColourSpace::Lab,
        "luv" => ColourSpace::Luv,
        _ => return Err(PyValueError::new_err(format!("unknown colour space {space:?}"))),
    };
    map_sized(py, values_in(&images), &all_sites(&images)?, |runtime, &rgb| {
        features::convert_colour(runtime, rgb, space)
    })
}

#[pyfunction]
pub fn block_dct<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    side: usize,
    count: usize,
) -> PyResult<Vec<SitesOut<'py>>> {
    map_images(py, &all_sites(&images)?, |runtime, &sites| {
        features::block_dct(runtime, sites, side, count)
    })
}

#[pyfunction]
pub fn despeckle<'py>(py: Python<'py>, images: Vec<SitesIn>) -> PyResult<Vec<SitesOut<'py>>> {
    map_sized(py, values_in(&images), &all_sites(&images)?, |_, &sites| features::despeckle(sites))
}

/// For each image, the places of its spikes among its values, and their replacements.
#[pyfunction]
pub fn find_spikes(
    py: Python,
    images: Vec<SitesIn>,
    limits: Vec<f32>,
) -> PyResult<Vec<(Vec<usize>, Vec<f32>)>> {
    let find = |sites| features::find_spikes(sites, &limits).map(|found| found.into_iter().unzip());
    let (size, images) = (values_in(&images), all_sites(&images)?);
    run_sized(py, size, |_| images.into_par_iter().map(find).collect())
}

#[pyfunction]
pub fn blur<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    passes: usize,
) -> PyResult<Vec<SitesOut<'py>>> {
    map_sized(py, values_in(&images).saturating_mul(passes), &all_sites(&images)?, |_, &sites| {
        features::blur(sites, passes)
    })
}

/// For each reach, and whether it is a closing: the opening, smoothed over half its reach.
#[pyfunction]
pub fn smoothed_openings<'py>(
    py: Python<'py>,
    cells: SitesIn,
    openings: Vec<(usize, bool)>,
) -> PyResult<Vec<SitesOut<'py>>> {
    let (size, cells) = (8 * cells.as_array().len() * openings.len(), sites(&cells)?);
    map_sized(py, size, &openings, |_, &(reach, is_closing)| {
        let opened = features::opening(cells, reach, is_closing)?;
        features::local_mean(Sites::new(opened.view())?, reach / 2)
    })
}

#[pyfunction]
pub fn local_mean<'py>(py: Python<'py>, cells: SitesIn, reach: usize) -> PyResult<SitesOut<'py>> {
    let (size, cells) = (4 * cells.as_array().len(), sites(&cells)?);
    Ok(run_sized(py, size, |_| features::local_mean(cells, reach))?.into_pyarray(py))
}

/// `[offset, step, unit or floor, channel]`
#[pyfunction]
pub fn find_units<'py>(
    py: Python<'py>,
    values: PyReadonlyArray2<f64>,
    neighbours: PyReadonlyArray2<f64>,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (values, neighbours) = (values.as_array(), neighbours.as_array());
    let channels = run_sized(py, 4 * values.len(), |_| Units::of_channels(values, neighbours))?;
    let rows: Vec<_> = channels.iter().map(|c| [c.offset, c.step, c.unit, c.floor]).collect();
    Ok(arr2(&rows).t().as_standard_layout().to_pyarray(py))
}

#[pyfunction]
pub fn resize<'py>(
    py: Python<'py>,
    image: PixelsIn,
    range: [f64; 2],
    size: [usize; 2],
) -> PyResult<SitesOut<'py>> {
    let image = pixels(&image);
    let rgb = run(
        py,
        |runtime| each_type!(AnyPixels, image, p => features::resize(runtime, p, range, size)),
    )?;
    Ok(rgb.into_pyarray(py))
}

#[pyfunction]
pub fn appearance<'py>(
    py: Python<'py>,
    image: PixelsIn,
    range: [f64; 2],
    size: [usize; 2],
    long: bool,
) -> PyResult<SitesOut<'py>> {
    let image = pixels(&image);
    let sites = run(py, |runtime| {
        let rgb = each_type!(AnyPixels, image, p => features::resize(runtime, p, range, size))?;
        features::appearance(runtime, rgb, long)
    })?;
    Ok(sites.into_pyarray(py))
}

#[pyfunction]
#[pyo3(signature = (images, block, scales, floor, *, volume=false))]
pub fn texture<'py>(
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
pub fn block_means<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    block: Shape,
) -> PyResult<Vec<SitesOut<'py>>> {
    map_sized(py, values_in(&images), &all_sites(&images)?, |runtime, &s| {
        features::block_means(runtime, s, block)
    })
}

#[pyfunction]
pub fn halve<'py>(py: Python<'py>, images: Vec<SitesIn>) -> PyResult<Vec<SitesOut<'py>>> {
    map_sized(py, values_in(&images), &all_sites(&images)?, |runtime, &sites| {
        features::halve(runtime, sites)
    })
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
pub fn resample<'py>(py: Python<'py>, layers: LayersIn, shape: Shape) -> PyResult<SitesOut<'py>> {
    let stack = stack(&layers)?;
    Ok(run(py, |runtime| stack.resample(runtime, shape))?.into_pyarray(py))
}

#[pyfunction]
pub fn derivatives<'py>(
    py: Python<'py>,
    image: SitesIn,
    volume: bool,
) -> PyResult<[SitesOut<'py>; 3]> {
    let sites = sites(&image)?;
    let maps = run(py, |runtime| features::derivatives(runtime, sites, volume))?;
    Ok(maps.map(|map| map.into_pyarray(py)))
}

#[pyfunction]
pub fn gather<'py>(
    py: Python<'py>,
    layers: LayersIn,
    sites: PyReadonlyArray2<u32>,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let (stack, sites) = (stack(&layers)?, sites.as_array());
    Ok(run(py, |runtime| stack.gather(runtime, sites))?.into_pyarray(py))
}

#[pyfunction]
#[pyo3(signature = (images, *, volume=false))]
pub fn edge_steps<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    volume: bool,
) -> PyResult<Vec<SitesOut<'py>>> {
    map_sized(py, values_in(&images), &all_sites(&images)?, |runtime, &s| {
        features::edge_steps(runtime, s, volume)
    })
}

#[pyfunction]
#[pyo3(signature = (images, edge_scale, ceiling=1.0, *, volume=false))]
pub fn edge_cuts<'py>(
    py: Python<'py>,
    images: Vec<SitesIn>,
    edge_scale: f32,
    ceiling: f32,
    volume: bool,
) -> PyResult<Vec<SitesOut<'py>>> {
    map_sized(py, values_in(&images), &all_sites(&images)?, |runtime, &guide| {
        features::edge_cuts(runtime, guide, volume, edge_scale, ceiling)
    })
}

/// Each image's block probabilities and its guide.
type GuidedIn<'py> = Vec<(SitesIn<'py>, SitesIn<'py>)>;

fn upsample<T: Send>(
    py: Python,
    images: &GuidedIn,
    block: Shape,
    range_sigma: f32,
    finish: impl Fn(&Upsampler, &Runtime) -> markovmesh::Result<T> + Send + Sync,
) -> PyResult<Vec<T>> {
    let images = images.iter().map(|(blocks, guide)| Ok((sites(blocks)?, sites(guide)?)));
    let images: Vec<(Sites, Sites)> = images.collect::<PyResult<_>>()?;
    run(py, |runtime| {
        let one = |&(blocks, guide)| {
            finish(&Upsampler::new(runtime, blocks, guide, block, range_sigma)?, runtime)
        };
        images.par_iter().map(one).collect()
    })
}

#[pyfunction]
pub fn upsample_labels<'py>(
    py: Python<'py>,
    images: GuidedIn,
    block: Shape,
    range_sigma: f32,
) -> PyResult<Vec<LabelsOut<'py>>> {
    let labels = upsample(py, &images, block, range_sigma, |it, runtime| it.labels(runtime))?;
    Ok(into_arrays(py, labels))
}

#[pyfunction]
pub fn upsample_probabilities<'py>(
    py: Python<'py>,
    images: GuidedIn,
    block: Shape,
    range_sigma: f32,
) -> PyResult<Vec<SitesOut<'py>>> {
    let arrays =
        upsample(py, &images, block, range_sigma, |it, runtime| it.probabilities(runtime))?;
    Ok(into_arrays(py, arrays))
}

#[pyfunction]
pub fn interpolate<'py>(
    py: Python<'py>,
    cells: SitesIn,
    places: [PyReadonlyArray1<f64>; 3],
) -> PyResult<SitesOut<'py>> {
    let (cells, places) = (sites(&cells)?, places.map(|along| along.as_array().to_vec()));
    let places = places.each_ref().map(Vec::as_slice);
    let size = places.iter().fold(cells.channels(), |size, along| size.saturating_mul(along.len()));
    Ok(run_sized(py, size, |runtime| features::interpolate(runtime, cells, places))?
        .into_pyarray(py))
}

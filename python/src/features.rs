//! Pixels to features.

use markovmesh::features::{self, ColourSpace, Features, Pixels, Projection, Scaling, Units};
use markovmesh::ndarray::arr2;
use markovmesh::{Runtime, Shape};
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2,
    PyReadonlyArray3, PyReadonlyArray4, ToPyArray,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rayon::prelude::*;

use crate::arrays::{SitesIn, SitesOut, all_sites};
use crate::threads::run;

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

pub(crate) use each_type;

pub fn pixels<'a>((values, valid): &'a PixelsIn) -> AnyPixels<'a> {
    let valid = valid.as_ref().map(|valid| valid.as_array());
    each_type!(ValuesIn, values, array => Pixels { values: array.as_array(), valid }, wrapped in AnyPixels)
}

/// Applies one kernel to each of several images, in parallel.
pub fn map_images<'py, I: Sync>(
    py: Python<'py>,
    images: &[I],
    kernel: impl Fn(&Runtime, &I) -> markovmesh::Result<Features> + Send + Sync,
) -> PyResult<Vec<SitesOut<'py>>> {
    let results: Vec<Features> =
        run(py, |runtime| images.par_iter().map(|i| kernel(runtime, i)).collect())?;
    Ok(results.into_iter().map(|features| features.into_pyarray(py)).collect())
}

#[pyfunction]
fn scale<'py>(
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
    map_images(
        py,
        &images,
        |runtime, image| each_type!(AnyPixels, image, p => scaling.apply(runtime, *p)),
    )
}

type SurveyOut<'py> = (Bound<'py, PyArray1<u32>>, Bound<'py, PyArray3<f64>>);

#[pyfunction]
fn survey<'py>(py: Python<'py>, image: PixelsIn, tile: Shape) -> PyResult<SurveyOut<'py>> {
    let image = pixels(&image);
    let survey =
        run(py, |runtime| each_type!(AnyPixels, image, p => features::survey(runtime, p, tile)))?;
    Ok((survey.counts.into_pyarray(py), survey.ranges.into_pyarray(py)))
}

#[pyfunction]
fn convert_colour<'py>(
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
    map_images(py, &all_sites(&images)?, |runtime, &rgb| {
        features::convert_colour(runtime, rgb, space)
    })
}

#[pyfunction]
fn block_dct<'py>(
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
fn despeckle<'py>(py: Python<'py>, images: Vec<SitesIn>) -> PyResult<Vec<SitesOut<'py>>> {
    map_images(py, &all_sites(&images)?, |_, &sites| features::despeckle(sites))
}

/// For each image, the places of its spikes among its values, and their calm values.
#[pyfunction]
fn find_spikes(
    py: Python,
    images: Vec<SitesIn>,
    limits: Vec<f32>,
) -> PyResult<Vec<(Vec<usize>, Vec<f32>)>> {
    let find = |sites| features::find_spikes(sites, &limits).map(|found| found.into_iter().unzip());
    let images = all_sites(&images)?;
    run(py, |_| images.into_par_iter().map(find).collect())
}

#[pyfunction]
fn blur<'py>(py: Python<'py>, images: Vec<SitesIn>, passes: usize) -> PyResult<Vec<SitesOut<'py>>> {
    map_images(py, &all_sites(&images)?, |_, &sites| features::blur(sites, passes))
}

/// `[offset, step, unit or floor, channel]`
#[pyfunction]
fn find_units<'py>(
    py: Python<'py>,
    values: PyReadonlyArray2<f64>,
    neighbours: PyReadonlyArray2<f64>,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (values, neighbours) = (values.as_array(), neighbours.as_array());
    let channels = run(py, |_| Units::of_channels(values, neighbours))?;
    let rows: Vec<_> = channels.iter().map(|c| [c.offset, c.step, c.unit, c.floor]).collect();
    Ok(arr2(&rows).t().as_standard_layout().to_pyarray(py))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(scale, module)?)?;
    module.add_function(wrap_pyfunction!(survey, module)?)?;
    module.add_function(wrap_pyfunction!(convert_colour, module)?)?;
    module.add_function(wrap_pyfunction!(block_dct, module)?)?;
    module.add_function(wrap_pyfunction!(despeckle, module)?)?;
    module.add_function(wrap_pyfunction!(find_spikes, module)?)?;
    module.add_function(wrap_pyfunction!(blur, module)?)?;
    module.add_function(wrap_pyfunction!(find_units, module)?)
}

//! Brings pixels of any type and range to single precision around zero.

use ndarray::{Array1, ArrayView3, ArrayView4, s};
use rayon::prelude::*;

use super::projection::Projector;
use super::{Features, Projection, features};
use crate::error::{check_positive, check_shape, check_values};
use crate::runtime::{filled, reserve, resize};
use crate::{Result, Runtime, Shape};

/// A type in which pixels are stored.
pub trait Pixel: Copy + Into<f64> + Sync {}
impl<T: Copy + Into<f64> + Sync> Pixel for T {}

/// An image as the user has it.
#[derive(Debug, Clone, Copy)]
pub struct Pixels<'a, T> {
    /// `[depth, rows, cols, channels]`, with any strides. NaN is missing.
    pub values: ArrayView4<'a, T>,
    /// `[depth, rows, cols]`, false at missing sites.
    pub valid: Option<ArrayView3<'a, bool>>,
}

impl<T: Pixel> Pixels<'_, T> {
    pub(super) fn checked_shape(&self) -> Result<(Shape, usize)> {
        let (depth, rows, cols, channels) = self.values.dim();
        check_positive("the number of pixels", self.values.len())?;
        if let Some(valid) = self.valid {
            check_shape("the mask", valid.shape(), &[depth, rows, cols])?;
        }
        Ok(([depth, rows, cols], channels))
    }

    /// Reads one row as `[col, channel]`, with NaN at missing sites. Infinity is an error.
    #[inline]
    pub(super) fn read_row(&self, slice: usize, row: usize, out: &mut Vec<f64>) -> Result<()> {
        let values = self.values.slice(s![slice, row, .., ..]);
        out.clear();
        reserve(out, values.len())?;
        match values.as_slice() {
            Some(values) => out.extend(values.iter().map(|&value| value.into())),
            None => values.iter().for_each(|&value| out.push(value.into())),
        }
        if let Some(valid) = self.valid {
            let sites =
                out.chunks_exact_mut(values.ncols()).zip(valid.slice_move(s![slice, row, ..]));
            sites.filter(|(_, valid)| !**valid).for_each(|(site, _)| site.fill(f64::NAN));
        }
        if out.iter().fold(false, |found, value| found | value.is_infinite()) {
            let allowed = "finite; mark missing values with NaN or a mask, not with infinity";
            check_values("a value of the image", out.iter().copied(), allowed, |x| {
                !x.is_infinite()
            })?;
        }
        Ok(())
    }
}

/// For each channel, `round((value - offset) / step) * unit`.
///
/// Rounding to a fraction of the data's own step makes a picture give the very same numbers
/// whatever type it was stored in.
#[derive(Debug, Clone)]
pub struct Scaling {
    /// The value that becomes 0.
    pub offset: Array1<f64>,
    /// The finest difference that is kept.
    pub step: Array1<f64>,
    /// What one step becomes.
    pub unit: Array1<f64>,
    /// Then reduces the channels to fewer.
    pub projection: Option<Projection>,
}

impl Scaling {
    /// Scales an image.
    pub fn apply<T: Pixel>(&self, runtime: &Runtime, pixels: Pixels<T>) -> Result<Features> {
        // Adding 1.5 * 2^52 rounds to a whole number without a call.
        const ROUND: f64 = 6_755_399_441_055_744.0;
        let (shape @ [_, rows, cols], channels) = pixels.checked_shape()?;
        let along_row = |name, values: Array1<f64>| {
            check_shape(name, values.shape(), &[channels])?;
            let (mut row, values) = (filled(0.0, cols * channels)?, values.to_vec());
            row.chunks_exact_mut(channels).for_each(|site| site.copy_from_slice(&values));
            Ok(row)
        };
        let offset = along_row("offset", self.offset.clone())?;
        let per_step = along_row("step", 1.0 / &self.step)?;
        let unit = along_row("unit", self.unit.clone())?;
        let projector =
            self.projection.as_ref().map(|p| Projector::new(p, channels)).transpose()?;
        let width = projector.as_ref().map_or(channels, Projector::width);
        let mut scaled = filled(0.0, pixels.values.len() / channels * width)?;
        let scale_row = |(row, full): &mut (Vec<f64>, Vec<f32>),
                         (line, out): (usize, &mut [f32])| {
            pixels.read_row(line / rows, line % rows, row)?;
            let len = row.len();
            resize(full, 0.0, if projector.is_some() { len } else { 0 })?;
            let target = if projector.is_some() { &mut full[..len] } else { &mut out[..len] };
            let (offset, per_step, unit) = (&offset[..len], &per_step[..len], &unit[..len]);
            for at in 0..len {
                let steps = (row[at] - offset[at]) * per_step[at] + ROUND - ROUND;
                target[at] = (steps * unit[at]).clamp(-1e15, 1e15) as f32;
            }
            if let Some(projector) = &projector {
                projector.apply(runtime, full, out)?;
            }
            runtime.check()
        };
        let lines = scaled.par_chunks_mut(cols * width).enumerate();
        lines
            .with_min_len(1 + 16384 / offset.len())
            .try_for_each_init(Default::default, scale_row)?;
        Ok(features(shape, width, scaled))
    }
}

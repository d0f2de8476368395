//! Brings pixels of any type and range to single precision around zero.

use fearless_simd::dispatch;
use ndarray::Array1;
use rayon::prelude::*;

use super::pixels::PIECE;
use super::projection::Projector;
use super::{Features, Pixel, Pixels, Projection, features};
use crate::base::error::check_shape;
use crate::base::runtime::{filled, resize};
use crate::{Result, Runtime};

/// The pieces that are worth a thread.
const TASK: usize = 16;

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
        let (shape, channels) = pixels.checked_shape()?;
        let pixels = pixels.in_one_row().unwrap_or(pixels);
        let (_, rows, cols, _) = pixels.values.dim();
        let piece = (PIECE / channels).clamp(1, cols);
        let along_piece = |name, values: &Array1<f64>| {
            check_shape(name, values.shape(), &[channels]).map(|()| values.to_vec().repeat(piece))
        };
        let offset = along_piece("offset", &self.offset)?;
        let per_step = along_piece("step", &(1.0 / &self.step))?;
        let unit = along_piece("unit", &self.unit)?;
        let projector =
            self.projection.as_ref().map(|p| Projector::new(p, channels)).transpose()?;
        let width = projector.as_ref().map_or(channels, Projector::width);
        let mut scaled = filled(0.0, pixels.values.len() / channels * width)?;
        let scale = |line: usize, first: usize, out: &mut [f32]| {
            let (mut row, mut full) = (Vec::new(), Vec::new());
            for (out, col) in out.chunks_mut(piece * width).zip((first..).step_by(piece)) {
                let (sites, is_projected) = (out.len() / width, projector.is_some());
                let len = sites * channels;
                resize(&mut full, 0.0, if is_projected { len } else { 0 })?;
                let target = if is_projected { &mut full[..len] } else { &mut out[..len] };
                let (offset, per_step, unit) = (&offset[..len], &per_step[..len], &unit[..len]);
                let part = pixels.columns(col..col + sites);
                dispatch!(runtime.level, _ => {
                    part.read_row(line / rows, line % rows, &mut row)?;
                    for (at, &value) in row[..len].iter().enumerate() {
                        let steps = (value - offset[at]) * per_step[at] + ROUND - ROUND;
                        target[at] = (steps * unit[at]).clamp(-1e15, 1e15) as f32;
                    }
                    Ok(())
                })?;
                if let Some(projector) = &projector {
                    projector.apply(runtime, &mut full, out)?;
                }
            }
            runtime.check()
        };
        let lines = scaled.par_chunks_mut(cols * width).enumerate();
        lines.with_min_len(1 + TASK * piece / cols).try_for_each(|(line, out)| {
            let tasks = out.par_chunks_mut(TASK * piece * width).enumerate();
            tasks.try_for_each(|(task, out)| scale(line, task * TASK * piece, out))
        })?;
        Ok(features(shape, width, scaled))
    }
}

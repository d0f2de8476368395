//! The Laplace kernel, `exp(-distance)`, for kernel ridge regression.

use bytemuck::cast_slice_mut;
use fearless_simd::{dispatch, f32x16, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array1, ArrayView2, Axis};

use super::product::Dense;
use crate::base::error::{check_positive, check_shape};
use crate::base::simd::{Lanes, Wide, exp_above};
use crate::features::{Layer, Stack};
use crate::{Features, Result, Runtime, Sites};

/// The kernel between each point and each row of `known`, times `weights[row, output]` if given.
pub fn laplace_kernel(
    runtime: &Runtime,
    points: Sites,
    known: ArrayView2<f32>,
    weights: Option<ArrayView2<f32>>,
) -> Result<Features> {
    let (rows, outputs) = weights.map_or((known.nrows(), known.nrows()), |weights| weights.dim());
    check_shape("the known rows", known.shape(), &[rows, points.channels])?;
    check_positive("the size of the weights", rows * outputs)?;
    let norms = known.map_axis(Axis(1), |row| row.dot(&row));
    let squares = Dense::new((-2.0 * &known.t()).view(), norms.view());
    let sums = weights.map(|weights| Dense::new(weights, Array1::zeros(outputs).view()));
    let stack = Stack::new(vec![Layer { cells: points, origin: [0.0; 3], step: [1.0; 3] }])?;
    let scratch = squares.room() + sums.as_ref().map_or(0, Dense::room);
    stack.map_strips(runtime, points.shape, [outputs, scratch], |strip, scratch, out| {
        dispatch!(runtime.level, simd => apply(simd, &squares, sums.as_ref(), strip, scratch, out));
    })
}

#[simd]
fn apply<S: Simd>(
    simd: S,
    squares: &Dense,
    sums: Option<&Dense>,
    points: &[Wide],
    scratch: &mut [Wide],
    out: &mut [Wide],
) {
    let mut norm = f32x16::splat(simd, 0.0);
    for feature in points {
        norm = feature.load(simd).mul_add(feature.load(simd), norm);
    }
    let (kernel, scratch) = squares.apply(simd, points, scratch);
    for value in &mut *kernel {
        value.store(-(value.load(simd) + norm).abs().sqrt());
    }
    for value in cast_slice_mut::<_, Lanes>(kernel) {
        value.store(exp_above(simd, value.load(simd), -40.0));
    }
    match sums {
        Some(sums) => out.copy_from_slice(sums.apply(simd, kernel, scratch).0),
        None => out.copy_from_slice(kernel),
    }
}

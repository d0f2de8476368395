//! Cosine distances between codes: images' Fisher vectors and co-occurrences, quantised to bytes.
//!
//! The sums are whole numbers, so they are exact on every CPU and in any order.

use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

use crate::base::error::{check_shape, check_values};
use crate::base::runtime::filled;
use crate::{Result, Runtime};

/// The longest code whose sums fit in 32 bits.
const MAX_LEN: usize = (1 << 17) - 1;
/// Codes in one task.
const CHUNK: usize = 32;

#[inline(always)]
fn dot(a: &[i16], b: &[i16]) -> f64 {
    f64::from(a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>())
}

#[simd]
fn compare<S: Simd>(_simd: S, codes: &[i8], queries: &[(Vec<i16>, f64)], out: &mut [f32]) {
    let mut wide = vec![0; queries[0].0.len()];
    for (code, out) in codes.chunks_exact(wide.len()).zip(out.chunks_exact_mut(queries.len())) {
        wide.iter_mut().zip(code).for_each(|(wide, &byte)| *wide = byte.into());
        let square = dot(&wide, &wide);
        for (out, (query, query_square)) in out.iter_mut().zip(queries) {
            let lengths = (square * query_square).sqrt().max(1.0);
            *out = (1.0 - dot(&wide, query) / lengths).max(0.0) as f32;
        }
    }
}

/// `[code, query]`: 1 less the cosine of the angle between the two, which is exactly 0 for equal
/// codes. A code of zeros is at 1 from everything.
pub fn cosine_distances(
    runtime: &Runtime,
    codes: ArrayView2<i8>,
    queries: ArrayView2<i8>,
) -> Result<Array2<f32>> {
    let (shape, width) = ([codes.nrows(), queries.nrows()], codes.ncols());
    check_shape("the queries' last axis", &[queries.ncols()], &[width])?;
    check_values("the length of a code", [width as f64], "from 1 to 131,071", |width| {
        (1.0..=MAX_LEN as f64).contains(&width)
    })?;
    let widened = queries.outer_iter().map(|query| {
        let wide: Vec<i16> = query.iter().map(|&byte| byte.into()).collect();
        let square = dot(&wide, &wide);
        (wide, square)
    });
    let (queries, codes) = (widened.collect::<Vec<_>>(), codes.as_standard_layout());
    let mut distances = filled(0.0, shape[0].saturating_mul(shape[1]))?;
    let chunks = codes.as_slice().expect("standard layout").par_chunks(CHUNK * width);
    chunks.zip(distances.par_chunks_mut(CHUNK * queries.len().max(1))).try_for_each(
        |(codes, out)| {
            dispatch!(runtime.level, simd => compare(simd, codes, &queries, out));
            runtime.check()
        },
    )?;
    Ok(Array2::from_shape_vec(shape, distances).expect("a distance per pair"))
}

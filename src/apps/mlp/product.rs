//! Products of a small matrix with a panel of vectors, a few rows at a time in registers.

use fearless_simd::{f32x16, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{ArrayView1, ArrayView2};

use crate::base::simd::{WIDE, Wide};

/// Adds `matrix[k, row] * panel[k]` to each `out[row]`, of which there is an even number.
#[simd]
pub(super) fn add_columns<S: Simd>(simd: S, matrix: &[f32], panel: &[Wide], out: &mut [Wide]) {
    in_blocks::<S, false>(simd, matrix, panel, out);
}

/// The same for `matrix[row, k]`.
#[simd]
pub(super) fn add_rows<S: Simd>(simd: S, matrix: &[f32], panel: &[Wide], out: &mut [Wide]) {
    in_blocks::<S, true>(simd, matrix, panel, out);
}

/// Eight registers of sums hide the latency of two multipliers. The blocks' size changes no result.
#[inline(always)]
fn in_blocks<S: Simd, const BY_ROW: bool>(
    simd: S,
    matrix: &[f32],
    panel: &[Wide],
    out: &mut [Wide],
) {
    let done = if S::f32s::LEN == WIDE {
        blocks::<S, BY_ROW, 8>(simd, matrix, panel, out, 0)
    } else {
        blocks::<S, BY_ROW, 4>(simd, matrix, panel, out, 0)
    };
    blocks::<S, BY_ROW, 2>(simd, matrix, panel, out, done);
}

/// Does the whole blocks from row `first` on, and returns the row after them.
#[inline(always)]
fn blocks<S: Simd, const BY_ROW: bool, const ROWS: usize>(
    simd: S,
    matrix: &[f32],
    panel: &[Wide],
    out: &mut [Wide],
    mut first: usize,
) -> usize {
    let (rows, len) = (out.len(), panel.len());
    while first + ROWS <= rows {
        let (out, mut sums) = (&mut out[first..][..ROWS], [f32x16::splat(simd, 0.0); ROWS]);
        for row in 0..ROWS {
            sums[row] = out[row].load(simd);
        }
        if BY_ROW {
            let mut lines = [&matrix[..len]; ROWS];
            for (row, line) in lines.iter_mut().enumerate() {
                *line = &matrix[(first + row) * len..][..len];
            }
            for k in 0..len {
                let vector = panel[k].load(simd);
                for row in 0..ROWS {
                    sums[row] = vector.mul_add(lines[row][k], sums[row]);
                }
            }
        } else {
            for (line, vector) in matrix.chunks_exact(rows).zip(panel) {
                let (factors, vector) = (&line[first..first + ROWS], vector.load(simd));
                for row in 0..ROWS {
                    sums[row] = vector.mul_add(factors[row], sums[row]);
                }
            }
        }
        for row in 0..ROWS {
            out[row].store(sums[row]);
        }
        first += ROWS;
    }
    first
}

/// A dense layer for strips of sites. An odd number of outputs gains one that is 0.
#[derive(Debug, Clone)]
pub(super) struct Dense {
    weights: Vec<f32>,
    biases: Vec<Wide>,
    pub outputs: usize,
}

impl Dense {
    /// From `weights[input, output]`.
    pub fn new(weights: ArrayView2<f32>, biases: ArrayView1<f32>) -> Self {
        let padded = |row: ArrayView1<f32>| {
            let mut row = row.to_vec();
            row.resize(row.len().next_multiple_of(2), 0.0);
            row
        };
        Self {
            weights: weights.rows().into_iter().flat_map(padded).collect(),
            biases: padded(biases).into_iter().map(|bias| Wide([bias; WIDE])).collect(),
            outputs: biases.len(),
        }
    }

    /// The room that its outputs take.
    pub fn room(&self) -> usize {
        self.biases.len()
    }

    /// Returns the outputs, which it puts at the start of `scratch`, and the rest of that.
    #[inline(always)]
    pub fn apply<'a, S: Simd>(
        &self,
        simd: S,
        inputs: &[Wide],
        scratch: &'a mut [Wide],
    ) -> (&'a mut [Wide], &'a mut [Wide]) {
        let (out, rest) = scratch.split_at_mut(self.room());
        out.copy_from_slice(&self.biases);
        add_columns(simd, &self.weights, inputs, out);
        (&mut out[..self.outputs], rest)
    }
}

//! The transition tables that counted labels imply.

use ndarray::{Array1, Array2, Array3, ArrayView3, Axis, s};

use crate::Result;
use crate::error::{check_positive, check_shape};

/// The weight, in sites, of the guess that fills each row of a table.
const PSEUDO_COUNT: f64 = 0.5;

/// Relative frequencies of triples. No entry is zero, because the decoder's votes can give any
/// triple; a rare pair of neighbours leans on what each of the two implies alone.
#[derive(Debug, Clone)]
pub struct Frequencies {
    /// `[left, up, state]`
    pub table: Array3<f64>,
    /// `[left, state]`
    pub first_row: Array2<f64>,
    /// `[up, state]`
    pub first_col: Array2<f64>,
    /// `[left, up]`: how often each pair of neighbours occurs.
    pub contexts: Array2<f64>,
    /// `[state]`
    pub shares: Array1<f64>,
}

fn normalised<D: ndarray::Dimension>(mut counts: ndarray::Array<f64, D>) -> ndarray::Array<f64, D> {
    for mut row in counts.rows_mut() {
        row /= row.sum();
    }
    counts
}

impl Frequencies {
    /// Takes counts as from [`super::count_triples`].
    pub fn new(triples: ArrayView3<f64>) -> Result<Self> {
        let n = triples.dim().2;
        check_positive("the number of states", n)?;
        check_shape("the triples", triples.shape(), &[n + 1, n + 1, n])?;
        let (by_left, by_up) = (triples.sum_axis(Axis(1)), triples.sum_axis(Axis(0)));
        let shares = normalised(by_left.sum_axis(Axis(0)) + 1e-3);
        let prior = PSEUDO_COUNT * (&shares + 0.01 / n as f64);
        let [after_left, after_up] =
            [by_left, by_up].map(|sums| normalised(&sums.slice(s![..n, ..]) + &prior));
        let (left_roots, up_roots) = (after_left.sqrt().insert_axis(Axis(1)), after_up.sqrt());
        let (guess, inner) = (normalised(left_roots * up_roots), triples.slice(s![..n, ..n, ..]));
        Ok(Self {
            table: normalised(PSEUDO_COUNT * guess + inner),
            first_row: normalised(PSEUDO_COUNT * after_left + triples.slice(s![..n, n, ..])),
            first_col: normalised(PSEUDO_COUNT * after_up + triples.slice(s![n, ..n, ..])),
            contexts: inner.sum_axis(Axis(2)) / inner.sum().max(1.0),
            shares,
        })
    }
}

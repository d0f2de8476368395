//! The transition tables that counted labels imply.

use ndarray::{Array1, Array2, Array3, ArrayView3, Axis, s};

use crate::base::error::{check_positive, check_shape};
use crate::base::grid::check_labels;
use crate::base::linalg::normalised;
use crate::{Label, Result};

/// The weight, in sites, of the Dirichlet prior on each row of a table.
const PSEUDO_COUNT: f64 = 0.5;

/// The probabilities of a mesh's states.
#[derive(Debug, Clone)]
pub struct MeshTables {
    /// `[left, up, state]`
    pub table: Array3<f64>,
    /// `[state]` of the first site.
    pub start: Array1<f64>,
    /// `[left, state]`
    pub first_row: Array2<f64>,
    /// `[up, state]`
    pub first_col: Array2<f64>,
    /// `[left, up]`: how often each pair of neighbours occurs.
    pub pair_frequencies: Array2<f64>,
    /// `[state]`: its share of the sites.
    pub shares: Array1<f64>,
}

impl MeshTables {
    /// Relative frequencies of counts as from [`count_triples`]. No entry is zero, because the
    /// decoder's votes can give any triple; a rare pair of neighbours backs off to what each of the
    /// two implies alone.
    pub fn counted(triples: ArrayView3<f64>) -> Result<Self> {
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
            pair_frequencies: inner.sum_axis(Axis(2)) / inner.sum().max(1.0),
            start: shares.clone(),
            shares,
        })
    }
}

/// Counts `[left, up, state]`, with a neighbour outside the image numbered `states`. Triples that
/// hold a negative label are skipped.
pub fn count_triples(labels: &[ArrayView3<Label>], states: usize) -> Result<Array3<f64>> {
    check_labels(labels, states)?;
    // Whole numbers add faster than floats when one count is raised over and over.
    let mut triples = Array3::<u64>::zeros([states + 1, states + 1, states]);
    let counts = triples.as_slice_mut().expect("standard layout");
    let outside = states as Label;
    for image in labels.iter().flat_map(|labels| labels.outer_iter()).filter(|i| !i.is_empty()) {
        let (cols, image) = (image.ncols(), image.as_standard_layout());
        let first = vec![outside; cols];
        let mut above = first.as_slice();
        for row in image.as_slice().expect("standard layout").chunks_exact(cols) {
            let mut left = outside;
            for (&up, &state) in above.iter().zip(row) {
                if (left | up | state) >= 0 {
                    let pair = left as usize * (states + 1) + up as usize;
                    counts[pair * states + state as usize] += 1;
                }
                left = state;
            }
            above = row;
        }
    }
    Ok(triples.mapv(|count| count as f64))
}

//! Merges states, always the two whose union costs a labelling the least log-probability.
//!
//! k-means spends states on whatever lowers the squared error, such as the halves of one noisy
//! region. Starting with too many and merging keeps those that differ in place as well as in value.

use ndarray::{Array2, Array3, ArrayView1, ArrayView3, Axis, s};

use crate::base::error::{check_positive, check_shape};
use crate::{Result, Runtime};

/// A site has two parents, which together tell about this many times as much as one.
const NEIGHBOUR_WEIGHT: f64 = 1.3;

/// For each state, the number of the one among `wanted` that it becomes part of.
///
/// `moments[state, channel]` are the sums of `1, x, x²` over a state's sites, `triples` are as from
/// [`crate::mesh::count_triples`], and no variance counts as less than its channel's `floor`.
pub fn merge_states(
    runtime: &Runtime,
    moments: ArrayView3<f64>,
    triples: ArrayView3<f64>,
    floor: ArrayView1<f64>,
    wanted: usize,
) -> Result<Vec<usize>> {
    let n = moments.dim().0;
    check_positive("the number of states", n.min(wanted))?;
    check_shape("the moments", moments.shape(), &[n, floor.len(), 3])?;
    check_shape("the triples", triples.shape(), &[n + 1, n + 1, n])?;
    let inner = triples.slice(s![..n, ..n, ..]);
    let pairs = inner.sum_axis(Axis(0)) + inner.sum_axis(Axis(1));
    let mut states =
        States { moments: moments.to_owned(), pairs: (&pairs + &pairs.t()) / 4.0, floor };
    let mut names: Vec<usize> = (0..n).collect();
    for _ in wanted..n {
        runtime.check()?;
        let (kept, lost) = states.best_pair();
        states.merge(kept, lost);
        for name in &mut names {
            *name = if *name == lost { kept } else { *name - usize::from(*name > lost) };
        }
    }
    Ok(names)
}

struct States<'a> {
    moments: Array3<f64>,
    /// Symmetric counts of neighbours.
    pairs: Array2<f64>,
    floor: ArrayView1<'a, f64>,
}

impl States<'_> {
    fn best_pair(&self) -> (usize, usize) {
        let n = self.pairs.nrows();
        let alone: Vec<f64> = (0..n).map(|a| self.log_likelihood(a, a) / 2.0).collect();
        let (sizes, terms) = (self.pairs.sum_axis(Axis(1)), self.pairs.mapv(n_log_n));
        let mut best = (f64::NEG_INFINITY, (0, 1));
        for (a, b) in (0..n).flat_map(|a| (a + 1..n).map(move |b| (a, b))) {
            // The table's rows and columns are alike, so both change by `rows`, apart from where
            // they cross.
            let (pairs, mut rows) = (&self.pairs, 0.0);
            for k in (0..n).filter(|&k| k != a && k != b && pairs[[a, k]] * pairs[[b, k]] > 0.0) {
                rows += n_log_n(pairs[[a, k]] + pairs[[b, k]]) - terms[[a, k]] - terms[[b, k]];
            }
            let crossing = n_log_n(pairs[[a, a]] + pairs[[b, b]] + 2.0 * pairs[[a, b]])
                - (terms[[a, a]] + terms[[b, b]] + 2.0 * terms[[a, b]]);
            let shares = n_log_n(sizes[a] + sizes[b]) - n_log_n(sizes[a]) - n_log_n(sizes[b]);
            let labels = shares + NEIGHBOUR_WEIGHT * (2.0 * rows + crossing - 2.0 * shares);
            let gain = labels + self.log_likelihood(a, b) - alone[a] - alone[b];
            if gain > best.0 {
                best = (gain, (a, b));
            }
        }
        best.1
    }

    /// Up to a constant per site, under the one diagonal Gaussian that covers both states.
    fn log_likelihood(&self, a: usize, b: usize) -> f64 {
        let of_channel = |(c, &floor): (usize, &f64)| {
            let [count, sum, squares] =
                [0, 1, 2].map(|at| self.moments[[a, c, at]] + self.moments[[b, c, at]]);
            -0.5 * count * (squares / count - (sum / count).powi(2)).max(floor).ln()
        };
        self.floor.iter().enumerate().map(of_channel).sum()
    }

    fn merge(&mut self, kept: usize, lost: usize) {
        fn fold<D: ndarray::RemoveAxis>(
            array: &mut ndarray::Array<f64, D>,
            axis: Axis,
            kept: usize,
            lost: usize,
        ) {
            let part = array.index_axis(axis, lost).to_owned();
            array.index_axis_mut(axis, kept).scaled_add(1.0, &part);
            array.remove_index(axis, lost);
        }
        fold(&mut self.moments, Axis(0), kept, lost);
        fold(&mut self.pairs, Axis(0), kept, lost);
        fold(&mut self.pairs, Axis(1), kept, lost);
    }
}

fn n_log_n(count: f64) -> f64 {
    if count > 0.0 { count * count.ln() } else { 0.0 }
}

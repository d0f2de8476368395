//! Transitions that heed the sizes of regions (DeMenthon et al., 2000, section 10).
//!
//! Divided through by the two probabilities of leaving, the paper's five cases become one rule.
//! With `h` the odds that the left region grows and `v` the odds that the upper one does, the
//! weights are
//!
//! - `h` for the left state and `v` for the upper one, or `h v` if they are the same;
//! - 1 for all other states together, shared as in the plain table.
//!
//! Dividing by their sum corrects the printed denominators. A neighbour outside has odds of 0.

pub(super) mod decode;
pub(super) mod outlines;
pub(super) mod sizes;

use std::sync::{Arc, Mutex};

use ndarray::{Array2, Array3, ArrayView3};

use self::sizes::{Extent, Scan, Sizes};
use super::transitions::padded;
use crate::base::simd::Lanes;
use crate::{Label, Result};

/// Log-odds are kept within this, so that a product of two odds is a normal `f32`.
const MAX_LOG_ODDS: f64 = 40.0;
/// Larger regions take the odds of this size.
const MAX_TABLE_LEN: usize = 1 << 14;

/// The odds that a region grows by one site.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Odds {
    pub ratio: f32,
    pub log: f32,
}

impl Odds {
    pub const NEVER: Self = Self { ratio: 0.0, log: f32::NEG_INFINITY };
}

/// Every state's odds at every size up to an image's.
#[derive(Debug, Default)]
pub(crate) struct OddsTables {
    len: usize,
    /// `[axis][state, size - 1]`
    axes: [Vec<Odds>; 2],
}

impl OddsTables {
    fn new(sizes: &Sizes, len: usize) -> Self {
        let odds = |log_stay: f64| {
            let log = log_stay - log_stay.exp_m1().abs().ln();
            let log = log.clamp(-MAX_LOG_ODDS, MAX_LOG_ODDS);
            Odds { ratio: log.exp() as f32, log: log as f32 }
        };
        let table = |axis| {
            let states = 0..sizes.means().nrows();
            states.flat_map(|state| sizes.log_stay(state, axis).take(len)).map(odds).collect()
        };
        Self { len, axes: [table(0), table(1)] }
    }

    /// The odds of growing downwards (axis 0) or to the right (axis 1).
    #[inline(always)]
    pub fn get(&self, axis: usize, state: usize, size: usize) -> Odds {
        self.axes[axis][state * self.len + size.min(self.len) - 1]
    }
}

/// What the semi-Markov mesh keeps of the plain table, and the sizes that replace the rest.
#[derive(Debug)]
pub(crate) struct SemiMarkov {
    pub states: usize,
    sizes: Sizes,
    odds: Mutex<Arc<OddsTables>>,
    /// `[left, up, state]`: the log-probability of a state, given that it is neither neighbour's,
    /// and 0 for theirs.
    log_fresh: Array3<f64>,
    /// The same in rows of vectors.
    pub fresh_rows: Vec<Lanes>,
    /// `[left, up]`: the least of such a row.
    pub least_fresh: Vec<f32>,
    /// `[left, up]`: 1, or 0 if no third state is possible.
    pub has_fresh: Vec<f32>,
}

impl SemiMarkov {
    /// Takes the plain `log_table[left, up, state]`, whose last neighbour is the border.
    pub fn new(log_table: ArrayView3<f64>, sizes: Sizes, width: usize) -> Self {
        let states = log_table.dim().2;
        let mut log_fresh = log_table.to_owned();
        let has_fresh = Array2::from_shape_fn([states + 1; 2], |(left, up)| {
            let mut row = log_fresh.slice_mut(ndarray::s![left, up, ..]);
            for neighbour in [left, up].into_iter().filter(|&state| state < states) {
                row[neighbour] = f64::NEG_INFINITY;
            }
            let top = row.fold(f64::NEG_INFINITY, |top, &log| top.max(log));
            if top == f64::NEG_INFINITY {
                return 0.0;
            }
            row -= top + row.fold(0.0, |sum, log| sum + (log - top).exp()).ln();
            1.0
        });
        let has_fresh = has_fresh.into_iter().collect();
        for ((left, up, state), log) in log_fresh.indexed_iter_mut() {
            *log = if state == left || state == up { 0.0 } else { *log };
        }
        let least =
            |row: ndarray::ArrayView1<f64>| row.fold(0.0, |least: f64, &log| least.min(log)) as f32;
        let least_fresh = log_fresh.rows().into_iter().map(least).collect();
        let fresh_rows = padded(log_fresh.view(), width, Lanes::IMPOSSIBLE);
        Self {
            states,
            sizes,
            odds: Mutex::default(),
            log_fresh,
            fresh_rows,
            least_fresh,
            has_fresh,
        }
    }

    /// Tables that reach at least `side`. They are kept for the next image.
    pub fn odds(&self, side: usize) -> Arc<OddsTables> {
        let len = side.min(MAX_TABLE_LEN).next_power_of_two();
        let mut odds = self.odds.lock().expect("no holder panics");
        if odds.len < len {
            *odds = Arc::new(OddsTables::new(&self.sizes, len));
        }
        odds.clone()
    }

    /// The log-probability of each state at a site with these neighbours.
    #[inline]
    pub fn row(&self, odds: &OddsTables, left: Extent, up: Extent) -> impl Fn(usize) -> f64 {
        let parent = |axis, state: Label, size: u32| match usize::try_from(state) {
            Ok(state) => (state, odds.get(axis, state, size as usize)),
            Err(_) => (self.states, Odds::NEVER),
        };
        let ((i, h), (j, v)) = (parent(1, left.state, left.width), parent(0, up.state, up.height));
        let (h, v) = (f64::from(h.ratio), f64::from(v.ratio));
        let (h, v) = if i == j { (h * v, 0.0) } else { (h, v) };
        let total = h + v + f64::from(self.has_fresh[i * (self.states + 1) + j]);
        move |state| match state {
            _ if state == i => (h / total).ln(),
            _ if state == j => (v / total).ln(),
            _ => self.log_fresh[[i, j, state]] - total.ln(),
        }
    }

    /// The log-probability of the transition into each of `labels[row, col]`.
    pub fn log_transitions(&self, labels: &[Label], cols: usize, out: &mut [f64]) -> Result<()> {
        let (odds, mut scan) = (self.odds(cols.max(labels.len() / cols)), Scan::new(cols)?);
        for (&state, out) in labels.iter().zip(out) {
            *out = self.row(&odds, scan.left(), scan.up())(state as usize);
            scan.push(state);
        }
        Ok(())
    }
}

//! An ensemble of random trees, whose posteriors are averaged.

mod batch;
mod passes;
mod sweep;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView1, ArrayView2, ArrayView3, Axis};

pub use passes::{EnsembleInput, Expectation, Prediction, SufficientStats, TREE_MARGIN, TREE_TILE};

use self::sweep::BLOCK;
use super::MeanFieldCrf;
use super::transitions::check_tables;
use crate::Result;
use crate::base::error::check_values;
use crate::base::simd::{Lanes, exp_above, splat};

/// The least probability of any transition. Three children's messages then cannot underflow.
/// Part of the model format: it bounds how firm a saved table can be.
const FLOOR: f64 = 1e-7;
/// Evidence this many nats behind the best counts as none.
const CUTOFF: f32 = -45.0;

/// A tree HMM's transitions, ready for trees rooted at any corner.
#[derive(Debug, Clone)]
pub struct TreeEnsemble {
    states: usize,
    /// `[table, parent, state]` in padded rows: the three axes forwards, then backwards.
    tables: Vec<f32>,
    /// `[table, state, parent]`, likewise.
    transposed: Vec<f32>,
    start: Vec<f32>,
    /// Multiplies the log-emissions.
    weight: f32,
    crf: Option<MeanFieldCrf>,
}

fn padded<'a>(tables: impl Iterator<Item = ArrayView2<'a, f64>>) -> Vec<f32> {
    let mut values = Vec::new();
    for table in tables {
        for row in table.rows() {
            values.extend(row.iter().map(|&probability| probability as f32));
            values.resize(values.len().next_multiple_of(BLOCK), 0.0);
        }
    }
    values
}

impl TreeEnsemble {
    /// Takes `log_transitions[axis, earlier, later]` for the depth, row and column axes, each
    /// state's log-prior, and a `weight` on the log-emissions. Trees that run
    /// backwards use the tables that Bayes' rule gives.
    pub fn new(
        log_transitions: ArrayView3<f64>,
        log_start: ArrayView1<f64>,
        weight: f64,
    ) -> Result<Self> {
        let states = check_tables(log_transitions, log_start)?;
        check_values("the emission weight", [weight], "positive and finite", |w| {
            w > 0.0 && w < 1e6
        })?;
        let normalise = |mut rows: Array2<f64>| {
            for mut row in rows.rows_mut() {
                let total = row.sum().max(f64::MIN_POSITIVE);
                row.mapv_inplace(|probability| (probability / total).max(FLOOR));
                row /= row.sum();
            }
            rows
        };
        let probabilities = |log: f64| log.min(0.0).exp();
        let start = normalise(log_start.insert_axis(Axis(0)).mapv(probabilities));
        let forwards =
            log_transitions.outer_iter().map(|table| normalise(table.mapv(probabilities)));
        let mut tables: Vec<_> = forwards.collect();
        let backwards: Vec<_> = tables.iter().map(|table| normalise(&table.t() * &start)).collect();
        tables.extend(backwards);
        Ok(Self {
            states,
            tables: padded(tables.iter().map(|table| table.view())),
            transposed: padded(tables.iter().map(|table| table.t())),
            start: start.iter().map(|&probability| probability as f32).collect(),
            weight: weight as f32,
            crf: None,
        })
    }

    /// The same ensemble, whose predictions `crf` refines.
    pub fn with_crf(self, crf: MeanFieldCrf) -> Self {
        Self { crf: Some(crf), ..self }
    }

    /// Turns log-emissions into weighted likelihoods whose best is 1. Returns the log of the
    /// factor that was taken out.
    #[simd]
    fn evidence<S: Simd>(&self, simd: S, scores: &mut [Lanes]) -> f64 {
        let mut total = 0.0;
        for sites in scores.chunks_mut(32 * self.states) {
            let mut shift = splat(simd, 0.0);
            for site in sites.chunks_exact_mut(self.states) {
                let mut top = splat(simd, f32::MIN);
                for score in site.iter_mut() {
                    // A site at which nothing is possible is treated as one with no evidence.
                    score.store(score.load(simd).max(-1e30).min(1e30));
                    top = top.max(score.load(simd));
                }
                for score in site {
                    score.store(exp_above(simd, (score.load(simd) - top) * self.weight, CUTOFF));
                }
                shift += top;
            }
            total += f64::from(shift.reduce_sum());
        }
        total * f64::from(self.weight)
    }

    /// One table as `[parent, state]`, in rows of [`Self::width`].
    #[inline(always)]
    fn by_parent(&self, table: u32) -> &[f32] {
        &self.tables[table as usize * self.states * self.width()..]
    }

    /// The same as `[state, parent]`.
    #[inline(always)]
    fn by_state(&self, table: u32) -> &[f32] {
        &self.transposed[table as usize * self.states * self.width()..]
    }

    #[inline(always)]
    fn width(&self) -> usize {
        self.states.next_multiple_of(BLOCK)
    }
}

//! An ensemble of random trees, whose posteriors are averaged.

mod batch;
mod lookup;
mod packing;
mod passes;
mod sweep;
mod tables;
mod tiles;

use std::f32::consts::LOG2_E;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView1, ArrayView3, Axis};

pub use passes::{EnsembleInput, Expectation, Prediction, SufficientStats};
pub use tiles::{TREE_MARGIN, TREE_TILE};

use self::tables::Tables;
use super::MeanFieldCrf;
use super::transitions::check_tables;
use crate::Result;
use crate::base::error::check_values;
use crate::base::simd::{Lanes, exp2_above, splat};

/// The least probability of any transition. Three children's messages then cannot underflow.
/// Part of the model format: it bounds how firm a saved table can be.
const FLOOR: f64 = 1e-7;
/// Evidence this many nats behind the best counts as none.
const CUTOFF: f32 = -45.0;

/// A tree HMM's transitions, ready for trees rooted at any corner.
#[derive(Debug, Clone)]
pub struct TreeEnsemble {
    states: usize,
    /// For the three axes forwards, then backwards.
    tables: Tables,
    start: Vec<f32>,
    /// Multiplies the log-emissions.
    weight: f32,
    crf: Option<MeanFieldCrf>,
    /// A narrower margin than usual, around smaller tiles.
    margin: Option<usize>,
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
            tables: Tables::new(&tables),
            start: start.iter().map(|&probability| probability as f32).collect(),
            weight: weight as f32,
            crf: None,
            margin: None,
        })
    }

    /// The same ensemble, whose predictions `crf` refines.
    pub fn with_crf(self, crf: MeanFieldCrf) -> Self {
        Self { crf: Some(crf), ..self }
    }

    /// The same ensemble, for evidence so strong that a state hardly depends on sites more than
    /// `margin` away, or two thirds of that in a volume. It labels in smaller tiles.
    pub fn with_margin(self, margin: usize) -> Self {
        Self { margin: Some(margin.min(TREE_MARGIN.0)), ..self }
    }

    /// Turns log-emissions into weighted likelihoods whose best is 1. Returns the log of the
    /// factor that was taken out.
    fn evidence<S: Simd>(&self, simd: S, scores: &mut [Lanes]) -> f64 {
        match self.states {
            2 => self.sized_evidence::<S, 2>(simd, scores),
            3 => self.sized_evidence::<S, 3>(simd, scores),
            _ => self.sized_evidence::<S, 0>(simd, scores),
        }
    }

    /// `N` is the number of states, or 0 if that is only known at run time.
    #[simd]
    fn sized_evidence<S: Simd, const N: usize>(&self, simd: S, scores: &mut [Lanes]) -> f64 {
        let n = if N == 0 { self.states } else { N };
        let (mut total, weight) = (0.0, self.weight * LOG2_E);
        for sites in scores.chunks_mut(32 * n) {
            let mut shift = splat(simd, 0.0);
            for site in sites.chunks_exact_mut(n) {
                let mut top = splat(simd, f32::MIN);
                for score in site.iter_mut() {
                    // A site at which nothing is possible is treated as one with no evidence.
                    score.store(score.load(simd).max(-1e30).min(1e30));
                    top = top.max(score.load(simd));
                }
                for score in site {
                    let bits = (score.load(simd) - top) * weight;
                    score.store(exp2_above(simd, bits, CUTOFF * LOG2_E));
                }
                shift += top;
            }
            total += f64::from(shift.reduce_sum());
        }
        total * f64::from(self.weight)
    }
}

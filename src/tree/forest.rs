//! Exact posteriors on one tree after another, for eight windows at once.
//!
//! Each lane of a vector is its own window and all lanes share the tree, so a message is a plain
//! matrix product with no shuffles. Probabilities are rescaled at every site, which is cheaper
//! than logarithms and safe because no transition is smaller than [`FLOOR`].

use fearless_simd::{f32x8, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView1, ArrayView3, Axis};

use super::parents::{Link, Links};
use super::{Context, check_tables};
use crate::Result;
use crate::error::check_values;
use crate::runtime::resize;
use crate::simd::{Lanes, exp_above, ln, splat};

/// The least chance of any transition. Three children's messages then cannot underflow.
const FLOOR: f64 = 1e-7;
/// Evidence this many nats behind the best counts as none.
const CUTOFF: f32 = -45.0;

/// A tree HMM's transitions, ready for trees rooted at any corner.
#[derive(Debug, Clone)]
pub struct Forest {
    pub(super) states: usize,
    /// `[table, parent, state]`: the three axes forwards, then backwards.
    pub(super) tables: Vec<f32>,
    /// `[table, state, parent]`
    transposed: Vec<f32>,
    start: Vec<f32>,
    /// Multiplies the log-emissions.
    weight: f32,
    pub(super) context: Option<Context>,
}

/// The working arrays of one sweep, `[site, state]`.
#[derive(Default)]
pub(super) struct Sweep {
    /// The likelihood of each subtree, and after the sweep the posteriors.
    pub beliefs: Vec<Lanes>,
    /// What each site tells its parent, then the factor by which that was scaled.
    messages: Vec<Lanes>,
    ratios: Vec<Lanes>,
}

/// What a training sweep adds up.
pub(super) struct Tally<'a> {
    /// `[site]`: 1 where there is an observation.
    pub present: &'a [Lanes],
    /// `[table, state, parent]`, still to be multiplied by the tables.
    pub pairs: &'a mut [Lanes],
    pub log_likelihood: f64,
}

/// `[site, axis]`: the chance that a site is cut off from its predecessor, and is drawn afresh.
#[derive(Clone, Copy)]
pub(super) struct Cuts<'a> {
    pub chances: &'a [Lanes],
    /// How many of the last axes `chances` covers.
    pub axes: usize,
}

impl Cuts<'_> {
    #[inline(always)]
    fn of<S: Simd>(&self, simd: S, link: &Link) -> f32x8<S> {
        let axis = (link.table as usize % 3 + self.axes).saturating_sub(3);
        self.chances[link.site.max(link.parent) as usize * self.axes + axis].load(simd)
    }
}

/// Hands each element of `matrix * x` to `take`. Four rows at a time share the loads of `x`.
#[inline(always)]
fn multiply<S: Simd>(simd: S, matrix: &[f32], x: &[Lanes], mut take: impl FnMut(usize, f32x8<S>)) {
    let n = x.len();
    let mut row = 0;
    while row + 4 <= n {
        let rows = [0, 1, 2, 3].map(
            #[inline(always)]
            |r| &matrix[(row + r) * n..][..n],
        );
        let mut sums = [splat(simd, 0.0); 4];
        for col in 0..n {
            let x = x[col].load(simd);
            for r in 0..4 {
                sums[r] = x.mul_add(rows[r][col], sums[r]);
            }
        }
        for r in 0..4 {
            take(row + r, sums[r]);
        }
        row += 4;
    }
    for row in row..n {
        take(row, dot(simd, &matrix[row * n..][..n], x));
    }
}

#[inline(always)]
fn dot<S: Simd>(simd: S, weights: &[f32], x: &[Lanes]) -> f32x8<S> {
    let mut sum = splat(simd, 0.0);
    for (&weight, x) in weights.iter().zip(x) {
        sum = x.load(simd).mul_add(weight, sum);
    }
    sum
}

impl Forest {
    /// Takes `log_transitions[axis, earlier, later]` for the depth, row and column axes, each
    /// state's log-share of the sites, and a `weight` on the log-emissions. Trees that run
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
                row.mapv_inplace(|chance| (chance / total).max(FLOOR));
                row /= row.sum();
            }
            rows
        };
        let chances = |log: f64| log.min(0.0).exp();
        let start = normalise(log_start.insert_axis(Axis(0)).mapv(chances));
        let forwards = log_transitions.outer_iter().map(|table| normalise(table.mapv(chances)));
        let mut tables: Vec<_> = forwards.collect();
        let backwards: Vec<_> = tables.iter().map(|table| normalise(&table.t() * &start)).collect();
        tables.extend(backwards);
        let narrow = |&chance: &f64| chance as f32;
        Ok(Self {
            states,
            tables: tables.iter().flatten().map(narrow).collect(),
            transposed: tables.iter().flat_map(|table| table.t().into_iter()).map(narrow).collect(),
            start: start.iter().map(narrow).collect(),
            weight: weight as f32,
            context: None,
        })
    }

    /// The same forest, whose predictions end with a last step.
    pub fn with_context(self, context: Context) -> Self {
        Self { context: Some(context), ..self }
    }

    /// Turns log-emissions into weighted likelihoods whose best is 1. Returns the log of the
    /// factor that was taken out.
    #[simd]
    pub(super) fn evidence<S: Simd>(&self, simd: S, scores: &mut [Lanes]) -> f64 {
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

    /// Leaves the posteriors under one tree in `sweep.beliefs`.
    pub(super) fn sweep<S: Simd>(
        &self,
        simd: S,
        tree: &Links,
        evidence: &[Lanes],
        cuts: Option<Cuts>,
        tally: Option<&mut Tally>,
        sweep: &mut Sweep,
    ) -> Result<()> {
        let n = self.states;
        resize(&mut sweep.beliefs, Lanes::ZERO, evidence.len())?;
        resize(&mut sweep.messages, Lanes::ZERO, evidence.len() / n * (n + 1))?;
        resize(&mut sweep.ratios, Lanes::ZERO, n)?;
        sweep.beliefs.copy_from_slice(evidence);
        // With few states, loop overhead would cost more than the arithmetic.
        match n {
            2 => self.sweep_sized::<S, 2>(simd, tree, cuts, tally, sweep),
            3 => self.sweep_sized::<S, 3>(simd, tree, cuts, tally, sweep),
            4 => self.sweep_sized::<S, 4>(simd, tree, cuts, tally, sweep),
            _ => self.sweep_sized::<S, 0>(simd, tree, cuts, tally, sweep),
        }
        Ok(())
    }

    /// `N` is the number of states, or 0 if that is only known at run time.
    #[simd]
    fn sweep_sized<S: Simd, const N: usize>(
        &self,
        simd: S,
        tree: &Links,
        cuts: Option<Cuts>,
        mut tally: Option<&mut Tally>,
        sweep: &mut Sweep,
    ) {
        let n = if N == 0 { self.states } else { N };
        let (beliefs, messages) = (&mut sweep.beliefs[..], &mut sweep.messages[..]);
        let (ratios, start) = (&mut sweep.ratios[..n], &self.start[..n]);
        let one = splat(simd, 1.0);

        for links in tree.links.rchunks(64) {
            let mut log_scale = splat(simd, 0.0);
            for link in links.iter().rev() {
                let own = &beliefs[link.site as usize * n..][..n];
                let (message, scale) =
                    messages[link.site as usize * (n + 1)..][..=n].split_at_mut(n);
                let table = &self.tables[link.table as usize * n * n..][..n * n];
                let (kept, fresh) = match &cuts {
                    Some(cuts) => {
                        (one - cuts.of(simd, link), cuts.of(simd, link) * dot(simd, start, own))
                    }
                    None => (one, splat(simd, 0.0)),
                };
                let mut total = splat(simd, 0.0);
                multiply(
                    simd,
                    table,
                    own,
                    #[inline(always)]
                    |parent, sum| {
                        let sum = sum.mul_add(kept, fresh);
                        message[parent].store(sum);
                        total += sum;
                    },
                );
                let inverse = one / total;
                scale[0].store(inverse);
                for (parent, message) in
                    beliefs[link.parent as usize * n..][..n].iter_mut().zip(message)
                {
                    message.store(message.load(simd) * inverse);
                    parent.store(parent.load(simd) * message.load(simd));
                }
                if tally.is_some() {
                    log_scale += ln(simd, total);
                }
            }
            if let Some(tally) = &mut tally {
                tally.log_likelihood += f64::from(log_scale.reduce_sum());
            }
        }

        let root = &mut beliefs[tree.root * n..][..n];
        let total = dot(simd, start, root);
        for (belief, &share) in root.iter_mut().zip(start) {
            belief.store(belief.load(simd) * share / total);
        }
        if let Some(tally) = &mut tally {
            tally.log_likelihood += f64::from(ln(simd, total).reduce_sum());
        }

        for link in &tree.links {
            let (site, parent) = (link.site as usize, link.parent as usize);
            let (message, scale) = messages[site * (n + 1)..][..=n].split_at(n);
            // What the parent believes without this subtree.
            let mut total = splat(simd, 0.0);
            for ((ratio, belief), message) in
                ratios.iter_mut().zip(&beliefs[parent * n..][..n]).zip(message)
            {
                ratio.store(belief.load(simd) / message.load(simd));
                total += ratio.load(simd);
            }
            let (kept, fresh) = match &cuts {
                Some(cuts) => (one - cuts.of(simd, link), cuts.of(simd, link) * total),
                None => (one, splat(simd, 0.0)),
            };
            let (own, scale) = (&mut beliefs[site * n..][..n], scale[0].load(simd));
            if let Some(tally) = &mut tally {
                let weight =
                    tally.present[site].load(simd) * tally.present[parent].load(simd) * kept;
                let pairs = &mut tally.pairs[link.table as usize * n * n..][..n * n];
                for (pairs, own) in pairs.chunks_exact_mut(n).zip(own.iter()) {
                    let own = own.load(simd) * scale * weight;
                    for (pair, ratio) in pairs.iter_mut().zip(ratios.iter()) {
                        pair.store(ratio.load(simd).mul_add(own, pair.load(simd)));
                    }
                }
            }
            let table = &self.transposed[link.table as usize * n * n..][..n * n];
            multiply(
                simd,
                table,
                ratios,
                #[inline(always)]
                |state, sum| {
                    let prior = sum.mul_add(kept, fresh * start[state]);
                    own[state].store(own[state].load(simd) * scale * prior);
                },
            );
        }
    }
}

//! Learns the outlines from labels: a multinomial logistic regression on the claims.

use std::collections::HashMap;

use ndarray::{Array1, Array2, Array3, ArrayView3, Axis};

use super::claims::{GRADES, ROLES, RunScan};
use super::{FACTORS, Outlines};
use crate::mesh::Sizes;
use crate::{Label, Result, Runtime};

const ROUNDS: usize = 15;
/// Each factor's shrinkage to its first value, in sites. The first factor is nearly free.
const PRIOR_WEIGHTS: [f64; FACTORS] = [0.02, 0.5, 0.5, 0.5];
/// The first log-odds of each role.
const FIRST_LOG_ODDS: [f64; ROLES] = [6.0, 4.0, 4.0, 4.0, 0.0];
/// The weight, in sites, of the guess that fills each row of the births.
const PSEUDO_COUNT: f64 = 0.1;

/// The slots of each claim on a site.
type Contest = [Option<[u32; FACTORS]>; 3];
/// A contest, and how often each claim, or none, won it.
type Outcomes = (Contest, [f64; 4]);

impl Outlines {
    /// Learns from flat images of labels. Negative labels are skipped.
    pub fn fit(runtime: &Runtime, labels: &[ArrayView3<Label>], states: usize) -> Result<Self> {
        let sizes = Sizes::measure(labels, states)?;
        let first_value = |(_, role, slot): (usize, usize, usize)| {
            if slot < GRADES { FIRST_LOG_ODDS[role].exp() } else { 1.0 }
        };
        let shape = [states, ROLES, Self::OWN_SLOTS + states + 1];
        let mut outlines = Self {
            factors: Array3::from_shape_fn(shape, first_value),
            births: Array3::zeros([states + 1, states + 1, states]),
            means: sizes.means().to_owned(),
            limits: Array2::zeros([states, 2]),
            shares: Array1::zeros(states),
        };
        let outcomes = outlines.observe(runtime, labels)?;
        let used = outlines.shares.iter().filter(|&&share| share > 0.0).count();
        let factors = outlines.factors.as_slice_mut().expect("standard layout");
        regress(runtime, factors, &outcomes, used)?;
        Ok(outlines)
    }

    /// Fills in all but the factors, and returns the contests in the order of their first sites.
    fn observe(
        &mut self,
        runtime: &Runtime,
        labels: &[ArrayView3<Label>],
    ) -> Result<Vec<Outcomes>> {
        let n = self.states();
        let (mut places, mut outcomes) = (HashMap::new(), Vec::<Outcomes>::new());
        let (mut touching, mut sides) = (Array2::<f64>::zeros([n + 1, n + 1]), [0, 0]);
        for image in labels.iter().flat_map(|l| l.outer_iter()).filter(|image| !image.is_empty()) {
            sides = [image.nrows().max(sides[0]), image.ncols().max(sides[1])];
            let mut scan = RunScan::new(image.ncols(), n)?;
            for &label in &image {
                runtime.check()?;
                let (claims, (left, up)) = (scan.claims(), scan.parents());
                let state = usize::try_from(label).unwrap_or(n);
                let sizes = scan.push(state);
                if state == n {
                    continue;
                }
                let contest = claims.map(|claim| Some(self.slots(&claim?).map(|slot| slot as u32)));
                let place = *places.entry(contest).or_insert_with(|| {
                    outcomes.push((contest, [0.0; 4]));
                    outcomes.len() - 1
                });
                let winner = claims.iter().position(|c| c.is_some_and(|c| c.state == state));
                outcomes[place].1[winner.unwrap_or(3)] += 1.0;
                self.births[[left, up, state]] += f64::from(winner.is_none());
                for axis in 0..2 {
                    let limit = &mut self.limits[[state, axis]];
                    *limit = limit.max(sizes[axis] as f64);
                }
                self.shares[state] += 1.0;
                touching[[left, state]] += 1.0;
                touching[[up, state]] += 1.0;
            }
        }
        // A state that spans most of the image, like a background, may well go on beyond it.
        for mut limits in self.limits.rows_mut() {
            if (0..2).any(|axis| 2.0 * limits[axis] > sides[axis] as f64) {
                limits.fill(0.0);
            }
        }
        self.shares /= self.shares.sum().max(1.0);
        // Where no birth was seen, the likely states are those that touch the parents elsewhere.
        touching = &touching + &touching.t();
        touching.diag_mut().fill(0.0);
        let totals = touching.sum_axis(Axis(1)) + 1.0;
        for ((left, up, state), weight) in self.births.indexed_iter_mut() {
            let beside = |parent| touching[[parent, state]] / totals[parent];
            *weight += PSEUDO_COUNT * (beside(left) + beside(up) + 1e-3 * self.shares[state]);
        }
        Ok(outcomes)
    }
}

/// Raises the likelihood of the outcomes by damped Newton steps on one kind of factor at a time.
fn regress(
    runtime: &Runtime,
    factors: &mut [f64],
    outcomes: &[Outcomes],
    used: usize,
) -> Result<()> {
    let first = factors.to_vec();
    for kind in (0..FACTORS).cycle().take(ROUNDS * FACTORS) {
        runtime.check()?;
        // For each factor, the gradient and the curvature of the log-likelihood.
        let mut sums = vec![(0.0, 0.0); factors.len()];
        for (contest, wins) in outcomes {
            let product =
                |slots: [u32; FACTORS]| slots.iter().map(|&s| factors[s as usize]).product();
            let odds: [f64; 3] = contest.map(|slots| slots.map_or(0.0, product));
            let is_open = contest.iter().flatten().count() < used;
            let (total, sites) =
                (odds.iter().sum::<f64>() + f64::from(is_open), wins.iter().sum::<f64>());
            for claim in 0..3 {
                let Some(slots) = contest[claim] else { continue };
                let (sum, probability) = (&mut sums[slots[kind] as usize], odds[claim] / total);
                sum.0 += wins[claim] - sites * probability;
                sum.1 += sites * probability * (1.0 - probability);
            }
        }
        let prior = PRIOR_WEIGHTS[kind];
        for ((factor, first), (gradient, curvature)) in factors.iter_mut().zip(&first).zip(sums) {
            if curvature > 0.0 {
                let step = (gradient - prior * (*factor / first).ln()) / (curvature + prior);
                *factor *= (0.8 * step).clamp(-1.0, 1.0).exp();
            }
        }
    }
    Ok(())
}

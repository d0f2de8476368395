//! Fits the CRF's weights, by multinomial logistic regression on sites whose states are known.

use fearless_simd::{dispatch, f32x8, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array1, Array2};

use super::{CUT_TERM, CrfInputs, EVIDENCE_TERM, MeanFieldCrf, TERMS, log_evidence, offsets};
use crate::base::grid::volume;
use crate::base::linalg::solve;
use crate::base::runtime::sum_in_order;
use crate::base::simd::{LANES, Lanes, exp, splat};
use crate::{Result, Runtime};

/// The states that compete at a site in the regression: its true one and the likeliest others.
const COMPETITORS: usize = 3;
const NEWTON_STEPS: usize = 7;
/// The precision of the prior on each weight.
const RIDGE: f64 = 2.0;
/// Sites are visited this far apart, so that the first few cover a window.
const SPACING: usize = 17;

/// The terms of the competing states at one site, less those of its true state.
pub(in crate::tree) type Example = [[f32; TERMS]; COMPETITORS - 1];

impl MeanFieldCrf {
    /// Where the regression starts: the evidence as it is, and a Potts prior.
    pub(in crate::tree) fn prior(is_volume: bool) -> Self {
        let mut weights = [0.0; TERMS];
        weights[..if is_volume { 3 } else { 4 }].fill(1.0);
        weights[EVIDENCE_TERM] = 1.0;
        Self { offsets: offsets(is_volume), weights }
    }

    /// Adds a Potts prior of strength `offset`, and raises the evidence's weight to at least that.
    ///
    /// Where the residuals are an image's structure rather than noise, the bootstrap can give
    /// weights that dither a gradient.
    pub fn with_potts_offset(mut self, offset: f32) -> Result<Self> {
        let prior = Self::prior(self.is_volume());
        for term in 0..self.offsets.len() {
            self.weights[term] += offset * prior.weights[term];
        }
        self.weights[EVIDENCE_TERM] = self.weights[EVIDENCE_TERM].max(offset);
        Self::new(&self.weights, self.is_volume())
    }

    fn is_volume(&self) -> bool {
        self.offsets.iter().any(|offset| offset[0] != 0)
    }

    /// The hard examples: sites whose true state, in `truth`, leads by less than 7 nats. The others
    /// add nearly nothing to the gradient. It stops at about `quota`, spread over the windows.
    #[simd]
    pub(in crate::tree) fn examples<S: Simd>(
        &self,
        simd: S,
        (around, evidence): (CrfInputs, &[Lanes]),
        beliefs: &[Lanes],
        truth: &[Lanes],
        quota: usize,
    ) -> Vec<Example> {
        let (n, shape) = (around.states, around.shape);
        let mut examples = Vec::new();
        let mut terms = vec![[Lanes::ZERO; TERMS]; n];
        let mut odds = vec![Lanes::ZERO; n];
        for site in (0..SPACING).flat_map(|first| (first..volume(shape)).step_by(SPACING)) {
            if examples.len() >= quota {
                break;
            }
            let at = [site / (shape[1] * shape[2]), site / shape[2] % shape[1], site % shape[2]];
            // Near an edge the neighbourhood is not what it will be inside an image.
            if (0..3).any(|a| shape[a] > 8 && (at[a] < 2 || at[a] + 2 >= shape[a])) {
                continue;
            }
            for (term, &offset) in self.offsets.iter().enumerate() {
                let (ahead, behind) = (around.place(at, offset, 1), around.place(at, offset, -1));
                for (state, terms) in terms.iter_mut().enumerate() {
                    terms[term].store(
                        beliefs[ahead + state].load(simd) + beliefs[behind + state].load(simd),
                    );
                }
            }
            terms.iter_mut().for_each(|terms| terms[CUT_TERM] = Lanes::ZERO);
            around.across_cuts(
                simd,
                at,
                site,
                #[inline(always)]
                |place, cut| {
                    for (terms, probability) in terms.iter_mut().zip(&beliefs[place..]) {
                        terms[CUT_TERM]
                            .store(probability.load(simd).mul_add(cut, terms[CUT_TERM].load(simd)));
                    }
                },
            );
            for (state, terms) in terms.iter_mut().enumerate() {
                let own = log_evidence(simd, evidence[site * n + state].load(simd));
                terms[EVIDENCE_TERM].store(own.max(-20.0));
                let mut sum = splat(simd, 0.0);
                for (term, &weight) in terms.iter().zip(&self.weights) {
                    sum = term.load(simd).mul_add(weight, sum);
                }
                odds[state].store(sum);
            }
            for lane in (0..LANES)
                .filter(|&lane| around.present[site].0[lane] > 0.0 && truth[site].0[lane] >= 0.0)
            {
                let target = (truth[site].0[lane] as usize).min(n - 1);
                let mut competitors = [(f32::NEG_INFINITY, target); COMPETITORS - 1];
                for state in (0..n).filter(|&state| state != target) {
                    let mut entry = (odds[state].0[lane], state);
                    for competitor in &mut competitors {
                        if entry.0 > competitor.0 {
                            std::mem::swap(competitor, &mut entry);
                        }
                    }
                }
                if odds[target].0[lane] - competitors[0].0 < 7.0 {
                    examples.push(competitors.map(|(_, competitor)| {
                        let mut lead = std::array::from_fn(|t| {
                            terms[competitor][t].0[lane] - terms[target][t].0[lane]
                        });
                        if competitor == target {
                            lead[EVIDENCE_TERM] = f32::NAN;
                        }
                        lead
                    }));
                }
            }
        }
        examples
    }

    /// Newton's method on the regression, from these weights, which are also its prior's mean.
    pub(in crate::tree) fn fitted(&self, runtime: &Runtime, examples: &[Example]) -> Result<Self> {
        let mut weights = self.weights;
        for _ in 0..NEWTON_STEPS {
            let part = |examples: &[Example]| {
                Ok(dispatch!(runtime.level, simd => derivatives(simd, &weights, examples)))
            };
            let [curvature @ .., gradient] = sum_in_order(examples, 512, &part, &|mut a, b| {
                a.as_flattened_mut().iter_mut().zip(b.as_flattened()).for_each(|(a, b)| *a += b);
                a
            })?;
            let matrix = Array2::from_shape_fn([TERMS; 2], |(i, j)| {
                f64::from(curvature[i][j]) * if i == j { 1.001 } else { 1.0 }
                    + RIDGE * f64::from(i == j)
            });
            let slope =
                |t: usize| f64::from(gradient[t]) + RIDGE * f64::from(weights[t] - self.weights[t]);
            let step = solve(matrix.view(), Array1::from_shape_fn(TERMS, slope).view())?;
            weights.iter_mut().zip(step).for_each(|(weight, step)| *weight -= step as f32);
        }
        Self::new(&weights, self.is_volume())
    }
}

/// The loss's curvature, of which only the lower triangle is whole, and then its gradient.
#[simd]
fn derivatives<S: Simd>(
    simd: S,
    weights: &[f32; TERMS],
    examples: &[Example],
) -> [[f32; TERMS]; TERMS + 1] {
    // Each competitor's log-odds against the true state, eight examples to a vector.
    let mut odds = vec![[Lanes::IMPOSSIBLE; COMPETITORS - 1]; examples.len().div_ceil(LANES)];
    for (at, competitors) in examples.iter().enumerate() {
        for (lead, odds) in competitors.iter().zip(&mut odds[at / LANES]) {
            let mut sum = splat(simd, 0.0);
            for (a, b) in lead.as_chunks().0.iter().zip(weights.as_chunks().0) {
                sum = f32x8::load_array_ref(simd, a).mul_add(f32x8::load_array_ref(simd, b), sum);
            }
            odds.0[at % LANES] = sum.reduce_sum().clamp(-30.0, 30.0);
        }
    }
    for group in &mut odds {
        let mut total = splat(simd, 1.0);
        for odds in group.iter_mut() {
            // An absent competitor's are NaN, which this makes 0.
            odds.store(exp(simd, odds.load(simd)));
            total += odds.load(simd);
        }
        for odds in group {
            odds.store(odds.load(simd) / total);
        }
    }
    let (mut gradient, mut bent) = ([splat(simd, 0.0); TERMS / LANES], Vec::new());
    for (at, competitors) in examples.iter().enumerate() {
        for (lead, probabilities) in competitors.iter().zip(&odds[at / LANES]) {
            let probability = probabilities.0[at % LANES];
            if probability > 0.0 {
                for (sum, terms) in gradient.iter_mut().zip(lead.as_chunks().0) {
                    *sum = f32x8::load_array_ref(simd, terms).mul_add(probability, *sum);
                }
            }
            // Each competitor's own curvature, kept from vanishing so that a step stays short.
            let bend = probability * (1.0 - probability).max(0.25);
            if bend > 1e-3 {
                bent.push((bend, lead));
            }
        }
    }
    let mut sums = [[0.0; TERMS]; TERMS + 1];
    for (sum, out) in gradient.iter().zip(sums[TERMS].as_chunks_mut().0) {
        sum.store_array(out);
    }
    for rows in 0..TERMS / LANES {
        for columns in 0..=rows {
            let mut block = [splat(simd, 0.0); LANES];
            for &(bend, lead) in &bent {
                let lead = lead.as_chunks::<LANES>().0;
                let scaled = f32x8::load_array_ref(simd, &lead[columns]) * bend;
                for row in 0..LANES {
                    block[row] = scaled.mul_add(lead[rows][row], block[row]);
                }
            }
            for row in 0..LANES {
                block[row].store_array(&mut sums[rows * LANES + row].as_chunks_mut().0[columns]);
            }
        }
    }
    sums
}

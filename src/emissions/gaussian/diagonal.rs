//! A short cut for the commonest emissions: one diagonal Gaussian per state.
//!
//! Decoders want vectors across states, and give each site one label. Working in those terms
//! saves packing the sites and transposing the scores.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::{MAX_DISTANCE, SUMS};
use crate::Label;
use crate::base::simd::{LANES, Lanes, splat};

/// One channel of eight states. A site scores `peak - ((x - mean) * scale)²`.
#[derive(Debug, Clone, Copy)]
struct Term {
    mean: Lanes,
    scale: Lanes,
    peak: Lanes,
}

#[derive(Debug)]
pub(crate) struct Diagonal {
    channels: usize,
    /// `[vector, channel]`
    terms: Vec<Term>,
    /// `[vector]`: 0 for a state and minus infinity for padding.
    blank: Vec<Lanes>,
    /// `[state, channel]`
    means: Vec<f32>,
}

impl Diagonal {
    /// Takes means and inverse deviations as `[state, channel]`.
    pub(super) fn new(means: &[f32], factors: &[f32], channels: usize) -> Self {
        let states = means.len() / channels;
        let mut blank = vec![Lanes::IMPOSSIBLE; states.div_ceil(LANES)];
        let term = Term { mean: Lanes::ZERO, scale: Lanes([1.0; LANES]), peak: Lanes::ZERO };
        let mut terms = vec![term; blank.len() * channels];
        for (at, (&mean, &factor)) in means.iter().zip(factors).enumerate() {
            let (vector, lane) = (at / channels / LANES, at / channels % LANES);
            let term = &mut terms[vector * channels + at % channels];
            term.mean.0[lane] = mean;
            term.scale.0[lane] = factor * std::f32::consts::FRAC_1_SQRT_2;
            term.peak.0[lane] = factor.ln() - 0.5 * std::f32::consts::TAU.ln();
            blank[vector].0[lane] = 0.0;
        }
        Self { channels, terms, blank, means: means.to_vec() }
    }

    /// Writes `scores[site, vector]`, with `width` vectors per site, from `values[site, channel]`.
    #[simd]
    pub fn score<S: Simd>(&self, simd: S, values: &[f32], scores: &mut [Lanes], width: usize) {
        for vector in 0..width {
            let outputs = scores[vector..].iter_mut().step_by(width);
            let Some(blank) = self.blank.get(vector) else {
                outputs.for_each(|out| *out = Lanes::IMPOSSIBLE);
                continue;
            };
            let terms = &self.terms[vector * self.channels..][..self.channels];
            // A known number of channels keeps the terms in registers.
            match terms {
                [a] => add_terms(simd, &[*a], blank, values, outputs),
                [a, b, c] => add_terms(simd, &[*a, *b, *c], blank, values, outputs),
                _ => add_terms(simd, terms, blank, values, outputs),
            }
        }
    }

    /// Adds each site to its label's moments.
    pub fn accumulate(&self, values: &[f32], labels: &[Label], moments: &mut [f64]) {
        match self.channels {
            1 => self.add_sites(1, values, labels, moments),
            3 => self.add_sites(3, values, labels, moments),
            channels => self.add_sites(channels, values, labels, moments),
        }
    }

    #[inline(always)]
    fn add_sites(&self, channels: usize, values: &[f32], labels: &[Label], moments: &mut [f64]) {
        let moments = moments.as_chunks_mut::<SUMS>().0;
        for (site, &label) in values.chunks_exact(channels).zip(labels) {
            let Ok(state) = usize::try_from(label) else { continue };
            let means = &self.means[state * channels..][..channels];
            let sums = &mut moments[state * channels..][..channels];
            for ((&value, &mean), sums) in site.iter().zip(means).zip(sums) {
                if !value.is_nan() {
                    let deviation = f64::from(value) - f64::from(mean);
                    sums[0] += 1.0;
                    sums[1] += deviation;
                    sums[2] += deviation * deviation;
                }
            }
        }
    }
}

#[inline(always)]
fn add_terms<'a, S: Simd>(
    simd: S,
    terms: &[Term],
    blank: &Lanes,
    values: &[f32],
    outputs: impl Iterator<Item = &'a mut Lanes>,
) {
    let peak = terms
        .iter()
        .fold(Lanes::ZERO, |sum, term| Lanes(std::array::from_fn(|at| sum.0[at] + term.peak.0[at])))
        .load(simd);
    for (site, out) in values.chunks_exact(terms.len()).zip(outputs) {
        if terms.len() <= 3 && !site.iter().sum::<f32>().is_nan() {
            let mut sum = peak;
            for (term, &value) in terms.iter().zip(site) {
                let z = (term.mean.load(simd) - value) * term.scale.load(simd);
                sum = (-z).mul_add(z, sum);
            }
            out.store(sum.max(-0.5 * MAX_DISTANCE) + blank.load(simd));
            continue;
        }
        // With many channels, one sum would make each addition wait for the last.
        let mut sums = [splat(simd, 0.0); 2];
        for (term, &value) in terms.iter().zip(site) {
            if !value.is_nan() {
                let z = (term.mean.load(simd) - value) * term.scale.load(simd);
                sums = [sums[1], sums[0] + (-z).mul_add(z, term.peak.load(simd))];
            }
        }
        out.store((sums[0] + sums[1]).max(-0.5 * MAX_DISTANCE) + blank.load(simd));
    }
}

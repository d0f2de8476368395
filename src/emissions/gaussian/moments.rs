//! The weighted sums of sites from which Gaussians are estimated.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::chunk::{CHUNK, Chunk};
use super::{Gaussians, SUMS};
use crate::Result;
use crate::base::simd::{Lanes, exp, splat};

impl Gaussians {
    #[simd]
    pub(crate) fn accumulate<S: Simd>(
        &self,
        simd: S,
        sites: &[Lanes],
        weights: &[Lanes],
        moments: &mut [f64],
    ) -> Result<()> {
        let (states, channels) = (self.states, self.channels);
        let mut chunk = Chunk::new(channels);
        let chunks = sites.chunks(CHUNK * self.columns()).zip(weights.chunks(CHUNK * states));
        for (sites, weights) in chunks {
            self.load(simd, sites, &mut chunk)?;
            if self.components == 1 && chunk.partial.is_empty() {
                match (channels, self.has_bias_field()) {
                    (1, false) => self.add_plain::<S, 1, false>(simd, &chunk, weights, moments),
                    (1, true) => self.add_plain::<S, 1, true>(simd, &chunk, weights, moments),
                    (3, false) => self.add_plain::<S, 3, false>(simd, &chunk, weights, moments),
                    (3, true) => self.add_plain::<S, 3, true>(simd, &chunk, weights, moments),
                    _ => self.add_any(simd, &mut chunk, weights, moments),
                }
            } else {
                self.add_any(simd, &mut chunk, weights, moments);
            }
        }
        Ok(())
    }

    /// Grey or colour sites that have all their channels or none, whose sums fit in registers.
    #[inline(always)]
    fn add_plain<S: Simd, const C: usize, const BIASED: bool>(
        &self,
        simd: S,
        chunk: &Chunk,
        weights: &[Lanes],
        moments: &mut [f64],
    ) {
        let (zero, width, values) = (splat(simd, 0.0), self.moments_shape()[2], &chunk.values[..C]);
        for (state, moments) in moments.chunks_exact_mut(C * width).enumerate() {
            let means = &self.means[state * C..][..C];
            let loadings =
                self.loadings.as_ref().map_or(&[0.0; C][..], |all| &all[state * C..][..C]);
            let (mut count, mut sum_f, mut sum_ff) = (zero, zero, zero);
            let (mut sum_r, mut sum_fr, mut products) = ([zero; C], [zero; C], [[zero; C]; C]);
            for v in 0..chunk.len.min(CHUNK) {
                let weight =
                    weights[v * self.states + state].load(simd) * chunk.present[0][v].load(simd);
                let (f, mut r) = (chunk.field[v].load(simd), [zero; C]);
                count += weight;
                for c in 0..C {
                    r[c] = values[c][v].load(simd) - means[c];
                    if BIASED {
                        r[c] = f.mul_add(-loadings[c], r[c]);
                        sum_fr[c] = (weight * f).mul_add(r[c], sum_fr[c]);
                    }
                    sum_r[c] += weight * r[c];
                    for other in 0..=c {
                        products[c][other] = (weight * r[c]).mul_add(r[other], products[c][other]);
                    }
                }
                if BIASED {
                    (sum_f, sum_ff) = (sum_f + weight * f, (weight * f).mul_add(f, sum_ff));
                }
            }
            for (c, moments) in moments.chunks_exact_mut(width).enumerate().take(C) {
                let sums = [count, sum_r[c], products[c][c], sum_f, sum_ff, sum_fr[c]];
                for at in 0..if BIASED { SUMS } else { 3 } {
                    moments[at] += f64::from(sums[at].reduce_sum());
                }
                for (moment, sum) in moments[SUMS..].iter_mut().zip(&products[c][..c]) {
                    *moment += f64::from(sum.reduce_sum());
                }
            }
        }
    }

    #[simd]
    fn add_any<S: Simd>(&self, simd: S, chunk: &mut Chunk, weights: &[Lanes], moments: &mut [f64]) {
        let (states, [_, channels, sums]) = (self.states, self.moments_shape());
        let mut responsibilities = [Lanes::ZERO; CHUNK];
        for state in 0..states {
            let mut heaviest = splat(simd, 0.0);
            for v in 0..chunk.len {
                heaviest = heaviest.max(weights[v * states + state].load(simd));
            }
            if heaviest.reduce_max() == 0.0 {
                continue;
            }
            let total = if self.components > 1 {
                Some(self.mixture(simd, state, chunk).into_owned())
            } else {
                None
            };
            for component in state * self.components..(state + 1) * self.components {
                if total.is_some() {
                    self.evaluate(simd, component, chunk);
                } else {
                    self.deviate(simd, component, chunk);
                }
                for v in 0..chunk.len {
                    let mut responsibility = weights[v * states + state].load(simd);
                    if let Some(total) = &total {
                        responsibility *=
                            exp(simd, chunk.log_density[v].load(simd) - total[v].load(simd));
                    }
                    responsibilities[v].store(responsibility);
                }
                let moments = &mut moments[component * channels * sums..][..channels * sums];
                self.add_moments(simd, chunk, &responsibilities[..chunk.len], moments);
            }
        }
    }

    #[inline(always)]
    fn add_moments<S: Simd>(
        &self,
        simd: S,
        chunk: &Chunk,
        responsibilities: &[Lanes],
        moments: &mut [f64],
    ) {
        for (channel, moments) in moments.chunks_exact_mut(self.moments_shape()[2]).enumerate() {
            let (present, deviations) = (&chunk.present[channel], &chunk.deviations[channel]);
            let mut sums = [splat(simd, 0.0); SUMS];
            for (v, responsibility) in responsibilities.iter().enumerate().take(CHUNK) {
                let weight = responsibility.load(simd) * present[v].load(simd);
                let (r, f) = (deviations[v].load(simd), chunk.field[v].load(simd));
                let (weighted_r, weighted_f) = (weight * r, weight * f);
                sums[0] += weight;
                sums[1] += weighted_r;
                sums[2] = weighted_r.mul_add(r, sums[2]);
                sums[3] += weighted_f;
                sums[4] = weighted_f.mul_add(f, sums[4]);
                sums[5] = weighted_f.mul_add(r, sums[5]);
            }
            for (moment, sum) in moments.iter_mut().zip(sums) {
                *moment += f64::from(sum.reduce_sum());
            }
            for (moment, earlier) in moments[SUMS..].iter_mut().zip(&chunk.deviations[..channel]) {
                let mut sum = splat(simd, 0.0);
                for ((responsibility, r), other) in
                    responsibilities.iter().zip(deviations).zip(earlier)
                {
                    sum = (responsibility.load(simd) * r.load(simd)).mul_add(other.load(simd), sum);
                }
                *moment += f64::from(sum.reduce_sum());
            }
        }
    }
}

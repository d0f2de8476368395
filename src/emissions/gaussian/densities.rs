//! The log-density of each site under each state.

use std::borrow::Cow;

use fearless_simd::{f32x8, prelude::*};
use fearless_simd_macros::simd;

use super::chunk::{CHUNK, Chunk};
use super::{Gaussians, MAX_DISTANCE};
use crate::Result;
use crate::base::simd::{Lanes, exp, ln, presence, rough_ln, splat};

impl Gaussians {
    /// The squared Mahalanobis distances of four vectors of deviations, from `first` on.
    #[inline(always)]
    fn distances<S: Simd>(
        simd: S,
        factors: &[f32],
        width: usize,
        deviations: &[[Lanes; CHUNK]],
        first: usize,
    ) -> [f32x8<S>; 4] {
        let mut distances = [splat(simd, 0.0); 4];
        for channel in 0..deviations.len() {
            let terms = if width == 1 { channel..channel + 1 } else { 0..channel + 1 };
            let mut whitened = [splat(simd, 0.0); 4];
            for (row, &factor) in deviations[terms].iter().zip(&factors[channel * width..]) {
                for (sum, deviation) in whitened.iter_mut().zip(&row[first..first + 4]) {
                    *sum = deviation.load(simd).mul_add(factor, *sum);
                }
            }
            for (distance, z) in distances.iter_mut().zip(whitened) {
                *distance = z.mul_add(z, *distance);
            }
        }
        distances
    }

    #[inline(always)]
    pub(super) fn deviate<S: Simd>(&self, simd: S, component: usize, chunk: &mut Chunk) {
        for channel in 0..self.channels {
            let at = component * self.channels + channel;
            let loading = self.loadings.as_ref().map_or(0.0, |loadings| loadings[at]);
            let (values, present) = (&chunk.values[channel], &chunk.present[channel]);
            let (mean, deviations) = (self.means[at], &mut chunk.deviations[channel]);
            for v in 0..chunk.len.min(CHUNK) {
                let centre = chunk.field[v].load(simd).mul_add(loading, mean);
                deviations[v].store((values[v].load(simd) - centre) * present[v].load(simd));
            }
        }
    }

    /// Fills in the chunk's deviations and log-densities under one component.
    #[simd]
    pub(super) fn evaluate<S: Simd>(&self, simd: S, component: usize, chunk: &mut Chunk) {
        self.deviate(simd, component, chunk);
        // Constant sizes let the loops over channels unroll for grey and colour.
        match (self.channels, self.width) {
            (1, 1) => self.densities(simd, component, chunk, [1, 1]),
            (3, 3) => self.densities(simd, component, chunk, [3, 3]),
            (channels, width) => self.densities(simd, component, chunk, [channels, width]),
        }
    }

    #[inline(always)]
    fn densities<S: Simd>(
        &self,
        simd: S,
        component: usize,
        chunk: &mut Chunk,
        [channels, width]: [usize; 2],
    ) {
        let own = component * channels * width..(component + 1) * channels * width;
        let (complete, deviations) =
            (&self.complete.factors[own.clone()], &chunk.deviations[..channels]);
        let log_weight = self.log_weights[component];
        for first in (0..chunk.len.min(CHUNK).div_ceil(4)).map(|quad| 4 * quad) {
            let mut distances = Self::distances(simd, complete, width, deviations, first);
            let mut peaks = [splat(simd, self.complete.log_peak[component]); 4];
            for (whitening, chosen) in &chunk.partial {
                if chosen[first..first + 4] == [Lanes::ZERO; 4] {
                    continue;
                }
                let partial = Self::distances(
                    simd,
                    &whitening.factors[own.clone()],
                    width,
                    deviations,
                    first,
                );
                for n in 0..4 {
                    let chosen = chosen[first + n].load(simd).simd_gt(0.0);
                    distances[n] = chosen.select(partial[n], distances[n]);
                    peaks[n] = chosen.select(splat(simd, whitening.log_peak[component]), peaks[n]);
                }
            }
            for n in 0..4 {
                let distance = distances[n].min(MAX_DISTANCE);
                chunk.log_density[first + n].store(distance.mul_add(-0.5, peaks[n]) + log_weight);
            }
        }
    }

    /// The log-density of a state's whole mixture.
    #[inline(always)]
    pub(super) fn mixture<'a, S: Simd>(
        &self,
        simd: S,
        state: usize,
        chunk: &'a mut Chunk,
    ) -> Cow<'a, [Lanes]> {
        self.evaluate(simd, state * self.components, chunk);
        if self.components == 1 {
            return Cow::Borrowed(&chunk.log_density[..chunk.len]);
        }
        let mut total = chunk.log_density[..chunk.len].to_vec();
        for component in 1..self.components {
            self.evaluate(simd, state * self.components + component, chunk);
            for (total, next) in total.iter_mut().zip(&chunk.log_density) {
                let (a, b) = (total.load(simd), next.load(simd));
                total.store(a.max(b) + ln(simd, exp(simd, -(a - b).abs()) + 1.0));
            }
        }
        Cow::Owned(total)
    }

    #[simd]
    pub(crate) fn score<S: Simd>(
        &self,
        simd: S,
        sites: &[Lanes],
        scores: &mut [Lanes],
    ) -> Result<()> {
        let (states, columns) = (self.states, self.columns());
        let done = self.score_few(simd, sites, scores);
        let (sites, scores) = (&sites[done * columns..], &mut scores[done * states..]);
        if sites.is_empty() {
            return Ok(());
        }
        let mut chunk = Chunk::new(self.channels);
        let mut present = [Lanes::ZERO; CHUNK];
        for (sites, scores) in sites.chunks(CHUNK * columns).zip(scores.chunks_mut(CHUNK * states))
        {
            self.load(simd, sites, &mut chunk)?;
            for (present, site) in present.iter_mut().zip(sites.chunks_exact(columns)) {
                present.store(presence(simd, &site[..self.channels]));
            }
            for state in 0..states {
                for (v, total) in self.mixture(simd, state, &mut chunk).iter().enumerate() {
                    scores[v * states + state].store(total.load(simd) * present[v].load(simd));
                }
            }
            if let Some(level) = self.outlier_level {
                for site in scores.chunks_exact_mut(states) {
                    raise_tails(simd, site, level);
                }
            }
        }
        Ok(())
    }
}

/// Part of the model format: this curve is what a saved `outlier_level` means.
#[inline(always)]
pub(super) fn raise_tails<S: Simd>(simd: S, site: &mut [Lanes], level: f32) {
    let mut best = splat(simd, f32::MIN);
    for score in site.iter() {
        best = best.max(score.load(simd));
    }
    for score in site {
        let lag = best - score.load(simd);
        let tail = splat(simd, level) - rough_ln(simd, lag.mul_add(2.0, 1.0));
        score.store(score.load(simd).max(best + tail));
    }
}

//! Scores for grey and colour sites, which go from their values to their scores in registers.

use fearless_simd::{f32x8, prelude::*};
use fearless_simd_macros::simd;

use super::densities::raise_tails;
use super::{Gaussians, MAX_DISTANCE, MAX_VALUE};
use crate::base::simd::{Lanes, exp, ln, or_zero, splat};

/// One Gaussian of up to three channels.
#[derive(Debug, Clone, Default)]
pub(super) struct Component {
    /// The weighted log-density at the mean.
    peak: f32,
    mean: [f32; 3],
    loading: [f32; 3],
    /// The inverse of the Cholesky factor.
    factor: [[f32; 3]; 3],
}

impl Component {
    #[inline(always)]
    fn log_density<S: Simd, const C: usize, const BIASED: bool>(
        &self,
        simd: S,
        values: [f32x8<S>; C],
        field: f32x8<S>,
    ) -> f32x8<S> {
        let (mut deviations, mut distance) = (values, splat(simd, 0.0));
        for c in 0..C {
            let mean = splat(simd, self.mean[c]);
            deviations[c] -= if BIASED { field.mul_add(self.loading[c], mean) } else { mean };
            let mut z = deviations[0] * self.factor[c][0];
            for other in 1..=c {
                z = deviations[other].mul_add(self.factor[c][other], z);
            }
            distance = if c == 0 { z * z } else { z.mul_add(z, distance) };
        }
        distance.min(MAX_DISTANCE).mul_add(-0.5, self.peak)
    }
}

impl Gaussians {
    /// Empty unless there are one or three channels.
    pub(super) fn as_few_channels(&self) -> Vec<Component> {
        let (channels, width) = (self.channels, self.width);
        let count = if matches!(channels, 1 | 3) { self.log_weights.len() } else { 0 };
        let mut components = vec![Component::default(); count];
        for (index, own) in components.iter_mut().enumerate() {
            own.peak = self.complete.log_peak[index] + self.log_weights[index];
            for (c, at) in (index * channels..).take(channels).enumerate() {
                own.mean[c] = self.means[at];
                own.loading[c] = self.loadings.as_ref().map_or(0.0, |loadings| loadings[at]);
                let first = if self.is_full() { 0 } else { c };
                own.factor[c][first..][..width]
                    .copy_from_slice(&self.complete.factors[at * width..][..width]);
            }
        }
        components
    }

    /// Scores vectors up to the first in which a site has only some of its channels, and returns
    /// their number.
    #[simd]
    pub(super) fn score_few<S: Simd>(
        &self,
        simd: S,
        sites: &[Lanes],
        scores: &mut [Lanes],
    ) -> usize {
        match (self.channels, self.has_bias_field()) {
            (1, false) => self.score_whole::<S, 1, false>(simd, sites, scores),
            (1, true) => self.score_whole::<S, 1, true>(simd, sites, scores),
            (3, false) => self.score_whole::<S, 3, false>(simd, sites, scores),
            (3, true) => self.score_whole::<S, 3, true>(simd, sites, scores),
            _ => 0,
        }
    }

    #[inline(always)]
    fn score_whole<S: Simd, const C: usize, const BIASED: bool>(
        &self,
        simd: S,
        sites: &[Lanes],
        scores: &mut [Lanes],
    ) -> usize {
        let (zero, columns) = (splat(simd, 0.0), C + usize::from(BIASED));
        let vectors = sites.chunks_exact(columns).zip(scores.chunks_exact_mut(self.states));
        for (done, (site, scores)) in vectors.enumerate() {
            let (mut values, present) = ([zero; C], site[0].load(simd).simd_eq(site[0].load(simd)));
            for c in 0..C {
                let value = site[c].load(simd);
                if c > 0 && value.simd_eq(value).to_bitmask() != present.to_bitmask() {
                    return done;
                }
                values[c] = value.max(-MAX_VALUE).min(MAX_VALUE);
            }
            let field = if BIASED { or_zero(simd, site[C].load(simd)) } else { zero };
            if self.components == 1 {
                for (score, own) in scores.iter_mut().zip(&self.few_channels) {
                    score.store(
                        present.select(own.log_density::<S, C, BIASED>(simd, values, field), zero),
                    );
                }
            } else {
                for (score, own) in scores.iter_mut().zip(self.few_channels.chunks(self.components))
                {
                    // The densities are summed in units of the largest so far.
                    let mut top = own[0].log_density::<S, C, BIASED>(simd, values, field);
                    let mut sum = splat(simd, 1.0);
                    for component in &own[1..] {
                        let next = component.log_density::<S, C, BIASED>(simd, values, field);
                        let ratio = exp(simd, -(next - top).abs());
                        sum = next.simd_gt(top).select(sum.mul_add(ratio, 1.0), sum + ratio);
                        top = top.max(next);
                    }
                    score.store(present.select(top + ln(simd, sum), zero));
                }
            }
            if let Some(level) = self.outlier_level {
                raise_tails(simd, scores, level);
            }
        }
        sites.len() / columns
    }
}

//! Gaussians and their mixtures, with diagonal or full covariances.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use fearless_simd::{f32x8, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array3, ArrayView2, ArrayView3};

use super::diagonal::Diagonal;
use super::whitening::Whitening;
use crate::Result;
use crate::error::{check_finite, check_positive, check_shape};
use crate::simd::{LANES, Lanes, exp, ln, or_zero, presence, rough_ln, splat};

/// Vectors handled at a time. It also bounds how much is summed in single precision.
const CHUNK: usize = 32;
/// The sums kept for each channel, ahead of the cross products.
pub(super) const SUMS: usize = 6;
/// Keeps squared distances finite, however wild a value is.
pub(super) const FARTHEST: f32 = 1e30;
/// The most floats held for patterns of missing channels.
const CACHE_LIMIT: usize = 1 << 22;

/// The arguments of [`Gaussians::new`]. Components are numbered state by state.
#[derive(Debug, Clone, Copy)]
pub struct GaussianParameters<'a> {
    /// `[state, component]`
    pub log_weights: ArrayView2<'a, f64>,
    /// `[component, channel]`
    pub means: ArrayView2<'a, f64>,
    /// `[component, channel, 1]` of variances, or `[component, channel, channel]`.
    pub covariances: ArrayView3<'a, f64>,
    /// `[component, channel]`: how far a mean moves per unit of the shading field.
    pub loadings: Option<ArrayView2<'a, f64>>,
    /// With `d` the Mahalanobis distance, no log-density falls below about `outlier_level - ln(1 + d²)`.
    /// Sites on that tail are outliers, and add nothing to the moments.
    pub outlier_level: Option<f64>,
}

/// A mixture of Gaussians per state. Missing channels are marginalised.
///
/// The moments are `[component, channel, sum]`. With `r` the deviation from the current mean and
/// `f` the shading field, the sums are of `1, r, r², f, f², f r`, and for full covariances then
/// of `r` times each earlier channel's `r`.
#[derive(Debug)]
pub struct Gaussians {
    pub(super) states: usize,
    pub(super) channels: usize,
    components: usize,
    log_weights: Vec<f32>,
    means: Vec<f32>,
    loadings: Option<Vec<f32>>,
    outlier_level: Option<f32>,
    covariances: Array3<f64>,
    complete: Whitening,
    partial: Mutex<HashMap<Vec<bool>, Arc<Whitening>>>,
    pub(super) diagonal: Option<Box<Diagonal>>,
}

/// One chunk of sites, channel by channel, and what one component makes of it.
struct Chunk {
    /// The vectors in use.
    len: usize,
    /// `[channel, vector]`, zero where missing.
    values: Vec<[Lanes; CHUNK]>,
    /// `[channel, vector]`, 1 or 0.
    present: Vec<[Lanes; CHUNK]>,
    field: [Lanes; CHUNK],
    /// For each set of channels that some sites have alone: its factors, and 1 at those sites.
    partial: Vec<(Arc<Whitening>, [Lanes; CHUNK])>,
    /// `[channel, vector]`, zero where missing.
    deviations: Vec<[Lanes; CHUNK]>,
    log_density: [Lanes; CHUNK],
    /// 0 for outliers and 1 otherwise.
    inlier: [Lanes; CHUNK],
}

impl Chunk {
    fn new(channels: usize) -> Self {
        let row = [Lanes::ZERO; CHUNK];
        Self {
            len: 0,
            values: vec![row; channels],
            present: vec![row; channels],
            field: row,
            partial: Vec::new(),
            deviations: vec![row; channels],
            log_density: row,
            inlier: [Lanes([1.0; LANES]); CHUNK],
        }
    }
}

impl Gaussians {
    /// Checks the parameters and factorises the covariances.
    pub fn new(parameters: GaussianParameters) -> Result<Self> {
        let GaussianParameters { log_weights, means, covariances, loadings, outlier_level } =
            parameters;
        let ((states, components), channels) = (log_weights.dim(), means.ncols());
        check_positive("the size of means", means.len())?;
        check_shape("means", means.shape(), &[states * components, channels])?;
        let width = if covariances.dim().2 == 1 { 1 } else { channels };
        check_shape("covariances", covariances.shape(), &[states * components, channels, width])?;
        let narrow = |name, values: ArrayView2<f64>| -> Result<Vec<f32>> {
            let values: Vec<f32> = values.iter().map(|&value| value as f32).collect();
            check_finite(name, values.iter().map(|&value| value.into()))?;
            Ok(values)
        };
        check_shape("loadings", loadings.unwrap_or(means).shape(), means.shape())?;
        check_finite("outlier_level", outlier_level)?;
        let mut gaussians = Self {
            states,
            channels,
            components,
            log_weights: narrow("a log-weight", log_weights)?,
            means: narrow("a mean", means)?,
            loadings: loadings.map(|loadings| narrow("a loading", loadings)).transpose()?,
            outlier_level: outlier_level.map(|level| level as f32),
            complete: Whitening::new(covariances, &vec![true; channels])?,
            covariances: covariances.to_owned(),
            partial: Mutex::default(),
            diagonal: None,
        };
        gaussians.diagonal = gaussians.as_diagonal().map(Box::new);
        Ok(gaussians)
    }

    fn as_diagonal(&self) -> Option<Diagonal> {
        let is_plain = self.log_weights.len() == self.states
            && self.log_weights.iter().all(|&weight| weight == 0.0)
            && !(self.is_full() || self.is_shaded() || self.outlier_level.is_some());
        is_plain.then(|| Diagonal::new(&self.means, &self.complete.factors, self.channels))
    }

    pub(super) fn is_shaded(&self) -> bool {
        self.loadings.is_some()
    }

    fn is_full(&self) -> bool {
        self.covariances.dim().2 > 1
    }

    fn columns(&self) -> usize {
        self.channels + usize::from(self.is_shaded())
    }

    pub(super) fn moments_shape(&self) -> [usize; 3] {
        let cross = if self.is_full() { self.channels } else { 0 };
        [self.states * self.components, self.channels, SUMS + cross]
    }

    fn whitening_for(&self, present: &[bool]) -> Arc<Whitening> {
        let mut cache = self.partial.lock().expect("no holder panics");
        if cache.len() * self.covariances.len() > CACHE_LIMIT {
            cache.clear();
        }
        let factorise = || Whitening::new(self.covariances.view(), present);
        let entry = cache.entry(present.to_vec());
        entry.or_insert_with(|| Arc::new(factorise().expect("part of a valid covariance"))).clone()
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, sites: &[Lanes], chunk: &mut Chunk) {
        chunk.len = sites.len() / self.columns();
        chunk.partial.clear();
        for (v, site) in sites.chunks_exact(self.columns()).enumerate() {
            let mut count = splat(simd, 0.0);
            for channel in 0..self.channels {
                let present = presence(simd, &site[channel..=channel]);
                let value = or_zero(simd, site[channel].load(simd));
                chunk.values[channel][v].store(value.max(-1e15).min(1e15));
                chunk.present[channel][v].store(present);
                count += present;
            }
            if let Some(field) = site.get(self.channels) {
                chunk.field[v].store(or_zero(simd, field.load(simd)));
            }
            let partial = (count.simd_gt(0.0) & count.simd_lt(self.channels as f32)).to_bitmask();
            if partial != 0 {
                self.note_partial(&site[..self.channels], v, partial, chunk);
            }
        }
    }

    fn note_partial(&self, site: &[Lanes], v: usize, lanes: u64, chunk: &mut Chunk) {
        let mut last: Option<(Vec<bool>, usize)> = None;
        for lane in (0..LANES).filter(|lane| lanes >> lane & 1 == 1) {
            let present = site.iter().map(|channel| !channel.0[lane].is_nan());
            if !last.as_ref().is_some_and(|(last, _)| present.clone().eq(last.iter().copied())) {
                let present: Vec<bool> = present.collect();
                let whitening = self.whitening_for(&present);
                let known = chunk.partial.iter().position(|(w, _)| Arc::ptr_eq(w, &whitening));
                let place = known.unwrap_or_else(|| {
                    chunk.partial.push((whitening, [Lanes::ZERO; CHUNK]));
                    chunk.partial.len() - 1
                });
                last = Some((present, place));
            }
            chunk.partial[last.as_ref().expect("just set").1].1[v].0[lane] = 1.0;
        }
    }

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
    fn deviate<S: Simd>(&self, simd: S, component: usize, chunk: &mut Chunk) {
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

    /// Fills in the chunk's deviations, log-densities and inliers under one component.
    #[simd]
    fn evaluate<S: Simd>(&self, simd: S, component: usize, chunk: &mut Chunk) {
        self.deviate(simd, component, chunk);
        // Constant sizes let the loops over channels unroll for grey and colour.
        match self.covariances.dim() {
            (_, 1, 1) => self.densities(simd, component, chunk, [1, 1]),
            (_, 3, 3) => self.densities(simd, component, chunk, [3, 3]),
            (_, channels, width) => self.densities(simd, component, chunk, [channels, width]),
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
                let distance = distances[n].min(FARTHEST);
                let mut log_density = distance.mul_add(-0.5, peaks[n]);
                if let Some(level) = self.outlier_level {
                    let tail = splat(simd, level) - rough_ln(simd, distance + 1.0);
                    let inlier =
                        log_density.simd_ge(tail).select(splat(simd, 1.0), splat(simd, 0.0));
                    chunk.inlier[first + n].store(inlier);
                    log_density = log_density.max(tail);
                }
                chunk.log_density[first + n].store(log_density + log_weight);
            }
        }
    }

    /// The log-density of a state's whole mixture.
    #[inline(always)]
    fn mixture<'a, S: Simd>(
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
    pub(super) fn score<S: Simd>(&self, simd: S, sites: &[Lanes], scores: &mut [Lanes]) {
        let (states, columns) = (self.states, self.columns());
        let mut chunk = Chunk::new(self.channels);
        let mut present = [Lanes::ZERO; CHUNK];
        for (sites, scores) in sites.chunks(CHUNK * columns).zip(scores.chunks_mut(CHUNK * states))
        {
            self.load(simd, sites, &mut chunk);
            for (present, site) in present.iter_mut().zip(sites.chunks_exact(columns)) {
                present.store(presence(simd, &site[..self.channels]));
            }
            for state in 0..states {
                for (v, total) in self.mixture(simd, state, &mut chunk).iter().enumerate() {
                    scores[v * states + state].store(total.load(simd) * present[v].load(simd));
                }
            }
        }
    }

    #[simd]
    pub(super) fn accumulate<S: Simd>(
        &self,
        simd: S,
        sites: &[Lanes],
        weights: &[Lanes],
        moments: &mut [f64],
    ) {
        let (states, [_, channels, sums]) = (self.states, self.moments_shape());
        let mut chunk = Chunk::new(channels);
        let mut shares = [Lanes::ZERO; CHUNK];
        let chunks = sites.chunks(CHUNK * self.columns()).zip(weights.chunks(CHUNK * states));
        for (sites, weights) in chunks {
            self.load(simd, sites, &mut chunk);
            for state in 0..states {
                let mut heaviest = splat(simd, 0.0);
                for v in 0..chunk.len {
                    heaviest = heaviest.max(weights[v * states + state].load(simd));
                }
                if heaviest.reduce_max() == 0.0 {
                    continue;
                }
                let total = if self.components > 1 {
                    Some(self.mixture(simd, state, &mut chunk).into_owned())
                } else {
                    None
                };
                for component in state * self.components..(state + 1) * self.components {
                    if total.is_some() || self.outlier_level.is_some() {
                        self.evaluate(simd, component, &mut chunk);
                    } else {
                        self.deviate(simd, component, &mut chunk);
                    }
                    for v in 0..chunk.len {
                        let mut share =
                            weights[v * states + state].load(simd) * chunk.inlier[v].load(simd);
                        if let Some(total) = &total {
                            share *=
                                exp(simd, chunk.log_density[v].load(simd) - total[v].load(simd));
                        }
                        shares[v].store(share);
                    }
                    let moments = &mut moments[component * channels * sums..][..channels * sums];
                    self.add_moments(simd, &chunk, &shares[..chunk.len], moments);
                }
            }
        }
    }

    #[inline(always)]
    fn add_moments<S: Simd>(&self, simd: S, chunk: &Chunk, shares: &[Lanes], moments: &mut [f64]) {
        for (channel, moments) in moments.chunks_exact_mut(self.moments_shape()[2]).enumerate() {
            let (present, deviations) = (&chunk.present[channel], &chunk.deviations[channel]);
            let mut sums = [splat(simd, 0.0); SUMS];
            for (v, share) in shares.iter().enumerate().take(CHUNK) {
                let weight = share.load(simd) * present[v].load(simd);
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
                for ((share, r), other) in shares.iter().zip(deviations).zip(earlier) {
                    sum = (share.load(simd) * r.load(simd)).mul_add(other.load(simd), sum);
                }
                *moment += f64::from(sum.reduce_sum());
            }
        }
    }
}

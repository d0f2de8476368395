//! Per-channel histograms (DeMenthon et al., 2000, section 7).

use ndarray::{Array1, Array3, ArrayView1, ArrayView3, s};

use super::EMPTY;
use crate::Result;
use crate::base::error::{check_finite, check_positive, check_shape};
use crate::base::simd::{LANES, Lanes};

/// A histogram for each state and channel.
#[derive(Debug, Clone)]
pub struct HistogramParameters {
    /// `[state, channel, bin]`
    pub probabilities: Array3<f64>,
    /// `[channel]`: where the first bin starts.
    pub low: Array1<f64>,
    /// `[channel]`: where the last bin ends.
    pub high: Array1<f64>,
    /// Whether the M-step blurs the counts, so that no bin is empty by chance. Where the data has
    /// only a few levels, that would favour narrow states.
    pub smoothed: bool,
}

impl HistogramParameters {
    fn width(&self, channel: usize) -> f64 {
        (self.high[channel] - self.low[channel]) / self.probabilities.dim().2 as f64
    }

    /// The mean and the deviation of each state's channels.
    pub(super) fn summary(&self) -> Vec<f64> {
        let rows = self.probabilities.rows().into_iter().zip((0..self.low.len()).cycle());
        let describe = |(shares, channel)| {
            let ((mean, variance), width) = (bin_moments(shares), self.width(channel));
            [self.low[channel] + (mean + 0.5) * width, variance.sqrt() * width]
        };
        rows.flat_map(describe).collect()
    }

    /// From the weight that fell in each bin. Smoothing is by Silverman's rule, plus `floor`.
    pub(super) fn updated(&self, moments: ArrayView3<f64>, floor: ArrayView1<f64>) -> Result<Self> {
        check_shape("the moments", moments.shape(), self.probabilities.shape())?;
        check_shape("the floor", floor.shape(), self.low.shape())?;
        let mut next = self.clone();
        for (state, channel) in ndarray::indices([moments.dim().0, moments.dim().1]).into_iter() {
            let counts = moments.slice(s![state, channel, ..]);
            let total = counts.sum();
            if self.smoothed && total <= EMPTY {
                continue;
            }
            let (mean, variance) = bin_moments((&counts + 1e-9).view());
            let (mut weights, tail) = if self.smoothed {
                let least = floor[channel] / self.width(channel).powi(2);
                (blurred(counts, variance * total.max(1.0).powf(-0.4) + least) / total, 1e-5)
            } else {
                (&counts + 1e-9, 0.01)
            };
            // A tail that falls with distance sends unseen values to the nearest state.
            for (bin, weight) in weights.iter_mut().enumerate() {
                *weight += tail / (1.0 + (bin as f64 - mean).powi(2));
            }
            next.probabilities
                .slice_mut(s![state, channel, ..])
                .assign(&(&weights / weights.sum()));
        }
        Ok(next)
    }
}

/// The mean and the variance of a bin's number.
fn bin_moments(weights: ArrayView1<f64>) -> (f64, f64) {
    let total = weights.sum();
    let mean = |of: &dyn Fn(f64) -> f64| {
        weights.iter().enumerate().map(|(bin, weight)| weight * of(bin as f64)).sum::<f64>() / total
    };
    let centre = mean(&|bin| bin);
    (centre, mean(&|bin| (bin - centre).powi(2)))
}

/// Convolves with the discrete Gaussian `exp(-variance) I_n(variance)` (Lindeberg, 1990).
fn blurred(counts: ArrayView1<f64>, variance: f64) -> Array1<f64> {
    let (bins, variance) = (counts.len(), variance.clamp(1e-30, 1e8));
    // The ratios of successive Bessel functions are stable only from the tail inwards.
    let (mut taps, mut ratio) = (vec![1.0; 10 + 9 * (variance.sqrt() as usize + 1)], 0.0);
    for n in (1..taps.len()).rev() {
        ratio = (2.0 * n as f64 / variance + ratio).recip();
        taps[n] = ratio;
    }
    (1..taps.len()).for_each(|n| taps[n] *= taps[n - 1]);
    let (total, mut out) = (2.0 * taps.iter().sum::<f64>() - 1.0, Array1::zeros(bins));
    for (n, tap) in taps.iter().enumerate().take(bins) {
        out.slice_mut(s![n..]).scaled_add(tap / total, &counts.slice(s![..bins - n]));
        if n > 0 {
            out.slice_mut(s![..bins - n]).scaled_add(tap / total, &counts.slice(s![n..]));
        }
    }
    out
}

/// Independent channels, each with equal bins. Values past the ends fall in the end bins.
///
/// The moments are `[state, channel, bin]`: the weight that fell in each bin.
#[derive(Debug)]
pub struct Histograms {
    parameters: HistogramParameters,
    pub(super) states: usize,
    pub(super) channels: usize,
    bins: usize,
    low: Vec<f32>,
    bins_per_unit: Vec<f32>,
    /// `[channel, bin, state]`
    log_density: Vec<f32>,
}

impl Histograms {
    /// Checks the parameters. No bin's probability may be zero.
    pub fn new(parameters: HistogramParameters) -> Result<Self> {
        let HistogramParameters { probabilities, low, high, .. } = &parameters;
        let (states, channels, bins) = probabilities.dim();
        check_positive("the number of bins", probabilities.len())?;
        check_shape("low", low.shape(), &[channels])?;
        check_shape("high", high.shape(), &[channels])?;
        let bins_per_unit = bins as f64 / (high - low);
        check_finite("the number of bins per unit", bins_per_unit.iter().copied())?;
        let by_bin = probabilities.view().permuted_axes([1, 2, 0]);
        let log = |((channel, ..), share): ((usize, usize, usize), &f64)| {
            (share * bins_per_unit[channel]).ln() as f32
        };
        let log_density: Vec<f32> = by_bin.indexed_iter().map(log).collect();
        check_finite("a bin's log-density", log_density.iter().map(|&log| log.into()))?;
        Ok(Self {
            states,
            channels,
            bins,
            low: low.iter().map(|&x| x as f32).collect(),
            bins_per_unit: bins_per_unit.iter().map(|&x| x as f32).collect(),
            log_density,
            parameters,
        })
    }

    /// What they were made from.
    pub fn parameters(&self) -> &HistogramParameters {
        &self.parameters
    }

    pub(super) fn moments_shape(&self) -> [usize; 3] {
        [self.states, self.channels, self.bins]
    }

    /// Calls `visit(vector, lane, channel * bins + bin)` for each value that is present.
    #[inline(always)]
    fn for_each_bin(&self, sites: &[Lanes], mut visit: impl FnMut(usize, usize, usize)) {
        for (vector, site) in sites.chunks_exact(self.channels).enumerate() {
            for (channel, values) in site.iter().enumerate() {
                for lane in (0..LANES).filter(|&lane| !values.0[lane].is_nan()) {
                    let bin = (values.0[lane] - self.low[channel]) * self.bins_per_unit[channel];
                    visit(vector, lane, channel * self.bins + (bin as usize).min(self.bins - 1));
                }
            }
        }
    }

    pub(super) fn score(&self, sites: &[Lanes], scores: &mut [Lanes]) {
        let states = self.states;
        scores.fill(Lanes::ZERO);
        self.for_each_bin(sites, |vector, lane, bin| {
            let densities = &self.log_density[bin * states..][..states];
            for (score, density) in scores[vector * states..].iter_mut().zip(densities) {
                score.0[lane] += density;
            }
        });
    }

    pub(super) fn accumulate(&self, sites: &[Lanes], weights: &[Lanes], moments: &mut [f64]) {
        let (states, per_state) = (self.states, self.channels * self.bins);
        self.for_each_bin(sites, |vector, lane, bin| {
            for (state, weight) in weights[vector * states..][..states].iter().enumerate() {
                moments[state * per_state + bin] += f64::from(weight.0[lane]);
            }
        });
    }
}

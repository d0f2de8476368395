//! Per-channel histograms (DeMenthon et al., 2000, section 7).

use ndarray::{ArrayView1, ArrayView3};

use crate::Result;
use crate::base::error::{check_finite, check_positive, check_shape};
use crate::base::simd::{LANES, Lanes};

/// Independent channels, each with equal bins. Values past the ends fall in the end bins.
///
/// The moments are `[state, channel, bin]`: the weight that fell in each bin.
#[derive(Debug)]
pub struct Histograms {
    pub(super) states: usize,
    pub(super) channels: usize,
    bins: usize,
    low: Vec<f32>,
    bins_per_unit: Vec<f32>,
    /// `[channel, bin, state]`
    log_density: Vec<f32>,
}

impl Histograms {
    /// Takes `log_density[state, channel, bin]` and where each channel's bins start and end.
    pub fn new(
        log_density: ArrayView3<f64>,
        low: ArrayView1<f64>,
        high: ArrayView1<f64>,
    ) -> Result<Self> {
        let (states, channels, bins) = log_density.dim();
        check_positive("the size of log_density", log_density.len())?;
        check_shape("low", low.shape(), &[channels])?;
        check_shape("high", high.shape(), &[channels])?;
        check_finite("a value of log_density", log_density.iter().copied())?;
        let bins_per_unit = bins as f64 / (&high - &low);
        check_finite("the number of bins per unit", bins_per_unit.iter().copied())?;
        Ok(Self {
            states,
            channels,
            bins,
            low: low.iter().map(|&x| x as f32).collect(),
            bins_per_unit: bins_per_unit.iter().map(|&x| x as f32).collect(),
            log_density: log_density.permuted_axes([1, 2, 0]).iter().map(|&x| x as f32).collect(),
        })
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

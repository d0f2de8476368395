//! Finds, from some of its values, the units in which a channel is best measured.

use ndarray::{ArrayView1, ArrayView2};
use rayon::prelude::*;

use crate::Result;
use crate::base::error::check_shape;

/// Values are rounded to this fraction of the data's own step.
const FINER: f64 = 16.0;
/// The step of a channel that never varies, as a share of its value.
const FINEST: f64 = 1.0 / (1u64 << 30) as f64;

/// One channel's part of a [`super::Scaling`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Units {
    /// The median.
    pub offset: f64,
    /// The finest difference that is kept.
    pub step: f64,
    /// What one step becomes, so that the deviation is 1.
    pub unit: f64,
    /// In the new units, the least variance that a state should have.
    pub floor: f64,
}

impl Units {
    /// Takes `values[site, channel]` and those of a neighbour of each site. NaN is missing.
    pub fn of_channels(values: ArrayView2<f64>, neighbours: ArrayView2<f64>) -> Result<Vec<Self>> {
        check_shape("the neighbours", neighbours.shape(), values.shape())?;
        let channels = (0..values.ncols()).into_par_iter();
        Ok(channels.map(|c| Self::of(values.column(c), neighbours.column(c))).collect())
    }

    fn of(values: ArrayView1<f64>, neighbours: ArrayView1<f64>) -> Self {
        let sorted = sorted(values.iter().copied().filter(|x| !x.is_nan()));
        let Some(&offset) = sorted.get(sorted.len() / 2) else {
            return Self { offset: 0.0, step: FINEST, unit: FINEST, floor: 1.0 };
        };
        if range(&sorted) == 0.0 {
            let size = if offset == 0.0 { 1.0 } else { offset.abs() };
            return Self { offset, step: size * FINEST, unit: FINEST, floor: 1e-4 };
        }
        // A few wild values must not set the scale, unless they are all that differs.
        let trimmed = &sorted[sorted.len() / 500..sorted.len() - sorted.len() / 500];
        let sorted = if range(trimmed) > 0.0 { trimmed } else { &sorted };
        let levels: Vec<_> = sorted.chunk_by(|a, b| a == b).collect();
        let quantum = quantum(&Vec::from_iter(levels.iter().map(|run| run[0])));
        let step = quantum.map_or(range(sorted) / (1u64 << 40) as f64, |quantum| quantum / FINER);
        let steps = |difference: f64| (difference / step).round_ties_even();
        let mean = |of: &dyn Fn(f64) -> f64| {
            let terms = levels.iter().map(|run| of(steps(run[0] - offset)) * run.len() as f64);
            terms.sum::<f64>() / sorted.len() as f64
        };
        let centre = mean(&|x| x);
        let unit = mean(&|x| (x - centre) * (x - centre)).sqrt().recip();

        let jumps = values.iter().zip(neighbours).map(|(a, b)| (a - b).abs());
        let mut jumps: Vec<f64> = jumps.filter(|&jump| jump > step / 2.0).collect();
        let noise = match jumps.len() {
            0 => 0.0,
            len => steps(*jumps.select_nth_unstable_by_key(len / 4, |jump| jump.to_bits()).1),
        };
        // Rounding alone spreads a state by this much. The cap keeps apart the levels of an image
        // that has only a few, and the share of the noise keeps a flat area's likelihood in reason.
        let rounding = quantum.map_or(0.0, |_| FINER / 12f64.sqrt());
        let width = (rounding.max(0.1 * noise) * unit).clamp(1e-6, 0.02);
        Self { offset, step, unit, floor: width * width }
    }
}

/// In the order of `total_cmp`, whose keys are made once instead of at each comparison.
fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let flip = |bits: i64| bits ^ ((bits >> 63) as u64 >> 1) as i64;
    let mut keys: Vec<i64> = values.map(|x| flip(x.to_bits() as i64)).collect();
    keys.sort_unstable();
    keys.into_iter().map(|key| f64::from_bits(flip(key) as u64)).collect()
}

fn range(sorted: &[f64]) -> f64 {
    sorted[sorted.len() - 1] - sorted[0]
}

/// The step of which all differences between the rising `levels` are multiples, if there is one.
fn quantum(levels: &[f64]) -> Option<f64> {
    let gaps = || levels.windows(2).map(|pair| pair[1] - pair[0]);
    let least = gaps().fold(f64::INFINITY, f64::min);
    let whole = |gap: f64| (gap / least).round_ties_even();
    let is_even = least >= range(levels) * 1e-6
        && gaps().all(|gap| (gap / least - whole(gap)).abs() <= 0.02 * whole(gap))
        && gaps().filter(|&gap| whole(gap) == 1.0).count() >= (levels.len() - 1).min(2);
    let quantum = is_even.then(|| range(levels) / gaps().map(whole).sum::<f64>())?;
    let mut steps = levels.iter().map(|level| (level - levels[0]) / quantum);
    steps.all(|steps| (steps - steps.round_ties_even()).abs() < 0.4 / FINER).then_some(quantum)
}

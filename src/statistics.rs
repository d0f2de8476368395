//! Sums over sites from which the next parameters are estimated.
//!
//! Statistics add. Work is cut into pieces that depend on the data alone, and the pieces' sums
//! merge in a fixed order, so the total does not depend on the number of threads.

use fearless_simd::dispatch;
use ndarray::{Array3, ArrayView3, Axis, Slice};
use rayon::prelude::*;

use crate::emissions::Emissions;
use crate::error::{check_shape, check_values};
use crate::grid::pack;
use crate::simd::{LANES, Lanes};
use crate::{Label, Result, Runtime, Sites};

/// Sites summed at a time.
const CHUNK: usize = 1024;

/// What one pass over some sites adds up.
#[derive(Debug, Clone)]
pub struct Statistics {
    /// The emissions' sums; see [`Emissions::moments_shape`].
    pub moments: Array3<f64>,
    /// `[axis, earlier state, later state]`: expected neighbours along depth, rows and columns.
    pub pairs: Array3<f64>,
    /// The log-likelihood of the sites.
    pub log_likelihood: f64,
}

impl Statistics {
    pub(crate) fn zero(emissions: &Emissions) -> Self {
        Self {
            moments: Array3::zeros(emissions.moments_shape()),
            pairs: Array3::zeros([3, emissions.states(), emissions.states()]),
            log_likelihood: 0.0,
        }
    }

    pub(crate) fn merge(mut self, other: Self) -> Self {
        self.moments += &other.moments;
        self.pairs += &other.pairs;
        self.log_likelihood += other.log_likelihood;
        self
    }
}

/// Sums `part(piece)` over pieces in parallel, by halves, so the order of additions is fixed.
/// Runs of `serial` pieces or fewer are handed to `part` whole.
pub(crate) fn sum_in_order<P: Sync, T: Send>(
    pieces: &[P],
    serial: usize,
    part: &(impl Fn(&[P]) -> Result<T> + Sync),
    merge: &(impl Fn(T, T) -> T + Sync),
) -> Result<T> {
    if pieces.len() <= serial {
        return part(pieces);
    }
    let (first, second) = pieces.split_at(pieces.len() / 2);
    let (first, second) = rayon::join(
        || sum_in_order(first, serial, part, merge),
        || sum_in_order(second, serial, part, merge),
    );
    Ok(merge(first?, second?))
}

pub(crate) fn check_labels(labels: &[ArrayView3<Label>], states: usize) -> Result<()> {
    let highest = labels.iter().map(|labels| labels.fold(0, |a: Label, &b| a.max(b)).into());
    check_values("a label", highest, "below the number of states", |label| label < states as f64)
}

/// The emissions' moments when each site belongs wholly to its label. Negative labels are skipped.
pub fn moments(
    runtime: &Runtime,
    emissions: &Emissions,
    images: &[Sites],
    labels: &[ArrayView3<Label>],
) -> Result<Array3<f64>> {
    let (states, columns) = (emissions.states(), emissions.columns());
    check_shape("the list of labels", &[labels.len()], &[images.len()])?;
    check_labels(labels, states)?;
    let labels: Vec<_> = labels.iter().map(|labels| labels.as_standard_layout()).collect();
    let mut pieces = Vec::new();
    for (sites, labels) in images.iter().zip(&labels) {
        emissions.check(sites, states)?;
        check_shape("labels", labels.shape(), &sites.shape)?;
        let labels = labels.as_slice().expect("standard layout");
        pieces.extend(sites.values.chunks(CHUNK * columns).zip(labels.chunks(CHUNK)));
    }
    let part = |pieces: &[(&[f32], &[Label])]| {
        let mut moments = Array3::zeros(emissions.moments_shape());
        let (mut packed, mut weights) = (Vec::new(), Vec::new());
        for (values, labels) in pieces {
            runtime.check()?;
            let sums = moments.as_slice_mut().expect("standard layout");
            if let Some(diagonal) = emissions.diagonal() {
                diagonal.accumulate(values, labels, sums);
                continue;
            }
            pack(values, columns, &mut packed);
            weights.clear();
            weights.resize(labels.len().div_ceil(LANES) * states, Lanes::ZERO);
            for (site, &label) in labels.iter().enumerate().filter(|&(_, &label)| label >= 0) {
                weights[site / LANES * states + label as usize].0[site % LANES] = 1.0;
            }
            dispatch!(runtime.level, simd => emissions.accumulate(simd, &packed, &weights, sums));
        }
        Ok(moments)
    };
    sum_in_order(&pieces, 8, &part, &|a, b| a + b)
}

/// Counts neighbours as `[axis, earlier state, later state]`. Negative labels are skipped.
pub fn count_pairs(labels: &[ArrayView3<Label>], states: usize) -> Result<Array3<f64>> {
    check_labels(labels, states)?;
    let mut pairs = Array3::zeros([3, states, states]);
    let counts = pairs.as_slice_mut().expect("standard layout");
    counts.par_chunks_mut((states * states).max(1)).enumerate().for_each(|(axis, counts)| {
        for labels in labels.iter().filter(|labels| labels.len_of(Axis(axis)) > 1) {
            let earlier = labels.slice_axis(Axis(axis), Slice::from(..-1));
            let later = labels.slice_axis(Axis(axis), Slice::from(1..));
            ndarray::azip!((&a in earlier, &b in later) if a >= 0 && b >= 0 {
                counts[a as usize * states + b as usize] += 1.0;
            });
        }
    });
    Ok(pairs)
}

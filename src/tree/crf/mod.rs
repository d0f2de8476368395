//! A mean-field CRF that refines the trees' posteriors. It is in neither paper.
//!
//! A spanning tree drops at least half of the grid's edges, so a few mean-field iterations over a
//! wider stencil follow. A state's log-odds become its weighted log-likelihood plus a weighted sum
//! of its probability at nearby sites. The weights are fitted by logistic regression on patches
//! with known states, such as a residual bootstrap gives. They come out negative at some distances,
//! which keeps corners and thin layers that a Potts prior would wear away.

mod apply;
mod fit;

use fearless_simd::{f32x8, prelude::*};

use super::transitions::Cuts;
use crate::base::error::{check_finite, check_shape};
use crate::base::grid::strides;
use crate::base::simd::{Lanes, ln};
use crate::{Result, Shape};

/// The weights, padded to whole vectors: pairs of offsets, then cut neighbours, then the evidence.
/// Part of the model format: saved weights are in this order.
const TERMS: usize = 24;
const CUT_TERM: usize = TERMS - 2;
const EVIDENCE_TERM: usize = TERMS - 1;

/// One of each pair of opposite offsets, nearest first.
///
/// Part of the model format: saved weights belong to these offsets, in this order.
fn offsets(is_volume: bool) -> Vec<[isize; 3]> {
    let (depth, limit) = if is_volume { (2, 4) } else { (0, 10) };
    let length = |offset: &[isize; 3]| offset.iter().map(|step| step * step).sum::<isize>();
    let all =
        (0..=depth).flat_map(|z| (-3..=3).flat_map(move |y| (-3..=3).map(move |x| [z, y, x])));
    let mut offsets: Vec<_> =
        all.filter(|offset| *offset > [0; 3] && length(offset) <= limit).collect();
    offsets.sort_by_key(length);
    offsets
}

/// The CRF's stencil and weights.
#[derive(Debug, Clone)]
pub struct MeanFieldCrf {
    offsets: Vec<[isize; 3]>,
    weights: [f32; TERMS],
}

/// What the CRF knows of eight windows, beside their evidence and beliefs.
#[derive(Clone, Copy)]
pub(super) struct CrfInputs<'a> {
    pub shape: Shape,
    pub states: usize,
    /// `[site]`
    pub present: &'a [Lanes],
    pub cuts: Option<Cuts<'a>>,
}

impl CrfInputs<'_> {
    /// The place in a `[site, state]` array of the site `offset` from `at`, or of the nearest one.
    #[inline(always)]
    fn place(&self, at: Shape, offset: [isize; 3], sign: isize) -> usize {
        let along = |a: usize| at[a].saturating_add_signed(sign * offset[a]).min(self.shape[a] - 1);
        ((along(0) * self.shape[1] + along(1)) * self.shape[2] + along(2)) * self.states
    }

    /// Hands `take` the place of each nearest neighbour, and the probability of a cut to it.
    #[inline(always)]
    fn across_cuts<S: Simd>(
        &self,
        simd: S,
        at: Shape,
        site: usize,
        mut take: impl FnMut(usize, f32x8<S>),
    ) {
        let Some(cuts) = self.cuts else { return };
        for (column, axis) in (3 - cuts.axes..3).enumerate() {
            let step = strides(self.shape)[axis];
            for (exists, other) in [
                (at[axis] > 0, site.wrapping_sub(step)),
                (at[axis] + 1 < self.shape[axis], site + step),
            ] {
                if exists {
                    let cut = cuts.probabilities[site.max(other) * cuts.axes + column].load(simd);
                    take(other * self.states, cut);
                }
            }
        }
    }
}

#[inline(always)]
fn log_evidence<S: Simd>(simd: S, evidence: f32x8<S>) -> f32x8<S> {
    ln(simd, evidence.max(1e-36))
}

impl MeanFieldCrf {
    /// The CRF with weights that [`Self::weights`] gave.
    pub fn new(weights: &[f32], is_volume: bool) -> Result<Self> {
        check_shape("the CRF's weights", &[weights.len()], &[TERMS])?;
        check_finite("a weight of the CRF", weights.iter().map(|&weight| weight.into()))?;
        Ok(Self { offsets: offsets(is_volume), weights: weights.try_into().expect("checked") })
    }

    /// The weights, to be saved.
    pub fn weights(&self) -> &[f32] {
        &self.weights
    }
}

//! What links a site to its parent: a table for each axis, and optionally edge cuts.

use fearless_simd::{f32x8, prelude::*};
use ndarray::{ArrayView1, ArrayView3};

use super::parents::Link;
use crate::Result;
use crate::base::error::{check_logs, check_shape, check_values};
use crate::base::simd::Lanes;

/// Checks `log_transitions[axis, parent, state]` and `log_start[state]`; gives the state count.
pub(super) fn check_tables(
    log_transitions: ArrayView3<f64>,
    log_start: ArrayView1<f64>,
) -> Result<usize> {
    let n = log_start.len();
    check_values("the number of states", [n as f64], "from 1 to 4096", |n| {
        (1.0..=4096.0).contains(&n)
    })?;
    check_shape("log_transitions", log_transitions.shape(), &[3, n, n])?;
    check_logs("a log-transition", log_transitions.iter().copied())?;
    check_logs("a value of log_start", log_start.iter().copied())?;
    Ok(n)
}

/// `[site, axis]`: the probability that a site is cut off from its predecessor, and is drawn
/// afresh.
#[derive(Clone, Copy)]
pub(super) struct Cuts<'a> {
    pub probabilities: &'a [Lanes],
    /// How many of the last axes `probabilities` covers.
    pub axes: usize,
}

impl Cuts<'_> {
    #[inline(always)]
    pub fn of<S: Simd>(&self, simd: S, link: &Link) -> f32x8<S> {
        let axis = (link.table as usize % 3 + self.axes).saturating_sub(3);
        self.probabilities[link.site.max(link.parent) as usize * self.axes + axis].load(simd)
    }
}

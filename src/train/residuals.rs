//! The variance of a labelling's residuals, and their correlation between neighbouring sites.

use ndarray::ArrayView3;

use crate::base::error::check_shape;
use crate::base::grid::runs;
use crate::base::runtime::filled;
use crate::{Label, Result, Shape, Sites};

/// Residuals count for no more than this many deviations.
const MAX_RESIDUAL: f32 = 3.0;

/// Calls `visit(earlier, later)` for the adjacent sites along each axis.
#[inline(always)]
fn for_pairs(shape: Shape, mut visit: impl FnMut(usize, usize)) {
    for (start, len, offset) in runs(shape, 1) {
        (start..start + len).for_each(|site| visit(site, site + offset));
    }
}

fn checked<'a>(
    residuals: &Sites,
    labels: ArrayView3<'a, Label>,
) -> Result<std::borrow::Cow<'a, [Label]>> {
    check_shape("labels", labels.shape(), &residuals.shape)?;
    Ok(labels.to_slice().map_or_else(|| labels.iter().copied().collect(), Into::into))
}

/// Over the values that are `lag` sites apart along an axis: their product, and their mean square.
/// NaN counts as 0.
pub fn lagged_products(sites: Sites, lag: usize) -> [f64; 2] {
    let values = Vec::from_iter(sites.values.iter().map(|&x| if x.is_nan() { 0.0 } else { x }));
    let mut sums = [0.0; 2];
    for (start, len, offset) in runs(sites.shape, lag) {
        let [first, second] = [start, start + offset].map(|at| &values[at * sites.channels..]);
        for (&a, &b) in first[..len * sites.channels].iter().zip(second) {
            sums = [sums[0] + f64::from(a * b), sums[1] + f64::from(a * a + b * b) / 2.0];
        }
    }
    sums
}

/// Sums of residuals that are in units of their state's deviation. A negative label is missing.
#[derive(Debug, Clone, Copy, Default)]
pub struct ResidualPower {
    /// Over neighbours that are not on an edge between labels: their product, and mean square.
    pub pairs: [f64; 2],
    /// Over sites that are not even next to one on an edge: their square, and 1.
    pub inner: [f64; 2],
    /// The same over all sites.
    pub all: [f64; 2],
}

impl ResidualPower {
    /// The sums over one patch.
    pub fn of(residuals: Sites, labels: ArrayView3<Label>) -> Result<Self> {
        let (labels, channels) = (checked(&residuals, labels)?, residuals.channels);
        let clip = |&x: &f32| if x.is_nan() { 0.0 } else { x.clamp(-MAX_RESIDUAL, MAX_RESIDUAL) };
        let values: Vec<f32> = residuals.values.iter().map(clip).collect();
        let dot = |a: usize, b: usize| {
            let pairs = values[a * channels..][..channels].iter().zip(&values[b * channels..]);
            f64::from(pairs.map(|(a, b)| a * b).sum::<f32>())
        };
        let squares: Vec<f64> = (0..labels.len()).map(|site| dot(site, site)).collect();
        let are_present = |a: usize, b: usize| (labels[a] | labels[b]) >= 0;
        let mut on_edge = filled(false, labels.len())?;
        for_pairs(residuals.shape, |a, b| {
            let differ = are_present(a, b) & (labels[a] != labels[b]);
            (on_edge[a], on_edge[b]) = (on_edge[a] | differ, on_edge[b] | differ);
        });
        let (mut near_edge, mut sums) = (on_edge.clone(), Self::default());
        for_pairs(residuals.shape, |a, b| {
            if on_edge[a] | on_edge[b] {
                (near_edge[a], near_edge[b]) = (true, true);
            } else if are_present(a, b) {
                sums.pairs =
                    [sums.pairs[0] + dot(a, b), sums.pairs[1] + (squares[a] + squares[b]) / 2.0];
            }
        });
        for site in (0..labels.len()).filter(|&site| labels[site] >= 0) {
            let inner = f64::from(!near_edge[site]);
            sums.inner = [sums.inner[0] + inner * squares[site], sums.inner[1] + inner];
            sums.all = [sums.all[0] + squares[site], sums.all[1] + 1.0];
        }
        Ok(sums)
    }
}

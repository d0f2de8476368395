//! How wide and how high each state's regions are (DeMenthon et al., 2000, section 10).
//!
//! Sizes are measured from a region's top-left corner. Each has a Gamma distribution, which gives
//! the probability that a region of a given size grows by one more site.

mod extents;
mod gamma;

use ndarray::{Array2, ArrayView2, ArrayView3};

pub(crate) use extents::{Extent, Scan};
pub use gamma::Gamma;

use crate::base::error::{check_shape, check_values};
use crate::base::grid::check_labels;
use crate::{Label, Result};

/// No size is this large, and the tables would take long to make for one that was.
const MAX_SIZE: f64 = 4e9;

/// The sizes of each state's regions, as `[state, axis]` with height before width.
#[derive(Debug, Clone)]
pub struct Sizes {
    means: Array2<f64>,
    variances: Array2<f64>,
    outlier_fraction: f64,
}

impl Sizes {
    /// `outlier_fraction` of the regions have a geometric size instead, with twice the mean.
    /// The paper has none, and then all but forbids a region larger than those it was fitted to.
    pub fn new(
        means: ArrayView2<f64>,
        variances: ArrayView2<f64>,
        outlier_fraction: f64,
    ) -> Result<Self> {
        check_shape("the mean sizes", means.shape(), &[means.nrows(), 2])?;
        check_shape("the variances of the sizes", variances.shape(), means.shape())?;
        let is_mean = |mean| (1.0..MAX_SIZE).contains(&mean);
        check_values("a mean size", means.iter().copied(), "from 1 to 4e9", is_mean)?;
        let is_variance = |variance| (0.0..MAX_SIZE * MAX_SIZE).contains(&variance);
        let values = variances.iter().copied();
        check_values("the variance of a size", values, "from 0 to 1.6e19", is_variance)?;
        let is_share = |share| (0.0..1.0).contains(&share);
        check_values(
            "the outlier fraction",
            [outlier_fraction],
            "at least 0 and below 1",
            is_share,
        )?;
        Ok(Self { means: means.to_owned(), variances: variances.to_owned(), outlier_fraction })
    }

    /// Measures a size wherever a region meets another state, to its right or below it.
    ///
    /// The image's edge and missing sites end no region. A state that never ends along an axis gets
    /// the exponential distribution, which has no memory, with its largest extent as the mean.
    pub fn measure(labels: &[ArrayView3<Label>], states: usize) -> Result<Self> {
        check_labels(labels, states)?;
        let mut ends = Array2::from_elem([states, 2], [0u128; 3]);
        let mut largest = Array2::from_elem([states, 2], 1u32);
        for image in labels.iter().flat_map(|labels| labels.outer_iter()) {
            let mut scan = Scan::new(image.ncols())?;
            for &state in &image {
                for (axis, parent) in [scan.up(), scan.left()].into_iter().enumerate() {
                    let Ok(owner) = usize::try_from(parent.state) else { continue };
                    let size = [parent.height, parent.width][axis];
                    if state >= 0 && state != parent.state {
                        let ([count, sum, squares], size) = (ends[[owner, axis]], u128::from(size));
                        ends[[owner, axis]] = [count + 1, sum + size, squares + size * size];
                    }
                }
                let site = scan.push(state);
                if let Ok(state) = usize::try_from(state) {
                    largest[[state, 0]] = largest[[state, 0]].max(site.height);
                    largest[[state, 1]] = largest[[state, 1]].max(site.width);
                }
            }
        }
        let moments = ndarray::Zip::from(&ends).and(&largest).map_collect(|sums, &largest| {
            let ([count, sum, squares], largest) = (sums.map(|sum| sum as f64), f64::from(largest));
            if count == 0.0 {
                return (largest, (largest - 0.5).powi(2));
            }
            (sum / count, (squares / count - (sum / count).powi(2)).max(0.0))
        });
        Self::new(moments.mapv(|both| both.0).view(), moments.mapv(|both| both.1).view(), 0.0)
    }

    /// `[state, axis]`
    pub fn means(&self) -> ArrayView2<'_, f64> {
        self.means.view()
    }

    /// `[state, axis]`
    pub fn variances(&self) -> ArrayView2<'_, f64> {
        self.variances.view()
    }

    /// The share of regions whose size is geometric.
    pub fn outlier_fraction(&self) -> f64 {
        self.outlier_fraction
    }

    /// The log of the probability to grow by one site, at sizes 1, 2, 3 and so on (eq. 14).
    pub fn log_stay(&self, state: usize, axis: usize) -> impl Iterator<Item = f64> + use<> {
        let (mean, outlier_fraction) = (self.means[[state, axis]], self.outlier_fraction);
        let gamma = Gamma::of_whole_sizes(mean, self.variances[[state, axis]]);
        let log_survival = move |size: f64| {
            let usual = gamma.log_survival(size);
            if outlier_fraction == 0.0 {
                return usual;
            }
            let (a, b) =
                (usual + (-outlier_fraction).ln_1p(), outlier_fraction.ln() - size / (2.0 * mean));
            a.max(b) + (-(a - b).abs()).exp().ln_1p()
        };
        (1u32..).scan(0.0, move |last, size| {
            let next = log_survival(size.into());
            Some((next - std::mem::replace(last, next)).min(0.0))
        })
    }
}

//! A sampler whose regions look like those that it learned from. It is not in the paper.
//!
//! With two parents a region can only spread down and to the right, so samples are streaked. Here a
//! third region may claim a site: the next one along the row above. As in the semi-Markov mesh,
//! each claim has odds against the start of a new region. But the odds are learned, as a product
//! of factors for the edge's place, the competitor state, and the region's height and width so far
//! relative to its state's mean. So a young region widens and an old one closes.

mod claims;
mod draw;
mod fit;

use ndarray::{Array1, Array2, Array3};

use self::claims::{Claim, GRADES, ROLES};
use crate::Result;
use crate::base::error::{check_shape, check_values};

/// Heights are graded in eighths of the state's mean, and widths in quarters, up to a little more.
/// Part of the model format: the saved factors are laid out by these.
const HEIGHTS: usize = 10;
const WIDTHS: usize = 5;
/// The factors of a claim.
const FACTORS: usize = 4;

/// How the outlines of each state's regions move from one row to the next.
#[derive(Debug, Clone)]
pub struct Outlines {
    /// `[state, role, slot]`; see `slots`.
    pub factors: Array3<f64>,
    /// `[left, up, state]`: the weight of each state as the start of a new region.
    pub births: Array3<f64>,
    /// `[state, axis]`: the mean height and width.
    pub means: Array2<f64>,
    /// `[state, axis]`: the greatest height and run, or 0 where there is no limit.
    pub limits: Array2<f64>,
    /// `[state]`: its share of the sites.
    pub shares: Array1<f64>,
}

impl Outlines {
    /// Each role has these slots, and then one for each competitor.
    const OWN_SLOTS: usize = GRADES * (1 + HEIGHTS + WIDTHS);

    fn states(&self) -> usize {
        self.shares.len()
    }

    /// Checks the shapes and the values.
    pub fn check(&self) -> Result<()> {
        let n = self.states();
        check_shape("factors", self.factors.shape(), &[n, ROLES, Self::OWN_SLOTS + n + 1])?;
        check_shape("births", self.births.shape(), &[n + 1, n + 1, n])?;
        check_shape("means", self.means.shape(), &[n, 2])?;
        check_shape("limits", self.limits.shape(), &[n, 2])?;
        let values = self.factors.iter().chain(&self.births).chain(&self.means);
        let values = values.chain(&self.limits).chain(&self.shares).copied();
        check_values("an outline's parameter", values, "from 0 to 1e30", |x| {
            (0.0..=1e30).contains(&x)
        })
    }

    /// The places of a claim's factors, in raster order.
    fn slots(&self, claim: &Claim) -> [usize; FACTORS] {
        let first = (claim.state * ROLES + claim.role as usize) * self.factors.dim().2;
        let height = (8.0 * claim.height as f64 / self.means[[claim.state, 0]]) as usize;
        let width = (4.0 * claim.width as f64 / self.means[[claim.state, 1]]) as usize;
        [
            claim.distance,
            Self::OWN_SLOTS + claim.competitor,
            GRADES * (1 + height.min(HEIGHTS - 1)) + claim.distance,
            GRADES * (1 + HEIGHTS + width.min(WIDTHS - 1)) + claim.detail,
        ]
        .map(|slot| first + slot)
    }
}

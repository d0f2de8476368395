//! Draws labels from the outlines.
//!
//! A sample meets arrangements that its source never showed, such as two regions that have merged.
//! Two restraints stop these from building on each other: regions are held to the largest size
//! seen, and a state that has more than its share starts fewer regions.

use super::Outlines;
use super::claims::{Claim, Role, RunScan};
use crate::base::error::check_positive;
use crate::base::grid::shaped;
use crate::base::runtime::filled;
use crate::{Label, Labels, Random, Result, Runtime};

/// The log-odds that a claim loses if its region is twice as large as any that was seen.
const OVERGROWTH: f64 = 40.0;
/// The log of the probability of a birth falls by this much if the state has twice its share.
const CROWDING: f64 = 6.0;
/// Sites drawn around a sample and dropped, because few regions were seen at the border.
const MARGIN: usize = 32;

impl Outlines {
    /// Draws `rows` by `cols` states.
    pub fn sample(&self, runtime: &Runtime, shape: [usize; 2], random: Random) -> Result<Labels> {
        self.check()?;
        let ([rows, cols], n) = (shape, self.states());
        let [top, side] = shape.map(|len| MARGIN.min(len / 2));
        let mut labels: Vec<Label> = filled(0, rows.saturating_mul(cols))?;
        check_positive("the number of sites and of states", labels.len().min(n))?;
        let factors = self.factors.as_standard_layout();
        let factors = factors.as_slice().expect("standard layout");
        let used = self.shares.iter().filter(|&&share| share > 0.0).count();
        let (mut scan, mut areas) = (RunScan::new(cols + 2 * side, n)?, vec![0.0; n]);
        let sites = ndarray::indices((rows + top, cols + 2 * side));
        for (site, (row, col)) in sites.into_iter().enumerate() {
            runtime.check()?;
            let (claims, random) = (scan.claims(), random.branch(site));
            let [a, b, c] =
                claims.map(|claim| claim.map_or(0.0, |claim| self.odds(factors, &claim)));
            let pick = |draw, is_open: bool| {
                let place = random.choose(draw, [a, b, c, is_open.into()].into_iter());
                claims.get(place).copied().flatten().map(|claim| claim.state)
            };
            let state = pick(0, claims.iter().flatten().count() < used).unwrap_or_else(|| {
                let (left, up) = scan.parents();
                let is_free = |state| claims.iter().flatten().all(|claim| claim.state != state);
                let weight = |state| self.births[[left, up, state]] * f64::from(is_free(state));
                let born = random.choose(1, (0..n).map(weight));
                let excess = areas[born] / (self.shares[born] * site as f64) - 1.0;
                let is_refused = random.uniform(2) > (-CROWDING * excess).exp();
                if is_refused { pick(3, false).unwrap_or(born) } else { born }
            });
            scan.push(state);
            areas[state] += 1.0;
            if row >= top && (side..side + cols).contains(&col) {
                labels[(row - top) * cols + col - side] = state as Label;
            }
        }
        Ok(shaped([1, rows, cols], labels))
    }

    /// A claim's odds against the start of a new region.
    fn odds(&self, factors: &[f64], claim: &Claim) -> f64 {
        let mut odds: f64 = self.slots(claim).iter().map(|&slot| factors[slot]).product();
        let would_widen = !matches!(claim.role, Role::Both | Role::Up);
        for (axis, size) in
            [claim.height, claim.width * usize::from(would_widen)].into_iter().enumerate()
        {
            let (size, limit) = (size as f64, self.limits[[claim.state, axis]]);
            if limit > 0.0 && size > limit {
                odds *= (-OVERGROWTH * (size / limit - 1.0).min(2.0)).exp();
            }
        }
        odds
    }
}

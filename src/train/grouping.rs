//! Groups clusters into the classes that best explain an image's increments, less a Potts cost.

use ndarray::{Array2, ArrayView2};

use super::increments::IncrementSums;
use crate::base::error::check_positive;
use crate::base::linalg::inverse;
use crate::{Result, Runtime};

/// Keeps the means of clusters that are in no pair at 0.
const RIDGE: f64 = 1e-8;
const MAX_SWEEPS: usize = 32;

/// The class of each cluster.
#[derive(Debug, Clone)]
pub struct Grouping {
    /// Numbered from 0, in no particular order.
    pub classes: Vec<usize>,
    /// The gain in nats over a single class, less the Potts cost.
    pub score: f64,
}

/// The order in which clusters merge, from which a grouping into any number of classes sets out.
#[derive(Debug, Clone)]
pub struct Dendrogram {
    sums: IncrementSums,
    /// `[cluster, cluster]`, symmetric: the cost of parting them.
    potts: Array2<f64>,
    /// The cluster that stays, and the one that joins it.
    merges: Vec<(usize, usize)>,
}

struct Regression {
    /// `[class, channel]`
    means: Array2<f64>,
    /// `[class, class]`: the inverse of the normal matrix.
    covariance: Array2<f64>,
    /// `[channel, channel]`: the scatter that the means leave.
    residual: Array2<f64>,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn rows(matrix: ArrayView2<f64>) -> Vec<Vec<f64>> {
    matrix.rows().into_iter().map(|row| row.to_vec()).collect()
}

fn add_scaled(sum: &mut [f64], factor: f64, other: &[f64]) {
    sum.iter_mut().zip(other).for_each(|(sum, x)| *sum += factor * x);
}

/// Takes a row and its column out of a square matrix. The last ones take their place.
fn swap_remove(matrix: &mut Vec<Vec<f64>>, at: usize) {
    matrix.swap_remove(at);
    for row in matrix {
        row.swap_remove(at);
    }
}

impl Dendrogram {
    /// Merges the pair that costs least, again and again. Tying two means is a linear constraint,
    /// so each merge is a rank-one update of the regression.
    pub(super) fn new(runtime: &Runtime, sums: IncrementSums, potts: Array2<f64>) -> Result<Self> {
        let mut alive = Vec::from_iter(0..potts.nrows());
        let Regression { means, covariance, residual } = regress(&sums, &alive)?;
        // The means are `[channel, cluster]`, so that the loops below run over clusters.
        let (mut means, mut precision) =
            (rows(means.t()), rows(inverse(residual.view())?.0.view()));
        let (mut covariance, mut costs) = (rows(covariance.view()), rows(potts.view()));
        let (mut merges, mut weighted) = (Vec::new(), means.clone());
        let [mut ratios, mut variances, mut lever] = [(); 3].map(|()| vec![0.0; alive.len()]);
        while alive.len() > 1 {
            for (weighted, row) in weighted.iter_mut().zip(&precision) {
                weighted.fill(0.0);
                row.iter().zip(&means).for_each(|(&p, means)| add_scaled(weighted, p, means));
            }
            (0..alive.len()).for_each(|i| variances[i] = covariance[i][i]);
            let mut best = (f64::INFINITY, 0, 1);
            for j in 1..alive.len() {
                let ratios = &mut ratios[..j];
                ratios.fill(0.0);
                for (plain, weighted) in means.iter().zip(&weighted) {
                    for ((ratio, a), b) in ratios.iter_mut().zip(plain).zip(weighted) {
                        *ratio += (a - plain[j]) * (b - weighted[j]);
                    }
                }
                for ((ratio, own), shared) in ratios.iter_mut().zip(&variances).zip(&covariance[j])
                {
                    *ratio /= own + variances[j] - 2.0 * shared;
                }
                for (i, (&ratio, saved)) in ratios.iter().zip(&costs[j]).enumerate() {
                    // ln(1 + x) is at least x / (1 + x), which spares most logarithms.
                    if ratio < 2.0 * (best.0 + saved) * (1.0 + ratio) {
                        let cost = ratio.ln_1p() / 2.0 - saved;
                        best = if cost < best.0 { (cost, i, j) } else { best };
                    }
                }
            }
            let (_, kept, gone) = best;
            let [gap, pull] = [&means, &weighted]
                .map(|m| Vec::from_iter(m.iter().map(|row| row[kept] - row[gone])));
            (0..alive.len()).for_each(|i| lever[i] = covariance[kept][i] - covariance[gone][i]);
            let variance = lever[kept] - lever[gone];
            for i in 0..alive.len() {
                add_scaled(&mut covariance[i], -lever[i] / variance, &lever);
                let merged = costs[kept][i] + costs[gone][i];
                (costs[kept][i], costs[i][kept]) = (merged, merged);
            }
            for c in 0..gap.len() {
                add_scaled(&mut means[c], -gap[c] / variance, &lever);
                means[c].swap_remove(gone);
                // Sherman and Morrison, for a scatter that gains `gap gap' / variance`.
                add_scaled(&mut precision[c], -pull[c] / (variance + dot(&gap, &pull)), &pull);
            }
            merges.push((alive[kept], alive.swap_remove(gone)));
            swap_remove(&mut covariance, gone);
            swap_remove(&mut costs, gone);
            runtime.check()?;
        }
        Ok(Self { sums, potts, merges })
    }

    /// Up to `wanted` classes with a high score.
    pub fn group(&self, wanted: usize) -> Result<Grouping> {
        check_positive("the number of classes", wanted)?;
        let count = self.potts.nrows();
        let mut roots = Vec::from_iter(0..count);
        for &(kept, gone) in self.merges[..count.saturating_sub(wanted)].iter().rev() {
            roots[gone] = roots[kept];
        }
        let alive = Vec::from_iter((0..count).filter(|&cluster| roots[cluster] == cluster));
        let mut classes =
            Vec::from_iter(roots.iter().map(|root| alive.partition_point(|other| other < root)));
        for _ in 0..MAX_SWEEPS {
            if !self.reassign(&mut classes)? {
                break;
            }
        }
        Ok(Grouping { score: self.score(&classes)?, classes })
    }

    fn score(&self, classes: &[usize]) -> Result<f64> {
        let parted = self.potts.indexed_iter().filter(|((i, j), _)| classes[*i] < classes[*j]);
        let left = regress(&self.sums, classes)?.residual;
        let gain = (inverse(self.sums.scatter.view())?.1 - inverse(left.view())?.1) / 2.0;
        Ok(gain - parted.map(|(_, cost)| cost).sum::<f64>())
    }

    /// Moves each cluster to the class that suits it best under the present means, which cannot
    /// lower the score. No class is emptied. Returns whether any moved.
    fn reassign(&self, classes: &mut [usize]) -> Result<bool> {
        let Regression { means, residual, .. } = regress(&self.sums, classes)?;
        let weighted = means.dot(&inverse(residual.view())?.0);
        let products = rows(weighted.dot(&means.t()).view());
        let (pulls, mut has_moved) = (self.sums.flows.dot(&weighted.t()), false);
        let (mut links, mut bonds) = (vec![0.0; products.len()], vec![0.0; products.len()]);
        for i in 0..classes.len() {
            let (laplacian, potts) = (self.sums.laplacian.row(i), self.potts.row(i));
            links.fill(0.0);
            bonds.fill(0.0);
            for (j, &class) in classes.iter().enumerate().filter(|(j, _)| *j != i) {
                links[class] += laplacian[j];
                bonds[class] += potts[j];
            }
            let cost = |class: usize| {
                laplacian[i] * products[class][class] / 2.0 - pulls[[i, class]]
                    + dot(&links, &products[class])
                    - bonds[class]
            };
            let costs = (0..products.len()).map(|class| (cost(class), class));
            let (least, best) = costs.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a class");
            let is_alone = || classes.iter().filter(|&&class| class == classes[i]).count() == 1;
            if least < cost(classes[i]) - 1e-12 && !is_alone() {
                (classes[i], has_moved) = (best, true);
            }
        }
        Ok(has_moved)
    }
}

fn regress(sums: &IncrementSums, classes: &[usize]) -> Result<Regression> {
    let count = classes.iter().max().map_or(0, |last| last + 1);
    // Increments fix only the means' differences; the constant pins their sum to 0.
    let scale = sums.laplacian.diag().sum().max(1.0);
    let mut normal = (Array2::<f64>::eye(count) * RIDGE + 1.0) * scale;
    let mut flows = Array2::zeros([count, sums.flows.ncols()]);
    for (i, &class) in classes.iter().enumerate() {
        let mut row = normal.row_mut(class);
        sums.laplacian.row(i).iter().zip(classes).for_each(|(weight, &other)| row[other] += weight);
        flows.row_mut(class).scaled_add(1.0, &sums.flows.row(i));
    }
    let covariance = inverse(normal.view())?.0;
    let means = covariance.dot(&flows);
    Ok(Regression { residual: &sums.scatter - flows.t().dot(&means), means, covariance })
}

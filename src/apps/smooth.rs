//! Passes over a classifier's probabilities, which NumPy makes slowly along a short class axis.

use fearless_simd::{dispatch, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

use crate::base::error::{check_positive, check_shape, check_values};
use crate::base::grid::{pack, shaped};
use crate::base::runtime::{filled, sum_in_order};
use crate::base::simd::{Lanes, exp, flat, ln, or_zero, presence, splat};
use crate::train::residuals::ResidualPower;
use crate::{Label, Labels, MISSING, Result, Runtime, Sites};

/// Values that are worth a task of their own.
const GRAIN: usize = 1 << 15;

/// Makes each site's `classes` values sum to 1, with none below 0. A site with any NaN becomes all
/// NaN. Returns the sum that was farthest from 1, and the lowest value.
pub fn normalise(values: &mut [f32], classes: usize) -> Result<[f32; 2]> {
    check_positive("the number of classes", classes)?;
    let worse = |[a, low]: [f32; 2], [b, other]: [f32; 2]| {
        [
            if (b - 1.0).abs() > (a - 1.0).abs() { b } else { a },
            if other < low { other } else { low },
        ]
    };
    let parts = values.par_chunks_mut(GRAIN.next_multiple_of(classes)).map(|values| {
        values.chunks_exact_mut(classes).fold([1.0, 0.0], |worst, site| {
            let sum: f32 = site.iter().sum();
            let low = site.iter().fold(0.0, |low, &value| if value < low { value } else { low });
            site.iter_mut()
                .for_each(|value| *value = if *value > 0.0 { *value } else { 0.0 } / sum);
            worse(worst, [sum, low])
        })
    });
    Ok(parts.reduce(|| [1.0, 0.0], worse))
}

/// Moves `smoothed` by `share` of the way back to `own`, where that is present.
pub fn hedge(smoothed: &mut [f32], own: &[f32], share: f32) -> Result<()> {
    check_shape("the classifier's own answer", &[own.len()], &[smoothed.len()])?;
    smoothed.par_chunks_mut(GRAIN).zip(own.par_chunks(GRAIN)).for_each(|(smoothed, own)| {
        for (smoothed, own) in smoothed.iter_mut().zip(own) {
            *smoothed += if own.is_nan() { 0.0 } else { share * (own - *smoothed) };
        }
    });
    Ok(())
}

/// `[bin, class]`: the sums of `values[site, class]` over each of `count` bins. Sites in no bin are
/// left out.
pub fn class_sums(
    values: &[f32],
    bins: impl ExactSizeIterator<Item = usize>,
    count: usize,
    classes: usize,
) -> Result<Array2<f32>> {
    check_positive("the number of classes", classes)?;
    check_shape("the values", &[values.len()], &[bins.len() * classes])?;
    let mut sums = filled(0.0, count.saturating_mul(classes))?;
    for (site, bin) in values.chunks_exact(classes).zip(bins).filter(|&(_, bin)| bin < count) {
        sums[bin * classes..].iter_mut().zip(site).for_each(|(sum, value)| *sum += value);
    }
    Ok(Array2::from_shape_vec([count, classes], sums).expect("a sum for each"))
}

/// How a classifier's errors go together, if the likeliest classes of the `posteriors` are right.
///
/// An error is a site's probabilities less their mean over its label. Returns
/// [`ResidualPower::pairs`] over all `patches`.
pub fn error_power(patches: &[Sites], posteriors: &[Sites]) -> Result<[f64; 2]> {
    check_shape("the list of posteriors", &[posteriors.len()], &[patches.len()])?;
    let n = patches.first().map_or(0, |patch| patch.channels);
    check_values("the number of classes", [n as f64], "from 1 to 4096", |n| {
        n > 0.0 && n <= 4096.0
    })?;
    let label = |(patch, posteriors): (&Sites, &Sites)| {
        check_shape("the posteriors", &posteriors.shape, &patch.shape)?;
        check_shape("the class axes", &[patch.channels, posteriors.channels], &[n, n])?;
        let sites = patch.values.chunks_exact(n).zip(posteriors.values.chunks_exact(n));
        let best = |(own, posterior): (&[f32], &[f32])| match own[0].is_nan() {
            true => MISSING,
            false => most_probable(posterior),
        };
        let labels: Vec<Label> = sites.map(best).collect();
        let sums = class_sums(patch.values, labels.iter().map(|&label| label as usize), n, n)?;
        Ok((shaped(patch.shape, labels), sums))
    };
    let found: Vec<_> = patches.par_iter().zip(posteriors).map(label).collect::<Result<_>>()?;
    let mut means = found.iter().fold(Array2::zeros([n, n]), |all, (_, sums)| all + sums);
    for mut row in means.rows_mut() {
        // Probabilities sum to 1, so a row's sum is its number of sites.
        row /= row.sum() + 1e-3;
    }
    let means = means.as_slice().expect("standard layout");
    let measure = |(patch, (labels, _)): (&Sites, &(Labels, _))| {
        let mut errors = patch.values.to_vec();
        for (site, &label) in errors.chunks_exact_mut(n).zip(labels) {
            let means = &means[label.max(0) as usize * n..];
            site.iter_mut().zip(means).for_each(|(value, mean)| *value -= mean);
        }
        Ok(ResidualPower::of(Sites { values: &errors, ..*patch }, labels.view())?.pairs)
    };
    let parts: Vec<_> = patches.par_iter().zip(&found).map(measure).collect::<Result<_>>()?;
    Ok([0, 1].map(|at| parts.iter().map(|pairs: &[f64; 2]| pairs[at]).sum()))
}

/// The first of the largest of some probabilities, whose bits rise with them.
#[inline(always)]
fn most_probable(probabilities: &[f32]) -> Label {
    let key =
        |(class, value): (usize, &f32)| u64::from(value.to_bits()) << 16 | (0xffff - class) as u64;
    !probabilities.iter().enumerate().map(key).fold(0, u64::max) as Label
}

/// The logistic regression of posteriors on a classifier's log-probabilities, with one temperature
/// and a bias for each class.
pub struct TemperatureScaling {
    /// `[vector, class]`
    logs: Vec<Lanes>,
    classes: usize,
}

impl TemperatureScaling {
    /// Takes `probabilities[site, class]`, to which `floors` are added.
    pub fn new(runtime: &Runtime, probabilities: ArrayView2<f32>, floors: &[f32]) -> Result<Self> {
        let (mut logs, classes) = (Vec::new(), floors.len());
        check_positive("the number of probabilities", probabilities.len())?;
        check_shape("the probabilities' class axis", &[probabilities.ncols()], &[classes])?;
        pack(probabilities.as_standard_layout().as_slice().expect("standard"), classes, &mut logs);
        dispatch!(runtime.level, simd => {
            for (log, &floor) in logs.iter_mut().zip(floors.iter().cycle()) {
                let probability = log.load(simd);
                log.store(probability.is_nan().select(probability, ln(simd, probability + floor)));
            }
        });
        Ok(Self { logs, classes })
    }

    /// The sum of each site's logs, weighted by `targets[site, class]`.
    pub fn total(&self, targets: ArrayView2<f32>) -> Result<f64> {
        let mut packed = Vec::new();
        check_shape("the targets' class axis", &[targets.ncols()], &[self.classes])?;
        pack(targets.as_standard_layout().as_slice().expect("standard"), self.classes, &mut packed);
        check_shape("the targets' vectors", &[packed.len()], &[self.logs.len()])?;
        let products = flat(&packed).iter().zip(flat(&self.logs)).map(|(target, log)| target * log);
        Ok(products.filter(|product| !product.is_nan()).map(f64::from).sum())
    }

    /// Under these parameters, sums over the sites: of each class's probability, and then of the
    /// mean and the variance of the site's logs.
    pub fn moments(&self, runtime: &Runtime, temperature: f32, biases: &[f32]) -> Result<Vec<f64>> {
        check_shape("the biases", &[biases.len()], &[self.classes])?;
        let pieces: Vec<_> = self.logs.chunks(64 * self.classes).collect();
        let part = |pieces: &[&[Lanes]]| {
            let mut sums = vec![Lanes::ZERO; self.classes + 2];
            for logs in pieces {
                dispatch!(runtime.level, simd => add_moments(simd, logs, temperature, biases, &mut sums));
            }
            Ok(sums.iter().map(Lanes::sum).collect::<Vec<_>>())
        };
        sum_in_order(&pieces, 4, &part, &|a, b| a.iter().zip(b).map(|(a, b)| a + b).collect())
    }
}

#[simd]
fn add_moments<S: Simd>(
    simd: S,
    logs: &[Lanes],
    temperature: f32,
    biases: &[f32],
    sums: &mut [Lanes],
) {
    let (n, mut chances) = (biases.len(), vec![Lanes::ZERO; biases.len()]);
    for site in logs.chunks_exact(n) {
        let log = |class: usize| or_zero(simd, site[class].load(simd));
        let [mut top, mut total, mut mean, mut variance] =
            [splat(simd, f32::MIN), splat(simd, 0.0), splat(simd, 0.0), splat(simd, 0.0)];
        for class in 0..n {
            chances[class].store(log(class).mul_add(temperature, biases[class]));
            top = top.max(chances[class].load(simd));
        }
        for chance in &mut chances {
            chance.store(exp(simd, chance.load(simd) - top));
            total += chance.load(simd);
        }
        let scale = presence(simd, &site[..1]) / total;
        for class in 0..n {
            let chance = chances[class].load(simd) * scale;
            chances[class].store(chance);
            sums[class].store(sums[class].load(simd) + chance);
            mean = chance.mul_add(log(class), mean);
        }
        for class in 0..n {
            let deviation = log(class) - mean;
            variance = (chances[class].load(simd) * deviation).mul_add(deviation, variance);
        }
        sums[n].store(sums[n].load(simd) + mean);
        sums[n + 1].store(sums[n + 1].load(simd) + variance);
    }
}

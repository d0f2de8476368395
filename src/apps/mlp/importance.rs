//! Feature importance: the mean decrease in impurity in extremely randomised trees (Geurts, Ernst
//! and Wehenkel, 2006). The trees themselves are not kept.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{dispatch, f32x16, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array1, ArrayView2};
use rayon::prelude::*;

use crate::base::error::{check_finite, check_positive, check_shape};
use crate::base::simd::{WIDE, Wide};
use crate::{Random, Result, Runtime};

/// The share of the features that compete for each split.
const TRIED: f64 = 0.3;

/// Each feature's share of the fall in Gini impurity, from `values[row, feature]`. The shares are
/// all 0 if no split helps.
pub fn feature_importance(
    runtime: &Runtime,
    values: ArrayView2<f32>,
    classes: &[u16],
    trees: usize,
    random: Random,
) -> Result<Array1<f64>> {
    check_positive("the size of the values", values.len())?;
    check_positive("the number of trees", trees)?;
    check_shape("the classes", &[classes.len()], &[values.nrows()])?;
    check_finite("a value", values.iter().map(|&value| value.into()))?;
    let (rows, features) = values.dim();
    let mut order = Vec::from_iter(0..rows);
    order.sort_by_key(|&row| classes[row]);
    let mut strips = vec![Wide::ZERO; features.div_ceil(WIDE) * rows];
    for (place, &row) in order.iter().enumerate() {
        for (feature, &value) in values.row(row).iter().enumerate() {
            strips[feature / WIDE * rows + place].0[feature % WIDE] = value;
        }
    }
    let sample =
        Sample { strips, classes: order.iter().map(|&row| classes[row]).collect(), features };
    let grow = |tree| {
        runtime.check()?;
        Ok(dispatch!(runtime.level, simd => sample.one_tree(simd, random.branch(tree))))
    };
    let grown: Vec<_> = (0..trees).into_par_iter().map(grow).collect::<Result<_>>()?;
    let shares = grown.iter().map(|gains| gains / gains.sum().max(f64::MIN_POSITIVE));
    Ok(shares.fold(Array1::zeros(features), |sum, shares| sum + shares) / trees as f64)
}

/// Rows in the order of their classes. The lanes are features, so a node tries them all at once.
struct Sample {
    /// `[strip of features, row]`
    strips: Vec<Wide>,
    classes: Vec<u16>,
    features: usize,
}

impl Sample {
    #[simd]
    fn one_tree<S: Simd>(&self, simd: S, random: Random) -> Array1<f64> {
        let (count, features) = (self.classes.len(), self.features);
        let (mut gains, mut pool) = (Array1::zeros(features), Vec::from_iter(0..features));
        let [mut thresholds, mut purities] =
            [(); 2].map(|()| vec![Wide::ZERO; features.div_ceil(WIDE)]);
        let (mut all, mut above, mut sizes) =
            (Vec::from_iter(0..count), vec![0; count], Vec::new());
        let (mut nodes, mut draws) = (vec![(0, count)], 0..);
        let mut draw = || random.uniform(draws.next().expect("endless"));
        while let Some((start, end)) = nodes.pop() {
            let rows = &mut all[start..end];
            if self.classes[rows[0]] == self.classes[rows[rows.len() - 1]] {
                continue;
            }
            sizes.clear();
            sizes
                .extend(rows.chunk_by(|&a, &b| self.classes[a] == self.classes[b]).map(<[_]>::len));
            cast_slice_mut(&mut thresholds)[..features].fill_with(|| draw() as f32);
            for (strip, values) in self.strips.chunks_exact(count).enumerate() {
                purities[strip].store(split(simd, values, rows, &sizes, &mut thresholds[strip]));
            }
            // Features are drawn without replacement, and those that are constant here do not count.
            let (purities, mut best) = (cast_slice::<_, f32>(&purities), None);
            let mut left_to_try = (TRIED * features as f64).max(1.0) as usize;
            for place in 0..features {
                pool.swap(place, place + (draw() * (features - place) as f64) as usize);
                let feature = pool[place];
                if !purities[feature].is_nan() {
                    best = best.filter(|&it| purities[it] >= purities[feature]).or(Some(feature));
                    left_to_try -= 1;
                }
                if left_to_try == 0 {
                    break;
                }
            }
            let Some(feature) = best else { continue };
            let before =
                sizes.iter().map(|&size| (size as f64).powi(2)).sum::<f64>() / rows.len() as f64;
            gains[feature] += (f64::from(purities[feature]) - before).max(0.0);
            // Without branches, and keeping the rows' order.
            let (values, lane) = (&self.strips[feature / WIDE * count..], feature % WIDE);
            let (threshold, mut low, mut high) = (thresholds[feature / WIDE].0[lane], 0, 0);
            for place in 0..rows.len() {
                let row = rows[place];
                let is_low = values[row].0[lane] <= threshold;
                (rows[low], above[high]) = (row, row);
                (low, high) = (low + usize::from(is_low), high + usize::from(!is_low));
            }
            rows[low..].copy_from_slice(&above[..high]);
            nodes.extend([(start, start + low), (start + low, end)]);
        }
        gains
    }
}

/// Turns `threshold` from a share of each feature's range into a value. Returns the rows less their
/// Gini impurity on its two sides, or NaN if one is empty. `sizes` are those of the rows' classes.
#[inline(always)]
fn split<S: Simd>(
    simd: S,
    values: &[Wide],
    rows: &[usize],
    sizes: &[usize],
    threshold: &mut Wide,
) -> f32x16<S> {
    let (zero, one) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 1.0));
    let (mut low, mut high) = (values[rows[0]].load(simd), values[rows[0]].load(simd));
    for &row in rows {
        (low, high) = (low.min(values[row].load(simd)), high.max(values[row].load(simd)));
    }
    let limit = low + threshold.load(simd) * (high - low);
    threshold.store(limit);
    let (mut total, mut lower, mut upper, mut first) = (zero, zero, zero, 0);
    for &size in sizes {
        let mut below = zero;
        for &row in &rows[first..first + size] {
            below += values[row].load(simd).simd_le(limit).select(one, zero);
        }
        let above = -below + size as f32;
        (total, lower, upper) = (total + below, lower + below * below, upper + above * above);
        first += size;
    }
    lower / total + upper / (-total + rows.len() as f32)
}

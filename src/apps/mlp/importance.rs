//! Feature importance: the mean decrease in impurity in extremely randomised trees (Geurts, Ernst
//! and Wehenkel, 2006). The trees themselves are not kept.

use ndarray::{Array1, ArrayView2};
use rayon::prelude::*;

use crate::base::error::{check_finite, check_positive, check_shape};
use crate::{Random, Result, Runtime};

const TREES: usize = 24;
/// The share of the features that compete for each split.
const TRIED: f64 = 0.3;

/// Each feature's share of the fall in Gini impurity, from `values[feature, row]`. The shares are
/// all 0 if no split helps.
pub fn feature_importance(
    runtime: &Runtime,
    values: ArrayView2<f32>,
    classes: &[u16],
    random: Random,
) -> Result<Array1<f64>> {
    check_positive("the size of the values", values.len())?;
    check_shape("the classes", &[classes.len()], &[values.ncols()])?;
    check_finite("a value", values.iter().map(|&value| value.into()))?;
    let grow = |tree| one_tree(runtime, values, classes, random.branch(tree));
    let trees: Vec<_> = (0..TREES).into_par_iter().map(grow).collect::<Result<_>>()?;
    let shares = trees.iter().map(|gains| gains / gains.sum().max(f64::MIN_POSITIVE));
    Ok(shares.fold(Array1::zeros(values.nrows()), |sum, shares| sum + shares) / TREES as f64)
}

/// The rows less their Gini impurity, for these counts of each class.
fn purity(counts: impl Iterator<Item = u32>) -> f64 {
    let sums =
        counts.map(f64::from).fold((0.0, 0.0), |(sum, squares), n| (sum + n, squares + n * n));
    sums.1 / sums.0
}

fn one_tree(
    runtime: &Runtime,
    values: ArrayView2<f32>,
    classes: &[u16],
    random: Random,
) -> Result<Array1<f64>> {
    let (features, kinds) =
        (values.nrows(), classes.iter().max().map_or(0, |&top| usize::from(top) + 1));
    let mut draws = (0..).map(|index| random.uniform(index));
    let mut draw = || draws.next().expect("endless");
    let (mut gains, mut pool) = (Array1::zeros(features), Vec::from_iter(0..features));
    let (mut nodes, mut column) = (vec![Vec::from_iter(0..classes.len())], Vec::new());
    while let Some(rows) = nodes.pop() {
        runtime.check()?;
        let own: Vec<usize> = rows.iter().map(|&row| classes[row].into()).collect();
        if own.iter().all(|&class| class == own[0]) {
            continue;
        }
        let (mut counts, mut below) = (vec![0; kinds], vec![0; kinds]);
        own.iter().for_each(|&class| counts[class] += 1);
        let (mut best, mut left_to_try) = (None, (TRIED * features as f64).max(1.0) as usize);
        // Features are drawn without replacement, and those that are constant here do not count.
        for place in 0..features {
            pool.swap(place, place + (draw() * (features - place) as f64) as usize);
            let feature = values.row(pool[place]);
            column.clear();
            column.extend(rows.iter().map(|&row| feature[row]));
            let widen = |(low, high): (f32, f32), &x: &f32| {
                (if x < low { x } else { low }, if x > high { x } else { high })
            };
            let (low, high) = column.iter().fold((column[0], column[0]), widen);
            let threshold = low + draw() as f32 * (high - low);
            if threshold >= high {
                continue;
            }
            below.fill(0);
            own.iter()
                .zip(&column)
                .for_each(|(&class, &x)| below[class] += u32::from(x <= threshold));
            let above = counts.iter().zip(&below).map(|(all, below)| all - below);
            let split = purity(below.iter().copied()) + purity(above);
            if best.is_none_or(|(highest, _, _)| split > highest) {
                best = Some((split, pool[place], threshold));
            }
            left_to_try -= 1;
            if left_to_try == 0 {
                break;
            }
        }
        if let Some((split, feature, threshold)) = best {
            gains[feature] += (split - purity(counts.into_iter())).max(0.0);
            let (low, high) = rows.iter().partition(|&&row| values[[feature, row]] <= threshold);
            nodes.extend([low, high]);
        }
    }
    Ok(gains)
}

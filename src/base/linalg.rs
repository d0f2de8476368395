//! Small matrices: rows that sum to one, and the factors of positive definite ones.

use ndarray::{Array, Array1, Array2, ArrayView1, ArrayView2, Dimension};

use crate::{Error, Result, Runtime};

/// Counts as probabilities along the last axis.
pub(crate) fn normalised<D: Dimension>(mut counts: Array<f64, D>) -> Array<f64, D> {
    for mut row in counts.rows_mut() {
        row /= row.sum();
    }
    counts
}

pub(crate) fn checked_root(variance: f64) -> Result<f64> {
    if (1e-30..1e30).contains(&variance) {
        return Ok(variance.sqrt());
    }
    let allowed = "between 1e-30 and 1e30 in every direction";
    Err(Error::Value { name: "a variance", value: variance, allowed })
}

/// The lower Cholesky factor of the `kept` rows and columns. Each squared pivot must be at least
/// `min_pivot` times its entry on the diagonal.
fn factor(
    runtime: &Runtime,
    matrix: ArrayView2<f64>,
    kept: &[usize],
    min_pivot: f64,
) -> Result<Vec<f64>> {
    let size = kept.len();
    let mut lower = vec![0.0; size * size];
    for i in 0..size {
        runtime.check()?;
        for j in 0..=i {
            let known: f64 = (0..j).map(|k| lower[i * size + k] * lower[j * size + k]).sum();
            let rest = matrix[[kept[i], kept[j]]] - known;
            lower[i * size + j] =
                if i == j { checked_root(rest)? } else { rest / lower[j * size + j] };
            if i == j && rest < min_pivot * matrix[[kept[i], kept[i]]] {
                return Err(Error::Value {
                    name: "the share of a channel's variance that the others leave unexplained",
                    value: rest / matrix[[kept[i], kept[i]]],
                    allowed: "more than rounding error: the covariance is singular",
                });
            }
        }
    }
    Ok(lower)
}

/// The inverse of the lower Cholesky factor of the `kept` channels, and the log of the factor's
/// determinant.
fn inverse_factor(
    runtime: &Runtime,
    matrix: ArrayView2<f64>,
    kept: &[usize],
    min_pivot: f64,
) -> Result<(Array2<f64>, f64)> {
    let size = kept.len();
    let (lower, mut inverse) = (factor(runtime, matrix, kept, min_pivot)?, vec![0.0; size * size]);
    let mut log_scale = 0.0;
    for i in 0..size {
        runtime.check()?;
        let pivot = lower[i * size + i];
        log_scale += pivot.ln();
        for j in 0..=i {
            let known: f64 = (j..i).map(|k| lower[i * size + k] * inverse[k * size + j]).sum();
            inverse[i * size + j] = (f64::from(i == j) - known) / pivot;
        }
    }
    Ok((Array2::from_shape_vec([size, size], inverse).expect("square"), log_scale))
}

/// Writes that inverse among all the channels, and returns that log.
pub(crate) fn inverse_cholesky(
    runtime: &Runtime,
    covariance: ArrayView2<f64>,
    kept: &[usize],
    min_pivot: f64,
    out: &mut [f32],
) -> Result<f64> {
    let (inverse, log_scale) = inverse_factor(runtime, covariance, kept, min_pivot)?;
    for ((i, j), &value) in inverse.indexed_iter().filter(|((i, j), _)| j <= i) {
        out[kept[i] * covariance.ncols() + kept[j]] = value as f32;
    }
    Ok(log_scale)
}

/// The inverse of a small matrix, and the log of the matrix's determinant.
pub(crate) fn inverse(matrix: ArrayView2<f64>) -> Result<(Array2<f64>, f64)> {
    let (root, log_scale) =
        inverse_factor(&Runtime::default(), matrix, &Vec::from_iter(0..matrix.nrows()), 0.0)?;
    Ok((root.t().dot(&root), 2.0 * log_scale))
}

/// The `x` for which `matrix * x` is `target`. Only the lower triangle is read.
pub(crate) fn solve(matrix: ArrayView2<f64>, target: ArrayView1<f64>) -> Result<Array1<f64>> {
    let size = target.len();
    let (lower, mut x) =
        (factor(&Runtime::default(), matrix, &Vec::from_iter(0..size), 0.0)?, target.to_owned());
    for i in 0..size {
        x[i] =
            (x[i] - (0..i).map(|k| lower[i * size + k] * x[k]).sum::<f64>()) / lower[i * size + i];
    }
    for i in (0..size).rev() {
        x[i] = (x[i] - (i + 1..size).map(|k| lower[k * size + i] * x[k]).sum::<f64>())
            / lower[i * size + i];
    }
    Ok(x)
}

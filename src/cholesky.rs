//! Factorisation of small covariance matrices.

use ndarray::ArrayView2;

use crate::{Error, Result};

pub(crate) fn checked_root(variance: f64) -> Result<f64> {
    if (1e-30..1e30).contains(&variance) {
        return Ok(variance.sqrt());
    }
    let allowed = "between 1e-30 and 1e30 in every direction";
    Err(Error::Value { name: "a variance", value: variance, allowed })
}

/// Writes the inverse of the lower Cholesky factor of the `kept` channels, and returns the log of
/// the factor's determinant.
pub(crate) fn inverse_cholesky(
    covariance: ArrayView2<f64>,
    kept: &[usize],
    out: &mut [f32],
) -> Result<f64> {
    let size = kept.len();
    let (mut lower, mut inverse) = (vec![0.0; size * size], vec![0.0; size * size]);
    let mut log_scale = 0.0;
    for i in 0..size {
        for j in 0..=i {
            let known: f64 = (0..j).map(|k| lower[i * size + k] * lower[j * size + k]).sum();
            let rest = covariance[[kept[i], kept[j]]] - known;
            lower[i * size + j] =
                if i == j { checked_root(rest)? } else { rest / lower[j * size + j] };
        }
        let pivot = lower[i * size + i];
        log_scale += pivot.ln();
        for j in 0..=i {
            let known: f64 = (j..i).map(|k| lower[i * size + k] * inverse[k * size + j]).sum();
            inverse[i * size + j] = (f64::from(i == j) - known) / pivot;
            out[kept[i] * covariance.ncols() + kept[j]] = inverse[i * size + j] as f32;
        }
    }
    Ok(log_scale)
}

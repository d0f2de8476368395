//! A separable Gaussian blur. Every tap adds two shifted slices, so the compiler vectorises it.

use ndarray::{Array3, ArrayView3};

use super::flat;
use crate::base::error::check_values;
use crate::base::runtime::{filled, resize};
use crate::{Result, Runtime};

/// Blurs along each axis as far as three of its `sigmas`, with the values mirrored at the borders.
pub fn gaussian_blur(
    runtime: &Runtime,
    values: ArrayView3<f32>,
    sigmas: [f64; 3],
) -> Result<Array3<f32>> {
    check_values("a deviation", sigmas, "from 0 to 2^20", |sigma| {
        (0.0..=1048576.0).contains(&sigma)
    })?;
    let (mut source, mut target) = (filled(0.0, values.len())?, filled(0.0, values.len())?);
    source.copy_from_slice(flat(values)?);
    let mut padded = Vec::new();
    for axis in 0..3 {
        let (length, weights) = (values.shape()[axis], half_kernel(sigmas[axis]));
        let (reach, stride) = (weights.len() - 1, values.shape()[axis + 1..].iter().product());
        if length == 1 || reach == 0 {
            continue;
        }
        // `at` counts from `reach` before the first pixel.
        let mirrored = |at: usize| {
            let turn = (at as isize - reach as isize).rem_euclid(2 * length as isize) as usize;
            turn.min(2 * length - 1 - turn)
        };
        let blocks = source.chunks(length * stride).zip(target.chunks_mut(length * stride));
        for (block, out) in blocks {
            if stride == 1 {
                runtime.check()?;
                resize(&mut padded, 0.0, length + 2 * reach)?;
                padded[reach..][..length].copy_from_slice(block);
                for at in (0..reach).chain(reach + length..padded.len()) {
                    padded[at] = block[mirrored(at)];
                }
                convolve(out, &weights, |tap| &padded[tap..]);
            } else {
                for (at, out) in out.chunks_mut(stride).enumerate() {
                    runtime.check()?;
                    convolve(out, &weights, |tap| &block[mirrored(at + tap) * stride..]);
                }
            }
        }
        std::mem::swap(&mut source, &mut target);
    }
    Ok(Array3::from_shape_vec(values.dim(), source).expect("one value for each pixel"))
}

/// The weights from the centre outwards.
fn half_kernel(sigma: f64) -> Vec<f32> {
    let height = |at: usize| libm::exp(-0.5 * (at as f64 / sigma.max(1e-3)).powi(2));
    let taps = 0..=(3.0 * sigma + 0.5) as usize;
    let total = 2.0 * taps.clone().map(height).sum::<f64>() - 1.0;
    taps.map(|at| (height(at) / total) as f32).collect()
}

/// `shifted(tap)` holds what each value of `out` sees at that tap, counted from the first.
fn convolve<'a>(out: &mut [f32], weights: &[f32], shifted: impl Fn(usize) -> &'a [f32]) {
    let reach = weights.len() - 1;
    out.iter_mut().zip(shifted(reach)).for_each(|(out, centre)| *out = weights[0] * centre);
    for (step, weight) in weights.iter().enumerate().skip(1) {
        let pairs = shifted(reach - step).iter().zip(shifted(reach + step));
        out.iter_mut().zip(pairs).for_each(|(out, (a, b))| *out += weight * (a + b));
    }
}

//! One octave's derivatives, in measures that ignore rotation. All is part of the model format.

use fearless_simd::{dispatch, f32x8, prelude::*};
use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::pyramid::for_channels;
use super::{Features, features};
use crate::base::grid::{strides, volume};
use crate::base::runtime::filled;
use crate::base::simd::{LANES, exp, ln, splat};
use crate::{Result, Runtime, Sites};

/// Keeps the cubes of a wild pixel's differences finite.
const MAX_VALUE: f32 = 1e9;

/// The first three channels, each with its border repeated once.
struct Planes {
    values: Vec<Vec<f32>>,
    strides: [usize; 3],
}

impl Planes {
    fn new(sites: Sites, is_volume: bool) -> Result<Self> {
        let ([depth, rows, cols], pad) = (sites.shape, usize::from(is_volume));
        let shape = [depth + 2 * pad, rows + 2, cols + 2];
        let plane = |channel: usize| {
            let mut plane = filled(0.0, volume(shape) + LANES)?;
            for (line, out) in plane[..volume(shape)].chunks_exact_mut(shape[2]).enumerate() {
                let slice = (line / shape[1]).saturating_sub(pad).min(depth - 1);
                let row = (line % shape[1]).saturating_sub(1).min(rows - 1);
                let source = &sites.values[(slice * rows + row) * cols * sites.channels..];
                for_channels!(sites.channels, channels => {
                    for (out, site) in out[1..=cols].iter_mut().zip(source.chunks_exact(channels)) {
                        *out = site[channel].clamp(-MAX_VALUE, MAX_VALUE);
                    }
                });
                (out[0], out[cols + 1]) = (out[1], out[cols]);
            }
            Ok(plane)
        };
        let values =
            (0..sites.channels.min(3)).into_par_iter().map(plane).collect::<Result<_>>()?;
        Ok(Self { values, strides: strides(shape) })
    }
}

/// The slope and the bend across `step` values of a plane. A missing neighbour equals the centre.
#[inline(always)]
fn differences<S: Simd>(simd: S, plane: &[f32], at: usize, step: usize) -> [f32x8<S>; 2] {
    let centre = f32x8::from_slice(simd, &plane[at..][..LANES]);
    let before = f32x8::from_slice(simd, &plane[at - step..][..LANES]);
    let after = f32x8::from_slice(simd, &plane[at + step..][..LANES]);
    let before = (before + centre).is_nan().select(centre, before);
    let after = (after + centre).is_nan().select(centre, after);
    [after - before, after + before - centre * 2.0]
}

#[inline(always)]
fn interleave<S: Simd>(vectors: &[f32x8<S>], line: &mut [f32], col: usize) {
    let sites = line[col * vectors.len()..].chunks_exact_mut(vectors.len());
    for (lane, site) in (0..LANES).zip(sites) {
        site.iter_mut().zip(vectors).for_each(|(out, vector)| *out = vector[lane]);
    }
}

#[simd]
fn row<S: Simd, const AXES: usize>(
    simd: S,
    planes: &Planes,
    start: usize,
    [invariants, energies, tensor]: [&mut [f32]; 3],
) {
    let (first, others) = (&planes.values[0][..], &planes.values[1..]);
    let (steps, zero) = (&planes.strides[3 - AXES..], splat(simd, 0.0));
    let pairs = &[(0, 1), (0, 2), (1, 2)][..AXES * (AXES - 1) / 2];
    for col in (0..invariants.len() / (AXES + 1)).step_by(LANES) {
        let (at, mut slopes, mut bends, mut mixed) = (start + col, [zero; 3], [zero; 3], [zero; 3]);
        let (mut power, mut laplacian, mut deviation, mut colour) = (zero, zero, zero, zero);
        for axis in 0..AXES {
            [slopes[axis], bends[axis]] = differences(simd, first, at, steps[axis]);
            (power, laplacian) = (power + slopes[axis] * slopes[axis], laplacian + bends[axis]);
            for other in others {
                let [slope, _] = differences(simd, other, at, steps[axis]);
                colour += slope * slope;
            }
        }
        // The Hessian less its mean curvature.
        for bend in &mut bends[..AXES] {
            *bend -= laplacian / AXES as f32;
            deviation += *bend * *bend * 2.0;
        }
        for (mixed, &(a, b)) in mixed.iter_mut().zip(pairs) {
            let [_, along] = differences(simd, first, at, steps[a] + steps[b]);
            let [_, across] = differences(simd, first, at, steps[a] - steps[b]);
            *mixed = (along - across) * 0.25;
            deviation += *mixed * *mixed * 4.0;
        }
        // In a flat image, these two are twice the Hessian's eigenvalues.
        let (high, low) = (laplacian + deviation.sqrt(), laplacian - deviation.sqrt());
        let (gradient, ([a, b, c], [d, e, f])) = (power.sqrt(), (bends, mixed));
        // The determinant tells sheets from tubes.
        let cube = a * b * c + d * e * f * 2.0 - a * f * f - b * e * e - c * d * d;
        let root = exp(simd, ln(simd, cube.abs() + f32::MIN_POSITIVE) / 3.0).copysign(cube);
        let root = cube.abs().simd_gt(0.0).select(root, cube);
        interleave(&[gradient, high, low, root][..AXES + 1], invariants, col);

        let (valley, ridge) =
            (high.simd_lt(0.0).select(zero, high), low.simd_gt(0.0).select(zero, -low));
        if others.is_empty() {
            interleave(&[gradient, valley, ridge], energies, col);
        } else {
            interleave(&[gradient, valley, ridge, colour.sqrt()], energies, col);
        }

        let (mut terms, scale) = ([zero; 5], splat(simd, 1.0) / (gradient + 1e-6));
        for axis in 0..AXES - 1 {
            terms[axis] =
                (slopes[axis] * slopes[axis] - slopes[AXES - 1] * slopes[AXES - 1]) * scale;
        }
        for (term, &(a, b)) in terms[AXES - 1..].iter_mut().zip(pairs) {
            *term = slopes[a] * slopes[b] * 2.0 * scale;
        }
        interleave(&terms[..AXES - 1 + pairs.len()], tensor, col);
    }
}

/// Three maps, from central differences of the first channel:
///
/// 1. the gradient's size, and the Hessian's invariants;
/// 2. the energies of the gradient, of valleys, of ridges, and of the next two channels' gradient;
/// 3. the structure tensor less its trace, scaled like the gradient.
pub fn derivatives(runtime: &Runtime, sites: Sites, is_volume: bool) -> Result<[Features; 3]> {
    let ([_, rows, cols], pad) = (sites.shape, usize::from(is_volume));
    let planes = Planes::new(sites, is_volume)?;
    let widths = [3 + pad, 3 + usize::from(sites.channels > 1), 2 + 3 * pad];
    let [first, second, third] = widths.map(|width| filled(0.0, volume(sites.shape) * width));
    let mut maps = [first?, second?, third?];
    let [first, second, third] = &mut maps;
    let lines = (
        first.par_chunks_mut(cols * widths[0]),
        second.par_chunks_mut(cols * widths[1]),
        third.par_chunks_mut(cols * widths[2]),
    );
    lines.into_par_iter().enumerate().with_min_len(1 + 8192 / cols).try_for_each(
        |(line, out)| {
            let start =
                (line / rows + pad) * planes.strides[0] + (line % rows + 1) * (cols + 2) + 1;
            if is_volume {
                dispatch!(runtime.level, simd => row::<_, 3>(simd, &planes, start, out.into()));
            } else {
                dispatch!(runtime.level, simd => row::<_, 2>(simd, &planes, start, out.into()));
            }
            runtime.check()
        },
    )?;
    Ok(maps.map(|values| features(sites.shape, values.len() / volume(sites.shape), values)))
}

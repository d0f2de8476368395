//! Reduces many correlated channels to a few coordinates.

use fearless_simd::{dispatch, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array1, Array2, Axis};

use crate::base::error::{check_positive, check_shape};
use crate::base::linalg::inverse_cholesky;
use crate::base::simd::{LANES, Lanes, flat, flat_mut, splat};
use crate::{Result, Runtime};

/// A site's coordinates `z` minimise the weighted squared error of `basis * z` over the channels
/// that it has. So a site that lacks some channels is placed by the rest.
#[derive(Debug, Clone)]
pub struct Projection {
    /// `[channel, coordinate]`
    pub basis: Array2<f64>,
    /// `[channel]`: the inverse of the variance that the basis leaves unexplained.
    pub weights: Array1<f64>,
}

pub(super) struct Projector<'a> {
    projection: &'a Projection,
    /// `[vector of coordinates, channel]`, for sites that have every channel.
    complete: Vec<Lanes>,
}

impl Projection {
    /// The least-squares solution as a matrix `[vector of coordinates, channel]`.
    fn solve(&self, present: &[bool]) -> Result<Vec<Lanes>> {
        let (channels, width) = self.basis.dim();
        let weights =
            Array1::from_shape_fn(channels, |c| if present[c] { self.weights[c] } else { 0.0 });
        let weighted = &self.basis * &weights.insert_axis(Axis(1));
        // A unit prior settles the directions that the present channels do not see.
        // Part of the model format: it also shrinks every coordinate a little.
        let normal = weighted.t().dot(&self.basis) + Array2::<f64>::eye(width);
        let mut root = vec![0.0; width * width];
        inverse_cholesky(
            &Runtime::default(),
            normal.view(),
            &Vec::from_iter(0..width),
            0.0,
            &mut root,
        )?;
        let root = Array2::from_shape_fn([width, width], |(i, j)| f64::from(root[i * width + j]));
        let mut matrix = vec![Lanes::ZERO; width.div_ceil(LANES) * channels];
        for ((channel, k), &value) in weighted.dot(&root.t()).dot(&root).indexed_iter() {
            flat_mut(&mut matrix)[(k / LANES * channels + channel) * LANES + k % LANES] =
                value as f32;
        }
        Ok(matrix)
    }
}

#[inline(always)]
fn multiply<S: Simd>(simd: S, matrix: &[Lanes], site: &[f32], out: &mut [f32]) {
    for (columns, out) in matrix.chunks_exact(site.len()).zip(out.chunks_mut(LANES)) {
        let mut sums = [splat(simd, 0.0); 4];
        let ((columns, last_columns), (values, last_values)) =
            (columns.as_chunks::<4>(), site.as_chunks::<4>());
        for (columns, values) in columns.iter().zip(values) {
            for n in 0..4 {
                sums[n] = columns[n].load(simd).mul_add(values[n], sums[n]);
            }
        }
        for (column, &value) in last_columns.iter().zip(last_values) {
            sums[0] = column.load(simd).mul_add(value, sums[0]);
        }
        let total = [Lanes((sums[0] + sums[1] + sums[2] + sums[3]).to_array())];
        out.iter_mut().zip(flat(&total)).for_each(|(out, &value)| *out = value);
    }
}

impl<'a> Projector<'a> {
    pub fn new(projection: &'a Projection, channels: usize) -> Result<Self> {
        check_positive("the size of the basis", projection.basis.len())?;
        check_shape("the basis", projection.basis.shape(), &[channels, projection.basis.ncols()])?;
        check_shape("the channels' weights", projection.weights.shape(), &[channels])?;
        Ok(Self { projection, complete: projection.solve(&vec![true; channels])? })
    }

    pub fn width(&self) -> usize {
        self.projection.basis.ncols()
    }

    /// Projects `values[site, channel]`, which it may overwrite, into `out[site, coordinate]`.
    pub fn apply(&self, runtime: &Runtime, values: &mut [f32], out: &mut [f32]) -> Result<()> {
        dispatch!(runtime.level, simd => self.project(simd, values, out))
    }

    #[simd]
    fn project<S: Simd>(&self, simd: S, values: &mut [f32], out: &mut [f32]) -> Result<()> {
        let (mut present, mut matrix) = (Vec::new(), Vec::new());
        let sites = values.chunks_exact_mut(self.projection.basis.nrows());
        for (site, out) in sites.zip(out.chunks_exact_mut(self.width())) {
            multiply(simd, &self.complete, site, out);
            if out[0].is_nan() && site.iter().any(|value| !value.is_nan()) {
                // Gaps come in runs, so the last site's solution usually serves.
                if !site.iter().map(|value| !value.is_nan()).eq(present.iter().copied()) {
                    present = site.iter().map(|value| !value.is_nan()).collect();
                    matrix = self.projection.solve(&present)?;
                }
                site.iter_mut().filter(|value| value.is_nan()).for_each(|value| *value = 0.0);
                multiply(simd, &matrix, site, out);
            }
        }
        Ok(())
    }
}

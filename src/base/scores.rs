//! Log-emissions laid out for kernels whose vectors run across states.

use ndarray::{ArrayView4, Axis};
use rayon::prelude::*;

use crate::base::error::{check_logs, check_positive};
use crate::base::grid::volume;
use crate::base::runtime::filled;
use crate::base::simd::{Lanes, flat_mut};
use crate::{Error, Result, Shape};

/// `values[site, state]`, each site padded to `width` vectors with impossible states.
#[derive(Default)]
pub(crate) struct Scores {
    pub values: Vec<Lanes>,
    pub width: usize,
    pub shape: Shape,
}

impl Scores {
    /// Takes the caller's `log_emissions[depth, rows, cols, state]`. Each site is shifted to a
    /// best score of 0 before it is narrowed, and the sum of the shifts is returned too.
    pub fn shifted<T>(log_emissions: ArrayView4<T>, width: usize) -> Result<(Self, f64)>
    where
        T: Copy + Into<f64> + Sync,
    {
        check_positive("the size of log_emissions", log_emissions.len())?;
        let (depth, rows, cols, _) = log_emissions.dim();
        let shape = [depth, rows, cols];
        let mut values = filled(Lanes::IMPOSSIBLE, volume(shape) * width)?;
        let shift_row = |(line, out): (usize, &mut [Lanes])| {
            let slice = log_emissions.index_axis(Axis(0), line / rows);
            let row = slice.index_axis(Axis(0), line % rows);
            let row = row.as_standard_layout();
            let sites = row.as_slice().expect("standard layout").chunks_exact(row.ncols());
            let mut total = 0.0;
            for (col, (site, out)) in sites.zip(out.chunks_exact_mut(width)).enumerate() {
                let scores = site.iter().map(|&score| score.into());
                check_logs("a value of log_emissions", scores.clone())?;
                let best = scores.clone().fold(f64::NEG_INFINITY, |a, b| if b > a { b } else { a });
                if best == f64::NEG_INFINITY {
                    return Err(impossible(shape, line * cols + col));
                }
                for (out, score) in flat_mut(out).iter_mut().zip(scores) {
                    // A finite score stays possible, however far behind it is.
                    *out = if score.is_finite() { (score - best).max(-1e30) } else { score } as f32;
                }
                total += best;
            }
            Ok(total)
        };
        let totals: Vec<_> =
            values.par_chunks_mut(cols * width).enumerate().map(shift_row).collect();
        Ok((Self { values, width, shape }, totals.into_iter().sum::<Result<f64>>()?))
    }

    #[inline(always)]
    pub fn site(&self, site: usize) -> &[Lanes] {
        &self.values[site * self.width..][..self.width]
    }
}

/// The error for a site with no possible state, with the depth left out of a flat image.
pub(crate) fn impossible([depth, rows, cols]: Shape, site: usize) -> Error {
    let at = [site / (rows * cols), site / cols % rows, site % cols];
    Error::ImpossibleSite(at[usize::from(depth == 1)..].to_vec())
}

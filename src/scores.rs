//! Log-emissions laid out for kernels whose vectors run across states.

use fearless_simd::dispatch;
use ndarray::{ArrayView4, Axis};
use rayon::prelude::*;

use crate::emissions::Emissions;
use crate::error::{check_logs, check_positive};
use crate::grid::{pack, volume};
use crate::runtime::{filled, resize};
use crate::simd::{LANES, Lanes, flat, flat_mut};
use crate::{Error, Result, Runtime, Shape};

/// Sites scored at a time: few enough that their vectors stay in the first-level cache.
const CHUNK: usize = 256;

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

    /// Scores `values[site, channel]` on a grid of `shape`, reusing this buffer.
    pub fn compute(
        &mut self,
        runtime: &Runtime,
        emissions: &Emissions,
        values: &[f32],
        shape: Shape,
        width: usize,
    ) -> Result<()> {
        (self.shape, self.width) = (shape, width);
        resize(&mut self.values, Lanes::IMPOSSIBLE, volume(shape) * width)?;
        let (states, columns) = (emissions.states(), emissions.columns());
        let chunks =
            values.par_chunks(CHUNK * columns).zip(self.values.par_chunks_mut(CHUNK * width));
        // A tile is one task already; only whole images are worth splitting.
        chunks.with_min_len(128).try_for_each_init(
            || (Vec::new(), Vec::new()),
            |(packed, scores), (values, out)| {
                if let Some(diagonal) = emissions.diagonal() {
                    dispatch!(runtime.level, simd => diagonal.score(simd, values, out, width));
                    return runtime.check();
                }
                pack(values, columns, packed);
                scores.resize(packed.len() / columns * states, Lanes::ZERO);
                dispatch!(runtime.level, simd => emissions.score(simd, packed, scores));
                for (group, out) in scores.chunks(states).zip(out.chunks_mut(LANES * width)) {
                    for (lane, site) in out.chunks_exact_mut(width).enumerate() {
                        for (score, vector) in flat_mut(site).iter_mut().zip(group) {
                            *score = vector.0[lane % LANES];
                        }
                    }
                }
                runtime.check()
            },
        )
    }

    #[inline(always)]
    pub fn site(&self, site: usize) -> &[Lanes] {
        &self.values[site * self.width..][..self.width]
    }

    #[inline(always)]
    pub fn get(&self, site: usize, state: usize) -> f32 {
        flat(&self.values)[site * self.width * LANES + state]
    }
}

/// The error for a site with no possible state, with the depth left out of a flat image.
pub(crate) fn impossible([depth, rows, cols]: Shape, site: usize) -> Error {
    let at = [site / (rows * cols), site / cols % rows, site % cols];
    Error::ImpossibleSite(at[usize::from(depth == 1)..].to_vec())
}

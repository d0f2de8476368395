//! Log-emissions of whole grids: as a plain array, or laid out for the decoders.

use fearless_simd::dispatch;
use rayon::prelude::*;

use super::Emissions;
use crate::base::grid::{features, pack, volume};
use crate::base::runtime::{filled, resize};
use crate::base::scores::Scores;
use crate::base::simd::{LANES, Lanes, flat_mut};
use crate::{Features, Result, Runtime, Shape, Sites};

/// Sites scored at a time.
const CHUNK: usize = 512;
/// The same for decoders: few enough that their vectors stay in the first-level cache.
const CACHED_CHUNK: usize = 256;

impl Emissions {
    /// The log-emissions `[depth, row, col, state]`.
    pub fn dense_scores(&self, runtime: &Runtime, sites: Sites) -> Result<Features> {
        let (states, columns) = (self.states(), self.columns());
        self.check(&sites, states)?;
        let mut values = filled(0.0, volume(sites.shape) * states)?;
        let chunks =
            sites.values.par_chunks(CHUNK * columns).zip(values.par_chunks_mut(CHUNK * states));
        chunks.try_for_each_init(Vec::new, |packed, (sites, out)| {
            pack(sites, columns, packed);
            let mut scores = vec![Lanes::ZERO; packed.len() / columns * states];
            dispatch!(runtime.level, simd => self.score(simd, packed, &mut scores))?;
            for (site, out) in out.chunks_exact_mut(states).enumerate() {
                let scores = &scores[site / LANES * states..];
                out.iter_mut().zip(scores).for_each(|(out, score)| *out = score.0[site % LANES]);
            }
            runtime.check()
        })?;
        Ok(features(sites.shape, states, values))
    }
}

impl Scores {
    /// Scores `values[site, channel]` on a grid of `shape`, reusing this buffer.
    pub(crate) fn compute(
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
        let chunks = values
            .par_chunks(CACHED_CHUNK * columns)
            .zip(self.values.par_chunks_mut(CACHED_CHUNK * width));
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
                dispatch!(runtime.level, simd => emissions.score(simd, packed, scores))?;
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
}

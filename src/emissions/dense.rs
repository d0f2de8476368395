//! Log-emissions as a plain array, for callers who change them before inference.

use fearless_simd::dispatch;
use rayon::prelude::*;

use super::Emissions;
use crate::features::{Features, features};
use crate::grid::{pack, volume};
use crate::runtime::filled;
use crate::simd::{LANES, Lanes};
use crate::{Result, Runtime, Sites};

/// Sites scored at a time.
const CHUNK: usize = 512;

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
            dispatch!(runtime.level, simd => self.score(simd, packed, &mut scores));
            for (site, out) in out.chunks_exact_mut(states).enumerate() {
                let scores = &scores[site / LANES * states..];
                out.iter_mut().zip(scores).for_each(|(out, score)| *out = score.0[site % LANES]);
            }
            runtime.check()
        })?;
        Ok(features(sites.shape, states, values))
    }
}

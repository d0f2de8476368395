//! A few vectors of sites, arranged so that one Gaussian after another can run over them.

use std::sync::Arc;

use fearless_simd::prelude::*;

use super::whitening::Whitening;
use super::{Gaussians, MAX_VALUE, by_component};
use crate::base::simd::{LANES, Lanes, or_zero, presence, splat};
use crate::{Result, Runtime};

/// Vectors handled at a time. It also bounds how much is summed in single precision.
pub(super) const CHUNK: usize = 32;
/// The most floats held for patterns of missing channels.
const CACHE_LIMIT: usize = 1 << 22;

/// One chunk of sites, channel by channel, and what one component makes of it.
pub(super) struct Chunk {
    /// The vectors in use.
    pub len: usize,
    /// `[channel, vector]`, zero where missing.
    pub values: Vec<[Lanes; CHUNK]>,
    /// `[channel, vector]`, 1 or 0.
    pub present: Vec<[Lanes; CHUNK]>,
    pub field: [Lanes; CHUNK],
    /// For each set of channels that some sites have alone: its factors, and 1 at those sites.
    pub partial: Vec<(Arc<Whitening>, [Lanes; CHUNK])>,
    /// `[channel, vector]`, zero where missing.
    pub deviations: Vec<[Lanes; CHUNK]>,
    pub log_density: [Lanes; CHUNK],
}

impl Chunk {
    pub fn new(channels: usize) -> Self {
        let row = [Lanes::ZERO; CHUNK];
        Self {
            len: 0,
            values: vec![row; channels],
            present: vec![row; channels],
            field: row,
            partial: Vec::new(),
            deviations: vec![row; channels],
            log_density: row,
        }
    }
}

impl Gaussians {
    fn whitening_for(&self, present: &[bool]) -> Result<Arc<Whitening>> {
        let mut cache = self.partial.lock().expect("no holder panics");
        if cache.len() * self.complete.factors.len() > CACHE_LIMIT {
            cache.clear();
        }
        if let Some(known) = cache.get(present) {
            return Ok(known.clone());
        }
        let whitening =
            Arc::new(Whitening::new(&Runtime::default(), by_component(&self.parameters), present)?);
        cache.insert(present.to_vec(), whitening.clone());
        Ok(whitening)
    }

    #[inline(always)]
    pub(super) fn load<S: Simd>(&self, simd: S, sites: &[Lanes], chunk: &mut Chunk) -> Result<()> {
        chunk.len = sites.len() / self.columns();
        chunk.partial.clear();
        for (v, site) in sites.chunks_exact(self.columns()).enumerate() {
            let mut count = splat(simd, 0.0);
            for channel in 0..self.channels {
                let present = presence(simd, &site[channel..=channel]);
                let value = or_zero(simd, site[channel].load(simd));
                chunk.values[channel][v].store(value.max(-MAX_VALUE).min(MAX_VALUE));
                chunk.present[channel][v].store(present);
                count += present;
            }
            if let Some(field) = site.get(self.channels) {
                chunk.field[v].store(or_zero(simd, field.load(simd)));
            }
            let partial = (count.simd_gt(0.0) & count.simd_lt(self.channels as f32)).to_bitmask();
            if partial != 0 {
                self.note_partial(&site[..self.channels], v, partial, chunk)?;
            }
        }
        Ok(())
    }

    fn note_partial(&self, site: &[Lanes], v: usize, lanes: u64, chunk: &mut Chunk) -> Result<()> {
        let mut last: Option<(Vec<bool>, usize)> = None;
        for lane in (0..LANES).filter(|lane| lanes >> lane & 1 == 1) {
            let present = site.iter().map(|channel| !channel.0[lane].is_nan());
            if !last.as_ref().is_some_and(|(last, _)| present.clone().eq(last.iter().copied())) {
                let present: Vec<bool> = present.collect();
                let whitening = self.whitening_for(&present)?;
                let known = chunk.partial.iter().position(|(w, _)| Arc::ptr_eq(w, &whitening));
                let place = known.unwrap_or_else(|| {
                    chunk.partial.push((whitening, [Lanes::ZERO; CHUNK]));
                    chunk.partial.len() - 1
                });
                last = Some((present, place));
            }
            chunk.partial[last.as_ref().expect("just set").1].1[v].0[lane] = 1.0;
        }
        Ok(())
    }
}

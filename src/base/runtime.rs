//! What every long call shares: the instruction set, a way to stop, and fallible allocation.

use std::sync::atomic::{AtomicBool, Ordering};

use fearless_simd::Level;

use crate::{Error, Result};

/// The instruction set to use, and a flag through which another thread can stop the work.
#[derive(Debug)]
pub struct Runtime {
    pub(crate) level: Level,
    stopped: AtomicBool,
}

impl Default for Runtime {
    /// Uses the best of [`Self::available`].
    fn default() -> Self {
        Self::available().pop().expect("some instruction set is always there").1
    }
}

impl Runtime {
    /// A runtime for each instruction set that this CPU can use, with its name. The best comes
    /// last. They give the same results, but for rounding.
    pub fn available() -> Vec<(&'static str, Self)> {
        let best = Level::new();
        let levels = [
            #[cfg(feature = "scalar")]
            ("scalar", Some(Level::fallback())),
            #[cfg(target_arch = "x86_64")]
            ("sse2", best.as_sse2().map(Level::Sse2)),
            #[cfg(target_arch = "x86_64")]
            ("avx2", best.as_avx2().map(Level::Avx2)),
            #[cfg(target_arch = "x86_64")]
            ("avx512", best.as_avx512().map(Level::Avx512)),
            #[cfg(not(target_arch = "x86_64"))]
            ("native", Some(best)),
        ];
        levels
            .into_iter()
            .filter_map(|(name, level)| {
                Some((name, Self { level: level?, stopped: AtomicBool::new(false) }))
            })
            .collect()
    }

    /// Makes running calls return [`Error::Stopped`] soon.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.stopped.load(Ordering::Relaxed) { Err(Error::Stopped) } else { Ok(()) }
    }
}

/// Like `vec![value; len]`, but a failed allocation is an error instead of an abort.
pub(crate) fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut buffer = Vec::new();
    resize(&mut buffer, value, len)?;
    Ok(buffer)
}

/// Gives a reusable buffer a new length. Old contents stay; new places get `value`.
pub(crate) fn resize<T: Clone>(buffer: &mut Vec<T>, value: T, len: usize) -> Result<()> {
    reserve(buffer, len)?;
    buffer.resize(len, value);
    Ok(())
}

/// Makes room for `len` values in all.
pub(crate) fn reserve<T>(buffer: &mut Vec<T>, len: usize) -> Result<()> {
    buffer
        .try_reserve_exact(len.saturating_sub(buffer.len()))
        .map_err(|_| Error::OutOfMemory(len.saturating_mul(size_of::<T>())))
}

/// Sums `part(piece)` over pieces in parallel, by halves, so the order of additions is fixed.
/// Runs of `serial` pieces or fewer are handed to `part` whole.
pub(crate) fn sum_in_order<P: Sync, T: Send>(
    pieces: &[P],
    serial: usize,
    part: &(impl Fn(&[P]) -> Result<T> + Sync),
    merge: &(impl Fn(T, T) -> T + Sync),
) -> Result<T> {
    if pieces.len() <= serial {
        return part(pieces);
    }
    let (first, second) = pieces.split_at(pieces.len() / 2);
    let (first, second) = rayon::join(
        || sum_in_order(first, serial, part, merge),
        || sum_in_order(second, serial, part, merge),
    );
    Ok(merge(first?, second?))
}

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
    /// Uses the best instruction set that this CPU has.
    fn default() -> Self {
        Self::with_level(Level::new())
    }
}

impl Runtime {
    /// Uses the given instruction set.
    pub fn with_level(level: Level) -> Self {
        Self { level, stopped: AtomicBool::new(false) }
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

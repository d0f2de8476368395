//! Runs a raster-order sweep on several threads.
//!
//! A site needs only its predecessors along each axis. So blocks whose indices have the same sum
//! never need each other, and each such diagonal can run in parallel.

use std::marker::PhantomData;

use rayon::prelude::*;

use crate::{Result, Runtime, Shape, Window};

const BLOCK: Shape = [16, 64, 64];

/// Calls `visit` on each block after all the blocks that precede it, or follow it if `backwards`.
/// Adds up what it returns, in a fixed order.
pub(super) fn for_each_block(
    runtime: &Runtime,
    shape: Shape,
    backwards: bool,
    visit: impl Fn(Window) -> Result<f64> + Sync,
) -> Result<f64> {
    let whole = Window { start: [0; 3], shape };
    let diagonal =
        |block: &Window| (0..3).map(|a| block.start[a] as usize / BLOCK[a]).sum::<usize>();
    let mut blocks: Vec<Window> = whole.tiles(BLOCK).map(|block| block.clip(whole)).collect();
    blocks.sort_by_key(diagonal);
    if backwards {
        blocks.reverse();
    }
    let mut total = 0.0;
    for wave in blocks.chunk_by(|a, b| diagonal(a) == diagonal(b)) {
        let run = |&block: &Window| runtime.check().and_then(|()| visit(block));
        let parts: Vec<Result<f64>> = wave.par_iter().map(run).collect();
        total += parts.into_iter().sum::<Result<f64>>()?;
    }
    Ok(total)
}

/// A block's sites in raster order, as their coordinates.
#[inline(always)]
pub(super) fn sites_of(block: Window) -> impl DoubleEndedIterator<Item = Shape> {
    let range = move |a: usize| block.start[a] as usize..block.start[a] as usize + block.shape[a];
    range(0).flat_map(move |z| range(1).flat_map(move |y| range(2).map(move |x| [z, y, x])))
}

/// An array of `width` values per site, which the blocks of one wave write at the same time.
pub(super) struct PerSite<'a, T> {
    start: *mut T,
    sites: usize,
    width: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the values are only reached through `get` and `get_mut`, whose callers rule out races.
unsafe impl<T: Send + Sync> Sync for PerSite<'_, T> {}

impl<'a, T> PerSite<'a, T> {
    pub fn new(values: &'a mut [T], width: usize) -> Self {
        Self { start: values.as_mut_ptr(), sites: values.len() / width, width, borrow: PhantomData }
    }

    /// # Safety
    /// `site` must be in the calling block or an earlier wave, and not be borrowed mutably.
    #[inline(always)]
    pub unsafe fn get(&self, site: usize) -> &[T] {
        assert!(site < self.sites);
        // SAFETY: in bounds by the assertion, and not being written by the contract.
        unsafe { std::slice::from_raw_parts(self.start.add(site * self.width), self.width) }
    }

    /// # Safety
    /// `site` must be in the calling block, and not be borrowed otherwise.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn get_mut(&self, site: usize) -> &mut [T] {
        assert!(site < self.sites);
        // SAFETY: in bounds by the assertion, and exclusive by the contract.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(site * self.width), self.width) }
    }
}

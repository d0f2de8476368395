//! Moves eight windows into the lanes of vectors and back, by transposing eight values at a time.

use fearless_simd::{f32x8, prelude::*};
use fearless_simd_macros::simd;

use crate::base::grid::volume;
use crate::base::runtime::resize;
use crate::base::simd::{LANES, Lanes, flat, flat_mut, transpose};
use crate::{Result, Shape, Sites, Window};

/// Up to eight windows of one shape: each one's grid, and where it starts there.
pub(super) struct LaneSources<'a> {
    pub shape: Shape,
    pub windows: Vec<(Sites<'a>, [isize; 3])>,
}

impl LaneSources<'_> {
    /// Fills `packed[site, channel]` with whole lines of the windows from `first` on. Spare lanes,
    /// and sites that overhang their grid, are NaN.
    #[simd]
    pub fn pack<S: Simd>(&self, simd: S, first: usize, packed: &mut [Lanes]) {
        let [_, rows, cols] = self.shape;
        let len = cols * self.windows[0].0.channels;
        let mut padded = vec![f32::NAN; LANES * len];
        for (line, out) in (first..).zip(packed.chunks_exact_mut(len)) {
            let place = [line / rows, line % rows];
            let mut lines: [&[f32]; LANES] = [&[]; LANES];
            for (lane, padded) in padded.chunks_exact_mut(len).enumerate() {
                lines[lane] = match self.windows.get(lane) {
                    Some((sites, start)) => line_of(sites, *start, place, padded),
                    None => padded,
                };
            }
            let (blocks, rest) = out.as_chunks_mut::<LANES>();
            for (index, block) in blocks.iter_mut().enumerate() {
                let mut vectors = [f32x8::splat(simd, 0.0); LANES];
                for lane in 0..LANES {
                    vectors[lane] = f32x8::load_array_ref(simd, &lines[lane].as_chunks().0[index]);
                }
                let vectors = transpose(vectors);
                for at in 0..LANES {
                    block[at].store(vectors[at]);
                }
            }
            for (at, out) in (len - len % LANES..).zip(rest) {
                for lane in 0..LANES {
                    out.0[lane] = lines[lane][at];
                }
            }
        }
    }
}

/// One line of the window at `start`: in place, or in `padded` if it overhangs.
#[inline(always)]
fn line_of<'a>(
    sites: &Sites<'a>,
    start: [isize; 3],
    [slice, row]: [usize; 2],
    padded: &'a mut [f32],
) -> &'a [f32] {
    let ([depth, rows, cols], channels) = (sites.shape, sites.channels);
    let (slice, row) = (slice.wrapping_add_signed(start[0]), row.wrapping_add_signed(start[1]));
    let whole = match slice < depth && row < rows {
        true => &sites.values[(slice * rows + row) * cols * channels..][..cols * channels],
        false => &[],
    };
    let inside = whole.get(start[2].max(0) as usize * channels..).unwrap_or_default();
    let before = (start[2].min(0).unsigned_abs() * channels).min(padded.len());
    let count = inside.len().min(padded.len() - before);
    if count == padded.len() {
        return &inside[..count];
    }
    padded.fill(f32::NAN);
    padded[before..][..count].copy_from_slice(&inside[..count]);
    padded
}

/// The same part of eight windows, one window after another.
#[derive(Default)]
pub(super) struct Unpacked {
    values: Vec<Lanes>,
    shape: Shape,
    width: usize,
}

impl Unpacked {
    /// Takes `packed[site, value]`, which holds windows of `shape`, less their `margin`.
    #[simd]
    pub fn fill<S: Simd>(
        &mut self,
        simd: S,
        packed: &[Lanes],
        shape: Shape,
        margin: Shape,
    ) -> Result<()> {
        let frame = Window { start: [0; 3], shape };
        let core = frame.shrink(margin);
        (self.shape, self.width) = (core.shape, packed.len() / volume(shape));
        let (width, size) = (self.width, volume(core.shape) * self.width);
        resize(&mut self.values, Lanes::ZERO, size)?;
        let values = flat_mut(&mut self.values);
        for run in core.runs_in(frame, core) {
            let (blocks, rest) = packed[run.from * width..][..run.len * width].as_chunks::<LANES>();
            let mut at = run.to * width;
            for block in blocks {
                let mut vectors = [f32x8::splat(simd, 0.0); LANES];
                for lane in 0..LANES {
                    vectors[lane] = block[lane].load(simd);
                }
                let vectors = transpose(vectors);
                for lane in 0..LANES {
                    vectors[lane].store_slice(&mut values[lane * size + at..][..LANES]);
                }
                at += LANES;
            }
            for (at, vector) in (at..).zip(rest) {
                for lane in 0..LANES {
                    values[lane * size + at] = vector.0[lane];
                }
            }
        }
        Ok(())
    }

    /// Copies one window, which lies at `start`, into `out`, as far as that holds it.
    pub fn copy_to<T>(
        &self,
        lane: usize,
        start: [isize; 3],
        (target, out): (Window, &mut [T]),
        convert: impl Fn(f32) -> T,
    ) {
        let (window, width) = (Window { start, shape: self.shape }, self.width);
        let values = &flat(&self.values)[lane * self.values.len()..];
        for run in window.clip(target).runs_in(window, target) {
            let out = &mut out[run.to * width..][..run.len * width];
            for (out, &value) in out.iter_mut().zip(&values[run.from * width..]) {
                *out = convert(value);
            }
        }
    }
}

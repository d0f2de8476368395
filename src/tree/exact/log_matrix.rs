//! Products of a vector and a table in logarithms, where hard zeros do no harm.

use fearless_simd::prelude::*;
use ndarray::ArrayView2;

use crate::base::simd::{LANES, Lanes, exp, flat, flat_mut, ln, splat};

/// A matrix of logarithms whose rows are padded to whole vectors.
pub(super) struct LogMatrix {
    pub states: usize,
    pub width: usize,
    logs: Vec<Lanes>,
    /// `exp(logs - peak)`
    scaled: Vec<Lanes>,
    peak: f32,
}

impl LogMatrix {
    pub fn new(logs: ArrayView2<f64>) -> Self {
        let (states, width) = (logs.ncols(), logs.ncols().div_ceil(LANES));
        let peak = logs.fold(-1e30, |peak: f64, &log| peak.max(log));
        let mut padded = vec![Lanes::IMPOSSIBLE; logs.nrows() * width];
        let mut scaled = vec![Lanes::ZERO; padded.len()];
        for ((row, col), &log) in logs.indexed_iter() {
            flat_mut(&mut padded)[row * width * LANES + col] = log as f32;
            flat_mut(&mut scaled)[row * width * LANES + col] = (log - peak).exp() as f32;
        }
        Self { states, width, logs: padded, scaled, peak: peak as f32 }
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[Lanes] {
        &self.logs[row * self.width..][..self.width]
    }

    /// `out[j] = max over i of (x[i] + self[i, j])`
    #[inline(always)]
    pub fn max_product<S: Simd>(&self, simd: S, x: &[Lanes], out: &mut [Lanes]) {
        for (w, out) in out.iter_mut().enumerate() {
            let mut best = splat(simd, f32::NEG_INFINITY);
            for (&x, row) in flat(x).iter().zip(self.logs.chunks_exact(self.width)) {
                best = best.max(row[w].load(simd) + x);
            }
            out.store(best);
        }
    }

    /// `out[j] = ln(sum over i of exp(x[i] + self[i, j]))`, for `x` whose maximum is 0.
    #[inline(always)]
    pub fn sum_product<S: Simd>(
        &self,
        simd: S,
        x: &[Lanes],
        spare: &mut [Lanes],
        out: &mut [Lanes],
    ) {
        for (weight, x) in spare.iter_mut().zip(x) {
            weight.store(exp(simd, x.load(simd)));
        }
        let mut underflow = false;
        for (w, out) in out.iter_mut().enumerate() {
            let mut sum = splat(simd, 0.0);
            for (&weight, row) in flat(spare).iter().zip(self.scaled.chunks_exact(self.width)) {
                sum = row[w].load(simd).mul_add(weight, sum);
            }
            let real = (1u64 << (self.states - w * LANES).min(LANES)) - 1;
            underflow |= sum.simd_lt(1e-25).to_bitmask() & real != 0;
            out.store(ln(simd, sum.max(1e-30)) + self.peak);
        }
        if underflow {
            // Each sum is then taken relative to its own largest term.
            self.max_product(simd, x, out);
            for (w, out) in out.iter_mut().enumerate() {
                let (top, mut sum) = (out.load(simd), splat(simd, 0.0));
                for (&x, row) in flat(x).iter().zip(self.logs.chunks_exact(self.width)) {
                    sum += exp(simd, row[w].load(simd) + x - top.max(f32::MIN));
                }
                out.store(top + ln(simd, sum.max(1.0)));
            }
        }
    }
}

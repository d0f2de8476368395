//! Eight-lane storage and the few vector functions that the kernels share.
//!
//! The width is fixed so that the layout of the work, and with it the result, does not depend
//! on the CPU. Narrower instruction sets use two registers.

use bytemuck::{Pod, Zeroable};
use fearless_simd::{f32x8, f32x16, i32x8, prelude::*};

pub(crate) const LANES: usize = 8;
/// Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.
const ROUND: f32 = 12_582_912.0;

/// One vector in memory, aligned so that a load never spans two cache lines.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C, align(32))]
pub(crate) struct Lanes(pub [f32; LANES]);

impl Lanes {
    pub const ZERO: Self = Self([0.0; LANES]);
    pub const NAN: Self = Self([f32::NAN; LANES]);
    pub const IMPOSSIBLE: Self = Self([f32::NEG_INFINITY; LANES]);

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f32x8<S> {
        f32x8::load_array_ref(simd, &self.0)
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, vector: f32x8<S>) {
        vector.store_array(&mut self.0);
    }

    pub fn sum(&self) -> f64 {
        self.0.iter().map(|&lane| f64::from(lane)).sum()
    }
}

pub(crate) const WIDE: usize = 2 * LANES;

/// Two vectors, or one of AVX-512, for products of matrices, whose speed is that of arithmetic.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Wide(pub [f32; WIDE]);

impl Wide {
    pub const ZERO: Self = Self([0.0; WIDE]);

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f32x16<S> {
        f32x16::load_array_ref(simd, &self.0)
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, vector: f32x16<S>) {
        vector.store_array(&mut self.0);
    }
}

#[inline(always)]
pub(crate) fn flat(vectors: &[Lanes]) -> &[f32] {
    bytemuck::cast_slice(vectors)
}

#[inline(always)]
pub(crate) fn flat_mut(vectors: &mut [Lanes]) -> &mut [f32] {
    bytemuck::cast_slice_mut(vectors)
}

#[inline(always)]
pub(crate) fn splat<S: Simd>(simd: S, value: f32) -> f32x8<S> {
    f32x8::splat(simd, value)
}

/// Swaps the rows and columns of eight vectors.
#[inline(always)]
pub(crate) fn transpose<S: Simd>(mut rows: [f32x8<S>; LANES]) -> [f32x8<S>; LANES] {
    for _ in 0..LANES.ilog2() {
        let old = rows;
        for k in 0..LANES / 2 {
            (rows[2 * k], rows[2 * k + 1]) = old[k].interleave(old[k + LANES / 2]);
        }
    }
    rows
}

/// `x`, with zero in place of NaN.
#[inline(always)]
pub(crate) fn or_zero<S: Simd>(simd: S, x: f32x8<S>) -> f32x8<S> {
    x.simd_eq(x).select(x, splat(simd, 0.0))
}

/// 1 in the lanes where a site has any channel, and 0 where it is missing.
#[inline(always)]
pub(crate) fn presence<S: Simd>(simd: S, channels: &[Lanes]) -> f32x8<S> {
    let mut present = splat(simd, 0.0);
    for channel in channels {
        let x = channel.load(simd);
        present = x.simd_eq(x).select(splat(simd, 1.0), present);
    }
    present
}

/// The largest of `values`, and its first place.
#[inline(always)]
pub(crate) fn arg_max<S: Simd>(simd: S, values: &[Lanes]) -> (f32, usize) {
    let mut top = values[0].load(simd);
    for vector in &values[1..] {
        top = top.max(vector.load(simd));
    }
    let top = top.reduce_max();
    let mut place = 0;
    for (index, vector) in values.iter().enumerate().rev() {
        let hits = vector.load(simd).simd_eq(top).to_bitmask();
        place = if hits == 0 { place } else { index * LANES + hits.trailing_zeros() as usize };
    }
    (top, place)
}

/// `e^x` to a relative 3e-7 for `x` up to 88, and exactly 0 below `cutoff` (at least -87).
#[inline(always)]
pub(crate) fn exp_above<S: Simd>(simd: S, x: f32x8<S>, cutoff: f32) -> f32x8<S> {
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    let clamped = x.max(cutoff);
    let shifted = clamped.mul_add(std::f32::consts::LOG2_E, ROUND);
    let whole = shifted - ROUND;
    let rest = whole.mul_add(-LN_2_LOW, whole.mul_add(-LN_2_HIGH, clamped));
    let mut series = splat(simd, 1.0 / 720.0);
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, coefficient);
    }
    let power: f32x8<S> = ((shifted.bitcast::<i32x8<S>>() + 127) << 23).bitcast();
    x.simd_ge(cutoff).select(series * power, splat(simd, 0.0))
}

#[inline(always)]
pub(crate) fn exp<S: Simd>(simd: S, x: f32x8<S>) -> f32x8<S> {
    exp_above(simd, x, -80.0)
}

/// `2^x` to a relative 3e-6 for `x` up to 127, and exactly 0 below `cutoff` (at least -125).
#[inline(always)]
pub(crate) fn exp2_above<S: Simd>(simd: S, x: f32x8<S>, cutoff: f32) -> f32x8<S> {
    let shifted = x + ROUND;
    let rest = x - (shifted - ROUND);
    let mut series = splat(simd, 0.009_582_854);
    for coefficient in [0.055_906_43, 0.240_240_99, 0.693_124_2, 1.0] {
        series = series.mul_add(rest, coefficient);
    }
    let power = series.bitcast::<i32x8<S>>() + (shifted.bitcast::<i32x8<S>>() << 23);
    x.simd_ge(cutoff).select(power.bitcast(), splat(simd, 0.0))
}

/// The natural logarithm of positive, normal `x`, to about 2e-7.
#[inline(always)]
pub(crate) fn ln<S: Simd>(simd: S, x: f32x8<S>) -> f32x8<S> {
    let bits: i32x8<S> = x.bitcast();
    let exponent = (bits - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let mantissa: f32x8<S> = (bits - (exponent << 23)).bitcast();
    // ln m = 2 artanh((m - 1) / (m + 1)), whose series is short for m near 1.
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let mut series = splat(simd, 2.0 / 7.0);
    for coefficient in [2.0 / 5.0, 2.0 / 3.0, 2.0] {
        series = series.mul_add(ratio * ratio, coefficient);
    }
    exponent.to_float::<f32x8<S>>().mul_add(std::f32::consts::LN_2, series * ratio)
}

/// A rising function within 0.06 of the natural logarithm of positive, normal `x`.
#[inline(always)]
pub(crate) fn rough_ln<S: Simd>(_: S, x: f32x8<S>) -> f32x8<S> {
    let steps = x.bitcast::<i32x8<S>>() - 1f32.to_bits() as i32;
    steps.to_float::<f32x8<S>>() * (std::f32::consts::LN_2 / (1 << 23) as f32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use fearless_simd::{Level, dispatch};

    #[test]
    fn exp_and_ln_agree_with_the_standard_library() {
        for step in -7900..8000 {
            let x = step as f32 / 100.0;
            let (power, log) = dispatch!(Level::new(), simd =>
                (exp(simd, splat(simd, x))[0], ln(simd, splat(simd, x.exp()))[0]));
            assert!((power / x.exp() - 1.0).abs() < 5e-7, "exp({x})");
            let binary =
                dispatch!(Level::new(), simd => exp2_above(simd, splat(simd, x), -80.0)[0]);
            assert!((binary / x.exp2() - 1.0).abs() < 3.2e-6, "exp2({x})");
            assert!((log - x).abs() < 3e-7 * x.abs().max(1.0), "ln(exp({x}))");
        }
        let zero = dispatch!(Level::new(), simd => exp(simd, splat(simd, f32::NEG_INFINITY))[0]);
        assert_eq!(zero, 0.0);
    }
}

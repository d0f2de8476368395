//! The mesh's transition table, and the bounds that let a decoder skip most of it.

use std::sync::OnceLock;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use ndarray::{Array3, ArrayView1, ArrayView2, ArrayView3, Axis, s};

use super::semi_markov::SemiMarkov;
use super::semi_markov::sizes::Sizes;
use crate::Result;
use crate::base::error::{check_logs, check_shape, check_values};
use crate::base::simd::{LANES, Lanes, flat, flat_mut, splat};

/// The most states that a mesh can have. Its table grows with the cube of the number.
pub const MAX_STATES: usize = 128;

/// `log P(state | left, up)`.
///
/// A neighbour outside the image counts as one more state, numbered last. So the first row, the
/// first column and the first site need no code of their own.
#[derive(Debug)]
pub struct Transitions {
    pub(crate) states: usize,
    /// Vectors per row of the tables below.
    pub(crate) width: usize,
    /// `[left, up, state]`
    pub(crate) log_table: Array3<f64>,
    /// `[left, up, state]`, and room for [`Self::after_left`] to run over the end.
    over_state: Vec<Lanes>,
    /// `[up, state, left]`
    over_left: Vec<Lanes>,
    /// `[left, state, up]`
    over_up: Vec<Lanes>,
    /// `[state, left]` and `[state, up]`: the most that any state of the other neighbour gives.
    ceilings: [Vec<Lanes>; 2],
    /// `[left, up]`, made on first use because an image meets few of the pairs.
    gains: Vec<OnceLock<Box<[Lanes]>>>,
    pub(crate) semi_markov: Option<SemiMarkov>,
}

/// The most that any state can gain when the neighbours differ from one given pair. A candidate
/// that trails by more than this cannot change the maximum, so skipping it is exact.
pub(crate) struct Gains<'a, const W: usize> {
    /// By another left state alone.
    pub left: &'a [Lanes; W],
    /// By another upper state alone.
    pub up: &'a [Lanes; W],
    /// By each left state together with any upper state.
    pub rows: &'a [Lanes; W],
    /// By each upper state together with any left state.
    pub columns: &'a [Lanes; W],
}

impl Transitions {
    /// Takes `log_transitions[left, up, state]`, `log_start[state]` for the first site, and
    /// `[previous, state]` tables for the first row and the first column.
    pub fn new(
        log_transitions: ArrayView3<f64>,
        log_start: ArrayView1<f64>,
        log_first_row: ArrayView2<f64>,
        log_first_col: ArrayView2<f64>,
    ) -> Result<Self> {
        let n = log_transitions.dim().2;
        let allowed = |states| (1.0..=MAX_STATES as f64).contains(&states);
        check_values("the number of states", [n as f64], "from 1 to 128", allowed)?;
        check_shape("log_transitions", log_transitions.shape(), &[n, n, n])?;
        check_shape("log_start", log_start.shape(), &[n])?;
        check_shape("log_first_row", log_first_row.shape(), &[n, n])?;
        check_shape("log_first_col", log_first_col.shape(), &[n, n])?;
        check_logs("a value of log_transitions", log_transitions.iter().copied())?;
        check_logs("a value of log_start", log_start.iter().copied())?;
        check_logs("a value of log_first_row", log_first_row.iter().copied())?;
        check_logs("a value of log_first_col", log_first_col.iter().copied())?;
        let mut log_table = Array3::zeros([n + 1, n + 1, n]);
        log_table.slice_mut(s![..n, ..n, ..]).assign(&log_transitions);
        log_table.slice_mut(s![..n, n, ..]).assign(&log_first_row);
        log_table.slice_mut(s![n, ..n, ..]).assign(&log_first_col);
        log_table.slice_mut(s![n, n, ..]).assign(&log_start);

        let width = n.div_ceil(LANES).next_power_of_two();
        let pad = |table: ArrayView3<f64>| padded(table, width, Lanes::IMPOSSIBLE);
        let ceilings = [(s![..n, .., ..], 1), (s![.., ..n, ..], 0)].map(|(inner, other)| {
            let most =
                log_table.slice(inner).fold_axis(Axis(other), f64::NEG_INFINITY, |a, &b| a.max(b));
            pad(most.t().insert_axis(Axis(0)))
        });
        let mut over_state = pad(log_table.view());
        over_state.resize(over_state.len() + LANES * width * width, Lanes::IMPOSSIBLE);
        Ok(Self {
            states: n,
            width,
            over_left: pad(log_table.slice(s![..n, .., ..]).permuted_axes([1, 2, 0])),
            over_up: pad(log_table.slice(s![.., ..n, ..]).permuted_axes([0, 2, 1])),
            over_state,
            ceilings,
            gains: (0..(n + 1) * (n + 1)).map(|_| OnceLock::new()).collect(),
            log_table,
            semi_markov: None,
        })
    }

    /// The semi-Markov mesh, in which the sizes decide whether a neighbour's region goes on.
    pub fn with_sizes(mut self, sizes: Sizes) -> Result<Self> {
        check_shape("the mean sizes", sizes.means().shape(), &[self.states, 2])?;
        self.semi_markov = Some(SemiMarkov::new(self.log_table.view(), sizes, self.width));
        Ok(self)
    }

    #[inline(always)]
    pub(crate) fn over_state<const W: usize>(&self, left: usize, up: usize) -> &[Lanes; W] {
        &self.over_state.as_chunks().0[left * (self.states + 1) + up]
    }

    /// `[up, state]`. Its length is a constant, so that the upper states need no bounds checks.
    #[inline(always)]
    pub(crate) fn after_left<const W: usize>(&self, left: usize) -> &[[Lanes; W]] {
        &self.over_state.as_chunks().0[left * (self.states + 1)..][..W * LANES]
    }

    #[inline(always)]
    pub(crate) fn over_left<const W: usize>(&self, up: usize, state: usize) -> &[Lanes; W] {
        &self.over_left.as_chunks().0[up * self.states + state]
    }

    #[inline(always)]
    pub(crate) fn over_up<const W: usize>(&self, left: usize, state: usize) -> &[Lanes; W] {
        &self.over_up.as_chunks().0[left * self.states + state]
    }

    #[inline(always)]
    pub(crate) fn gains<S: Simd, const W: usize>(
        &self,
        simd: S,
        left: usize,
        up: usize,
    ) -> Gains<'_, W> {
        let all = self.gains[left * (self.states + 1) + up]
            .get_or_init(|| self.find_gains(simd, left, up));
        let [left, up, rows, columns] = all.as_chunks().0.first_chunk().expect("four rows");
        Gains { left, up, rows, columns }
    }

    /// The fields of [`Gains`], one after another.
    #[simd]
    fn find_gains<S: Simd>(&self, simd: S, left: usize, up: usize) -> Box<[Lanes]> {
        let (states, width) = (self.states, self.width);
        let base = &flat(&self.over_state[(left * (states + 1) + up) * width..])[..states];
        let (block, mut gains) = (states * width, vec![Lanes::IMPOSSIBLE; 4 * width]);
        let tables = [
            &self.over_left[up * block..],
            &self.over_up[left * block..],
            &self.ceilings[0],
            &self.ceilings[1],
        ];
        for (table, gains) in tables.into_iter().zip(gains.chunks_exact_mut(width)) {
            largest_gains(simd, table, base, gains);
        }
        gains.into()
    }
}

/// The table's rows in single precision, each filled up to `width` vectors.
pub(crate) fn padded(table: ArrayView3<f64>, width: usize, filler: Lanes) -> Vec<Lanes> {
    let mut padded = vec![filler; table.dim().0 * table.dim().1 * width];
    for (out, row) in padded.chunks_mut(width).zip(table.rows()) {
        for (out, &value) in flat_mut(out).iter_mut().zip(row) {
            *out = value.clamp(if value.is_finite() { -1e30 } else { value }, 1e30) as f32;
        }
    }
    padded
}

/// For each candidate, the largest of `table[state, candidate] - base[state]`.
#[inline(always)]
fn largest_gains<S: Simd>(simd: S, table: &[Lanes], base: &[f32], gains: &mut [Lanes]) {
    let width = gains.len();
    for (w, out) in gains.iter_mut().enumerate() {
        let mut largest = splat(simd, f32::NEG_INFINITY);
        for (row, &base) in table.chunks_exact(width).zip(base) {
            // Where both are impossible the difference is NaN, which never compares as larger.
            let gain = row[w].load(simd) - base;
            largest = gain.simd_gt(largest).select(gain, largest);
        }
        out.store(largest);
    }
}

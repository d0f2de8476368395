//! Transition tables, laid out to multiply the vectors of eight windows at once.

use std::ops::Range;

use fearless_simd::{f32x8, prelude::*};
use ndarray::{Array2, ArrayView2};

use crate::base::simd::{Lanes, splat};

/// A table's rows are padded to a multiple of this many states.
const BLOCK: usize = 4;
/// With fewer states the plain product is as quick as any short cut.
const MANY_STATES: usize = 6;

/// The tables of a tree's links, owned or borrowed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tables<T = Vec<f32>> {
    /// `[table, parent, state]`, in padded rows.
    by_parent: T,
    /// `[table, state, parent]`, likewise.
    by_state: T,
    /// `[table, 2, state]`, if a state that does not stay is drawn whatever its parent, as under a
    /// Potts prior: the chance of that, and what staying adds. A product then takes linear time.
    potts: Option<T>,
}

fn padded<'a>(tables: impl Iterator<Item = ArrayView2<'a, f64>>) -> Vec<f32> {
    let mut values = Vec::new();
    for table in tables {
        for row in table.rows() {
            values.extend(row.iter().map(|&probability| probability as f32));
            values.resize(values.len().next_multiple_of(BLOCK), 0.0);
        }
    }
    values
}

fn as_potts(table: &Array2<f64>) -> Option<Vec<f32>> {
    let n = table.nrows();
    let fresh = |state: usize| table[[(state + 1) % n, state]];
    let fits = |((parent, state), &probability): ((usize, usize), &f64)| {
        let excess = probability / fresh(state) - 1.0;
        if parent == state { excess >= 0.0 } else { excess.abs() < 1e-7 }
    };
    let parts = (0..n).map(fresh).chain((0..n).map(|state| table[[state, state]] - fresh(state)));
    table.indexed_iter().all(fits).then(|| parts.map(|part| part as f32).collect())
}

impl Tables {
    /// Takes each table as `[parent, state]`.
    pub fn new(tables: &[Array2<f64>]) -> Self {
        let potts: Option<Vec<_>> = tables.iter().map(as_potts).collect();
        Self {
            by_parent: padded(tables.iter().map(|table| table.view())),
            by_state: padded(tables.iter().map(|table| table.t())),
            potts: potts.map(|tables| tables.concat()),
        }
    }

    /// One transition among `n` states.
    pub fn probability(&self, n: usize, [table, parent, state]: [usize; 3]) -> f32 {
        self.by_parent[(table * n + parent) * n.next_multiple_of(BLOCK) + state]
    }

    /// A copy that a loop can keep in registers.
    #[inline(always)]
    pub fn view(&self) -> Tables<&[f32]> {
        Tables {
            by_parent: &self.by_parent,
            by_state: &self.by_state,
            potts: self.potts.as_deref(),
        }
    }
}

impl Tables<&[f32]> {
    /// Hands `take` each parent's sum over the states of `x`, weighted by their transitions. `N`
    /// is the number of states, or 0 if that is only known at run time.
    #[inline(always)]
    pub fn for_parents<S: Simd, const N: usize>(
        self,
        simd: S,
        table: u32,
        x: &[Lanes],
        mut take: impl FnMut(usize, f32x8<S>),
    ) {
        let Some((fresh, stay)) = self.potts(table, x.len()) else {
            return multiply::<S, N>(simd, self.by_state, table, x, take);
        };
        let shared = dot(simd, fresh, x);
        for parent in 0..x.len() {
            take(parent, x[parent].load(simd).mul_add(stay[parent], shared));
        }
    }

    /// Likewise each state's sum over the parents of `x`, which comes with its `total`.
    #[inline(always)]
    pub fn for_states<S: Simd, const N: usize>(
        self,
        simd: S,
        table: u32,
        (x, total): (&[Lanes], f32x8<S>),
        mut take: impl FnMut(usize, f32x8<S>),
    ) {
        let Some((fresh, stay)) = self.potts(table, x.len()) else {
            return multiply::<S, N>(simd, self.by_parent, table, x, take);
        };
        for state in 0..x.len() {
            take(state, x[state].load(simd).mul_add(stay[state], total * fresh[state]));
        }
    }

    #[inline(always)]
    fn potts(&self, table: u32, n: usize) -> Option<(&[f32], &[f32])> {
        let tables = self.potts.filter(|_| n >= MANY_STATES)?;
        Some(tables[part(table, 2 * n)].split_at(n))
    }
}

/// One of equal parts of an array. As one range, it needs only one check of its bounds.
#[inline(always)]
pub(super) fn part(index: u32, len: usize) -> Range<usize> {
    index as usize * len..index as usize * len + len
}

/// Hands each element of the row vector `x` times one of the `matrices` to `take`.
#[inline(always)]
fn multiply<S: Simd, const N: usize>(
    simd: S,
    matrices: &[f32],
    index: u32,
    x: &[Lanes],
    mut take: impl FnMut(usize, f32x8<S>),
) {
    let size = x.len() * x.len().next_multiple_of(BLOCK);
    let matrix = &matrices[part(index, size)];
    if N > 0 {
        return columns::<S, N>(simd, matrix, x, 0, &mut take);
    }
    // It takes eight sums at a time to keep the processor's multipliers busy.
    let mut first = 0;
    while first + 3 * BLOCK < x.len() {
        columns::<S, { 2 * BLOCK }>(simd, matrix, x, first, &mut take);
        first += 2 * BLOCK;
    }
    match (x.len() - first).div_ceil(BLOCK) {
        1 => columns::<S, BLOCK>(simd, matrix, x, first, &mut take),
        2 => columns::<S, { 2 * BLOCK }>(simd, matrix, x, first, &mut take),
        _ => columns::<S, { 3 * BLOCK }>(simd, matrix, x, first, &mut take),
    }
}

/// The part of that product from `first` on, up to `COUNT` elements.
#[inline(always)]
fn columns<S: Simd, const COUNT: usize>(
    simd: S,
    matrix: &[f32],
    x: &[Lanes],
    first: usize,
    take: &mut impl FnMut(usize, f32x8<S>),
) {
    let (n, width) = (x.len(), x.len().next_multiple_of(BLOCK));
    let (matrix, mut sums) = (&matrix[..n * width], [splat(simd, 0.0); COUNT]);
    for row in 0..n {
        let factors = &matrix[row * width + first..][..COUNT];
        for k in 0..COUNT {
            sums[k] = x[row].load(simd).mul_add(factors[k], sums[k]);
        }
    }
    for k in 0..COUNT {
        if first + k < n {
            take(first + k, sums[k]);
        }
    }
}

#[inline(always)]
pub(super) fn dot<S: Simd>(simd: S, weights: &[f32], x: &[Lanes]) -> f32x8<S> {
    let mut sum = splat(simd, 0.0);
    for (&weight, x) in weights[..x.len()].iter().zip(x) {
        sum = x.load(simd).mul_add(weight, sum);
    }
    sum
}

//! A table of the evidence at each grey level, in place of a mixture's exponentials and logarithms.

use fearless_simd::{f32x8, i32x8, prelude::*};
use fearless_simd_macros::simd;

use super::TreeEnsemble;
use crate::Result;
use crate::base::simd::{LANES, Lanes, flat_mut, splat, transpose};
use crate::emissions::Emissions;

const CELLS: usize = 2046;
/// A cell is one vector: each state's evidence at its start, and then each one's rise across it.
const MOST_STATES: usize = LANES / 2;
/// The evidence in the middle of every cell must be this close, relatively, for a table to serve.
const TOLERANCE: f32 = 0.1;

/// Cells are even in `x / (|x| + radius)`, for `x` from the centre. So they cover every value, and
/// are finest among the means.
pub(super) struct EvidenceTable {
    centre: f32,
    radius: f32,
    /// Then one for the end of the last cell, and one for a missing value.
    cells: Box<[Lanes; CELLS + 2]>,
}

impl EvidenceTable {
    /// None unless the emissions have one channel, few states, and evidence that is smooth enough.
    #[simd]
    pub fn new<S: Simd>(
        simd: S,
        ensemble: &TreeEnsemble,
        emissions: &Emissions,
    ) -> Result<Option<Self>> {
        let n = ensemble.states;
        let Some([low, high, finest]) = emissions.extent().filter(|_| n <= MOST_STATES) else {
            return Ok(None);
        };
        let (centre, radius) = (low.midpoint(high), (high - low) / 2.0);
        // The ends and the middle of each cell.
        let mut sites = vec![Lanes::ZERO; (2 * CELLS + 1).div_ceil(LANES)];
        for (point, value) in flat_mut(&mut sites).iter_mut().enumerate() {
            let place = (point as f32 / CELLS as f32 - 1.0).clamp(-0.99, 0.99);
            *value = centre + radius * place / (1.0 - place.abs());
        }
        let mut evidence = vec![Lanes::ZERO; sites.len() * n];
        emissions.score(simd, &sites, &mut evidence)?;
        ensemble.evidence(simd, &mut evidence);
        let at = |point: usize, state: usize| evidence[point / LANES * n + state].0[point % LANES];
        let mut cells = vec![Lanes([1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0]); CELLS + 2];
        // No Gaussian may be so narrow that it could hide between the points.
        let mut is_close = finest > 8.0 * radius / CELLS as f32;
        for (cell, Lanes(values)) in cells[..=CELLS].iter_mut().enumerate() {
            for state in 0..n {
                let [start, middle, end] =
                    [0, 1, 2].map(|step| at((2 * cell + step).min(2 * CELLS), state));
                (values[state], values[MOST_STATES + state]) = (start, end - start);
                // Far from every mean, rounding blurs what little evidence the other states have.
                let slack =
                    if (CELLS / 10..CELLS - CELLS / 10).contains(&cell) { 1e-6 } else { 1e-2 };
                is_close &= ((start + end) / 2.0 - middle).abs() <= TOLERANCE * middle + slack;
            }
        }
        let cells = cells.into_boxed_slice().try_into().expect("of that length");
        Ok(is_close.then_some(Self { centre, radius, cells }))
    }

    /// Writes `evidence[site, state]`.
    #[simd]
    pub fn look_up<S: Simd>(&self, simd: S, sites: &[Lanes], evidence: &mut [Lanes]) {
        let (n, half) = (evidence.len() / sites.len(), CELLS as f32 / 2.0);
        for (site, out) in sites.iter().zip(evidence.chunks_exact_mut(n)) {
            let value = site.load(simd);
            let x = value.max(-1e30).min(1e30) - self.centre;
            let place = (x / (x.abs() + self.radius)).mul_add(half, half);
            let place = value.simd_eq(value).select(place, splat(simd, (CELLS + 1) as f32));
            let cells = place.to_int::<i32x8<S>>();
            let along = place - cells.to_float::<f32x8<S>>();
            let mut rows = [splat(simd, 0.0); LANES];
            for lane in 0..LANES {
                rows[lane] = self.cells[cells[lane] as usize % (CELLS + 2)].load(simd);
            }
            let columns = transpose(rows);
            for state in 0..MOST_STATES {
                if let Some(out) = out.get_mut(state) {
                    out.store(columns[MOST_STATES + state].mul_add(along, columns[state]));
                }
            }
        }
    }
}

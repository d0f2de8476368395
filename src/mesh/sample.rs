//! Draws state maps from a mesh.

use super::Transitions;
use crate::grid::shaped;
use crate::runtime::filled;
use crate::{Label, Labels, Random, Result, Runtime};

/// Draws `rows` by `cols` states in raster order.
pub fn sample(
    runtime: &Runtime,
    transitions: &Transitions,
    [rows, cols]: [usize; 2],
    random: Random,
) -> Result<Labels> {
    let states = transitions.states;
    let table: Vec<f64> = transitions.log_table.iter().map(|log| log.exp()).collect();
    let mut labels: Vec<Label> = filled(0, rows.saturating_mul(cols))?;
    for row in 0..rows {
        runtime.check()?;
        for col in 0..cols {
            let site = row * cols + col;
            let left = if col > 0 { labels[site - 1] as usize } else { states };
            let up = if row > 0 { labels[site - cols] as usize } else { states };
            let chances = &table[(left * (states + 1) + up) * states..][..states];
            labels[site] = random.choose(site, chances.iter().copied()) as Label;
        }
    }
    Ok(shaped([1, rows, cols], labels))
}

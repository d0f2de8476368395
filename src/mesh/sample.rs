//! Draws state maps from a mesh.

use super::Transitions;
use super::semi_markov::sizes::Scan;
use crate::base::grid::shaped;
use crate::base::runtime::filled;
use crate::{Label, Labels, Random, Result, Runtime};

/// Draws `rows` by `cols` states in raster order, each given its two parents, as published.
pub fn sample(
    runtime: &Runtime,
    transitions: &Transitions,
    [rows, cols]: [usize; 2],
    random: Random,
) -> Result<Labels> {
    let states = transitions.states;
    let table: Vec<f64> = transitions.log_table.iter().map(|log| log.exp()).collect();
    let sized = transitions.semi_markov.as_ref().map(|model| (model, model.odds(rows.max(cols))));
    let mut labels: Vec<Label> = filled(0, rows.saturating_mul(cols))?;
    let (mut scan, mut modified) = (Scan::new(cols)?, Vec::new());
    for (site, label) in labels.iter_mut().enumerate() {
        runtime.check()?;
        let probabilities = if let Some((model, odds)) = &sized {
            modified.clear();
            modified.extend((0..states).map(model.row(odds, scan.left(), scan.up())).map(f64::exp));
            &modified[..]
        } else {
            let [left, up] =
                [scan.left(), scan.up()].map(|site| usize::try_from(site.state).unwrap_or(states));
            &table[(left * (states + 1) + up) * states..][..states]
        };
        *label = random.choose(site, probabilities.iter().copied()) as Label;
        scan.push(*label);
    }
    Ok(shaped([1, rows, cols], labels))
}

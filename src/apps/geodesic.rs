//! Geodesic distances from strokes.

use crate::base::error::check_shape;
use crate::base::grid::{features, strides};
use crate::{Features, Result, Runtime, Sites};

/// For each channel, the least of a site's `starts` plus the cost of a path from there.
///
/// `costs[axis]` is that of the step between a site and its predecessor. Each of the `sweeps` goes
/// both ways along every axis, and so lets the paths turn again.
pub fn distances(
    runtime: &Runtime,
    starts: Sites,
    costs: [Sites; 3],
    sweeps: usize,
) -> Result<Features> {
    let (shape, channels) = (starts.shape, starts.channels);
    for costs in costs {
        check_shape("the costs", &costs.shape, &shape)?;
        check_shape("a site's costs", &[costs.channels], &[channels])?;
    }
    let mut values = starts.values.to_vec();
    for axis in (0..3 * sweeps).map(|pass| pass % 3) {
        runtime.check()?;
        let step = strides(shape)[axis] * channels;
        let len = step * shape[axis];
        for (line, costs) in values.chunks_exact_mut(len).zip(costs[axis].values.chunks_exact(len))
        {
            for at in step..len {
                let other = line[at - step] + costs[at];
                line[at] = if other < line[at] { other } else { line[at] };
            }
            for at in (0..len - step).rev() {
                let other = line[at + step] + costs[at + step];
                line[at] = if other < line[at] { other } else { line[at] };
            }
        }
    }
    Ok(features(shape, channels, values))
}

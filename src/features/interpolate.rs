//! Linear interpolation of a coarse grid.

use rayon::prelude::*;

use super::pyramid::for_channels;
use super::{Features, features};
use crate::base::error::{check_finite, check_positive};
use crate::base::runtime::{filled, resize};
use crate::{Result, Runtime, Sites};

/// The values of `cells` at every combination of `places`, which are counted in cells along each
/// axis. Beyond the first and the last cell they stay constant.
pub fn interpolate(runtime: &Runtime, cells: Sites, places: [&[f64]; 3]) -> Result<Features> {
    let (shape, channels) = (places.map(<[f64]>::len), cells.channels);
    check_positive("the number of places", shape.iter().product())?;
    check_finite("a place", places.concat())?;
    let [depths, rows, cols]: [Vec<_>; 3] = std::array::from_fn(|axis| {
        let last = cells.shape[axis] - 1;
        let between = |&place: &f64| {
            let place = place.clamp(0.0, last as f64);
            let (before, part) = (place as usize, place.fract() as f32);
            [(before, 1.0 - part), ((before + 1).min(last), part)]
        };
        places[axis].iter().map(between).collect()
    });
    let width = cells.shape[2] * channels;
    let mut values = filled(0.0, shape.iter().product::<usize>() * channels)?;
    let lines = values.par_chunks_mut(shape[2] * channels).enumerate();
    lines.with_min_len(1 + 16384 / shape[2]).try_for_each_init(Vec::new, |mixed, (line, out)| {
        mixed.clear();
        resize(mixed, 0.0, width)?;
            for (z, along_z) in depths[line / shape[1]] {
                for (y, along_y) in rows[line % shape[1]] {
                    let source = &cells.values[(z * cells.shape[1] + y) * width..];
                    mixed.iter_mut().zip(source).for_each(|(sum, x)| *sum += along_z * along_y * x);
                }
            }
            for_channels!(channels, channels => {
                for (site, &[(left, a), (right, b)]) in out.chunks_exact_mut(channels).zip(&cols) {
                    let pairs = mixed[left * channels..][..channels].iter().zip(&mixed[right * channels..][..channels]);
                    site.iter_mut().zip(pairs).for_each(|(out, (x, y))| *out = a * x + b * y);
                }
            });
        runtime.check()
    })?;
    Ok(features(shape, channels, values))
}

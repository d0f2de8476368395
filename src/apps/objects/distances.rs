//! The exact Euclidean distance map (Felzenszwalb and Huttenlocher, 2012).
//!
//! Along one axis after another, a pixel's squared distance becomes the lowest of the parabolas
//! that stand on the pixels of its line. None beyond a background pixel can be the lowest, so each
//! run of the mask is a problem of its own.

use ndarray::{ArrayView3, ArrayViewMut1, ArrayViewMut3, Axis};

use super::{check_spacing, flat};
use crate::base::runtime::filled;
use crate::{Result, Runtime};

/// Each true pixel's distance to the nearest false one, or infinity if there is none.
pub fn distances(runtime: &Runtime, mask: ArrayView3<bool>, spacing: [f64; 3]) -> Result<Vec<f32>> {
    check_spacing(spacing)?;
    let mut squares = filled(0.0, mask.len())?;
    for (square, &inside) in squares.iter_mut().zip(flat(mask)?) {
        *square = if inside { f32::INFINITY } else { 0.0 };
    }
    let mut grid = ArrayViewMut3::from_shape(mask.dim(), &mut squares).expect("the mask's size");
    let mut envelope = Vec::new();
    for axis in (0..3).filter(|&axis| mask.shape()[axis] > 1) {
        for mut line in grid.lanes_mut(Axis(axis)) {
            runtime.check()?;
            let mut end = 0;
            while let Some(start) = (end..line.len()).find(|&at| line[at] > 0.0) {
                end = (start..line.len()).find(|&at| line[at] == 0.0).unwrap_or(line.len());
                lower(&mut line, start, end, spacing[axis].powi(2), &mut envelope);
            }
        }
    }
    squares.retain(|&square| square > 0.0);
    squares.iter_mut().for_each(|square| *square = square.sqrt());
    squares.shrink_to_fit();
    Ok(squares)
}

struct Parabola {
    centre: f64,
    height: f64,
    /// Where it becomes the lowest.
    from: f64,
}

/// Lowers the run `start..end` to its envelope. `weight` is the square of a pixel's side.
fn lower(
    line: &mut ArrayViewMut1<f32>,
    start: usize,
    end: usize,
    weight: f64,
    envelope: &mut Vec<Parabola>,
) {
    envelope.clear();
    for at in (start.saturating_sub(1)..line.len().min(end + 1)).filter(|&at| line[at].is_finite())
    {
        let (centre, height) = (at as f64, f64::from(line[at]));
        let mut from = f64::NEG_INFINITY;
        while let Some(last) = envelope.last() {
            let rise = (height - last.height) / (weight * (centre - last.centre));
            from = (rise + centre + last.centre) / 2.0;
            if from > last.from {
                break;
            }
            envelope.pop();
        }
        envelope.push(Parabola { centre, height, from });
    }
    let mut lowest = 0;
    for at in (start..end).take_while(|_| !envelope.is_empty()) {
        while envelope.get(lowest + 1).is_some_and(|next| next.from < at as f64) {
            lowest += 1;
        }
        let Parabola { centre, height, .. } = envelope[lowest];
        line[at] = (height + weight * (at as f64 - centre).powi(2)) as f32;
    }
}

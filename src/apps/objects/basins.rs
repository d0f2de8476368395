//! A watershed by steepest ascent: each pixel of a mask climbs to a peak.

use ndarray::{Array2, ArrayView3};

use super::{check_spacing, flat};
use crate::base::error::check_shape;
use crate::base::runtime::{filled, reserve};
use crate::{Result, Runtime};

/// Pixels are known by their place among the mask's true ones.
pub struct Basins {
    /// Each pixel's basin. They are numbered from 0, in the order of their peaks.
    pub of_pixel: Vec<u32>,
    /// `[pair, 2]`: the neighbours, also across a corner, that lie in different basins.
    pub contacts: Array2<u32>,
}

const OUTSIDE: u32 = u32::MAX;

/// The basins of the positive `heights` of the true pixels. Of equal slopes, the first is taken.
pub fn basins(
    runtime: &Runtime,
    mask: ArrayView3<bool>,
    heights: &[f32],
    spacing: [f64; 3],
) -> Result<Basins> {
    check_spacing(spacing)?;
    // A margin gives every pixel all its neighbours.
    let ((depth, rows, cols), pixels) = (mask.dim(), flat(mask)?);
    let deep = usize::from(depth > 1);
    let strides = [(rows + 2) * (cols + 2), cols + 2, 1];
    let mut number = filled(OUTSIDE, (depth + 2 * deep) * strides[0])?;
    check_shape("heights", &[heights.len()], &[pixels.iter().filter(|&&inside| inside).count()])?;
    let mut places = Vec::new();
    reserve(&mut places, heights.len())?;
    for (line, pixels) in pixels.chunks(cols).enumerate() {
        let first = (line / rows + deep) * strides[0] + (line % rows + 1) * strides[1] + 1;
        for (place, _) in (first..).zip(pixels).filter(|&(_, &inside)| inside) {
            number[place] = places.len() as u32;
            places.push(place);
        }
    }
    let steps = steps(deep as isize, strides, spacing);
    let neighbour = |place: usize, offset| number[place.wrapping_add_signed(offset)];

    let mut uphill = filled(0, places.len())?;
    for (pixel, &place) in places.iter().enumerate() {
        runtime.check()?;
        let mut best = (0.0, pixel as u32);
        for &(offset, per_length) in &steps {
            let other = neighbour(place, offset);
            let slope = (heights.get(other as usize).unwrap_or(&0.0) - heights[pixel]) * per_length;
            best = if slope > best.0 && other != OUTSIDE { (slope, other) } else { best };
        }
        uphill[pixel] = best.1;
    }
    let of_pixel = trees(&uphill)?;

    let mut contacts = Vec::new();
    for (pixel, &place) in places.iter().enumerate() {
        if contacts.capacity() < contacts.len() + steps.len() {
            let room = 2 * contacts.len() + steps.len();
            reserve(&mut contacts, room)?;
        }
        for &(offset, _) in &steps[steps.len() / 2..] {
            let other = neighbour(place, offset);
            if of_pixel.get(other as usize).is_some_and(|&basin| basin != of_pixel[pixel]) {
                contacts.push([pixel as u32, other]);
            }
        }
    }
    Ok(Basins { of_pixel, contacts: contacts.into() })
}

/// Each neighbour's offset and the reciprocal of its distance, in raster order.
fn steps(deep: isize, strides: [usize; 3], spacing: [f64; 3]) -> Vec<(isize, f32)> {
    let all =
        (-deep..=deep).flat_map(|slice| (0..9).map(move |at| [slice, at / 3 - 1, at % 3 - 1]));
    let measure = |step: [isize; 3]| {
        let offset = (0..3).map(|axis| step[axis] * strides[axis] as isize).sum();
        let square: f64 = (0..3).map(|axis| (step[axis] as f64 * spacing[axis]).powi(2)).sum();
        (offset, square.sqrt().recip() as f32)
    };
    all.filter(|&step| step != [0; 3]).map(measure).collect()
}

/// Numbers the trees of a forest in the order of their roots. A root is its own parent.
fn trees(parents: &[u32]) -> Result<Vec<u32>> {
    let mut tree = filled(OUTSIDE, parents.len())?;
    let roots = (0..parents.len()).filter(|&node| parents[node] as usize == node);
    roots.zip(0..).for_each(|(root, count)| tree[root] = count);
    for start in 0..parents.len() {
        let (mut known, mut node) = (start, start);
        while tree[known] == OUTSIDE {
            known = parents[known] as usize;
        }
        while node != known {
            tree[node] = tree[known];
            node = parents[node] as usize;
        }
    }
    Ok(tree)
}

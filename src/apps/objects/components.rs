//! Connected components by union-find over runs along the rows, of which there are few.

use std::ops::Range;

use ndarray::{Array2, Array3, ArrayView3};

use super::flat;
use crate::base::runtime::{filled, reserve};
use crate::{Result, Runtime};

/// A mask's connected parts, numbered from 1 in the order of their first pixels.
pub struct Components {
    /// Each pixel's component, or 0.
    pub labels: Array3<i32>,
    /// `[component - 1, end]`: its bounding box, as the three starts and then the three stops.
    pub boxes: Array2<i64>,
}

/// The runs of one value, each with its component. A line is one row of one slice.
struct Runs {
    spans: Vec<Range<u32>>,
    /// Where each line's runs begin, and one more entry for the end.
    firsts: Vec<usize>,
    /// From 0.
    component: Vec<u32>,
    count: usize,
}

impl Runs {
    fn of(runtime: &Runtime, mask: ArrayView3<bool>, value: bool, corners: bool) -> Result<Self> {
        let (depth, rows, cols) = mask.dim();
        let (mut spans, mut firsts) = (Vec::new(), filled(0, depth * rows + 1)?);
        for (line, pixels) in flat(mask)?.chunks(cols).enumerate() {
            runtime.check()?;
            if spans.capacity() < spans.len() + cols {
                let room = 2 * spans.len() + cols;
                reserve(&mut spans, room)?;
            }
            let mut end = 0;
            while let Some(gap) = find(&pixels[end..], value) {
                let start = end + gap;
                end = find(&pixels[start..], !value).map_or(cols, |length| start + length);
                spans.push(start as u32..end as u32);
            }
            firsts[line + 1] = spans.len();
        }
        let mut runs = Self { component: filled(0, spans.len())?, spans, firsts, count: 0 };
        runs.component.iter_mut().zip(0..).for_each(|(parent, own)| *parent = own);
        for line in 0..depth * rows {
            runtime.check()?;
            let (row, is_deep) = (line % rows, line >= rows);
            let earlier = [
                (row > 0, 1),
                (is_deep, rows),
                (is_deep && corners && row > 0, rows + 1),
                (is_deep && corners && row + 1 < rows, rows - 1),
            ];
            for (_, back) in earlier.into_iter().filter(|&(exists, _)| exists) {
                runs.join_lines(line, line - back, corners.into());
            }
        }
        // A parent precedes its children, and so already has its number.
        for run in 0..runs.spans.len() {
            let parent = runs.component[run] as usize;
            runs.component[run] =
                if parent == run { runs.count as u32 } else { runs.component[parent] };
            runs.count += usize::from(parent == run);
        }
        Ok(runs)
    }

    /// Joins the runs of two lines that overlap, or are within `reach` of it.
    fn join_lines(&mut self, line: usize, other: usize, reach: u32) {
        let (mut a, mut b) = (self.firsts[line], self.firsts[other]);
        while a < self.firsts[line + 1] && b < self.firsts[other + 1] {
            let (own, theirs) = (self.spans[a].clone(), self.spans[b].clone());
            if own.start < theirs.end + reach && theirs.start < own.end + reach {
                let roots = [self.root(a), self.root(b)];
                self.component[roots[0].max(roots[1])] = roots[0].min(roots[1]) as u32;
            }
            if own.end < theirs.end { a += 1 } else { b += 1 }
        }
    }

    fn root(&mut self, mut run: usize) -> usize {
        while self.component[run] as usize != run {
            self.component[run] = self.component[self.component[run] as usize];
            run = self.component[run] as usize;
        }
        run
    }

    /// Each run's line, its columns and its component.
    fn iter(&self) -> impl Iterator<Item = (usize, Range<usize>, usize)> {
        self.firsts.windows(2).enumerate().flat_map(move |(line, own)| {
            (own[0]..own[1]).map(move |run| {
                let span = &self.spans[run];
                (line, span.start as usize..span.end as usize, self.component[run] as usize)
            })
        })
    }
}

/// The first place of `value`. Sixteen pixels without it are passed in one comparison.
fn find(pixels: &[bool], value: bool) -> Option<usize> {
    let (blocks, _) = pixels.as_chunks::<16>();
    let passed = 16 * blocks.iter().take_while(|&&block| block == [!value; 16]).count();
    pixels[passed..].iter().position(|&pixel| pixel == value).map(|at| passed + at)
}

/// The components of the true pixels. With `corners`, pixels that share only a corner are connected.
pub fn components(runtime: &Runtime, mask: ArrayView3<bool>, corners: bool) -> Result<Components> {
    let ((_, rows, cols), runs) = (mask.dim(), Runs::of(runtime, mask, true, corners)?);
    let mut labels = filled(0, mask.len())?;
    let mut boxes = filled([i64::MAX, i64::MAX, i64::MAX, 0, 0, 0], runs.count)?;
    for (line, span, component) in runs.iter() {
        let (slice, row, ends) = (line / rows, line % rows, &mut boxes[component]);
        for (axis, own) in [slice..slice + 1, row..row + 1, span.clone()].into_iter().enumerate() {
            ends[axis] = ends[axis].min(own.start as i64);
            ends[axis + 3] = ends[axis + 3].max(own.end as i64);
        }
        labels[line * cols..][span].fill(component as i32 + 1);
    }
    let labels = Array3::from_shape_vec(mask.dim(), labels).expect("one label for each pixel");
    Ok(Components { labels, boxes: boxes.into() })
}

/// The mask, with all that cannot reach its border through the sides of false pixels.
pub fn fill_holes(runtime: &Runtime, mask: ArrayView3<bool>) -> Result<Array3<bool>> {
    let ((depth, rows, cols), gaps) = (mask.dim(), Runs::of(runtime, mask, false, false)?);
    let mut is_open = filled(false, gaps.count)?;
    let is_end = |at, length| at == 0 || at + 1 == length;
    for (line, span, gap) in gaps.iter() {
        is_open[gap] |= (depth > 1 && is_end(line / rows, depth))
            || is_end(line % rows, rows)
            || span.start == 0
            || span.end == cols;
    }
    let mut solid = filled(true, mask.len())?;
    for (line, span, _) in gaps.iter().filter(|&(_, _, gap)| is_open[gap]) {
        solid[line * cols..][span].fill(false);
    }
    Ok(Array3::from_shape_vec(mask.dim(), solid).expect("one value for each pixel"))
}

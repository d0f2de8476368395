//! Random dependency trees (Jiten and Merialdo, eq. 2).

use std::ops::Range;

use ndarray::Array3;

use crate::base::grid::{shaped, strides, volume};
use crate::base::runtime::{filled, reserve};
use crate::{Random, Result, Shape};

/// The axis along which the site `at` hangs from its predecessor: a fair choice among the axes
/// on which it has one. The root gets 2.
#[inline(always)]
fn choose_axis(bits: u64, at: Shape) -> usize {
    let open = at.map(|coordinate| u64::from(coordinate > 0));
    let pick = ((bits >> 32) * (open[0] + open[1] + open[2])) >> 32;
    usize::from(pick >= open[0]) + usize::from(pick >= open[0] + open[1])
}

/// Part of the model format: it decides which trees a saved seed stands for.
#[inline(always)]
fn hash(random: Random, [slice, row, col]: Shape) -> u64 {
    random.bits(slice.wrapping_mul(0x1_0000_0001u64 as usize).wrapping_add(row << 21) ^ col)
}

/// For each site, the axis along which its parent lies. A site's choice is a hash of its
/// coordinates, so a grid's tree is part of any larger grid's.
pub fn random_parents(shape: Shape, random: Random) -> Result<Array3<u8>> {
    let sites = shape.iter().fold(1usize, |sites, &extent| sites.saturating_mul(extent));
    let mut axes = shaped(shape, filled(0, sites)?);
    for (at, axis) in axes.indexed_iter_mut() {
        *axis = choose_axis(hash(random, at.into()), at.into()) as u8;
    }
    Ok(axes)
}

/// A site's place in a tree.
#[derive(Debug, Clone, Copy)]
pub(super) struct Link {
    pub site: u32,
    pub parent: u32,
    /// The axis, plus 3 if the parent comes after the site along it.
    pub table: u32,
    /// The child along each axis, or one past the last site.
    pub children: [u32; 3],
}

/// Which trees to average over, in a window of `shape`.
///
/// Choices repeat every `period` sites of the image, in which the window starts `margin` before a
/// multiple of the period. So all of an image's windows see the same trees, agree where they
/// overlap, and can share a vector.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct TreeSet {
    pub shape: Shape,
    pub margin: Shape,
    pub period: Shape,
    pub first: usize,
    pub count: usize,
    pub random: Random,
}

impl TreeSet {
    pub fn new(
        shape: Shape,
        margin: Shape,
        period: Shape,
        numbers: Range<usize>,
        random: Random,
    ) -> Self {
        // A line of sites has only one tree.
        let count = if shape.contains(&volume(shape)) { 1 } else { numbers.len() };
        Self { shape, margin, period, first: numbers.start, count, random }
    }

    /// Lists the sites of one tree: the root first, and parents before their children. Successive
    /// trees are rooted at each corner in turn.
    fn draw(&self, tree: usize, links: &mut Vec<Link>) -> Result<()> {
        let Self { shape, margin, period, .. } = *self;
        let flipped: [bool; 3] = std::array::from_fn(|axis| tree >> (2 - axis) & 1 == 1);
        let (strides, random) = (strides(shape), self.random.branch(tree));
        let order = |axis: usize| -> Vec<(usize, usize)> {
            let place = |step| if flipped[axis] { shape[axis] - 1 - step } else { step };
            let phase =
                |at: usize| (at + period[axis] - margin[axis] % period[axis]) % period[axis];
            (0..shape[axis]).map(place).map(|at| (at * strides[axis], phase(at))).collect()
        };
        let (slices, rows, cols) = (order(0), order(1), order(2));
        let to_parent: [isize; 3] =
            std::array::from_fn(|a| strides[a] as isize * if flipped[a] { 1 } else { -1 });
        let tables: [u32; 3] = std::array::from_fn(|a| a as u32 + if flipped[a] { 3 } else { 0 });
        let children = [volume(shape) as u32; 3];
        links.clear();
        reserve(links, volume(shape))?;
        for (z, slice) in slices.iter().enumerate() {
            for (y, row) in rows.iter().enumerate() {
                for (x, col) in cols.iter().enumerate() {
                    let axis = choose_axis(hash(random, [slice.1, row.1, col.1]), [z, y, x]);
                    let site = slice.0 + row.0 + col.0;
                    let parent = site.wrapping_add_signed(to_parent[axis]) as u32;
                    if let Some(place) = links.len().checked_sub(strides[axis]) {
                        links[place].children[axis] = site as u32;
                    }
                    links.push(Link { site: site as u32, parent, table: tables[axis], children });
                }
            }
        }
        skew(links, shape);
        Ok(())
    }
}

/// Reorders a few rows at a time by their diagonals. A site then seldom follows its parent, so the
/// processor can work on several at once, and memory is still read in a few straight runs.
fn skew(links: &mut [Link], [_, rows, cols]: Shape) {
    const ROWS: usize = 4;
    let mut raster = Vec::new();
    for strip in links.chunks_mut(rows * cols).flat_map(|slice| slice.chunks_mut(ROWS * cols)) {
        strip.clone_into(&mut raster);
        let (height, mut next) = (strip.len() / cols, 0);
        for diagonal in 0..cols + height {
            for row in (diagonal + 1).saturating_sub(cols)..height.min(diagonal + 1) {
                strip[next] = raster[row * cols + diagonal - row];
                next += 1;
            }
        }
    }
}

/// The trees that one thread drew last. Tiles share theirs, and so do the iterations of EM.
#[derive(Default)]
pub(super) struct DrawnTrees(Vec<(TreeSet, Vec<Link>)>);

impl DrawnTrees {
    const MOST_TREES: usize = 64;
    const MOST_BYTES: usize = 1 << 24;

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(_, links)| links.capacity() * size_of::<Link>()).sum()
    }

    /// One tree of a set.
    pub fn links(&mut self, trees: TreeSet, tree: usize) -> Result<&[Link]> {
        let one = TreeSet { first: tree, count: 1, ..trees };
        if let Some(place) = self.0.iter().position(|(known, _)| *known == one) {
            return Ok(&self.0[place].1);
        }
        if self.0.len() >= Self::MOST_TREES || self.bytes() > Self::MOST_BYTES {
            self.0.clear();
        }
        let mut links = Vec::new();
        one.draw(tree, &mut links)?;
        self.0.push((one, links));
        Ok(&self.0[self.0.len() - 1].1)
    }
}

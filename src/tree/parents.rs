//! Random dependency trees (Jiten and Merialdo, eq. 2).

use ndarray::Array3;

use crate::grid::{shaped, strides, volume};
use crate::runtime::{filled, reserve};
use crate::{Random, Result, Shape};

/// The axis along which the site `at` hangs from its predecessor: a fair choice among the axes
/// on which it has one. The root gets 2.
#[inline(always)]
fn choose_axis(bits: u64, at: Shape) -> usize {
    let open = at.map(|coordinate| u64::from(coordinate > 0));
    let pick = ((bits >> 32) * (open[0] + open[1] + open[2])) >> 32;
    usize::from(pick >= open[0]) + usize::from(pick >= open[0] + open[1])
}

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

/// One edge of a tree.
#[derive(Debug, Clone, Copy)]
pub(super) struct Link {
    pub site: u32,
    pub parent: u32,
    /// The axis, plus 3 if the parent comes after the site along it.
    pub table: u32,
}

/// A tree over a window, with parents listed before their children.
#[derive(Default)]
pub(super) struct Links {
    pub root: usize,
    pub links: Vec<Link>,
}

impl Links {
    /// Draws the tree rooted at a `corner`, whose bits say which axes run backwards.
    ///
    /// Choices repeat every `period` sites of the image, in which the window starts `margin`
    /// before a multiple of the period. So all of an image's windows see one tree, agree where
    /// they overlap, and can share a vector.
    pub fn draw(
        &mut self,
        shape: Shape,
        margin: Shape,
        period: Shape,
        corner: usize,
        random: Random,
    ) -> Result<()> {
        let flipped: [bool; 3] = std::array::from_fn(|axis| corner >> (2 - axis) & 1 == 1);
        let strides = strides(shape);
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
        self.root = slices[0].0 + rows[0].0 + cols[0].0;
        self.links.clear();
        reserve(&mut self.links, volume(shape))?;
        for (z, slice) in slices.iter().enumerate() {
            for (y, row) in rows.iter().enumerate() {
                let skip_root = usize::from(z + y == 0);
                self.links.extend(cols.iter().enumerate().skip(skip_root).map(|(x, col)| {
                    let axis = choose_axis(hash(random, [slice.1, row.1, col.1]), [z, y, x]);
                    let site = slice.0 + row.0 + col.0;
                    let parent = site.wrapping_add_signed(to_parent[axis]);
                    Link { site: site as u32, parent: parent as u32, table: tables[axis] }
                }));
            }
        }
        Ok(())
    }
}

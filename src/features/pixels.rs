//! An image in the type and the layout in which the user has it.

use std::ops::Range;

use ndarray::{ArrayView3, ArrayView4, Axis, Slice, s};

use crate::base::error::{check_positive, check_shape, check_values};
use crate::base::runtime::reserve;
use crate::{Result, Shape};

/// About how many values of a row are read at a time, so that they stay in the cache.
pub(super) const PIECE: usize = 2048;

/// A type in which pixels are stored.
pub trait Pixel: Copy + Into<f64> + Sync {}
impl<T: Copy + Into<f64> + Sync> Pixel for T {}

/// An image as the user has it.
#[derive(Debug, Clone, Copy)]
pub struct Pixels<'a, T> {
    /// `[depth, rows, cols, channels]`, with any strides. NaN is missing.
    pub values: ArrayView4<'a, T>,
    /// `[depth, rows, cols]`, false at missing sites.
    pub valid: Option<ArrayView3<'a, bool>>,
}

impl<T: Pixel> Pixels<'_, T> {
    pub(super) fn checked_shape(&self) -> Result<(Shape, usize)> {
        let (depth, rows, cols, channels) = self.values.dim();
        check_positive("the number of pixels", self.values.len())?;
        if let Some(valid) = self.valid {
            check_shape("the mask", valid.shape(), &[depth, rows, cols])?;
        }
        Ok(([depth, rows, cols], channels))
    }

    /// Some of the columns.
    pub(super) fn columns(self, span: Range<usize>) -> Self {
        let span = Slice::from(span);
        Self {
            values: self.values.slice_axis_move(Axis(2), span),
            valid: self.valid.map(|valid| valid.slice_axis_move(Axis(2), span)),
        }
    }

    /// The same sites as one long row, if they lie that way in memory.
    pub(super) fn in_one_row(self) -> Option<Self> {
        let (depth, rows, cols, channels) = self.values.dim();
        let sites = depth * rows * cols;
        let values =
            ArrayView4::from_shape([1, 1, sites, channels], self.values.to_slice()?).ok()?;
        let valid = match self.valid {
            Some(valid) => Some(ArrayView3::from_shape([1, 1, sites], valid.to_slice()?).ok()?),
            None => None,
        };
        Some(Self { values, valid })
    }

    /// Reads one row as `[col, channel]`, with NaN at missing sites. Infinity is an error.
    #[inline(always)]
    pub(super) fn read_row(&self, slice: usize, row: usize, out: &mut Vec<f64>) -> Result<()> {
        let values = self.values.slice(s![slice, row, .., ..]);
        out.clear();
        reserve(out, values.len())?;
        match values.as_slice() {
            Some(values) => out.extend(values.iter().map(|&value| value.into())),
            None => values.iter().for_each(|&value| out.push(value.into())),
        }
        if let Some(valid) = self.valid {
            let sites =
                out.chunks_exact_mut(values.ncols()).zip(valid.slice_move(s![slice, row, ..]));
            sites.filter(|(_, valid)| !**valid).for_each(|(site, _)| site.fill(f64::NAN));
        }
        if out.iter().fold(false, |found, value| found | value.is_infinite()) {
            let allowed = "finite; mark missing values with NaN or a mask, not with infinity";
            check_values("a value of the image", out.iter().copied(), allowed, |x| {
                !x.is_infinite()
            })?;
        }
        Ok(())
    }
}

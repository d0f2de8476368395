//! Sites on a grid, and windows onto them.

use ndarray::{Array3, Array4, ArrayView3, ArrayView4};

use crate::base::error::{check_positive, check_values};
use crate::base::runtime::resize;
use crate::base::simd::{LANES, Lanes, flat_mut};
use crate::{Error, Result};

/// Extents as `[depth, rows, cols]`. A flat image has depth 1.
pub type Shape = [usize; 3];
/// A state's number, or [`MISSING`].
pub type Label = i16;
/// One label per site, `[depth, rows, cols]`.
pub type Labels = Array3<Label>;
/// Features as `[depth, rows, cols, channels]`, with NaN where they are missing.
pub type Features = Array4<f32>;
/// The label of a site that has no channel.
pub const MISSING: Label = -1;

pub(crate) fn volume(shape: Shape) -> usize {
    shape.iter().product()
}

pub(crate) fn strides(shape: Shape) -> [usize; 3] {
    [shape[1] * shape[2], shape[2], 1]
}

/// The runs of sites that have a partner `lag` further along an axis: start, length and offset.
pub(crate) fn runs(shape: Shape, lag: usize) -> impl Iterator<Item = (usize, usize, usize)> {
    let axes = strides(shape).into_iter().zip(shape).filter(move |&(_, extent)| extent > lag);
    axes.flat_map(move |(stride, extent)| {
        let starts = (0..volume(shape)).step_by(stride * extent);
        starts.map(move |start| (start, stride * (extent - lag), stride * lag))
    })
}

pub(crate) fn shaped<T>(shape: Shape, values: Vec<T>) -> Array3<T> {
    Array3::from_shape_vec(shape, values).expect("one value per site")
}

pub(crate) fn features([depth, rows, cols]: Shape, channels: usize, values: Vec<f32>) -> Features {
    Array4::from_shape_vec([depth, rows, cols, channels], values).expect("a vector per site")
}

pub(crate) fn check_labels(labels: &[ArrayView3<Label>], states: usize) -> Result<()> {
    let highest = labels.iter().map(|labels| labels.fold(0, |a: Label, &b| a.max(b)).into());
    check_values("a label", highest, "below the number of states", |label| label < states as f64)
}

/// A labelling and what is known about it.
#[derive(Debug, Clone)]
pub struct Decoding {
    /// The decoded states.
    pub labels: Labels,
    /// The log of the joint probability of the labels and the sites (DeMenthon et al., eq. 5).
    pub log_prob: f64,
    /// An entropy per site, in nats: of a tree's posterior, or of the states that a mesh's
    /// backward paths reach.
    pub ambiguity: Option<Array3<f32>>,
}

/// One feature vector per site, in raster order. NaN marks a missing channel.
#[derive(Debug, Clone, Copy)]
pub struct Sites<'a> {
    pub(crate) values: &'a [f32],
    pub(crate) shape: Shape,
    pub(crate) channels: usize,
}

impl<'a> Sites<'a> {
    /// Wraps a contiguous array `[depth, rows, cols, channels]` that is not empty.
    pub fn new(array: ArrayView4<'a, f32>) -> Result<Self> {
        check_positive("the number of values", array.len())?;
        let (depth, rows, cols, channels) = array.dim();
        let values = array.to_slice().ok_or(Error::Value {
            name: "the stride of the sites",
            value: array.strides()[2] as f64,
            allowed: "that of a contiguous array in row-major order",
        })?;
        Ok(Self { values, shape: [depth, rows, cols], channels })
    }

    /// The number of values at each site.
    pub fn channels(&self) -> usize {
        self.channels
    }

    /// The window that holds every site.
    pub fn whole(&self) -> Window {
        Window { start: [0; 3], shape: self.shape }
    }

    /// Copies out a window that lies inside the grid.
    pub(crate) fn crop(&self, window: Window, out: &mut Vec<f32>) -> Result<()> {
        let channels = self.channels;
        resize(out, 0.0, volume(window.shape) * channels)?;
        for run in window.runs_in(self.whole(), window) {
            out[run.to * channels..][..run.len * channels]
                .copy_from_slice(&self.values[run.from * channels..][..run.len * channels]);
        }
        Ok(())
    }

    /// Writes a window into one lane of `packed[site, channel]`, leaving out what overhangs.
    pub(crate) fn fill_lane(&self, window: Window, lane: usize, packed: &mut [Lanes]) {
        let channels = self.channels;
        for run in window.clip(self.whole()).runs_in(self.whole(), window) {
            let values = &self.values[run.from * channels..][..run.len * channels];
            for (vector, &value) in packed[run.to * channels..].iter_mut().zip(values) {
                vector.0[lane] = value;
            }
        }
    }
}

/// Packs `values[site, channel]` eight consecutive sites to a vector, padded with missing ones.
pub(crate) fn pack(values: &[f32], channels: usize, packed: &mut Vec<Lanes>) {
    packed.clear();
    packed.resize((values.len() / channels).div_ceil(LANES) * channels, Lanes::NAN);
    // A known number of channels turns the loops into shuffles.
    match channels {
        1 => flat_mut(packed)[..values.len()].copy_from_slice(values),
        3 => transpose(values, 3, packed),
        _ => transpose(values, channels, packed),
    }
}

#[inline(always)]
fn transpose(values: &[f32], channels: usize, packed: &mut [Lanes]) {
    let mut groups = values.chunks_exact(LANES * channels);
    for (group, vectors) in groups.by_ref().zip(packed.chunks_exact_mut(channels)) {
        for (channel, vector) in vectors.iter_mut().enumerate() {
            *vector = Lanes(std::array::from_fn(|lane| group[lane * channels + channel]));
        }
    }
    let last = packed.len().saturating_sub(channels);
    for (at, &value) in groups.remainder().iter().enumerate() {
        packed[last + at % channels].0[at / channels] = value;
    }
}

/// A box of sites. It may overhang its grid, where sites count as missing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    /// The coordinates of its first site.
    pub start: [isize; 3],
    /// Its extents.
    pub shape: Shape,
}

/// Part of one row, at raster position `from` in one window and `to` in another.
pub(crate) struct RowSpan {
    pub from: usize,
    pub to: usize,
    pub len: usize,
}

impl Window {
    fn end(self, axis: usize) -> isize {
        self.start[axis] + self.shape[axis] as isize
    }

    pub(crate) fn check_inside(self, sites: &Sites) -> Result<()> {
        let inside = volume(self.clip(sites.whole()).shape);
        let outside = (volume(self.shape) - inside) as f64;
        check_positive("the window's size", inside)?;
        check_values("the window's overhang", [outside], "0", |sites| sites == 0.0)
    }

    pub(crate) fn grow(self, margin: Shape) -> Self {
        Self {
            start: std::array::from_fn(|axis| self.start[axis] - margin[axis] as isize),
            shape: std::array::from_fn(|axis| self.shape[axis] + 2 * margin[axis]),
        }
    }

    pub(crate) fn shrink(self, margin: Shape) -> Self {
        Self {
            start: std::array::from_fn(|axis| self.start[axis] + margin[axis] as isize),
            shape: std::array::from_fn(|axis| self.shape[axis] - 2 * margin[axis]),
        }
    }

    pub(crate) fn clip(self, bounds: Self) -> Self {
        let start: [isize; 3] = std::array::from_fn(|a| self.start[a].max(bounds.start[a]));
        let extent = |a: usize| (self.end(a).min(bounds.end(a)) - start[a]).max(0) as usize;
        Self { start, shape: std::array::from_fn(extent) }
    }

    /// Windows of one `shape` that cover this one in raster order. The last ones overhang.
    pub(crate) fn tiles(self, shape: Shape) -> impl Iterator<Item = Self> {
        let counts: Shape = std::array::from_fn(|axis| self.shape[axis].div_ceil(shape[axis]));
        ndarray::indices(counts).into_iter().map(move |index| {
            let index: Shape = index.into();
            let start = std::array::from_fn(|a| self.start[a] + (index[a] * shape[a]) as isize);
            Self { start, shape }
        })
    }

    /// This window's rows, as positions in two windows that both hold it.
    pub(crate) fn runs_in(self, from: Self, to: Self) -> impl Iterator<Item = RowSpan> {
        let position = move |frame: Self, slice: usize, row: usize| {
            let offset = |axis: usize| (self.start[axis] - frame.start[axis]) as usize;
            ((offset(0) + slice) * frame.shape[1] + offset(1) + row) * frame.shape[2] + offset(2)
        };
        let [depth, rows, len] = self.shape;
        let lines = if len == 0 { 0 } else { depth * rows };
        (0..lines).map(move |line| (line / rows, line % rows)).map(move |(slice, row)| RowSpan {
            from: position(from, slice, row),
            to: position(to, slice, row),
            len,
        })
    }
}

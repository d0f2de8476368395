"""A label image as runs of equal labels along its rows, from which every measurement is a sum.

Windows are read one at a time, and an object's runs are added up by its label wherever they lie.
"""

from typing import NamedTuple

import numpy as np

from .._base.boxes import grow, within
from .._base.types import Array, Box, Floats
from .inputs import Labelled

# The length of outline at a boundary pixel, by how many of its boundary neighbours share a side
# with it and how many a corner. Benkrid and Crookes, as in scikit-image's `perimeter`.
_OUTLINE = np.zeros((5, 5))
_OUTLINE[2:4, 0:3] = 1
_OUTLINE[0, 2] = _OUTLINE[1, 3] = np.sqrt(2)
_OUTLINE[1, 1:3] = (1 + np.sqrt(2)) / 2
_STEPS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)])


class Intensities(NamedTuple):
    """Of sets of pixels, as (sets, channels). Missing values count for nothing."""

    pixels: Array
    mean: Array  #: 0 where there are no pixels
    squares: Array  #: the sum of squared differences from the mean
    least: Array
    most: Array

    @classmethod
    def of(cls, values: Array) -> "Intensities":
        """Each pixel as a set of its own."""
        values = values.astype(np.float64)
        is_known = ~np.isnan(values)
        return cls(is_known, np.where(is_known, values, 0), np.zeros(values.shape), values, values)

    def pooled(self, starts: Array) -> "Intensities":
        """The sets from each start up to the next, as one."""
        pixels = np.add.reduceat(self.pixels, starts, dtype=np.int64)
        # An infinite value leaves no finite mean or spread, as in NumPy's own.
        with np.errstate(invalid="ignore"):
            mean = np.add.reduceat(self.pixels * self.mean, starts) / np.maximum(pixels, 1)
            apart = self.mean - mean.repeat(np.diff(starts, append=len(self.mean)), axis=0)
            squares = np.add.reduceat(self.squares + self.pixels * apart**2, starts)
        least, most = np.fmin.reduceat(self.least, starts), np.fmax.reduceat(self.most, starts)
        return Intensities(pixels, mean, squares, least, most)


class Sums(NamedTuple):
    """Of parts of objects: a run, or all that a window holds of an object, or a whole one."""

    label: Array
    pixels: Array
    start: Array  #: (parts, axes): of the bounding box
    stop: Array
    #: Sums of the pixels' coordinates and of their products, counted from `start`. They are whole
    #: numbers, and so exact however the object was cut into parts.
    first: Array
    second: Array
    perimeter: Array
    intensities: Intensities

    def by_label(self) -> "Sums":
        order = np.argsort(self.label, kind="stable")
        label, pixels, start, stop, first, second, perimeter = (part[order] for part in self[:-1])
        starts = np.flatnonzero(np.append(True, label[1:] != label[:-1])[: len(label)])
        corner = np.minimum.reduceat(start, starts)
        shift = np.float64(1) * (start - corner.repeat(np.diff(starts, append=len(label)), axis=0))
        moved = first + pixels[:, None] * shift
        second = second + shift[:, :, None] * moved[:, None] + first[:, :, None] * shift[:, None]
        return Sums(
            label[starts],
            np.add.reduceat(pixels, starts),
            corner,
            np.maximum.reduceat(stop, starts),
            np.add.reduceat(moved, starts),
            np.add.reduceat(second, starts),
            np.add.reduceat(perimeter, starts),
            Intensities(*(part[order] for part in self.intensities)).pooled(starts),
        )


def joined(parts: list[Sums]) -> Sums:
    *columns, lights = zip(*parts, strict=True)
    intensities = Intensities._make(map(np.concatenate, zip(*lights, strict=True)))
    return Sums._make([*map(np.concatenate, columns), intensities]).by_label()


def sums_in(given: Labelled, box: Box) -> Sums:
    """What one window holds of each object."""
    axes = len(box)
    outer = grow(box, 2 * (axes == 2), given.shape)
    around = given.read_labels(outer)
    labels = around[within(box, outer)]
    inside = labels > 0
    begins = inside.copy()
    begins[..., 1:] &= labels[..., 1:] != labels[..., :-1]
    starts = np.flatnonzero(begins[inside])
    pixels = np.diff(starts, append=np.count_nonzero(inside))
    places = np.unravel_index(np.flatnonzero(begins), labels.shape)
    start = np.transpose(places) + [span.start for span in box]
    stop = start + 1
    stop[:, -1] += pixels - 1
    first, second = np.zeros((len(starts), axes)), np.zeros((len(starts), axes, axes))
    first[:, -1] = pixels * (pixels - 1) / 2
    second[:, -1, -1] = first[:, -1] * (2 * pixels - 1) / 3
    perimeter = np.zeros(len(starts))
    if axes == 2:
        outline = _outline(around, given.spacing)[within(box, outer)]
        perimeter = np.add.reduceat(outline[inside], starts)
    values = np.empty((pixels.sum(), 0)) if given.image is None else given.read_image(box)[inside]
    intensities = Intensities.of(values).pooled(starts)
    label = labels[places].astype(np.int64)
    return Sums(label, pixels, start, stop, first, second, perimeter, intensities).by_label()


def _outline(labels: Array, spacing: Floats) -> Array:
    """The length of its object's outline that each pixel stands for."""
    padded = np.pad(labels, 1)
    is_interior = (labels == padded[:-2, 1:-1]) & (labels == padded[2:, 1:-1])
    is_interior &= (labels == padded[1:-1, :-2]) & (labels == padded[1:-1, 2:])
    padded[1:-1, 1:-1] *= ~is_interior
    at = np.flatnonzero(padded > 0)
    offsets = _STEPS @ (padded.shape[1], 1)
    is_linked = padded.take(at + offsets[:, None]) == padded.take(at)
    # With oblong pixels, a piece of outline is stretched as its links to its neighbours are.
    plain, stretched = (np.linalg.norm(_STEPS * s, axis=1) @ is_linked for s in (1, spacing))
    lengths = np.zeros(padded.shape)
    pieces = _OUTLINE[is_linked[:4].sum(axis=0), is_linked[4:].sum(axis=0)]
    lengths.put(at, pieces * stretched / np.maximum(plain, 1))
    return lengths[1:-1, 1:-1]

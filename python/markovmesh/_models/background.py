"""A rough background: glow, stains and shadows, which no polynomial follows.

It is a grey opening of the image, or under dark objects a closing, and so leaves out whatever is
narrower than its window. It is found on block means, and taken from the sites before the
emissions see them. All of this is part of the model format.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from .. import _native
from .._base import checks
from .._base.types import Array, Floats, Shape, Sites
from .._features.scaling import Scaling
from .._input.image import Image, Pixels
from .._tiling.overview import reduce_blocks

#: The side of the blocks. It doubles until they hold no more than `_MAX_VALUES`.
_CELL, _MAX_VALUES = 4, 1 << 22


@dataclass(frozen=True)
class CoarseImage:
    """Values in working units, one for each block of pixels."""

    cells: Sites
    side: int

    @classmethod
    def of(cls, image: Image, scaling: Scaling) -> Self:
        """The image's block means, which it remembers."""
        side = _CELL
        while math.prod(-(-n // side) for n in image.shape) * len(scaling.floor) > _MAX_VALUES:
            side *= 2
        block = tuple(min(side, n) for n in image.shape)
        reduce = partial(_block_means, scaling, block)
        parts = (scaling.offset, scaling.unit, scaling.basis)
        key = ("block means", *(part.tobytes() for part in parts if part is not None))
        return cls(image.remember(key, lambda: reduce_blocks(image, block, reduce)), side)

    def background(self, radius: int, is_bright: bool) -> Self:
        """The smoothed opening or closing by a square of this radius in pixels."""
        reach = max(radius // self.side, 1)
        first, second = (np.fmax, np.fmin) if is_bright else (np.fmin, np.fmax)
        cells = _filter(_filter(self.cells, reach, first), reach, second)
        return replace(self, cells=_mean_filter(cells, reach // 2))

    def filled(self) -> Self:
        """With a value in each empty block beside a full one, so that `at` reaches every site."""
        if not (is_empty := np.isnan(self.cells)).any():
            return self
        return replace(self, cells=np.where(is_empty, _mean_filter(self.cells, 1), self.cells))

    def at(self, places: Sequence[Array]) -> Sites:
        """The values at every combination of these pixel coordinates."""
        return _native.interpolate(self.cells, [(at + 0.5) / self.side - 0.5 for at in places])


def _block_means(scaling: Scaling, block: Shape, pixels: Pixels) -> Sites:
    return _native.block_means(scaling.apply([pixels]), block)[0]


def _mean_filter(cells: Sites, reach: int) -> Sites:
    """The mean of the cells within `reach` that are present, or 0."""
    known = (~np.isnan(cells)).astype(np.float32)
    sums, counts = (_filter(part, reach, np.add) for part in (np.nan_to_num(cells), known))
    return np.asarray(sums / np.maximum(counts, 1))


def _filter(cells: Sites, reach: int, combine: np.ufunc) -> Sites:
    """Combine all cells within `reach`. Each pass of three taps nearly triples the window."""
    for axis in range(3):
        last, done = cells.shape[axis] - 1, 0
        while done < min(reach, last):
            step, places = min(2 * done + 1, reach - done), np.arange(last + 1)
            before, after = (cells.take(places + at, axis, mode="clip") for at in (-step, step))
            cells, done = (
                combine(combine(before, after, out=before), cells, out=before),
                done + step,
            )
    return cells


@dataclass(frozen=True)
class RoughBackground:
    radius: int  #: in pixels
    is_bright: bool
    #: (channels,): its mean in training, which is added back so that the states keep their levels.
    level: Floats
    #: (images, depth, rows, cols): small pictures of it, averaged over the user's channels
    thumbnails: Array
    #: (images, 3): the shapes of those training images
    grids: Array

    def check(self, channels: int) -> None:
        checks.whole_number("its background's radius", self.radius, 1, 1 << 16)
        shapes = self.level.shape, self.thumbnails.ndim, self.grids.shape
        if shapes != ((channels,), 4, (len(self.thumbnails), 3)):
            raise ValueError("the parts of its background do not agree")

    def of(self, image: Image, scaling: Scaling) -> CoarseImage:
        """What to take from this image's sites."""

        def estimate() -> CoarseImage:
            found = CoarseImage.of(image, scaling).background(self.radius, self.is_bright)
            return replace(found, cells=found.cells - self.level.astype(np.float32))

        return image.remember(
            ("background", self.radius, self.is_bright, self.level.tobytes()), estimate
        )

    def pictures(self) -> list[Sites]:
        """The thumbnails at the size of their images."""
        return [
            _native.interpolate(
                np.ascontiguousarray(small[..., None], np.float32),
                [np.linspace(0, n - 1, full) for n, full in zip(small.shape, grid, strict=True)],
            )[..., 0]
            for small, grid in zip(self.thumbnails, self.grids.tolist(), strict=True)
        ]

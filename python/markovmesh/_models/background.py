"""A rough background: glow, stains and shadows, which no polynomial follows.

It is a grey opening of the image, or under dark objects a closing, and so leaves out whatever is
narrower than its window. It is found on block means, and taken from the sites before the
emissions see them. Dark objects absorb a share of the light, so where a bright background is dim
their contrast is raised as well. All of this is part of the model format.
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
#: A shadow's contrast is raised by at most this factor.
_MAX_GAIN = 4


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

    def backgrounds(self, openings: Sequence[tuple[int, bool]]) -> list[Self]:
        """Smoothed openings by squares of these radii in pixels; closings, where true is given."""
        reaches = [(max(radius // self.side, 1), is_bright) for radius, is_bright in openings]
        return [replace(self, cells=it) for it in _native.smoothed_openings(self.cells, reaches)]

    def filled(self) -> Self:
        """With a value in each empty block beside a full one, so that `at` reaches every site."""
        if not (is_empty := np.isnan(self.cells)).any():
            return self
        return replace(
            self, cells=np.where(is_empty, _native.local_mean(self.cells, 1), self.cells)
        )

    def at(self, places: Sequence[Array]) -> Sites:
        """The values at every combination of these pixel coordinates."""
        return _native.interpolate(self.cells, [(at + 0.5) / self.side - 0.5 for at in places])


def _block_means(scaling: Scaling, block: Shape, pixels: Pixels) -> Sites:
    return _native.block_means(scaling.apply([pixels]), block)[0]


def shadow_gain(background: Sites, light: Floats) -> Sites:
    """(..., 1): the factor on the contrast under a background. `light` is black, and its mean."""
    black, usual = light.tolist()
    lit = np.einsum("...c->...", background)[..., None] / background.shape[-1] - black
    return np.asarray((usual - black) / np.maximum(lit, (usual - black) / _MAX_GAIN))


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
    #: For `shadow_gain`, if the background is bright.
    light: Floats | None = None

    def check(self, channels: int) -> None:
        checks.whole_number("its background's radius", self.radius, 1, 1 << 16)
        shapes = self.level.shape, self.thumbnails.ndim, self.grids.shape
        if shapes != ((channels,), 4, (len(self.thumbnails), 3)):
            raise ValueError("the parts of its background do not agree")
        if self.light is not None:
            checks.single_precision("its background's light", self.light)
            if self.light.shape != (2,) or not self.light[0] < self.light[1]:
                raise ValueError(f"its background's light is {self.light}")

    def of(self, image: Image, scaling: Scaling) -> tuple[CoarseImage | None, CoarseImage]:
        """What to multiply this image's sites by, if anything, and what then to take from them."""

        def estimate() -> tuple[CoarseImage | None, CoarseImage]:
            (found,) = CoarseImage.of(image, scaling).backgrounds([(self.radius, self.is_bright)])
            level = self.level.astype(np.float32)
            if self.light is None:
                return None, replace(found, cells=found.cells - level)
            gain = shadow_gain(found.cells, self.light)
            return replace(found, cells=gain), replace(found, cells=gain * found.cells - level)

        parts = (part.tobytes() for part in (self.level, self.light) if part is not None)
        return image.remember(("background", self.radius, self.is_bright, *parts), estimate)

    def pictures(self) -> list[Sites]:
        """The thumbnails at the size of their images."""
        return [
            _native.interpolate(
                np.ascontiguousarray(small[..., None], np.float32),
                [np.linspace(0, n - 1, full) for n, full in zip(small.shape, grid, strict=True)],
            )[..., 0]
            for small, grid in zip(self.thumbnails, self.grids.tolist(), strict=True)
        ]

"""Cuts out the patches that training looks at: a few tens of thousands of sites fix a model."""

import math
from dataclasses import dataclass

import numpy as np

from .._base.boxes import around, boxes, extents, grow, in_pixels, outside, whole, within
from .._base.types import Array, Box, Shape
from .._input.image import Image, Pixels
from .._tiling.grid import chunk_shape
from .._tiling.sampling import choose_patches
from .base import Features

_VALUES_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class Patch:
    features: Pixels
    pixels: Pixels  #: the image itself, at one pixel for each site
    box: Box  #: in sites
    grid: Shape  #: the whole image's sites

    def crop(self, inner: Box) -> "Patch":
        box = outside(inner, self.box)
        return Patch(self.features.crop(inner), self.pixels.crop(inner), box, self.grid)


def take_patches(
    original: Image,
    features: Features,
    sites: int | None,
    seed: int,
    patch_sites: int | None = None,
) -> list[Patch]:
    """The features and pixels in the boxes that `choose_patches` gives."""
    image = features.prepare(original)
    grid = features.site_shape(image.shape)
    cores = choose_patches(image, features, sites, seed, patch_sites)
    if not cores:
        return []
    if features.is_pixels:
        parts = image.read_each(cores)
        return [Patch(part, part, core, grid) for part, core in zip(parts, cores, strict=True)]
    per_site = math.prod(features.block) * image.channels
    if sum(math.prod(extents(core)) for core in cores) * per_site <= _VALUES_AT_ONCE:
        return _described(original, image, features, cores)
    # With large blocks, even one patch may hold too many pixels to be in memory at once.
    patches = []
    for core in cores:
        spots = boxes(extents(core), chunk_shape(extents(core), per_site, (1, 1, 1)))
        pieces = [_described(original, image, features, [outside(at, core)])[0] for at in spots]
        described = _joined([piece.features for piece in pieces], spots)
        patches.append(Patch(described, _joined([p.pixels for p in pieces], spots), core, grid))
    return patches


def _joined(parts: list[Pixels], places: list[Box]) -> Pixels:
    shape, first = extents(around(places)), parts[0].values
    # A part with gaps in single channels is in floats.
    dtype = np.result_type(*{part.values.dtype for part in parts})
    values, valid = np.empty(shape + first.shape[3:], dtype), np.ones(shape, bool)
    for part, place in zip(parts, places, strict=True):
        values[place], valid[place] = part.values, True if part.valid is None else part.valid
    return Pixels(values, None if valid.all() else valid)


def _described(original: Image, image: Image, features: Features, cores: list[Box]) -> list[Patch]:
    """The patches at `cores`. `image` is what `features.prepare` made of the original."""
    grid = features.site_shape(image.shape)
    windows = [grow(core, features.halo, grid) for core in cores]
    if sum(math.prod(extents(window)) for window in windows) >= math.prod(grid):
        windows = [whole(grid)] * len(cores)
        computed = features.compute([image.read()]) * len(cores)
    else:
        computed = features.compute(
            image.read_each([in_pixels(c, features.block, image.shape) for c in windows])
        )
    centres = _centres(original, cores, grid)
    return [
        Patch(part.crop(within(core, window)).copy(), pixels, core, grid)
        for part, pixels, core, window in zip(computed, centres, cores, windows, strict=True)
    ]


def _centres(image: Image, cores: list[Box], grid: Shape) -> list[Pixels]:
    """For each box of sites, the pixel at the centre of each site."""

    def along(span: slice, pixels: int, sites: int) -> Array:
        return np.asarray((2 * np.arange(span.start, span.stop) + 1) * pixels // (2 * sites))

    centres = [list(map(along, core, image.shape, grid)) for core in cores]
    parts = image.read_each(
        [tuple(slice(int(at[0]), int(at[-1]) + 1) for at in axes) for axes in centres]
    )
    return [
        part.crop(np.ix_(*(at - at[0] for at in axes)))
        for part, axes in zip(parts, centres, strict=True)
    ]

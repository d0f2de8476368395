"""Cuts out the patches that training looks at: a few tens of thousands of sites fix a model."""

import math
from dataclasses import dataclass

import numpy as np

from ._boxes import around, boxes, extents, grow, in_pixels, outside, whole, within
from ._features import Features
from ._files import check_size
from ._image import Image, Pixels
from ._slabs import slab_shape
from ._survey import choose_tiles
from ._types import Array, Box, Shape

_PATCH_SITES = 576
#: The sample on which the trees are trained.
SAMPLE_SITES = 64 * _PATCH_SITES
_VALUES_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class Patch:
    features: Pixels
    pixels: Pixels  #: the image itself, at one pixel for each site
    box: Box  #: in sites
    grid: Shape  #: the whole image's sites


def _patch_shape(grid: Shape, sites: int) -> Shape:
    """As near a square or cube as the grid allows, and dividing it evenly."""
    sides = [1, 1, 1]
    sites *= 2 if grid[0] > 1 else 1
    for rank, axis in enumerate(sorted(range(3), key=grid.__getitem__)):
        wanted = (sites / math.prod(sides)) ** (1 / (3 - rank))
        sides[axis] = -(-grid[axis] // max(1, round(grid[axis] / wanted)))
    return tuple(sides)


def take_patches(
    original: Image,
    features: Features,
    sites: int | None,
    seed: int,
    patch_sites: int | None = None,
) -> list[Patch]:
    """Patches that hold about `sites` sites, or with None the whole image as one.

    `patch_sites` asks for patches of another size, and for none if the whole image fits.
    """
    image = features.prepare(original)
    grid = features.site_shape(image.shape)
    if sites is None or (patch_sites and math.prod(grid) <= sites):
        size = grid
    else:
        # Trees take eight patches at a time, so a small image is better cut into sixteen.
        least = 32 if math.prod(grid) == max(grid) else 256
        usual = min(_PATCH_SITES, max(math.prod(grid) // 16, least))
        usual = usual if features == Features() else _PATCH_SITES
        size = _patch_shape(grid, min(patch_sites or usual, max(sites // 4, _PATCH_SITES)))
    if sites is None or sites >= math.prod(grid):
        check_size(image.user_shape, image.channels * image.dtype.itemsize, "set max_sites")
    tile = tuple(a * b for a, b in zip(size, features.block, strict=True))
    wanted = max(1, round((sites or 1) / math.prod(size)))
    places = image.remember(
        ("tiles", tile, wanted, seed), lambda: choose_tiles(image, tile, wanted, seed)
    )
    starts, stops = (places * size).tolist(), np.minimum((places + 1) * size, grid).tolist()
    cores = [tuple(map(slice, start, stop)) for start, stop in zip(starts, stops, strict=True)]
    if not cores:
        return []
    if features == Features():
        parts = image.read_each(cores)
        return [Patch(part, part, core, grid) for part, core in zip(parts, cores, strict=True)]
    per_site = math.prod(features.block) * image.channels
    if sum(math.prod(extents(core)) for core in cores) * per_site <= _VALUES_AT_ONCE:
        return _described(original, image, features, cores)
    # With large blocks, even one patch may hold too many pixels to be in memory at once.
    patches = []
    for core in cores:
        spots = boxes(extents(core), slab_shape(extents(core), per_site, (1, 1, 1)))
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
    contexts = [grow(core, features.reach, grid) for core in cores]
    if sum(math.prod(extents(context)) for context in contexts) >= math.prod(grid):
        contexts = [whole(grid)] * len(cores)
        computed = features.compute([image.read()]) * len(cores)
    else:
        computed = features.compute(
            image.read_each([in_pixels(c, features.block, image.shape) for c in contexts])
        )
    centres = _centres(original, cores, grid)
    return [
        Patch(part.crop(within(core, context)).copy(), pixels, core, grid)
        for part, pixels, core, context in zip(computed, centres, cores, contexts, strict=True)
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

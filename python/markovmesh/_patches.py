"""Picks the patches that training looks at.

A few tens of thousands of sites fix the parameters. Most patches are spread evenly; the rest are
the tiles least like those, so that a small, distinct object is not missed.
"""

import math
from dataclasses import dataclass

import numpy as np

from . import _native
from ._features import Features
from ._image import Image, Pixels
from ._slabs import boxes, extents, grow, in_pixels, slab_shape, within
from ._types import Array, Box, Floats, Shape

_PATCH_SITES = 576
#: The share of patches that are chosen for being unusual.
_UNUSUAL = 1 / 8
#: More than this many would only pull the estimates towards the extremes.
_MOST_UNUSUAL = 8
#: Steps of an additive sequence that covers a grid evenly.
_STEPS = (0.8191725134, 0.7548776662, 0.5698402910)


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


def _survey(image: Image, tile: Shape) -> tuple[Array, Floats]:
    """For each tile in raster order, its valid pixels and its range in each channel."""
    grid = tuple(-(-n // side) for n, side in zip(image.shape, tile, strict=True))
    counts = np.empty(grid)
    ranges = np.empty((*grid, 2 * image.channels))
    for box in boxes(image.shape, slab_shape(image.shape, image.channels, tile)):
        tiles = tuple(
            slice(s.start // side, -(-s.stop // side)) for s, side in zip(box, tile, strict=True)
        )
        part_counts, part_ranges = _native.survey(image.read(box), tile)
        counts[tiles] = part_counts.reshape(extents(tiles))
        ranges[tiles] = part_ranges.reshape(*extents(tiles), -1)
    return counts, ranges.reshape(counts.size, -1)


def _choose(counts: Array, ranges: Floats, wanted: int, seed: int) -> Array:
    """The numbers of the tiles to train on, which together are as full as `wanted` whole ones."""
    places = np.indices(counts.shape).reshape(3, -1)
    filled = counts.ravel() / max(counts.max(), 1)
    occupied = np.flatnonzero(filled)
    if len(occupied) <= wanted:
        return occupied
    priority = ((places.T * _STEPS).sum(axis=1) + seed % 1009 / 1009) % 1
    order = occupied[np.argsort(priority[occupied] / filled[occupied], kind="stable")]
    unusual = min(int(wanted * _UNUSUAL), _MOST_UNUSUAL)
    # Thinly masked images get more patches, but not without end.
    even = min(int(np.searchsorted(np.cumsum(filled[order]), wanted - unusual)) + 1, 4 * wanted)
    even = min(len(order), max(even, -(-(even + unusual) // 8) * 8 - unusual if unusual else 1))
    return np.sort(order[_add_farthest(ranges[order], even, unusual)])


def _add_farthest(points: Floats, first: int, more: int) -> list[int]:
    """The `first` points, and `more` others that are each the farthest from all before."""
    chosen = list(range(first))
    if not more:
        return chosen
    low, high = np.fmin.reduce(points), np.fmax.reduce(points)
    # Whole numbers make the arithmetic exact, so ties break alike in every dtype.
    points = np.nan_to_num(np.rint((points - low) / np.where(high > low, high - low, 1) * 1024.37))
    norms = np.square(points).sum(axis=1)
    gaps = np.full(len(points), np.inf)
    for part in np.array_split(chosen, 1 + first * len(points) // (1 << 20)):
        if part.size:
            products = np.einsum("ic,jc->ij", points[part], points)
            gaps = np.minimum(gaps, (norms[part, None] + norms - 2 * products).min(axis=0))
    for _ in range(min(more, len(points) - first)):
        gaps[chosen] = -1
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.square(points - points[chosen[-1]]).sum(axis=1))
    return chosen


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
        size = _patch_shape(grid, min(patch_sites or _PATCH_SITES, max(sites // 4, _PATCH_SITES)))
    counts, ranges = _survey(image, tuple(a * b for a, b in zip(size, features.block, strict=True)))
    chosen = _choose(counts, ranges, max(1, round((sites or 1) / math.prod(size))), seed)
    cores = [
        tuple(
            slice(k * side, min(n, (k + 1) * side))
            for k, side, n in zip(at, size, grid, strict=True)
        )
        for at in np.transpose(np.unravel_index(chosen, counts.shape)).tolist()
    ]
    if not cores:
        return []
    if features == Features():
        parts = [_copy(image.read(core)) for core in cores]
        return [Patch(part, part, core, grid) for part, core in zip(parts, cores, strict=True)]
    contexts = [grow(core, features.reach, grid) for core in cores]
    if sum(math.prod(extents(context)) for context in contexts) >= math.prod(grid):
        contexts = [tuple(slice(0, n) for n in grid)] * len(cores)
        computed = features.compute([image.read()]) * len(cores)
    else:
        computed = features.compute(
            [image.read(in_pixels(c, features.block, image.shape)) for c in contexts]
        )
    return [
        Patch(_copy(part.crop(within(core, context))), _centres(original, core, grid), core, grid)
        for part, core, context in zip(computed, cores, contexts, strict=True)
    ]


def _copy(pixels: Pixels) -> Pixels:
    """A patch must not keep its whole image alive."""
    return Pixels(pixels.values.copy(), None if pixels.valid is None else pixels.valid.copy())


def _centres(image: Image, core: Box, grid: Shape) -> Pixels:
    """The pixel at the centre of each site."""
    centres = [
        (2 * np.arange(span.start, span.stop) + 1) * n // (2 * sites)
        for span, n, sites in zip(core, image.shape, grid, strict=True)
    ]
    part = image.read(tuple(slice(int(at[0]), int(at[-1]) + 1) for at in centres))
    places = np.ix_(*(at - at[0] for at in centres))
    return Pixels(part.values[places], None if part.valid is None else part.valid[places])

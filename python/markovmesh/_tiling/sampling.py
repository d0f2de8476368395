"""Looks over a whole image, a chunk at a time, and chooses the tiles to train on.

Most are spread evenly; the rest are the tiles least like those, so that a small, distinct object is
not missed. Lists of tiles are thinned as they are merged, so any image needs the same memory.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._base import progress
from .._base.boxes import boxes, extents, in_blocks
from .._base.types import Array, Box, Floats, Shape
from .._input.image import Image, Pixels, is_dask
from .._input.lazy import delayed, delayed_pixels
from .._io.limits import check_size
from .grid import SiteGrid, chunk_shape

_PATCH_SITES = 576
#: The sample on which the trees are trained.
SAMPLE_SITES = 64 * _PATCH_SITES
#: The share of tiles that are chosen for being unusual.
_UNUSUAL = 1 / 8
#: More than this many would only pull the estimates towards the extremes.
_MAX_UNUSUAL = 8
#: Thinly masked images get more tiles than were wanted, up to this many times as many.
_MAX_GROWTH = 4
#: Steps of an additive sequence that covers a grid evenly.
_STEPS = (0.8191725134, 0.7548776662, 0.5698402910)
#: A list of tiles with more numbers than this is thinned.
_MAX_NUMBERS = 1 << 18
#: How many lists are merged at once.
_FAN_IN = 8


class TileStats(NamedTuple):
    """TileStats that hold some data."""

    places: Array  #: (tiles, 3)
    counts: Floats  #: (tiles,): the valid pixels
    ranges: Floats  #: (tiles, 2 * channels): each channel's lowest and highest level

    def take(self, which: Array) -> "TileStats":
        return TileStats(*(column[which] for column in self))


def choose_tiles(image: Image, tile: Shape, wanted: int, seed: int) -> Array:
    """The places (tiles, 3), in raster order, of tiles that together fill about `wanted` ones."""
    size = chunk_shape(image.shape, image.channels, tile)
    chunks = boxes(image.shape, size)
    if is_dask(image.source):
        parts = zip(delayed_pixels(image, size), chunks, strict=True)
        stats = (delayed(_tile_stats)(pixels, box, tile) for pixels, box in parts)
        merged = _in_groups(delayed(_merge), stats, len(chunks), wanted, seed)
        tiles = merged.compute()
    else:
        stats = (
            _tile_stats(image.read(box), box, tile) for box in progress.each(chunks, "reading")
        )
        tiles = _in_groups(_merge, stats, len(chunks), wanted, seed)
        next(stats, None)  # Reports the end.
    places = tiles.places[_choose(tiles, wanted, seed)]
    return np.asarray(places[np.lexsort(places.T[::-1])])


def _tile_stats(pixels: Pixels, box: Box, tile: Shape) -> TileStats:
    counts, ranges = _native.tile_stats(pixels, tile)
    tiles = in_blocks(box, tile)
    places = np.indices(extents(tiles)).reshape(3, -1).T + [span.start for span in tiles]
    return TileStats(places, counts.astype(float), ranges.reshape(len(counts), -1)).take(counts > 0)


def _in_groups(merge: Callable[..., Any], stats: Any, count: int, wanted: int, seed: int) -> Any:
    """The next `count` stats, merged along a tree that is the same on one machine and on many."""
    if count == 1:
        return next(stats)
    step = math.ceil(count / _FAN_IN)
    sizes = (min(step, count - first) for first in range(0, count, step))
    return merge(wanted, seed, *(_in_groups(merge, stats, n, wanted, seed) for n in sizes))


def _merge(wanted: int, seed: int, *parts: TileStats) -> TileStats:
    """One list; if it is long, only the tiles that could still be chosen."""
    tiles = TileStats(*map(np.concatenate, zip(*parts, strict=True)))
    kept = _MAX_GROWTH * wanted + 2 * _MAX_UNUSUAL
    if tiles.ranges.size <= _MAX_NUMBERS or len(tiles.counts) <= 2 * kept:
        return tiles
    order = _by_priority(tiles, seed)
    unusual = _add_farthest(tiles.ranges[order], wanted, _MAX_UNUSUAL)
    return tiles.take(order[np.union1d(np.arange(kept), unusual)])


def _by_priority(tiles: TileStats, seed: int) -> Array:
    """An order of which any first part is spread evenly, and favours full tiles."""
    priority = ((tiles.places * _STEPS).sum(axis=1) + seed % 1009 / 1009) % 1
    return np.argsort(priority / tiles.counts, kind="stable")


def _choose(tiles: TileStats, wanted: int, seed: int) -> Array:
    if len(tiles.counts) <= wanted:
        return np.arange(len(tiles.counts))
    order = _by_priority(tiles, seed)
    filled = np.cumsum(tiles.counts[order] / tiles.counts.max())
    unusual = min(int(wanted * _UNUSUAL), _MAX_UNUSUAL)
    even = min(int(np.searchsorted(filled, wanted - unusual)) + 1, _MAX_GROWTH * wanted)
    even = min(len(order), max(even, -(-(even + unusual) // 8) * 8 - unusual if unusual else 1))
    return np.asarray(order[_add_farthest(tiles.ranges[order], even, unusual)])


def _add_farthest(points: Floats, first: int, more: int) -> list[int]:
    """The `first` points, and `more` others that are each the farthest from all before."""
    if not more:
        return list(range(first))
    low, high = np.fmin.reduce(points), np.fmax.reduce(points)
    # Whole numbers are the same whatever the image's dtype was, so ties break alike.
    levels = np.rint((points - low) / np.where(high > low, high - low, 1) * 1024.37)
    return [*range(first), *_native.farthest(np.fmax(levels, 0).astype(np.float32), first, more)]


def _patch_shape(grid: Shape, sites: int) -> Shape:
    """As near a square or cube as the grid allows, and dividing it evenly."""
    sides = [1, 1, 1]
    sites *= 2 if grid[0] > 1 else 1
    for rank, axis in enumerate(sorted(range(3), key=grid.__getitem__)):
        wanted = (sites / math.prod(sides)) ** (1 / (3 - rank))
        sides[axis] = -(-grid[axis] // max(1, round(grid[axis] / wanted)))
    return tuple(sides)


def choose_patches(
    image: Image, grid: SiteGrid, sites: int | None, seed: int, patch_sites: int | None = None
) -> list[Box]:
    """Boxes that hold about `sites` sites, or with None the whole image as one.

    `patch_sites` asks for patches of another size, and for none if the whole image fits.
    """
    shape = grid.site_shape(image.shape)
    if sites is None or (patch_sites and math.prod(shape) <= sites):
        size = shape
    else:
        # Trees take eight patches at a time, so a small image is better cut into sixteen.
        least = 32 if math.prod(shape) == max(shape) else 256
        usual = min(_PATCH_SITES, max(math.prod(shape) // 16, least))
        usual = usual if grid.is_pixels else _PATCH_SITES
        size = _patch_shape(shape, min(patch_sites or usual, max(sites // 4, _PATCH_SITES)))
    if sites is None or sites >= math.prod(shape):
        check_size(image.user_shape, image.channels * image.dtype.itemsize, "set max_sites")
    tile = tuple(a * b for a, b in zip(size, grid.block, strict=True))
    wanted = max(1, round((sites or 1) / math.prod(size)))
    places = image.remember(
        ("tiles", tile, wanted, seed), lambda: choose_tiles(image, tile, wanted, seed)
    )
    starts, stops = (places * size).tolist(), np.minimum((places + 1) * size, shape).tolist()
    return [tuple(map(slice, start, stop)) for start, stop in zip(starts, stops, strict=True)]

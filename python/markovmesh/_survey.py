"""Looks over a whole image, a slab at a time, and chooses the tiles to train on.

Most are spread evenly; the rest are the tiles least like those, so that a small, distinct object is
not missed. Lists of tiles are thinned as they are merged, so any image needs the same memory.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import _dask, _native, _progress
from ._boxes import boxes, extents, in_blocks
from ._image import Image, Pixels, is_dask
from ._slabs import slab_shape
from ._types import Array, Box, Floats, Shape

#: The share of tiles that are chosen for being unusual.
_UNUSUAL = 1 / 8
#: More than this many would only pull the estimates towards the extremes.
_MOST_UNUSUAL = 8
#: Thinly masked images get more tiles than were wanted, up to this many times as many.
_MOST_GROWTH = 4
#: Steps of an additive sequence that covers a grid evenly.
_STEPS = (0.8191725134, 0.7548776662, 0.5698402910)
#: A list of tiles with more numbers than this is thinned.
_MOST_NUMBERS = 1 << 18
#: How many lists are merged at once.
_FAN_IN = 8


class Tiles(NamedTuple):
    """Tiles that hold some data."""

    places: Array  #: (tiles, 3)
    counts: Floats  #: (tiles,): the valid pixels
    ranges: Floats  #: (tiles, 2 * channels): each channel's lowest and highest level

    def take(self, which: Array) -> "Tiles":
        return Tiles(*(column[which] for column in self))


def choose_tiles(image: Image, tile: Shape, wanted: int, seed: int) -> Array:
    """The places (tiles, 3), in raster order, of tiles that together fill about `wanted` ones."""
    size = slab_shape(image.shape, image.channels, tile)
    slabs = boxes(image.shape, size)
    if is_dask(image.source):
        parts = zip(_dask.delayed_pixels(image, size), slabs, strict=True)
        surveys = (_dask.delayed(_survey)(pixels, box, tile) for pixels, box in parts)
        merged = _in_groups(_dask.delayed(_merge), surveys, len(slabs), wanted, seed)
        tiles = merged.compute()
    else:
        surveys = (_survey(image.read(box), box, tile) for box in _progress.each(slabs, "reading"))
        tiles = _in_groups(_merge, surveys, len(slabs), wanted, seed)
        next(surveys, None)  # Reports the end.
    places = tiles.places[_choose(tiles, wanted, seed)]
    return np.asarray(places[np.lexsort(places.T[::-1])])


def _survey(pixels: Pixels, box: Box, tile: Shape) -> Tiles:
    counts, ranges = _native.survey(pixels, tile)
    tiles = in_blocks(box, tile)
    places = np.indices(extents(tiles)).reshape(3, -1).T + [span.start for span in tiles]
    return Tiles(places, counts.astype(float), ranges.reshape(len(counts), -1)).take(counts > 0)


def _in_groups(merge: Callable[..., Any], surveys: Any, count: int, wanted: int, seed: int) -> Any:
    """The next `count` surveys, merged along a tree that is the same on one machine and on many."""
    if count == 1:
        return next(surveys)
    step = math.ceil(count / _FAN_IN)
    sizes = (min(step, count - first) for first in range(0, count, step))
    return merge(wanted, seed, *(_in_groups(merge, surveys, n, wanted, seed) for n in sizes))


def _merge(wanted: int, seed: int, *parts: Tiles) -> Tiles:
    """One list; if it is long, only the tiles that could still be chosen."""
    tiles = Tiles(*map(np.concatenate, zip(*parts, strict=True)))
    kept = _MOST_GROWTH * wanted + 2 * _MOST_UNUSUAL
    if tiles.ranges.size <= _MOST_NUMBERS or len(tiles.counts) <= 2 * kept:
        return tiles
    order = _by_priority(tiles, seed)
    unusual = _add_farthest(tiles.ranges[order], wanted, _MOST_UNUSUAL)
    return tiles.take(order[np.union1d(np.arange(kept), unusual)])


def _by_priority(tiles: Tiles, seed: int) -> Array:
    """An order of which any first part is spread evenly, and favours full tiles."""
    priority = ((tiles.places * _STEPS).sum(axis=1) + seed % 1009 / 1009) % 1
    return np.argsort(priority / tiles.counts, kind="stable")


def _choose(tiles: Tiles, wanted: int, seed: int) -> Array:
    if len(tiles.counts) <= wanted:
        return np.arange(len(tiles.counts))
    order = _by_priority(tiles, seed)
    filled = np.cumsum(tiles.counts[order] / tiles.counts.max())
    unusual = min(int(wanted * _UNUSUAL), _MOST_UNUSUAL)
    even = min(int(np.searchsorted(filled, wanted - unusual)) + 1, _MOST_GROWTH * wanted)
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

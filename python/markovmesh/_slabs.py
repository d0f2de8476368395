"""Cuts images into slabs and gathers small ones into batches, so that memory stays bounded."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from . import _progress
from ._boxes import boxes, extents, grow, in_blocks, in_pixels, outside, whole, within
from ._features import Features
from ._image import Image, Pixels
from ._types import Array, Box, Shape

#: The most values that a slab, or a batch, holds at once.
_VALUES = 1 << 24
#: The most pixels of a result that is held in memory.
_MOST_LABELS = 1 << 34

Window = tuple[Shape, Shape]


def slab_shape(shape: Shape, values_per_site: int, multiple: Shape) -> Shape:
    """Halve the longest side until a slab is small enough, keeping whole multiples."""
    counts = [-(-n // side) for n, side in zip(shape, multiple, strict=True)]

    def sides() -> list[int]:
        return [min(n, k * side) for n, k, side in zip(shape, counts, multiple, strict=True)]

    while math.prod(sides()) * values_per_site > _VALUES and max(counts) > 1:
        longest = counts.index(max(counts))
        counts[longest] = -(-counts[longest] // 2)
    return tuple(sides())


def tile_multiple(shape: Shape, features: Features) -> Shape:
    """Slabs of whole multiples of this many sites keep the kernels' tiles on one grid.

    Large blocks give that up, since such slabs would hold too many pixels.
    """
    if shape[0] > 1:
        return (min(32, max(1, 128 // features.block[-1])),) * 3
    return (1, *[min(128, 1024 // features.block[-1])] * 2)


def context_margin(shape: Shape, features: Features) -> int:
    """The sites that are read on each side of a slab: wider than the margins of kernels' tiles."""
    sites, pixels = (8, 16) if shape[0] > 1 else (16, 256)
    return min(sites, max(sites // 4, pixels // features.block[-1])) + features.reach


def check_result_size(shape: Shape, name: str) -> None:
    """Refuse an image whose labels would be too many to hold."""
    if math.prod(shape) > _MOST_LABELS:
        raise ValueError(
            f"{name} has {math.prod(shape):,} pixels, past the limit of {_MOST_LABELS:,} for "
            "labels in memory; pass it as a Dask array, or give the segment command a tiled TIFF"
        )


@dataclass(frozen=True)
class Slab:
    """Part of an image, with the context that it needs. Boxes count sites."""

    index: int  #: the image's place in the list
    image: Image  #: as `Features.prepare` gave it
    core: Box
    context: Box
    pixels: Pixels  #: of the context

    @property
    def window(self) -> Window:
        """The core's start and shape inside the context."""
        return tuple(span.start for span in within(self.core, self.context)), extents(self.core)


def _wanted(image: Image, features: Features) -> Box:
    """The sites that are to be labelled."""
    return in_blocks(image.region or whole(image.shape), features.block)


def _slabs(index: int, image: Image, features: Features, per_site: int) -> Iterator[Slab]:
    shape, wanted = features.site_shape(image.shape), _wanted(image, features)
    per_site += image.channels * math.prod(features.block)
    size = slab_shape(extents(wanted), per_site, tile_multiple(shape, features))
    for box in _progress.each(boxes(extents(wanted), size), "labelling"):
        core = outside(box, wanted)
        context = grow(core, context_margin(shape, features), shape)
        pixels = image.read(in_pixels(context, features.block, image.shape))
        yield Slab(index, image, core, context, pixels)


def map_slabs(
    images: Iterable[Image],
    features: Features,
    compute: Callable[[list[Slab]], list[Array]],
    *,
    missing: float | None,
    values_per_site: int = 1,
) -> list[Array]:
    """Apply `compute` to batches of slabs, and put together one array of pixels for each image.

    `compute` returns an array (depth, rows, cols, ...) for each slab's core, with an entry for
    each site or for each pixel. Pixels with no data are then set to `missing`, unless it is None.
    Of an image with a `region`, only that is returned.
    """
    results: dict[int, Array] = {}
    originals: list[tuple[int, Box, Box, Array | None]] = []
    batch: list[Slab] = []
    size = 0

    def flush() -> None:
        for slab, values in zip(batch, compute(batch) if batch else [], strict=True):
            shape = slab.image.shape
            box = in_pixels(slab.core, features.block, shape)
            values = features.expand(values, extents(box))
            if missing is not None:
                inner = within(box, in_pixels(slab.context, features.block, shape))
                if (present := slab.pixels.crop(inner).present()) is not None:
                    values[~present] = missing
            covered = in_pixels(_wanted(slab.image, features), features.block, shape)
            if box == covered:
                results[slab.index] = values
                continue
            if slab.index not in results:
                results[slab.index] = np.empty(extents(covered) + values.shape[3:], values.dtype)
            results[slab.index][within(box, covered)] = values
        batch.clear()

    for index, image in enumerate(images):
        region = image.region or whole(image.shape)
        check_result_size(extents(region), image.name)
        prepared = features.prepare(image)
        if prepared is image:
            covered = in_pixels(_wanted(image, features), features.block, image.shape)
            originals.append((len(image.user_shape), covered, region, None))
        else:
            present = image.read().present()
            originals.append((len(image.user_shape), whole(image.shape), region, present))
        for slab in _slabs(index, prepared, features, values_per_site):
            batch.append(slab)
            size += slab.pixels.values.size + math.prod(extents(slab.core)) * values_per_site
            if size > _VALUES // 4:
                flush()
                size = 0
    flush()
    for index, (axes, covered, region, present) in enumerate(originals):
        values = features.expand(results[index], extents(covered))
        if missing is not None and present is not None:
            values[~present] = missing
        results[index] = values[within(region, covered)][(0,) * (3 - axes)]
    return [results[index] for index in range(len(originals))]

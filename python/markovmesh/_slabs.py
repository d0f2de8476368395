"""Cuts images into slabs and gathers small ones into batches, so that memory stays bounded."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from . import _progress
from ._features import Features
from ._image import Image, Pixels
from ._types import Array, Box, Shape

#: The most values that a slab, or a batch, holds at once.
_VALUES = 1 << 24
#: Sites read around a slab; the kernels' tiles have narrower margins than this.
_MARGIN = 16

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


def boxes(shape: Shape, size: Shape) -> list[Box]:
    """Boxes of `size` that cover `shape`, in raster order."""
    spans = [
        [slice(at, min(at + side, n)) for at in range(0, n, side)]
        for n, side in zip(shape, size, strict=True)
    ]
    return list(itertools.product(*spans))


def grow(box: Box, margin: int, shape: Shape) -> Box:
    return tuple(
        slice(max(0, span.start - margin), min(n, span.stop + margin))
        for span, n in zip(box, shape, strict=True)
    )


def within(box: Box, outer: Box) -> Box:
    """`box`, counted from the start of `outer`."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )


def in_pixels(box: Box, block: Shape, shape: Shape) -> Box:
    return tuple(
        slice(span.start * side, min(n, span.stop * side))
        for span, side, n in zip(box, block, shape, strict=True)
    )


def extents(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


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


def _slabs(index: int, image: Image, features: Features, per_site: int) -> Iterator[Slab]:
    shape = features.site_shape(image.shape)
    per_site += image.channels * math.prod(features.block)
    # The kernels' tiles then fall on one grid, whichever slab they are in.
    multiple = (32, 32, 32) if shape[0] > 1 else (1, 128, 128)
    cores = boxes(shape, slab_shape(shape, per_site, multiple))
    for done, core in enumerate(cores):
        if len(cores) > 1:
            _progress.report("labelling", done, len(cores))
        context = grow(core, (_MARGIN // 2 if shape[0] > 1 else _MARGIN) + features.reach, shape)
        pixels = image.read(in_pixels(context, features.block, image.shape))
        yield Slab(index, image, core, context, pixels)
    if len(cores) > 1:
        _progress.report("labelling", len(cores), len(cores))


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
    """
    results: dict[int, Array] = {}
    originals: list[tuple[Shape, Array | None]] = []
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
            if extents(box) == shape:
                results[slab.index] = values
                continue
            if slab.index not in results:
                results[slab.index] = np.empty(shape + values.shape[3:], values.dtype)
            results[slab.index][box] = values
        batch.clear()

    for index, image in enumerate(images):
        prepared = features.prepare(image)
        originals.append((image.user_shape, None if prepared is image else image.read().present()))
        for slab in _slabs(index, prepared, features, values_per_site):
            batch.append(slab)
            size += slab.pixels.values.size + math.prod(extents(slab.core)) * values_per_site
            if size > _VALUES // 4:
                flush()
                size = 0
    flush()
    for index, (shape, present) in enumerate(originals):
        values = features.expand(results[index], (1, *shape)[-3:])
        if missing is not None and present is not None:
            values[~present] = missing
        results[index] = values.reshape(shape + values.shape[3:])
    return [results[index] for index in range(len(originals))]

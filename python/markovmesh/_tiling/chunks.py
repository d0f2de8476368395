"""Cuts images into chunks and gathers small ones into batches, so that memory stays bounded."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from .._base import progress
from .._base.boxes import boxes, extents, grow, in_blocks, in_pixels, outside, whole, within
from .._base.types import Array, Box, Shape, Window
from .._input.image import Image, Pixels
from .grid import SiteGrid, chunk_shape, halo_sites, is_full_batch, tile_multiple

#: The most pixels of a result that is held in memory.
_MAX_LABELS = 1 << 34


def check_result_size(shape: Shape, name: str) -> None:
    """Refuse an image whose labels would be too many to hold."""
    if math.prod(shape) > _MAX_LABELS:
        raise ValueError(
            f"{name} has {math.prod(shape):,} pixels, past the limit of {_MAX_LABELS:,} for "
            "labels in memory; pass it as a Dask array, or give the segment command a tiled TIFF"
        )


@dataclass(frozen=True)
class Chunk:
    """Part of an image, with the halo that it needs. Boxes count sites."""

    index: int  #: the image's place in the list
    image: Image  #: as `SiteGrid.prepare` gave it
    core: Box
    window: Box  #: the core with its halo
    pixels: Pixels  #: of the window

    @property
    def core_in_window(self) -> Window:
        """The core's start and shape inside the window."""
        return tuple(span.start for span in within(self.core, self.window)), extents(self.core)


def _wanted(image: Image, grid: SiteGrid) -> Box:
    """The sites that are to be labelled."""
    return in_blocks(image.region or whole(image.shape), grid.block)


def _chunks(index: int, image: Image, grid: SiteGrid, per_site: int) -> Iterator[Chunk]:
    shape, wanted = grid.site_shape(image.shape), _wanted(image, grid)
    per_site += image.channels * math.prod(grid.block)
    size = chunk_shape(extents(wanted), per_site, tile_multiple(shape, grid))
    for box in progress.each(boxes(extents(wanted), size), "labelling"):
        core = outside(box, wanted)
        window = grow(core, halo_sites(shape, grid), shape)
        pixels = image.read(in_pixels(window, grid.block, image.shape))
        yield Chunk(index, image, core, window, pixels)


def map_chunks(
    images: Iterable[Image],
    grid: SiteGrid,
    compute: Callable[[list[Chunk]], list[Array]],
    *,
    missing: float | None,
    values_per_site: int = 1,
) -> list[Array]:
    """Apply `compute` to batches of chunks, and put together one array of pixels for each image.

    `compute` returns an array (depth, rows, cols, ...) for each chunk's core, with an entry for
    each site or for each pixel. Pixels with no data are then set to `missing`, unless it is None.
    Of an image with a `region`, only that is returned.
    """
    results: dict[int, Array] = {}
    originals: list[tuple[int, Box, Box, Array | None]] = []
    batch: list[Chunk] = []
    size = 0

    def flush() -> None:
        for chunk, values in zip(batch, compute(batch) if batch else [], strict=True):
            shape = chunk.image.shape
            box = in_pixels(chunk.core, grid.block, shape)
            values = grid.expand(values, extents(box))
            if missing is not None:
                inner = within(box, in_pixels(chunk.window, grid.block, shape))
                if (present := chunk.pixels.crop(inner).present()) is not None:
                    values[~present] = missing
            covered = in_pixels(_wanted(chunk.image, grid), grid.block, shape)
            if box == covered:
                results[chunk.index] = values
                continue
            if chunk.index not in results:
                results[chunk.index] = np.empty(extents(covered) + values.shape[3:], values.dtype)
            results[chunk.index][within(box, covered)] = values
        batch.clear()

    for index, image in enumerate(images):
        region = image.region or whole(image.shape)
        check_result_size(extents(region), image.name)
        prepared = grid.prepare(image)
        if prepared is image:
            covered = in_pixels(_wanted(image, grid), grid.block, image.shape)
            originals.append((len(image.user_shape), covered, region, None))
        else:
            present = image.read().present()
            originals.append((len(image.user_shape), whole(image.shape), region, present))
        for chunk in _chunks(index, prepared, grid, values_per_site):
            batch.append(chunk)
            size += chunk.pixels.values.size + math.prod(extents(chunk.core)) * values_per_site
            if is_full_batch(size):
                flush()
                size = 0
    flush()
    for index, (axes, covered, region, present) in enumerate(originals):
        values = grid.expand(results[index], extents(covered))
        if missing is not None and present is not None:
            values[~present] = missing
        results[index] = values[within(region, covered)][(0,) * (3 - axes)]
    return [results[index] for index in range(len(originals))]

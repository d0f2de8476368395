"""Cuts images into chunks and gathers small ones into batches, so that memory stays bounded."""

import itertools
import math
from collections import deque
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
    grid: SiteGrid
    core: Box
    window: Box  #: the core with its halo
    pixels: Pixels  #: of the window

    @property
    def core_in_window(self) -> Window:
        """The core's start and shape inside the window."""
        return tuple(span.start for span in within(self.core, self.window)), extents(self.core)

    @property
    def padded_core(self) -> Box:
        """The core and the sites next to it, which upsampling reads."""
        return self.grown(1)

    def grown(self, sites: int) -> Box:
        """The core and as much of a margin as the window has."""
        inner = within(self.core, self.window)
        return outside(grow(inner, sites, extents(self.window)), self.window)

    def pixels_of(self, box: Box, outer: Box | None = None) -> Box:
        """The pixels of a box of sites, counted from the start of `outer` or else of the image."""
        pixels = in_pixels(box, self.grid.block, self.image.shape)
        return pixels if outer is None else within(pixels, self.pixels_of(outer))


def _wanted(image: Image, grid: SiteGrid) -> Box:
    """The sites that are to be labelled."""
    return in_blocks(image.region or whole(image.shape), grid.block)


def cores_of(image: Image, grid: SiteGrid, values_per_site: int) -> list[Box]:
    """The cores of an image's chunks, for work that holds this many values for each site."""
    shape, wanted = grid.site_shape(image.shape), _wanted(image, grid)
    values_per_site += image.channels * math.prod(grid.block)
    size = chunk_shape(extents(wanted), values_per_site, tile_multiple(shape, grid))
    return [outside(box, wanted) for box in boxes(extents(wanted), size)]


def read_chunk(image: Image, grid: SiteGrid, core: Box, halo: int, index: int = 0) -> Chunk:
    window = grow(core, halo, grid.site_shape(image.shape))
    pixels = image.read(in_pixels(window, grid.block, image.shape))
    return Chunk(index, image, grid, core, window, pixels)


def batches(chunks: Iterable[Chunk], values_per_site: int) -> Iterator[list[Chunk]]:
    """Small chunks together, so that the kernels fill their lanes. Each list is then emptied."""
    batch, size = [], 0
    for chunk in chunks:
        batch.append(chunk)
        size += chunk.pixels.values.size + math.prod(extents(chunk.core)) * values_per_site
        if is_full_batch(size):
            yield batch
            batch.clear()
            size = 0
    if batch:
        yield batch


def stitch(pieces: Iterable[tuple[Box, Array]], covered: Box) -> Array:
    """One array (depth, rows, cols, ...) for the box that the pieces' boxes cover."""
    result = None
    for box, values in pieces:
        if box == covered:
            return values
        if result is None:
            result = np.empty(extents(covered) + values.shape[3:], values.dtype)
        result[within(box, covered)] = values
    assert result is not None
    return result


def map_chunks(
    images: Iterable[Image],
    grid: SiteGrid,
    compute: Callable[[list[Chunk]], list[Array]],
    *,
    missing: float | None,
    values_per_site: int = 1,
    halo: int | None = None,
) -> Iterator[Array]:
    """Apply `compute` to batches of chunks, and yield one array of pixels for each image.

    `compute` returns an array (depth, rows, cols, ...) for each chunk's core, with an entry for
    each site or for each pixel. Pixels with no data are then set to `missing`, unless it is None.
    Of an image with a `region`, only that is returned. `halo` replaces the usual one.
    """
    originals: deque[tuple[int, Box, Box, Box, Array | None]] = deque()

    def chunks() -> Iterator[Chunk]:
        for index, image in enumerate(images):
            region = image.region or whole(image.shape)
            check_result_size(extents(region), image.name)
            prepared = grid.prepare(image)
            stitched = in_pixels(_wanted(prepared, grid), grid.block, prepared.shape)
            covered = stitched if prepared is image else whole(image.shape)
            present = None if prepared is image else image.read().present()
            originals.append((len(image.user_shape), stitched, covered, region, present))
            sites = halo_sites(grid.site_shape(prepared.shape), grid) if halo is None else halo
            for core in progress.each(cores_of(prepared, grid, values_per_site), "labelling"):
                yield read_chunk(prepared, grid, core, sites, index)

    def piece(chunk: Chunk, values: Array) -> tuple[int, Box, Array]:
        box = chunk.pixels_of(chunk.core)
        values = grid.expand(values, extents(box))
        if missing is not None:
            present = chunk.pixels.crop(chunk.pixels_of(chunk.core, chunk.window)).present()
            if present is not None:
                values[~present] = missing
        return chunk.index, box, values

    pieces = (
        piece(chunk, values)
        for batch in batches(chunks(), values_per_site)
        for chunk, values in zip(batch, compute(batch), strict=True)
    )
    for _, own in itertools.groupby(pieces, lambda piece: piece[0]):
        axes, stitched, covered, region, present = originals.popleft()
        values = grid.expand(stitch((piece[1:] for piece in own), stitched), extents(covered))
        if missing is not None and present is not None:
            values[~present] = missing
        yield values[within(region, covered)][(0,) * (3 - axes)]

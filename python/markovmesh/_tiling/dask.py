"""Dask arrays: their chunks are surveyed and labelled where they lie.

A task labels its chunk as a region of the whole image, with the margin that a chunk would have. So
it runs the same code as one machine does, and the kernels' tiles fall on the same grid.
"""

import itertools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.boxes import extents, within
from .._base.types import Array, Box, Shape
from .._input.image import Image
from .._input.lazy import ChunkSizes, import_dask, new_task_name, rechunked, shared_once
from .._io import Windowed, check_size
from .grid import SiteGrid, halo_sites, tile_multiple


@dataclass(frozen=True)
class _Job:
    """What every task needs."""

    work: Callable[[Image], Array]
    name: str
    shape: Shape  #: ([depth,] rows, cols) of the whole image
    has_channel_axis: bool
    memo: dict[Hashable, Any]
    chunks: ChunkSizes
    margins: Shape

    def region(self, place: Shape) -> Box:
        ends = [[0, *itertools.accumulate(sizes)] for sizes in self.chunks]
        return tuple(slice(at[k], at[k + 1]) for at, k in zip(ends, place, strict=False))

    def run(self, region: Box, values: Array, mask: Array | None = None) -> Array:
        """The result (depth, rows, cols, values) for `region`, from the pixels in and around it."""
        axes = len(self.shape)
        starts = (max(0, span.start - m) for span, m in zip(region, self.margins, strict=True))
        window = tuple(slice(at, at + n) for at, n in zip(starts, values.shape, strict=False))
        window = window[-axes:]

        def placed(block: Array, has_channel_axis: bool) -> Windowed:
            channels = block.shape[3:] * has_channel_axis
            block = block.reshape(extents(window) + channels)
            shape = self.shape + channels
            return Windowed(shape, block.dtype, lambda box: block[within(box, window)], shape, axes)

        image = Image(
            placed(values, self.has_channel_axis),
            None if mask is None else placed(mask, False),
            axes if self.has_channel_axis else None,
            self.name,
        )
        image.memo.update(self.memo)
        result = self.work(image.limited_to(region))
        return result.reshape(*extents(region), -1)


def _label_chunk(job: _Job, *blocks: Array, block_id: Shape) -> Array:
    return job.run(job.region(block_id), *blocks)


def _aligned_chunks(image: Image, grid: SiteGrid, margins: Shape) -> ChunkSizes:
    """Chunks about as large as the array's own, made of whole tiles and wider than the margin."""
    own = (1, *image.without_channels(image.source.chunksize))[-3:]
    chunks = []
    for n, side, block, tile, margin in zip(
        image.shape, own, grid.block, tile_multiple(image.shape, grid), margins, strict=True
    ):
        side = -(-max(side, margin) // (tile * block)) * tile * block
        count, rest = divmod(n, side)
        if count and rest < max(margin, 1):
            count, rest = count - 1, side + rest
        chunks.append((side,) * count + (rest,))
    return tuple(chunks)


def map_regions(image: Image, grid: SiteGrid, work: Callable[[Image], Array], like: Array) -> Any:
    """`work(image)` as a lazy array in the image's own chunks. A pixel's result is `like`."""
    if grid.needs_whole_image:
        # The user's function is one of the whole image, so there can only be one task.
        check_size(image.user_shape, image.channels * image.dtype.itemsize, "use named features")
        margins: Shape = (0, 0, 0)
        chunks: ChunkSizes = tuple((n,) for n in image.shape)
    else:
        margins = tuple(halo_sites(image.shape, grid) * side for side in grid.block)
        chunks = _aligned_chunks(image, grid, margins)
    depth = {axis: m if len(chunks[axis]) > 1 else 0 for axis, m in enumerate(margins)}
    overlap = import_dask("dask.array.overlap").overlap
    blocks = [overlap(array, depth, "none") for array in rechunked(image, chunks)]

    axes, has_axis = len(image.user_shape), image.channel_axis is not None
    job = _Job(work, image.name, image.user_shape, has_axis, dict(image.memo), chunks, margins)
    result = import_dask("dask.array").map_blocks(
        _label_chunk,
        shared_once(job),
        *blocks,
        name=new_task_name("markovmesh"),
        chunks=(*chunks, (math.prod(like.shape),)),
        meta=np.empty((0,) * 4, like.dtype),
    )
    result = result[(0,) * (3 - axes) + (...,) + (0,) * (1 - like.ndim)]
    return result.rechunk(image.without_channels(image.source.chunks) + (-1,) * like.ndim)

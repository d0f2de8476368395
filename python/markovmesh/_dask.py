"""Dask arrays: their chunks are surveyed and labelled where they lie.

A task labels its chunk as a region of the whole image, with the margin that a slab would have. So
it runs the same code as one machine does, and the kernels' tiles fall on the same grid.
"""

import itertools
import math
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._boxes import extents, within
from ._extras import import_extra
from ._features import Features, UserFeatures
from ._files import Windowed, check_size
from ._image import Image, Pixels, is_dask
from ._slabs import context_margin, tile_multiple
from ._types import Array, Box, Shape

Chunks = tuple[tuple[int, ...], ...]


def _dask(module: str = "dask") -> Any:
    return import_extra(module, extra="dask", purpose="a Dask array")


def delayed(value: Any) -> Any:
    return _dask().delayed(value)


def compute(*values: Any) -> Any:
    return _dask().compute(*values)


def shared_once(value: Any) -> Any:
    """`value` as a task of its own, so that a worker gets it once for all its other tasks."""
    return _dask().delayed(value, name=_new_name("model"), traverse=False)


def _new_name(prefix: str) -> str:
    return f"{prefix}-{os.urandom(16).hex()}"


def _arrays(image: Image, chunks: Chunks | Shape) -> list[Any]:
    """The values (depth, rows, cols, channels) in these spatial chunks, and any mask likewise."""
    axis, axes = image.channel_axis, len(image.user_shape)
    values = image.source[..., None] if axis is None else np.moveaxis(image.source, axis, -1)
    arrays = [values]
    if (mask := image.mask) is not None:
        if not is_dask(mask):
            # No name, or Dask would hash every value.
            plain = np.empty((0,) * axes, mask.dtype)
            mask = _dask("dask.array").from_array(
                mask, chunks[-axes:], name=False, asarray=False, meta=plain
            )
        arrays.append(mask[..., None])
    return [(array[None] if axes == 2 else array).rechunk((*chunks, -1)) for array in arrays]


def _pixels(values: Array, mask: Array | None = None) -> Pixels:
    return Image(values, None if mask is None else mask[..., 0], 3).read()


def delayed_pixels(image: Image, size: Shape) -> list[Any]:
    """The `Pixels` of each of `boxes(image.shape, size)`, still to be read."""
    blocks = (array.to_delayed().ravel() for array in _arrays(image, size))
    return list(map(delayed(_pixels), *blocks))


@dataclass(frozen=True)
class _Job:
    """What every task needs."""

    work: Callable[[Image], Array]
    name: str
    shape: Shape  #: ([depth,] rows, cols) of the whole image
    has_channel_axis: bool
    memo: dict[Hashable, Any]
    chunks: Chunks
    margins: Shape

    def region(self, place: Shape) -> Box:
        ends = [[0, *itertools.accumulate(sizes)] for sizes in self.chunks]
        return tuple(slice(at[k], at[k + 1]) for at, k in zip(ends, place, strict=False))

    def run(self, region: Box, values: Array, mask: Array | None = None) -> Array:
        """The result (depth, rows, cols, values) for `region`, from the pixels in and around it."""
        axes = len(self.shape)
        starts = (max(0, span.start - m) for span, m in zip(region, self.margins, strict=True))
        context = tuple(slice(at, at + n) for at, n in zip(starts, values.shape, strict=False))
        context = context[-axes:]

        def placed(block: Array, has_channel_axis: bool) -> Windowed:
            channels = block.shape[3:] * has_channel_axis
            block = block.reshape(extents(context) + channels)
            shape = self.shape + channels
            return Windowed(
                shape, block.dtype, lambda box: block[within(box, context)], shape, axes
            )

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


def _aligned_chunks(image: Image, features: Features, margins: Shape) -> Chunks:
    """Chunks about as large as the array's own, made of whole tiles and wider than the margin."""
    own = (1, *image.without_channels(image.source.chunksize))[-3:]
    chunks = []
    for n, side, block, tile, margin in zip(
        image.shape, own, features.block, tile_multiple(image.shape, features), margins, strict=True
    ):
        side = -(-max(side, margin) // (tile * block)) * tile * block
        count, rest = divmod(n, side)
        if count and rest < max(margin, 1):
            count, rest = count - 1, side + rest
        chunks.append((side,) * count + (rest,))
    return tuple(chunks)


def map_regions(
    image: Image, features: Features, work: Callable[[Image], Array], like: Array
) -> Any:
    """`work(image)` as a lazy array in the image's own chunks. A pixel's result is `like`."""
    if isinstance(features, UserFeatures):
        # The user's function is one of the whole image, so there can only be one task.
        check_size(image.user_shape, image.channels * image.dtype.itemsize, "use named features")
        margins: Shape = (0, 0, 0)
        chunks: Chunks = tuple((n,) for n in image.shape)
    else:
        margins = tuple(context_margin(image.shape, features) * side for side in features.block)
        chunks = _aligned_chunks(image, features, margins)
    depth = {axis: m if len(chunks[axis]) > 1 else 0 for axis, m in enumerate(margins)}
    overlap = _dask("dask.array.overlap").overlap
    blocks = [overlap(array, depth, "none") for array in _arrays(image, chunks)]

    axes, has_axis = len(image.user_shape), image.channel_axis is not None
    job = _Job(work, image.name, image.user_shape, has_axis, dict(image.memo), chunks, margins)
    result = _dask("dask.array").map_blocks(
        _label_chunk,
        shared_once(job),
        *blocks,
        name=_new_name("markovmesh"),
        chunks=(*chunks, (math.prod(like.shape),)),
        meta=np.empty((0,) * 4, like.dtype),
    )
    result = result[(0,) * (3 - axes) + (...,) + (0,) * (1 - like.ndim)]
    return result.rechunk(image.without_channels(image.source.chunks) + (-1,) * like.ndim)

"""Reads Dask arrays where their chunks lie."""

import os
from typing import Any

import numpy as np

from .._base.extras import import_extra
from .._base.types import Array, Shape
from .image import Image, Pixels, is_dask

ChunkSizes = tuple[tuple[int, ...], ...]


def import_dask(module: str = "dask") -> Any:
    return import_extra(module, extra="dask", purpose="a Dask array")


def delayed(value: Any) -> Any:
    return import_dask().delayed(value)


def compute(*values: Any) -> Any:
    return import_dask().compute(*values)


def shared_once(value: Any) -> Any:
    """`value` as a task of its own, so that a worker gets it once for all its other tasks."""
    return import_dask().delayed(value, name=new_task_name("model"), traverse=False)


def new_task_name(prefix: str) -> str:
    return f"{prefix}-{os.urandom(16).hex()}"


def rechunked(image: Image, chunks: ChunkSizes | Shape) -> list[Any]:
    """The values (depth, rows, cols, channels) in these spatial chunks, and any mask likewise."""
    axis, axes = image.channel_axis, len(image.user_shape)
    values = image.source[..., None] if axis is None else np.moveaxis(image.source, axis, -1)
    arrays = [values]
    if (mask := image.mask) is not None:
        if not is_dask(mask):
            # No name, or Dask would hash every value.
            plain = np.empty((0,) * axes, mask.dtype)
            mask = import_dask("dask.array").from_array(
                mask, chunks[-axes:], name=False, asarray=False, meta=plain
            )
        arrays.append(mask[..., None])
    return [(array[None] if axes == 2 else array).rechunk((*chunks, -1)) for array in arrays]


def _pixels(values: Array, mask: Array | None = None) -> Pixels:
    return Image(values, None if mask is None else mask[..., 0], 3).read()


def delayed_pixels(image: Image, size: Shape) -> list[Any]:
    """The `Pixels` of each of `boxes(image.shape, size)`, still to be read."""
    blocks = (array.to_delayed().ravel() for array in rechunked(image, size))
    return list(map(delayed(_pixels), *blocks))

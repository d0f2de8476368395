"""The core's per-pixel steps, for arrays of two or three axes.

Values that only a mask's pixels have are listed in raster order.
"""

import numpy as np

from .. import _native
from .._base.types import Array, Floats


def _volume(values: Array) -> Array:
    return np.ascontiguousarray(values).reshape((1, *values.shape)[-3:])


def _sides(spacing: Floats) -> list[float]:
    return [1.0, *spacing.tolist()][-3:]


def components(mask: Array, *, corners: bool = True) -> tuple[Array, Array]:
    """Labels from 1, and their boxes as `[label - 1, start or stop, axis]`."""
    labels, boxes = _native.components(_volume(mask), corners)
    return labels.reshape(mask.shape), boxes.reshape(-1, 2, 3)[..., -mask.ndim :]


def with_all_holes_filled(mask: Array) -> Array:
    return _native.fill_holes(_volume(mask)).reshape(mask.shape)


def distances(mask: Array, spacing: Floats) -> Array:
    """Each pixel's distance to the background, or 1 if there is none."""
    if mask.all():
        return np.ones(mask.size, np.float32)
    return _native.distances(_volume(mask), _sides(spacing))


def blurred(values: Array, sigmas: Floats) -> Array:
    return _native.gaussian_blur(_volume(values), _sides(sigmas)).reshape(values.shape)


def basins(mask: Array, heights: Array, spacing: Floats) -> tuple[Array, Array]:
    """The basin that each pixel climbs to, and the pairs of neighbours in different ones."""
    of_pixel, contacts = _native.basins(_volume(mask), heights, _sides(spacing))
    return of_pixel.astype(np.intp), contacts.astype(np.intp)

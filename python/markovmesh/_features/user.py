"""Features that a function of the user's computes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._base.types import Array
from .._input.image import Image
from .._io.limits import check_size
from .base import Features


@dataclass(frozen=True)
class UserFeatures(Features):
    """The user's function of a whole image, which may return a coarser grid."""

    function: Callable[[Array], Any] = np.asarray

    needs_whole_image: ClassVar[bool] = True

    def prepare(self, image: Image) -> Image:
        check_size(image.user_shape, image.channels * image.dtype.itemsize, "use named features")
        pixels, ndim = image.read(), len(image.user_shape)
        present = pixels.present()
        values = _without_gaps(pixels.values, present)
        values = values.reshape(
            image.user_shape + (image.channels,) * image.layout.has_channel_axis
        )
        sites = np.asanyarray(self.function(values))
        grid = sites.shape[:ndim]
        fits = all(0 < n <= full for n, full in zip(grid, image.user_shape, strict=False))
        if sites.dtype.kind not in "biuf" or sites.ndim not in (ndim, ndim + 1) or not fits:
            raise ValueError(
                f"features returned {sites.dtype} values of shape {sites.shape} for an image of "
                f"{image.user_shape} pixels; return a number or a vector for each pixel or block"
            )
        if present is not None:
            present = present.reshape(image.user_shape)
            for axis, n in enumerate(grid):
                firsts = -(-np.arange(n) * image.user_shape[axis] // n)
                present = np.logical_or.reduceat(present, firsts, axis)
        return Image(sites, present, ndim if sites.ndim > ndim else None, image.name)

    def _site_of_pixel(self, axis: int, pixels: int, sites: int) -> Array:
        return np.arange(pixels) * sites // pixels


def _without_gaps(values: Array, present: Array | None) -> Array:
    """Put the mean in place of missing sites, so that what lay there cannot leak out."""
    if present is None or present.all():
        return values
    known = values[present]
    counts = np.maximum(np.count_nonzero(known == known, axis=0), 1)
    mean = np.nansum(known, axis=0, dtype=np.float64) / counts
    return np.where(present[..., None], values, mean.astype(values.dtype))

"""From sites back to pixels: nearest-neighbour and joint bilateral upsampling."""

from collections.abc import Callable

import numpy as np

from .. import _native
from .._base.types import Array, Shape, Sites


def nearest(values: Array, shape: Shape, site_of_pixel: Callable[[int, int, int], Array]) -> Array:
    """Give each pixel in `shape` its site's value. `site_of_pixel` takes (axis, pixels, sites)."""
    for axis, pixels in enumerate(shape):
        if (sites := values.shape[axis]) != pixels:
            counts = np.bincount(site_of_pixel(axis, pixels, sites), minlength=sites)
            values = values.repeat(counts, axis)
    return values


def joint_bilateral(
    blocks: Sites, guide: Sites, block: Shape, range_sigma: float, *, probabilities: bool
) -> Array:
    """Labels or probabilities for the pixels of `guide`, from their blocks' probabilities.

    Each pixel averages the nearest blocks, weighted by how like its own their mean colour is (Kopf
    et al., 2007). So a chunk needs one more block on each side: see `Chunk.padded_core`.
    """
    upsample = _native.upsample_probabilities if probabilities else _native.upsample_labels
    guided = np.ascontiguousarray(blocks), np.ascontiguousarray(guide)
    return upsample([guided], block, range_sigma)[0]

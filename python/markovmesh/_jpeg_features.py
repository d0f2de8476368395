"""`features="jpeg"`: the DCT coefficients that a JPEG file already holds."""

from typing import NamedTuple

import numpy as np

from ._image import ImageLike, as_image, is_path
from ._types import Mask, Sites


class Blocks(NamedTuple):
    channels: list[Sites]  #: (rows, cols, vertical, horizontal frequency) for Y, Cb and Cr, or Y
    shape: tuple[int, int]  #: in pixels
    present: Mask | None  #: (rows, cols): the blocks that lie wholly inside the mask


def coefficients_of(image: ImageLike, mask: ImageLike | None, *, luma: int, chroma: int) -> Blocks:
    """The lowest frequencies of each block of a JPEG file."""
    from ._files._jpeg import SIDE, read_coefficients

    if not is_path(image):
        raise TypeError(
            f"features='jpeg' needs the path of a JPEG file, not {type(image).__name__}; "
            "pass the path, or use other features"
        )
    channels, shape = read_coefficients(image, luma, chroma)
    if mask is None:
        return Blocks(channels, shape, None)
    (present,) = as_image(np.broadcast_to(np.uint8(0), shape), mask).read().valid  # type: ignore[misc]
    for axis, n in enumerate(shape):
        present = np.logical_and.reduceat(present, np.arange(0, n, SIDE), axis)
    return Blocks(channels, shape, present)

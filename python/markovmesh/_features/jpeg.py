"""`features="jpeg"`: the DCT coefficients that a JPEG file already holds."""

import os
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from .._base.types import Array, Mask, Sites
from .._input.image import Image, ImageLike, Layout, Pixels, as_image, is_path
from .._input.options import Reading
from .base import Features

#: The first six frequencies in zigzag order: the vertical ones, and the horizontal ones.
_LOWEST = ([0, 0, 1, 2, 1, 0], [0, 1, 0, 0, 1, 2])
_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]])


class Blocks(NamedTuple):
    channels: list[Sites]  #: (rows, cols, vertical, horizontal frequency) for Y, Cb and Cr, or Y
    shape: tuple[int, int]  #: in pixels
    present: Mask | None  #: (rows, cols): the blocks that lie wholly inside the mask


def coefficients_of(image: ImageLike, mask: ImageLike | None, *, luma: int, chroma: int) -> Blocks:
    """The lowest frequencies of each block of a JPEG file."""
    from .._io.jpeg import SIDE, read_coefficients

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


@dataclass(frozen=True)
class _JpegImage(Image):
    """A file whose pixels were not decoded. Each block shows its mean colour."""

    blocks: Image | None = None


def open_jpeg(
    image: ImageLike, mask: ImageLike | None, reading: Reading, known: Layout | None
) -> Image:
    """What `as_image` does for other features."""
    if isinstance(image, _JpegImage):
        return image
    channels, shape, present = coefficients_of(image, mask, luma=3, chroma=3)
    means = np.dstack([blocks[..., 0, 0] for blocks in channels]) / 8
    colours = np.rint(means @ _TO_RGB if len(channels) == 3 else means).clip(0, 255)
    shown = colours.astype(np.uint8).repeat(8, 0).repeat(8, 1)[: shape[0], : shape[1]]
    lowest = np.concatenate([blocks[..., *_LOWEST] for blocks in channels], axis=-1)
    name = os.fspath(image)
    return _JpegImage(
        shown if len(channels) == 3 else shown[..., 0],
        None,
        2 if len(channels) == 3 else None,
        name,
        blocks=Image(lowest, present, 2, name),
    )


@dataclass(frozen=True)
class JpegFeatures(Features):
    """The six lowest coefficients of Y, Cb and Cr in each block of 8 by 8 pixels."""

    grey_is_colour: ClassVar[bool] = True

    def prepare(self, image: Image) -> Image:
        if not isinstance(image, _JpegImage) or image.blocks is None:
            raise TypeError("features='jpeg' needs the path of a JPEG file")
        return image.blocks

    def compute(self, parts: list[Pixels]) -> list[Pixels]:
        """Grey files have no chroma, which is chroma of 0."""
        padded = (np.pad(v, [(0, 0)] * 3 + [(0, 18 - v.shape[-1])]) for v, _ in parts)
        return [part._replace(values=values) for part, values in zip(parts, padded, strict=True)]

    def _site_of_pixel(self, axis: int, pixels: int, sites: int) -> Array:
        return np.arange(pixels) // 8

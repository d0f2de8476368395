"""Features that depend on the range of the values: colour spaces and block DCTs."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .. import _native
from .._base.types import Array, Shape, Sites
from .._input.image import Image, Pixels
from .base import Features


@dataclass(frozen=True)
class RangedFeatures(Features):
    """Features that need to know which values are black and white."""

    black: float = 0.0
    white: float = 1.0

    grey_is_colour: ClassVar[bool] = True

    @classmethod
    def for_image(cls, name: str, image: Image) -> Features:
        return cls(name, *value_range(image))

    def unit_range(self, parts: list[Pixels]) -> list[Sites]:
        """The pixels in 0 to 1, with grey as three equal channels."""
        parts = [part._replace(values=_as_colour(part.values)) for part in parts]
        ones = np.ones(parts[0].values.shape[-1])
        # Steps of 16-bit data and of 8-bit data both lie on this grid.
        step = (self.white - self.black) / (4 * 65535)
        return _native.scale(parts, self.black * ones, step * ones, ones / (4 * 65535), None)


def _as_colour(values: Array) -> Array:
    return np.broadcast_to(values, (*values.shape[:3], 3)) if values.shape[-1] == 1 else values


def value_range(image: Image) -> tuple[float, float]:
    """Black and white: a usual range that fits the values, or else their own extremes."""
    if image.dtype == np.uint8:
        return 0.0, 255.0
    values = image.subsample()
    if not values.size or not values.any():
        return 0.0, 65535.0 if image.dtype == np.uint16 else 1.0
    low, high = map(float, np.quantile(values, [0.001, 0.999], method="nearest"))
    for white in (1.0, 255.0, 4095.0, 65535.0):
        if low >= -0.25 * white and white / 20 < high <= 1.25 * white:
            return 0.0, white
    return (low, high) if high > low else (low, low + (abs(low) or 1.0))


@dataclass(frozen=True)
class ColourFeatures(RangedFeatures):
    """YUV, CIE Lab or CIE LUV at every pixel."""

    @classmethod
    def for_image(cls, name: str, image: Image) -> Features:
        if image.channels not in (1, 3):
            raise ValueError(
                f"features={name!r} needs a grey or RGB image, but {image.name} has "
                f"{image.channels} channels; drop the others, or use features='pixels'"
            )
        return super().for_image(name, image)

    def compute(self, parts: list[Pixels]) -> list[Pixels]:
        colours = _native.convert_colour(self.unit_range(parts), self.name)
        # Rounding leaves grey a trace of colour, which scaling would blow up into a signal.
        for colour in colours:
            colour[..., 1:] *= np.abs(colour[..., 1:]) > (1e-5 if self.name == "yuv" else 1e-2)
        return [Pixels(colour, None) for colour in colours]


@dataclass(frozen=True)
class DctFeatures(RangedFeatures):
    """The six lowest DCT coefficients of each channel, in blocks of 8 by 8 pixels."""

    @property
    def block(self) -> Shape:
        return (1, 8, 8)

    def compute(self, parts: list[Pixels]) -> list[Pixels]:
        channels = self.unit_range(parts)
        if channels[0].shape[-1] == 3:
            channels = [part.values for part in ColourFeatures("yuv").compute(_plain(channels))]
        return _plain(_native.block_dct(channels, self.block[-1], 6))


def _plain(arrays: list[Sites]) -> list[Pixels]:
    return [Pixels(values, None) for values in arrays]

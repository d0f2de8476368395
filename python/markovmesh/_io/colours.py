"""Colours for labels, and conversions of the ways that files store colour."""

import colorsys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_GOLDEN_TURN = (5**0.5 - 1) / 2
_SATURATION_AND_VALUE = ((0.70, 0.62), (0.55, 0.95), (0.80, 0.80))


def label_colours(count: int) -> NDArray[np.uint8]:
    """RGB for labels 0 to `count - 1`. Close labels get distant hues, and none is black."""
    return np.array([*map(_colour, range(count))], np.uint8)


@cache
def _colour(label: int) -> tuple[int, ...]:
    hue = (0.61 + label * _GOLDEN_TURN) % 1
    rgb = colorsys.hsv_to_rgb(hue, *_SATURATION_AND_VALUE[label % 3])
    return tuple(round(255 * part) for part in rgb)


def full_scale(dtype: np.dtype[Any]) -> int:
    """The value of white, or of opaque, in an image of this dtype."""
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def cmyk_to_rgb(inks: NDArray[Any]) -> NDArray[Any]:
    """The plain conversion, without a colour profile, in the dtype of `inks`."""
    white = full_scale(inks.dtype)
    light = white - inks.astype(np.float32)
    return _rounded(light[..., :3] * light[..., 3:] / white, inks.dtype)


def unpremultiplied(colours: NDArray[Any], alpha: NDArray[Any]) -> NDArray[Any]:
    """Colours that were stored multiplied by their opacity, without it."""
    opacity = alpha[..., np.newaxis] / np.float32(full_scale(alpha.dtype))
    return _rounded(colours / np.where(opacity > 0, opacity, 1), colours.dtype)


def _rounded(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind in "iu":
        values = np.rint(values).clip(0, full_scale(dtype))
    return values.astype(dtype)

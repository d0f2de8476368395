"""An image in memory, with what its file said about its axes and its place in the world."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .windowed import pointwise

StrPath: TypeAlias = str | os.PathLike[str]

MAX_COLOUR_CHANNELS = 4


class ScaleOffset(NamedTuple):
    """`value = stored * scale + offset`, with one pair for the image or one for each channel."""

    stored: np.dtype[Any]
    scales: tuple[float, ...]
    offsets: tuple[float, ...]

    def apply(self, stored: NDArray[Any]) -> NDArray[Any]:
        values = np.ma.filled(stored, 0) * np.array(self.scales) + np.array(self.offsets)
        return _masked_like(stored, values.astype(np.result_type(self.stored, np.float32)))

    def undo(self, values: NDArray[Any]) -> NDArray[Any]:
        stored = (np.ma.getdata(values) - np.array(self.offsets)) / np.array(self.scales)
        whole = stored if self.stored.kind == "f" else np.rint(stored)
        return _masked_like(values, whole.astype(self.stored))


def _masked_like(source: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    return masked_where(np.ma.getmaskarray(source), values)


@dataclass(frozen=True, eq=False)
class Raster:
    """Pixel values and their meaning."""

    values: Any
    """Shaped ([depth,] rows, cols[, channels]); a masked array if any value is no-data.

    Only if it was read with `defer` may it be `Windowed` or memory-mapped.
    """
    has_channels: bool | None
    """Whether the last axis is channels; None if the file does not say."""
    name: str = "image"
    """What to call it in a message."""
    spacing: tuple[float, ...] | None = None
    """The size of a pixel along each spatial axis, in `unit`; NaN for an unknown depth."""
    unit: str | None = None
    georeference: dict[str, Any] | None = None
    """A GeoTIFF's CRS, and its transform or control points, as rasterio's keywords."""
    nifti_header: Any = None
    calibration: ScaleOffset | None = None
    """The scale and offset that have been applied to the stored numbers."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial axes alone, which is the shape of the image's labels."""
        shape: tuple[int, ...] = self.values.shape
        has_channels = (
            looks_like_channels(shape) if self.has_channels is None else self.has_channels
        )
        return shape[:-1] if has_channels else shape

    @property
    def planes(self) -> Any:
        """The values with a channel axis, even if there is only one channel."""
        if self.values.ndim > len(self.shape):
            return self.values
        return pointwise(lambda values: values[..., np.newaxis], len(self.shape), self.values)


def looks_like_channels(shape: tuple[int, ...]) -> bool:
    """Whether an array that does not name its axes is rows, columns and a few channels."""
    return len(shape) == 3 and shape[-1] <= MAX_COLOUR_CHANNELS


def masked_where(missing: NDArray[np.bool_], values: NDArray[Any]) -> NDArray[Any]:
    """`values`, masked also where `missing`, which may lack the channel axis.

    A plain array stays one if nothing is missing.
    """
    if not missing.any():
        return values
    if missing.ndim < values.ndim:
        missing = missing[..., np.newaxis]
    return np.ma.MaskedArray(np.ma.getdata(values), np.ma.getmaskarray(values) | missing)

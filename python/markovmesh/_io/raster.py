"""An image in memory, with what its file said about its axes and its place in the world."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .limits import is_left_on_disk
from .windowed import Windowed, first_axis_at, in_memory, pointwise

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
    """Shaped ([time,] [depth,] rows, cols[, channels]); a masked array if any value is no-data.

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
    has_time: bool = False
    """Whether the first axis is time."""
    interval: float | None = None
    """The seconds from one time point to the next."""
    channel_names: tuple[str, ...] = ()
    order: str = ""
    """The user's own axes, which results keep, if the values came without names for them."""
    ome_axes: dict[str, tuple[str | None, float, float]] | None = None
    """OME-Zarr's unit, scale and translation for each axis but channels."""
    coordinates: tuple[dict[str, Any], Any] | None = None
    """xarray's name for each axis, and a Dataset of its coordinates."""

    @property
    def axes(self) -> str:
        """The letters of the axes of `values`."""
        space = "ZYX"[self.has_time - len(self.shape) :]
        return "T" * self.has_time + space + "C" * int(self.values.ndim > len(self.shape))

    def at(self, time: int) -> Raster:
        """One time point of a time-lapse."""
        values = first_axis_at(self.values, time)
        return replace(self, values=values, has_time=False, order="").loaded(defer=True)

    def loaded(self, *, defer: bool) -> Raster:
        """With its values in memory, unless `defer` and they are many or a time-lapse."""
        values, shape = self.values, self.shape
        if not isinstance(values, Windowed):
            return self
        pixel = math.prod(values.shape[len(shape) :]) * values.dtype.itemsize
        if defer and (self.has_time or is_left_on_disk(shape, pixel)):
            return self
        return replace(self, values=in_memory(values))

    @property
    def shape(self) -> tuple[int, ...]:
        """All axes but channels, which is the shape of the image's labels."""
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


def filled(values: NDArray[Any]) -> NDArray[Any]:
    """Masked values as NaN, or as 0 among whole numbers."""
    return np.ma.filled(values, np.nan if values.dtype.kind == "f" else 0)


def masked_where(missing: NDArray[np.bool_], values: NDArray[Any]) -> NDArray[Any]:
    """`values`, masked also where `missing`, which may lack the channel axis.

    A plain array stays one if nothing is missing.
    """
    if not missing.any():
        return values
    if missing.ndim < values.ndim:
        missing = missing[..., np.newaxis]
    return np.ma.MaskedArray(np.ma.getdata(values), np.ma.getmaskarray(values) | missing)

"""An image in memory, with what its file said about its axes and its place in the world."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .limits import describe_shape
from .windowed import pointwise

StrPath: TypeAlias = str | os.PathLike[str]

MAX_COLOUR_CHANNELS = 4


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
    """The size of a pixel along each spatial axis, in `unit`."""
    unit: str | None = None
    georeference: dict[str, Any] | None = None
    """A GeoTIFF's CRS, and its transform or control points, as rasterio's keywords."""
    nifti_header: Any = None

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


def check_aligned(raster: Raster, reference: Raster) -> None:
    """Refuse two images whose pixels do not lie on top of each other."""
    if raster.shape != reference.shape:
        raise ValueError(
            f"{raster.name} is {describe_shape(raster.shape)} but {reference.name} is "
            f"{describe_shape(reference.shape)}; resample one onto the other's grid"
        )
    affine, reference_affine = _affine(raster), _affine(reference)
    if affine is None or reference_affine is None or affine.shape != reference_affine.shape:
        return
    # Corners within a tenth of a pixel: programs round the same grid differently.
    extent = np.array(raster.shape[: len(affine)] + (1,) * (len(affine) - len(raster.shape)))
    drift = np.abs(affine - reference_affine) @ np.append(extent, 1)
    pixel = np.linalg.norm(reference_affine[:, :-1], axis=0).min()
    if drift.max() > 0.1 * pixel:
        raise ValueError(
            f"{raster.name} and {reference.name} lie on different grids (their transforms "
            "differ); resample one onto the other's grid"
        )


def _affine(raster: Raster) -> NDArray[np.float64] | None:
    """The matrix from array indices, followed by a 1, to world coordinates."""
    if raster.georeference and "transform" in raster.georeference:
        by_col_row = np.reshape(raster.georeference["transform"][:6], (2, 3))
        return np.array(by_col_row[:, [1, 0, 2]], dtype=np.float64)
    if raster.nifti_header is not None:
        return np.array(raster.nifti_header.get_best_affine()[:3], dtype=np.float64)
    return None


def stack(bands: Sequence[Raster]) -> Raster:
    """One image whose channels are those of all `bands`, placed where the first one is."""
    for band in bands[1:]:
        check_aligned(band, bands[0])
    values = pointwise(_joined, len(bands[0].shape), *(band.planes for band in bands))
    return replace(bands[0], values=values, has_channels=True)


def _joined(*planes: NDArray[Any]) -> NDArray[Any]:
    values = np.concatenate([np.ma.getdata(part) for part in planes], axis=-1)
    if not any(map(np.ma.is_masked, planes)):
        return values
    return masked_where(np.concatenate(list(map(np.ma.getmaskarray, planes)), axis=-1), values)

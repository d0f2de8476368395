"""Writing TIFF that is not georeferenced, through tifffile."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from .._base.boxes import boxes
from .colours import full_scale
from .formats import NODATA_TAG, SIGNATURE
from .raster import Raster, filled
from .windowed import TILE, Windowed, bands_of, in_memory, time_points

_IMAGEJ_DTYPES = (np.uint8, np.uint16, np.int16, np.float32)
# Classic TIFF ends at 4 GiB, and compression is not certain to shrink the data.
_BIGTIFF_BYTES = 2**32 - 2**28


def write(
    path: Path,
    raster: Raster,
    *,
    nodata: int | None = None,
    palette: NDArray[np.uint8] | None = None,
    is_ome: bool = False,
) -> None:
    """Write an image with its axes named. Masked values become NaN, or transparent."""
    planes, has_alpha = raster.planes, False
    is_streamed = isinstance(planes, Windowed) and (
        raster.has_time or (len(raster.shape) == 2 and planes.shape[-1] == 1)
    )
    if not is_streamed:
        planes, has_alpha = _unmasked(in_memory(planes))
    is_rgb = planes.shape[-1] - has_alpha == 3 and planes.dtype == np.uint8
    axes = raster.axes.removesuffix("C")
    options: dict[str, Any] = {
        "photometric": "rgb" if is_rgb else "minisblack",
        "metadata": {},
        "ome": is_ome,
        "bigtiff": planes.size * planes.dtype.itemsize > _BIGTIFF_BYTES,
    }
    if palette is not None and not is_ome:
        options |= {"photometric": "palette", "colormap": palette.T.astype(np.uint16) * 257}
    if nodata is not None:
        options["extratags"] = [(NODATA_TAG, "s", 0, str(nodata), True)]
    if is_ome:
        options["metadata"] = _ome_calibration(raster)
    elif planes.dtype in _IMAGEJ_DTYPES and not (has_alpha or options["bigtiff"]):
        options |= _imagej_calibration(raster)

    values: Any
    if is_streamed and raster.has_time:
        values, shape = _pages(planes, is_rgb), planes.shape
        if shape[-1] == 1:
            shape = shape[:-1]
        elif is_rgb:
            axes += "S"
        else:
            axes, shape = axes.replace("YX", "CYX"), (*shape[:-3], shape[-1], *shape[-3:-1])
        options |= {"shape": shape, "dtype": planes.dtype}
    elif is_streamed:
        values = _tiles(planes)
        options |= {"shape": raster.shape, "dtype": planes.dtype, "tile": (TILE, TILE)}
    elif planes.shape[-1] == 1:
        values = planes[..., 0]
    elif options.get("imagej") and not is_rgb:
        values, axes = np.moveaxis(planes, -1, -3), axes.replace("YX", "CYX")
    else:
        values, axes = planes, axes + "S"
        bands = planes.shape[-1] - has_alpha - (3 if is_rgb else 1)
        extras = ["unspecified"] * bands + ["unassalpha"] * has_alpha
        options |= {"planarconfig": "contig", "extrasamples": extras or None}
    options["metadata"]["axes"] = axes
    # Measurements hardly shrink more at the default level, and take several times as long.
    options["compressionargs"] = {"level": 1} if nodata is None else {}
    tifffile.imwrite(path, values, compression="zlib", software=SIGNATURE, **options)


def _pages(planes: Windowed, is_rgb: bool) -> Iterator[NDArray[Any]]:
    for part in map(filled, time_points(planes)):
        part = part if is_rgb else np.moveaxis(part, -1, -3)
        yield from part.reshape(-1, *part.shape[-3 if is_rgb else -2 :])


def _tiles(planes: Windowed) -> Iterator[NDArray[Any]]:
    for band in bands_of(planes):
        yield from (band[box][..., 0] for box in boxes(band.shape[:2], (TILE, TILE)))


def _unmasked(planes: NDArray[Any]) -> tuple[NDArray[Any], bool]:
    """Plain values, and whether an alpha channel was added to them."""
    if planes.dtype.kind == "f":
        return np.ma.filled(planes, np.nan), False
    values = np.ma.filled(planes, 0)
    missing = np.ma.getmaskarray(planes).all(axis=-1, keepdims=True)
    if not missing.any():
        return values, False
    alpha = np.where(missing, 0, full_scale(values.dtype)).astype(values.dtype)
    return np.concatenate([values, alpha], axis=-1), True


def _imagej_calibration(raster: Raster) -> dict[str, Any]:
    timing = {"finterval": raster.interval} if raster.has_time and raster.interval else {}
    if raster.spacing is None or raster.unit is None:
        return {"imagej": True, "metadata": timing} if raster.has_time else {}
    *depth, height, width = raster.spacing
    # The description is ASCII, and ImageJ reads `um` as micrometres.
    unit = raster.unit.replace("µ", "u").encode("ascii", "backslashreplace").decode()
    metadata = {"unit": unit} | ({"spacing": depth[0]} if depth and depth[0] > 0 else {})
    return {"imagej": True, "resolution": (1 / width, 1 / height), "metadata": metadata | timing}


def _ome_calibration(raster: Raster) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    if raster.has_time and raster.interval:
        metadata |= {"TimeIncrement": raster.interval, "TimeIncrementUnit": "s"}
    unit = "in" if raster.unit == "inch" else raster.unit
    for axis, size in zip("XYZ", reversed(raster.spacing or ()), strict=False):
        if size > 0:
            metadata |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": unit}
    return metadata

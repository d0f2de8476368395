"""GeoTIFF, through rasterio."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base import threads
from .._base.boxes import extents
from .._base.extras import import_extra
from .._base.types import Box
from .formats import SIGNATURE
from .limits import check_size, is_left_on_disk
from .raster import Raster, masked_where
from .stored import Stored
from .windowed import Windowed, in_memory, windows_of

_CACHE_BYTES = 2**26
_UNIT_SYMBOLS = {"metre": "m", "meter": "m", "foot": "ft", "US survey foot": "ftUS"}
_filters_lock = threading.Lock()


def _rasterio() -> ModuleType:
    return import_extra("rasterio", extra="geo", purpose="GeoTIFF")


@contextmanager
def _opened(path: Path, mode: str, **profile: Any) -> Iterator[Any]:
    rasterio = _rasterio()
    settings = {"GDAL_TIFF_INTERNAL_MASK": True, "GDAL_NUM_THREADS": threads.count() or "ALL_CPUS"}
    if mode == "w":
        # Written tiles wait in the cache, which would otherwise take a share of all memory.
        settings["GDAL_CACHEMAX"] = _CACHE_BYTES
    with rasterio.Env(**settings):
        # A scene that is placed by control points has no transform.
        with _ignoring(rasterio.errors.NotGeoreferencedWarning):
            dataset = rasterio.open(path.absolute(), mode, driver="GTiff", **profile)
        with dataset:
            yield dataset


@contextmanager
def _ignoring(category: type[Warning]) -> Iterator[None]:
    # All threads share the filters, so only one at a time may change them.
    with _filters_lock, warnings.catch_warnings(action="ignore", category=category):
        yield


def decode(path: Path, *, defer: bool = False) -> Stored:
    """Read all bands but alpha, masked by no-data, by alpha and by the internal mask."""
    with _opened(path, "r") as dataset:
        roles = dict(zip(dataset.indexes, dataset.colorinterp, strict=True))
        bands = [band for band, role in roles.items() if role.name != "alpha"]
        dtype, block = np.dtype(dataset.dtypes[0]), dataset.block_shapes[0]
        pixel, channels = dataset.count * dtype.itemsize, (len(bands),) * (len(bands) > 1)
        read = partial(_read_window, path.absolute(), bands)
        values: Any = Windowed(dataset.shape + channels, dtype, read, block + channels)
        if defer and is_left_on_disk(dataset.shape, pixel, is_tiled=block[1] < dataset.width):
            check_size(block, pixel, "save it with smaller tiles")
        else:
            check_size(dataset.shape, pixel)
            values = in_memory(values)
        spacing, unit = _pixel_size(dataset)
        raster = Raster(
            values,
            has_channels=len(bands) > 1,
            spacing=spacing,
            unit=unit,
            georeference=_georeference(dataset),
        )
        if len(bands) > 1 or roles[1].name != "palette":
            return Stored(raster)
        colours = dataset.colormap(1)
        palette = np.array([colours[index][:3] for index in range(len(colours))], np.uint8)
        return Stored(raster, palette=palette)


def _read_window(path: Path, bands: list[int], box: Box) -> NDArray[Any]:
    # Opening the file each time empties GDAL's cache, and suits any thread or process.
    with _opened(path, "r") as dataset:
        window = _as_window(box)
        values = np.empty((*extents(box), len(bands)), dataset.dtypes[0])
        dataset.read(bands, out=np.moveaxis(values, -1, 0), window=window)
        if any(flag.name != "all_valid" for flags in dataset.mask_flag_enums for flag in flags):
            # Alpha is applied below, so no-data does not hide it.
            with _ignoring(_rasterio().errors.NodataShadowWarning):
                missing = np.moveaxis(dataset.read_masks(bands, window=window), 0, -1) == 0
            if dataset.nodata is not None:
                # GDAL's mask leaves the no-data value out when the file also has an internal mask.
                missing |= values == np.float64(dataset.nodata)
            values = masked_where(missing, values)
        for alpha in set(dataset.indexes) - set(bands):
            values = masked_where(dataset.read(alpha, window=window) == 0, values)
    return values if len(bands) > 1 else values[..., 0]


def _as_window(box: Box) -> Any:
    return _rasterio().windows.Window.from_slices(*box)


def _georeference(dataset: Any) -> dict[str, Any]:
    points, points_crs = dataset.gcps
    place: dict[str, Any] = {"crs": dataset.crs}
    if points:
        # rasterio writes control points only with a CRS, which may be empty.
        place = {"gcps": points, "crs": points_crs or _rasterio().CRS()}
    elif not dataset.transform.is_identity:
        place["transform"] = dataset.transform
    if dataset.rpcs:
        place["rpcs"] = dataset.rpcs
    return place


def _pixel_size(dataset: Any) -> tuple[tuple[float, ...] | None, str | None]:
    # A degree is no fixed length, so only a projected scene has a pixel size.
    if not (dataset.crs and dataset.crs.is_projected) or dataset.transform.is_identity:
        return None, None
    width, height = dataset.res
    unit = dataset.crs.linear_units
    return (height, width), _UNIT_SYMBOLS.get(unit, unit)


def write(
    path: Path,
    raster: Raster,
    *,
    nodata: float | None = None,
    palette: NDArray[np.uint8] | None = None,
) -> None:
    """Write a tiled, compressed GeoTIFF. Masked values become NaN, or an internal mask."""
    planes = raster.planes
    rows, cols, count = planes.shape
    is_float = planes.dtype.kind == "f"
    is_rgb = count == 3 and planes.dtype == np.uint8
    profile = {
        "height": rows,
        "width": cols,
        "count": count,
        "dtype": planes.dtype.name,
        "nodata": np.nan if is_float else nodata,
        # Left to itself, GDAL declares the last of four 8-bit bands to be alpha.
        "photometric": "palette" if palette is not None else "rgb" if is_rgb else "minisblack",
        "compress": "deflate",
        "tiled": True,
        "bigtiff": "if_safer",
    }
    with _opened(path, "w", **profile, **(raster.georeference or {})) as dataset:
        dataset.update_tags(TIFFTAG_SOFTWARE=SIGNATURE)
        if palette is not None:
            dataset.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
        for box in windows_of(planes, 2):
            values = np.ma.filled(planes[box], np.nan if is_float else 0)
            dataset.write(np.moveaxis(values, -1, 0), window=_as_window(box))
        if np.ma.is_masked(planes) and not is_float:
            dataset.write_mask(~np.ma.getmaskarray(planes).all(axis=-1))

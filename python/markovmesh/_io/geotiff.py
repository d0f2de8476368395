"""GeoTIFF, through rasterio."""

import errno
import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base import threads
from .._base.boxes import extents
from .._base.types import Box
from . import georeference
from .bands import is_opacity, no_data
from .formats import SIGNATURE
from .georeference import import_rasterio
from .limits import check_size, is_left_on_disk
from .raster import Raster, ScaleOffset, filled, masked_where
from .stored import Stored
from .windowed import Windowed, in_memory, windows_of

_CACHE_BYTES = 2**26
_UNIT_SYMBOLS = {"metre": "m", "meter": "m", "foot": "ft", "US survey foot": "ftUS"}
_filters_lock = threading.Lock()


@contextmanager
def _opened(path: Path, mode: str, driver: str = "GTiff", **profile: Any) -> Iterator[Any]:
    rasterio = import_rasterio()
    settings = {"GDAL_TIFF_INTERNAL_MASK": True, "GDAL_NUM_THREADS": threads.count() or "ALL_CPUS"}
    if mode == "w":
        # Written tiles wait in the cache, which would otherwise take a share of all memory.
        settings["GDAL_CACHEMAX"] = _CACHE_BYTES
    with rasterio.Env(**settings):
        # A scene that is placed by control points has no transform.
        with _ignoring(rasterio.errors.NotGeoreferencedWarning):
            dataset = rasterio.open(path.absolute(), mode, driver=driver, **profile)
        with dataset:
            yield dataset


@contextmanager
def _ignoring(category: type[Warning]) -> Iterator[None]:
    # All threads share the filters, so only one at a time may change them.
    with _filters_lock, warnings.catch_warnings(action="ignore", category=category):
        yield


def decode(path: Path, *, defer: bool, is_picture: bool, by_band: bool) -> Stored:
    """Read all bands but alpha, masked by no-data, by alpha and by the internal mask.

    `by_band` says that the bands are time points, and so will be asked for one at a time.
    """
    with _opened(path, "r") as dataset:
        roles = dict(zip(dataset.indexes, dataset.colorinterp, strict=True))
        dtype, block = np.dtype(dataset.dtypes[0]), dataset.block_shapes[0]
        pixel = dataset.count * dtype.itemsize
        is_planar = by_band and dataset.profile.get("interleave") == "band"
        # One band of interleaved pixels costs as much as all, as one window of strips does.
        is_tiled = block[1] < dataset.width and not by_band
        defer = defer and (is_left_on_disk(dataset.shape, pixel, is_tiled=is_tiled) or is_planar)
        if defer:
            check_size(block, pixel, "save it with smaller tiles")
        else:
            check_size(dataset.shape, pixel)
        bands = [
            band
            for band, role in roles.items()
            if role.name != "alpha"
            or (is_picture and not is_opacity(partial(_read_band, dataset, band), dataset.shape))
        ]
        channels = (len(bands),) * (len(bands) > 1)
        shape, read = dataset.shape + channels, partial(_read_window, path.absolute(), bands)
        values = Windowed(shape, dtype, read, block + channels, len(shape) if is_planar else 2)
        stored = Stored(Raster(values if defer else in_memory(values), len(bands) > 1))
        # The colour table of 16-bit data is only for display.
        if len(bands) == 1 and roles[1].name == "palette" and dtype.itemsize == 1:
            colours = dataset.colormap(1)
            palette = np.array([colours[index][:3] for index in range(len(colours))], np.uint8)
            stored = replace(stored, palette=palette)
        return _described(stored, dataset, path, bands)


def with_sidecars(stored: Stored, path: Path, driver: str) -> Stored:
    """A PNG, JPEG or other picture, with what the files beside it say."""
    with _opened(path, "r", driver) as dataset:
        raster, planes = stored.raster, stored.raster.planes
        if dataset.nodata is not None:
            missing = no_data(planes == dataset.nodata, planes.dtype, is_rgb=True)
            values = masked_where(np.ma.filled(missing[..., 0], False), raster.values)
            stored = replace(stored, raster=replace(raster, values=values))
        return _described(stored, dataset, path, [*range(1, planes.shape[-1] + 1)])


def _described(stored: Stored, dataset: Any, path: Path, bands: list[int]) -> Stored:
    """With its place, its pixel size, and the scale and offset of `bands`."""
    place = georeference.of_dataset(dataset, path)
    names = tuple(dataset.descriptions[band - 1] or "" for band in bands)
    raster = replace(stored.raster, georeference=place, channel_names=names)
    # A degree is no fixed length, so only a projected scene has a pixel size.
    if place and "transform" in place and place["crs"] and place["crs"].is_projected:
        spacing = np.linalg.norm(np.reshape(place["transform"][:6], (2, 3))[:, 1::-1], axis=0)
        unit = place["crs"].linear_units
        raster = replace(
            raster, spacing=tuple(spacing.tolist()), unit=_UNIT_SYMBOLS.get(unit, unit)
        )
    scales = tuple(dataset.scales[band - 1] or 1.0 for band in bands)
    offsets = tuple(dataset.offsets[band - 1] for band in bands)
    if set(scales) == {1} and not any(offsets):
        return replace(stored, raster=raster)
    if len(set(scales)) == len(set(offsets)) == 1:
        scales, offsets = scales[:1], offsets[:1]
    calibration = ScaleOffset(raster.values.dtype, scales, offsets)
    return Stored(replace(raster, calibration=calibration), calibrate=calibration.apply)


def _read_band(dataset: Any, band: int, box: Box) -> NDArray[Any]:
    return np.asarray(dataset.read(band, window=_as_window(box)))


def _read_window(path: Path, all_bands: list[int], box: Box) -> NDArray[Any]:
    """A third span of the box chooses among the bands."""
    box, bands = box[:2], all_bands[box[2]] if len(box) > 2 else all_bands
    # Opening the file each time empties GDAL's cache, and suits any thread or process.
    with _opened(path, "r") as dataset:
        window = _as_window(box)
        values = plain = np.empty((*extents(box), len(bands)), dataset.dtypes[0])
        dataset.read(bands, out=np.moveaxis(plain, -1, 0), window=window)
        # GDAL's mask is the first that exists of: a stored mask, no-data, and alpha.
        flags = {flag.name for flag in dataset.mask_flag_enums[0]}
        has_stored_mask = "per_dataset" in flags and "alpha" not in flags
        if has_stored_mask:
            values = masked_where(dataset.read_masks(1, window=window) == 0, values)
        if dataset.nodata is not None:
            if has_stored_mask or plain.dtype.kind != "f":
                matches = plain == np.float64(dataset.nodata)
            else:
                # GDAL allows for a float that was rounded on its way into the tag.
                with _ignoring(import_rasterio().errors.NodataShadowWarning):
                    matches = np.moveaxis(dataset.read_masks(bands, window=window), 0, -1) == 0
            is_rgb = {"red", "green", "blue"} == {role.name for role in dataset.colorinterp[:3]}
            values = masked_where(no_data(matches, plain.dtype, is_rgb=is_rgb), values)
        for alpha in set(dataset.indexes) - set(all_bands):
            values = masked_where(_read_band(dataset, alpha, box) == 0, values)
    return values if len(all_bands) > 1 else values[..., 0]


def _as_window(box: Box) -> Any:
    return import_rasterio().windows.Window.from_slices(*box)


def write(
    path: Path,
    raster: Raster,
    *,
    nodata: float | None = None,
    palette: NDArray[np.uint8] | None = None,
) -> None:
    """Write a tiled, compressed GeoTIFF. Masked values become NaN, or an internal mask."""
    planes = raster.planes
    rows, cols, channels = planes.shape[-3:]
    # A band for each time point, or for each of its channels.
    count = channels * (planes.shape[0] if raster.has_time else 1)
    palette = None if raster.has_time else palette
    is_float = planes.dtype.kind == "f"
    is_rgb = count == 3 and planes.dtype == np.uint8 and not raster.has_time
    profile = {
        "height": rows,
        "width": cols,
        "count": count,
        "dtype": planes.dtype.name,
        "nodata": np.nan if is_float else nodata,
        # Left to itself, GDAL declares the last of four 8-bit bands to be alpha.
        "photometric": "palette" if palette is not None else "rgb" if is_rgb else "minisblack",
        "compress": "deflate",
        "interleave": "band" if raster.has_time else "pixel",
        "tiled": True,
        "bigtiff": "if_safer",
    }
    checksums: list[tuple[list[int], Box, int]] = []
    # Which pixels have any value, if some have none. It is made when the first is met.
    valid: NDArray[np.bool_] | None = None
    try:
        with _opened(path, "w", **profile, **(raster.georeference or {})) as dataset:
            dataset.update_tags(TIFFTAG_SOFTWARE=SIGNATURE)
            if palette is not None:
                dataset.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
            for time, box, part in _windows(raster):
                bands = [*range(time * channels + 1, (time + 1) * channels + 1)]
                values = np.ascontiguousarray(np.moveaxis(filled(part), -1, 0))
                dataset.write(values, bands, window=_as_window(box))
                checksums.append((bands, box, zlib.crc32(values.data)))
                if valid is None and time == 0 and np.ma.is_masked(part) and not is_float:
                    valid = np.ones((rows, cols), bool)
                if valid is not None:
                    is_present = ~np.ma.getmaskarray(part).all(axis=-1)
                    valid[box] = is_present | valid[box] if time else is_present
            if valid is not None:
                dataset.write_mask(valid)
        is_whole = _reads_back(path, checksums, valid)
    except import_rasterio().errors.RasterioIOError:
        is_whole = False
    if not is_whole:
        raise OSError(errno.EIO, "It could not be written in full; the disk may be full")


def _windows(raster: Raster) -> Iterator[tuple[int, Box, NDArray[Any]]]:
    """Each window's time point, its rows and columns, and its planes."""
    planes = raster.planes
    if not raster.has_time:
        return ((0, box, planes[box]) for box in windows_of(planes, 2))
    windows = windows_of(planes, 3, has_time=True)
    return ((box[0].start, box[1:], planes[box][0]) for box in windows)


def _reads_back(
    path: Path, checksums: list[tuple[list[int], Box, int]], valid: NDArray[Any] | None
) -> bool:
    """GDAL writes its last tiles as the file closes, where rasterio raises no error."""
    for bands, box, checksum in checksums:
        with _opened(path, "r") as dataset:
            window = _as_window(box)
            if zlib.crc32(dataset.read(bands, window=window)) != checksum:
                return False
            if dataset.tags().get("TIFFTAG_SOFTWARE") != SIGNATURE:
                return False
            if (
                valid is not None
                and (valid[box] != (dataset.read_masks(1, window=window) > 0)).any()
            ):
                return False
    return True

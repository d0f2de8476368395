"""Reading plain, multi-page, ImageJ and OME TIFF, through tifffile."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from .._base.types import Box
from . import sidecars, tiff_pages, tiff_tiles
from .bands import is_opacity, no_data
from .colours import cmyk_to_rgb, unpremultiplied
from .formats import NODATA_TAG
from .imagej import calibrated
from .limits import check_size, is_left_on_disk
from .orientation import ORIENTATION_TAG, upright
from .quiet import without_log_messages
from .raster import Raster, looks_like_channels, masked_where
from .stored import Stored
from .tiff_spacing import pixel_size
from .windowed import Windowed, pointwise

_GEO_TAGS = (33550, 33922, 34264, 34735, 50844)
_GDAL_METADATA_TAG = 42112
# tifffile's letters. I and Q are pages that the file gives no meaning to.
_DEPTH_AXES = "ZIQ"
_CHANNEL_AXES = "SCE"
_PHOTOMETRICS = (
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.SEPARATED,
)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with without_log_messages("tifffile", "GDAL_NODATA"), tifffile.TiffFile(path) as tiff:
        yield tiff


def software(path: Path) -> str:
    """The program that a TIFF says it was written by."""
    with _opened(path) as tiff:
        return str(tiff.pages.first.software)


def decode(path: Path, *, defer: bool, is_picture: bool) -> Stored:
    """Read a TIFF by its own axes; a georeferenced one goes to rasterio."""
    with _opened(path) as tiff:
        images, masks = tiff_pages.full_size_series(tiff)
        page = images[0].keyframe
        axes, shape = tiff_pages.axes_and_shape(images)
        if _is_for_gdal(path, page):
            from . import geotiff

            if set(axes) - set("YXS"):
                raise ValueError(
                    f"it is a GeoTIFF of several pages (axes {axes}); save them as its bands"
                )
            return replace(
                geotiff.decode(path, defer=defer, is_picture=is_picture), black=_black(page)
            )
        if axes == "QYX" and looks_like_channels(shape):
            # What tifffile makes of a (rows, cols, 2) array unless it is told otherwise.
            axes = "YXS"
        depth, channel = _depth_and_channel(axes)
        spatial = [shape[axes.index(axis)] for axis in depth + "YX"]
        pixel = images[0].dtype.itemsize * math.prod(shape) // math.prod(spatial)
        orientation = page.tags.valueof(ORIENTATION_TAG, 1)
        is_one_page = len(images) == len(images[0]) == 1 and not (depth or masks)
        has_windows = page.is_tiled and is_one_page and page.index == 0 and orientation == 1
        if defer and has_windows and is_left_on_disk(spatial, pixel):
            planes = _windowed(path, page, is_picture)
        else:
            check_size(spatial, pixel)
            values = tiff_pages.values(images).reshape(shape)
            values = values.transpose([axes.index(axis) for axis in depth + "YX" + channel])
            samples = values.reshape(*spatial, -1)
            alphas = _alphas(page, lambda box: samples[..., box[0], box[1], :], is_picture)
            planes = _colours_and_bands(samples, page, alphas)
        if masks:
            planes = masked_where(tiff_pages.values(masks).reshape(spatial) == 0, planes)
        has_channels = planes.shape[-1] > 1
        if not has_channels:
            planes = pointwise(lambda part: part[..., 0], len(spatial), planes)
        spacing, unit = pixel_size(tiff, page, is_volume=bool(depth))
        raster = Raster(planes, has_channels, spacing=spacing, unit=unit)
        raster = upright(raster, orientation)
        # Microscopes' programs save a display table as a palette, and ImageJ also as white-is-zero,
        # but the numbers remain the measurements.
        if tiff.is_imagej:
            return calibrated(raster, tiff.imagej_metadata)
        if has_channels:
            return Stored(raster)
        return Stored(raster, palette=None if tiff.is_ome else _palette(page), black=_black(page))


def _windowed(path: Path, page: Any, is_picture: bool) -> Any:
    tile, samples = (page.tilelength, page.tilewidth), page.samplesperpixel
    check_size(tile, samples * page.dtype.itemsize, "save it with smaller tiles")
    alphas = _alphas(page, partial(tiff_tiles.read_window, page), is_picture)
    channels = _colours_and_bands(np.zeros((1, 1, samples), page.dtype), page, alphas).shape[-1]
    shape, read = (
        (page.imagelength, page.imagewidth),
        partial(_read_window, path.absolute(), alphas),
    )
    return Windowed((*shape, channels), page.dtype, read, (*tile, channels))


def _read_window(path: Path, alphas: dict[int, int], box: Box) -> NDArray[Any]:
    with _opened(path) as tiff:
        page = tiff.pages.first
        return _colours_and_bands(tiff_tiles.read_window(page, box), page, alphas)


def _is_for_gdal(path: Path, page: Any) -> bool:
    """Whether it has a place, or a scale that GDAL recorded."""
    is_scaled = re.search('role="(scale|offset)"', str(page.tags.valueof(_GDAL_METADATA_TAG)))
    return any(tag in page.tags for tag in _GEO_TAGS) or bool(is_scaled) or sidecars.describe(path)


def _depth_and_channel(axes: str) -> tuple[str, str]:
    """The letters of the depth axis and of the channel axis, each empty if there is none."""
    depth = "".join(axis for axis in axes if axis in _DEPTH_AXES)
    channel = "".join(axis for axis in axes if axis in _CHANNEL_AXES)
    if len(depth) > 1 or len(channel) > 1 or sorted(axes) != sorted(depth + "YX" + channel):
        names = ", ".join(tifffile.TIFF.AXES_NAMES.get(axis, axis) for axis in axes)
        raise ValueError(
            f"its axes are {axes} ({names}), but an image has at most one depth (Z) and one "
            "channel axis (C); save each time point or position as its own file"
        )
    return depth, channel


def _alphas(page: Any, read: Callable[[Box], NDArray[Any]], is_picture: bool) -> dict[int, int]:
    """The samples that are alpha, and the kind of each."""

    def is_alpha(sample: int, kind: int) -> bool:
        if kind == EXTRASAMPLE.UNASSALPHA and is_picture:
            shape = page.imagelength, page.imagewidth
            return is_opacity(lambda box: read(box)[..., sample], shape)
        return bool(kind != EXTRASAMPLE.UNSPECIFIED)

    extras = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
    return {sample: kind for sample, kind in extras if is_alpha(sample, kind)}


def _colours_and_bands(planes: NDArray[Any], page: Any, alphas: dict[int, int]) -> NDArray[Any]:
    """Colours and bands, masked where they are declared no-data or are transparent."""
    photometric = page.photometric
    if photometric == PHOTOMETRIC.YCBCR and page.compression in (
        COMPRESSION.JPEG,
        COMPRESSION.OJPEG,
    ):
        photometric = PHOTOMETRIC.RGB  # The JPEG decoder has converted it.
    if photometric not in _PHOTOMETRICS:
        name = getattr(photometric, "name", photometric)
        raise ValueError(f"its colours are stored as {name}; save it as RGB or grey")

    transparent = (planes[..., list(alphas)] == 0).any(axis=-1)
    if alphas:
        position, kind = next(iter(alphas.items()))
        alpha, planes = planes[..., position], np.delete(planes, list(alphas), axis=-1)
        if kind == EXTRASAMPLE.ASSOCALPHA:
            planes = unpremultiplied(planes, alpha)
    if photometric == PHOTOMETRIC.SEPARATED and planes.shape[-1] == 4:
        planes = cmyk_to_rgb(planes)
    planes = np.ascontiguousarray(planes)
    if NODATA_TAG in page.tags:
        matches = _equals(planes, float(page.tags.valueof(NODATA_TAG)))
        is_rgb = photometric == PHOTOMETRIC.RGB
        planes = masked_where(no_data(matches, planes.dtype, is_rgb=is_rgb), planes)
    return masked_where(transparent, planes)


def _equals(values: NDArray[Any], nodata: float) -> NDArray[np.bool_]:
    if values.dtype.kind == "f":
        # The tag is decimal text, which may round the lowest float to just outside its range.
        largest = float(np.finfo(values.dtype).max)
        nodata = float(np.clip(nodata, -largest, largest)) if math.isfinite(nodata) else nodata
    return np.asarray(np.isnan(values) if math.isnan(nodata) else values == nodata)


def _palette(page: Any) -> NDArray[np.uint8] | None:
    # The colour table of 16-bit data is only for display.
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None or page.bitspersample > 8:
        return None
    # The table has 16 bits, of which some writers fill only the lower 8.
    palette = page.colormap.T
    return np.array(palette >> 8 if palette.max() > 255 else palette, dtype=np.uint8)


def _black(page: Any) -> int | None:
    if page.photometric != PHOTOMETRIC.MINISWHITE:
        return None
    # Signed and floating-point values have no black of their own, and are negated.
    return {"b": 1, "u": 2**page.bitspersample - 1, "i": -1, "f": 0}.get(page.dtype.kind)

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
from . import sidecars, tiff_pages
from .axes import arranged, renamed
from .bands import is_opacity, no_data
from .choices import Scene
from .colours import cmyk_to_rgb, unpremultiplied
from .formats import NODATA_TAG
from .imagej import calibrated
from .limits import check_size, is_left_on_disk
from .orientation import ORIENTATION_TAG, upright
from .quiet import without_log_messages
from .raster import looks_like_channels, masked_where
from .stored import Stored
from .tiff_planes import Planes
from .tiff_spacing import ome_pixels, pixel_size, time_interval
from .windowed import Windowed, pointwise

_GEO_TAGS = (33550, 33922, 34264, 34735, 50844)
_GDAL_METADATA_TAG = 42112
# tifffile's letters. I and Q are pages that the file gives no meaning to.
_LETTERS = {"I": "Z", "Q": "Z", "S": "C", "E": "C"}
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


def has_time(path: Path, scene: Scene) -> bool:
    """Whether it names a time axis, without decoding it."""
    with _opened(path) as tiff:
        if not tiff.pages.first.description and not tiff.is_lsm:
            return False
        axes, shape = tiff_pages.axes_and_shape(tiff_pages.full_size_series(tiff, scene)[0])
        return "T" in axes and shape[axes.index("T")] > 1


def decode(path: Path, *, defer: bool, is_picture: bool, axes: str | None, scene: Scene) -> Stored:
    """Read a TIFF by its own axes or by `axes`; a georeferenced one goes to rasterio."""
    with _opened(path) as tiff:
        images, masks = tiff_pages.full_size_series(tiff, scene)
        page = images[0].keyframe
        stored, shape = tiff_pages.axes_and_shape(images)
        long = "".join(a for a, n in zip(stored, shape, strict=True) if n > 1 or a in "YX")
        if _is_for_gdal(path, page):
            from . import geotiff

            if set(long) - set("YXS"):
                raise ValueError(
                    f"it is a GeoTIFF of several pages (axes {long}); save them as its bands"
                )
            by_band = "T" in (axes or "")
            found = geotiff.decode(path, defer=defer, is_picture=is_picture, by_band=by_band)
            return replace(found, black=_black(page)).with_axes(axes)
        own = "".join(_LETTERS.get(axis, axis) for axis in stored)
        if stored == "QYX" and shape[0] > 1 and looks_like_channels(shape) and axes is None:
            # What tifffile makes of a (rows, cols, 2) array unless it is told otherwise.
            own = "YXC"
        letters = renamed(own, shape, axes)
        # Samples that the user calls slices or time points are no colours.
        are_samples = "S" not in stored or letters[stored.index("S")] == "C"
        orientation = page.tags.valueof(ORIENTATION_TAG, 1)
        kept = [at for at, n in enumerate(shape) if n > 1 or letters[at] in "YX"]
        letters, shape = "".join(letters[at] for at in kept), tuple(shape[at] for at in kept)
        pages = Planes(images, shape)
        raster = arranged(pages, letters)
        spatial = raster.shape
        pixel = images[0].dtype.itemsize * math.prod(shape) // math.prod(spatial)
        is_wanted = raster.has_time or (page.is_tiled and is_left_on_disk(spatial, pixel))
        if defer and is_wanted and pages.is_regular and orientation == 1 and not masks:
            check_size(pages.chunks, page.dtype.itemsize, "save it with smaller tiles")
            samples = raster.planes
        else:
            check_size(spatial, pixel)
            samples = arranged(tiff_pages.values(images).reshape(shape), letters).planes
        spacing, unit = pixel_size(tiff, images[0], is_volume="Z" in raster.axes)
        raster = replace(
            raster,
            spacing=spacing,
            unit=unit,
            interval=time_interval(tiff, images[0]),
            channel_names=_channel_names(tiff, images[0], samples.shape[-1]),
        )
        gaps = tiff_pages.values(masks).reshape(spatial) == 0 if masks else None
        palette = None if tiff.is_ome else _palette(page)
        imagej = tiff.imagej_metadata if tiff.is_imagej else None
        nodata = float(page.tags.valueof(NODATA_TAG)) if NODATA_TAG in page.tags else None

    def window(box: Box) -> NDArray[Any]:
        before = slice(0, 1) if isinstance(samples, Windowed) else slice(None)
        return np.asarray(samples[(before,) * (len(spatial) - 2) + box])

    alphas = _alphas(page, window, is_picture) if are_samples else {}
    shown = partial(_colours_and_bands, page=page, alphas=alphas, nodata=nodata)
    planes = pointwise(shown, len(spatial), samples) if are_samples else samples
    planes = planes if gaps is None else masked_where(gaps, planes)
    has_channels = planes.shape[-1] > 1
    if not has_channels:
        planes = pointwise(lambda part: part[..., 0], len(spatial), planes)
    raster = upright(replace(raster, values=planes, has_channels=has_channels), orientation)
    # Microscopes' programs save a display table as a palette, and ImageJ also as white-is-zero,
    # but the numbers remain the measurements.
    if imagej is not None:
        return calibrated(raster, imagej)
    return Stored(raster) if has_channels else Stored(raster, palette=palette, black=_black(page))


def _channel_names(tiff: Any, series: Any, count: int) -> tuple[str, ...]:
    names = []
    if tiff.is_ome:
        channels = ome_pixels(tiff, series).get("Channel", [])
        channels = channels if isinstance(channels, list) else [channels]
        names = [channel.get("Name", "") for channel in channels]
    elif tiff.is_imagej and isinstance(labels := tiff.imagej_metadata.get("Labels"), list):
        names = labels[:count]
    return tuple(map(str, names)) if len(names) == count else ()


def _is_for_gdal(path: Path, page: Any) -> bool:
    """Whether it has a place, or a scale that GDAL recorded."""
    is_scaled = re.search('role="(scale|offset)"', str(page.tags.valueof(_GDAL_METADATA_TAG)))
    return any(tag in page.tags for tag in _GEO_TAGS) or bool(is_scaled) or sidecars.describe(path)


def _alphas(page: Any, read: Callable[[Box], NDArray[Any]], is_picture: bool) -> dict[int, int]:
    """The samples that are alpha, and the kind of each."""

    def is_alpha(sample: int, kind: int) -> bool:
        if kind == EXTRASAMPLE.UNASSALPHA and is_picture:
            shape = page.imagelength, page.imagewidth
            return is_opacity(lambda box: read(box)[..., sample], shape)
        return bool(kind != EXTRASAMPLE.UNSPECIFIED)

    extras = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
    return {sample: kind for sample, kind in extras if is_alpha(sample, kind)}


def _colours_and_bands(
    planes: NDArray[Any], page: Any, alphas: dict[int, int], nodata: float | None
) -> NDArray[Any]:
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
    if nodata is not None:
        matches = _equals(planes, nodata)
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

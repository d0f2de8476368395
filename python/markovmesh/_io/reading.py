"""Reading images, labels and masks."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from .._base.types import Shape
from . import nifti, npy
from .alignment import check_aligned
from .formats import SIGNATURE, Format, format_of
from .raster import Raster, StrPath, masked_where
from .stored import Stored
from .windowed import Windowed, in_memory, pointwise, windows_of

if TYPE_CHECKING:
    from PIL import Image


def read(path: StrPath | Image.Image, *, defer: bool = False) -> Raster:
    """An image file or a Pillow image as a viewer shows it, with its axes and its place.

    With `defer`, the values of a large tiled TIFF, GeoTIFF or `.npy` file stay on disk.
    """
    return _decode(path, "picture", defer).picture()


def read_image(path: StrPath) -> NDArray[Any]:
    """Read an image file.

    Palettes become colours, CMYK becomes RGB, white-is-zero is turned over, and the EXIF
    orientation is applied. Alpha is not returned as a channel, but a fourth band of
    measurements is.

    Parameters
    ----------
    path
        A PNG, JPEG, TIFF, BMP, GIF, WebP, PGM, PPM or `.npy` file; a GeoTIFF, with the `geo`
        extra; or a NIfTI volume, with the `medical` extra.

    Returns
    -------
    Values shaped ([depth,] rows, cols[, channels]), in the stored dtype unless the file gives
    them a scale or an offset. It is a masked array if any pixel is fully transparent or declared
    as no-data.
    """
    return in_memory(read(path).values)


def read_labels(path: StrPath) -> NDArray[Any]:
    """Read a mask or label file's own values, such as a palette's indices.

    Returns
    -------
    Whole numbers, shaped ([depth,] rows, cols), with a last axis of 3 if the labels are RGB
    colours. It is a masked array if any site is missing: no-data, NaN, -1, a transparent
    pixel, or a transparent index other than 0. Missing sites hold -1 under the mask,
    unless the file stores them as 0.
    """
    labels: NDArray[Any] = read_label_raster(path).values
    return labels


def read_label_raster(source: StrPath | Image.Image) -> Raster:
    """What `read_labels` gives, with its place."""
    stored = _decode(source, "labels")
    values, missing = np.ma.getdata(stored.raster.values), _missing(stored, stored.raster.values)
    path = stored.raster.name
    if values.dtype.kind == "f":
        missing = missing | np.isnan(values)
        values = whole_numbers(np.where(missing & (values != 0), -1, values), path)
    if not stored.raster.has_channels and (missing & (values != 0)).any():
        signed = np.int64 if values.dtype.itemsize > 4 else np.promote_types(values.dtype, np.int8)
        values = np.where(missing & (values != 0), -1, values.astype(signed))
    return replace(stored.raster, values=masked_where(missing | (values == -1), values))


def _missing(stored: Stored, values: NDArray[Any]) -> NDArray[np.bool_]:
    # In other programs' files, a transparent index 0 is more often a background class than a gap.
    gaps = [index for index in stored.transparent if index or stored.is_own]
    missing = np.ma.getmaskarray(values)
    return missing | np.isin(np.ma.getdata(values), gaps) if gaps else missing


def whole_numbers(values: NDArray[Any], path: StrPath) -> NDArray[np.int32]:
    is_label = (values == np.rint(values)) & (np.abs(values) < np.float64(2**31))
    if not is_label.all():
        raise ValueError(
            f"{path} holds the value {values[~is_label][0]}, but labels are whole numbers; "
            "if it was resized, resize the original with nearest-neighbour interpolation"
        )
    return values.astype(np.int32)


def read_mask(
    path: StrPath | Image.Image,
    *,
    like: Raster | None = None,
    shape: Shape = (),
    defer: bool = False,
) -> Any:
    """True where a mask file is neither zero, nor black, nor missing (as -1 is).

    With `like`, a mask that does not lie on that image's grid is refused. An array of the
    expected `shape` has no channels.
    """
    stored = _decode(path, "mask", defer)
    raster = stored.raster
    if raster.has_channels is None and raster.values.shape == shape:
        raster = replace(raster, has_channels=False)
    if like is not None:
        check_aligned(raster, like)
    planes, axes = raster.planes, len(raster.shape)
    if stored.palette is not None:
        # Programs that shrink a black and white picture order its palette as they please.
        black = np.flatnonzero(~stored.palette.any(axis=1)).tolist()
        outside = [] if stored.is_own else [*black, *stored.transparent]
        parts = (np.ma.compressed(planes[window]) for window in windows_of(planes, axes))
        if any(np.isin(part, outside).any() for part in parts):
            planes = stored.picture().planes
        else:
            planes = pointwise(
                lambda part: masked_where(_missing(stored, part), part), axes, planes
            )
    if format_of(Path(raster.name)) is Format.JPEG or getattr(path, "format", None) == "JPEG":
        # Compression leaves ripples in the black.
        planes = planes > planes.max() // 2
    return pointwise(_is_not_zero, axes, planes)


def _is_not_zero(planes: NDArray[Any]) -> NDArray[np.bool_]:
    values = np.ma.filled(planes, 0)
    return np.asarray(((values != 0) & (values != -1) & ~np.isnan(values)).any(axis=-1))


def is_own_output(path: Path) -> bool:
    """Whether the file records that this package wrote it."""
    try:
        with _errors_naming(path):
            return path.is_file() and _software(path) == SIGNATURE
    except (ValueError, ImportError):
        return False


def _software(path: Path) -> str | None:
    match format_of(path):
        case Format.PNG | Format.JPEG:
            from . import pillow

            return pillow.software(path)
        case Format.TIFF:
            from . import tiff

            return tiff.software(path)
        case Format.NIFTI:
            return nifti.software(path)
        case Format.NUMPY:
            return npy.software(path)
        case _:
            return None


def _decode(
    source: StrPath | Image.Image,
    content: Literal["picture", "labels", "mask"],
    defer: bool = False,
) -> Stored:
    is_picture = content == "picture"
    if not isinstance(source, str | os.PathLike):
        from . import pillow

        return pillow.convert(source)
    path = Path(source)
    # Each library has its own words for a file that is absent or forbidden; these are Python's.
    path.open("rb").close()
    with _errors_naming(path):
        match format_of(path):
            case Format.TIFF:
                from . import tiff

                stored = tiff.decode(path, defer=defer, is_picture=is_picture)
            case Format.NIFTI:
                stored = nifti.decode(path, is_picture=is_picture)
            case Format.NUMPY:
                stored = npy.decode(path, defer)
            case _:
                from . import pillow

                stored = pillow.decode(path, scale_greys=content != "labels", is_picture=is_picture)
        values = stored.raster.values
        if values.dtype.kind not in "biuf" or values.ndim not in (2, 3, 4) or not values.size:
            raise ValueError(
                f"it holds {values.dtype} values of shape {values.shape}, but an image is real "
                "numbers with 2 to 4 axes"
            )
    if isinstance(values, Windowed):
        # Damage may lie in any window.
        values = replace(values, read=_errors_naming(path)(values.read))
    return replace(stored, raster=replace(stored.raster, values=values, name=str(path)))


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """Put the file's name on whatever a decoder raises, which for damaged data is any type."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{path}: {error}", name=error.name) from error
    except MemoryError as error:
        raise MemoryError(f"{path}: there is not enough memory to decode it") from error
    except Exception as error:
        # rasterio's message only points to its cause.
        detail = " ".join(str(error.__cause__ or error).split()) or type(error).__name__
        if not isinstance(error, ValueError | OSError):
            detail = f"it may be damaged or truncated ({detail})"
        raise ValueError(f"{path} cannot be read: {detail}") from error

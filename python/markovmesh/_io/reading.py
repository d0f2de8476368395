"""Reading images, labels and masks."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from .._base.types import Shape
from . import alignment, dicom, microscope, netcdf, nifti, npy, ome_zarr, slices
from .axes import checked_axes, with_axes
from .choices import Channels, Scene, scene_index, with_channels
from .formats import SIGNATURE, Format, format_of
from .raster import Raster, StrPath, masked_where
from .stored import Stored
from .windowed import Windowed, in_memory, pointwise, windows_of

if TYPE_CHECKING:
    from PIL import Image

_Content = Literal["picture", "labels", "mask"]
_NAMING_THEIR_AXES = (Format.ZARR, Format.NETCDF, Format.MICROSCOPE, Format.DICOM)


def read(
    path: StrPath | Image.Image,
    *,
    defer: bool = False,
    axes: str | None = None,
    scene: Scene = None,
    slices: bool = False,
) -> Raster:
    """An image file or a Pillow image as a viewer shows it, with its axes and its place.

    With `defer`, the values of a time-lapse or of a large file stay on disk if its format allows.
    """
    axes = None if axes is None else checked_axes(axes)
    if slices and isinstance(path, str | os.PathLike) and not is_one_image(Path(path)):
        return read_planes(_planes_in(Path(path)), axes).loaded(defer=defer)
    return _decode(path, "picture", defer, axes, scene).picture()


def open_image(
    path: StrPath | Sequence[StrPath],
    *,
    axes: str | None = None,
    scene: Scene = None,
    slices: bool = False,
    stack: bool = False,
) -> Raster:
    """Open an image that needs more than its path, to pass wherever a path is taken.

    A time-lapse or a large image is read only as it is needed.

    Parameters
    ----------
    path
        A file or a folder, or with `slices` or `stack` a list of files.
    axes
        A letter from TCZYX for each stored axis, if the file names none or the wrong ones.
    scene
        The name or the number, from 0, of one of several scenes, positions or DICOM series.
    slices
        Whether the files are planes, in the order of their names. They are a volume, or time
        points if `axes` starts with T.
    stack
        Whether the files are bands, in the order given. They must lie on one grid.
    """
    one = partial(read, defer=True, axes=axes, scene=scene, slices=slices)
    if not isinstance(path, list | tuple):
        if stack:
            raise ValueError(f"stack=True needs a list of the bands' files, but got {path}")
        return one(path)  # type: ignore[arg-type]
    if not path:
        raise ValueError("the list of files is empty; check the folder and the pattern")
    if stack:
        return alignment.stack([*map(one, path)])
    if slices:
        return read_planes([*map(Path, path)], axes and checked_axes(axes))
    raise ValueError("say what the files are: pass stack=True for bands, or slices=True for planes")


def is_one_image(folder: Path) -> bool:
    """Whether a folder is a Zarr store or holds DICOM files, and so is no list of images."""
    if not folder.is_dir():
        return False
    if ome_zarr.is_store(folder):
        return True
    kinds = {file: format_of(file) for file in folder.iterdir()}
    # Masks and earlier labels may lie beside a series, and a stray DICOM file among pictures.
    pictures = sum(kind not in (None, Format.DICOM, Format.NIFTI) for kind in kinds.values())
    others = (file for file, kind in kinds.items() if kind in (None, Format.DICOM))
    found = (True for file in others if dicom.is_dicom(file))
    return any(islice(found, pictures, None))


def has_time(path: Path, scene: Scene = None) -> bool:
    """Whether a file has a time axis of its own. A bad one is left for `read` to report."""
    with suppress(ValueError, OSError, ImportError), errors_naming(path):
        kind = _format_to_read(path)
        if kind in (Format.TIFF, Format.SLIDE):
            from . import tiff

            return tiff.has_time(path, scene)
        if kind in _NAMING_THEIR_AXES and not (kind is Format.DICOM and path.is_dir()):
            return _decode_file(path, "picture", True, None, scene).raster.has_time
    return False


def _planes_in(folder: Path) -> list[Path]:
    files = [file for file in folder.iterdir() if format_of(file) and file.name[0] != "."]
    if not files:
        raise ValueError(f"{folder} holds no image files")
    return [file for file in files if not is_own_output(file)] or files


def read_planes(files: Sequence[Path], axes: str | None, *, are_labels: bool = False) -> Raster:
    """Files in their natural order as a volume, or as a time-lapse if `axes` starts with T."""
    files = sorted(files, key=slices.natural_order)
    if axes is not None and axes[0] not in "TZ":
        raise ValueError(f"axes={axes} must start with Z or T, the axis that the files count")
    slices.check_numbering(files)
    plane = partial(read, axes=axes[1:] if axes and len(axes) > 3 else None)
    is_time = axes is not None and axes[0] == "T"
    raster = slices.of_files(files, read_label_raster if are_labels else plane, is_time=is_time)
    # Each window of a volume would read all its files again.
    return replace(raster, name=str(files[0].parent)).loaded(defer=is_time)


def read_image(
    path: StrPath,
    *,
    axes: str | None = None,
    channel: Channels = None,
    scene: Scene = None,
    slices: bool = False,
) -> NDArray[Any]:
    """Read an image file.

    Palettes become colours, CMYK becomes RGB, white-is-zero is turned over, and the EXIF
    orientation is applied. Alpha is not returned as a channel, but a fourth band of
    measurements is.

    Parameters
    ----------
    path
        A PNG, JPEG, TIFF, slide, BMP, GIF, WebP, PGM, PPM or `.npy` file; or, with an extra,
        GeoTIFF, NIfTI, DICOM, OME-Zarr, netCDF or a microscope's own format.
    axes, scene, slices
        As for `open_image`.
    channel
        The channels to keep, by name or by number from 0.

    Returns
    -------
    Values shaped ([time,] [depth,] rows, cols[, channels]), in the stored dtype unless the file
    gives them a scale or an offset. It is a masked array if any pixel is fully transparent or
    declared as no-data.
    """
    raster = read(path, defer=channel is not None, axes=axes, scene=scene, slices=slices)
    return in_memory(with_channels(raster, channel).values)


def read_labels(path: StrPath) -> NDArray[Any]:
    """Read a mask or label file's own values, such as a palette's indices.

    Returns
    -------
    Whole numbers, shaped ([time,] [depth,] rows, cols), with a last axis of 3 if the labels are
    RGB colours. It is a masked array if any site is missing: no-data, NaN, -1, a transparent
    pixel, or a transparent index other than 0. Missing sites hold -1 under the mask,
    unless the file stores them as 0.
    """
    labels: NDArray[Any] = read_label_raster(path).values
    return labels


def read_label_raster(
    source: StrPath | Image.Image, like: Raster | None = None, *, axes: str | None = None
) -> Raster:
    """What `read_labels` gives, with its place. `like` is the image that they belong to."""
    stored = _along(_decode(source, "labels", axes=axes), like)
    values, missing = np.ma.getdata(stored.raster.values), _missing(stored, stored.raster.values)
    path = stored.raster.name
    if values.dtype.kind == "f":
        missing = missing | np.isnan(values)
        values = whole_numbers(np.where(missing & (values != 0), -1, values), path)
    if not stored.raster.has_channels and (missing & (values != 0)).any():
        signed = np.int64 if values.dtype.itemsize > 4 else np.promote_types(values.dtype, np.int8)
        values = np.where(missing & (values != 0), -1, values.astype(signed))
    return replace(stored.raster, values=masked_where(missing | (values == -1), values))


def _along(stored: Stored, like: Raster | None) -> Stored:
    """Labels or a mask, with the axes of their image where their own file leaves them open."""
    if like is None:
        return stored
    raster, order = nifti.turned_like(stored.raster, like), like.order.replace("C", "")
    is_unnamed = raster.has_channels is None or raster.nifti_header is not None
    if is_unnamed and raster.values.ndim == len(order):
        raster = with_axes(raster, order)
    elif like.has_time and raster.values.shape == like.shape:
        raster = replace(raster, has_channels=False, has_time=True)
    elif like.has_time and raster.axes == "YXC" and like.georeference:
        raster = with_axes(raster, "TYX")
    return replace(stored, raster=raster)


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
    stored = _along(_decode(path, "mask", defer), like)
    raster = stored.raster
    if raster.has_channels is None and raster.values.shape == shape:
        raster = replace(raster, has_channels=False)
    if like is not None:
        alignment.check_aligned(
            raster, like.at(0) if like.has_time and not raster.has_time else like
        )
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
        with errors_naming(path):
            return path.exists() and _software(path) == SIGNATURE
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
        case Format.ZARR:
            return ome_zarr.software(path)
        case Format.NETCDF:
            return netcdf.software(path)
        case _:
            return None


def _decode(
    source: StrPath | Image.Image,
    content: _Content,
    defer: bool = False,
    axes: str | None = None,
    scene: Scene = None,
) -> Stored:
    if not isinstance(source, str | os.PathLike):
        from . import pillow

        return pillow.convert(source).with_axes(axes)
    path = Path(source)
    if not is_one_image(path):
        if path.is_dir() and content != "picture":
            return Stored(read_planes(_planes_in(path), None, are_labels=True))
        # Each library has its own words for a file that is absent or forbidden; these are Python's.
        path.open("rb").close()
    with errors_naming(path):
        stored = _decode_file(path, content, defer, axes, scene)
        raster, values = stored.raster, stored.raster.values
        most = 4 + (raster.has_time or raster.has_channels is None)
        if values.dtype.kind not in "biuf" or not 2 <= values.ndim <= most or not values.size:
            raise ValueError(
                f"it holds {values.dtype} values of shape {values.shape}, but an image is real "
                "numbers with 2 to 4 axes, and perhaps time"
            )
        values = raster.loaded(defer=defer).values
    if isinstance(values, Windowed):
        # Damage may lie in any window.
        values = replace(values, read=errors_naming(path)(values.read))
    return replace(stored, raster=replace(raster, values=values, name=str(path)))


def _format_to_read(path: Path) -> Format | None:
    """By the name's extension, or else by what is there."""
    if path.is_dir():
        return Format.ZARR if ome_zarr.is_store(path) else Format.DICOM
    if kind := format_of(path):
        return kind
    if dicom.is_dicom(path):
        return Format.DICOM
    return Format.MICROSCOPE if microscope.has_plugin(path) else None


def _decode_file(
    path: Path, content: _Content, defer: bool, axes: str | None, scene: Scene
) -> Stored:
    is_picture = content == "picture"
    match _format_to_read(path):
        case Format.TIFF | Format.SLIDE:
            from . import tiff

            return tiff.decode(path, defer=defer, is_picture=is_picture, axes=axes, scene=scene)
        case Format.MICROSCOPE:
            return microscope.decode(path, axes, scene)
        case Format.NETCDF:
            return netcdf.decode(path, axes, scene)
        case Format.ZARR:
            return ome_zarr.decode(ome_zarr.opened(path), axes, scene)
        case Format.DICOM:
            return dicom.decode(path, scene).with_axes(axes)
        case Format.NIFTI:
            stored = nifti.decode(path, is_picture=is_picture)
        case Format.NUMPY:
            stored = npy.decode(path, defer)
        case _:
            from . import pillow

            stored = pillow.decode(path, scale_greys=content != "labels", is_picture=is_picture)
            if axes is not None and set(axes) - set("YXC"):
                raise ValueError(f"it is one flat picture, so axes={axes} does not fit")
    scene_index([""], scene)
    return stored.with_axes(axes)


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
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

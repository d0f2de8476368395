"""Writing labels and pictures, in the format that the name asks for."""

import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import geotiff, netcdf, nifti, npy, ome_zarr, ome_zarr_writer
from .atomic import atomic_folder, atomic_write
from .axes import arranged, checked_axes, in_order, is_complete, with_axes
from .colours import label_colours
from .formats import Format, format_of, split_name
from .limits import MAX_PIXELS, describe_shape, is_left_on_disk
from .raster import Raster, StrPath, filled, looks_like_channels
from .reading import read
from .windowed import Windowed, in_memory, pointwise, windows_of

LABEL_FORMATS = (Format.PNG, Format.TIFF, Format.NIFTI, Format.NUMPY, Format.ZARR, Format.NETCDF)
IMAGE_FORMATS = (*LABEL_FORMATS, Format.JPEG)
_PICTURE_DTYPES = {Format.PNG: ("uint8", "uint16"), Format.JPEG: ("uint8",)}
_LARGEST_LABEL = 2**31 - 1


def write_labels(
    path: StrPath,
    labels: ArrayLike,
    *,
    like: StrPath | Raster | None = None,
    first_label: int = 0,
    axes: str | None = None,
) -> None:
    """Write labels so that the file's values are the labels, and a viewer shows colours.

    Parameters
    ----------
    path
        Ends in `.png`, `.tif`, `.nii`, `.nii.gz`, `.npy`, `.ome.zarr` or `.nc`. It is replaced
        atomically.
    labels
        Whole numbers, shaped ([time,] [depth,] rows, cols). Sites that are -1 or masked are
        missing.
    like
        The image file whose axes, georeferencing, affine or pixel size the output keeps.
    first_label
        With 0, missing sites are the no-data value 255 (65535 for larger labels), or -1 in NIfTI
        and `.npy`. With 1, every label is raised by one and missing sites are 0.
    axes
        A letter from TZYX for each axis of `labels`, if `like` does not say.
    """
    checked_format(Path(path), LABEL_FORMATS, "labels")
    array, source = _with_axes(labels, _source(like), axes)
    largest, has_missing = _checked_labels(array)
    write_checked_labels(Path(path), array, largest, has_missing, source, first_label)


def _with_axes(labels: Any, like: Raster | None, axes: str | None) -> tuple[Any, Raster | None]:
    """The labels in a raster's order of axes, and an image that says what those are."""
    array = np.asanyarray(labels)
    if hasattr(labels, "dims") and is_complete(letters := axes or netcdf.letters(labels)):
        own = netcdf.of_data_array(labels.compute(), letters).loaded(defer=False)
        return own.values, like or own
    order = like.order.replace("C", "") if like else ""
    if axes is None:
        if like and len(order) == array.ndim:
            return arranged(array, order).values, like
        is_bare = like is None or like.has_channels is None
        if not (is_bare and array.ndim == 4):
            return array, like
        raise ValueError(f"labels have shape {array.shape}; name their axes, as in axes='TZYX'")
    if len(axes := checked_axes(axes)) != array.ndim or "C" in axes:
        raise ValueError(f"labels have shape {array.shape}, so axes={axes} does not fit")
    own = replace(arranged(array, axes), order=axes)
    if like is None or like.has_channels is None:
        return own.values, own
    if like.has_time != own.has_time:
        like = with_axes(like, axes + "C" * (like.values.ndim > array.ndim))
    return (array if like.nifti_header is not None and not own.has_time else own.values), like


def write_checked_labels(
    path: Path,
    labels: NDArray[Any] | Windowed,
    largest: int,
    has_missing: bool,
    like: Raster | None,
    first_label: int,
    *,
    is_signed: bool = False,
) -> None:
    """`write_labels`, for labels up to `largest` in size that may have missing sites.

    Each window of `Windowed` labels is asked for once.
    """
    kind = checked_format(path, LABEL_FORMATS, "labels")
    if first_label not in (0, 1):
        raise ValueError(f"first_label is {first_label!r}; it must be 0 or 1")
    dtype = _label_dtype(kind, largest, first_label, has_missing, is_signed)
    nodata = 0 if first_label else -1 if dtype.kind == "i" else int(np.iinfo(dtype).max)

    def as_stored(part: NDArray[Any]) -> NDArray[Any]:
        values = np.ma.getdata(part).astype(dtype)
        values += first_label
        values[_is_missing(part)] = nodata
        return np.asarray(values)

    values = pointwise(as_stored, labels.ndim, labels, defer=True)
    has_time = like is not None and like.has_time and labels.shape == like.shape
    values = replace(values, has_time=has_time)
    if kind is Format.PNG or not (has_time or is_left_on_disk(labels.shape, 1)):
        values = in_memory(values)
    palette = _palette(first_label) if dtype == np.uint8 else None
    raster = _placed(path, kind, Raster(values, has_channels=False), like)
    if kind is Format.ZARR:
        _write_zarr(path, raster, range(first_label, first_label + largest + 1), nodata)
        return

    with atomic_write(path) as temporary:
        if kind is Format.PNG:
            from . import pillow

            is_used = has_missing and bool((values == nodata).any())
            pillow.write_label_png(temporary, values, palette, nodata if is_used else None)
        elif kind is Format.TIFF:
            _write_tiff(temporary, raster, nodata=nodata, palette=palette)
        elif kind is Format.NIFTI:
            nifti.write(temporary, raster, is_labels=True)
        elif kind is Format.NETCDF:
            netcdf.write(temporary, raster, nodata)
        else:
            npy.write(temporary, _as_given(raster))


def write_image(
    path: StrPath, array: ArrayLike | Windowed, *, like: StrPath | Raster | None = None
) -> None:
    """Write a picture or probabilities, shaped ([depth,] rows, cols[, channels]), unscaled.

    `like` is the image whose place the output keeps. It also says whether three axes are a
    volume; without it, they are if the last is longer than 4. Masked values become NaN or
    transparent where the format has either, and otherwise 0.
    """
    path = Path(path)
    kind = checked_format(path, IMAGE_FORMATS, "images")
    values: Any = array if isinstance(array, Windowed) else np.asanyarray(array)
    if values.dtype.kind not in "biuf" or not 2 <= values.ndim <= 5 or not values.size:
        raise ValueError(f"{values.dtype} values of shape {values.shape} are not an image")
    values = pointwise(_storable, getattr(values, "axes", 2), values)
    if kind in (Format.PNG, Format.JPEG, Format.NUMPY):
        values = in_memory(values)
    source = _source(like)
    has_channels = values.ndim == 4 or looks_like_channels(values.shape)
    if source is not None:
        has_channels = values.ndim > len(source.shape)
    raster = _placed(path, kind, Raster(values, has_channels), source)
    if kind is Format.ZARR:
        _write_zarr(path, raster)
        return

    with atomic_write(path) as temporary:
        if kind is Format.TIFF:
            _write_tiff(temporary, raster)
        elif kind is Format.NIFTI:
            nifti.write(temporary, raster)
        elif kind is Format.NETCDF:
            netcdf.write(temporary, raster)
        elif kind is Format.NUMPY:
            npy.write(temporary, filled(_as_given(raster)))
        else:
            from . import pillow

            write = pillow.write_png if kind is Format.PNG else pillow.write_jpeg
            write(temporary, raster.planes)


def _storable(values: NDArray[Any]) -> NDArray[Any]:
    values = values * np.uint8(255) if values.dtype == bool else values
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _as_given(raster: Raster) -> Any:
    """The values in the user's order of axes, for a format that does not name them."""
    order = raster.order.replace("C", "")
    if raster.nifti_header is not None or order in ("", raster.axes.removesuffix("C")):
        return raster.values
    return in_order(in_memory(raster.values), raster.axes, order)


def _write_zarr(
    path: Path, raster: Raster, labels: range | None = None, nodata: int | None = None
) -> None:
    if path.exists() and not ome_zarr.is_store(path) and (path.is_file() or any(path.iterdir())):
        raise FileExistsError(f"{path} exists and is no Zarr store; choose another name")
    if ome_zarr_writer.image_of(path) is not None:
        path.parent.mkdir(exist_ok=True)
    with atomic_folder(path) as folder:
        ome_zarr_writer.write(folder, raster, path, labels, nodata)
    if labels is not None:
        ome_zarr_writer.register(path)


def checked_format(path: Path, formats: tuple[Format, ...], content: str) -> Format:
    """The format that `path` asks for, which must be one of `formats`."""
    kind = format_of(path)
    if kind is None or kind not in formats:
        raise ValueError(
            f"{path}: {content} cannot be written in this format; end the name in one of "
            + ", ".join(choice.value[0] for choice in formats)
        )
    return kind


def can_hold(kind: Format | None, channels: int, dtype: np.dtype[Any]) -> bool:
    """Whether the format stores pixels of this kind without loss of range."""
    return kind not in _PICTURE_DTYPES or (
        channels in (1, 3) and dtype.name in _PICTURE_DTYPES[kind]
    )


def check_holds_shape(path: Path, shape: tuple[int, ...], has_time: bool = False) -> None:
    """Refuse a volume for a format that holds one plane, and a size that it cannot be given."""
    kind = format_of(path)
    if has_time and kind in (Format.TIFF, Format.NIFTI):
        is_streamed = math.prod(shape[1:]) <= MAX_PIXELS
    else:
        is_flat_tiff = kind is Format.TIFF and len(shape) == 2
        is_streamed = is_flat_tiff or kind in (Format.NUMPY, Format.ZARR, Format.NETCDF)
    if math.prod(shape) > MAX_PIXELS and not is_streamed:
        raise ValueError(
            f"{path}: {describe_shape(shape)} pixels are past the limit of {MAX_PIXELS:,} for "
            f"this format; end the name in {'.tif or ' * (len(shape) == 2)}.npy or .ome.zarr"
        )
    if len(shape) > 2 and kind in _PICTURE_DTYPES:
        raise ValueError(
            f"{path}: this format cannot hold a {'time-lapse' if has_time else 'volume'} "
            f"({describe_shape(shape)}); end the name in .tif or .nii.gz"
        )


def _check_holds(path: Path, raster: Raster) -> None:
    check_holds_shape(path, raster.shape, raster.has_time)
    channels, dtype = raster.planes.shape[-1], raster.values.dtype
    if not can_hold(format_of(path), channels, dtype):
        raise ValueError(
            f"{path}: this format cannot hold {channels}-channel {dtype}; end the name in .tif"
        )


def _is_missing(labels: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(np.ma.getmask(labels) | (np.ma.getdata(labels) == -1))


def _checked_labels(labels: NDArray[Any]) -> tuple[int, bool]:
    """The largest label, and whether any is missing."""
    if labels.dtype.kind not in "biu":
        raise TypeError(f"labels have dtype {labels.dtype}; convert them to integers")
    if labels.ndim not in (2, 3, 4) or not labels.size:
        raise ValueError(
            f"labels have shape {labels.shape}; they must be ([time,] [depth,] rows, cols)"
        )
    ends, has_missing = [], False
    for window in windows_of(labels, labels.ndim):
        missing = _is_missing(labels[window])
        values = np.where(missing, 0, np.ma.getdata(labels[window]))
        ends += [int(values.min()), int(values.max())]
        has_missing |= bool(missing.any())
    if min(ends) < 0 or max(ends) >= _LARGEST_LABEL:
        raise ValueError(
            f"labels run from {min(ends)} to {max(ends)}; they must be from 0 to "
            f"{_LARGEST_LABEL - 1}, or -1 for a missing site"
        )
    return max(ends), has_missing


def _label_dtype(
    kind: Format, largest: int, first_label: int, has_missing: bool, is_signed: bool
) -> np.dtype[Any]:
    """The smallest dtype that holds the labels and, if one is needed, a value for missing sites."""
    is_signed |= first_label == 0 and kind in (Format.NIFTI, Format.NUMPY)
    needs_spare = first_label == 1 or has_missing or kind is Format.TIFF
    choices = (np.int16,) if is_signed else (np.uint8, np.uint16)
    fitting = (dtype for dtype in choices if largest + needs_spare <= np.iinfo(dtype).max)
    return np.dtype(next(fitting, np.int32))


def _palette(first_label: int) -> NDArray[np.uint8]:
    """A label has the same colour however it is numbered, and missing sites are black."""
    colours = np.vstack([label_colours(255), np.zeros(3, np.uint8)])
    return np.roll(colours, first_label, axis=0)


def _source(like: StrPath | Raster | None) -> Raster | None:
    return like if like is None or isinstance(like, Raster) else read(like, defer=True)


def _placed(path: Path, kind: Format, raster: Raster, source: Raster | None) -> Raster:
    """`raster` with the place and the pixel size of `source`, if the format can hold it."""
    if source is not None and source.has_time:
        source = source.at(0) if raster.shape == source.shape[1:] else source
        raster = replace(raster, has_time=source.has_time)
    _check_holds(path, raster)
    # An array that does not name its axes has no place to keep either.
    if source is None or source.has_channels is None:
        return raster
    if raster.shape == source.shape[1:] and len(source.shape) == 3 and source.nifti_header is None:
        # The pages of a TIFF were taken as channels.
        spacing = source.spacing and source.spacing[1:]
        source = replace(raster, name=source.name, spacing=spacing, unit=source.unit)
    if raster.shape != source.shape:
        raise ValueError(
            f"{path} would be {describe_shape(raster.shape)} but {source.name} is "
            f"{describe_shape(source.shape)}; `like` must be the image that it was made from"
        )
    for place, what, keeper in (
        (source.georeference, "georeferencing", Format.TIFF),
        (source.nifti_header, "affine", Format.NIFTI),
        (source.coordinates, "coordinates", Format.NETCDF),
    ):
        if place is not None and kind is not keeper:
            warnings.warn(
                f"{path} does not keep the {what} of {source.name}; to keep it, end the name "
                f"in {keeper.value[0]}",
                stacklevel=3,
            )
    return replace(source, values=raster.values, has_channels=raster.has_channels)


def _write_tiff(
    path: Path,
    raster: Raster,
    *,
    nodata: int | None = None,
    palette: NDArray[np.uint8] | None = None,
) -> None:
    if raster.georeference is not None:
        geotiff.write(path, raster, nodata=nodata, palette=palette)
    else:
        from . import tiff_writer

        is_ome = split_name(path)[1].startswith(".ome")
        tiff_writer.write(path, raster, nodata=nodata, palette=palette, is_ome=is_ome)

"""The one door for input: whatever the user passed becomes sites, channels and a mask."""

import math
import os
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import _io
from .._base.boxes import around, extents, within
from .._base.types import Array, Box, Mask, Shape
from .._io import Raster, netcdf, ome_zarr
from .._io.axes import is_complete
from .options import ChannelAxis as ChannelAxis
from .options import Reading, ReadOptions, as_options

#: An array, a masked array, a Pillow image or a path.
ImageLike = Any

T = TypeVar("T")

MAX_CHANNELS = 4096
#: Small boxes are read together if they lie in one stored chunk, up to about this many values.
_MAX_READ = 1 << 24
#: Converting this many values of an array takes about as long as to begin reading a box.
_MAX_READ_FOR_EACH = 1 << 14
_NATIVE_TYPES = frozenset(map(np.dtype, ["uint8", "uint16", "int16", "float32", "float64"]))


class Pixels(NamedTuple):
    """Part of an image in memory, in a type that the extension reads."""

    values: Array  #: (depth, rows, cols, channels); NaN is missing
    valid: Mask | None  #: (depth, rows, cols)

    def present(self) -> Mask | None:
        """Which sites have any channel, or None if they all do."""
        present = self.valid
        if self.values.dtype.kind == "f" and np.isnan(self.values[..., 0]).any():
            known: Mask = np.asarray(~np.isnan(self.values).all(axis=-1))
            present = known if present is None else present & known
        return present

    def crop(self, box: Box | tuple[Array, ...]) -> "Pixels":
        return Pixels(self.values[box], None if self.valid is None else self.valid[box])

    def copy(self) -> "Pixels":
        return Pixels(self.values.copy(), None if self.valid is None else self.valid.copy())


class LazyImage:
    """An image that is fetched each time it is opened, so that a list of them takes no memory."""

    path: str | None

    def load(self) -> ImageLike:
        raise NotImplementedError

    def time_lapse(self) -> Any:
        """The `TimeLapse` that it stands for, if it has time points and so cannot be loaded."""


@dataclass(frozen=True)
class Layout:
    """What a fitted model knows about the axes of its images."""

    ndim: int  #: 2 for flat images and 3 for volumes
    channels: int
    has_channel_axis: bool


@dataclass(frozen=True)
class Image:
    """An image whose axes are understood. Its values are read a box at a time."""

    source: Any  #: anything that can be sliced like an array
    mask: Any | None
    channel_axis: int | None
    name: str = "image"
    #: The pixels that are to be labelled, if not all. The rest is still their context.
    region: Box | None = None
    #: The file or picture that it came from, which knows its place and its pixel size.
    raster: Raster | None = None
    #: What was worked out from the whole image; see `remember`.
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    def remember(self, key: Hashable, work: Callable[[], T]) -> T:
        """The result of a pass over the image, which is made once for it and all its regions."""
        if key not in self.memo:
            self.memo[key] = work()
        result: T = self.memo[key]
        return result

    def limited_to(self, region: Box) -> "Image":
        """The same image, of which models label only this box of pixels."""
        part = replace(self, region=(slice(0, 1), *region)[-3:])
        object.__setattr__(part, "memo", self.memo)
        return part

    def as_stored(self) -> "Image":
        """The numbers in its file, without the scale and offset that the file gives them."""
        if self.raster is None or self.raster.calibration is None:
            return self
        source = _io.pointwise(self.raster.calibration.undo, len(self.user_shape), self.source)
        return replace(self, source=source, raster=None, region=None)

    def in_colour(self) -> "Image":
        """A grey image as three equal channels, and any other as it is."""
        if self.channels != 1:
            return self
        axes, axis = len(self.user_shape), self.channel_axis

        def repeated(part: Array) -> Array:
            return (part[..., None] if axis is None else part).repeat(3, axis=-1)

        source = self.source if axis in (None, axes) else np.moveaxis(self.source, axis or 0, -1)
        source = _io.pointwise(
            repeated, axes, source if _io.is_deferred(source) else np.asanyarray(source)
        )
        raster = self.raster and replace(self.raster, values=source, has_channels=True)
        return replace(self, source=source, channel_axis=axes, raster=raster)

    def without_channels(self, per_axis: Sequence[T]) -> tuple[T, ...]:
        return tuple(value for axis, value in enumerate(per_axis) if axis != self.channel_axis)

    @cached_property
    def user_shape(self) -> Shape:
        """(rows, cols) or (depth, rows, cols)"""
        return self.without_channels(self.source.shape)

    @property
    def shape(self) -> Shape:
        return (1, *self.user_shape)[-3:]

    @property
    def channels(self) -> int:
        return 1 if self.channel_axis is None else int(self.source.shape[self.channel_axis])

    @property
    def dtype(self) -> np.dtype[Any]:
        stored: np.dtype[Any] = np.dtype(self.source.dtype)
        return stored.newbyteorder("=")

    @property
    def layout(self) -> Layout:
        return Layout(len(self.user_shape), self.channels, self.channel_axis is not None)

    @property
    def grid(self) -> Raster:
        """Its shape and its place, which a mask or an annotation must share."""
        return self.raster or Raster(np.broadcast_to(False, self.user_shape), False, self.name)

    def read(self, box: Box = (slice(None),) * 3) -> Pixels:
        return self._as_pixels(*_in_memory(self._sliced(box)))

    def read_each(self, boxes: list[Box]) -> list[Pixels]:
        """Copies of many small boxes, for which each stored chunk is read about once."""
        if is_dask(self.source) and sum(math.prod(extents(b)) for b in boxes) < math.prod(
            self.shape
        ):
            parts = _in_memory([part for box in boxes for part in self._sliced(box)])
            return [self._as_pixels(*parts[at : at + 2]).copy() for at in range(0, len(parts), 2)]
        if isinstance(self.source, np.ndarray) and not is_dask(self.mask):
            is_plain = type(self.source) is np.ndarray and self.mask is None
            is_view = is_plain and self.source.dtype in _NATIVE_TYPES and self.source.flags.aligned
            if is_view or self.source.size <= _MAX_READ_FOR_EACH * len(boxes):
                pixels = self.read()
                return [pixels.crop(box).copy() for box in boxes]
            return [self.read(box).copy() for box in boxes]
        stored = None if is_dask(self.source) else getattr(self.source, "chunks", None)
        sides = (1, *self.without_channels(stored or self.source.shape))[-3:]
        longest = int((_MAX_READ / self.channels) ** (1 / len(self.user_shape)))
        groups: dict[Shape, list[int]] = {}
        for index, box in enumerate(boxes):
            chunk = tuple(s.start // min(n, longest) for s, n in zip(box, sides, strict=True))
            groups.setdefault(chunk, []).append(index)
        found: dict[int, Pixels] = {}
        for members in groups.values():
            outer = around([boxes[index] for index in members])
            pixels = self.read(outer)
            found |= {index: pixels.crop(within(boxes[index], outer)).copy() for index in members}
        return [found[index] for index in range(len(boxes))]

    def _sliced(self, box: Box) -> list[Any]:
        """The values and the mask in a box, which may still have to be computed."""
        box, axis = box[-len(self.user_shape) :], self.channel_axis
        values = self.source[box if axis is None else (*box[:axis], slice(None), *box[axis:])]
        return [values, None if self.mask is None else self.mask[box]]

    def _as_pixels(self, part: Any, mask: Any) -> Pixels:
        part, axis, axes = np.asanyarray(part), self.channel_axis, len(self.user_shape)
        if axis is None:
            part = part[..., None]
        elif axis != axes:
            part = np.moveaxis(part, axis, -1)
        valid = None if mask is None else _as_valid(np.asanyarray(mask))
        values = _in_native_type(np.asarray(part))
        if (hidden := getattr(part, "mask", None)) is not None and hidden.any():
            absent = hidden.all(axis=-1)
            valid = ~absent if valid is None else valid & ~absent
            if np.count_nonzero(hidden) > np.count_nonzero(absent) * self.channels:
                values = np.where(hidden, np.float32("nan"), values)
        if axes == 2:
            return Pixels(values[None], None if valid is None else valid[None])
        return Pixels(values, valid)

    def subsample(self) -> Array:
        """Some of the values that are present, from the whole image, in a flat array."""
        return self.remember("subsample", self._subsample)

    def _subsample(self) -> Array:
        wanted = max(1, 16384 // self.channels)
        long_axes = sum(n > 16 for n in self.shape) or 1
        step = max(1, int((math.prod(self.shape) / wanted) ** (1 / long_axes)))
        pixels = self.read(tuple(slice(None, None, step if n > 16 else 1) for n in self.shape))
        values = pixels.values if pixels.valid is None else pixels.values[pixels.valid]
        return np.asarray(values[np.isfinite(values)], np.float64)


def is_dask(array: object) -> bool:
    return is_instance(unlabelled(array), "dask.array", "Array")


def unlabelled(array: Any) -> Any:
    """The Dask array inside an xarray, which has chunks only then."""
    return array.data if hasattr(type(array), "dims") and getattr(array, "chunks", None) else array


def _in_memory(parts: list[Any]) -> Sequence[Any]:
    """Dask arrays are computed together, so that they share the chunks that they need."""
    return sys.modules["dask"].compute(*parts) if any(map(is_dask, parts)) else parts


def _as_valid(part: Any) -> Mask:
    part = part.filled(0) if hasattr(part, "filled") else part
    if part.dtype.kind in "if":
        # Labels serve as masks, and -1 is a missing one.
        return np.asarray((part != 0) & (part != -1) & ~np.isnan(part))
    # A boolean array can hold bytes other than 0 and 1, as Pillow's do, and Rust's bool cannot.
    return np.asarray((part.view(np.uint8) if part.dtype == bool else part) != 0)


def _in_native_type(values: Array) -> Array:
    if values.dtype in _NATIVE_TYPES:
        return values if values.flags.aligned else values.copy()
    if values.dtype == bool:
        return np.asarray(values, np.uint8)
    same = values.dtype.newbyteorder("=")
    return np.asarray(values, same if same in _NATIVE_TYPES else np.float64)


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` without importing the module, which another thread may be half-way through."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _find_channel_axis(
    name: str, shape: Shape, given: ChannelAxis, known: Layout | None
) -> int | None:
    if not 2 <= len(shape) <= 4:
        raise ValueError(
            f"{name} has shape {shape}, but an image has 2 to 4 axes; put several in a list, or "
            "name the axes of a time-lapse, as in axes=TZCYX"
        )
    if len(shape) == 2:
        return None
    if given is None:
        if len(shape) == 4:
            raise ValueError(
                f"{name} has shape {shape}; with four axes, channel_axis must name one"
            )
        return None
    if given != "auto":
        if not -len(shape) <= given < len(shape):
            raise ValueError(f"{name} has shape {shape}, so channel_axis cannot be {given}")
        return int(given) % len(shape)
    if known is not None:
        if len(shape) == known.ndim and known.channels == 1:
            return None
        if len(shape) == known.ndim + 1 and shape[-1] == known.channels:
            return len(shape) - 1
    if _io.looks_like_channels(shape):
        return 2
    choices = "channel_axis=0 if the channels come first, channel_axis=-1 if they come last"
    volume = ", or channel_axis=None for a volume" if len(shape) == 3 else ""
    raise ValueError(
        f"{name} has shape {shape}, which is ambiguous; pass {choices}{volume}; for a time-lapse, "
        f"name the axes, as in axes={'TYX' if volume else 'TZYX'}"
    )


def as_image(
    image: ImageLike,
    mask: ImageLike | None = None,
    reading: Reading = "auto",
    known: Layout | None = None,
) -> Image:
    """Understand one image. `known` is the layout that a fitted model expects."""
    if isinstance(image, list | tuple):
        raise TypeError(
            "a list is several images, but one is needed here; pass an array or a path, "
            "and give nested lists of numbers to np.array first"
        )
    options = as_options(reading)
    image = image.load() if isinstance(image, LazyImage) else image
    if isinstance(image, Image):
        return image
    if (raster := as_raster(image, options, known)) is None:
        source = _as_array(image)
        axis = _find_channel_axis("image", source.shape, options.channel_axis, known)
        result = Image(source, None, axis)
    elif raster.has_time:
        raise ValueError(
            f"{raster.name} is a time-lapse (axes {raster.axes}), but one image is needed here; "
            "take one time point"
        )
    else:
        axis = raster.values.ndim - 1 if raster.has_channels else None
        result = Image(raster.values, None, axis, raster.name, raster=raster)
    if result.channels > MAX_CHANNELS:
        raise ValueError(
            f"{result.name} has {result.channels} channels, past the limit of {MAX_CHANNELS}; "
            "check which axis is channels"
        )
    return result if mask is None else replace(result, mask=open_mask(mask, result.grid, raster))


def as_raster(image: ImageLike, options: ReadOptions, known: Layout | None) -> Raster | None:
    """The chosen channels, with their axes settled. None is an array that needs neither."""
    if is_path(image) and Path(image).is_dir() and not _io.is_one_image(Path(image)):
        raise IsADirectoryError(
            f"{os.fspath(image)} is a folder; pass a list of its image files, or for the slices "
            "of a volume open_image(folder, slices=True)"
        )
    try:
        raster = _with_named_axes(image, options.axes, options, known)
    except ValueError as error:
        # A model of a time-lapse also takes one time point, and a file that has its layout.
        if known is None or options.axes is None:
            raise
        try:
            is_array = hasattr(image, "shape") and not isinstance(image, Raster)
            axes = options.axes.replace("T", "") if is_array else None
            raster = _with_named_axes(image, axes, options, known)
        except ValueError:
            raise error from None
    if raster is None:
        return None
    return _io.with_channels(raster, options.channel).loaded(defer=True)


def _with_named_axes(
    image: ImageLike, axes: str | None, options: ReadOptions, known: Layout | None
) -> Raster | None:
    channel_axis = options.channel_axis
    # The model's layout is that of the chosen channels.
    known = known if options.channel is None else None
    if is_path(image) or is_instance(image, "PIL.Image", "Image"):
        image, axes = _io.read(image, defer=True, axes=axes), None
    elif is_instance(image, "zarr", "Group"):
        image, axes = ome_zarr.decode(image, axes, None).raster, None
    if isinstance(image, Raster):
        raster = image if axes is None else _io.with_axes(image, axes)
        return with_channels_last(raster, channel_axis, known)
    is_labelled = is_instance(image, "xarray", "DataArray")
    axes = axes or (_own_letters(image) if channel_axis == "auto" else None)
    if axes is None and options.channel is None and not is_labelled:
        return None
    array = image if is_labelled else _as_array(image)
    _check_array(array, "image")
    if (letters := axes) is None:
        axis = _find_channel_axis("image", array.shape, channel_axis, known)
        letters = "ZYX"[(axis is not None) - array.ndim :]
        letters = letters if axis is None else f"{letters[:axis]}C{letters[axis:]}"
    if len(letters) != array.ndim:
        raise ValueError(f"image has shape {array.shape}, so axes={axes} does not fit")
    raster = (netcdf.of_data_array if is_labelled else _io.arranged)(array, letters)
    return replace(raster, order=letters) if axes or is_labelled else raster


def _own_letters(array: Any) -> str | None:
    """The axes of an array that names them all."""
    if is_instance(array, "xarray", "DataArray"):
        return letters if is_complete(letters := netcdf.letters(array)) else None
    return ome_zarr.array_letters(array) if is_instance(array, "zarr", "Array") else None


def names_time(image: ImageLike) -> bool:
    """Whether something other than a path may have a time axis of its own."""
    if isinstance(image, Raster):
        return image.has_time
    return is_instance(image, "zarr", "Group") or "T" in (_own_letters(image) or "")


def along_image(array: Any, raster: Raster | None) -> Any:
    """A mask or labels in the user's axes, with those of their image. They may lack time."""
    if raster is None:
        return array
    order = raster.order.replace("C", "")
    for letters in _own_letters(array) or "", order, order.replace("T", ""):
        if len(letters) == np.ndim(array):
            return _io.arranged(_as_array(array, "mask"), letters).loaded(defer=True).values
    return array


def _as_array(image: ImageLike, name: str = "image") -> Any:
    image = unlabelled(image)
    is_lazy = hasattr(image, "chunks") and not hasattr(image, "dims")
    is_plain = isinstance(image, np.ndarray) and not isinstance(image, np.matrix)
    array = image if is_plain or is_lazy else np.asarray(image)
    _check_array(array, name)
    return array


def _check_array(array: Any, name: str) -> None:
    if np.dtype(array.dtype).kind not in "biuf":
        raise TypeError(f"{name} holds {array.dtype} values, but real numbers are needed")
    if any(map(math.isnan, array.shape)):
        raise ValueError(f"{name} has chunks of unknown size; call compute_chunk_sizes() first")
    if 0 in array.shape:
        raise ValueError(f"{name} is empty: it has shape {array.shape}")


def open_mask(mask: ImageLike, grid: Raster, raster: Raster | None) -> Any:
    """A mask for an image, or for one or all of its time points. `raster` says where it lies."""
    if is_path(mask) or is_instance(mask, "PIL.Image", "Image"):
        mask = _io.read_mask(mask, like=raster, shape=grid.shape, defer=True)
    else:
        mask = along_image(mask, raster)
    mask = _as_array(mask, "mask")
    if tuple(mask.shape) not in (grid.shape, grid.shape[grid.has_time :]):
        raise ValueError(f"mask has shape {mask.shape}, but {grid.name} has {grid.shape} sites")
    return mask


def with_channels_last(raster: Raster, axis: ChannelAxis, known: Layout | None = None) -> Raster:
    """Settle the axes that a file leaves open, or that `axis` says it has mislabelled."""
    values, name = raster.values, raster.name
    if raster.has_channels is not None:
        own = len(raster.shape), raster.planes.shape[-1]
        is_expected = known is not None and own == (known.ndim, known.channels)
        if is_expected or axis == "auto" or len(raster.axes.removeprefix("T")) == 2:
            return raster
        if raster.has_channels == (axis is not None):
            return raster
        # TIFF writers often store channels as pages, or slices as channels.
        is_plain_tiff = _io.format_of(Path(name)) is _io.Format.TIFF and not raster.georeference
        if not is_plain_tiff or values.ndim != 3 or raster.has_time:
            held = f"{own[1]} channels" if raster.has_channels else "a volume with one channel"
            raise ValueError(f"{name} holds {held}, so channel_axis={axis} does not fit; omit it")
        if axis is None:
            slices = np.moveaxis(_io.in_memory(values), -1, 0)
            spacing = raster.spacing and (math.nan, *raster.spacing)
            return replace(
                raster, values=slices, has_channels=False, spacing=spacing, calibration=None
            )
    if (found := _find_channel_axis(name, values.shape, axis, known)) is None:
        return replace(raster, has_channels=False)
    if not isinstance(values, np.ndarray):
        space = "ZYX"[1 - values.ndim :]
        return replace(_io.with_axes(raster, f"{space[:found]}C{space[found:]}"), order="")
    spacing = raster.spacing and tuple(np.delete(raster.spacing, found).tolist())
    return replace(
        raster, values=np.moveaxis(values, found, -1), has_channels=True, spacing=spacing
    )

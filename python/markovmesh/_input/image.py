"""The one door for input: whatever the user passed becomes sites, channels and a mask."""

import math
import os
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from .. import _io
from .._base.boxes import around, extents, within
from .._base.types import Array, Box, Mask, Shape
from .._io import Raster

#: An array, a masked array, a Pillow image or a path.
ImageLike = Any
ChannelAxis = int | Literal["auto"] | None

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
            if self.source.size <= _MAX_READ_FOR_EACH * len(boxes):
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
            f"{name} has shape {shape}, but an image has 2 to 4 axes; put several in a list"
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
    if len(shape) == 3 and shape[-1] <= 4:
        return 2
    choices = "channel_axis=0 if the channels come first, channel_axis=-1 if they come last"
    volume = ", or channel_axis=None for a volume" if len(shape) == 3 else ""
    raise ValueError(f"{name} has shape {shape}, which is ambiguous; pass {choices}{volume}")


def as_image(
    image: ImageLike,
    mask: ImageLike | None = None,
    channel_axis: ChannelAxis = "auto",
    known: Layout | None = None,
) -> Image:
    """Understand one image. `known` is the layout that a fitted model expects."""
    if isinstance(image, list | tuple):
        raise TypeError(
            "a list is several images, but one is needed here; pass an array or a path, "
            "and give nested lists of numbers to np.array first"
        )
    if not (channel_axis is None or isinstance(channel_axis, Integral) or channel_axis == "auto"):
        raise ValueError(f"channel_axis is {channel_axis!r}; use an axis, None or 'auto'")
    image = image.load() if isinstance(image, LazyImage) else image
    if isinstance(image, Image):
        return image
    if is_path(image) and Path(image).is_dir():
        raise IsADirectoryError(f"{os.fspath(image)} is a folder; pass a list of its image files")
    if is_path(image) or is_instance(image, "PIL.Image", "Image"):
        image = with_channels_last(_io.read(image, defer=True), channel_axis, known)
    if isinstance(image, Raster):
        axis = image.values.ndim - 1 if image.has_channels else None
        result = Image(image.values, None, axis, image.name, raster=image)
    else:
        source = _as_array(image)
        result = Image(source, None, _find_channel_axis("image", source.shape, channel_axis, known))
    if result.channels > MAX_CHANNELS:
        raise ValueError(
            f"{result.name} has {result.channels} channels, past the limit of {MAX_CHANNELS}; "
            "check which axis is channels"
        )
    return result if mask is None else replace(result, mask=_open_mask(mask, result))


def _as_array(image: ImageLike, name: str = "image") -> Any:
    image = unlabelled(image)
    is_lazy = hasattr(image, "chunks") and not hasattr(image, "dims")
    is_plain = isinstance(image, np.ndarray) and not isinstance(image, np.matrix)
    array = image if is_plain or is_lazy else np.asarray(image)
    if np.dtype(array.dtype).kind not in "biuf":
        raise TypeError(f"{name} holds {array.dtype} values, but real numbers are needed")
    if any(map(math.isnan, array.shape)):
        raise ValueError(f"{name} has chunks of unknown size; call compute_chunk_sizes() first")
    if 0 in array.shape:
        raise ValueError(f"{name} is empty: it has shape {array.shape}")
    return array


def _open_mask(mask: ImageLike, image: Image) -> Any:
    if is_path(mask) or is_instance(mask, "PIL.Image", "Image"):
        mask = _io.read_mask(mask, like=image.raster, shape=image.user_shape, defer=True)
    mask = _as_array(mask, "mask")
    if tuple(mask.shape) != image.user_shape:
        raise ValueError(
            f"mask has shape {mask.shape}, but {image.name} has {image.user_shape} sites"
        )
    return mask


def with_channels_last(raster: Raster, axis: ChannelAxis, known: Layout | None = None) -> Raster:
    """Settle the axes that a file leaves open, or that `axis` says it has mislabelled."""
    values, name = raster.values, raster.name
    if raster.has_channels is not None:
        own = len(raster.shape), raster.planes.shape[-1]
        is_expected = known is not None and own == (known.ndim, known.channels)
        if is_expected or axis == "auto" or values.ndim == 2:
            return raster
        if raster.has_channels == (axis is not None):
            return raster
        # TIFF writers often store channels as pages, or slices as channels.
        is_plain_tiff = _io.format_of(Path(name)) is _io.Format.TIFF and not raster.georeference
        if not is_plain_tiff or values.ndim != 3:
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
    spacing = raster.spacing and tuple(np.delete(raster.spacing, found).tolist())
    return replace(
        raster, values=np.moveaxis(values, found, -1), has_channels=True, spacing=spacing
    )

"""The one door for input: whatever the user passed becomes sites, channels and a mask."""

import copy
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from ._types import Array, Box, Mask, Shape

#: An array, a masked array, a Pillow image or a path.
ImageLike = Any
ChannelAxis = int | Literal["auto"] | None

MAX_CHANNELS = 4096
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

    def crop(self, box: Box) -> "Pixels":
        return Pixels(self.values[box], None if self.valid is None else self.valid[box])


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

    @property
    def user_shape(self) -> Shape:
        """(rows, cols) or (depth, rows, cols)"""
        return tuple(n for axis, n in enumerate(self.source.shape) if axis != self.channel_axis)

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

    def read(self, box: Box = (slice(None),) * 3) -> Pixels:
        box = box[-len(self.user_shape) :]
        axis = self.channel_axis
        part = self.source[box if axis is None else (*box[:axis], slice(None), *box[axis:])]
        part = _in_memory(part)
        if axis is None:
            part = part[..., None]
        elif axis != len(box):
            part = np.moveaxis(part, axis, -1)
        valid = None if self.mask is None else _as_valid(self.mask[box])
        values = _in_native_type(np.asarray(part))
        if (hidden := getattr(part, "mask", None)) is not None and hidden.any():
            absent = hidden.all(axis=-1)
            valid = ~absent if valid is None else valid & ~absent
            if np.count_nonzero(hidden) > np.count_nonzero(absent) * self.channels:
                values = np.where(hidden, np.float32("nan"), values)
        if len(box) == 2:
            return Pixels(values[None], None if valid is None else valid[None])
        return Pixels(values, valid)

    def glance(self) -> Array:
        """Some of the values that are present, from the whole image, in a flat array."""
        wanted = max(1, 16384 // self.channels)
        long_axes = sum(n > 16 for n in self.shape) or 1
        step = max(1, int((math.prod(self.shape) / wanted) ** (1 / long_axes)))
        pixels = self.read(tuple(slice(None, None, step if n > 16 else 1) for n in self.shape))
        values = pixels.values if pixels.valid is None else pixels.values[pixels.valid]
        return np.asarray(values[np.isfinite(values)], np.float64)


def _in_memory(part: Any) -> Array:
    array: Array = np.asanyarray(part.compute() if hasattr(part, "compute") else part)
    return array


def _as_valid(part: Any) -> Mask:
    part = _in_memory(part)
    part = part.filled(0) if hasattr(part, "filled") else part
    if part.dtype.kind == "f":
        return np.asarray((part != 0) & ~np.isnan(part))
    # A boolean array can hold bytes other than 0 and 1, as Pillow's do, and Rust's bool cannot.
    return np.asarray((part.view(np.uint8) if part.dtype == bool else part) != 0)


def _in_native_type(values: Array) -> Array:
    if values.dtype in _NATIVE_TYPES:
        return values if values.flags.aligned else values.copy()
    if values.dtype == bool:
        return np.asarray(values, np.uint8)
    same = values.dtype.newbyteorder("=")
    return np.asarray(values, same if same in _NATIVE_TYPES else np.float64)


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _find_channel_axis(shape: Shape, given: ChannelAxis, known: Layout | None) -> int | None:
    if not 2 <= len(shape) <= 4:
        raise ValueError(f"has shape {shape}, but an image has 2 to 4 axes; put several in a list")
    if len(shape) == 2:
        return None
    if given is None:
        if len(shape) == 4:
            raise ValueError(f"has shape {shape}; with four axes, channel_axis must name one")
        return None
    if given != "auto":
        if not -len(shape) <= given < len(shape):
            raise ValueError(f"has shape {shape}, so channel_axis cannot be {given}")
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
    raise ValueError(f"has shape {shape}, which is ambiguous; pass {choices}{volume}")


def _unwrap(image: ImageLike, channel_axis: ChannelAxis) -> tuple[Any, ChannelAxis]:
    """The array inside a file or picture, and its channel axis if it says so itself."""
    pillow = sys.modules.get("PIL.Image")
    is_picture = pillow is not None and isinstance(image, pillow.Image)
    if is_path(image) or is_picture:
        from . import _files

        image = _files.from_pillow(image) if is_picture else _files.read(image)
    if hasattr(image, "has_channels"):
        if image.has_channels is None:
            return image.values, channel_axis
        return image.values, -1 if image.has_channels else None
    is_lazy = hasattr(image, "chunks") and not hasattr(image, "dims")
    is_plain = isinstance(image, np.ndarray) and not isinstance(image, np.matrix)
    return image if is_plain or is_lazy else np.asarray(image), channel_axis


def as_image(
    image: ImageLike,
    mask: ImageLike | None = None,
    channel_axis: ChannelAxis = "auto",
    known: Layout | None = None,
) -> Image:
    """Understand one image. `known` is the layout that a fitted model expects."""
    if isinstance(image, list | tuple):
        raise TypeError("a list is several images, but one is needed here; pass an array or a path")
    if not (channel_axis is None or isinstance(channel_axis, Integral) or channel_axis == "auto"):
        raise ValueError(f"channel_axis is {channel_axis!r}; use an axis, None or 'auto'")
    is_named = isinstance(image, Image) or hasattr(image, "has_channels")
    name = (
        os.fspath(image)
        if is_path(image)
        else getattr(image, "name", "image")
        if is_named
        else "image"
    )
    if isinstance(image, Image):
        result = image
    else:
        source, channel_axis = _unwrap(image, channel_axis)
        if np.dtype(source.dtype).kind not in "biuf":
            raise TypeError(f"{name} holds {source.dtype} values, but real numbers are needed")
        if 0 in source.shape:
            raise ValueError(f"{name} is empty: it has shape {source.shape}")
        try:
            axis = _find_channel_axis(tuple(source.shape), channel_axis, known)
        except ValueError as error:
            raise ValueError(f"{name} {error}") from None
        result = Image(source, _open_mask(mask), axis, name)
    if result.mask is not None and tuple(result.mask.shape) != result.user_shape:
        raise ValueError(
            f"mask has shape {result.mask.shape}, but {name} has {result.user_shape} sites"
        )
    if result.channels > MAX_CHANNELS:
        raise ValueError(
            f"{name} has {result.channels} channels, past the limit of {MAX_CHANNELS}; "
            "check channel_axis"
        )
    return result


def _open_mask(mask: ImageLike | None) -> Any:
    if is_path(mask):
        from ._files import read_mask

        return read_mask(mask)  # type: ignore[arg-type]
    return None if mask is None else _unwrap(mask, None)[0]


class Images(Sequence[Image]):
    """One image or several. Each is opened when it is asked for, so files are not all in memory."""

    def __init__(
        self,
        images: ImageLike,
        mask: ImageLike | None = None,
        channel_axis: ChannelAxis = "auto",
        known: Layout | None = None,
    ) -> None:
        self.is_list = isinstance(images, list | tuple)
        self._items = list(images) if self.is_list else [images]
        self._masks = list(mask) if isinstance(mask, list | tuple) else [mask] * len(self._items)
        if len(self._masks) != len(self._items):
            raise ValueError(f"there are {len(self._masks)} masks for {len(self._items)} images")
        self._channel_axis = channel_axis
        self._known = known
        self._check: Callable[[Image], Image] = lambda image: image

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Image:  # type: ignore[override]
        image = as_image(self._items[index], self._masks[index], self._channel_axis, self._known)
        if len(self._items) == 1:
            # One file is read once, however many passes are made over it.
            self._items[0] = image
        return self._check(image)

    def __iter__(self) -> Iterator[Image]:
        return map(self.__getitem__, range(len(self)))

    def mapped(self, check: Callable[[Image], Image]) -> "Images":
        """The same images, each passed through `check` when it is opened."""
        images = copy.copy(self)
        images._check = check
        return images

    def like_input(self, results: list[Any]) -> Any:
        """A list for a list, and the result itself for one image."""
        return results if self.is_list else results[0]

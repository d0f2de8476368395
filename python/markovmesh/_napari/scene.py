"""An image layer's array, with a letter for each axis, as the library needs it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._base.boxes import extents, in_blocks, in_pixels, whole
from .._base.types import Array, Box, Shape

_NAMES = {"time": "T", "channel": "C", "depth": "Z", "plane": "Z", "row": "Y", "col": "X"}
#: A longer axis with no name is not taken for channels.
_MAX_CHANNELS = 4
#: A larger image, or volume, is previewed only where it is in view.
_MAX_WHOLE = {2: 1 << 22, 3: 1 << 20}
#: A slice is labelled with this many around it anyway, so the preview holds them all.
_SLAB = 32
#: No preview has more pixels, however far the view is zoomed out.
_MAX_PREVIEW = 1 << 24


def guess_axes(shape: Shape, names: Sequence[str], is_rgb: bool = False) -> str:
    """From the axes' `names` if all are telling, and else from their lengths."""
    letters = "".join(_NAMES.get(it.lower(), it.upper() if len(it) == 1 else "?") for it in names)
    if len(letters) == len(shape) and _are_axes(letters):
        return letters
    if len(leading := shape[:-2]) > 3:
        return ""
    short = [at for at, n in enumerate(leading) if n <= _MAX_CHANNELS and not is_rgb]
    if len(leading) == 3 or short:
        at = min(short, key=lambda at: leading[at], default=1)
        others = "TZ"[3 - len(leading) :]
        return f"{others[:at]}C{others[at:]}YX"
    return "TZYX"[-len(shape) :]


def _are_axes(letters: str) -> bool:
    return len(set(letters)) == len(letters) and {*"YX"} <= set(letters) <= {*"TCZYX"}


class _Arranged:
    """Arrays as one of (Z)YXC, at one time point. Only what is sliced from it is read."""

    def __init__(self, arrays: Sequence[Any], letters: str, time: int) -> None:
        self._arrays, self._letters, self._time = arrays, letters, time
        self._space = [it for it in "ZYX" if it in letters]
        sizes = dict(zip(letters, arrays[0].shape, strict=True))
        channels = sizes.get("C", 1) * len(arrays)
        self.shape = (*(sizes[it] for it in self._space), channels)
        self.ndim, self.dtype = len(self.shape), np.result_type(*(it.dtype for it in arrays))
        self.chunks = tuple(min(n, 1024) for n in self.shape)

    def __getitem__(self, box: Box) -> Array:
        spans: dict[str, Any] = {"T": self._time, **dict(zip(self._space, box, strict=False))}
        kept = self._letters.replace("T", "") + "C" * ("C" not in self._letters)
        order = [kept.index(it) for it in (*self._space, "C")]
        index = tuple(spans.get(it, slice(None)) for it in self._letters)
        parts = [np.asanyarray(it[index]) for it in self._arrays]
        parts = [(it if "C" in self._letters else it[..., None]).transpose(order) for it in parts]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        return values[..., box[-1]] if len(box) == self.ndim else values


@dataclass(frozen=True, eq=False)
class Scene:
    """Labels have the axes (T)(Z)YX, whatever the order of the layer's."""

    #: One array, or several of one shape that are channels. They may be lazy.
    arrays: Sequence[Any]
    #: A letter for each of the viewer's axes. Colours come after them.
    axes: str
    is_rgb: bool = False

    def __post_init__(self) -> None:
        shape = self.arrays[0].shape[: -1 if self.is_rgb else None]
        if len(self.axes) != len(shape) or not _are_axes(self.axes + "C" * self.is_rgb):
            raise ValueError(
                f"the axes are {self.axes!r}, but the image has shape {shape}; give a different "
                f"letter from {'TZYX' if self.is_rgb else 'TCZYX'} for each, including Y and X"
            )

    @property
    def label_axes(self) -> str:
        return "".join(it for it in "TZYX" if it in self.axes)

    @property
    def shape(self) -> Shape:
        """Of the labels."""
        return tuple(self.arrays[0].shape[self.axes.index(it)] for it in self.label_axes)

    @property
    def has_time(self) -> bool:
        return "T" in self.axes

    @property
    def is_lazy(self) -> bool:
        return not all(isinstance(it, np.ndarray) for it in self.arrays)

    @property
    def file_axes(self) -> str | None:
        """The axes of files like this image, if a model's own layout would not settle them."""
        is_plain = len(self.arrays) > 1 or self.axes in ("YX", "ZYX")
        return None if is_plain else self.axes + "C" * self.is_rgb

    def is_like(self, other: "Scene") -> bool:
        return (self.axes, [*map(id, self.arrays)]) == (other.axes, [*map(id, other.arrays)])

    def frame(self, time: int) -> Any:
        """One time point, as (Z)YXC. Opacity is no channel."""
        is_rgba = self.is_rgb and self.arrays[0].shape[-1] == 4
        arrays = [it[..., :3] for it in self.arrays] if is_rgba else self.arrays
        frame = _Arranged(arrays, self.axes + "C" * self.is_rgb, time)
        return frame if self.is_lazy or len(arrays) > 1 else frame[whole(frame.shape)]

    def at(self, labels: Any, time: int) -> Any:
        """One time point of labels or of a mask, which may be the same for all."""
        has_time = self.has_time and labels is not None and labels.ndim == len(self.shape)
        return labels[time] if has_time else labels

    @property
    def layer_axes(self) -> list[int]:
        """The axes of the image's layer that a layer of labels has. Leading channels need none."""
        return list(range(self.axes.startswith("C"), len(self.axes)))

    def for_layer(self, labels: Array) -> Array:
        """A view with the layer's axes, so that the sliders agree. All channels share it."""
        shape, strides = [], []
        for axis in self.layer_axes:
            at = self.label_axes.find(self.axes[axis])
            shape.append(self.arrays[0].shape[axis] if at < 0 else labels.shape[at])
            strides.append(0 if at < 0 else labels.strides[at])
        return as_strided(labels, shape, strides)

    def from_layer(self, data: Any, name: str, *, may_lack_time: bool = False) -> Array:
        """The inverse of `for_layer`."""
        letters = self.axes[self.layer_axes[0] :]
        sizes = dict(zip(self.axes, self.arrays[0].shape, strict=False))
        plain = letters.replace("C", "")
        for own in letters, self.axes, plain, plain.replace("T", "" if may_lack_time else "T"):
            if tuple(data.shape) == tuple(sizes[it] for it in own):
                values = np.asarray(data)[tuple(0 if it == "C" else slice(None) for it in own)]
                kept = own.replace("C", "")
                return values.transpose([kept.index(it) for it in self.label_axes if it in kept])
        wanted = tuple(sizes[it] for it in letters)
        raise ValueError(f"{name} has shape {tuple(data.shape)}, but the image needs {wanted}")

    def corner_in_layer(self, box: Box) -> list[int]:
        starts = dict(zip(self.label_axes, (span.start for span in box), strict=True))
        return [starts.get(self.axes[axis], 0) for axis in self.layer_axes]

    def preview_box(self, in_view: Box) -> Box:
        """The labels to preview, of one time point, when this box of the layer is in view."""
        spans = []
        for letter, n in zip(self.label_axes, self.shape, strict=True):
            span = in_view[self.axes.index(letter)]
            start = min(max(span.start, 0), n - 1)
            spans.append(
                slice(start, start + 1 if letter == "T" else min(max(span.stop, start + 1), n))
            )
        time, space = spans[: self.has_time], spans[self.has_time :]
        if math.prod(shape := self.shape[self.has_time :]) <= _MAX_WHOLE[len(shape)]:
            return (*time, *whole(shape))
        unit = tuple(_SLAB if n == 1 else 1 for n in extents(tuple(space)))
        space = [*in_pixels(in_blocks(tuple(space), unit), unit, shape)]
        while math.prod(sides := extents(tuple(space))) > _MAX_PREVIEW:
            axis, cut = int(np.argmax(sides)), max(sides) // 16
            space[axis] = slice(space[axis].start + cut, space[axis].stop - cut)
        return (*time, *space)

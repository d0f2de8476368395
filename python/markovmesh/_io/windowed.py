"""Arrays that are never in memory whole: each window is read, or computed, when it is sliced."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base import progress
from .._base.boxes import boxes, extents, whole
from .._base.types import Array, Box, Shape
from .limits import check_size

#: The most values in a window, counting at least four channels for what is made from it.
WINDOW_VALUES = 1 << 24
#: The side of the tiles of a TIFF that is written here. Flat windows are made of whole ones.
TILE = 256
_VOLUME_TILE = 32


def window_shape(shape: Shape, channels: int) -> Shape:
    """Sides that are powers of two, so that windows line up with the tiles of files and kernels."""
    least = TILE if len(shape) == 2 else _VOLUME_TILE
    sides = [max(least, 1 << (n - 1).bit_length()) for n in shape]
    while (
        math.prod(map(min, sides, shape)) * max(channels, 4) > WINDOW_VALUES and max(sides) > least
    ):
        sides[sides.index(max(sides))] //= 2
    return tuple(sides)


@dataclass(frozen=True, eq=False)
class Windowed:
    """Shaped ([depth,] rows, cols[, channels]). Slicing gives a plain or a masked array."""

    shape: Shape
    dtype: np.dtype[Any]
    read: Callable[[Box], Array]
    """Takes a box of the spatial axes, and gives all its channels."""
    chunks: Shape
    """The shape of the pieces that are best read whole."""
    axes: int = 2
    """How many of its axes are spatial."""
    stage: str = "reading"
    """What to call the progress of a pass over it."""
    has_time: bool = False
    """Whether the first of the spatial axes is really time, along which no window reaches."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, key: Box) -> Array:
        axes = self.axes
        key = (*key, *whole(self.shape)[len(key) :])
        places = [range(n)[span] for n, span in zip(self.shape[:axes], key, strict=False)]
        channels = math.prod(self.shape[axes:])
        counts = tuple(map(len, places))
        check_size(counts, channels * self.dtype.itemsize)
        is_dense = all(along.step == 1 for along in places)
        if is_dense and math.prod(counts) * channels <= 2 * WINDOW_VALUES:
            values = self.read(tuple(slice(along.start, along.stop) for along in places))
        else:
            values = self._gather(places)
        return values[(slice(None),) * axes + key[axes:]]

    def _gather(self, places: list[range]) -> Array:
        """The values at `places`, a window at a time."""
        axes = len(places)
        values = np.empty((*map(len, places), *self.shape[axes:]), self.dtype)
        missing = None
        for window in windows_of(self, axes):
            target = tuple(map(_inside, places, window))
            if not all(extents(target)):
                continue
            wanted = [along[span] for along, span in zip(places, target, strict=True)]
            part = self.read(tuple(slice(along[0], along[-1] + 1) for along in wanted))
            part = part[tuple(slice(None, None, along.step) for along in wanted)]
            values[target] = part
            if np.ma.is_masked(part):
                missing = np.zeros(values.shape, bool) if missing is None else missing
                missing[target] = np.ma.getmaskarray(part)
        return values if missing is None else np.ma.MaskedArray(values, missing)


def _inside(places: range, span: slice) -> slice:
    """Which of `places` lie in `span`."""
    ends = (min(end, places.stop) for end in (span.start, span.stop))
    return slice(*(len(range(places.start, end, places.step)) for end in ends))


def is_deferred(values: object) -> bool:
    """Whether an array's values are still on disk, or still to be computed."""
    return isinstance(values, Windowed | np.memmap)


def in_memory(values: Array | Windowed) -> Array:
    """All of an array. One past the limit for whole images is refused."""
    if isinstance(values, Windowed):
        return values[()]
    return np.asarray(values) if isinstance(values, np.memmap) else values


def windows_of(values: Array | Windowed, axes: int, *, has_time: bool = False) -> Iterator[Box]:
    """Boxes that cover the first `axes` axes in raster order, with a report of the progress."""
    shape = values.shape[:axes]
    size = window_shape(shape, math.prod(values.shape[axes:]))
    if has_time or getattr(values, "has_time", False):
        size = (1, *window_shape(shape[1:], math.prod(values.shape[axes:])))
    windows = boxes(shape, size)
    return progress.each(windows, values.stage) if isinstance(values, Windowed) else iter(windows)


def pointwise(
    function: Callable[..., Array], axes: int, *arrays: Array | Windowed, defer: bool = False
) -> Any:
    """`function(*arrays)`, deferred if any of them is, for a function that treats each pixel alone.

    The arrays share their first `axes` axes. The function must take empty arrays too.
    """
    if not (defer or any(map(is_deferred, arrays))):
        return function(*arrays)
    trial = function(*(np.empty((0,) * axes + a.shape[axes:], a.dtype) for a in arrays))
    first = next((a for a in arrays if isinstance(a, Windowed)), None)
    return Windowed(
        arrays[0].shape[:axes] + trial.shape[axes:],
        trial.dtype,
        lambda box: function(*(array[box] for array in arrays)),
        (first.chunks[:axes] if first else (1,) * axes) + trial.shape[axes:],
        axes,
        first.stage if first else "reading",
        first.has_time if first else False,
    )


def stacked(
    count: int, part: Callable[[int], Any], like: Any, axes: int, *, has_time: bool
) -> Windowed:
    """`part(0)`, `part(1)` and so on along a new first axis. Each is an array `like` this one."""

    def read(box: Box) -> Array:
        parts = [part(index)[box[1:]] for index in range(box[0].start, box[0].stop)]
        joined: Array = (np.ma.stack if any(map(np.ma.is_masked, parts)) else np.stack)(parts)
        return joined

    shape = tuple(like.shape)
    return Windowed((count, *shape), like.dtype, read, (1, *shape), axes + 1, has_time=has_time)


def first_axis_at(values: Any, index: int) -> Any:
    """`values[index]`, which stays deferred."""
    if not isinstance(values, Windowed):
        return values[index]

    def read(box: Box) -> Array:
        part: Array = values.read((slice(index, index + 1), *box))[0]
        return part

    return Windowed(values.shape[1:], values.dtype, read, values.chunks[1:], values.axes - 1)


def time_points(values: Array | Windowed) -> Iterator[Array]:
    """Each part along the first axis, in memory, with a report of the progress."""
    for time in progress.each(range(values.shape[0]), getattr(values, "stage", "writing")):
        with progress.reporting(None):
            part = in_memory(first_axis_at(values, time))
        yield part


def bands_of(values: Windowed) -> Iterator[Array]:
    """Runs of whole rows, or of whole slices, in order: what a sequential file is written from."""
    for rows, windows in itertools.groupby(windows_of(values, values.axes), lambda box: box[0]):
        band = np.empty((rows.stop - rows.start, *values.shape[1:]), values.dtype)
        for window in windows:
            band[(slice(None), *window[1:])] = values[window]
        yield band

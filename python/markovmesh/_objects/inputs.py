"""A label image, with the image that it was made from and the size of its pixels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from .. import _io
from .._base.boxes import boxes
from .._base.types import Array, Box, Floats
from .._input.image import Image, ImageLike, as_image, is_path
from .._input.labels import open_labels, with_named_axes
from .._input.options import ChannelAxis, ReadOptions
from .._input.source import ImageSource
from .._io.reading import whole_numbers
from .._io.windowed import window_shape

Spacing = float | Sequence[float] | None


@dataclass(frozen=True)
class Labelled:
    labels: Image
    image: Image | None
    spacing: Floats  #: along each axis; ones if it is unknown
    pixel_measure: float | None  #: a pixel's area or volume, if it is known

    @classmethod
    def open(
        cls, given: ImageLike, image: ImageLike | None, spacing: Spacing, channel_axis: ChannelAxis
    ) -> Self:
        labels = open_labels(given)
        opened = None if image is None else _open_beside(image, labels, channel_axis)
        axes = len(labels.user_shape)
        if spacing is not None:
            sides = _checked_spacing(spacing, axes)
            return cls(labels, opened, sides, math.prod(sides.tolist()))
        if size := _io.pixel_size([one.grid for one in (opened, labels) if one]):
            return cls(labels, opened, np.array(size.sides), size.measure)
        return cls(labels, opened, np.ones(axes), None)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.labels.user_shape

    def windows(self) -> list[Box]:
        """Boxes that cover it, each small enough to work on at once."""
        # A pixel's sums take several times the room of its values.
        values = 16 * (self.image.channels if self.image else 1)
        return boxes(self.shape, window_shape(self.shape, values))

    def read_labels(self, box: Box) -> Array:
        """The labels in a box of the user's axes, as whole numbers with -1 where missing."""
        part = np.asanyarray(_computed(self.labels.source[box]))
        values, missing = np.ma.getdata(part), np.ma.getmask(part)
        if values.dtype.kind == "f":
            missing = missing | np.isnan(values)
            values = whole_numbers(np.where(missing, 0, values), self.labels.name)
        elif values.dtype == bool:
            values = values.astype(np.uint8)
        if np.any(missing):
            values = np.where(missing, -1, values.astype(np.int64))
        if values.dtype.kind == "i" and (least := values.min()) < -1:
            raise ValueError(
                f"{self.labels.name} holds {least}, but labels are 0 or more, or -1 where missing"
            )
        return np.asarray(values)

    def read_image(self, box: Box) -> Array:
        """(..., channels): the image in a box, with NaN where it is missing."""
        assert self.image is not None
        values, valid = self.image.read((slice(None), *box)[-3:])
        if valid is not None:
            values = np.where(valid[..., None], values, np.float32("nan"))
        return np.asarray(values[(0,) * (3 - len(box))])


def each_time_point(
    labels: ImageLike,
    image: ImageLike | None,
    options: ReadOptions,
    work: Callable[[Image, Image | None], Any],
) -> tuple[ImageSource, list[Any]] | None:
    """`work` on each time point, or on the only one. None if no axes are named."""
    if (points := with_named_axes(labels, options.axes)) is None:
        return None
    if image is None:
        return points, [work(one, None) for one in points]
    images = ImageSource(image, None, replace(options, undoes_bleaching=False))
    if len(images) != len(points):
        raise ValueError(f"the labels have {len(points)} time points, but the image {len(images)}")
    return points, list(map(work, points, images))


def _computed(part: Any) -> Any:
    return part.compute() if hasattr(part, "compute") else part


def _open_beside(image: ImageLike, labels: Image, channel_axis: ChannelAxis) -> Image:
    """The labels' shape tells which axis of an array is its channels."""
    shape, wanted = tuple(getattr(image, "shape", ())), labels.user_shape
    if channel_axis == "auto" and not isinstance(image, Image):
        if shape[:-1] == wanted:
            channel_axis = -1
        elif shape[1:] == wanted:
            channel_axis = 0
        elif len(wanted) == 3 and (shape == wanted or _names_no_axes(image)):
            channel_axis = None
    opened = as_image(image, None, channel_axis)
    _io.check_aligned(labels.grid, opened.grid)
    return opened


def _names_no_axes(image: ImageLike) -> bool:
    return is_path(image) and _io.format_of(Path(image)) is _io.Format.NUMPY


def _checked_spacing(spacing: Any, axes: int) -> Floats:
    sides = np.asarray(spacing)
    is_shaped = sides.dtype.kind in "iuf" and sides.shape in ((), (axes,))
    if not (is_shaped and np.isfinite(sides).all() and (sides > 0).all()):
        raise ValueError(
            f"spacing is {spacing!r}; give one positive number, or one for each of the {axes} axes"
        )
    return np.broadcast_to(sides, axes).astype(np.float64)

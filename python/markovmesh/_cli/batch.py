"""A first pass over every image, so that a bad one is reported before a model is trained."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .. import _io
from .._base.parallel import attempt, read_ahead
from .._input.files import ImageFiles
from .._input.image import Image, LazyImage
from .._input.spec import InputSpec
from .._input.time_lapse import TimeLapse
from .._io import Format
from .report import BAD_INPUT, Report

# The bytes of pixels that are kept from the first pass, so that they need not be read again.
_MAX_KEPT = 1 << 27


@dataclass(frozen=True, eq=False)
class ScannedImage(LazyImage):
    """A readable image, described well enough to plan the work without holding its pixels."""

    source: ImageFiles
    path: str
    shape: tuple[int, ...]
    #: How many the model sees: 3 for a grey image among colour ones.
    channels: int
    dtype: np.dtype[Any]
    is_empty: bool
    #: The format that keeps its georeferencing, affine or pixel size, if it has any.
    placed_in: Format | None
    #: The image itself, if the batch is small enough to stay in memory.
    kept: Image | TimeLapse | None
    #: The number of time points, each of this `shape`, or 0 if it is no time-lapse.
    times: int = 0
    #: For a time point: itself with all its channels, and its bleaching not undone.
    recorded: Image | None = None

    @property
    def full_shape(self) -> tuple[int, ...]:
        """The shape of its labels."""
        return (self.times, *self.shape) if self.times else self.shape

    @property
    def n_values(self) -> int:
        return math.prod(self.full_shape) * self.channels

    def in_colour(self) -> "ScannedImage":
        return replace(self, channels=3) if self.channels == 1 else self

    def load(self) -> Image:
        image = self.kept if isinstance(self.kept, Image) else self.source.load()
        return image if image.channels == self.channels else image.in_colour()

    def time_lapse(self) -> TimeLapse | None:
        if not self.times:
            return None
        lapse = self.kept if isinstance(self.kept, TimeLapse) else self.source.time_lapse()
        if lapse and lapse.raster.planes.shape[-1] != self.channels:
            return replace(lapse, is_in_colour=True)
        return lapse

    def as_recorded(self, image: Image) -> Image:
        """What to measure in place of the loaded `image`, which is what the model sees."""
        if self.recorded or self.source.options.channel is None:
            return self.recorded or image
        return self.source.with_all_channels().load()

    def example(self) -> Image:
        """The image, or its first time point."""
        lapse = self.time_lapse()
        return lapse.at(0) if lapse else self.load()


def scan_inputs(sources: Sequence[ImageFiles], report: Report) -> list[ScannedImage]:
    """The images that can be read; the others are reported."""
    for mask in filter(None, {source.mask for source in sources}):
        inside = _io.read_mask(mask, defer=True)
        if not any(inside[window].any() for window in _io.windows_of(inside, inside.ndim)):
            raise ValueError(f"{mask} is zero everywhere; a mask is not zero at the pixels to use")
    is_alone = len(sources) == 1
    scan = partial(attempt, partial(_scan, is_alone=is_alone), errors=BAD_INPUT)
    outcomes = read_ahead(scan, sources, (path for one in sources for path in one.paths))
    items, held = [], 0
    for item in report.successes([source.name for source in sources], outcomes, "reading"):
        held += item.n_values * item.dtype.itemsize
        items.append(item if is_alone or held <= _MAX_KEPT else replace(item, kept=None))
    return items


def _scan(source: ImageFiles, *, is_alone: bool) -> ScannedImage:
    opened, is_empty = source.time_lapse() or source.load(), True
    times = len(opened) if isinstance(opened, TimeLapse) else 0
    images = map(opened.measured, range(times)) if isinstance(opened, TimeLapse) else [opened]
    parts = (
        (image, window)
        for image in images
        for window in _io.windows_of(image.grid.values, len(image.user_shape))
    )
    for image, window in parts:
        pixels = image.read((slice(None), *window)[-3:])
        present = pixels.present()
        is_empty &= present is not None and not present.any()
        if image.dtype.kind == "f" and np.isinf(pixels.values)[present].any():
            raise ValueError("it holds infinite values; replace them with NaN to leave them out")
        # Infinity in a lone image stops no other, so the model may be left to find it.
        if not is_empty and (is_alone or image.dtype.kind != "f"):
            break
    raster, placed_in = image.grid, None
    if raster.nifti_header is not None:
        placed_in = Format.NIFTI
    elif raster.coordinates is not None:
        placed_in = Format.NETCDF
    elif raster.ome_axes is not None or _io.format_of(source.paths[0]) is Format.ZARR:
        placed_in = Format.ZARR
    elif raster.georeference is not None or raster.spacing is not None:
        placed_in = Format.TIFF
    return ScannedImage(
        source,
        source.path,
        raster.shape,
        image.channels,
        image.dtype,
        is_empty,
        placed_in,
        opened,
        times,
    )


def without_empty(items: Sequence[ScannedImage], report: Report) -> list[ScannedImage]:
    """The images that have something to train on; the others are reported."""
    for item in items:
        if item.is_empty:
            report.error(
                "it has no valid pixels: all are no-data, transparent, NaN or outside the mask",
                item.source.name,
            )
    return [item for item in items if not item.is_empty]


def sharing_a_model(items: Sequence[ScannedImage], report: Report) -> list[ScannedImage]:
    """The images of the commonest kind; those that cannot share its model are reported.

    Grey images join colour ones as three equal channels. An empty tile stays in.
    """
    if all(item.is_empty for item in items):
        return without_empty(items, report)
    has_colour = any(item.channels == 3 for item in items)
    promoted = [item.in_colour() if has_colour else item for item in items]
    kinds = Counter(_kind(item) for item in promoted if not item.is_empty)
    ((commonest, _),) = kinds.most_common(1)
    if all(_kind(item) == commonest for item in promoted):
        return promoted
    first = next(item for item in promoted if _kind(item) == commonest and not item.is_empty)
    spec, sharing = InputSpec.of(first.example()), []
    for item, stored in zip(promoted, items, strict=True):
        own = usual = ""
        if _kind(item)[:2] == commonest[:2]:
            if _kind(item) == commonest or spec.is_on_scale(image := item.example()):
                sharing.append(item)
                continue
            own, usual = (
                f" with values up to {float(f'{s.magnitude:.2g}'):g}"
                for s in (InputSpec.of(image), spec)
            )
        report.error(
            f"it is {_describe(*_kind(stored))}{own} and cannot share a model with "
            f"{_describe(*commonest)}{usual}; give --each, or segment it separately",
            item.source.name,
        )
    return sharing


def _kind(item: ScannedImage) -> tuple[int, int, np.dtype[Any]]:
    return len(item.shape), item.channels, item.dtype


def _describe(axes: int, channels: int, dtype: np.dtype[Any]) -> str:
    return f"a {channels}-channel {dtype} {'volume' if axes == 3 else 'image'}"

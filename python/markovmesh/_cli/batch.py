"""A first look at every image, so that a bad one is reported before a model is trained."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _io
from .._base.parallel import attempt, read_ahead
from .._input.image import check_channels
from .._io import Format, Raster
from .inputs import Source
from .report import BAD_INPUT, Report

# Images of different dtypes share a model if their largest values are within this factor.
_SAME_SCALE = 4
# The bytes of pixels that are kept from the first look, so that they need not be read again.
_MAX_KEPT = 1 << 27


@dataclass(frozen=True, eq=False)
class Item:
    """A readable image, described well enough to plan the work without holding its pixels."""

    source: Source
    shape: tuple[int, ...]
    channels: int
    """How many the model sees: 3 for a grey image among colour ones."""
    dtype: np.dtype[Any]
    peak: float | None
    """The largest magnitude of a valid value; None if nothing is valid."""
    placed_in: Format | None
    """The format that keeps its georeferencing, affine or pixel size, if it has any."""
    mask_path: Path | None
    kept: Raster | None
    """The pixels, if the batch is small enough to stay in memory."""

    @property
    def has_channels(self) -> bool:
        """Whether `read` gives a channel axis."""
        return self.channels > 1

    @property
    def n_values(self) -> int:
        return math.prod(self.shape) * self.channels

    def in_colour(self) -> "Item":
        """A grey image joins colour ones as three equal channels."""
        return replace(self, channels=3) if self.channels == 1 else self

    def read(self) -> Raster:
        """The image as the model sees it."""
        raster = self.kept or self.source.read()
        values = _io.pointwise(self._as_seen, len(self.shape), raster.planes)
        return replace(raster, values=values, has_channels=self.has_channels)

    def _as_seen(self, planes: NDArray[Any]) -> NDArray[Any]:
        if planes.shape[-1] < self.channels:
            planes = planes.repeat(self.channels, axis=-1)
        return planes if self.has_channels else planes[..., 0]

    def masked(self, raster: Raster, *, defer: bool = True) -> Raster:
        """What `read` gave, with the pixels outside `--mask` missing."""
        return _masked(raster, self.mask_path, defer=defer and self.source.defer)


def _masked(raster: Raster, mask: Path | None, *, defer: bool) -> Raster:
    if mask is None:
        return raster
    inside = _io.read_mask(mask, like=raster, defer=defer)
    values = _io.pointwise(
        lambda part, keep: _io.masked_where(~keep, part),
        len(raster.shape),
        raster.values,
        inside,
    )
    return replace(raster, values=values)


@dataclass(frozen=True)
class OnDemand:
    """Stands for an item's masked `Raster`, read at each use, so a batch need not fit in memory."""

    item: Item

    @property
    def name(self) -> str:
        return self.item.source.name

    @property
    def has_channels(self) -> bool:
        return self.item.has_channels

    @property
    def values(self) -> Any:
        return self.item.masked(self.item.read()).values


def survey(sources: Sequence[Source], mask: Path | None, report: Report) -> list[Item]:
    """The images that can be read; the others are reported."""
    if mask is not None and not _has_any(_io.read_mask(mask, defer=True)):
        raise ValueError(f"{mask} is zero everywhere; a mask is not zero at the pixels to use")
    is_alone = len(sources) == 1
    examine = partial(attempt, partial(_examine, mask=mask, is_alone=is_alone), errors=BAD_INPUT)
    outcomes = read_ahead(examine, sources, (path for one in sources for path in one.paths))
    items, held = [], 0
    for item in report.successes([source.name for source in sources], outcomes, "reading"):
        held += item.n_values * item.dtype.itemsize
        items.append(item if is_alone or held <= _MAX_KEPT else replace(item, kept=None))
    return items


def _has_any(mask: Any) -> bool:
    return any(mask[window].any() for window in _io.windows_of(mask, mask.ndim))


def _peaks(planes: Any) -> Iterator[float]:
    """The largest magnitude of a valid value, in each window that has one."""
    for window in _io.windows_of(planes, planes.ndim - 1):
        part = planes[window]
        values = np.ma.compressed(part)
        if values.size and not math.isnan(highest := float(np.fmax.reduce(values))):
            yield max(abs(highest), abs(float(np.fmin.reduce(values))))


def _examine(source: Source, mask: Path | None, *, is_alone: bool) -> Item:
    raster = source.read()
    check_channels(raster.planes.shape[-1], source.name)
    planes = _masked(raster, mask, defer=source.defer).planes
    # A lone image is compared with no other, so it is enough to know that it is not empty.
    peak = max(islice(_peaks(planes), 1 if is_alone else None), default=None)
    if peak == np.inf:
        raise ValueError("it holds infinite values; replace them with NaN to leave them out")
    placed_in = None
    if raster.nifti_header is not None:
        placed_in = Format.NIFTI
    elif raster.georeference is not None or raster.spacing is not None:
        placed_in = Format.TIFF
    return Item(
        source=source,
        shape=raster.shape,
        channels=planes.shape[-1],
        dtype=planes.dtype.newbyteorder("="),
        peak=peak,
        placed_in=placed_in,
        mask_path=mask,
        kept=raster,
    )


def without_empty(items: Sequence[Item], report: Report) -> list[Item]:
    """The images that have something to train on; the others are reported."""
    for item in items:
        if item.peak is None:
            report.error(
                "it has no valid pixels: all are no-data, transparent, NaN or outside the mask",
                item.source.name,
            )
    return [item for item in items if item.peak is not None]


def sharing_a_model(items: Sequence[Item], report: Report) -> list[Item]:
    """The images of the commonest kind; those that cannot share its model are reported.

    Grey images join colour ones as three equal channels. An empty tile stays in.
    """
    if all(item.peak is None for item in items):
        return without_empty(items, report)
    if any(item.channels == 3 for item in items):
        promoted = [item.in_colour() for item in items]
    else:
        promoted = list(items)
    kinds = Counter(_kind(item) for item in promoted if item.peak is not None)
    commonest, _ = kinds.most_common(1)[0]
    peak = max(item.peak or 0 for item in promoted if _kind(item) == commonest)
    sharing = []
    for item, stored in zip(promoted, items, strict=True):
        is_on_scale = not item.peak or peak / _SAME_SCALE <= item.peak <= peak * _SAME_SCALE
        has_same_axes = _kind(item)[:2] == commonest[:2]
        if _kind(item) == commonest or (has_same_axes and is_on_scale):
            sharing.append(item)
        else:
            own, usual = (
                f" with values up to {top:g}" if has_same_axes else "" for top in (item.peak, peak)
            )
            report.error(
                f"it is {_describe(*_kind(stored))}{own} and cannot share a model with "
                f"{_describe(*commonest)}{usual}; give --each, or segment it separately",
                item.source.name,
            )
    return sharing


def _kind(item: Item) -> tuple[int, int, np.dtype[Any]]:
    return len(item.shape), item.channels, item.dtype


def _describe(axes: int, channels: int, dtype: np.dtype[Any]) -> str:
    return f"a {channels}-channel {dtype} {'volume' if axes == 3 else 'image'}"

"""A time-lapse's outputs, which are written for each time point in turn and then joined."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from .. import _io
from .._base import progress
from .._input.time_lapse import TimeLapse
from .._io import Format
from .batch import ScannedImage
from .segment_outputs import Destinations, OutputKind


def write_each(
    item: ScannedImage,
    paths: Destinations,
    write: Callable[[ScannedImage, Destinations], Any],
    first_label: int = 0,
) -> list[Any]:
    """What `write` returns for each time point. Its files wait on disk, and so take no memory."""
    lapse, results = item.time_lapse(), []
    assert lapse is not None
    is_part = item.source.options.channel is not None
    whole = (is_part and item.source.with_all_channels().time_lapse()) or lapse
    # It keeps every kind of value, and the time point's place.
    suffix = ".nii" if item.placed_in is Format.NIFTI else ".tif"
    beside = next(iter(paths.values())).parent if paths else None
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=beside) as folder:

        def parts(kind: OutputKind) -> Callable[[int], Path]:
            return lambda time: Path(folder, f"{kind}{time}{suffix}")

        for time in progress.each(range(len(lapse)), "labelling"):
            with progress.reporting(None):
                # Only the joined files can keep netCDF's coordinates.
                kept, recorded = (
                    replace(image, raster=replace(image.grid, coordinates=None))
                    for image in (lapse.at(time), whole.measured(time))
                )
                point = replace(item, times=0, kept=kept, recorded=recorded)
                results.append(write(point, {kind: parts(kind)(time) for kind in paths}))
        for kind, path in paths.items():
            _join(path, parts(kind), lapse, kind, first_label * (kind is OutputKind.LABELS))
    return results


def _join(
    path: Path, part: Callable[[int], Path], lapse: TimeLapse, kind: OutputKind, first_label: int
) -> None:
    is_labels = kind in (OutputKind.LABELS, OutputKind.OBJECTS)

    @lru_cache(1)
    def values(time: int) -> Any:
        if not is_labels:
            return _io.read_image(part(time))
        labels = _io.read_labels(part(time))
        return (
            labels if labels.ndim >= len(lapse.raster.shape) else labels.astype("i4") - first_label
        )

    first, axes = values(0), len(lapse.raster.shape) - 1
    joined = replace(_io.stacked(len(lapse), values, first, axes, has_time=True), stage="writing")
    if not is_labels or first.ndim > axes:
        _io.write_image(path, joined, like=lapse.raster)
        return
    points = (np.ma.filled(values(time), 0) for time in range(len(lapse)))
    ends = np.array([(labels.min(), labels.max()) for labels in points])
    largest, is_signed = int(np.abs(ends).max()), bool(ends.min() < -1)
    _io.write_checked_labels(
        path, joined, largest, True, lapse.raster, first_label, is_signed=is_signed
    )

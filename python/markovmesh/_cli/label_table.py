"""Each label's size, fraction and mean in one image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.fractions import FractionCounter
from .._base.types import Box
from .._io import Raster, pixel_measure
from .tables import rows_of

# Sums need 8 bytes for each value, so a large image is counted a part at a time.
_PIXELS_AT_A_TIME = 2**20


class Label(NamedTuple):
    """A label as the user knows it: its value in the files, and its class's name if it has one."""

    value: int | str
    name: str | None = None


class LabelStats:
    """Sums over the windows of one image. Missing pixels and values count for nothing."""

    def __init__(self, raster: Raster, known: Sequence[Label]) -> None:
        self._raster, self._planes = raster, raster.planes
        self._known, self._fractions = known, FractionCounter(raster.shape)
        # Bin 0 takes what is missing.
        self._counts, self._sums = np.zeros((2, self._planes.shape[-1], len(known) + 1))

    def add(self, window: Box, labels: NDArray[Any]) -> None:
        """Count the labels of one window, which are places in `known`, or -1."""
        self._fractions.add(window, labels)
        planes, size = self._planes[window], len(self._known) + 1
        step = max(1, _PIXELS_AT_A_TIME // labels[0].size)
        for start in range(0, len(labels), step):
            bins = labels[start : start + step].ravel().astype(np.intp) + 1
            for channel in range(planes.shape[-1]):
                part = planes[start : start + step, ..., channel].astype(np.float64)
                values = np.ma.filled(part, np.nan).ravel()
                valid_bins = np.where(np.isnan(values), 0, bins)
                self._counts[channel] += np.bincount(valid_bins, minlength=size)
                self._sums[channel] += np.bincount(valid_bins, values, minlength=size)

    def rows(self) -> list[dict[str, Any]]:
        """A row for every label, used or not."""
        raster, axes = self._raster, len(self._raster.shape)
        rows, measure = [], pixel_measure(raster)
        for state, counted in enumerate(rows_of(self._fractions.columns(len(self._known)))):
            value, name = self._known[state]
            row = {"label": value, **({} if name is None else {"class": name}), **counted}
            if measure is not None:
                row["area" if axes == 2 else "volume"] = row["pixels"] * measure
                row["unit"] = f"{raster.unit}^{axes}"
            sums, counts = (table[:, state + 1].tolist() for table in (self._sums, self._counts))
            row["mean"] = [total / n if n else None for total, n in zip(sums, counts, strict=True)]
            rows.append(row)
        return rows


def as_csv_row(file: str, row: dict[str, Any]) -> dict[str, Any]:
    """A row of a `LabelStats` with its file, and a column for each channel's mean."""
    sizes = {column: value for column, value in row.items() if column != "mean"}
    means = {f"mean_{channel}": mean for channel, mean in enumerate(row["mean"])}
    interval = {end: sizes.pop(end) for end in ("fraction_low", "fraction_high")}
    return {"file": file, **sizes, **means, **interval}

"""Each label's size and mean in one image."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._files import Raster

# Sums need 8 bytes for each value, so a large image is counted a part at a time.
_PIXELS_AT_A_TIME = 2**20


def measure(
    raster: Raster, labels: NDArray[Any], n_states: int, first_label: int
) -> list[dict[str, Any]]:
    """A row for every label, used or not. Missing pixels and values count for nothing."""
    planes = raster.planes
    channels = planes.shape[-1]
    # Bin 0 takes what is missing.
    pixels = np.zeros(n_states + 1, np.int64)
    counts, sums = np.zeros((2, channels, n_states + 1))
    step = max(1, _PIXELS_AT_A_TIME // labels[0].size)
    for start in range(0, len(labels), step):
        bins = labels[start : start + step].ravel().astype(np.intp) + 1
        pixels += np.bincount(bins, minlength=n_states + 1)
        for channel in range(channels):
            part = planes[start : start + step, ..., channel].astype(np.float64)
            values = np.ma.filled(part, np.nan).ravel()
            valid_bins = np.where(np.isnan(values), 0, bins)
            counts[channel] += np.bincount(valid_bins, minlength=n_states + 1)
            sums[channel] += np.bincount(valid_bins, values, minlength=n_states + 1)

    rows = []
    for state, count in enumerate(pixels[1:].tolist()):
        row = {
            "label": state + first_label,
            "pixels": count,
            "fraction": count / max(1, int(pixels[1:].sum())),
        }
        if raster.spacing is not None:
            row["area" if labels.ndim == 2 else "volume"] = count * math.prod(raster.spacing)
            row["unit"] = f"{raster.unit}^{labels.ndim}"
        totals = zip(sums[:, state + 1].tolist(), counts[:, state + 1].tolist(), strict=True)
        row["mean"] = [total / valid if valid else None for total, valid in totals]
        rows.append(row)
    return rows


def as_csv_row(file: str, row: dict[str, Any]) -> dict[str, Any]:
    """A row of `measure` with its file, and a column for each channel's mean."""
    sizes = {column: value for column, value in row.items() if column != "mean"}
    means = {f"mean_{channel}": mean for channel, mean in enumerate(row["mean"])}
    return {"file": file, **sizes, **means}

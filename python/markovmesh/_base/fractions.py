"""Each label's fraction of a field of view, with a 95% interval for having seen only that field.

Neighbouring pixels are alike, so they are not so many samples. The fraction's error is the
field's Fourier component of frequency zero, and the slowest cosines over the field vary about as
much as it does. A few of them give its variance, and Student's t allows for their being few.
This is the equal-weighted cosine estimator that is used for time series, on a grid.
"""

import itertools
import math

import numpy as np

from .types import Array, Box, Floats, Shape

#: Student's t at 97.5%, for 1 to 8 degrees of freedom: one for each cosine.
_STUDENT = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306)
_CELLS = {2: 64, 3: 24}
_PIXELS_AT_A_TIME = 1 << 20


class FractionCounter:
    """Counts labels from 0 in the cells of a coarse grid, a window at a time."""

    def __init__(self, shape: Shape) -> None:
        self._shape, self._grid = shape, tuple(min(n, _CELLS[len(shape)]) for n in shape)
        #: (1 + labels, cells); the first row takes what is missing.
        self._counts = np.zeros((1, math.prod(self._grid)), np.int64)
        #: Along each axis: the pairs of neighbours, and those with different labels.
        self._pairs, self._changes = np.ones((2, len(shape)))

    def add(self, window: Box, labels: Array) -> None:
        """Count one window, in which -1 is missing."""
        self._reserve(int(labels.max()) + 1)
        along = [
            np.arange(n)[span] * cells // n
            for n, cells, span in zip(self._shape, self._grid, window, strict=True)
        ]
        step = max(1, _PIXELS_AT_A_TIME // labels[0].size)
        for start in range(0, len(labels), step):
            rows = slice(start, start + step)
            cells = np.ravel_multi_index(np.ix_(along[0][rows], *along[1:]), self._grid)
            cells += (labels[rows].astype(np.intp) + 1) * self._counts.shape[1]
            found = np.bincount(cells.ravel(), minlength=self._counts.size)
            self._counts += found.reshape(self._counts.shape)
        for axis in range(labels.ndim):
            lines = np.moveaxis(labels, axis, 0)
            is_pair = (lines[1:] >= 0) & (lines[:-1] >= 0)
            self._pairs[axis] += np.count_nonzero(is_pair)
            self._changes[axis] += np.count_nonzero(is_pair & (lines[1:] != lines[:-1]))

    def _reserve(self, labels: int) -> None:
        if (more := labels + 1 - len(self._counts)) > 0:
            self._counts = np.pad(self._counts, ((0, more), (0, 0)))

    def columns(self, labels: int) -> dict[str, Array]:
        """The interval is NaN for a label that covers nothing or everything."""
        self._reserve(labels)
        counts = self._counts[1:]
        pixels, sizes = counts.sum(axis=1), counts.sum(axis=0)
        fraction = pixels / max(1, sizes.sum())
        low, high = np.full((2, labels), np.nan)
        is_mixed, used = (fraction > 0) & (fraction < 1), np.flatnonzero(sizes)
        if is_mixed.any() and len(used) > 1:
            cosines, p = self._cosines(used, sizes[used]), fraction[is_mixed]
            residuals = counts[is_mixed][:, used] - np.outer(p, sizes[used])
            variance = np.mean(((residuals / np.sqrt(sizes[used])) @ cosines) ** 2, axis=1)
            error = _STUDENT[cosines.shape[1] - 1] * np.sqrt(variance / sizes.sum())
            # On the scale of log odds, which keeps a rare label's interval above 0 and skews it.
            odds, factor = p / (1 - p), np.exp(np.minimum(error / (p * (1 - p)), 50))
            low[is_mixed], high[is_mixed] = odds / (odds + factor), odds / (odds + 1 / factor)
        return {"pixels": pixels, "fraction": fraction, "fraction_low": low, "fraction_high": high}

    def _cosines(self, cells: Array, sizes: Array) -> Floats:
        """(cells, cosines): orthonormal over the cells that have pixels, with a mean of 0."""
        places = np.transpose(np.unravel_index(cells, self._grid))
        places -= places.min(axis=0)
        sides = places.max(axis=0) + 1
        # Slow means slow beside the regions, so layers and fibres get their cosines across them.
        regions = sides / self._grid * self._shape * self._changes / self._pairs
        waves = np.array([*itertools.product(*(range(min(n, len(_STUDENT) + 1)) for n in sides))])
        order = np.argsort(np.linalg.norm(waves / regions, axis=1), kind="stable")
        phases = np.pi * ((places + 0.5) / sides)[:, None] * waves[order[1 : len(_STUDENT) + 1]]
        cosines = np.cos(phases).prod(axis=-1)
        cosines = (cosines - np.average(cosines, axis=0, weights=sizes)) * np.sqrt(sizes)[:, None]
        vectors, lengths, _ = np.linalg.svd(cosines, full_matrices=False)
        return np.asarray(vectors[:, lengths > 1e-6 * lengths[0]])

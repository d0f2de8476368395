"""The steady fading of a time-lapse, told apart from objects that grow, move, come and go."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from .. import _io
from .._base.types import Array, Floats
from .image import Image

#: How many time points are looked at, and about how many values of each.
_TIME_POINTS, _VALUES = 17, 1 << 20
#: The side of the blocks whose means are compared.
_SIDE = 3
#: A loss of contrast below this does no harm, and may be chance.
_LEAST_LOSS = 0.1
#: Contrast that rises by this share of what it falls is a signal, not bleaching.
_MOST_RISE = 0.25
#: The quantile of the bright blocks that stands for the objects.
_TOP = 0.85
#: Objects stand this many of the background's deviations above it. Noise alone gives about 3.6.
_DISTINCT = 5


@dataclass(frozen=True)
class Bleaching:
    """`value = dark + (first value - first dark) * exp(log_gain)`, for each channel."""

    times: Array
    log_gains: Floats  #: (channels, times)
    darks: Floats  #: (channels, times)

    @classmethod
    def estimate(cls, at: Callable[[int], Image], count: int) -> Self | None:
        """None if no channel fades steadily. Fewer than three time points show no trend."""
        if count < 3:
            return None
        times = np.unique(np.linspace(0, count - 1, _TIME_POINTS).round().astype(int))
        pairs = pairwise(_block_means(at(time)) for time in times.tolist())
        # (3, channels, steps)
        found = np.transpose([list(map(_change, before, after)) for before, after in pairs])
        gaps, levels = np.diff(times), found[2]
        steps, rises = (_without_jumps(part / gaps) * gaps for part in found[:2])
        falls, gains = -steps.clip(max=0).sum(axis=1), steps.clip(min=0).sum(axis=1)
        fades = (falls - gains > _LEAST_LOSS) & (gains < _MOST_RISE * falls)
        if not fades.any():
            return None
        log_gains, darks = (
            np.pad(part * fades[:, None], ((0, 0), (1, 0))).cumsum(axis=1)
            for part in (steps, rises)
        )
        return cls(times, log_gains, darks + levels[:, :1])

    def undone(self, image: Image, time: int) -> Image:
        """The time point at the brightness of the first. Its `raster` keeps the measured values."""
        log_gain, dark = (
            np.array([np.interp(time, self.times, row) for row in table])
            for table in (self.log_gains, self.darks)
        )
        scale = np.exp(-log_gain)
        terms = np.array([scale, self.darks[:, 0] - dark * scale], np.float32)
        source = _io.pointwise(
            lambda part: part * terms[0] + terms[1], len(image.user_shape), image.source
        )
        return replace(image, source=source)


def _block_means(image: Image) -> Floats:
    """(channels, blocks), from the middle of the image; NaN where any pixel is missing."""
    depth = min(image.shape[0], 16)
    side = int((_VALUES / depth / image.channels) ** 0.5)
    sides = [depth, *(min(n, side) for n in image.shape[1:])]
    pixels = image.read(
        tuple(slice((n - k) // 2, (n + k) // 2) for n, k in zip(image.shape, sides, strict=True))
    )
    values = pixels.values.astype(np.float32)
    values[~np.isfinite(values)] = np.nan
    if pixels.valid is not None:
        values[~pixels.valid] = np.nan
    rows, cols = (n // _SIDE for n in sides[1:])
    shape = depth, rows, _SIDE, cols, _SIDE, image.channels
    blocks = values[:, : rows * _SIDE, : cols * _SIDE].reshape(shape).mean(axis=(2, 4))
    return np.asarray(blocks.reshape(-1, image.channels).T, np.float64)


def _is_bright(values: Floats) -> Array:
    """By Ridler and Calvard's threshold, which lies midway between the means of its two sides."""
    threshold = np.mean(np.quantile(values, [0.001, 0.999]))
    for _ in range(8):
        if not (bright := values > threshold).any():
            break
        threshold = (values[bright].mean() + values[~bright].mean()) / 2
    return np.asarray(bright)


def _change(before: Floats, after: Floats) -> tuple[float, float, float]:
    """The logarithm of the gain in contrast, the rise of the dark level, and that level before."""
    known = ~np.isnan(before + after)
    if not known.any():
        return 0, 0, 0
    frames = before[known], after[known]
    bright = list(map(_is_bright, frames))
    both, either = bright[0] & bright[1], bright[0] | bright[1]
    if either.all() or not (bright[0].any() and bright[1].any()):
        return 0, 0, float(np.median(frames[0]))
    darks = [np.median(values[~either]) for values in frames]
    # The same pixels are of the same class, unless objects have moved too far to overlap.
    is_overlapping = 2 * both.sum() > either.sum()
    chosen = [both, both] if is_overlapping else bright
    # Not the median, since a small object's blocks lie mostly on its rim.
    tops = (np.quantile(values[own], _TOP) for values, own in zip(frames, chosen, strict=True))
    contrasts = np.fromiter(tops, float) - darks
    if not is_overlapping and min(contrasts) < _DISTINCT * max(v[~either].std() for v in frames):
        return 0, darks[1] - darks[0], darks[0]
    return np.log(contrasts[1] / contrasts[0]), darks[1] - darks[0], darks[0]


def _without_jumps(slopes: Floats) -> Floats:
    """The median of each three, since an object that comes or goes changes the levels at once."""
    if slopes.shape[1] < 3:
        return np.broadcast_to(slopes.max(axis=1, keepdims=True), slopes.shape)
    medians = np.median(np.lib.stride_tricks.sliding_window_view(slopes, 3, axis=1), axis=-1)
    return np.pad(medians, ((0, 0), (1, 1)), "edge")

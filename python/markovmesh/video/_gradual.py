"""Dissolves and fades, detected by the dip in band energies and in contrast.

A mixture of two unrelated pictures in the shares 1 - a and a has, in every band, the energy
(1 - a)^2 A + a^2 B. So a start and an end predict every frame between them with nothing left to
fit, however either picture moves. Within a shot the energy of what stays in view is steady.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import _native
from .._base.types import Array
from ._frame_features import SAME_SHOT, FrameFeatures

#: The most frames that a dissolve, or either half of a fade, can have.
_MAX_FRAMES = 120
#: The energy, in squared levels, that rounding and the encoder leave in a band.
_FLOOR = 0.3
#: The share of the changes in energy that a dissolve must explain.
_EXPLAINED = 0.38
#: Changes over this many frames place the ends, since those over one depend on rounded shifts.
_LAG = 3
_STILL = 0.004
#: Averages the bands of brightness, which a grey video has too.
_BRIGHTNESS = (np.arange(_native.Thumbnail.BANDS) < 6) / 6


class Span(NamedTuple):
    """The first frame that is not wholly in the old shot, and the first wholly in the new."""

    start: FrameFeatures
    end: FrameFeatures
    kind: str


class _Dissolve(NamedTuple):
    gain: float
    before: FrameFeatures
    span: Span


class DissolveDetector:
    """Takes the frames one by one, and gives each dissolve once no better fit can replace it."""

    def __init__(self) -> None:
        self._frames: deque[FrameFeatures] = deque(maxlen=_MAX_FRAMES + 2)
        #: [frame, band]: log-energies with the effect of the camera's motion taken out
        self._tracked = np.zeros((_MAX_FRAMES + 2, _native.Thumbnail.BANDS))
        #: [frame, band]: the share of each energy that is floor, and so does not dip
        self._floors = np.zeros_like(self._tracked, np.float32)
        self._indices = np.zeros(_MAX_FRAMES + 2)
        self._best: _Dissolve | None = None

    def add(self, frame: FrameFeatures) -> Iterator[Span]:
        if frame.is_cut or frame.is_blank:
            yield from self.finish()
            self._frames.clear()
        self._frames.append(frame)
        earlier, later = energies = frame.motion.energies / frame.level**2 + _FLOOR
        for history in self._tracked, self._floors, self._indices:
            history[:-1] = history[1:]
        change = np.log(later / earlier)
        self._tracked[-1] += change
        self._floors[-2:] = _FLOOR / energies
        self._indices[-1] = frame.index
        if self._best is not None:
            start, end, _ = self._best.span
            if frame.index > end.index + 3 + (end.index - start.index) // 3:
                yield from self.finish()
        # A frame that repeats the last one cannot be the end of a change.
        found = self._fit() if np.abs(change).max() > _STILL else None
        if found is not None and (self._best is None or found.gain > self._best.gain):
            self._best = found

    def finish(self) -> Iterator[Span]:
        best, self._best = self._best, None
        if best is not None:
            before, after = best.before, best.span.end
            if after.register(before).similarity < SAME_SHOT and after.distance(before) > 0.5:
                while self._frames[0].index < after.index:
                    self._frames.popleft()
                yield best.span

    def _fit(self) -> _Dissolve | None:
        """The dissolve ending at the newest frame that best explains the energies, if any does."""
        count = len(self._frames)
        if count < 3:
            return None
        tracked, indices = self._tracked[-count:], self._indices[-count:]
        # Halfway, a dissolve has half the mean energy of its ends.
        overall = np.exp((tracked - tracked[-1]) @ _BRIGHTNESS)
        halfway = overall[(np.arange(count - 2) + count) // 2]
        (firsts,) = np.nonzero(np.abs(halfway / (overall[:-2] + 1) - 0.24) < 0.11)
        if not len(firsts):
            return None
        tracked, indices, offset = tracked[firsts[0] :], indices[firsts[0] :], firsts[0]
        firsts = firsts - offset
        # [candidate, frame, band]
        starts = indices[firsts, None]
        shares = ((indices - starts) / (indices[-1] - starts)).clip(0, 1)[..., None]
        ratios = np.exp(tracked[firsts] - tracked[-1]).astype(np.float32)[:, None]
        shares = shares.astype(np.float32)
        floors = self._floors[-len(tracked) :]
        old = (1 - shares) * (1 - shares * (1 - floors[firsts, None]))
        new = shares * (1 - (1 - shares) * (1 - floors[-1]))
        observed = tracked.astype(np.float32)
        misfits = observed - np.log(old * ratios + new)
        gains = _variation(observed, _LAG) - _variation(misfits, _LAG)
        best = int(np.argmax(gains))
        # A long dissolve changes less from frame to frame than motion does, but more steadily.
        inside = slice(firsts[best], None)
        lag = max(1, len(observed[inside]) // 6)
        unexplained = _variation(misfits[best, inside], lag) / _variation(observed[inside], lag)
        if unexplained > 1 - _EXPLAINED:
            return None
        first = int(offset + firsts[best])
        span = Span(self._frames[first + 1], self._frames[-1], "dissolve")
        return _Dissolve(float(gains[best]), self._frames[first], span)


def _variation(curves: Array, lag: int) -> Array:
    """How far curves [..., frame, band], level beyond their ends, move over `lag` frames."""
    count = curves.shape[-2]
    places = np.arange(count + lag)
    later, earlier = np.minimum(places, count - 1), np.maximum(places - lag, 0)
    moves = curves.take(later, axis=-2) - curves.take(earlier, axis=-2)
    return np.asarray(np.abs(moves).sum(axis=(-2, -1)) / lag)


class FadeDetector:
    """Takes the frames one by one, and gives each ramp of contrast to or from nothing."""

    def __init__(self) -> None:
        self._frames: deque[FrameFeatures] = deque(maxlen=_MAX_FRAMES + 2)
        #: The frames since the picture was last gone, while they may still be a fade in.
        self._rising: list[FrameFeatures] = []

    def add(self, frame: FrameFeatures) -> Iterator[Span]:
        frames = self._frames
        if len(frames) > 1 and _is_low_point(frames[-2], frames[-1], frame):
            yield from self._fade_out()
            self._rising = [frames[-1]]
        frames.append(frame)
        if frame.is_blank:
            yield from self.finish()
            yield from self._fade_out()
            self._rising = [frame]
        elif self._rising:
            self._rising.append(frame)
            if len(self._rising) > _MAX_FRAMES:
                yield from self.finish()

    def finish(self) -> Iterator[Span]:
        rising, self._rising = self._rising, []
        if length := _ramp(rising, backwards=False):
            yield Span(rising[1], rising[length], "fade")

    def _fade_out(self) -> Iterator[Span]:
        falling = list(reversed(self._frames))
        self._frames.clear()
        self._frames.append(falling[0])
        if length := _ramp(falling, backwards=True):
            yield Span(falling[length - 1], falling[0], "fade")


def _is_low_point(before: FrameFeatures, frame: FrameFeatures, after: FrameFeatures) -> bool:
    """Whether the picture would have been gone between two frames, had there been more of them."""
    if frame.is_blank or frame.contrast > min(before.contrast, after.contrast):
        return False
    return (
        frame.contrast < 0.6 * max(before.contrast, after.contrast)
        and frame.contrast < 12 * frame.level
    )


def _ramp(frames: list[FrameFeatures], *, backwards: bool) -> int:
    """For how many steps the picture grows steadily out of `frames[0]`; 0 if it appears at once."""
    if len(frames) < 3:
        return 0
    height = frames[1].contrast
    length, heights = 1, [frames[0].contrast, height]
    for place in range(2, len(frames)):
        frame = frames[place - backwards]
        if frame.is_cut and place > 2:
            break
        earlier, later = frame.motion.energies[:, 2:6].sum(axis=1) + 1e-3 * frame.level**2
        growth = float(earlier / later if backwards else later / earlier) ** 0.5
        # Faint pictures are mostly the encoder's noise, which their contrast is free of.
        is_faint = height < 6 * frame.level
        height = frames[place].contrast if is_faint else height * growth
        heights.append(height)
        slope = (heights[length] - heights[0]) / length
        if height - heights[length] > 0.4 * slope * (place - length):
            length = place
        elif place - length > 2 + length // 8:
            break
    is_gradual = (
        length > 1 and heights[1] < 0.75 * heights[length] and heights[length] > 3 * heights[0]
    )
    return length if is_gradual else 0

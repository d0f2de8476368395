"""Keeps a `Painter` in step with the strokes on several scenes."""

import threading
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import markovmesh

from .._base.types import Array, Box
from .scene import Scene
from .segmenting import Result

#: Of a time-lapse that is being corrected, this many time points without strokes are learned too.
_STARTED_TIMES = 4


@dataclass(frozen=True, eq=False)
class Sheet:
    """What is painted on one scene. Its arrays have the axes of the scene's labels."""

    scene: Scene
    strokes: Array
    start: Array | None = None
    mask: Array | None = None

    def times_in_use(self) -> list[int]:
        times = range(self.scene.shape[0] if self.scene.has_time else 1)
        used = {time for time in times if self.scene.at(self.strokes, time).any()}
        if self.start is not None:
            started = [time for time in times if self.scene.at(self.start, time).any()]
            used.update(started[:: max(1, -(-len(started) // _STARTED_TIMES))])
        return sorted(used)


def _checksum(array: Array | None) -> int | None:
    return None if array is None else zlib.crc32(np.ascontiguousarray(array).data)


def _has_two_classes(canvases: Sequence["markovmesh.Canvas"]) -> bool:
    arrays = [it for own in canvases for it in (own.strokes, own.start) if it is not None]
    top = max((it.max() for it in arrays), default=0)
    # In parts, to need no copy of a large image.
    parts = (part for it in arrays for part in np.array_split(it, 1 + it.size // (1 << 22)))
    return any(((part > 0) & (part < top)).any() for part in parts)


class Studio:
    """Its methods may be called from any thread, and wait for each other."""

    def __init__(self, model: Any = None) -> None:
        """A `model` that was loaded stays until the strokes are not those that `accept` saw."""
        self._lock = threading.Lock()
        try:
            self._painter = markovmesh.Painter(model, channel_axis=-1)
        except ValueError:
            # It cannot be painted further, so the strokes will train another.
            self._painter, model = markovmesh.Painter(channel_axis=-1), None
        #: For each scene and time point, with the checksum of its mask.
        self._canvases: dict[tuple[Scene, int], tuple[markovmesh.Canvas, int | None]] = {}
        self._learned = self._state([])
        self.model = model

    def accept(self, sheet: Sheet) -> None:
        """Count its strokes among those that the model has learned."""
        if self.model is not None:
            self._learned = self._learned | self._state([sheet])

    def learn(self, sheets: Sequence[Sheet]) -> Any:
        """The model of these sheets, or None without two classes. It trains only after a change."""
        with self._lock:
            if (state := self._state(sheets)) == self._learned:
                return self.model
            scenes = {sheet.scene: sheet for sheet in sheets}
            for key in [key for key in self._canvases if key[0] not in scenes]:
                self._painter.remove(self._canvases.pop(key)[0])
            for canvas, _ in self._canvases.values():
                canvas.strokes = np.broadcast_to(np.uint8(0), canvas.strokes.shape)
                canvas.start = None
            for scene, time in state:
                canvas = self._canvas(sheet := scenes[scene], time)
                canvas.strokes, canvas.start = (
                    scene.at(it, time) for it in (sheet.strokes, sheet.start)
                )
            has_classes = _has_two_classes(self._painter.canvases)
            self.model, self._learned = self._painter.update() if has_classes else None, state
            return self.model

    def preview(self, sheet: Sheet, box: Box) -> Result:
        """`box` lies in one time point."""
        has_time = sheet.scene.has_time
        with self._lock:
            canvas = self._canvas(sheet, box[0].start if has_time else 0)
            return Result.of(
                box, canvas.predict_proba(box[has_time:]), self._painter.model.classes_
            )

    def _state(self, sheets: Sequence[Sheet]) -> dict[tuple[Scene, int], list[int | None]]:
        return {
            (it.scene, time): [
                _checksum(it.scene.at(a, time)) for a in (it.strokes, it.start, it.mask)
            ]
            for it in sheets
            for time in it.times_in_use()
        }

    def _canvas(self, sheet: Sheet, time: int) -> "markovmesh.Canvas":
        scene, key = sheet.scene, (sheet.scene, time)
        checksum = _checksum(mask := scene.at(sheet.mask, time))
        if key in self._canvases and self._canvases[key][1] != checksum:
            self._painter.remove(self._canvases.pop(key)[0])
        if key not in self._canvases:
            blank = np.broadcast_to(np.uint8(0), scene.shape[scene.has_time :])
            valid = None if mask is None else mask != 0
            self._canvases[key] = self._painter.add(scene.frame(time), blank, mask=valid), checksum
        return self._canvases[key][0]

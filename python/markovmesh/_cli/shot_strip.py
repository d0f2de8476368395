"""A picture of a video: one frame of each shot, in reading order."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._base import threads
from .._base.types import Array
from .._input.time_lapse import TimeLapse
from .._io import in_memory, pictures, video_reader
from .._io.video_frames import FrameConverter
from ..video import Boundary

_ACROSS = 8
_LONGER_SIDE = 192
_GAP = 2
#: How far into the last shot, whose length is not known, its frame is taken.
_INTO_LAST = 12


def shot_strip(video: Path | TimeLapse, boundaries: Sequence[Boundary], jobs: int | None) -> Array:
    starts = [0, *(boundary.end for boundary in boundaries)]
    middles = {
        (start + boundary.start - 1) // 2
        for start, boundary in zip(starts, boundaries, strict=False)
    }
    last = starts[-1] + _INTO_LAST
    if isinstance(video, TimeLapse):
        tiles = [_of_time_point(video, at) for at in (*sorted(middles), min(last, len(video) - 1))]
    else:
        tiles = _of_video(video, middles, last, jobs)
    across = min(len(tiles), _ACROSS)
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % across)
    framed = [np.pad(tile, ((_GAP,), (_GAP,), (0,)), constant_values=255) for tile in tiles]
    return np.vstack([np.hstack(framed[at : at + across]) for at in range(0, len(framed), across)])


def _of_time_point(lapse: TimeLapse, time: int) -> Array:
    planes = in_memory(lapse.raster.at(time).planes)
    step = -(-max(planes.shape[:2]) // _LONGER_SIDE)
    picture = np.ma.filled(pictures.for_display(planes[::step, ::step]), 0)
    return np.broadcast_to(picture, (*picture.shape[:2], 3))


def _of_video(video: Path, middles: set[int], last: int, jobs: int | None) -> list[Array]:
    tiles = []
    with threads.limit(jobs):
        for index, (frame, _) in enumerate(video_reader.decode(video, "drawing")):
            if index == 0:
                convert = FrameConverter(frame, video)
                rows, cols = convert.size
                scale = _LONGER_SIDE / max(rows, cols)
                size = max(1, round(rows * scale)), max(1, round(cols * scale))
            if index in middles:
                tiles.append(convert.picture(frame, size))
            if index == last:
                break
    return [*tiles, convert.picture(frame, size)]

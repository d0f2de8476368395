"""`find_boundaries`: where one shot ends and the next begins."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from .. import _native
from .._base import threads
from .._input.image import ImageLike, is_path
from .._input.options import ChannelAxis, ReadOptions
from .._io import Channels
from . import _frames
from ._cuts import with_cuts_marked, without_flashes
from ._frame_features import FrameFeatures
from ._frames import VideoLike
from ._gradual import DissolveDetector, FadeDetector, Span
from ._prefetch import batched, prefetched

#: The most blank frames between a fade out and a fade in that are one boundary.
_MAX_BLANK_FRAMES = 30
_MIN_SHOT_FRAMES = 3
#: Where several are found in one place, the last of these is the true one.
_KINDS = ("cut", "dissolve", "fade")


class Boundary(NamedTuple):
    """A change of shot. Frames count from 0, and a cut has `start == end`."""

    #: The first frame that is not wholly in the old shot.
    start: int
    #: The first frame that is wholly in the new shot.
    end: int
    #: "cut", "dissolve" or "fade"
    kind: str
    #: The seconds at which those two frames are shown; None if frames came without a rate.
    start_time: float | None
    end_time: float | None


class _Detection(NamedTuple):
    boundary: Boundary
    ends_blank: bool


def find_boundaries(
    path_or_frames: VideoLike,
    *,
    frame_rate: float | None = None,
    mask: ImageLike | None = None,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
    channel: Channels = None,
    n_jobs: int | None = None,
) -> list[Boundary]:
    """The cuts, dissolves and fades of a video, in order.

    Pans, flashes and moving objects are not boundaries. The video is read once, and memory does not
    grow with its length.

    Parameters
    ----------
    path_or_frames
        A video file, which needs the `video` extra; a time-lapse; or any iterable of grey or RGB
        images.
    frame_rate
        The frames per second of an iterable or a time-lapse, for the boundaries' times. A video
        file has its own.
    mask
        True at the pixels to use, in every frame.
    channel_axis
        Where a frame's channels are.
    axes, channel
        The axes of a time-lapse, from TCYX, if it does not name them; and its channels to use.
    n_jobs
        Threads to decode with; None means every core. It never changes a result.
    """
    frames = _frames.read(
        path_or_frames,
        lambda _: _native.Thumbnail.SHAPE,
        mask=mask,
        options=ReadOptions(channel_axis, axes, channel),
        frame_rate=frame_rate,
    )
    with threads.limit(n_jobs):
        # The caller's own iterable stays on the caller's thread.
        if is_path(path_or_frames) and threads.count() != 1:
            frames = prefetched(frames)
        features = (FrameFeatures(index, frame) for index, frame in enumerate(frames))
        steady = batched(without_flashes(features))
        return _joined(_detections(batched(with_cuts_marked(steady))))


def _detections(frames: Iterable[FrameFeatures]) -> Iterator[_Detection]:
    """Each detector's boundaries, unordered. No frame is kept past this stage."""

    def spans() -> Iterator[Span]:
        dissolves, fades = DissolveDetector(), FadeDetector()
        for frame in frames:
            if frame.is_cut:
                yield Span(frame, frame, "cut")
            yield from chain(dissolves.add(frame), fades.add(frame))
        yield from chain(dissolves.finish(), fades.finish())

    for start, end, kind in spans():
        yield _Detection(Boundary(start.index, end.index, kind, start.time, end.time), end.is_blank)


def _joined(found: Iterable[_Detection]) -> list[Boundary]:
    """One boundary for each group that touch, or that have only a short blank between them."""
    joined: list[Boundary] = []
    ends_blank = False
    for boundary, is_blank in sorted(found):
        if joined:
            last = joined[-1]
            kind = max(last.kind, boundary.kind, key=_KINDS.index)
            is_paused = ends_blank and kind == "fade"
            if boundary.start <= last.end + (
                _MAX_BLANK_FRAMES if is_paused else _MIN_SHOT_FRAMES - 1
            ):
                if boundary.end >= last.end:
                    last = last._replace(end=boundary.end, end_time=boundary.end_time)
                    ends_blank = is_blank
                if kind == "cut":
                    # What lies between two such cuts is a flash or a damaged frame.
                    last = boundary
                joined[-1] = last._replace(kind=kind)
                continue
        joined.append(boundary)
        ends_blank = is_blank
    return joined

"""Video files, through PyAV."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base import progress, threads
from .._base.extras import import_extra

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

#: Containers that record their length. FFmpeg guesses that of the others.
_STATE_THEIR_LENGTH = {"mov", "matroska", "avi"}
#: The seconds by which a whole file may fall short of its recorded length.
_SLACK = 0.2
#: In a format that can be joined, a longer gap in seconds is a join, as it is to FFmpeg.
_MAX_GAP = 10
#: A playlist reaches only files, and a transport stream may renumber its video at a join.
_OPTIONS = {"protocol_whitelist": "file", "merge_pmt_versions": "1"}


def pyav() -> Any:
    return import_extra("av", extra="video", purpose="Reading and writing video files")


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator["VideoStream"]:
    """The file's first video stream. FFmpeg's errors within the block name the file."""
    av, name = pyav(), os.fspath(path)
    Path(path).open("rb").close()
    # Before version 19, PyAV refuses a title that is not UTF-8 unless it is told not to.
    lenient = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        # A name is never taken for an address.
        with av.open(f"file:{name}", options=_OPTIONS, **lenient) as container:
            cover = av.stream.Disposition.attached_pic
            streams = [one for one in container.streams.video if not one.disposition & cover]
            if not streams:
                raise ValueError(f"{name} has no video stream; give a file with pictures in it")
            if streams[0].codec_context is None:
                raise ValueError(f"{name} has video that FFmpeg cannot decode; convert it")
            yield streams[0]
    except av.FFmpegError as error:
        raise ValueError(
            f"{name} is not a video, or is damaged or truncated ({error.strerror}); "
            "check that the whole file is there"
        ) from error


def decode(
    path: str | os.PathLike[str], stage: str | None = None
) -> Iterator[tuple["VideoFrame", float]]:
    """Each frame, and the seconds from the start of the file at which it is shown.

    Progress is reported under the name `stage`, if there is one.
    """
    with opened(path) as stream:
        container: InputContainer = stream.container  # type: ignore[assignment]
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.thread_count = threads.count()
        clock, length = _Clock(container, stream), _recorded_length(container, stream)
        total = stream.frames or round(length / clock.period)
        count, reached = 0, 0.0
        for packet in container.demux():
            if length and packet.stream is not None and packet.pts is not None:
                end = (packet.pts + (packet.duration or 0)) * float(packet.stream.time_base or 0)
                reached = max(reached, end)
            if packet.stream is not stream:
                continue
            for frame in stream.decode(packet):
                count += 1
                if stage is not None:
                    progress.report(stage, count, max(count, total))
                yield frame, clock.time_of(frame)
        if not count:
            raise ValueError(f"{path} has no frame that can be decoded; check that it is whole")
        if reached + clock.longest + _SLACK < length:
            raise ValueError(
                f"{path} is truncated: it ends at {reached:.2f} s of {length:.2f} s; to use what "
                "is there, copy it with: ffmpeg -i FILE -c copy whole.mkv"
            )


def as_fraction(value: Any) -> Fraction:
    """PyAV's rationals are its own type from version 19."""
    return Fraction(value.numerator, value.denominator)


class _Clock:
    """Turns timestamps into times that keep rising where recordings were joined."""

    def __init__(self, container: "InputContainer", stream: "VideoStream") -> None:
        self._tick = as_fraction(stream.time_base or 1)
        self.period = self.longest = 1 / as_fraction(stream.guessed_rate or 25)
        self._time = -self.period
        self._can_join = bool(container.format.flags & pyav().format.Flags.ts_discont.value)
        # AVI has no presentation times, and FFmpeg's guesses at them are late and out of order.
        self._is_avi = container.format.name == "avi"
        # The file's start is rounded to microseconds, and the stream's own is not.
        origin, own = (
            Fraction(container.start_time or 0, 10**6),
            (stream.start_time or 0) * self._tick,
        )
        self._origin = None if self._is_avi else own if abs(own - origin) < 1e-6 else origin
        self._has_begun = False

    def time_of(self, frame: "VideoFrame") -> float:
        """Rounded down to a microsecond, so that a seek to it never passes the frame."""
        # A raw stream has only a rate.
        shown = self._time + self.period
        if (stamp := frame.dts if self._is_avi else frame.pts) is not None:
            seconds = stamp * self._tick
            step = None if self._origin is None else seconds - self._origin - self._time
            low, high = (0, _MAX_GAP) if self._can_join else (-_SLACK, math.inf)
            if step is None or (self._has_begun and not low < step <= high):
                self._origin = seconds - shown
            else:
                shown = self._time + step
        self.longest = max(self.longest, shown - self._time)
        self._time, self._has_begun = shown, True
        return max(0, math.floor(shown * 10**6)) / 10**6


def _recorded_length(container: "InputContainer", stream: "VideoStream") -> float:
    kind = container.format.name.split(",")[0]
    if kind == "avi" and stream.time_base:
        # FFmpeg shortens an AVI file's duration to fit its size.
        return float(stream.frames * as_fraction(stream.time_base))
    return (container.duration or 0) / 1e6 if kind in _STATE_THEIR_LENGTH else 0.0

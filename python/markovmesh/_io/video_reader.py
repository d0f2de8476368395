"""Video files, through PyAV."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base import progress, threads
from .._base.extras import import_extra
from .._base.types import Array

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

#: Containers that record their length. FFmpeg guesses that of the others.
_STATE_THEIR_LENGTH = {"mov", "matroska", "avi"}
#: The seconds by which a whole file may fall short of its recorded length.
_SLACK = 0.2


def pyav() -> Any:
    return import_extra("av", extra="video", purpose="Reading and writing video files")


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator["VideoStream"]:
    """The file's first video stream. FFmpeg's errors within the block name the file."""
    av, name = pyav(), os.fspath(path)
    Path(path).open("rb").close()
    try:
        # A name is never taken for an address, and a playlist reaches only files.
        with av.open(
            f"file:{name}", options={"protocol_whitelist": "file"}, metadata_errors="replace"
        ) as container:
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
        stream.thread_type = "AUTO"
        stream.codec_context.thread_count = threads.count()
        # AVI has no presentation times, and FFmpeg's guesses at them are late and out of order.
        is_avi = container.format.name == "avi"
        origin = None if is_avi else (container.start_time or 0) / 1e6
        period = 1 / float(stream.guessed_rate or 25)
        length = _recorded_length(container, stream)
        total = stream.frames or round(length / period)
        ticks = [float(one.time_base or 0) for one in container.streams]
        count, time, reached, longest = 0, -period, 0.0, period
        for packet in container.demux():
            if length and packet.pts is not None:
                end = (packet.pts + (packet.duration or 0)) * ticks[packet.stream.index]
                reached = max(reached, end)
            if packet.stream is not stream:
                continue
            for frame in stream.decode(packet):
                if (stamp := frame.dts if is_avi else frame.pts) is None:
                    # A raw stream has only a rate.
                    shown = time + period
                else:
                    seconds = stamp * ticks[stream.index]
                    origin = seconds if origin is None else origin
                    shown = seconds - origin
                count, longest, time = count + 1, max(longest, shown - time), shown
                if stage is not None:
                    progress.report(stage, count, max(count, total))
                yield frame, max(0.0, round(time, 6))
        if not count:
            raise ValueError(f"{path} has no frame that can be decoded; check that it is whole")
        if reached + longest + _SLACK < length:
            raise ValueError(
                f"{path} is truncated: it ends at {reached:.2f} s of {length:.2f} s; to use what "
                "is there, copy it with: ffmpeg -i FILE -c copy whole.mkv"
            )


def _recorded_length(container: "InputContainer", stream: "VideoStream") -> float:
    kind = container.format.name.split(",")[0]
    if kind == "avi" and stream.time_base:
        # FFmpeg shortens an AVI file's duration to fit its size.
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / 1e6 if kind in _STATE_THEIR_LENGTH else 0.0


def upright_shape(frame: "VideoFrame") -> tuple[int, int]:
    is_turned = round(frame.rotation / 90) % 2
    return (frame.width, frame.height) if is_turned else (frame.height, frame.width)


class FrameConverter:
    """Turns frames into upright 8-bit RGB, and keeps FFmpeg's tables from one to the next."""

    def __init__(self) -> None:
        self._reformatter = pyav().video.reformatter.VideoReformatter()

    def __call__(self, frame: "VideoFrame", shape: tuple[int, int]) -> Array:
        turns = round(frame.rotation / 90)
        rows, cols = shape[::-1] if turns % 2 else shape
        scaled = self._reformatter.reformat(
            frame, cols, rows, "rgb24", interpolation="AREA", threads=1
        )
        return np.rot90(scaled.to_ndarray(), turns) if turns else np.asarray(scaled.to_ndarray())

"""Writing a video file whose frames keep their times."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np

from .._base.types import Array
from .atomic import atomic_write
from .formats import SIGNATURE
from .video_reader import as_fraction, opened, pyav

SUFFIXES = (".mp4", ".mkv", ".mov")
_TICK = Fraction(1, 90000)


@contextmanager
def writing(path: Path, like: Path, *, is_turned: bool) -> Iterator[Callable[[Array, float], None]]:
    """A function that adds an RGB frame at a time in seconds, to a video shown as `like` is.

    `is_turned` says that its frames have the rows and columns of those of `like` swapped.
    """
    av = pyav()
    with opened(like) as source:
        rate, aspect = as_fraction(source.guessed_rate or 25), source.sample_aspect_ratio
    with atomic_write(path) as temporary, av.open(f"file:{temporary}", "w") as container:
        container.metadata["comment"] = SIGNATURE
        stream = container.add_stream("libx264", rate, {"crf": "20", "preset": "veryfast"})
        stream.time_base = stream.codec_context.time_base = _TICK
        if aspect:
            stream.codec_context.sample_aspect_ratio = as_fraction(aspect) ** (
                -1 if is_turned else 1
            )
        last = -1

        def add(picture: Array, time: float) -> None:
            nonlocal last
            # Players want colour at half the resolution, and so sides that are even.
            rows, cols = picture.shape[:2]
            picture = np.pad(picture, ((0, rows % 2), (0, cols % 2), (0, 0)), "edge")
            if last < 0:
                stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            last = max(last + 1, round(time / _TICK))
            frame.pts, frame.time_base = last, _TICK
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode())


def is_own_video(path: Path) -> bool:
    """Whether the file records that this package wrote it."""
    try:
        with opened(path) as stream:
            tags = {name.lower(): text for name, text in stream.container.metadata.items()}
    except ValueError:
        return False
    return tags.get("comment") == SIGNATURE

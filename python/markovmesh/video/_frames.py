"""A file or an iterable as a stream of frames, each in red, green and blue at the size wanted."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._base import checks, progress
from .._base.types import Array, Mask, Sites
from .._input.image import ImageLike, Pixels, as_image, is_path
from .._input.options import ReadOptions
from .._input.time_lapse import as_film
from .._io import looks_like_channels, video_reader
from .._io.video_frames import FrameConverter

#: The path of a video file, or an iterable of images.
VideoLike = Any
Size = tuple[int, int]


class Frame(NamedTuple):
    pixels: Sites  #: (rows, cols, 3), NaN where missing
    full_size: Size
    white: float  #: 255 for eight bits, and otherwise the largest value so far
    level: float  #: 1 for eight bits, and otherwise a 255th of the range so far
    time: float | None
    valid: Mask | None  #: at the full size


def read(
    video: VideoLike,
    size_for: Callable[[Size], Size],
    *,
    mask: ImageLike | None,
    options: ReadOptions,
    frame_rate: float | None = None,
) -> Iterator[Frame]:
    """The frames, lazily, each scaled to `size_for` its own size."""
    if frame_rate is not None:
        frame_rate = checks.number("frame_rate", frame_rate, 1e-9, 1e9)
    if lapse := as_film(video, mask, options):
        interval = lapse.raster.interval
        frames = map(lapse.measured, progress.each(range(len(lapse)), "reading"))
        rate = frame_rate or (1 / interval if interval else None)
        return _from_images(frames, size_for, None, ReadOptions(), rate)
    if is_path(video):
        if options.channel is not None:
            raise ValueError("channel is for a time-lapse or for frames, not for a video file")
        if frame_rate is not None:
            raise ValueError("frame_rate is for an iterable of frames; a file has its own times")
        return _from_file(video, size_for, mask)
    shape = getattr(video, "shape", None)
    if shape is not None and (len(shape) < 3 or looks_like_channels(shape)):
        raise ValueError(f"a video has shape (frames, rows, cols[, channels]), but this is {shape}")
    if not isinstance(video, Iterable):
        raise TypeError(f"a video is a path or an iterable of frames, not {type(video).__name__}")
    options = replace(options, axes=options.axes and options.axes.replace("T", ""))
    return _from_images(video, size_for, mask, options, frame_rate)


class _ValueRange:
    """The range of the frames so far, for those whose type does not say what is white."""

    _low, _high = np.inf, -np.inf

    def widen(self, pixels: Sites) -> tuple[float, float]:
        """`white` and `level`, with one more frame."""
        self._low = float(np.fmin.reduce(pixels, axis=None, initial=self._low))
        self._high = float(np.fmax.reduce(pixels, axis=None, initial=self._high))
        white = max(self._high, -self._low, 1e-12)
        return white, max(self._high - self._low, 1e-3 * white) / 255


def _from_file(
    path: VideoLike, size_for: Callable[[Size], Size], mask: ImageLike | None
) -> Iterator[Frame]:
    convert, valid, holes, value_range = None, None, None, _ValueRange()
    for frame, time in video_reader.decode(path, "reading"):
        if convert is None:
            convert = FrameConverter(frame, path)
            size = size_for(convert.size)
            if mask is not None:
                valid = np.asarray(as_image(np.zeros(convert.size, np.uint8), mask).read().valid)[0]
                # FFmpeg's scaler mixes masked pixels into every site that they touch.
                holes = _resized((~valid[..., None]).astype(np.uint8), None, size, 1)[..., 0] > 0
        values = convert(frame, size)
        pixels = values.astype(np.float32, order="C")
        if holes is not None:
            pixels[holes] = np.nan
        white, level = (255.0, 1.0) if values.dtype == np.uint8 else value_range.widen(pixels)
        yield Frame(pixels, convert.size, white, level, time, valid)


def _from_images(
    images: Iterable[ImageLike],
    size_for: Callable[[Size], Size],
    mask: ImageLike | None,
    options: ReadOptions,
    frame_rate: float | None,
) -> Iterator[Frame]:
    value_range = _ValueRange()
    for index, item in enumerate(images):
        try:
            image = as_image(item, mask, options)
        except ValueError as error:
            raise ValueError(f"frame {index}: {error}") from None
        if len(image.user_shape) != 2 or image.channels > 4:
            raise ValueError(
                f"frame {index} has shape {image.source.shape}, but must be a flat image in grey "
                "or RGB; check channel_axis"
            )
        mask, size = image.mask if is_path(mask) else mask, (image.shape[1], image.shape[2])
        read = image.read()
        valid = None if (present := read.present()) is None else present[0]
        values = read.values[0, ..., : 3 if image.channels >= 3 else 1]
        white, level = 255.0, 1.0
        if image.dtype != np.uint8:
            values = _with_holes(values, valid)
            white, level = value_range.widen(values)
        if white > 1e12:
            raise ValueError(
                f"frame {index} holds {white:g}; scale it down, and use NaN for missing values"
            )
        pixels = _resized(values, valid, size_for(size), white)
        pixels = pixels if pixels.shape[-1] == 3 else pixels.repeat(3, axis=-1)
        yield Frame(
            pixels, size, white, level, None if frame_rate is None else index / frame_rate, valid
        )


def _with_holes(values: Array, valid: Mask | None) -> Sites:
    # Always a copy, since a camera may fill one buffer again and again.
    pixels = values.astype(np.float32, order="C")
    if valid is not None:
        pixels[~valid] = np.nan
    return pixels


def _resized(values: Array, valid: Mask | None, size: Size, white: float) -> Sites:
    if values.shape[:2] == size:
        return _with_holes(values, valid)
    pixels = Pixels(values[None], None if valid is None else valid[None])
    return np.asarray(_native.resize(pixels, (0, white), size)[0] * white)

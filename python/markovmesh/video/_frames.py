"""A file or an iterable as a stream of frames, each in red, green and blue at the size wanted."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._base import checks
from .._base.types import Array, Mask, Sites
from .._input.image import ChannelAxis, ImageLike, as_image, is_path
from .._io import video_reader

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
    channel_axis: ChannelAxis,
    frame_rate: float | None = None,
) -> Iterator[Frame]:
    """The frames, lazily, each scaled to `size_for` its own size."""
    if frame_rate is not None:
        frame_rate = checks.number("frame_rate", frame_rate, 1e-9, 1e9)
    if is_path(video):
        if frame_rate is not None:
            raise ValueError("frame_rate is for an iterable of frames; a file has its own times")
        return _from_file(video, size_for, mask)
    shape = getattr(video, "shape", None)
    if shape is not None and (len(shape) < 3 or (len(shape) == 3 and shape[-1] <= 4)):
        raise ValueError(f"a video has shape (frames, rows, cols[, channels]), but this is {shape}")
    if not isinstance(video, Iterable):
        raise TypeError(f"a video is a path or an iterable of frames, not {type(video).__name__}")
    return _from_images(video, size_for, mask, channel_axis, frame_rate)


def _from_file(
    path: VideoLike, size_for: Callable[[Size], Size], mask: ImageLike | None
) -> Iterator[Frame]:
    convert, size, valid, holes = video_reader.FrameConverter(), None, None, None
    for frame, time in video_reader.decode(path, "reading"):
        if size is None:
            # If the size changes on the way, the picture is still the same one, as in a player.
            size = video_reader.upright_shape(frame)
            if mask is not None:
                values, valid = as_image(np.zeros(size, np.float32), mask).read()
                valid = np.asarray(valid)[0]
                holes = np.isnan(_scaled(_with_holes(values[0], valid), size_for(size))[..., 0])
        pixels = convert(frame, size_for(size)).astype(np.float32, order="C")
        if holes is not None:
            pixels[holes] = np.nan
        yield Frame(pixels, size, 255.0, 1.0, time, valid)


def _from_images(
    images: Iterable[ImageLike],
    size_for: Callable[[Size], Size],
    mask: ImageLike | None,
    channel_axis: ChannelAxis,
    frame_rate: float | None,
) -> Iterator[Frame]:
    low, high = np.inf, -np.inf
    for index, item in enumerate(images):
        try:
            image = as_image(item, mask, channel_axis)
        except ValueError as error:
            raise ValueError(f"frame {index}: {error}") from None
        if len(image.user_shape) != 2 or image.channels > 4:
            raise ValueError(
                f"frame {index} has shape {image.source.shape}, but must be a flat image in grey "
                "or RGB; check channel_axis"
            )
        mask, size = image.mask, (image.shape[1], image.shape[2])
        read = image.read()
        valid = None if (present := read.present()) is None else present[0]
        values = read.values[0, ..., : 3 if image.channels >= 3 else 1]
        pixels = _with_holes(values, valid)
        if image.dtype == np.uint8:
            white, level = 255.0, 1.0
        else:
            low = float(np.fmin.reduce(pixels, axis=None, initial=low))
            high = float(np.fmax.reduce(pixels, axis=None, initial=high))
            white = max(high, -low, 1e-12)
            level = max(high - low, 1e-3 * white) / 255
            if white > 1e12:
                raise ValueError(
                    f"frame {index} holds {white:g}; scale it down, and use NaN for missing values"
                )
        pixels = _scaled(pixels, size_for(size))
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


def _scaled(pixels: Sites, size: Size) -> Sites:
    if pixels.shape[:2] == size:
        return pixels
    from PIL import Image

    block = [min(256, max(1, have // want)) for have, want in zip(pixels.shape, size, strict=False)]
    pixels = _native.block_means([pixels[None]], (1, *block))[0][0]
    planes = (Image.fromarray(plane) for plane in np.moveaxis(pixels, -1, 0))
    return np.dstack(
        [np.asarray(one.resize(size[::-1], Image.Resampling.HAMMING)) for one in planes]
    )

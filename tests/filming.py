"""Small films for the video tests."""

from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

ROWS, COLS = 72, 96


def landscape(seed, cols=400):
    """A picture with detail at every scale, and colours of its own."""
    rng = np.random.default_rng(seed)
    picture = np.zeros((ROWS, cols, 3)) + rng.uniform(70, 170, 3)
    for side in (3, 6, 12, 24):
        coarse = rng.normal(0, 14, (ROWS // side, cols // side, 1))
        coarse = np.float32(coarse + rng.normal(0, 6, (*coarse.shape[:2], 3)))
        planes = (Image.fromarray(coarse[..., c]).resize((cols, ROWS)) for c in range(3))
        picture += np.dstack(list(planes))
    return picture.clip(0, 255)


def shot(seed, length, speed=0):
    picture = landscape(seed, COLS + max(24, speed * length))
    return [picture[:, speed * step :][:, :COLS] for step in range(length)]


def as_bytes(frames):
    return [np.uint8(np.round(frame).clip(0, 255)) for frame in frames]


def encode(path, frames, milliseconds=None, codec="libx264", rotation=0, **container_options):
    av = pytest.importorskip("av")
    with av.open(f"file:{path}", "w", options=container_options) as container:
        stream = container.add_stream(codec, 25)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        if milliseconds is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        for index, pixels in enumerate(as_bytes(frames)):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            if milliseconds is not None:
                frame.pts, frame.time_base = int(milliseconds[index]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def crossing(length=60, enters=30, speed=2):
    """A still scene that a textured square crosses, and the square's masks."""
    frames = np.array(shot(1, length))
    truth = np.zeros(frames.shape[:3], bool)
    for index in range(max(0, enters), length):
        left = speed * (index - enters)
        truth[index, 20:44, left : left + 24] = True
    skin = np.random.default_rng(0).choice([20, 235], (length, ROWS, COLS, 1))
    return np.where(truth[..., None], skin, frames), truth

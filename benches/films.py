"""Films with known answers, made from photographs."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIZE = (320, 180)
RATE = 25
#: The fastest pan, in widths per frame.
FASTEST = 0.04


def encode(path: Path, frames: Iterable[NDArray], quality: int = 23) -> None:
    with av.open(path, "w") as container:
        options = {"crf": str(quality), "preset": "veryfast"}
        stream = container.add_stream("libx264", Fraction(RATE), options)
        for index, frame in enumerate(frames):
            if not index:
                stream.height, stream.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def shot(photo: Path, length: int, rng: np.random.Generator, size: tuple[int, int]) -> list:
    """A still view of a photograph, or a pan that turns back at its edges."""
    image = Image.open(photo).convert("RGB")
    width = min(image.width, image.height * size[0] / size[1]) * rng.uniform(0.35, 0.7)
    view = np.array([width, width * size[1] / size[0]])
    room = np.array(image.size) - view
    angle = rng.choice([0, np.pi, rng.uniform(0, 2 * np.pi)])
    speed = width * rng.choice([0, rng.uniform(0, FASTEST), FASTEST])
    path = rng.uniform(0, room) + np.outer(range(length), [np.cos(angle), np.sin(angle)]) * speed
    corners = room - np.abs(path % (2 * room) - room)
    boxes = np.minimum(np.hstack([corners, corners + view]), image.size * 2)
    return [np.float32(image.resize(size, Image.Resampling.BILINEAR, tuple(box))) for box in boxes]


def edited(
    photos: Sequence[Path], seed: int, truth: list, size: tuple[int, int] = SIZE
) -> Iterator[NDArray]:
    """One shot of each photograph, some with a flash. `truth` receives (start, end, kind)."""
    rng = np.random.default_rng(seed)
    count, tail, kind = 0, [], None
    for place, photo in enumerate(photos):
        following = rng.choice(["cut", "dissolve", "fade"], p=[0.5, 0.4, 0.1])
        overlap = 0 if following == "cut" or place == len(photos) - 1 else int(rng.integers(12, 21))
        length = int(rng.integers(20, 50))
        frames = shot(photo, len(tail) + length + overlap, rng, size)
        if rng.random() < 0.4:
            at = len(tail) + rng.integers(4, length - 6)
            gain, offset = [(1, 110), (2.2, 20), (0.3, 190), (0, 255)][rng.integers(4)]
            frames[at : at + 2] = [frame * gain + offset for frame in frames[at : at + 2]]
        for index, old in enumerate(tail):
            share = (index + 1) / (len(tail) + 1)
            if kind == "fade":
                frames[index] = (old if share < 0.5 else frames[index]) * abs(2 * share - 1)
            else:
                frames[index] = (1 - share) * old + share * frames[index]
        if kind is not None:
            truth.append((count, count + len(tail), str(kind)))
        for frame in frames[: len(frames) - overlap]:
            count += 1
            yield (frame + 0.5).clip(0, 255).astype(np.uint8)
        tail, kind = frames[len(frames) - overlap :], following


def crossing(
    scene: Path, texture: Path, seed: int, *, frames: int = 150, enters: int = 50
) -> Iterator[tuple[NDArray, NDArray]]:
    """Frames and masks of a textured ellipse crossing a noisy scene while the light drifts."""
    rng = np.random.default_rng(seed)
    background, skin = (
        np.float32(Image.open(path).convert("RGB").resize(SIZE)) for path in (scene, texture)
    )
    y, x = np.indices(SIZE[::-1])
    radii, slant = rng.uniform(18, 36, 2), rng.uniform(-0.3, 0.3)
    for index in range(frames):
        right = round((index - enters) / (frames - enters) * (SIZE[0] + 80)) - 40 - SIZE[0] // 2
        down = round(slant * right)
        offsets = x - SIZE[0] / 2 - right, y - SIZE[1] / 2 - down
        inside = (offsets[0] / radii[0]) ** 2 + (offsets[1] / radii[1]) ** 2 < 1
        frame = np.where(inside[..., None], np.roll(skin, (down, right), (0, 1)), background)
        light = 1 + 0.15 * np.sin(index / 40) * (1 + slant * (x / SIZE[0] - 0.5))
        frame = frame * light[..., None] + 12 * rng.standard_normal(frame.shape, np.float32)
        yield frame.round().clip(0, 255).astype(np.uint8), inside

"""Tells an unpainted canvas from a real background class.

A real class ends where the image changes. A stroke ends anywhere, so just outside it the image
still looks like the class that was painted.
"""

from collections.abc import Iterator

import numpy as np

from .._base.types import Array, Floats
from .examples import Example, Examples
from .masks import BLANK

_MAX_IMAGES, _MAX_PIXELS, _MAX_CHANNELS = 8, 1 << 20, 16
_MIN_CROSSINGS = 30
#: The pixels between the points that are compared, so that a blurred edge lies between them.
_REACH = 4


def is_canvas(examples: Examples, code: int) -> bool:
    """Whether the classes differ from each other, but not from the `code` beside them."""
    places = range(0, len(examples), -(-len(examples) // _MAX_IMAGES))
    found = [
        one for example in examples.read("checking", places) for one in _crossings(example, code)
    ]
    if not found:
        return False
    width = max(points.shape[-1] for _, points in found)
    owners = np.concatenate([classes for classes, _ in found])
    # [crossing, inside or outside or farther out, value or roughness, channel]
    points = np.concatenate([np.broadcast_to(p, (*p.shape[:-1], width)) for _, p in found])
    points = points / (points.std(axis=(0, 1)) + 1e-12)
    classes = [
        one for one in np.unique(owners) if np.count_nonzero(owners == one) >= _MIN_CROSSINGS
    ]
    if len(classes) < 2:
        return False
    means = np.array([points[owners == one].mean(axis=0) for one in classes])
    between = means[:, 0].var(axis=0).sum()
    across = np.square(means[:, 0] - means[:, 1]).mean(axis=0).sum()
    # Between photographs the contrasts have either sign and cancel, so their sizes count too.
    at_border, beyond = np.abs(np.diff(points[:, :, 0], axis=1)).mean(axis=(0, 2))
    return bool(across < 0.25 * between and at_border < 1.15 * beyond)


def _crossings(example: Example, code: int) -> Iterator[tuple[Array, Floats]]:
    """For lines that run from a class into `code`: the class, and the image at three points."""
    _, image, annotation = example
    side = round(_MAX_PIXELS ** (1 / len(image.user_shape)))
    # Of a large image, the part around its middle labelled pixel.
    step = 1 + annotation.codes.size // (16 * _MAX_PIXELS)
    labelled = np.flatnonzero(~np.isin(annotation.codes.ravel()[::step], (code, BLANK))) * step
    if not labelled.size:
        return
    centre = np.unravel_index(labelled[len(labelled) // 2], image.shape)
    starts = (
        max(0, min(int(at) - side // 2, n - side))
        for at, n in zip(centre, image.shape, strict=True)
    )
    box = tuple(slice(start, start + side) for start in starts)
    pixels = image.read(box)
    values = pixels.values[..., :: -(-image.channels // _MAX_CHANNELS)]
    codes = annotation.codes[box]
    if (present := pixels.present()) is not None:
        codes = np.where(present, codes, np.int8(BLANK))
    for axis in range(3):
        for direction in 1, -1:
            lines = np.moveaxis(codes, axis, 0)[::direction]
            along = np.moveaxis(values, axis, 0)[::direction]
            last = len(lines) - 2 * _REACH - 1
            if last < 2:
                continue
            is_end = (lines[1:last] != code) & (lines[2 : last + 1] == code)
            end, *rest = np.nonzero(is_end & (lines[1:last] != BLANK))
            if not end.size:
                continue
            end += 1
            # A thin stroke has only its last pixel.
            inside = end - (lines[end - 1, *rest] == lines[end, *rest])
            at = inside + _REACH * np.arange(3)[:, None]
            seen, before = (along[at - shift, *rest].astype(np.float64) for shift in (0, 1))
            points = np.stack([seen, np.abs(seen - before)]).transpose(2, 1, 0, 3)
            is_clear = (lines[at[1:], *rest] == code).all(axis=0)
            is_clear &= np.isfinite(points).all(axis=(1, 2, 3))
            if is_clear.any():
                yield lines[end, *rest][is_clear], points[is_clear]

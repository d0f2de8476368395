"""Boxes on a grid, each a slice along every axis."""

import itertools

import numpy as np

from .types import Array, Box, Mask, Shape


def whole(shape: Shape) -> Box:
    return tuple(slice(0, n) for n in shape)


def boxes(shape: Shape, size: Shape) -> list[Box]:
    """Boxes of `size` that cover `shape`, in raster order."""
    spans = [
        [slice(at, min(at + side, n)) for at in range(0, n, side)]
        for n, side in zip(shape, size, strict=True)
    ]
    return list(itertools.product(*spans))


def grow(box: Box, margin: int, shape: Shape) -> Box:
    return tuple(
        slice(max(0, span.start - margin), min(n, span.stop + margin))
        for span, n in zip(box, shape, strict=True)
    )


def middle(shape: Shape, share: float) -> Box:
    """The box at the centre that has about this share of the sites, and the same proportions."""
    factor = share ** (1 / max(sum(n > 1 for n in shape), 1))
    margins = (int(n * (1 - factor) / 2 + 0.49) for n in shape)
    return tuple(slice(margin, n - margin) for margin, n in zip(margins, shape, strict=True))


def within(box: Box, outer: Box) -> Box:
    """`box`, counted from the start of `outer`."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )


def outside(box: Box, outer: Box) -> Box:
    """The inverse of `within`."""
    return tuple(
        slice(a.start + b.start, a.stop + b.start) for a, b in zip(box, outer, strict=True)
    )


def around(parts: list[Box]) -> Box:
    """The smallest box that holds all `parts`."""
    return tuple(
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*parts, strict=True)
    )


def in_pixels(box: Box, block: Shape, shape: Shape) -> Box:
    return tuple(
        slice(span.start * side, min(n, span.stop * side))
        for span, side, n in zip(box, block, shape, strict=True)
    )


def in_blocks(box: Box, block: Shape) -> Box:
    """The blocks that a box of pixels touches."""
    return tuple(
        slice(span.start // side, -(-span.stop // side))
        for span, side in zip(box, block, strict=True)
    )


def extents(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


def coordinates(box: Box) -> list[Array]:
    """The places along each axis."""
    return [np.arange(span.start, span.stop) for span in box]


def bounding_box(mask: Mask) -> Box:
    """The smallest box that holds all that is true, of which there must be some."""
    others = (tuple(set(range(mask.ndim)) - {axis}) for axis in range(mask.ndim))
    return tuple(
        slice(int(at[0]), int(at[-1]) + 1)
        for at in (np.flatnonzero(mask.any(rest)) for rest in others)
    )

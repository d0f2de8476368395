"""A coarse copy of an image of any size, made a chunk at a time."""

from collections.abc import Callable

from .._base.boxes import boxes, in_blocks, whole
from .._base.types import Array, Shape
from .._input.image import Image, Pixels, is_dask
from .._input.lazy import compute, delayed, delayed_pixels
from .chunks import stitch
from .grid import chunk_shape


def reduce_blocks(image: Image, block: Shape, reduce: Callable[[Pixels], Array]) -> Array:
    """Put together what `reduce` makes of each chunk: one cell for each `block` of pixels."""
    size = chunk_shape(image.shape, image.channels, block)
    chunks = boxes(image.shape, size)
    if is_dask(image.source):
        parts = compute(*map(delayed(reduce), delayed_pixels(image, size)))
    else:
        parts = (reduce(image.read(box)) for box in chunks)
    places = (in_blocks(box, block) for box in chunks)
    return stitch(zip(places, parts, strict=True), in_blocks(whole(image.shape), block))

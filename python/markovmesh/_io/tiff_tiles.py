"""Windows of a tiled TIFF, for which only the tiles that they touch are decoded."""

import itertools
from typing import Any

import numpy as np

from .._base.boxes import extents, in_blocks, within
from .._base.parallel import in_threads, thread_count
from .._base.types import Array, Box


def read_window(page: Any, box: Box) -> Array:
    """(rows, cols, samples) of a tifffile page, whose samples may be interleaved or planar."""
    key = page.keyframe
    tile = (key.tilelength, key.tilewidth)
    planes, _, rows, cols, samples = key.shaped
    down, across = -(-rows // tile[0]), -(-cols // tile[1])
    touched = (range(span.start, span.stop) for span in in_blocks(box, tile))
    indices = [
        (plane * down + row) * across + col
        for plane, row, col in itertools.product(range(planes), *touched)
    ]
    segments = page.parent.filehandle.read_segments(
        [page.dataoffsets[index] for index in indices],
        [page.databytecounts[index] for index in indices],
        indices,
    )
    # A sparse file leaves out the tiles that hold only no-data.
    values = np.full((*extents(box), planes * samples), key.nodata, key.dtype)
    decode = key.decode

    def place(segment: tuple[bytes | None, int]) -> None:
        decoded, (plane, _, row, col, _), _ = decode(
            *segment, jpegtables=page.jpegtables, jpegheader=key.jpegheader
        )
        if decoded is not None:
            own = (slice(row, row + tile[0]), slice(col, col + tile[1]))
            shared = tuple(
                slice(max(a.start, b.start), min(a.stop, b.stop))
                for a, b in zip(own, box, strict=True)
            )
            target = (*within(shared, box), slice(plane, plane + samples))
            values[target] = decoded[0][within(shared, own)]

    list(in_threads(place, segments, thread_count()))
    return values

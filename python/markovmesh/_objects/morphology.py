"""Strips of whole components, and the holes that belong to an object."""

import math
from collections.abc import Iterator

import numpy as np

from .._base.boxes import grow
from .._base.types import Array, Box, Floats
from .kernels import blurred, components, distances
from .watershed import Basins, ball_measure

#: Components are worked on in strips of about this many pixels, which stay in the cache.
_STRIP_PIXELS = 1 << 20
#: Round objects leave a gap between them only if their necks are at least this deep.
_GAP_DEPTH = 0.3
#: Anything thinner than this radius in pixels is a ragged edge, not an object beside a gap.
_RAGGED = 2.5
#: A hole with this many times the radius of its wall is the inside of a frame or a network.
_FRAME = 8
#: In pixels. More would blunt the peaks of small objects, and so hide their necks.
_STEP_BLUR = 0.7


def strips(mask: Array) -> Iterator[tuple[Box, Array]]:
    """Boxes, each with a mask of some whole components, so that no object is cut or seen twice."""
    labels, ends = components(mask)
    least = max(1, _STRIP_PIXELS // math.prod(mask.shape[1:]))
    first, count, tops = 0, len(ends), ends[:, 0, 0].copy()
    while first < count:
        # Labels rise with their first row. A strip grows until little of it hangs over the next.
        top, last, rows = tops[first], first, least
        while (reach := int(np.searchsorted(tops, top + rows))) > last:
            last = reach
            rows = max(rows, (ends[first:last, 1, 0].max() - top) * 5 // 6)
        starts, stops = ends[first:last, 0].min(axis=0), ends[first:last, 1].max(axis=0)
        box = grow(tuple(map(slice, starts.tolist(), stops.tolist())), 1, mask.shape)
        yield box, (labels[box] > first) & (labels[box] <= last)
        first = last


def smoothed(mask: Array, values: Array, spacing: Floats) -> Array:
    """Values of the mask's pixels, blurred enough to level the steps of its outline."""
    dense = np.zeros(mask.shape, np.float32)
    dense[mask] = values
    return blurred(dense, _STEP_BLUR / spacing)[mask]


def with_holes_filled(mask: Array, solid: Array, spacing: Floats) -> Array:
    """`solid`, which is the mask with all its holes filled, less those that are in no one object.

    Filling the gap where three objects meet would make one of them.
    """
    is_hole = solid & ~mask
    if not is_hole.any():
        return solid
    labels, boxes = components(solid)
    has_holes = np.zeros(len(boxes) + 1, bool)
    has_holes[labels[is_hole]] = True
    own, result = has_holes.take(labels), solid.copy()
    # Few components have holes, so the empty rows and columns between them are left out.
    used = (own.any(axis=tuple({*range(own.ndim)} - {axis})) for axis in range(own.ndim))
    near = np.ix_(*(np.convolve(line, np.ones(3, bool))[1:-1] for line in used))
    result[near] &= ~_gaps(own[near] & mask[near], is_hole[near], spacing)
    return result


def _gaps(walls: Array, is_hole: Array, spacing: Floats) -> Array:
    distance = smoothed(walls, distances(walls, spacing), spacing)
    of_pixel, regions = Basins.of(walls, distance, None, spacing).merge(_GAP_DEPTH)
    parts = np.zeros(walls.shape, np.int64)
    parts[walls] = of_pixel
    holes, boxes = components(is_hole, corners=False)
    count, pairs = len(boxes), []
    for axis in range(walls.ndim):
        for near, far in (np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:]):
            here, there = ((slice(None),) * axis + (span,) for span in (near, far))
            touches = is_hole[here] & walls[there]
            pairs.append(parts[there][touches] * (count + 1) + holes[here][touches])
    part, hole = np.divmod(np.unique(np.concatenate(pairs)), count + 1)
    radius, thickest = regions.peak[part], np.zeros(count + 1, np.float32)
    np.maximum.at(thickest, hole, radius)
    objects = np.bincount(hole, radius >= np.maximum(_RAGGED, thickest[hole] / 2), count + 1)
    sizes = np.bincount(holes[is_hole], minlength=count + 1) * spacing.prod()
    is_gap = (objects >= 3) | (sizes > ball_measure(_FRAME * thickest, walls.ndim))
    return np.asarray(is_gap[holes])

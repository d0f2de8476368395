"""Re-ranking by diffusion over neighbours (Zhou et al., 2003, "Ranking on data manifolds")."""

import math

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._base.types import Array, Floats
from .fisher import Code

#: How many of the nearest images are re-ranked. It does not depend on `k`, so neither do the ranks.
SHORT_LIST = 400
_NEIGHBOURS = 10
#: A link weakens as this power of its length over the image's shortest, so small groups stay apart.
_AFFINITY_POWER = 5
#: Images nearer than this are copies of one another.
_COPY = 0.02
#: The share of its relevance that an image passes on, and how many times it does.
_DAMPING = 0.9
_STEPS = 30


def discounts(query: Code, nearest: Code) -> Floats:
    """For each of the `nearest`, a factor in (0, 1] for its distance to the query.

    It is small where chains of mutual neighbours lead from the query to the image. As a factor, it
    leaves a copy of the query first, and never moves an image behind those off the short list.
    """
    codes = np.vstack([query, nearest])
    count = len(codes)
    distances = _native.cosine_distances(codes, codes)
    np.fill_diagonal(distances, np.inf)
    width = min(_NEIGHBOURS, math.isqrt(count))
    neighbours = smallest(distances, width)
    links = np.zeros((count, count))
    gaps = np.take_along_axis(distances, neighbours, axis=1).astype(np.float64)
    # Copies of an image, its own among them if it is the query, must not weaken its other links.
    shortest = np.where(gaps > _COPY, gaps, 2).min(axis=1, keepdims=True)
    strengths = (shortest / np.maximum(gaps, shortest)) ** _AFFINITY_POWER / (
        1 + 2 * np.arange(width) / width
    )
    np.put_along_axis(links, neighbours, strengths, axis=1)
    starts, ends = np.nonzero(links + links.T)
    there, back = links[starts, ends], links[ends, starts]
    # One-sided links count for less, since they lead to the images that are near everything.
    weights = 0.15 * (there + back) + 0.7 * np.sqrt(there * back)
    degrees = np.bincount(starts, weights, count)
    weights *= _DAMPING / np.sqrt(degrees[starts] * degrees[ends])
    relevance: Array = np.zeros(count)
    for _ in range(_STEPS):
        relevance[0] += 1
        relevance = np.bincount(ends, weights * relevance[starts], count)
    return np.asarray(1 / np.sqrt(1 + 2 * relevance[1:] / relevance[1:].mean()))


def smallest(distances: NDArray[np.float32], k: int) -> NDArray[np.int64]:
    """The places of the `k` smallest along the last axis, in order, the earlier of equals first."""
    # Floats that are not negative sort as their bits do, which leaves room for the place.
    keys = (distances.view(np.int32).astype(np.int64) << 32) + np.arange(distances.shape[-1])
    return np.asarray(np.sort(np.partition(keys, k - 1)[..., :k]) & 0xFFFFFFFF)

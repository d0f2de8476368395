"""Fewer coordinates for images whose channels repeat each other."""

import numpy as np

from .._base.points import with_next
from .._base.types import Floats, Sites

#: Images with more channels than this are projected.
MAX_CHANNELS = 12
_MAX_COORDINATES = 10
_ENOUGH = 4096


def principal(points: Sites, states: int) -> tuple[Floats, Floats]:
    """The basis and channel weights of the directions that stand out most from the noise."""
    # The states' means span one direction fewer than their number, and uneven light adds one.
    wanted = min(max(states, 4), _MAX_COORDINATES)
    points, following = with_next(points, _ENOUGH)
    steps = following - points
    counts = len(steps) - np.isnan(steps).sum(axis=0)
    points, steps = (np.where(np.isnan(part), 0, part.clip(-8, 8)) for part in (points, steps))
    # The mean step is spoiled less than the mean square by edges and faulty pixels.
    sizes = np.minimum(np.abs(steps), 4).sum(axis=0, dtype=np.float64) / (counts + 1)
    # A channel that never varies must not count as a very clean one.
    noise = np.where(sizes > 0, np.maximum(np.pi / 4 * sizes**2, 1e-4), 1.0)
    whitened = points / np.sqrt(noise)
    variances, directions = np.linalg.eigh(whitened.T @ whitened / len(points))
    # A direction is worth its parameters if neighbours agree along it, however weak it is.
    directions = directions[:, : -3 * _MAX_COORDINATES - 1 : -1]
    roughness = np.square(steps @ (directions / np.sqrt(noise)[:, None])).mean(axis=0) / 2
    strengths = variances[: -3 * _MAX_COORDINATES - 1 : -1]
    is_signal = (roughness < (0.9 - 3 / np.sqrt(len(points))) * strengths) & (
        strengths > 1e-6 * strengths[0]
    )
    is_signal[0] = True
    # Strong noise that the channels share is kept too, or it would leak into the others.
    directions = directions[:, is_signal | (strengths > 3)][:, :wanted]
    directions *= np.where(directions.sum(axis=0) < 0, -1, 1)
    return directions * np.sqrt(noise[:, None] * max(variances[-1], 1.0)), 1 / noise

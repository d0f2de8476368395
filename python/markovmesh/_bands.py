"""Fewer coordinates for images whose channels repeat each other."""

import numpy as np

from ._types import Floats, Sites

#: Images with more channels than this are projected.
MOST_CHANNELS = 12
_COORDINATES = 10


def principal(patches: list[Sites]) -> tuple[Floats, Floats]:
    """The basis and channel weights of the directions that stand out most from the noise."""
    values = np.concatenate([patch.reshape(-1, patch.shape[-1]) for patch in patches])
    places = np.flatnonzero(~np.isnan(values).all(axis=1))
    chosen = np.arange(0, len(places), (len(places) // 8192) | 1)
    points = values[places[chosen]].astype(np.float64)
    steps = values[places[np.minimum(chosen + 1, len(places) - 1)]] - points
    known = ~np.isnan(steps)
    noise = np.square(np.nan_to_num(steps)).sum(axis=0) / (2 * known.sum(axis=0) + 1)
    # A channel that never varies must not count as a very clean one.
    noise = np.where(noise > 0, np.maximum(noise, 1e-4), 1.0)
    whitened = np.nan_to_num(points).clip(-8, 8) / np.sqrt(noise)
    variances, directions = np.linalg.eigh(whitened.T @ whitened / len(points))
    # Directions no stronger than the noise would only cost parameters.
    edge = 1.2 * (1 + np.sqrt(len(noise) / len(points))) ** 2
    kept = int(np.clip(np.count_nonzero(variances > edge), 1, _COORDINATES))
    directions = directions[:, : -kept - 1 : -1]
    directions *= np.where(directions.sum(axis=0) < 0, -1, 1)
    return directions * np.sqrt(noise[:, None] * max(variances[-1], 1.0)), 1 / noise

"""Fewer coordinates for images whose channels repeat each other."""

import numpy as np

from ._types import Floats, Sites

#: Images with more channels than this are projected.
MOST_CHANNELS = 12
_MOST_COORDINATES = 10


def principal(patches: list[Sites], states: int) -> tuple[Floats, Floats]:
    """The basis and channel weights of the directions that stand out most from the noise."""
    # The states' means span one direction fewer than their number, and uneven light adds one.
    wanted = min(max(states, 4), _MOST_COORDINATES)
    values = np.concatenate([patch.reshape(-1, patch.shape[-1]) for patch in patches])
    places = np.flatnonzero(~np.isnan(values).all(axis=1))
    chosen = np.arange(0, len(places), (len(places) // 8192) | 1)
    points = values[places[chosen]].astype(np.float64)
    steps = values[places[np.minimum(chosen + 1, len(places) - 1)]] - points
    # The mean step is spoiled less than the mean square by edges and faulty pixels.
    sizes = np.minimum(np.abs(np.nan_to_num(steps)), 4).sum(axis=0) / (
        np.isfinite(steps).sum(axis=0) + 1
    )
    # A channel that never varies must not count as a very clean one.
    noise = np.where(sizes > 0, np.maximum(np.pi / 4 * sizes**2, 1e-4), 1.0)
    whitened = np.nan_to_num(points).clip(-8, 8) / np.sqrt(noise)
    variances, directions = np.linalg.eigh(whitened.T @ whitened / len(points))
    # A direction is worth its parameters if neighbours agree along it, however weak it is.
    directions = directions[:, : -3 * _MOST_COORDINATES - 1 : -1]
    roughness = (
        np.square((np.nan_to_num(steps).clip(-8, 8) / np.sqrt(noise)) @ directions).mean(axis=0) / 2
    )
    strengths = variances[: -3 * _MOST_COORDINATES - 1 : -1]
    is_signal = (roughness < (0.9 - 3 / np.sqrt(len(points))) * strengths) & (
        strengths > 1e-6 * strengths[0]
    )
    is_signal[0] = True
    # Strong noise that the channels share is kept too, or it would leak into the others.
    directions = directions[:, is_signal | (strengths > 3)][:, :wanted]
    directions *= np.where(directions.sum(axis=0) < 0, -1, 1)
    return directions * np.sqrt(noise[:, None] * max(variances[-1], 1.0)), 1 / noise

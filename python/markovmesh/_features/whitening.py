"""Measures of what varies within a texture, and coordinates in which that counts for less."""

import numpy as np

from .._base.points import thinned
from .._base.types import Array, Floats, Labels, Sites

#: A covariance needs no more points than this.
_ENOUGH = 16384
#: Sites this far apart seldom have a boundary between them, and share only part of their pooling.
_NEAR = 2


def scatter(points: Array) -> Floats:
    """The mean outer product of the points (points, channels) that have every channel."""
    points = thinned(points, _ENOUGH).astype(np.float64)
    points = points[~np.isnan(points).any(axis=1)]
    return np.asarray(points.T @ points / max(len(points), 1))


def step_covariance(patches: list[Sites], lag: int, labels: list[Labels] | None = None) -> Floats:
    """The covariance that sites `lag` apart imply; with `labels`, only sites with equal ones."""
    steps = []
    for number, patch in enumerate(patches):
        for axis in range(3):
            lines = patch.swapaxes(0, axis)
            step = lines[lag:] - lines[:-lag]
            if labels is not None:
                owners = labels[number].swapaxes(0, axis)
                step = step[owners[lag:] == owners[:-lag]]
            steps.append(step.reshape(-1, patch.shape[-1]))
    return scatter(np.concatenate(steps)) / 2


def against_steps(patches: list[Sites], leniency: float = 1.0) -> Floats:
    """A matrix that shrinks the directions in which nearby sites differ most.

    Directions with less than `leniency` times the average variance keep about their length.
    """
    variances, directions = np.linalg.eigh(step_covariance(patches, _NEAR))
    return np.asarray(directions / np.sqrt(1 + variances / (leniency * variances.mean() + 1e-9)))

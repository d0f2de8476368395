"""Principal components, and the minimum noise fraction (MNF) transform of many bands."""

import numpy as np

from .._base.points import with_next
from .._base.types import Array, Floats, Sites

#: Images with more channels than this are projected.
MAX_CHANNELS = 12
_MAX_COORDINATES = 10
_ENOUGH = 4096
#: Past this many channels, only the `_SUBSPACE` leading components are found.
_MAX_EXACT, _SUBSPACE = 512, 64


def pca(points: Array, noise: Floats | None = None) -> tuple[Floats, Floats]:
    """The variances, largest first, and directions (channels, components) of centred points.

    Points with a gap are left out. With each channel's `noise` variance, the channels are first
    whitened by it, which is the MNF transform (Green et al., 1988).
    """
    points = points[~np.isnan(points).any(axis=1)].astype(np.float64)
    points = points if noise is None else points / np.sqrt(noise)
    basis = _leading_subspace(points) if points.shape[1] > _MAX_EXACT else None
    points = points if basis is None else points @ basis
    variances, directions = np.linalg.eigh(points.T @ points / max(len(points), 1))
    directions = directions if basis is None else basis @ directions
    directions *= np.where(directions.sum(axis=0) < 0, -1, 1)
    return variances[::-1], directions[:, ::-1]


def _leading_subspace(points: Floats) -> Floats:
    """Randomised subspace iteration (Halko et al., 2011), in steps short enough for Ctrl-C."""
    basis = np.random.default_rng(0).standard_normal((points.shape[1], _SUBSPACE))
    for _ in range(6):
        basis = np.linalg.qr(points.T @ (points @ basis)).Q
    return basis


def mnf_basis(points: Sites, states: int) -> tuple[Floats, Floats]:
    """The basis and channel weights of the MNF components that hold signal."""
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
    variances, directions = pca(points, noise)
    # A direction is worth its parameters if neighbours agree along it, however weak it is.
    strengths, directions = variances[: 3 * _MAX_COORDINATES], directions[:, : 3 * _MAX_COORDINATES]
    roughness = np.square(steps @ (directions / np.sqrt(noise)[:, None])).mean(axis=0) / 2
    is_signal = (roughness < (0.9 - 3 / np.sqrt(len(points))) * strengths) & (
        strengths > 1e-6 * strengths[0]
    )
    is_signal[0] = True
    # Strong noise that the channels share is kept too, or it would leak into the others.
    directions = directions[:, is_signal | (strengths > 3)][:, :wanted]
    return directions * np.sqrt(noise[:, None] * max(variances[0], 1.0)), 1 / noise

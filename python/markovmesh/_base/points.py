"""Sites without their places: arrays (sites, channels)."""

import numpy as np

from .types import Array, Mask, Sites


def present_rows(points: Array) -> Mask:
    """(sites,): which have any channel."""
    missing = np.isnan(points[:, 0])
    if missing.any():
        missing[missing] = np.isnan(points[missing]).all(axis=1)
    return np.asarray(~missing)


def thinned(points: Array, limit: int) -> Array:
    """About `limit` of them or more, evenly. An odd stride does not fall into step with rows."""
    return points[:: (len(points) // limit) | 1]


def points_of(patches: list[Sites], limit: int | None = None) -> Sites:
    """The sites that are present, thinned to about `limit`."""
    points = np.concatenate([patch.reshape(-1, patch.shape[-1]) for patch in patches])
    if not (present := present_rows(points)).all():
        points = points[present]
    return points if limit is None else thinned(points, limit)


def with_next(points: Array, limit: int, lag: int = 1) -> tuple[Array, Array]:
    """Thinned points, and for each the one `lag` later, which is nearly always a neighbour."""
    lag = min(lag, len(points) - 1)
    return thinned(points[: len(points) - lag], limit), thinned(points[lag:], limit)


def or_zero(values: Array) -> Array:
    """With 0 in place of NaN. Where there is none, this is the array itself."""
    return np.where(is_nan, 0, values) if (is_nan := np.isnan(values)).any() else values


def by_channel(sites: Array) -> Array:
    """A copy with the channels first, as NumPy is slow along a short last axis."""
    return sites.transpose(-1, *range(sites.ndim - 1)).copy()


def quantiles(channels: Array, shares: list[float]) -> Array:
    """(shares, channels), by the nearest rank, for values (channels, sites). NaN counts as 0."""
    last = channels.shape[1] - 1
    return np.sort(or_zero(channels)).T[[round(share * last) for share in shares]]

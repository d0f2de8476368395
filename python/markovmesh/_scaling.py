"""The map from the user's units to those in which models work, and back.

It is found from the data alone, so regions do not depend on any channel's scale or offset.
"""

from dataclasses import dataclass, replace

import numpy as np

from . import _bands, _native
from ._image import Pixels
from ._types import Array, Floats, Sites

#: Values are rounded to this fraction of the data's own step.
_FINER = 16
#: The statistics below need no more values than this from each channel.
_ENOUGH = 8192
#: In logarithms, nothing is darker than this share of the typical value.
_DARKEST = 0.02
_LARGEST = 1e150


@dataclass(frozen=True)
class Scaling:
    """`round((value - offset) / step) * unit`, then optionally a projection onto `basis`."""

    offset: Floats
    step: Floats
    unit: Floats
    #: (coordinates,): no state is narrower than this variance.
    floor: Floats
    basis: Floats | None = None  #: (channels, coordinates)
    weights: Floats | None = None  #: (channels,): how much each counts in the projection
    #: (coordinates,), below 0: if given, `log(1 - value / black)` comes last.
    black: Floats | None = None

    @classmethod
    def around(cls, centre: Floats, spread: Floats) -> "Scaling":
        """The plain map that takes `centre` to 0 and `spread` to 1."""
        fine = np.full(len(centre), 2.0**-30)
        return cls(centre, spread * fine, fine, np.full(len(centre), 1e-12))

    @classmethod
    def fit(cls, patches: list[Pixels]) -> "Scaling":
        values, neighbours = neighbour_pairs(patches)
        channels = [_describe(*pair) for pair in zip(values.T, neighbours.T, strict=True)]
        return cls(*(np.array(column) for column in zip(*channels, strict=True)))

    @property
    def spread(self) -> Floats:
        """One working unit of each channel, in the user's units."""
        return self.step / self.unit

    def log_jacobian(self, sites: Sites) -> float:
        """Added to the log-density of `sites` in working units, this gives it in the user's."""
        points = sites.reshape(-1, sites.shape[-1])
        counts = np.full(points.shape[1], len(points))
        if (missing := np.isnan(points)).any():
            counts -= missing.sum(axis=0)
        if self.basis is None:
            total = -counts @ np.log(self.spread)
        else:
            total = -counts[0] * np.log(np.linalg.svdvals(self.basis * self.spread[:, None])).sum()
        if self.black is not None:
            total -= np.nansum(points, dtype=np.float64) + counts @ np.log(-self.black)
        return float(total)

    def apply(self, parts: list[Pixels]) -> list[Sites]:
        basis, weights = self.basis, self.weights
        projection = None if basis is None or weights is None else (basis, weights)
        scaled = _native.scale(parts, self.offset, self.step, self.unit, projection)
        if self.black is not None:
            for sites in scaled:
                sites *= (-1 / self.black).astype(np.float32)
                np.log1p(np.maximum(sites, np.float32(_DARKEST - 1), out=sites), out=sites)
        return scaled

    def to_user(self, points: Array) -> Floats:
        """Points (..., coordinates) in the user's channels and units."""
        points = points if self.black is None else np.expm1(points) * -self.black
        points = points if self.basis is None else points @ self.basis.T
        return np.asarray(points * self.spread + self.offset)

    def moments_to_user(self, means: Floats, covariances: Floats) -> tuple[Floats, Floats]:
        """Means (states, coordinates) and full covariances in the user's channels and units."""
        if self.black is not None:
            # The moments of a log-normal distribution.
            means = means + np.diagonal(covariances, 0, 1, 2) / 2
            sizes = np.exp(means) * -self.black
            covariances = sizes[:, :, None] * sizes[:, None] * np.expm1(covariances)
        basis = np.diag(self.spread) if self.basis is None else self.basis * self.spread[:, None]
        return self.to_user(means), np.asarray(basis @ covariances @ basis.T)

    def logarithmic(self, patches: list[Sites]) -> "Scaling":
        """The same map followed by logarithms, counted from just below the darkest values."""
        points = np.nan_to_num(np.concatenate([p.reshape(-1, p.shape[-1]) for p in patches]))
        black = 1.05 * np.quantile(points, 0.0005, axis=0).astype(np.float64) - 1e-3
        return replace(self, black=np.minimum(black, -1e-3))

    def reduced(self, patches: list[Sites], states: int) -> "Scaling":
        """Project many channels onto a few coordinates, or else drop repeated channels."""
        if len(self.offset) <= _bands.MOST_CHANNELS:
            return self.without_repeats(patches)
        basis, weights = _bands.principal(patches, states)
        noise = 1 / (weights @ basis**2)
        return replace(self, basis=basis, weights=weights, floor=np.minimum(0.01 * noise, 4e-4))

    def without_repeats(self, patches: list[Sites]) -> "Scaling":
        """Count equal channels once, as with grey that is stored in colour."""
        if self.basis is not None:
            return self
        values = np.concatenate([patch.reshape(-1, patch.shape[-1])[::3] for patch in patches])
        groups: dict[bytes, list[int]] = {}
        for channel, column in enumerate(np.ascontiguousarray(values.T)):
            groups.setdefault(column.tobytes(), []).append(channel)
        if len(groups) == len(self.offset) or len(values) < 64:
            return self
        basis = np.zeros((len(self.offset), len(groups)))
        for coordinate, members in enumerate(groups.values()):
            basis[members, coordinate] = 1
        floor = self.floor[[members[0] for members in groups.values()]]
        return replace(self, basis=basis, weights=np.full(len(basis), 1e12), floor=floor)


def neighbour_pairs(patches: list[Pixels]) -> tuple[Floats, Floats]:
    """Some sites (sites, channels) of every patch, and the next site after each; NaN if missing."""
    rows = [patch.values.reshape(-1, patch.values.shape[-1]) for patch in patches]
    values = np.concatenate(rows)
    present = np.ones(len(values), bool)
    if any(patch.valid is not None for patch in patches):
        masks = [
            np.ones(len(r), bool) if p.valid is None else p.valid.ravel()
            for p, r in zip(patches, rows, strict=True)
        ]
        present = np.concatenate(masks)
    if values.dtype.kind == "f" and np.isnan(values[:, 0]).any():
        present &= ~np.isnan(values).all(axis=1)
    places = np.flatnonzero(present)
    # An odd stride does not fall into step with the patches' rows.
    chosen = np.arange(0, len(places), (len(places) // _ENOUGH) | 1)
    following = np.minimum(chosen + 1, len(places) - 1)
    return values[places[chosen]].astype(np.float64), values[places[following]].astype(np.float64)


def _describe(values: Floats, neighbours: Floats) -> tuple[float, float, float, float]:
    """One channel's offset, step, unit and variance floor."""
    ordered = np.sort(values)
    ordered = ordered[: np.count_nonzero(ordered == ordered)]
    if not ordered.size:
        return 0.0, 2.0**-30, 2.0**-30, 1.0
    offset = float(ordered[len(ordered) // 2])
    if (size := max(-ordered[0], ordered[-1])) > _LARGEST:
        raise ValueError(
            f"the image holds values as large as {size:.3g}, whose squares overflow; scale it "
            "down, or if they stand for no data, replace them with NaN"
        )
    if ordered[0] == ordered[-1]:
        return offset, (abs(offset) or 1.0) * 2.0**-30, 2.0**-30, 1e-4
    # A few wild values must not set the scale, unless they are all that differs.
    trim = len(ordered) // 500
    if trim and ordered[trim] < ordered[-1 - trim]:
        ordered = ordered[trim:-trim]
    quantum = _quantum(ordered)
    step = quantum / _FINER if quantum else float(ordered[-1] - ordered[0]) * 2.0**-40
    unit = 1 / float(np.rint((ordered - offset) / step).std())
    jumps = np.abs(np.rint((neighbours - values) / step))
    jumps = jumps[jumps > 0]
    noise = float(np.partition(jumps, len(jumps) // 4)[len(jumps) // 4]) if jumps.size else 0.0
    # Rounding alone spreads a state by this much. The cap keeps apart the levels of an image that
    # has only a few, and the share of the noise keeps a flat area's likelihood within reason.
    width = max(_FINER / 12**0.5 if quantum else 0.0, 0.1 * noise) * unit
    return offset, step, unit, float(np.clip(width, 1e-6, 0.02)) ** 2


def _quantum(ordered: Floats) -> float:
    """The step of which all differences are multiples, or 0 if there is none."""
    gaps = np.diff(ordered)
    gaps = gaps[gaps > 0]
    if gaps.min() < (ordered[-1] - ordered[0]) * 1e-6:
        return 0.0
    multiples = gaps / gaps.min()
    whole = np.rint(multiples)
    if (np.abs(multiples - whole) > 0.02 * whole).any() or (whole == 1).sum() < min(len(gaps), 2):
        return 0.0
    quantum = float(gaps.sum() / whole.sum())
    steps = (ordered - ordered[0]) / quantum
    return quantum if np.abs(steps - np.rint(steps)).max() < 0.4 / _FINER else 0.0

"""The map from the user's units to those in which models work, and back.

It is found from the data alone, so regions do not depend on any channel's scale or offset.
"""

from dataclasses import dataclass, replace

import numpy as np

from .. import _native
from .._base.points import present_rows, thinned, with_next
from .._base.types import Array, Floats, Sites
from .._input.image import Pixels
from .pca import MAX_CHANNELS, mnf_basis

#: Units are found from about this many values of all the channels together.
_ENOUGH_VALUES = 1 << 18
#: In logarithms, nothing is darker than this share of the typical value.
_DARKEST = 0.02
_LARGEST = 1e150
#: Single precision cannot tell values apart beside one that is this many times their range away.
_MAX_GAP = 1e6
#: No-data values are at least this large. Beside a smaller one, the rest may be mere round-off.
_LEAST_FILL = 999
_FINEST_STEP = 1e-300
_MIN_TO_COMPARE = 192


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
        points = _valid_points(patches)
        enough = min(max(_ENOUGH_VALUES // points.shape[1], 1024), 8192)
        values, neighbours = (part.astype(np.float64) for part in with_next(points, enough))
        if (size := np.fmax.reduce(np.abs(values), axis=None, initial=0)) > _LARGEST:
            raise ValueError(
                f"the image holds values as large as {size:.3g}, whose squares overflow; scale it "
                "down, or if they stand for no data, replace them with NaN"
            )
        if size >= _LEAST_FILL:
            # NumPy reduces slowly along the first axis of short rows.
            _check_for_fill(np.asfortranarray(values))
        scaling = cls(*_native.find_units(values, neighbours))
        if (step := scaling.step.min()) < _FINEST_STEP:
            raise ValueError(
                f"the image's values are too small to tell apart, at {step:.0e}; scale it up"
            )
        return scaling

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
        if self.basis is None:
            return self.to_user(means), covariances * np.outer(self.spread, self.spread)
        basis = self.basis * self.spread[:, None]
        return self.to_user(means), np.asarray(basis @ covariances @ basis.T)

    def logarithmic(self, points: Sites) -> "Scaling":
        """The same map followed by logarithms, counted from just below the darkest values."""
        black = 1.05 * np.quantile(np.nan_to_num(points), 0.0005, axis=0).astype(np.float64) - 1e-3
        return replace(self, black=np.minimum(black, -1e-3))

    def reduced(self, points: Sites, states: int) -> "Scaling":
        """Project many channels onto a few coordinates, or else drop repeated channels."""
        if len(self.offset) <= MAX_CHANNELS:
            return self.without_repeats(points)
        basis, weights = mnf_basis(points, states)
        noise = 1 / (weights @ basis**2)
        return replace(self, basis=basis, weights=weights, floor=np.minimum(0.01 * noise, 4e-4))

    def without_repeats(self, points: Sites) -> "Scaling":
        """Count equal channels once, as with grey that is stored in colour."""
        # Among many channels a few repeats do no harm, and the projection would be slow.
        is_few = len(self.offset) <= MAX_CHANNELS
        if self.basis is not None or len(points) < _MIN_TO_COMPARE or not is_few:
            return self
        # A few sites are usually enough to tell the channels apart.
        for values in (thinned(points, _MIN_TO_COMPARE), points):
            groups: dict[bytes, list[int]] = {}
            for channel, column in enumerate(values.T):
                groups.setdefault(column.tobytes(), []).append(channel)
            if len(groups) == len(self.offset):
                return self
        basis = np.zeros((len(self.offset), len(groups)))
        for coordinate, members in enumerate(groups.values()):
            basis[members, coordinate] = 1
        floor = self.floor[[members[0] for members in groups.values()]]
        return replace(self, basis=basis, weights=np.full(len(basis), 1e12), floor=floor)


def _valid_points(patches: list[Pixels]) -> Array:
    """(sites, channels): the pixels that have any channel."""
    points = np.concatenate(
        [
            values.reshape(-1, values.shape[-1]) if valid is None else values[valid]
            for values, valid in patches
        ]
    )
    is_whole = points.dtype.kind != "f" or (present := present_rows(points)).all()
    return points if is_whole else points[present]


def _check_for_fill(values: Floats) -> None:
    """Refuse a common value that dwarfs all others, as an undeclared no-data value does."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    rest = np.where((values == low) | (values == high), np.nan, values)
    least, most = np.fmin.reduce(rest), np.fmax.reduce(rest)
    is_varied = (most > least) & (np.count_nonzero(rest == rest, axis=0) >= 64)
    for ends, gaps in ((low, least - low), (high, high - most)):
        is_far = (gaps > _MAX_GAP * (most - least)) & (np.abs(ends) >= _LEAST_FILL)
        # Rarer values do not set the scale.
        is_common = np.count_nonzero(values == ends, axis=0) > max(len(values) / 500, 1)
        if (is_fill := is_varied & is_far & is_common).any():
            raise ValueError(
                f"the image holds many values of {ends[is_fill][0]:.6g}, beside which the others "
                "cannot be told apart; if they stand for no data, mask them or make them NaN"
            )

"""What the residuals say about the noise: how correlated it is, and so what a site is worth."""

import math
from dataclasses import dataclass

import numpy as np

from .. import _native
from .._base.points import by_channel, or_zero
from .._base.types import Labels, Sites
from .patch_batch import PatchBatch

#: Sampling and imperfect labels give this much correlation even under white noise.
_SLACK = 0.05
#: Noise that is less correlated between neighbours than this is white.
WHITE = 2 * _SLACK
#: However correlated the noise, this share of the sites counts as independent.
_MIN_SAMPLE_FRACTION = 0.12
#: Estimates from a small sample are kept below these.
_MAX_WEIGHT, _MAX_BLUR = 2.5, 1.5
#: Labels that bend to the noise lower its variance inside regions to about this share.
_INTERIOR_VARIANCE = 0.85
#: Residuals count for at most this many deviations, or a few would decide the skewness.
_OUTLIER = 5


def edge_blur(batch: PatchBatch, signal: Sites, residuals: Sites) -> tuple[float, Sites]:
    """How soft the edges are, from 0 to about 1, and what a softness of 1 adds to the signal."""
    change = batch.join(_native.blur(batch.split(signal), 1)) - signal
    change[np.isnan(change)] = 0
    overlap = np.einsum("sc,sc->", change, np.where(np.isnan(residuals), 0, residuals))
    blur = overlap / (np.einsum("sc,sc->", change, change) + 1e-9)
    return float(np.clip(blur, 0, _MAX_BLUR)), change


def effective_sample_fraction(correlation: float) -> float:
    """The effective sample size, per site, of an autoregression."""
    rho = max(0.0, (correlation - _SLACK) / (1 - _SLACK))
    return max(_MIN_SAMPLE_FRACTION, (1 - rho) / (1 + rho))


@dataclass(frozen=True)
class Noise:
    """The noise inside regions, away from their blurred edges."""

    correlation: float
    #: How much of the emissions' variance is noise. The rest comes from sites on blurred edges,
    #: which are right to follow their own value.
    share: float
    #: The user's wish for coarser regions is taken as that many times more noise.
    smoothness: float
    #: Whether the edges between regions are unblurred.
    is_sharp: bool = True

    @classmethod
    def measure(
        cls, batch: PatchBatch, scores: Sites, labels: Labels, smoothness: float
    ) -> "Noise":
        """From residuals (sites, channels) in units of their state's deviation."""
        sums = _native.residual_power(batch.split(scores), batch.split(labels))
        products, power, inner, inner_sites, total, sites = sums
        overall = total / sites + 1e-9
        ratio = (inner + 100 * overall) / (inner_sites + 100) / overall
        # Blurred edges lower the ratio much further.
        return cls(
            products / (power + 100),
            float(np.clip(ratio / _INTERIOR_VARIANCE, 0.5, 1) ** 5),
            smoothness,
        )

    @property
    def is_white(self) -> bool:
        return self.correlation < WHITE

    @property
    def is_correlated(self) -> bool:
        """Whether the noise is correlated, and is most of what the regions leave unexplained."""
        return not self.is_white and self.weight * self.smoothness < 1

    @property
    def is_as_modelled(self) -> bool:
        """Whether the emissions need no weight."""
        return self.is_white and self.smoothness == 1

    @property
    def weight(self) -> float:
        """What to multiply the log-emissions by."""
        # A tree gathers evidence along paths more than over areas, hence the root.
        own = (
            1 if self.is_white else effective_sample_fraction(self.correlation) ** 0.5 / self.share
        )
        return float(min(_MAX_WEIGHT, own) / self.smoothness)


def residual_correlation(batch: PatchBatch, residuals: Sites, lag: int = 1) -> float:
    """The correlation of residuals (sites, channels) that are `lag` sites apart."""
    products, power = _native.lagged_products(batch.split(residuals), lag)
    return max(products / (power + 1e-12), 0.0)


def skewness(residuals: Sites) -> float:
    """The root mean square over the channels of residuals (sites, channels)."""
    known = or_zero(by_channel(residuals))
    scores = np.clip(known / (known.std(axis=1, keepdims=True) + 1e-9), -_OUTLIER, _OUTLIER)
    return math.sqrt(np.square((scores * scores * scores).mean(axis=1)).mean())


def mixed_pixel_gain(batch: PatchBatch, residuals: Sites) -> float:
    """What the likelihood would gain, in nats per site, if the model could blur its edges."""
    signal, residuals = batch.values - residuals, or_zero(residuals).ravel()
    blurs = (batch.join(_native.blur(batch.split(signal), passes)) for passes in (1, 6))
    changes = np.array([or_zero(part - signal).ravel() for part in blurs], np.float64)
    overlaps = changes @ residuals
    explained = overlaps @ np.linalg.solve(changes @ changes.T + 1e-9 * np.eye(2), overlaps)
    left = 1 - explained / (np.square(residuals).sum(dtype=np.float64) + 1e-9)
    return -math.log(max(left, 1e-3)) / 2

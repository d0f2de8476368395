"""Emission families: their parameters, and the update from one pass's moments."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from .. import _native
from .._base import checks
from .._base.types import Array, Floats, HasNative, Sites
from .bias_field import BiasField

FAMILIES = ("diagonal", "full", "mixture", "histogram")
_BINS = 256


@dataclass(frozen=True)
class Gaussians(HasNative):
    """A mixture of Gaussians for each state."""

    weights: Floats  #: (states, components)
    centres: Floats  #: (states, components, channels)
    #: (states, components, channels, 1) of variances, or (states, components, channels, channels)
    covariances: Floats
    bias_field: BiasField | None = None
    #: Whether all states share one covariance.
    pooled: bool = False
    #: If given, heavy tails begin where a state trails the best by about minus this many nats.
    outlier_level: float | None = None
    #: (states,): added to the log-densities, to put the boundaries between states on the edges.
    log_biases: Floats | None = None

    @classmethod
    def around(cls, means: Array, *, full: bool, variance: float | Floats = 1.0) -> Self:
        """One round Gaussian at each of `means` (states, channels)."""
        states, channels = means.shape
        shape = np.eye(channels) if full else np.ones((channels, 1))
        covariances = np.ones((states, 1, 1, 1)) * shape * np.reshape(variance, (-1, 1))
        return cls(np.ones((states, 1)), means[:, None].astype(np.float64), covariances)

    def check(self) -> None:
        """Refuse what the extension would not notice in a damaged file."""
        checks.distributions("the weights", self.weights, self.centres.shape[:-1])
        checks.single_precision("a mean", self.centres)
        checks.single_precision("a covariance", self.covariances)
        if self.bias_field:
            self.bias_field.check(self.centres.shape)

    @cached_property
    def native(self) -> _native.Emissions:
        return _native.Emissions.gaussians(
            self.weights,
            self.centres,
            self.covariances,
            self.pooled,
            self.bias_field.loadings if self.bias_field else None,
            self.outlier_level,
            self.log_biases,
        )

    @property
    def is_full(self) -> bool:
        return bool(self.covariances.shape[-1] > 1)

    @property
    def means(self) -> Floats:
        """(states, channels)"""
        if self.weights.shape[1] == 1:
            return self.centres[:, 0]
        return np.asarray(np.einsum("km,kmc->kc", self.weights, self.centres))

    @property
    def matrices(self) -> Floats:
        """(states, components, channels, channels)"""
        return (
            self.covariances if self.is_full else self.covariances * np.eye(self.centres.shape[-1])
        )

    @property
    def state_covariances(self) -> Floats:
        """(states, channels, channels): the covariance of each state's whole mixture."""
        offsets = self.centres - self.means[:, None]
        total = self.matrices + offsets[..., :, None] * offsets[..., None, :]
        return np.asarray((self.weights[..., None, None] * total).sum(axis=1))

    @property
    def deviations(self) -> Floats:
        """(states, components, channels)"""
        diagonal = (
            np.diagonal(self.covariances, 0, -2, -1) if self.is_full else self.covariances[..., 0]
        )
        return np.sqrt(diagonal)

    def select(self, states: Array) -> Self:
        return replace(
            self,
            weights=self.weights[states],
            centres=self.centres[states],
            covariances=self.covariances[states],
            bias_field=self.bias_field and self.bias_field.select(states),
            log_biases=None if self.log_biases is None else self.log_biases[states],
        )

    def split(self, components: int) -> Self:
        """Replace each single Gaussian by several, set along its spread."""
        places = np.linspace(-0.8, 0.8, components)[:, None] if components > 1 else 0.0
        return replace(
            self,
            weights=np.full((len(self.weights), components), 1 / components),
            centres=self.centres + places * self.deviations,
            covariances=np.repeat(self.covariances, components, axis=1),
        )

    def shared(self, shares: Floats) -> Self:
        """The same means with one covariance: the states' average, weighted by `shares`."""
        weights = (shares[:, None] * self.weights)[..., None, None]
        common = (weights * self.covariances).sum(axis=(0, 1))
        return replace(self, covariances=np.zeros_like(self.covariances) + common, pooled=True)

    def following(self, native: _native.Emissions, fields: Floats | None = None) -> Self:
        """With the estimates of their successor in the extension, and its bias `fields`."""
        weights, centres, covariances, loadings = native.estimates()
        bias_field = self.bias_field
        if bias_field and fields is not None:
            bias_field = BiasField(loadings, fields, bias_field.grids)
        return replace(
            self, weights=weights, centres=centres, covariances=covariances, bias_field=bias_field
        )._with_native(native)

    def updated(self, moments: Floats, floor: Floats) -> Self:
        """The maximum-likelihood parameters."""
        return self.following(self.native.updated(moments, floor))

    def draw(self, labels: Array, rng: "np.random.Generator") -> Floats:
        """One observation (..., channels) for each label."""
        drawn = np.empty((*labels.shape, self.centres.shape[-1]))
        roots = np.linalg.cholesky(self.matrices)
        for state, weights in enumerate(self.weights):
            values = rng.standard_normal((np.count_nonzero(labels == state), drawn.shape[-1]))
            components = rng.choice(len(weights), len(values), p=weights / weights.sum())
            for component, root in enumerate(roots[state]):
                chosen = components == component
                values[chosen] = values[chosen] @ root.T + self.centres[state, component]
            drawn[labels == state] = values
        return drawn


@dataclass(frozen=True)
class Histograms(HasNative):
    """A histogram for each state and channel."""

    bin_probabilities: Floats  #: (states, channels, bins)
    low: Floats
    high: Floats

    bias_field: ClassVar[None] = None
    #: Whether an update blurs the counts, so that no bin is empty by chance.
    smoothed: ClassVar[bool] = True

    @classmethod
    def flat(cls, states: int, patches: list[Sites]) -> Self:
        """Even histograms whose bins cover all but the wildest of the values."""
        values = np.concatenate([patch.reshape(-1, patch.shape[-1]) for patch in patches])
        low, high = np.quantile(np.nan_to_num(values), [0.001, 0.999], axis=0).astype(np.float64)
        room = np.maximum(0.05 * (high - low), 0.1)
        return cls(np.full((states, len(low), _BINS), 1 / _BINS), low - room, high + room)

    @cached_property
    def native(self) -> _native.Emissions:
        return _native.Emissions.histograms(
            self.bin_probabilities, self.low, self.high, self.smoothed
        )

    @property
    def _width(self) -> Floats:
        return np.asarray((self.high - self.low)[:, None] / self.bin_probabilities.shape[-1])

    @property
    def _centres(self) -> Floats:
        return np.asarray(
            self.low[:, None] + (np.arange(self.bin_probabilities.shape[-1]) + 0.5) * self._width
        )

    @property
    def means(self) -> Floats:
        return np.asarray((self.bin_probabilities * self._centres).sum(axis=-1))

    @property
    def deviations(self) -> Floats:
        squares = (self._centres - self.means[..., None]) ** 2
        return np.asarray(np.sqrt((self.bin_probabilities * squares).sum(axis=-1)))

    @property
    def state_covariances(self) -> Floats:
        return np.asarray(self.deviations[..., None] ** 2 * np.eye(len(self.low)))

    def select(self, states: Array) -> Self:
        return replace(self, bin_probabilities=self.bin_probabilities[states])

    def following(self, native: _native.Emissions, fields: None = None) -> Self:
        """With the estimates of their successor in the extension."""
        return replace(self, bin_probabilities=native.estimates()[0])._with_native(native)

    def updated(self, moments: Floats, floor: Floats) -> Self:
        return self.following(self.native.updated(moments, floor))

    def draw(self, labels: Array, rng: "np.random.Generator") -> Floats:
        drawn = np.empty((*labels.shape, len(self.low)))
        for state, channel in np.ndindex(self.bin_probabilities.shape[:2]):
            edges = np.linspace(
                self.low[channel], self.high[channel], self.bin_probabilities.shape[-1] + 1
            )
            below = np.concatenate([[0], np.cumsum(self.bin_probabilities[state, channel])])
            chosen = labels == state
            drawn[chosen, channel] = np.interp(rng.random(np.count_nonzero(chosen)), below, edges)
        return drawn


Emissions = Gaussians | Histograms


def despike(images: list[Sites], limits: Array) -> list[Sites]:
    """The images, less the values that stand out from all their neighbours by over `limits`."""
    results = list(images)
    for at, (places, values) in enumerate(_native.find_spikes(images, limits.tolist())):
        if places:
            results[at] = images[at].copy()
            results[at].put(places, values)
    return results


def without_hot_pixels(emissions: Emissions, images: list[Sites]) -> list[Sites]:
    """A lone step wider than all of a calibrated model's states is a fault of the sensor."""
    if not isinstance(emissions, Gaussians) or emissions.outlier_level is None:
        return images
    # Part of the model format.
    limits = np.ptp(emissions.means, axis=0) + 3 * emissions.deviations.max(axis=(0, 1))
    return despike(images, limits)

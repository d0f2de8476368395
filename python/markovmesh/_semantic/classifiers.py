"""Classifiers of single sites: a small network, or any of scikit-learn's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .. import _native
from .._base import progress
from .._base.types import Array, Floats, HasNative, Mask, Shape, Sites
from .feature_maps import FeatureMap, all_sites

#: Standardised features are clipped here, as in the extension. Part of the model format.
_MAX_DEVIATIONS = 8.0
#: TrainingRows that are drawn, and learned, at a time.
_ROUND = 8192
#: Each row's noise is the one before, moved on by a feature. There is enough for this many rows
#: more than a round has, and each round takes a stretch of it.
_SPARE_NOISE = 4096
_MOMENT_ROWS = 4096
#: When training resumes, a feature whose gain is less than this starts with less of its weight.
_MIN_RESUMED_GAIN = 0.2


class Classifier(Protocol):
    def classify(self, grids: list[tuple[list[FeatureMap], Shape]]) -> list[Sites]:
        """Each site's probabilities (depth, rows, cols, states)."""


@dataclass(frozen=True)
class TrainingRows:
    """Training sites."""

    values: Sites  #: (rows, features), standardised
    states: Array
    #: (states,): each state's share of the rows that a trainer draws
    shares: Floats
    centre: Sites
    spread: Sites

    @classmethod
    def standardising(cls, values: Sites, states: Array, shares: Floats) -> Self:
        """Takes `values` over, and changes them in place."""
        means, deviations = moments(values)
        # A feature that never varied in training is switched off.
        deviations = np.where(deviations > 1e-6 * np.abs(means) + 1e-30, deviations, 1e30)
        centre, spread = means.astype(np.float32), deviations.astype(np.float32)
        return cls(standardise(values, centre, spread), states, shares, centre, spread)

    def weights(self, states: Array) -> Floats:
        """For rows with these states, sampling weights that give each state its share."""
        sizes = np.bincount(states, minlength=len(self.shares)).clip(1)
        return np.asarray(self.shares / sizes)[states]

    def spread_evenly(self, count: int) -> Array:
        """The places of `count` rows, with repeats, that give each state its share."""
        return systematic_sample(self.weights(self.states), count)

    def restandardised(self) -> Self:
        """Standardised by these rows' own statistics."""
        new = self.standardising(self.values, self.states, self.shares)
        centre, spread = (
            self.centre + self.spread * new.centre,
            self.spread.astype(float) * new.spread,
        )
        return replace(new, centre=centre, spread=spread.clip(max=1e30).astype(np.float32))

    def split(self, counts: Array, seed: int) -> Self:
        """Share the rows of each class among its `counts` of states, by k-means."""
        firsts = np.cumsum(counts) - counts
        states = firsts[self.states]
        for label in np.flatnonzero(counts > 1):
            own = self.values[self.states == label]
            if count := min(int(counts[label]), len(own)):
                some = np.ascontiguousarray(own[:: 1 + len(own) // 4096])
                centres = _native.kmeans_fit(some, count, 1, seed)
                states[self.states == label] += _native.kmeans_assign([own[None, None]], centres)[
                    0
                ][0, 0]
        sizes = np.bincount(states, minlength=counts.sum())
        per_row = self.shares / np.add.reduceat(sizes, firsts).clip(1)
        return replace(self, states=states, shares=sizes * np.repeat(per_row, counts))


def moments(rows: Array) -> tuple[Floats, Floats]:
    """Each column's mean and deviation, from the finite values of some rows; 0 if it has none."""
    some = rows[:: (len(rows) // _MOMENT_ROWS) | 1].T.astype(np.float64, order="C")
    is_known = np.isfinite(some)
    counts = np.count_nonzero(is_known, axis=1).clip(1)
    np.copyto(some, 0, where=~is_known)
    centre = some.sum(axis=1) / counts
    some -= centre[:, None]
    some *= is_known
    return centre, np.sqrt(np.einsum("ij,ij->i", some, some) / counts)


def systematic_sample(weights: Array, count: int) -> Array:
    """`count` places in the flattened `weights`, each about as often as its weight says."""
    totals = np.cumsum(weights)
    return np.asarray(np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1:]))


def standardise(values: Sites, centre: Sites, spread: Sites) -> Sites:
    """In place, for contiguous values whose last axis is features."""
    rows = values.reshape(-1, len(centre))
    for first in range(0, len(rows), 1024):
        part = rows[first : first + 1024]
        part -= centre
        part /= spread
        np.clip(part, -_MAX_DEVIATIONS, _MAX_DEVIATIONS, out=part)
        np.copyto(part, 0, where=np.isnan(part))
    return values


@dataclass(frozen=True)
class MlpClassifier(HasNative):
    """One hidden layer of rectified units, as plain arrays."""

    centre: Sites
    spread: Sites
    hidden_weights: Sites
    output_weights: Sites
    hidden_biases: Sites
    output_biases: Sites

    @cached_property
    def native(self) -> _native.Mlp:
        layers = (
            (self.hidden_weights, self.hidden_biases),
            (self.output_weights, self.output_biases),
        )
        return _native.Mlp(self.centre, self.spread, layers)

    def classify(self, grids: list[tuple[list[FeatureMap], Shape]]) -> list[Sites]:
        return self.native.classify(grids)


class AdamTrainer:
    """Adam on rows drawn at random. The result is an average of the later steps' weights."""

    def __init__(
        self,
        rows: TrainingRows,
        hidden: int,
        draws: int,
        noise: float,
        seed: int,
        *,
        by_importance: bool = False,
        rate: float = 3e-3,
        start: MlpClassifier | None = None,
    ) -> None:
        """`noise` is added to the inputs; `by_importance` makes it hide the weak ones first.

        `start` is a network to go on from, which then sets the number of hidden units.
        """
        self._rows, self._rng = rows, np.random.Generator(np.random.PCG64(seed))
        self._rounds, self._rate = draws // _ROUND, rate
        self._gains = np.ones(rows.values.shape[1], np.float32)
        if by_importance:
            shares = importance(rows, seed)
            self._gains = np.sqrt(shares / shares.mean())
        if start is None:
            self._trainer = _native.MlpTrainer(len(self._gains), hidden, len(rows.shares), seed)
        else:
            self._trainer = _native.MlpTrainer.resuming(self._layers_of(start))
        run = self._rng.standard_normal(_ROUND + _SPARE_NOISE + len(self._gains), np.float32)
        self._noise = sliding_window_view(run * np.float32(noise), len(self._gains))
        self._done = 0

    def _layers_of(self, network: MlpClassifier) -> list[Sites]:
        """The same function, of these rows' standardised features times the gains."""
        rows, weights = self._rows, network.hidden_weights
        shift = ((rows.centre - network.centre) / network.spread).clip(-8, 8)
        # The limit is for a feature that has been switched off since.
        scale = (rows.spread.astype(float) / network.spread).clip(max=4)
        scale /= self._gains.clip(_MIN_RESUMED_GAIN)
        return [
            np.vstack(
                [weights * scale[:, None], network.hidden_biases + shift @ weights], dtype="f4"
            ),
            np.vstack([network.output_weights, network.output_biases], dtype="f4"),
        ]

    def learn(self, usable: Mask | None = None, until: float = 1) -> MlpClassifier:
        """Go on with the `usable` rows, up to the share `until` of all the work."""
        rows, rng = self._rows, self._rng
        places = np.arange(len(rows.states), dtype=np.uint32)[... if usable is None else usable]
        weights, states = (
            np.cumsum(rows.weights(rows.states[places])),
            rows.states.astype(np.uint32),
        )
        average: list[Sites] = []
        rounds = range(self._done, max(self._done + 1, round(until * self._rounds)))
        for self._done in rounds:
            drawn = places[np.searchsorted(weights, np.sort(rng.random(_ROUND)) * weights[-1])]
            noise = self._noise[rng.integers(_SPARE_NOISE) :][:_ROUND]
            layers = self._trainer.learn(
                rows.values, states, rng.permutation(drawn), self._gains, noise, self._rate
            )
            share = np.float32(3 / (self._done - rounds.start + 3))
            average = [
                mean + share * (new - mean)
                for mean, new in zip(average or layers, layers, strict=True)
            ]
            progress.report("training", self._done + 1, self._rounds)
        hidden, output = average
        inputs = hidden[:-1] * self._gains[:, None]
        return MlpClassifier(rows.centre, rows.spread, inputs, output[:-1], hidden[-1], output[-1])


def importance(rows: TrainingRows, seed: int, count: int = 1500, trees: int = 24) -> Sites:
    """How much extra-trees use each feature, on `count` of the rows."""
    some = np.unique(rows.spread_evenly(count))
    values, states = rows.values[some], rows.states[some].tolist()
    return np.asarray(_native.feature_importance(values, states, trees, seed) + 1e-9, np.float32)


@dataclass(frozen=True)
class SklearnClassifier:
    """A fitted scikit-learn classifier."""

    estimator: Any
    centre: Sites
    spread: Sites
    states: int

    def classify(self, grids: list[tuple[list[FeatureMap], Shape]]) -> list[Sites]:
        results = []
        for maps, shape in grids:
            sites = all_sites(shape)
            probabilities = np.zeros((len(sites), self.states), np.float32)
            for first in range(0, len(sites), 1 << 15):
                values = _native.gather(maps, sites[first : first + (1 << 15)])
                found = self._probabilities(standardise(values, self.centre, self.spread))
                probabilities[first : first + len(values), self.estimator.classes_] = found
            # Votes of zero would overrule any context.
            results.append((0.999 * probabilities + 0.001 / self.states).reshape(*shape, -1))
        return results

    def _probabilities(self, values: Sites) -> Any:
        from sklearn.utils.extmath import softmax

        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(values)
        if hasattr(self.estimator, "decision_function"):
            margins = 2 * self.estimator.decision_function(values)
            return softmax(np.stack([-margins, margins], 1) if margins.ndim == 1 else margins)
        return self.estimator.predict(values)[:, None] == self.estimator.classes_


class SklearnTrainer:
    """Fits copies of the user's classifier."""

    def __init__(self, rows: TrainingRows, estimator: Any) -> None:
        self._rows, self._estimator = rows, estimator

    def learn(self, usable: Mask, until: float) -> SklearnClassifier:
        from sklearn.base import clone

        rows = self._rows
        fitted = clone(self._estimator).fit(rows.values[usable], rows.states[usable])
        return SklearnClassifier(fitted, rows.centre, rows.spread, len(rows.shares))

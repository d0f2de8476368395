"""Classifiers of single sites: a small network, or any of scikit-learn's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from .. import _native
from .._base import progress
from .._base.types import Array, Floats, HasNative, Mask, Shape, Sites
from .feature_maps import FeatureMap, all_sites

#: Standardised features are clipped here, as in the extension. Part of the model format.
_MAX_DEVIATIONS = 8.0
#: TrainingRows that are drawn, and learned, at a time.
_ROUND = 8192
#: Noise is drawn for this many rows more than a round has, and each round takes a stretch of it.
_SPARE_NOISE = 1024
#: How many times more colours count than other features, with under `_STROKE_PIXELS` of a class.
_COLOUR_GAIN, _STROKE_PIXELS = 100.0, 60.0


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
        some = np.ma.masked_invalid(values[:: 1 + len(values) // 16384].astype(np.float64))
        centre, spread = some.mean(axis=0).filled(0), some.std(axis=0).filled(0)
        # A feature that never varied in training is switched off.
        spread = np.where(spread > 1e-6 * np.abs(centre) + 1e-30, spread, 1e30)
        centre, spread = centre.astype(np.float32), spread.astype(np.float32)
        return cls(_standardise(values, centre, spread), states, shares, centre, spread)

    def weights(self, states: Array) -> Floats:
        """For rows with these states, sampling weights that give each state its share."""
        sizes = np.bincount(states, minlength=len(self.shares)).clip(1)
        return np.asarray(self.shares / sizes)[states]


def _standardise(values: Sites, centre: Sites, spread: Sites) -> Sites:
    for first in range(0, len(values), 1024):
        part = values[first : first + 1024]
        part -= centre
        part /= spread
        np.clip(part, -_MAX_DEVIATIONS, _MAX_DEVIATIONS, out=part)
        part[np.isnan(part)] = 0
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
        max_draws: int,
        noise: float,
        seed: int,
        gains: Sites | None = None,
    ) -> None:
        """`gains` multiply the first features, the only ones it sees, before `noise` is added."""
        self._rows, self._rng = rows, np.random.Generator(np.random.PCG64(seed))
        self._rounds = int(np.clip(8 * len(rows.values), 12 * _ROUND, max_draws)) // _ROUND
        self._gains = np.ones(rows.values.shape[1], np.float32) if gains is None else gains
        self._trainer = _native.MlpTrainer(len(self._gains), hidden, len(rows.shares), seed)
        shape = (_ROUND + _SPARE_NOISE, len(self._gains))
        self._noise = self._rng.standard_normal(shape, np.float32) * np.float32(noise)
        self._done = 0

    def learn(self, usable: Mask, until: float) -> MlpClassifier:
        """Go on with the `usable` rows, up to the share `until` of all the work."""
        rows, places, rng = self._rows, np.flatnonzero(usable).astype(np.uint32), self._rng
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
                rows.values, states, rng.permutation(drawn), self._gains, noise
            )
            share = np.float32(3 / (self._done - rounds.start + 3))
            average = [
                mean + share * (new - mean)
                for mean, new in zip(average or layers, layers, strict=True)
            ]
            progress.report("training", self._done + 1, self._rounds)
        hidden, output = average
        unseen = len(rows.centre) - len(self._gains)
        inputs = np.pad(hidden[:-1] * self._gains[:, None], [(0, unseen), (0, 0)])
        return MlpClassifier(rows.centre, rows.spread, inputs, output[:-1], hidden[-1], output[-1])


class FewLabelTrainer:
    """For few labels, which a plain network would overfit with any feature at all.

    Features are scaled by their importance, and get Gaussian noise. A second network sees only each
    block's own `local` features, so it cannot go by what happens to lie near a stroke; the two
    networks' logits are added. `is_colour` marks the features that are mean colours.
    """

    def __init__(
        self, rows: TrainingRows, local: int, is_colour: Mask, area: float, seed: int
    ) -> None:
        # Along one short stroke nearly any feature is steady, but only colour is likely to stay so.
        gain = _COLOUR_GAIN / (1 + (area / len(rows.shares) / _STROKE_PIXELS) ** 2)
        self._trainers = [
            AdamTrainer(rows, 64, 300_000, 0.5, seed, _importance(rows, prior, seed))
            for prior in (1 + gain * is_colour, 1 + gain * is_colour[:local])
        ]

    def learn(self, usable: Mask, until: float) -> MlpClassifier:
        wide, local = (trainer.learn(usable, until) for trainer in self._trainers)
        return replace(
            wide,
            hidden_weights=np.hstack([wide.hidden_weights, local.hidden_weights]),
            hidden_biases=np.hstack([wide.hidden_biases, local.hidden_biases]),
            output_weights=np.vstack([wide.output_weights / 2, local.output_weights]),
            output_biases=wide.output_biases * np.float32(0.5) + local.output_biases,
        )


def _importance(rows: TrainingRows, prior: Array, seed: int) -> Sites:
    """The first features' importance to extra-trees, times `prior`; the mean square is 1."""
    weights = np.cumsum(rows.weights(rows.states))
    some = np.unique(np.searchsorted(weights, np.linspace(0, weights[-1], 1500, endpoint=False)))
    values, states = rows.values[some, : len(prior)].T.copy(), rows.states[some].tolist()
    use = (_native.feature_importance(values, states, seed) + 1e-9) * prior
    return np.asarray(use / np.sqrt(np.mean(use**2)), np.float32)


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
                found = self._probabilities(_standardise(values, self.centre, self.spread))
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

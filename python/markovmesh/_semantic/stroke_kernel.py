"""A first classifier from strokes alone: kernel ridge regression, in a metric that suits strokes.

A stroke's pixels are near copies of each other, so a class has about as many independent examples
as strokes. A feature therefore counts only as far as a class's strokes agree on it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._base.probability import normalised, softmax
from .._base.types import Array, Sites
from .classifiers import TrainingRows, importance

#: Added to each feature's variance between strokes, as a share of its whole variance.
_MIN_VARIANCE = 0.007
#: A feature counts this many times less for each octave past the first.
_OCTAVE_COST = 1.8
#: With fewer pixels of a class than this, nearly any feature is steady, but only the finest are
#: likely to stay so. Every octave then costs up to three times more.
_SHORT_STROKE = 30
_MAX_DEVIATIONS = 3.5
_MIN_ROWS_PER_CLASS = 16
_RIDGE = 0.3
#: Turns the regressed indicators of the classes into logits.
_LOGIT_SCALE = 6.0


@dataclass(frozen=True)
class StrokeKernel:
    gains: Sites  #: (features,): the metric
    known: Sites  #: (rows, features), in that metric
    weights: Sites  #: (rows, classes)

    @classmethod
    def fit(cls, rows: TrainingRows, strokes: Array, octaves: Array, count: int, seed: int) -> Self:
        """To `count` of the rows, whose `strokes` are numbered. `octaves` are the features'."""
        gains, classes = _gains(rows, strokes, octaves, seed), len(rows.shares)
        drawn = rows.spread_evenly(max(count, _MIN_ROWS_PER_CLASS * classes))
        known = _scaled(_near_boundaries(rows.values[drawn], octaves, seed), gains)
        gram = _laplace_kernel(known, known) + _RIDGE * np.eye(len(known))
        targets = np.eye(classes)[rows.states[drawn]] - 1 / classes
        return cls(gains, known, (_LOGIT_SCALE * np.linalg.solve(gram, targets)).astype(np.float32))

    def probabilities(self, values: Sites) -> Sites:
        """At standardised rows, if all classes were equally common."""
        parts = (_scaled(values[at : at + 512], self.gains) for at in range(0, len(values), 512))
        logits = [_laplace_kernel(part, self.known) @ self.weights for part in parts]
        return softmax(np.concatenate(logits))


def _scaled(values: Sites, gains: Sites) -> Sites:
    return np.asarray(values.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS) * gains)


def _gains(rows: TrainingRows, strokes: Array, octaves: Array, seed: int) -> Sites:
    """The metric: features that tell the classes apart, over those that tell strokes apart."""

    def mean_of_own(keys: Array) -> Sites:
        _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        sums = np.add.reduceat(rows.values[np.argsort(groups)], np.cumsum(sizes) - sizes)
        return np.asarray((sums / sizes[:, None].astype(np.float32))[groups])

    classes, weights = len(rows.shares), normalised(rows.weights(rows.states))
    means = mean_of_own(rows.states)
    between_classes = weights @ (means - weights @ means) ** 2
    between_strokes = weights @ (mean_of_own(strokes * classes + rows.states) - means) ** 2
    # The means of two classes may be equal, but extra-trees see any difference.
    relevance = (importance(rows, seed) * (between_classes + 3 * _MIN_VARIANCE)) ** 0.25
    gains = relevance / np.sqrt(between_strokes + _MIN_VARIANCE)
    gains /= _OCTAVE_COST ** np.maximum(octaves - 1, 0)
    gains /= (1 + 2 / (1 + (len(means) / classes / _SHORT_STROKE) ** 2)) ** octaves
    return np.asarray(gains / np.linalg.norm(gains), np.float32)


def _near_boundaries(values: Sites, octaves: Array, seed: int) -> Sites:
    """Rows whose wider features are mixed with another's, as by a boundary some way off.

    Strokes seldom reach a boundary. Without this, one class would get a halo as wide as the widest
    feature.
    """
    rng = np.random.Generator(np.random.PCG64(seed))
    distances = rng.uniform(-1, 4, (len(values), 1))  # in octaves
    shares = ((octaves - distances).clip(0, 2) / 4).astype(np.float32)
    return np.asarray(values + shares * (rng.permutation(values) - values))


def _laplace_kernel(points: Sites, known: Sites) -> Sites:
    squares = points @ (-2 * known.T)
    squares += np.square(known).sum(axis=1)
    squares += np.square(points).sum(axis=1, keepdims=True)
    distances = np.sqrt(np.abs(squares, out=squares), out=squares)
    return np.asarray(np.exp(np.negative(distances, out=distances), out=distances))

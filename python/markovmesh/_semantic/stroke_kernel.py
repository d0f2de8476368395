"""A first classifier from strokes alone: kernel ridge regression, in a metric that suits strokes.

A stroke's pixels are near copies of each other, so a class has about as many independent examples
as strokes. A feature therefore counts only as far as a class's strokes agree on it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .. import _native
from .._base.probability import normalised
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
#: The rows for each class, of up to five, and the trees that rank the features.
_RANKING_ROWS, _RANKING_TREES = 300, 64
#: Turns the regressed indicators of the classes into logits.
_LOGIT_SCALE = 5.5


@dataclass(frozen=True)
class KernelRidge:
    """With the Laplace kernel, on standardised rows."""

    gains: Sites  #: (features,): the metric
    known: Sites  #: (rows, features), in that metric
    weights: Sites  #: (rows, outputs)

    @classmethod
    def fit(cls, gains: Sites, values: Sites, targets: Array, ridge: float | Array) -> Self:
        """`ridge` may differ from row to row."""
        known = _scaled(values, gains)
        gram = _native.laplace_kernel(known[None, None], known)[0, 0].astype(np.float64)
        gram[np.diag_indices(len(known))] += ridge
        return cls(gains, known, np.linalg.solve(gram.T, targets).astype(np.float32))

    def at(self, sites: Sites) -> Sites:
        return _native.laplace_kernel(_scaled(sites, self.gains), self.known, self.weights)


def first_classifier(
    rows: TrainingRows, strokes: Array, octaves: Array, count: int, seed: int
) -> KernelRidge:
    """Gives logits, if all classes were equally common.

    It is fitted to `count` of the rows, whose `strokes` are numbered. `octaves` are the features'.
    """
    gains, classes = metric(rows, strokes, octaves, seed), len(rows.shares)
    drawn = rows.spread_evenly(max(count, _MIN_ROWS_PER_CLASS * classes))
    targets = _LOGIT_SCALE * (np.eye(classes)[rows.states[drawn]] - 1 / classes)
    values = _near_boundaries(rows.values[drawn], octaves, seed)
    return KernelRidge.fit(gains, values, targets, _RIDGE)


def _scaled(values: Sites, gains: Sites) -> Sites:
    return np.asarray(values.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS) * gains)


def metric(rows: TrainingRows, strokes: Array, octaves: Array, seed: int) -> Sites:
    """Gains for features that tell the classes apart, over those that tell strokes apart."""

    def mean_of_own(keys: Array) -> Sites:
        _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        sums = np.add.reduceat(rows.values[np.argsort(groups)], np.cumsum(sizes) - sizes)
        return np.asarray((sums / sizes[:, None].astype(np.float32))[groups])

    classes, weights = len(rows.shares), normalised(rows.weights(rows.states))
    means = mean_of_own(rows.states)
    between_classes = weights @ (means - weights @ means) ** 2
    between_strokes = weights @ (mean_of_own(strokes * classes + rows.states) - means) ** 2
    # The means of two classes may be equal, but extra-trees see any difference.
    uses = importance(rows, seed, _RANKING_ROWS * min(classes, 5), _RANKING_TREES)
    relevance = (uses * (between_classes + 3 * _MIN_VARIANCE)) ** 0.25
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

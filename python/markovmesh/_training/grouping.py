"""Chooses classes by the edges: the grouping of clusters that best explains the increments.

The core's `train/increments.rs` has the criterion, and `train/grouping.rs` the search.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Self

import numpy as np

from .._base.points import or_zero
from .._base.types import Array, Floats, Labels, Sites
from .._models.emissions import Gaussians
from .clustering import Clustering
from .loop import MIN_GAIN
from .patch_batch import PatchBatch

#: Two classes that score this many nats are plain to see.
_PLAIN = 0.4


@dataclass(frozen=True)
class Grouping:
    clustering: Clustering
    classes: Labels  #: of the clusters; its last entry, -1, is for missing sites
    score: float

    @property
    def states(self) -> int:
        return int(self.classes.max()) + 1

    def on_lattices(self) -> list[Labels]:
        return [self.classes.take(part) for part in self.clustering.clusters]

    def renumbered(self, numbers: Array) -> Self:
        return replace(self, classes=np.array([*numbers, -1], np.int16)[self.classes])

    def pairs(self) -> Floats:
        """[axis, earlier, later]: how often the classes are neighbours."""
        members = np.eye(self.states)[self.classes[:-1]]
        return np.asarray(members.T @ self.clustering.adjacent @ members)

    def log_likelihood(self) -> float:
        """Per site and up to a constant, if each class is one round Gaussian."""
        classes, values = self._present(self.clustering.values)
        sums = np.array([np.bincount(classes, channel) for channel in values.T])
        between = (np.square(sums) / np.maximum(np.bincount(classes), 1)).sum()
        within = np.square(values, dtype=np.float64).sum() - between
        return -math.log(max(within, 1e-12) / len(values)) / 2

    def overlaps(self, emissions: Gaussians) -> Floats:
        """[class, state]: intersection over union with where each state is the likeliest."""
        flat = replace(emissions, bias_field=None)
        classes, scores = self._present(flat.native.scores(self.clustering.values))
        states = len(flat.means)
        pairs = states * classes.astype(np.intp) + scores.argmax(axis=1)
        both = np.bincount(pairs, minlength=states**2).reshape(states, states)
        return np.asarray(both / np.maximum(both.sum(axis=0) + both.sum(axis=1)[:, None] - both, 1))

    def _present(self, parts: list[Sites]) -> tuple[Labels, Sites]:
        """The class of each lattice site that has one, and what `parts` hold there."""
        classes = PatchBatch.join(self.on_lattices())
        return classes[classes >= 0], or_zero(PatchBatch.join(parts).compress(classes >= 0, axis=0))


def group(clustering: Clustering, states: int) -> Grouping:
    classes, score = (clustering.levelled or clustering.plain).group(states)
    # A background may also have swallowed large objects, and left their texture. So it spares the
    # labels a stain only if they explain most of the rest.
    if clustering.levelled and score < math.log(states / 2) + _PLAIN:
        classes, score = clustering.plain.group(states)
    # The more classes, the more a view can gain by chance.
    score -= MIN_GAIN * (states - 1) * (bool(clustering.view.source) or clustering.view.is_coarse)
    return Grouping(clustering, np.array([*classes, -1], np.int16), score)


def best_grouping(clusterings: Iterable[Clustering], states: int) -> Grouping:
    return max((group(clustering, states) for clustering in clusterings), key=attrgetter("score"))

"""Fits the spatial model to a classifier's evidence on some windows of the training images."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .. import _native
from .._base.types import Array, Floats, Labels, Mask
from .._models.tree_prior import TreePrior
from .labeller import Evidence, Smoothing, by_class
from .scores import Scores, confusion

#: Emission weights, each with the contrast of an edge in usual steps between blocks. The first is
#: kept unless another is clearly better.
_FOR_MASKS = [(0.3, 2.0), (0.3, 1.0), (1.0, 1.0), (0.1, 2.0), (0.05, 4.0), (0.5, 6.0)]
#: A classifier that has seen only strokes is far surer than it should be.
_FOR_STROKES = [(0.03, 4.0), (0.1, 4.0), (0.3, 2.0), (1.0, 1.0)]
#: The classifier already favours common classes, so the transitions keep only this power of the
#: classes' shares. At 1, every cut would count the shares again, and thin, rare classes would go.
_SHARE_POWER = 0.2
_EM_ITERATIONS = 3


class Window(NamedTuple):
    evidence: Evidence
    labels: Labels
    is_held_out: Mask  #: where the classifier has not seen the labels


@dataclass(frozen=True)
class Trial:
    windows: list[Window]
    owners: Array
    is_volume: bool
    is_sparse: bool

    @property
    def _evidence(self) -> list[Evidence]:
        return [window.evidence for window in self.windows]

    def tune(
        self, pairs: Floats, weight: float | None, trees: int, seed: int
    ) -> tuple[Smoothing, TreePrior]:
        """`pairs` counts the classes of labelled neighbours in the whole training set."""
        colours = [part.colours for part in self._evidence]
        steps = np.concatenate(
            [it.ravel() for it in _native.edge_steps(colours, volume=self.is_volume)]
        )
        usual = max(float(np.nansum(steps, dtype=float) / max(np.sum(steps == steps), 1)), 0.5)
        listed = _FOR_STROKES if self.is_sparse else _FOR_MASKS
        tried = dict.fromkeys((weight or own, contrast * usual) for own, contrast in listed)
        candidates = [Smoothing(*pair, usual, trees, seed) for pair in tried]
        transitions = self._transitions(pairs, candidates[0])
        return self._best(candidates, transitions), transitions

    def _transitions(self, pairs: Floats, smoothing: Smoothing) -> TreePrior:
        """Add to the counts what EM expects, with each labelled site held to its class."""
        owners = self.owners
        siblings = np.bincount(owners)[owners]
        counted = pairs[:, owners][:, :, owners] / np.outer(siblings, siblings)
        # Strokes seldom touch, so their counts alone would forbid every boundary.
        start = counted + (0.01 * counted.mean() + 1e-3) + np.eye(len(owners))
        transitions = _levelled(start)
        clamped = []
        for evidence, labels, _ in self.windows:
            is_allowed = (labels[..., None] < 0) | (labels[..., None] == owners)
            clamped.append(evidence.scores - np.float32(1e3) * ~is_allowed)
        guides = [part.colours for part in self._evidence]
        for iteration in range(_EM_ITERATIONS):
            prior = smoothing.applied_to(transitions, self.is_volume)
            found = prior.e_step(clamped, trees=1, seed=smoothing.seed + iteration, guides=guides)
            transitions = _levelled(counted + found.pairs)
        return transitions

    def _best(self, candidates: list[Smoothing], transitions: TreePrior) -> Smoothing:
        """The best by pixel accuracy and mean IoU on the held-out sites.

        Few strokes are held out, so all strokes count once more: smoothing must not erase them.
        """
        truth = np.concatenate([it.labels[it.labels >= 0] for it in self.windows])
        is_held_out = np.concatenate([it.is_held_out[it.labels >= 0] for it in self.windows])
        judges = [is_held_out, np.ones_like(is_held_out)][: 1 + self.is_sparse]
        judges = [sites for sites in judges if sites.any()]
        classes = np.arange(self.owners[-1] + 1)

        def loss(candidate: Smoothing) -> float:
            quick = replace(candidate, trees=min(candidate.trees, 2))
            chances = quick.posteriors(transitions, self._evidence, None, self.is_volume)
            parts = zip(chances, self.windows, strict=True)
            found = np.concatenate(
                [by_class(p, self.owners).argmax(axis=-1)[it.labels >= 0] for p, it in parts]
            )
            # Between equals, the one that takes fewer liberties with the evidence wins.
            total = 0.002 * abs(math.log(candidate.weight / 0.5))
            for sites in judges:
                scores = Scores.of(confusion(truth[sites], found[sites], len(classes)), classes)
                total += 2 - scores.pixel_accuracy - scores.mean_iou
            return total

        losses = list(map(loss, candidates))
        # The fewer the sites, the more of a lead may be chance.
        losses[0] /= 1 + min(0.4, 6 / (1 + is_held_out.sum()) ** 0.5)
        return candidates[int(np.argmin(losses))]


def _levelled(pairs: Floats) -> TreePrior:
    sizes = pairs.sum(axis=(0, 1)) + pairs.sum(axis=(0, 2)) + 1
    gains = (sizes / sizes.max()) ** ((_SHARE_POWER - 1) / 2)
    return TreePrior.counted(pairs * np.outer(gains, gains))

"""Fits the tree prior to a classifier's scores on some windows of the training images."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._base import progress
from .._base.types import Array, Floats, Labels, Mask, Sites
from .._models.tree_prior import EdgeModel, TreePrior, neighbour_steps
from .._training.loop import iterate
from .model import Unaries, by_class
from .scores import Scores, confusion

#: Emission weights, each with an edge scale in mean steps between blocks. The first is kept unless
#: another is clearly better.
_FOR_MASKS = [(0.3, 2.0), (0.3, 1.0), (1.0, 1.0), (0.1, 2.0), (0.05, 4.0), (0.5, 6.0)]
#: A classifier that has seen only strokes is overconfident.
_FOR_STROKES = [(0.03, 4.0), (0.1, 4.0), (0.3, 2.0), (1.0, 1.0)]
#: The classifier already favours common classes, so the transitions keep only this power of the
#: classes' shares. At 1, every cut would count the shares again, and thin, rare classes would go.
_SHARE_POWER = 0.2
_EM_ITERATIONS = 3


class ValidationWindow(NamedTuple):
    unaries: Unaries
    labels: Labels
    is_held_out: Mask  #: where the classifier has not seen the labels


@dataclass(frozen=True)
class ValidationSet:
    windows: list[ValidationWindow]
    state_classes: Array
    is_volume: bool
    is_sparse: bool
    seed: int

    @property
    def _guides(self) -> list[Sites]:
        return [window.unaries.colours for window in self.windows]

    def mean_step(self) -> float:
        """The mean difference in colour between neighbouring blocks."""
        steps = neighbour_steps(self._guides, self.is_volume)
        return max(float(steps.sum(dtype=float) / max(steps.size, 1)), 0.5)

    def fit_prior(self, pairs: Floats, weight: float | None, trees: int) -> TreePrior:
        """`pairs` counts the classes of labelled neighbours in the whole training set."""
        step = self.mean_step()
        settings = dict.fromkeys(
            (weight or own, EdgeModel(scale * step, self.is_volume, 1.0))
            for own, scale in (_FOR_STROKES if self.is_sparse else _FOR_MASKS)
        )
        prior = self._transitions(pairs, *next(iter(settings)))
        return self._best([replace(prior, emission_weight=w, edges=e) for w, e in settings], trees)

    def _transitions(self, pairs: Floats, weight: float, edges: EdgeModel) -> TreePrior:
        """Add to the counts what EM expects, with each labelled site clamped to its class."""
        classes, guides = self.state_classes, self._guides
        siblings = np.bincount(classes)[classes]
        counted = pairs[:, classes][:, :, classes] / np.outer(siblings, siblings)
        clamped = []
        for unaries, labels, _ in self.windows:
            is_allowed = (labels[..., None] < 0) | (labels[..., None] == classes)
            clamped.append(unaries.scores - np.float32(1e3) * ~is_allowed)

        def step(prior: TreePrior, iteration: int) -> tuple[TreePrior, float]:
            prior = replace(prior, emission_weight=weight, edges=edges)
            found = prior.e_step(clamped, trees=1, seed=self.seed + iteration, guides=guides)
            return _with_tempered_shares(counted + found.pairs), found.log_likelihood

        # Strokes seldom touch, so their counts alone would forbid every boundary.
        start = _with_tempered_shares(
            counted + (0.01 * counted.mean() + 1e-3) + np.eye(len(classes))
        )
        with progress.reporting(None):
            return iterate(start, step, max_iter=_EM_ITERATIONS, tol=0).parameters

    def _best(self, candidates: list[TreePrior], trees: int) -> TreePrior:
        """The best by pixel accuracy and mean IoU on the held-out sites.

        Few strokes are held out, so all strokes count once more: smoothing must not erase them.
        """
        truth = np.concatenate([it.labels[it.labels >= 0] for it in self.windows])
        is_held_out = np.concatenate([it.is_held_out[it.labels >= 0] for it in self.windows])
        subsets = [is_held_out, np.ones_like(is_held_out)][: 1 + self.is_sparse]
        classes = np.arange(self.state_classes[-1] + 1)
        scores = [window.unaries.scores for window in self.windows]

        def loss(prior: TreePrior) -> float:
            results = prior.infer(
                scores, trees=min(trees, 2), seed=self.seed, guides=self._guides, probabilities=True
            )
            found = np.concatenate(
                [
                    by_class(probabilities, self.state_classes).argmax(axis=-1)[it.labels >= 0]
                    for (_, probabilities), it in zip(results, self.windows, strict=True)
                ]
            )
            # Ties go to the moderate weight.
            total = 0.002 * abs(math.log(prior.emission_weight / 0.5))
            for sites in filter(np.any, subsets):
                result = Scores.of(confusion(truth[sites], found[sites], len(classes)), classes)
                total += 2 - result.pixel_accuracy - result.mean_iou
            return total

        losses = list(map(loss, candidates))
        # The fewer the sites, the more of a lead may be chance.
        losses[0] /= 1 + min(0.4, 6 / (1 + is_held_out.sum()) ** 0.5)
        return candidates[int(np.argmin(losses))]


def _with_tempered_shares(pairs: Floats) -> TreePrior:
    sizes = pairs.sum(axis=(0, 1)) + pairs.sum(axis=(0, 2)) + 1
    gains = (sizes / sizes.max()) ** ((_SHARE_POWER - 1) / 2)
    return TreePrior.counted(pairs * np.outer(gains, gains))

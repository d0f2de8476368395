"""Fits the last step on a rehearsal: the sample's own labels under fresh noise.

There the answer is known, so the step can be tuned on it as one would tune a graph cut.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import _native
from ._noise import Noise
from ._sheet import Sheet
from ._types import Array, Labels, Sites

_LEAST_AGREEMENT = 0.7


@dataclass(frozen=True)
class Stage:
    """What is needed to draw a sheet's sites again, for given labels."""

    values: Sites  #: (sites, columns)
    noise: Noise
    #: For labels: the residuals of the first columns in deviations, and those deviations.
    standardised: Callable[[Labels], tuple[Sites, Sites]]
    seed: int

    def redraw(self, sheet: Sheet, labels: Labels, louder: float) -> Sites:
        return (
            self._shuffled(labels)
            if self.noise.is_as_modelled
            else self._transplanted(sheet, labels, louder)
        )

    def _shuffled(self, labels: Labels) -> Sites:
        """Each site takes the values of another with its label, whatever their distribution."""
        mixed = np.random.Generator(np.random.PCG64(self.seed)).permutation(len(labels))
        sources = np.empty_like(mixed)
        sources[np.argsort(labels, kind="stable")] = mixed[np.argsort(labels[mixed], kind="stable")]
        return self.values.take(sources, axis=0)

    def _transplanted(self, sheet: Sheet, labels: Labels, louder: float) -> Sites:
        """Each site takes the residual at its place in another patch, so they stay correlated."""
        scores, deviations = self.standardised(labels)
        shift = sum(map(math.prod, sheet.shapes[: len(sheet.shapes) // 2])) or len(scores) // 2
        fresh = np.roll(scores, shift, axis=0)
        fresh = np.where(np.isnan(fresh), np.roll(np.nan_to_num(scores), 97, axis=0), fresh)
        drawn = self.values.copy()
        drawn[:, : scores.shape[1]] += (fresh * self.noise.scale * louder - scores) * deviations
        return drawn


def within_labels(values: Sites, labels: Labels) -> tuple[Sites, Sites]:
    """Each value's distance from its label's mean in deviations, and those deviations."""
    groups, known = labels + 1, np.nan_to_num(values)
    counts = np.bincount(groups)[:, None] + 1e-9
    means = np.transpose([np.bincount(groups, column) for column in known.T]) / counts
    squares = np.transpose([np.bincount(groups, column**2) for column in known.T]) / counts
    deviations = np.sqrt(np.maximum(squares - means**2, 0) + 1e-4).astype(np.float32)[groups]
    return (values - means.astype(np.float32)[groups]) / deviations, deviations


def rehearse(
    forest: _native.Forest,
    emissions: _native.Emissions,
    sheet: Sheet,
    stage: Stage,
    cuts: list[Sites] | None = None,
) -> Array | None:
    """The last step's weights. A first fit gives cleaner labels, on which the second is made.

    None means that the trees do better without it.
    """
    labeller, patches = forest, sheet.split(stage.values)

    def label(forest: _native.Forest) -> Labels:
        return sheet.join([part for part, _ in forest.predict(emissions, patches, cuts=cuts)])

    # Labels that bend to correlated noise hide some of it, so the first round adds more.
    for louder in (1.2, 1.0):
        labels = label(labeller)
        answers = sheet.split(labels.astype(np.float32)[:, None])
        drawn = sheet.split(stage.redraw(sheet, labels, louder))
        weights = forest.rehearse(emissions, drawn, answers, cuts=cuts)
        labeller = forest.with_context(weights, sheet.is_volume)
    # Noise as loud as a great smoothness asks for can drown the answers, and the fit goes astray.
    if stage.noise.smoothness > 1:
        agreement = (label(labeller) == label(forest))[sheet.present].mean()
        return weights if agreement >= _LEAST_AGREEMENT else None
    return weights

"""Fits the last step on a rehearsal: the sample's own labels under fresh noise.

There the answer is known, so the step can be tuned on it as one would tune a graph cut.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .. import _native
from .._types import Array, Labels, Sites
from ._noise import Noise, edge_blur
from ._sheet import Sheet

#: How much more the nearest sites count than the rehearsal found, if residuals are all structure.
_PULL = 0.4
#: Noise as loud as a greater smoothness asks for would drown the answers. More pull stands in.
_LOUDEST = 4.0
_PULL_PER_DOUBLING = 0.3


@dataclass(frozen=True)
class Stage:
    """What is needed to draw a sheet's sites again, for given labels."""

    values: Sites  #: (sites, columns)
    noise: Noise
    #: For labels: the residuals of the first columns in deviations, and those deviations.
    standardised: Callable[[Labels], tuple[Sites, Sites]]
    seed: int

    def redraw(self, sheet: Sheet, labels: Labels, louder: float) -> Sites:
        if self.noise.is_as_modelled and self.noise.is_sharp:
            return self._shuffled(labels)
        scores, deviations = self.standardised(labels)
        noise = scores * deviations
        # What blurred edges add to the residuals is no noise, and stays where it is.
        blur, softening = edge_blur(sheet, self.values[:, : noise.shape[1]] - noise, noise)
        noise -= np.float32(blur) * softening
        fresh = _transplanted(sheet, noise / deviations) * deviations
        drawn = self.values.copy()
        drawn[:, : scores.shape[1]] += (
            np.float32(louder * min(self.noise.smoothness, _LOUDEST) ** 0.5) * fresh - noise
        )
        return drawn

    def _shuffled(self, labels: Labels) -> Sites:
        """Each site takes the values of another with its label, whatever their distribution."""
        mixed = np.random.Generator(np.random.PCG64(self.seed)).permutation(len(labels))
        sources = np.empty_like(mixed)
        sources[np.argsort(labels, kind="stable")] = mixed[np.argsort(labels[mixed], kind="stable")]
        return self.values.take(sources, axis=0)


def _transplanted(sheet: Sheet, scores: Sites) -> Sites:
    """Each site takes the scores at its place in another patch, so they stay correlated."""
    shift = sum(map(math.prod, sheet.shapes[: len(sheet.shapes) // 2])) or len(scores) // 2
    fresh = np.roll(scores, shift, axis=0)
    if (gaps := np.isnan(fresh)).any():
        fresh[gaps] = np.roll(np.nan_to_num(scores), 97, axis=0)[gaps]
    return fresh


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
    cuts_of: Callable[[list[Sites]], list[Sites] | None] = lambda patches: None,
) -> Array:
    """The last step's weights. A first fit gives cleaner labels, on which the second is made."""
    labeller, patches = forest, sheet.split(stage.values)
    cuts = cuts_of(patches)
    pull = _PULL * stage.noise.correlation if stage.noise.is_mottled else 0.0
    pull += _PULL_PER_DOUBLING * max(math.log2(stage.noise.smoothness), 0)

    def label(forest: _native.Forest) -> Labels:
        return sheet.join([part for part, _ in forest.predict(emissions, patches, cuts=cuts)])

    # Labels that bend to correlated noise hide some of it, so the first round adds more.
    for louder in (1.2, 1.0):
        labels = label(labeller)
        answers = sheet.split(labels.astype(np.float32)[:, None])
        drawn = sheet.split(stage.redraw(sheet, labels, louder))
        weights = forest.rehearse(emissions, drawn, answers, cuts=cuts_of(drawn), pull=pull)
        labeller = forest.with_context(weights, sheet.is_volume)
    return weights

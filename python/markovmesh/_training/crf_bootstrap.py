"""Fits the CRF by a residual bootstrap: the sample's own labels under fresh noise.

There the answer is known, so the CRF can be tuned on it as one would tune a graph cut.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._base.points import or_zero
from .._base.types import Array, Labels, Sites
from .._models.emissions import Emissions
from .._models.tree_prior import TreePrior
from .noise import Noise, edge_blur
from .patch_batch import PatchBatch

#: Noise as loud as a greater smoothness asks for would hide the targets, so the offset grows.
_LOUDEST = 4.0
_POTTS_OFFSET_PER_DOUBLING = 0.3
_TREES = 4


@dataclass(frozen=True)
class BootstrapSampler:
    """What is needed to draw a batch's sites again, for given labels."""

    values: Sites  #: (sites, columns)
    noise: Noise
    #: For labels: the residuals of the first columns in deviations, and those deviations.
    standardised: Callable[[Labels], tuple[Sites, Sites]]
    seed: int

    def redraw(self, batch: PatchBatch, labels: Labels, louder: float) -> Sites:
        if self.noise.is_as_modelled and self.noise.is_sharp:
            return self.values.take(shuffled_within(labels, self.seed), axis=0)
        scores, deviations = self.standardised(labels)
        noise = scores * deviations
        # What blurred edges add to the residuals is no noise, and stays where it is.
        blur, softening = edge_blur(batch, self.values[:, : noise.shape[1]] - noise, noise)
        noise -= np.float32(blur) * softening
        fresh = _transplanted(batch, noise / deviations) * deviations
        drawn = self.values.copy()
        drawn[:, : scores.shape[1]] += (
            np.float32(louder * min(self.noise.smoothness, _LOUDEST) ** 0.5) * fresh - noise
        )
        return drawn


def shuffled_within(labels: Labels, seed: int) -> Array:
    """For each site another with its label, so that noise of any distribution is drawn anew."""
    mixed = np.random.Generator(np.random.PCG64(seed)).permutation(len(labels))
    sources = np.empty_like(mixed)
    sources[np.argsort(labels, kind="stable")] = mixed[np.argsort(labels[mixed], kind="stable")]
    return sources


def _transplanted(batch: PatchBatch, scores: Sites) -> Sites:
    """Each site takes the scores at its place in another patch, so they stay correlated."""
    shift = sum(map(math.prod, batch.shapes[: len(batch.shapes) // 2])) or len(scores) // 2
    fresh = np.roll(scores, shift, axis=0)
    if (gaps := np.isnan(fresh)).any():
        fresh[gaps] = np.roll(or_zero(scores), 97, axis=0)[gaps]
    return fresh


def within_labels(values: Sites, labels: Labels) -> tuple[Sites, Sites]:
    """Each value's distance from its label's mean in deviations, and those deviations."""
    groups, known = labels + 1, or_zero(values)
    counts = np.bincount(groups)[:, None] + 1e-9
    means = np.transpose([np.bincount(groups, column) for column in known.T]) / counts
    squares = np.transpose([np.bincount(groups, column**2) for column in known.T]) / counts
    deviations = np.sqrt(np.maximum(squares - means**2, 0) + 1e-4).astype(np.float32)[groups]
    return (values - means.astype(np.float32)[groups]) / deviations, deviations


def fit_crf(
    prior: TreePrior,
    emissions: Emissions | None,
    batch: PatchBatch,
    sampler: BootstrapSampler,
) -> TreePrior:
    """The prior with a CRF. A first fit gives cleaner labels, on which the second is made."""
    patches, noise = batch.split(sampler.values), sampler.noise
    potts_offset = _POTTS_OFFSET_PER_DOUBLING * max(math.log2(noise.smoothness), 0)
    # Labels that bend to correlated noise hide some of it, so the first round adds more.
    for louder in (1.2, 1.0):
        found = prior.infer(patches, emissions, trees=_TREES, seed=sampler.seed)
        targets = [labels for labels, _ in found]
        prior = prior.with_fitted_crf(
            batch.split(sampler.redraw(batch, batch.join(targets), louder)),
            emissions,
            targets,
            trees=_TREES,
            seed=sampler.seed,
            potts_offset=potts_offset,
        )
    return prior

"""Fits a tree HMM to a labelling of texture features, without EM.

EM cuts a photograph's gradients into bands. So the labelling comes from clustering, into materials
that may recur anywhere, or from merging, into the connected regions of a scene.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from .. import _native
from .._base.points import thinned
from .._base.types import Array, Floats, Labels, Sites
from .._features.preprocessor import Preprocessor, Sample
from .._features.texture import TextureFeatures
from .._features.whitening import against_steps, scatter, step_covariance
from .._models.tree_prior import TreeParameters
from .loop import FitResult
from .options import TreeOptions
from .patch_batch import PatchBatch
from .texture_regions import label_means, scene_regions
from .tree_em import EmTrainer

#: The emission weight: pooling makes neighbouring blocks repeat each other's evidence.
_WEIGHT = 0.2
#: What direction counts for in clustering, since perspective turns a material's grain.
_ANISOTROPY = 0.15
#: Clustering whitens all but the directions with less than this share of the mean variance.
_LENIENCY = 0.02
#: Sites this far apart have nearly independent features.
_APART = 4
#: The cost of a labelling, in nats per site, if every pair of neighbours along an axis differed.
_BOUNDARY = 2.0
#: Clusters are materials while their drift times their overlap is below this. It lies between what
#: mosaics give (mostly under 0.4) and what photographs of scenes do (mostly over 0.6).
_MAX_DOUBT = 0.48
#: For "auto", state number n must save n times this many nats per site: a further split always
#: saves something, and a flat price would cut photographs into ever more states.
_PRICE = 0.07
#: Bounds the time that "auto" takes.
_MAX_STATES = 12
#: The sites and starts of k-means. One start often splits a material; more gain nothing.
_POINTS, _STARTS = 4096, 8


@dataclass(frozen=True)
class _TextureClustering:
    """Labels are flat, in the order of the trainer's batch."""

    trainer: EmTrainer
    features: TextureFeatures
    sample: Sample

    @classmethod
    def of(cls, preprocessor: Preprocessor, sample: Sample, seed: int) -> Self:
        features = preprocessor.features
        assert isinstance(features, TextureFeatures)
        return cls(EmTrainer.on(preprocessor, sample, seed, with_field=False), features, sample)

    @property
    def _batch(self) -> PatchBatch:
        return self.trainer.batch

    @cached_property
    def _spaces(self) -> list[list[Sites]]:
        """The coordinates in which materials are sought.

        All the features; their bearing from the mean, in which a material far from the others is
        not split for varying more; and colour alone, since along the edges of plain colours the
        energy would make a material of its own.
        """
        raw = [patch.features.values for patch in self.sample.patches]
        smooth = _native.blur([self.features.toward_isotropy(x, _ANISOTROPY) for x in raw], 1)
        points = self._batch.join(smooth)
        points -= np.nanmean(points[self._chosen], axis=0)
        points = points @ against_steps(smooth, _LENIENCY).astype(np.float32)
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        return [
            self._batch.split(points),
            self._batch.split(points / np.where(lengths > 0, lengths, 1)),
            [part[..., : self.features.n_colours].copy() for part in raw],
        ]

    def model(self, labels: Labels, family: str = "auto", components: int = 1) -> TreeParameters:
        """The parameters that a labelling implies, without its unused states."""
        used = np.unique(labels[labels >= 0])
        parts = self._batch.split(
            np.where(labels < 0, -1, used.searchsorted(labels)).astype(np.int16)
        )
        centres = np.zeros((len(used), self._batch.values.shape[1]))
        fitted = self.trainer.from_labels(
            "full" if family == "auto" else family, components, centres, parts
        )
        return replace(fitted, prior=replace(fitted.prior, emission_weight=_WEIGHT))

    def _smoothed(self, labels: Labels) -> Labels:
        return self.trainer.label(self.model(labels))

    @cached_property
    def _chosen(self) -> Array:
        """The sites for k-means, at even quantiles of lightness.

        So its starts do not depend on the order of the images, or on how often they are repeated.
        """
        lightness = self._batch.join([p.features.values[..., 0] for p in self.sample.patches])
        present = np.flatnonzero(self._batch.present)
        ranks = np.arange(_POINTS) * len(present) // _POINTS
        return np.asarray(present[lightness[present].argsort(kind="stable")[ranks]])

    def _clustered(self, patches: list[Sites], states: int) -> Labels:
        points = self._batch.join(patches)[self._chosen]
        centres = _native.kmeans_fit(points, states, _STARTS, self.trainer.seed)
        return self._smoothed(self._batch.join(_native.kmeans_assign(patches, centres)))

    def materials(self, states: int) -> Labels:
        """k-means, smoothed by the tree, in the space that suits the images."""
        *by_texture, by_colour = (self._clustered(space, states) for space in self._spaces)
        # By cost, halves of an uneven material would beat two materials that are much alike.
        steadiest = min(by_texture, key=lambda labels: self.drift(labels) + self._borders(labels))
        return min(steadiest, by_colour, key=self.cost)

    def regions(self, states: int) -> Labels:
        """Each image's own regions, with those that look alike under one label."""
        parts, looks = scene_regions(self.sample, self.features, states)
        regions = np.where(self._batch.present, self._batch.join(parts), -1)
        # Every region counts at least once, and large ones by their size.
        points = np.concatenate([looks, looks[thinned(regions[regions >= 0], _POINTS)]])
        centres = _native.kmeans_fit(points, states, _STARTS, self.trainer.seed)
        (groups,) = _native.kmeans_assign([looks[None, None]], centres)
        return np.where(regions < 0, -1, groups.ravel()[regions]).astype(np.int16)

    def _entropy(self, covariance: Floats) -> float:
        return float(np.linalg.slogdet(covariance + np.diag(self.trainer.floor))[1] / 2)

    def _within(self, labels: Array) -> Floats:
        values = self._batch.values
        return scatter(values - label_means(values, labels)[labels])

    def _borders(self, labels: Labels) -> float:
        changes = sum((labels[a] != labels[b]).mean() for a, b in self._batch.neighbours)
        return _BOUNDARY * float(changes)

    def cost(self, labels: Labels) -> float:
        """Roughly the nats per site that describe the labels and what they leave unexplained."""
        return self._entropy(self._within(labels)) + self._borders(labels)

    def drift(self, labels: Labels) -> float:
        """How much more a state's features vary over an image than between nearby sites."""
        sizes = [math.prod(shape) for shape in self._batch.shapes]
        in_image = np.repeat(self.sample.owners, sizes) * (int(labels.max()) + 1) + labels
        near = step_covariance(self._batch.patches, _APART, self._batch.split(labels))
        return self._entropy(self._within(np.where(labels < 0, -1, in_image))) - self._entropy(near)

    def overlap(self, labels: Labels) -> float:
        """The share of variance left within states, along the directions that part them.

        That is one less the mean squared canonical correlation, from Pillai's trace.
        """
        total = self._within(np.minimum(labels, 0))
        between = total - self._within(labels)
        trace = np.trace(np.linalg.solve(total + np.diag(self.trainer.floor), between))
        return float(1 - trace / min(int(labels.max()), len(total)))

    def count(self) -> int:
        """The number of materials, past which more explain little."""
        costs = []
        for states in range(1, _MAX_STATES + 1):
            penalty = _PRICE * states * (states + 1) / 2
            costs.append(self.cost(self.materials(states)) + penalty)
            if states - 1 - np.argmin(costs) >= 2:
                break
        return int(np.argmin(costs)) + 1

    def best(self, states: int) -> Labels:
        """Materials, unless they both change from place to place and shade into each other."""
        materials = self.materials(states)
        if materials.max() == 0 or self.drift(materials) * self.overlap(materials) < _MAX_DOUBT:
            return materials
        return self.regions(states)


def first_labels(
    preprocessor: Preprocessor, sample: Sample, states: int, seed: int
) -> list[Labels]:
    """For each patch, labels from which another model can start."""
    clustering = _TextureClustering.of(preprocessor, sample, seed)
    return clustering.trainer.batch.split(clustering.best(states))


def train_on_texture(
    options: TreeOptions, preprocessor: Preprocessor, sample: Sample
) -> FitResult[TreeParameters]:
    clustering = _TextureClustering.of(preprocessor, sample, options.seed)
    trainer = clustering.trainer
    labels = clustering.best(options.states or clustering.count())
    parameters = clustering.model(labels, options.family, options.components)
    if options.viterbi:
        result = trainer.run_viterbi(parameters, options.max_iter, options.tol)
    else:
        result = FitResult(parameters, history=[], converged=True)
    prior = result.parameters.prior
    prior = replace(prior, emission_weight=prior.emission_weight / options.smoothness)
    return replace(result, parameters=replace(result.parameters, prior=prior))

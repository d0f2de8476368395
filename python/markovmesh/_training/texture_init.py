"""Trains a tree HMM on texture features.

Run to convergence, EM cuts a photograph's gradients into bands. So the states are fitted to one of
two first labellings: materials, which may recur anywhere, or the connected regions of a scene.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from .. import _native
from .._base.points import points_of
from .._base.types import Floats, Labels, Sites
from .._features.preprocessor import Preprocessor, Sample
from .._features.texture import TextureFeatures
from .._features.whitening import against_steps, scatter, step_covariance
from .._models.emissions import Gaussians
from .._models.parameters import Parameters
from .._models.tree_prior import TreeParameters, padded
from .loop import FitResult
from .options import TreeOptions
from .patch_batch import PatchBatch
from .tree_em import EmTrainer

#: Pooling makes neighbouring blocks repeat each other's evidence.
_WEIGHT = 0.2
#: How much of a state's covariance is its own; the rest is shared.
_OWN = 0.8
#: Sites this far apart have nearly independent features.
_APART = 4
#: The cost of a labelling, in nats per site, if every pair of neighbours along an axis differed.
_BOUNDARY = 2.0
#: The slow variation that is usual within one material, in nats per site.
_USUAL_DRIFT = 0.95
#: What materials must gain over regions for each nat of drift beyond that.
_DOUBT = 4.0
#: What the energies count for when regions are merged.
_MERGED_ENERGY = 0.12
#: The step in weighted colour that counts as no edge at all.
_LEAST_STEP = 0.3
#: The power of size in the cost that evens regions out, and how strong their edges must stay.
_EVEN, _AS_STRONG = 1.6, 0.9
#: For "auto", state number n must save `_PRICE + n * _RISE` nats per site.
_PRICE, _RISE = 0.1, 0.04
_MAX_STATES = 12


@dataclass(frozen=True)
class _TextureClustering:
    """Labels are flat, in the order of the trainer's batch."""

    trainer: EmTrainer
    features: TextureFeatures
    raw: list[Sites]  #: the patches' features before scaling

    @classmethod
    def of(cls, preprocessor: Preprocessor, sample: Sample, seed: int) -> Self:
        features = preprocessor.features
        assert isinstance(features, TextureFeatures)
        trainer = EmTrainer.on(preprocessor, sample, seed, with_field=False)
        return cls(trainer, features, [patch.features.values for patch in sample.patches])

    @property
    def _batch(self) -> PatchBatch:
        return self.trainer.batch

    @cached_property
    def _smooth(self) -> list[Sites]:
        smooth = _native.blur(self._batch.patches, 2)
        whiten = against_steps(smooth, _APART, leniency=0.15).astype(np.float32)
        return [part @ whiten for part in smooth]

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
        emissions, prior = fitted.emissions, fitted.prior
        if family == "auto" and isinstance(emissions, Gaussians):
            shared = emissions.shared(prior.shares).covariances
            emissions = replace(
                emissions, covariances=shared + _OWN * (emissions.covariances - shared)
            )
        return Parameters(emissions, replace(prior, emission_weight=_WEIGHT))

    def relabelled(self, labels: Labels) -> Labels:
        return self.trainer.label(self.model(labels))

    def _clustered(self, patches: list[Sites], states: int) -> Labels:
        points = points_of(patches, 4096)
        centres = _native.kmeans_fit(points, states, 4, self.trainer.seed)
        return self.relabelled(self._batch.join(_native.kmeans_assign(patches, centres)))

    def materials(self, states: int) -> Labels:
        """k-means, then two rounds of estimation and inference.

        Where colours are plain, the energy along their edges would make a material of its own,
        so clusters of colour alone compete with those of all the features.
        """
        colours = [part[..., : self.features.n_colours].copy() for part in self.raw]
        candidates = [self._clustered(patches, states) for patches in (self._smooth, colours)]
        return self.relabelled(min(candidates, key=self.cost))

    def regions(self, states: int) -> Labels:
        """Adjacent blocks of the one patch, merged unless an edge parts them."""
        colours, energies = (
            part.copy() for part in np.split(self.raw[0], [self.features.n_colours], -1)
        )
        values = np.concatenate([colours, _MERGED_ENERGY * energies], axis=-1)
        values = values @ against_steps([values], 2, leniency=1.0).astype(np.float32)
        # Steps in blurred colour find soft edges, and steps in energy find those of texture.
        guides = [colours, *_native.blur([colours], 1), energies]
        sharp, soft, textural = _native.edge_steps(guides, volume=self.features.is_volume)
        strengths = 0.5 * sharp + soft + 0.3 * textural + _LEAST_STEP
        if (known := strengths[~np.isnan(strengths)]).size:
            strengths /= known.mean()
        plain, even = (
            _native.merge_regions(values, strengths, states, power) for power in (1, _EVEN)
        )
        # Even sizes spend the states better, unless they take boundaries where there is no edge.
        is_on_edges = _edge_strength(even, strengths) > _AS_STRONG * _edge_strength(
            plain, strengths
        )
        return (even if is_on_edges else plain).ravel()

    def _entropy(self, covariance: Floats) -> float:
        return float(np.linalg.slogdet(covariance + np.diag(self.trainer.floor))[1] / 2)

    def _spread(self, labels: Labels) -> float:
        model = self.model(labels)
        means = np.zeros((labels.max() + 1, self._batch.values.shape[1]))
        means[np.unique(labels[labels >= 0])] = model.emissions.means
        return self._entropy(scatter(self._batch.values - means[labels]))

    def cost(self, labels: Labels) -> float:
        """Roughly the nats per site that describe the labels and what they leave unexplained."""
        changes = sum((labels[a] != labels[b]).mean() for a, b in self._batch.neighbours)
        return self._spread(labels) + _BOUNDARY * float(changes)

    def drift(self, labels: Labels) -> float:
        """How much more the features vary over a whole state than between nearby sites of it."""
        near = step_covariance(self._batch.patches, _APART, self._batch.split(labels))
        return self._spread(labels) - self._entropy(near)

    def count(self) -> int:
        """The number of materials, past which more explain little."""
        costs = []
        for states in range(1, _MAX_STATES + 1):
            penalty = states * (_PRICE + _RISE * (states + 1) / 2)
            costs.append(self.cost(self.materials(states)) + penalty)
            if states - 1 - np.argmin(costs) >= 2:
                break
        return int(np.argmin(costs)) + 1

    def best(self, states: int) -> Labels:
        """Materials always fit better, but must do so by more the more their features drift."""
        materials = self.materials(states)
        if len(self.raw) > 1 or states == 1 or materials.max() == 0:
            return materials
        regions = self.regions(states)
        gain = self.cost(self.relabelled(regions)) - self.cost(materials)
        return (
            materials if gain > _DOUBT * max(self.drift(materials) - _USUAL_DRIFT, 0) else regions
        )


def _edge_strength(labels: Labels, strengths: Sites) -> float:
    """The mean strength of the edges that lie between different labels."""
    total, count = 0.0, 0
    for axis in range(-strengths.shape[-1], 0):
        lines, edges = labels.swapaxes(0, axis), strengths[..., axis].swapaxes(0, axis)
        between = edges[1:][(lines[1:] != lines[:-1]) & ~np.isnan(edges[1:])]
        total, count = total + float(between.sum()), count + between.size
    return total / max(count, 1)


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
        result = FitResult(parameters, [trainer.step(parameters)[1]], True)
    prior = result.parameters.prior
    prior = replace(prior, emission_weight=prior.emission_weight / options.smoothness)
    parameters = replace(result.parameters, prior=prior)
    return replace(result, parameters=padded(parameters, options.states))

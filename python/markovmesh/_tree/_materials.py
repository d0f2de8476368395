"""Trains a tree HMM on texture features.

Run to convergence, EM cuts a photograph's gradients into bands. So the states are fitted to one of
two first labellings: materials, which may recur anywhere, or the connected regions of a scene.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from .. import _native, _whitening
from .._emissions import Gaussians
from .._encoder import Encoder, Sample
from .._points import points_of
from .._texture import TextureFeatures
from .._training import Outcome, Parameters
from .._types import Floats, Labels, Sites
from ._em import Learner, TreeParameters
from ._recipe import Recipe, padded
from ._sheet import Sheet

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
_MOST_STATES = 12


@dataclass(frozen=True)
class _Labeller:
    """Labels are flat, in the order of the learner's sheet."""

    learner: Learner
    features: TextureFeatures
    raw: list[Sites]  #: the patches' features before scaling

    @classmethod
    def of(cls, encoder: Encoder, sample: Sample, seed: int) -> Self:
        features = encoder.features
        assert isinstance(features, TextureFeatures)
        learner = Learner(
            Sheet(sample.sites, features.is_volume), encoder.scaling.floor, None, seed
        )
        return cls(learner, features, [patch.features.values for patch in sample.patches])

    @property
    def _sheet(self) -> Sheet:
        return self.learner.sheet

    @cached_property
    def _smooth(self) -> list[Sites]:
        smooth = _native.blur(self._sheet.patches, 2)
        whiten = _whitening.against_steps(smooth, _APART, leniency=0.15).astype(np.float32)
        return [part @ whiten for part in smooth]

    def model(self, labels: Labels, family: str = "auto", components: int = 1) -> TreeParameters:
        """The parameters that a labelling implies, without its unused states."""
        used = np.unique(labels[labels >= 0])
        parts = self._sheet.split(
            np.where(labels < 0, -1, used.searchsorted(labels)).astype(np.int16)
        )
        centres = np.zeros((len(used), self._sheet.values.shape[1]))
        fitted = self.learner.from_labels(
            "full" if family == "auto" else family, components, centres, parts
        )
        emissions, transitions = fitted.emissions, fitted.transitions
        if family == "auto" and isinstance(emissions, Gaussians):
            shared = emissions.shared(transitions.shares).covariances
            emissions = replace(
                emissions, covariances=shared + _OWN * (emissions.covariances - shared)
            )
        return Parameters(emissions, replace(transitions, weight=_WEIGHT))

    def relabelled(self, labels: Labels) -> Labels:
        return self.learner.label(self.model(labels))

    def _clustered(self, patches: list[Sites], states: int) -> Labels:
        points = points_of(patches, 4096)
        centres = _native.kmeans_fit(points, states, 4, self.learner.seed)
        return self.relabelled(self._sheet.join(_native.kmeans_assign(patches, centres)))

    def materials(self, states: int) -> Labels:
        """k-means, then two rounds of estimation and inference.

        Where colours are plain, the energy along their edges would make a material of its own,
        so clusters of colour alone compete with those of all the features.
        """
        colours = [part[..., : self.features.n_colours].copy() for part in self.raw]
        rivals = [self._clustered(patches, states) for patches in (self._smooth, colours)]
        return self.relabelled(min(rivals, key=self.cost))

    def regions(self, states: int) -> Labels:
        """Adjacent blocks of the one patch, merged unless an edge parts them."""
        colours, energies = (
            part.copy() for part in np.split(self.raw[0], [self.features.n_colours], -1)
        )
        values = np.concatenate([colours, _MERGED_ENERGY * energies], axis=-1)
        values = values @ _whitening.against_steps([values], 2, leniency=1.0).astype(np.float32)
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
        return float(np.linalg.slogdet(covariance + np.diag(self.learner.floor))[1] / 2)

    def _spread(self, labels: Labels) -> float:
        model = self.model(labels)
        means = np.zeros((labels.max() + 1, self._sheet.values.shape[1]))
        means[np.unique(labels[labels >= 0])] = model.emissions.means
        return self._entropy(_whitening.scatter(self._sheet.values - means[labels]))

    def cost(self, labels: Labels) -> float:
        """Roughly the nats per site that describe the labels and what they leave unexplained."""
        changes = sum((labels[a] != labels[b]).mean() for a, b in self._sheet.neighbours)
        return self._spread(labels) + _BOUNDARY * float(changes)

    def drift(self, labels: Labels) -> float:
        """How much more the features vary over a whole state than between nearby sites of it."""
        near = _whitening.step_covariance(self._sheet.patches, _APART, self._sheet.split(labels))
        return self._spread(labels) - self._entropy(near)

    def count(self) -> int:
        """The number of materials, past which more explain little."""
        costs = []
        for states in range(1, _MOST_STATES + 1):
            price = states * (_PRICE + _RISE * (states + 1) / 2)
            costs.append(self.cost(self.materials(states)) + price)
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


def first_labels(encoder: Encoder, sample: Sample, states: int, seed: int) -> list[Labels]:
    """For each patch, labels from which another model can start."""
    labeller = _Labeller.of(encoder, sample, seed)
    return labeller.learner.sheet.split(labeller.best(states))


def train_on_texture(recipe: Recipe, encoder: Encoder, sample: Sample) -> Outcome[TreeParameters]:
    labeller = _Labeller.of(encoder, sample, recipe.seed)
    learner = labeller.learner
    labels = labeller.best(recipe.states or labeller.count())
    parameters = labeller.model(labels, recipe.family, recipe.components)
    if recipe.viterbi:
        outcome = learner.run_viterbi(parameters, recipe.max_iter, recipe.tol)
    else:
        outcome = Outcome(parameters, [learner.step(parameters)[1]], True)
    transitions = outcome.parameters.transitions
    transitions = replace(transitions, weight=transitions.weight / recipe.smoothness)
    parameters = replace(outcome.parameters, transitions=transitions)
    return replace(outcome, parameters=padded(parameters, recipe.states))

"""Suits a trained tree HMM to the noise: the emission weight, the heavy tail and the last step."""

from dataclasses import replace
from functools import partial

import numpy as np

from .. import _native
from .._emissions import Gaussians
from .._starts import calmed
from .._training import Parameters
from .._types import Labels, Sites
from . import _rehearsal
from ._em import Learner, TreeParameters
from ._noise import Noise, edge_blur
from ._sheet import Sheet

#: The model adapts to no more smoothness than this, or its states would melt into one.
_MOST_ADAPTED = 4.0
#: A step this many times the usual one is as likely an edge as not.
_EDGE = 3.0
#: About the most nats that one site can say against a state.
_TAIL, _TAIL_PER_CHANNEL = 4.0, 2.0
#: Imperfect labels give this much blur even where edges are sharp.
_SHARP = 0.12


def without_hot_pixels(parameters: TreeParameters, images: list[Sites]) -> list[Sites]:
    """A lone step that is wider than all of a settled model's states is a fault of the sensor."""
    emissions = parameters.emissions
    if not isinstance(emissions, Gaussians) or emissions.outlier_level is None:
        return images
    limits = np.ptp(emissions.means, axis=0) + 3 * emissions.deviations.max(axis=(0, 1))
    return calmed(images, limits)


def settled(learner: Learner, parameters: TreeParameters, smoothness: float) -> TreeParameters:
    """Choose the emission weight, adapt the model to it, and fit the last step."""
    sheet = learner.sheet
    parameters, noise = _adapted(learner, parameters, smoothness)
    emissions, transitions = parameters.emissions, parameters.transitions
    if isinstance(emissions, Gaussians):
        # Heavy tails come only now, since EM has no use for them. Dividing by the weight keeps the
        # most that one site can say for its state.
        level = -(_TAIL + _TAIL_PER_CHANNEL * emissions.means.shape[1]) / min(noise.weight, 1)
        emissions = replace(emissions, outlier_level=level)
    if noise.is_mottled:
        # Correlated noise changes little from site to site, so a large step is likely an edge.
        contrast = _EDGE * smoothness * _usual_step(sheet) + 1e-6
        transitions = replace(transitions, contrast=contrast)
    values = sheet.join(learner.patches(parameters))
    stage = _rehearsal.Stage(
        values, noise, partial(_standardised, learner, parameters), learner.seed
    )
    forest = transitions.forest(4, learner.seed)
    cuts_of = partial(transitions.cuts, is_volume=sheet.is_volume)
    context = _rehearsal.rehearse(forest, emissions.native, sheet, stage, cuts_of)
    # A weight above 1 lets sites on blurred edges follow their own value.
    return Parameters(emissions, replace(transitions, weight=noise.weight, context=context))


def _adapted(
    learner: Learner, parameters: TreeParameters, smoothness: float
) -> tuple[TreeParameters, Noise]:
    """The model after a little EM with weighted emissions, and what its residuals show."""

    def weighted(weight: float) -> TreeParameters:
        return replace(parameters, transitions=replace(parameters.transitions, weight=weight))

    def evened() -> TreeParameters:
        return replace(parameters, transitions=parameters.transitions.evened(0.7))

    for _ in range(3):
        labels = learner.label(parameters, 2)
        scores, deviations = _standardised(learner, parameters, labels)
        noise = Noise.measure(learner.sheet, scores, labels, min(smoothness, _MOST_ADAPTED))
        if noise.is_as_modelled:
            break
        # Run to convergence, weighted EM would blur states that are near each other into one.
        parameters = learner.run(weighted(min(noise.weight, 1)), 2, 0).parameters
        parameters = parameters if noise.is_white else evened()
    noise, residuals = replace(noise, smoothness=smoothness), scores * deviations
    if (
        noise.is_white
        and edge_blur(learner.sheet, learner.sheet.values - residuals, residuals)[0] > _SHARP
    ):
        parameters, noise = evened(), replace(noise, is_sharp=False)
    return weighted(noise.weight) if smoothness > _MOST_ADAPTED else parameters, noise


def _standardised(
    learner: Learner, parameters: TreeParameters, labels: Labels
) -> tuple[Sites, Sites]:
    """The residuals in deviations of their states, and those deviations."""
    variances = np.diagonal(parameters.emissions.spreads, 0, 1, 2)
    deviations = np.sqrt(variances).astype(np.float32).take(labels, axis=0)
    return learner.residuals(parameters, labels) / deviations, deviations


def _usual_step(sheet: Sheet) -> float:
    steps = sheet.join(_native.edge_steps(sheet.patches, volume=sheet.is_volume))
    known = steps[~np.isnan(steps)]
    return float(known.mean(dtype=np.float64)) if known.size else 0.0

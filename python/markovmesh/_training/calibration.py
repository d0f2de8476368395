"""Suits a likeliest model to its noise: the emission weight, the edge model and the CRF."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._base.types import Labels, Sites
from .._models.emissions import Gaussians
from .._models.parameters import Parameters
from .._models.tree_prior import EdgeModel, TreeParameters, margin_for, neighbour_steps
from .crf_bootstrap import BootstrapSampler, fit_crf
from .noise import Noise, edge_blur
from .tree_em import EmTrainer

#: The model adapts to no more smoothness than this, or its states would melt into one.
_MAX_ADAPTED = 4.0
#: A step this many times the usual one is as likely an edge as not.
_EDGE = 3.0
#: Further behind than the trees can tell from no evidence at all.
_NO_TAIL = -1000.0
#: Imperfect labels give this much blur even where edges are sharp.
_SHARP = 0.12


def calibrate(trainer: EmTrainer, parameters: TreeParameters, smoothness: float) -> TreeParameters:
    """Choose the emission weight, adapt the model to it, and fit the CRF."""
    batch = trainer.batch
    parameters, noise = _adapted(trainer, parameters, smoothness)
    emissions, prior = parameters.emissions, parameters.prior
    if isinstance(emissions, Gaussians):
        # The noise is as modelled, so only hot pixels need the tails that this switches on.
        emissions = replace(emissions, outlier_level=_NO_TAIL)
    if noise.is_correlated:
        # Correlated noise changes little from site to site, so a large step is likely an edge.
        steps = neighbour_steps(batch.patches, batch.is_volume)
        usual = float(steps.mean(dtype=np.float64)) if steps.size else 0.0
        prior = replace(prior, edges=EdgeModel(_EDGE * smoothness * usual + 1e-6, batch.is_volume))
    values = batch.join(trainer.patches(parameters))
    sampler = BootstrapSampler(
        values, noise, partial(_standardised, trainer, parameters), trainer.seed
    )
    prior = fit_crf(prior, emissions, batch, sampler)
    prior = replace(prior, margin=margin_for(smoothness))
    # A weight above 1 lets sites on blurred edges follow their own value.
    return Parameters(emissions, replace(prior, emission_weight=noise.weight))


def _adapted(
    trainer: EmTrainer, parameters: TreeParameters, smoothness: float
) -> tuple[TreeParameters, Noise]:
    """The model after a little EM with weighted emissions, and what its residuals show."""

    def weighted(weight: float) -> TreeParameters:
        return replace(parameters, prior=replace(parameters.prior, emission_weight=weight))

    for _ in range(3):
        labels = trainer.label(parameters, 2)
        scores, deviations = _standardised(trainer, parameters, labels)
        noise = Noise.measure(trainer.batch, scores, labels, min(smoothness, _MAX_ADAPTED))
        if noise.is_as_modelled:
            break
        # Run to convergence, weighted EM would blur states that are near each other into one.
        parameters = trainer.run(weighted(min(noise.weight, 1)), 2, 0).parameters
    noise, residuals = replace(noise, smoothness=smoothness), scores * deviations
    if (
        noise.is_white
        and edge_blur(trainer.batch, trainer.batch.values - residuals, residuals)[0] > _SHARP
    ):
        noise = replace(noise, is_sharp=False)
    return weighted(noise.weight) if smoothness > _MAX_ADAPTED else parameters, noise


def _standardised(
    trainer: EmTrainer, parameters: TreeParameters, labels: Labels
) -> tuple[Sites, Sites]:
    """The residuals in deviations of their states, and those deviations."""
    variances = np.diagonal(parameters.emissions.state_covariances, 0, 1, 2)
    deviations = np.sqrt(variances).astype(np.float32).take(labels, axis=0)
    return trainer.residuals(parameters, labels) / deviations, deviations

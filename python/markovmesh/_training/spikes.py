"""Lone extreme values: faults of the sensor, unless they are all that a state could stand for."""

from dataclasses import replace

import numpy as np

from .._base.points import or_zero
from .._features.preprocessor import Preprocessor, Sample
from .._models.tree_prior import TreeParameters
from .likelihood import STATE_COST, Candidate, LikelihoodSearch
from .loop import FitResult
from .starts import SPIKE
from .tree_em import EmTrainer


def with_spike_state(
    search: LikelihoodSearch, found: Candidate, preprocessor: Preprocessor, sample: Sample
) -> FitResult[TreeParameters] | None:
    """A model that gives the sample's spikes a state, if the rest of it can do with one fewer.

    The search has not seen the spikes. Single-pixel spots and hairline cracks are such.
    """
    calm, states = search.trainer, len(found.parameters.prior.shares)
    trainer = EmTrainer.on(preprocessor, sample, calm.seed, with_field=False)
    changes = np.abs(or_zero(trainer.batch.values - calm.batch.values)).max(axis=1)
    is_spike = changes > SPIKE * found.gaussians.deviations.max()
    wanted = search.options.states or max(states, 2)
    if wanted == 1 or not is_spike.any() or search.options.shading:
        return None
    fewer = found if states < wanted else search.flat(wanted - 1)
    if fewer.gaussians.bias_field or found.score - fewer.score > STATE_COST:
        return None
    # Unasked, they get a state only if they are most of what the image shows.
    if not search.options.states and np.square(changes).sum() < np.nansum(
        np.square(calm.batch.values)
    ):
        return None
    labels = np.where(is_spike, np.int16(len(fewer.gaussians.means)), calm.label(fewer.parameters))
    centres = np.vstack([fewer.gaussians.means, np.nanmean(trainer.batch.values[is_spike], axis=0)])
    start = trainer.from_labels("full", 1, centres, trainer.batch.split(labels))
    result = trainer.run(start, search.options.max_iter, search.options.tol)
    prior = replace(result.parameters.prior, emission_weight=1 / search.options.smoothness)
    return replace(result, parameters=replace(result.parameters, prior=prior))

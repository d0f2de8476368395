"""Suits a trained tree HMM to the noise: the emission weight, the heavy tail and the last step."""

from dataclasses import replace

import numpy as np

from . import _rehearsal, _starts
from ._emissions import Gaussians
from ._noise import Noise
from ._tree_em import Learner, TreeParameters
from ._types import Labels, Sites

#: The model adapts to no more smoothness than this, or its states would melt into one.
_MOST_ADAPTED = 4.0


def settled(learner: Learner, parameters: TreeParameters, smoothness: float) -> TreeParameters:
    """Choose the emission weight, adapt the model to it, and fit the last step."""
    sheet = learner.sheet

    def standardised(labels: Labels) -> tuple[Sites, Sites]:
        variances = np.diagonal(parameters.emissions.spreads, 0, 1, 2)
        deviations = np.sqrt(variances).astype(np.float32).take(labels, axis=0)
        return learner.residuals(parameters, labels) / deviations, deviations

    for _ in range(3):
        labels = learner.label(parameters, 2)
        noise = Noise.measure(
            sheet, standardised(labels)[0], labels, min(smoothness, _MOST_ADAPTED)
        )
        if noise.is_as_modelled:
            break
        parameters = replace(
            parameters, transitions=replace(parameters.transitions, weight=min(noise.weight, 1))
        )
        # Run to convergence, weighted EM would blur states that are near each other into one.
        parameters = learner.run(parameters, 2, 0).parameters
        if not noise.is_white:
            parameters = replace(parameters, transitions=parameters.transitions.evened(0.7))

    if smoothness > _MOST_ADAPTED:
        noise = replace(noise, smoothness=smoothness)
        parameters = replace(
            parameters, transitions=replace(parameters.transitions, weight=noise.weight)
        )
    if isinstance(emissions := parameters.emissions, Gaussians):
        # The heavy tail comes only now: in the search it would let a small, distinct region pass
        # as outliers. Dividing by the weight keeps the most that one site can say for its state.
        level = _starts.outlier_level(emissions.means.shape[1]) / min(noise.weight, 1)
        parameters = replace(parameters, emissions=replace(emissions, outlier_level=level))
    stage = _rehearsal.Stage(
        sheet.join(learner.patches(parameters)), noise, standardised, learner.seed
    )
    forest = parameters.transitions.forest(4, learner.seed)
    context = _rehearsal.rehearse(forest, parameters.emissions.native, sheet, stage)
    # A weight above 1 is for sites on blurred edges, which the rehearsal does not have.
    transitions = replace(parameters.transitions, weight=noise.weight, context=context)
    return replace(parameters, transitions=transitions)

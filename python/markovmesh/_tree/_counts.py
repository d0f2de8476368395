"""Images with only a few levels, such as booleans and photon counts.

A Gaussian can shrink onto one level, and then labels each site by its own value, noise and all.
A table of each level's chance gains nothing that way, so it is tried as a rival.
"""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from .._emissions import Histograms
from .._points import thinned
from .._training import Outcome, Parameters
from .._types import Floats, Labels, Sites
from . import _rehearsal
from ._em import Learner, TreeParameters, shaded
from ._noise import Noise

_MOST_LEVELS = 32
#: A state narrower than this many steps is too coarsely sampled for a Gaussian.
_NARROW = 0.8
#: The gain in log-likelihood per site for which a site's own value is overruled.
_MARGIN = 0.01


class _Levels(Histograms):
    """Histograms that are not smoothed, since that would favour narrow states."""

    def updated(self, moments: Floats, floor: Floats) -> Self:
        # A level that a state has not met is unlikely, the more so the further it is.
        places, counts = np.arange(moments.shape[-1]), moments + 1e-9
        means = (counts * places).sum(-1, keepdims=True) / counts.sum(-1, keepdims=True)
        counts = counts + 0.01 / (1 + (places - means) ** 2)
        return replace(self, shares=counts / counts.sum(axis=-1, keepdims=True))


def coarse_steps(points: Sites) -> Floats | None:
    """(channels,): the least step between levels, if every channel has only a few."""
    steps = []
    for values in thinned(points, 4096).T:
        levels = np.unique(values[~np.isnan(values)])
        if len(levels) > _MOST_LEVELS:
            return None
        steps.append(np.diff(levels).min() if len(levels) > 1 else 1.0)
    return np.array(steps, np.float64)


def _from_labels(learner: Learner, labels: list[Labels], states: int) -> TreeParameters:
    patches = learner.sheet.patches
    flat = _Levels.flat(states, patches)
    emissions = flat.updated(flat.native.moments(patches, labels), learner.floor)
    return Parameters(emissions, learner.transitions_of(labels, states))


def denoising(
    learner: Learner, found: TreeParameters, steps: Floats, max_iter: int, tol: float
) -> Outcome[TreeParameters] | None:
    """A model of the levels' chances, if `found` has shrunk onto levels that are plainly noisy."""
    sheet, states = learner.sheet, len(found.transitions.shares)
    deviations = np.sqrt(np.diagonal(found.emissions.spreads, 0, 1, 2))
    if states > 1 and (deviations > _NARROW * steps).all():
        return None
    literal = _from_labels(learner, sheet.split(learner.label(found, 1)), states)
    bins, bar = literal.emissions, learner.score(literal, 1)
    assert isinstance(bins, Histograms)
    if shaded(found) and (deviations > _NARROW * steps / 2).all():
        # Histograms have no shading, so its gain counts too; a level's mass lies in one bin.
        per_step = steps * bins.shares.shape[-1] / (bins.high - bins.low)
        bar = max(bar, learner.score(found, 1) + float(np.log(per_step).sum()))
    bar += _MARGIN + 10 * states / sheet.size
    centres, labels = learner.starts.regional(max(states, 2))
    outcome = learner.run(_from_labels(learner, labels, len(centres)), max_iter, tol, bar=bar)
    rival = outcome.parameters
    if learner.score(rival, 1) <= bar:
        return None
    assert isinstance(rival.emissions, Histograms)
    emissions = Histograms(rival.emissions.shares, rival.emissions.low, rival.emissions.high)
    return replace(outcome, parameters=Parameters(emissions, rival.transitions))


def settled(learner: Learner, parameters: TreeParameters, smoothness: float) -> TreeParameters:
    """Fit the last step on shuffled sites, as no value between the levels can occur."""
    sheet = learner.sheet
    transitions = replace(parameters.transitions, weight=1 / smoothness)
    standardised = partial(_rehearsal.within_labels, sheet.values)
    stage = _rehearsal.Stage(sheet.values, Noise(0, 1, 1), standardised, learner.seed)
    forest = transitions.forest(4, learner.seed)
    context = _rehearsal.rehearse(forest, parameters.emissions.native, sheet, stage)
    return replace(parameters, transitions=replace(transitions, context=context))

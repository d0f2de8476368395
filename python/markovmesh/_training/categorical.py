"""Images with only a few levels, such as booleans and photon counts.

A Gaussian can shrink onto one level, and then labels each site by its own value, noise and all.
A table of each level's chance gains nothing that way, so it is tried as a candidate.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from .._base.points import thinned
from .._base.types import Floats, Labels, Sites
from .._models.emissions import Histograms
from .._models.parameters import Parameters
from .._models.tree_prior import TreeParameters
from .crf_bootstrap import BootstrapSampler, fit_crf, within_labels
from .loop import FitResult
from .noise import Noise
from .tree_em import EmTrainer

_MAX_LEVELS = 32
#: A state narrower than this many steps is too coarsely sampled for a Gaussian.
_NARROW = 0.8
#: The gain in log-likelihood per site for which a site's own value is overruled.
_MARGIN = 0.01


class _Categorical(Histograms):
    """Histograms that are not smoothed, since that would favour narrow states."""

    smoothed = False


def coarse_steps(points: Sites) -> Floats | None:
    """(channels,): the least step between levels, if every channel has only a few."""
    steps = []
    for values in thinned(points, 4096).T:
        levels = np.unique(values[~np.isnan(values)])
        if len(levels) > _MAX_LEVELS:
            return None
        steps.append(np.diff(levels).min() if len(levels) > 1 else 1.0)
    return np.array(steps, np.float64)


def _from_labels(trainer: EmTrainer, labels: list[Labels], states: int) -> TreeParameters:
    patches = trainer.batch.patches
    flat = _Categorical.flat(states, patches)
    emissions = flat.updated(flat.native.moments(patches, labels), trainer.floor)
    return Parameters(emissions, trainer.transitions_of(labels, states))


def fit_categorical(
    trainer: EmTrainer, found: TreeParameters, steps: Floats, max_iter: int, tol: float
) -> FitResult[TreeParameters] | None:
    """Categorical emissions, if `found` has shrunk onto levels that are plainly noisy."""
    batch, states = trainer.batch, len(found.prior.shares)
    deviations = np.sqrt(np.diagonal(found.emissions.state_covariances, 0, 1, 2))
    if states > 1 and (deviations > _NARROW * steps).all():
        return None
    literal = _from_labels(trainer, batch.split(trainer.label(found, 1)), states)
    bins, threshold = literal.emissions, trainer.score(literal, 1)
    assert isinstance(bins, Histograms)
    if found.emissions.bias_field and (deviations > _NARROW * steps / 2).all():
        # Histograms have no bias field, so its gain counts too; a level's mass lies in one bin.
        per_step = steps * bins.bin_probabilities.shape[-1] / (bins.high - bins.low)
        threshold = max(threshold, trainer.score(found, 1) + float(np.log(per_step).sum()))
    threshold += _MARGIN + 10 * states / batch.size
    centres, labels = trainer.starts.regional(max(states, 2))
    result = trainer.run(
        _from_labels(trainer, labels, len(centres)), max_iter, tol, threshold=threshold
    )
    candidate = result.parameters
    if trainer.score(candidate, 1) <= threshold:
        return None
    assert isinstance(candidate.emissions, Histograms)
    emissions = Histograms(
        candidate.emissions.bin_probabilities, candidate.emissions.low, candidate.emissions.high
    )
    return replace(result, parameters=Parameters(emissions, candidate.prior))


def calibrate_categorical(
    trainer: EmTrainer, parameters: TreeParameters, smoothness: float
) -> TreeParameters:
    """Fit the CRF on shuffled sites, as no value between the levels can occur."""
    batch = trainer.batch
    prior = replace(parameters.prior, emission_weight=1 / smoothness)
    standardised = partial(within_labels, batch.values)
    sampler = BootstrapSampler(batch.values, Noise(0, 1, 1), standardised, trainer.seed)
    return replace(parameters, prior=fit_crf(prior, parameters.emissions, batch, sampler))

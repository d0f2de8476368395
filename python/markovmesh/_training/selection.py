"""Decides what judges a model, and how many states it has.

Likelihood is the best judge of a model that could have made the image. If the likeliest model
leaves more than noise, the classes are not what it assumes, and it will have spent its states on
one bright cell, a glow or a stain. Then the edges decide, by `grouping`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._base import progress
from .._base.points import by_channel, quantiles, thinned
from .._base.types import Floats, Sites
from .._features.preprocessor import Preprocessor, Sample
from .categorical import coarse_steps
from .clustering import Clustering, Views
from .grouped_model import field_on
from .grouping import Grouping, best_grouping, group
from .lattice import LatticeSample
from .likelihood import STATE_COST, Candidate, LikelihoodSearch
from .loop import MIN_GAIN
from .noise import (
    effective_sample_fraction,
    mixed_pixel_gain,
    residual_correlation,
    skewness,
)
from .options import TreeOptions
from .starts import without_spikes
from .tree_em import EmTrainer

#: Interpolation and optics correlate noise over fewer sites than this.
_FAR = 4
#: Residuals with less `structure` than this are noise.
_NOISE = 0.04
#: A pilot's, of at least `_MIN_PILOT` sites, are not if they have more than this.
_PLAIN, _MIN_PILOT = 0.1, 5500
#: With more than this, no other covariance or scale would leave only noise, so none is tried.
_HOPELESS = 0.3
#: If the edges give each state this much of the same sites as the likelihood, its model is kept.
_AGREEMENT = 0.85
#: The most states that "auto" considers, and how many it tries past the best so far.
MAX_AUTO_STATES, _PATIENCE = 16, 3
#: More states than nearly any image has classes, yet too few to trace a real texture.
_GENEROUS = 12
#: One state gets a quarter of an autoregression's gain, or correlated noise would get states.
_AUTOREGRESSION, _MAX_CORRELATION = 0.125, 0.8
#: A model's gain falls by this many times its share of boundary, which bands have much of.
_BOUNDARY = 1.3
#: A state that persists less than this, beyond chance, only mends the noise's distribution.
_PERSISTENCE = 0.25
#: The nats that a state costs if the residuals stay wholly correlated.
_CORRELATION_COST = 0.2
#: Residuals whose upper tail is this many times the lower may be even in logarithms.
_SKEW = 1.2


@dataclass(frozen=True)
class Likeliest:
    """What a likelihood search gave, in one scaling."""

    preprocessor: Preprocessor
    search: LikelihoodSearch
    best: Candidate

    @property
    def states(self) -> int:
        return len(self.best.parameters.prior.shares)

    @property
    def score(self) -> float:
        """The log-likelihood per site in the user's units."""
        batch = self.search.trainer.batch
        return self.best.score + self.preprocessor.scaling.log_jacobian(batch.values) / batch.size

    @cached_property
    def residuals(self) -> Sites:
        trainer, parameters = self.search.trainer, self.best.parameters
        return trainer.residuals(parameters, trainer.label(parameters, 2))

    @cached_property
    def correlation(self) -> float:
        """Of the residuals, between neighbours."""
        return residual_correlation(self.search.trainer.batch, self.residuals)

    @cached_property
    def structure(self) -> float:
        """How far the residuals are from noise.

        Noise has no covariance at a distance. Nor is it both correlated and skewed, as strokes are
        that are too thin to show at that distance.
        """
        batch, near = self.search.trainer.batch, self.correlation
        chance = 2 / math.sqrt(batch.size * effective_sample_fraction(near))
        far = residual_correlation(batch, self.residuals, _FAR) - chance
        return max(far / (1.001 - near), (near * skewness(self.residuals[batch.present])) ** 2)

    @property
    def leaves_noise(self) -> bool:
        return self.states == 1 or self.structure < _NOISE


def find_likeliest(options: TreeOptions, preprocessor: Preprocessor, sample: Sample) -> Likeliest:
    """The likeliest model of the sample without its spikes, in its own units or in logarithms."""
    found = _in_scaling(options, preprocessor, sample)
    if (
        not options.is_free
        or found.structure > _HOPELESS
        or coarse_steps(sample.points) is not None
    ):
        return found
    if not _is_skewed(found.residuals[found.search.trainer.batch.present]):
        return found
    # Noise that grows with the signal, as speckle does, is even in logarithms.
    scaling = preprocessor.scaling.logarithmic(sample.points)
    logs = _in_scaling(options, *preprocessor.rescaled(scaling, sample))
    return logs if logs.structure < _NOISE and logs.score > found.score - MIN_GAIN else found


def find_in_pilot(
    options: TreeOptions, preprocessor: Preprocessor, sample: Sample
) -> Likeliest | None:
    """The likeliest model of a fifth of the sample, if even that shows plain structure.

    Most real images do, and are spared the search on all of it.
    """
    if len(sample.points) < 5 * _MIN_PILOT or len((pilot := sample.pilot()).points) < _MIN_PILOT:
        return None
    search = _search(options, preprocessor, pilot)

    def fit(states: int) -> Likeliest:
        return Likeliest(preprocessor, search, search.quick(states))

    # Many classes in steps pass for a gradient, until there are states enough to leave white noise.
    if not options.states and fit(_GENEROUS).correlation < _NOISE:
        return None
    found = fit(options.states) if options.states else _count_by_likelihood(fit)
    # A chosen number of states has already taken up much of the structure.
    plain = _PLAIN if options.states else _NOISE
    # The field's second start also finds a rare class that the first has missed.
    if found.structure > plain and (
        shaded := search.with_bias_field(found.best, found.correlation)
    ):
        found = Likeliest(preprocessor, search, shaded)
    return found if found.states > 1 and found.structure > plain else None


def _search(options: TreeOptions, preprocessor: Preprocessor, sample: Sample) -> LikelihoodSearch:
    deviations: Floats | float = 1.0
    if preprocessor.scaling.basis is not None:
        # Projected coordinates are not of one size, as channels are.
        low, high = quantiles(by_channel(thinned(sample.points, 2048)), [0.01, 0.99])
        deviations = np.clip((high - low) / 4, 1e-3, 1)
    calm = replace(sample, sites=without_spikes(sample.sites, sample.points, deviations))
    trainer = EmTrainer.on(
        preprocessor, calm, options.seed, with_field=options.shading is not False
    )
    return LikelihoodSearch(trainer, options)


def _in_scaling(options: TreeOptions, preprocessor: Preprocessor, sample: Sample) -> Likeliest:
    search = _search(options, preprocessor, sample)

    def fit(states: int) -> Likeliest:
        found = Likeliest(preprocessor, search, search.pooled(states))
        if options.is_free and found.structure > _HOPELESS:
            return found
        best = search.with_own_covariances(found.best)
        return found if best is found.best else replace(found, best=best)

    return fit(options.states) if options.states else _count_by_likelihood(fit)


def _is_skewed(residuals: Sites) -> bool:
    """Whether they have a longer tail above than below, in every channel."""
    low, middle, high = quantiles(by_channel(residuals[::5]), [0.02, 0.5, 0.98])
    return bool((high - middle > _SKEW * (middle - low)).all())


def _count_by_likelihood(fit: Callable[[int], Likeliest]) -> Likeliest:
    """Likelihood alone keeps adding states that cut blurred edges into bands, or follow noise.

    So a state must gain more than mixed pixels would, and is charged for its boundaries and by
    the correlation that is left.
    """
    found = [fit(1)]
    search, batch = found[0].search, found[0].search.trainer.batch
    criteria = [-_AUTOREGRESSION * math.log(1 - min(found[0].correlation, _MAX_CORRELATION) ** 2)]
    for states in range(2, MAX_AUTO_STATES + 1):
        progress.report("choosing the states", states - 1, MAX_AUTO_STATES)
        last, model = found[-1], fit(states)
        if model.score - last.score < mixed_pixel_gain(batch, last.residuals):
            break
        found.append(model)
        prior, channels = model.best.parameters.prior, batch.values.shape[1]
        correlation = model.correlation
        stays = np.trace(prior.frequencies, 0, 1, 2).mean()
        gain = (model.best.score - found[0].best.score) * (1 - _BOUNDARY * (1 - stays))
        kept = np.diagonal(prior.tables, 0, 1, 2).max(axis=0) - prior.shares
        gain *= (kept >= _PERSISTENCE * (1 - prior.shares)).all()
        penalty = (states - 1) * (STATE_COST + _CORRELATION_COST * max(correlation - _NOISE, 0))
        criteria.append(gain - penalty - search.penalty(states * (2 * states + channels), 0))
        # White residuals leave nothing for more states to find.
        if states - 1 - np.argmax(criteria) >= (1 if correlation < _NOISE else _PATIENCE):
            break
    progress.report("choosing the states", MAX_AUTO_STATES, MAX_AUTO_STATES)
    return found[int(np.argmax(criteria))]


def group_by_edges(
    options: TreeOptions, found: Likeliest, lattices: LatticeSample
) -> Grouping | None:
    """The best grouping under any field that is allowed, or None if the likeliest model will do."""
    views = Views(lattices, options.states or MAX_AUTO_STATES)
    allowed = [] if options.shading else views.flat()
    if options.shading is not False:
        allowed += views.rough()
    emissions, fitter = found.best.gaussians, found.search.trainer.fitter
    shaded = []
    if emissions.bias_field and fitter:
        columns = field_on(lattices, fitter, emissions.bias_field.coefficients)
        shaded.append(views.under(emissions, columns))
    # Features other than pixels have no rough background, though a field may be asked for.
    rivals = views.clustered((allowed or views.flat()) + shaded)
    under_field = rivals.pop() if shaded else None
    best = best_grouping(rivals, options.states) if options.states else _count_by_edges(rivals)
    if best.states != found.states:
        return best
    # The grouping under the likeliest model's own field, or under none.
    if under_field:
        own = group(under_field, best.states)
        # Increments hardly see so smooth a field. The likelihood does, and counts as far as it
        # can be trusted: in full where it leaves only noise.
        gain = (own.log_likelihood() - best.log_likelihood()) * (_NOISE / found.structure) ** 2
        lead = own.score + gain - best.score if allowed else math.inf
    else:
        own, lead = best, -math.inf if best.clustering.view.source else 0.0
    if lead <= (-MIN_GAIN if found.structure < _HOPELESS else 0):
        return best
    overlaps = own.overlaps(emissions)
    if found.structure < _HOPELESS and overlaps.max(axis=1).min() > _AGREEMENT:
        return None
    numbers = overlaps.argmax(axis=1)
    return own.renumbered(numbers) if lead > 0 and len(set(numbers)) == len(numbers) else best


def _count_by_edges(clusterings: list[Clustering]) -> Grouping:
    """Cutting a smooth gradient into `n` bands gains `log n` nats, so classes must gain more."""
    best = best_grouping(clusterings, 2)
    for states in range(3, MAX_AUTO_STATES + 1):
        if states > best.states + _PATIENCE:
            break
        other = best_grouping(clusterings, states)
        if other.score - math.log(other.states) > best.score - math.log(best.states):
            best = other
    return best

"""Trains a tree HMM from a sample: the choice of coordinates, the search, and the final EM."""

from dataclasses import dataclass, replace

import numpy as np

from .. import _native, _starts
from .._encoder import Encoder, Sample
from .._points import thinned
from .._training import Outcome, Parameters
from .._types import Floats, Sites
from . import _counts
from ._em import Learner, TreeParameters
from ._search import Candidate, Search
from ._settling import settled
from ._shading import FieldFitter
from ._sheet import Sheet

#: "auto" takes an image with no more values than this for one that is labelled already.
_FEW_VALUES = 16


@dataclass(frozen=True)
class Recipe:
    states: int | None  #: None chooses the number
    family: str
    components: int
    viterbi: bool
    shading: bool | None  #: None leaves it to the data
    max_iter: int
    tol: float
    smoothness: float
    seed: int


@dataclass(frozen=True)
class _Found:
    """What a search gave, in one scaling."""

    encoder: Encoder
    learner: Learner
    best: Candidate
    correlation: float  #: of the residuals

    @property
    def score(self) -> float:
        """The log-likelihood per site in the user's units."""
        sheet = self.learner.sheet
        return self.best.score + self.encoder.scaling.log_jacobian(sheet.values) / sheet.size


def train_tree(
    recipe: Recipe, encoder: Encoder, sample: Sample
) -> tuple[Encoder, Outcome[TreeParameters]]:
    most = recipe.states or _FEW_VALUES
    encoder, sample = encoder.rescaled(encoder.scaling.reduced(sample.points, most), sample)
    steps, levels = (
        _counts.coarse_steps(sample.points),
        _starts.few_values(sample.points, most),
    )
    if levels is not None and (recipe.states or _starts.are_regions(sample.points)):
        return encoder, _on_levels(recipe, encoder, sample, levels, steps)
    found = _search(recipe, encoder, sample)
    if outcome := _denoised(recipe, found.learner, found.best.parameters, steps):
        return encoder, outcome
    if recipe.family == "auto" and steps is None and not recipe.viterbi:
        found = _or_in_logarithms(recipe, found, sample)
    return found.encoder, _finished(recipe, found)


def _on_levels(
    recipe: Recipe, encoder: Encoder, sample: Sample, levels: Sites, steps: Floats | None
) -> Outcome[TreeParameters]:
    """For an image that has no more distinct values than there are states."""
    sheet = Sheet(sample.sites, encoder.signature.ndim == 3)
    learner = Learner(sheet, encoder.scaling.floor, None, recipe.seed)
    family = "diagonal" if recipe.family == "auto" else recipe.family
    labels = _native.kmeans_assign(sheet.patches, levels)
    start = learner.from_labels(family, recipe.components, levels, labels)
    # Levels that form regions are labels already, unless two are all that was asked for.
    is_binary = len(levels) == 2 and recipe.states in (None, 2)
    may_be_noisy = is_binary or not _starts.are_regions(sample.points)
    if may_be_noisy and (outcome := _denoised(recipe, learner, start, steps)):
        return outcome
    return Outcome(padded(start, recipe.states), learner.run(start, 1, 0).history, True)


def _denoised(
    recipe: Recipe, learner: Learner, found: TreeParameters, steps: Floats | None
) -> Outcome[TreeParameters] | None:
    """A model of the chances of a few levels, if that explains the image better."""
    is_free = recipe.family == "auto" and not (recipe.viterbi or recipe.shading)
    if steps is None or not is_free or recipe.states == 1:
        return None
    rival = _counts.denoising(learner, found, steps, recipe.max_iter, recipe.tol)
    if rival is None:
        return None
    parameters = _counts.settled(learner, rival.parameters, recipe.smoothness)
    return replace(rival, parameters=padded(parameters, recipe.states))


def _search(recipe: Recipe, encoder: Encoder, sample: Sample) -> _Found:
    deviations: Floats | float = 1.0
    if encoder.scaling.basis is not None:
        # Projected coordinates are not of one size, as channels are.
        low, high = np.quantile(np.nan_to_num(thinned(sample.points, 2048)), [0.01, 0.99], axis=0)
        deviations = np.clip((high - low) / 4, 1e-3, 1)
    patches = _starts.without_spikes(sample.sites, sample.points, deviations)
    sheet = Sheet(patches, encoder.signature.ndim == 3)
    fitter = None if recipe.shading is False else FieldFitter(sheet, sample.patches, sample.owners)
    learner = Learner(sheet, encoder.scaling.floor, fitter, recipe.seed)
    search = Search(
        learner, recipe.tol, recipe.max_iter, recipe.shading, may_pool=recipe.family == "auto"
    )
    best = search.fixed(recipe.states) if recipe.states else search.automatic()
    return _Found(encoder, learner, *best)


def _or_in_logarithms(recipe: Recipe, found: _Found, sample: Sample) -> _Found:
    """Noise that grows with the signal, as speckle does, is even in logarithms."""
    if found.correlation >= 0.65 or not _is_skewed(found.learner, found.best.parameters):
        return found
    scaling = found.encoder.scaling.logarithmic(sample.points)
    rival = _search(recipe, *found.encoder.rescaled(scaling, sample))
    return rival if rival.score - found.score > 0.4 * found.correlation**2 - 0.02 else found


def _finished(recipe: Recipe, found: _Found) -> Outcome[TreeParameters]:
    """Train the search's best model to the end, in the family that was asked for."""
    learner, best = found.learner, found.best
    start = _in_family(recipe, learner, best)
    if recipe.viterbi:
        outcome = learner.run_viterbi(start, recipe.max_iter, recipe.tol)
        weighted = replace(outcome.parameters.transitions, weight=1 / recipe.smoothness)
        parameters = replace(outcome.parameters, transitions=weighted)
    else:
        outcome = learner.run(start, recipe.max_iter, recipe.tol)
        parameters = settled(learner, outcome.parameters, recipe.smoothness)
    history = best.history if start is best.parameters and not recipe.viterbi else []
    history = (history + outcome.history)[-recipe.max_iter :]
    return Outcome(padded(parameters, recipe.states), history, outcome.converged)


def _is_skewed(learner: Learner, parameters: TreeParameters) -> bool:
    """Whether the residuals have a longer tail above than below, in every channel."""
    residuals = learner.residuals(parameters, learner.label(parameters, 1))
    residuals = residuals.take(np.flatnonzero(learner.sheet.present)[::5], axis=0)
    low, middle, high = np.quantile(np.nan_to_num(residuals), [0.02, 0.5, 0.98], axis=0)
    return bool((high - middle > 1.2 * (middle - low)).all())


def _in_family(recipe: Recipe, learner: Learner, found: Candidate) -> TreeParameters:
    """The search works with full Gaussians; other families start from its result."""
    parameters, gaussians = found.parameters, found.gaussians
    if recipe.family in ("auto", "full"):
        return parameters
    if recipe.family == "diagonal":
        return replace(
            parameters,
            emissions=replace(gaussians, covariances=gaussians.deviations[..., None] ** 2),
        )
    labels = learner.sheet.split(learner.label(parameters))
    return learner.from_labels(recipe.family, recipe.components, gaussians.means, labels)


def padded(parameters: TreeParameters, states: int | None) -> TreeParameters:
    """Make up the number of states with unused ones."""
    found = len(parameters.transitions.shares)
    if states is None or found == states:
        return parameters
    spare = (0, states - found)
    tables = np.pad(parameters.transitions.tables, [(0, 0), spare, spare], constant_values=1e-12)
    tables[:, found:, :found] = parameters.transitions.shares
    shares = np.pad(parameters.transitions.shares, spare, constant_values=1e-12)
    transitions = replace(parameters.transitions, tables=tables, shares=shares)
    return Parameters(
        parameters.emissions.select(np.arange(states).clip(max=found - 1)), transitions
    )

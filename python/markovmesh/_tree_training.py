"""Trains a tree HMM from a sample: the choice of coordinates, the search, and the final EM."""

from dataclasses import dataclass, replace

import numpy as np

from . import _native, _rehearsal, _starts, _tree_counts
from ._emissions import Gaussians
from ._encoder import Encoder, Sample
from ._noise import Noise
from ._scaling import Scaling
from ._shading import FieldFitter
from ._sheet import Sheet
from ._training import Outcome, Parameters
from ._tree_em import Learner, TreeParameters
from ._tree_search import Candidate, Search
from ._types import Labels, Sites

#: "auto" takes an image with no more values than this for one that is labelled already.
_FEW_VALUES = 16
#: The model adapts to no more smoothness than this, or its states would melt into one.
_MOST_ADAPTED = 4.0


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


def _rescaled(encoder: Encoder, sample: Sample, scaling: Scaling) -> tuple[Encoder, list[Sites]]:
    return replace(encoder, scaling=scaling), scaling.apply(
        [patch.features for patch in sample.patches]
    )


def train_tree(
    recipe: Recipe, encoder: Encoder, sample: Sample
) -> tuple[Encoder, Outcome[TreeParameters]]:
    patches = sample.sites
    if (
        reduced := encoder.scaling.reduced(patches, recipe.states or _FEW_VALUES)
    ) is not encoder.scaling:
        encoder, patches = _rescaled(encoder, sample, reduced)

    steps = _tree_counts.coarse_steps(patches)

    def denoised(learner: Learner, found: TreeParameters) -> Outcome[TreeParameters] | None:
        if steps is None or recipe.family != "auto" or recipe.viterbi or recipe.shading:
            return None
        if recipe.states == 1:
            return None
        rival = _tree_counts.denoising(learner, found, steps, recipe.max_iter, recipe.tol)
        if rival is None:
            return None
        settled = _tree_counts.settled(learner, rival.parameters, recipe.smoothness)
        return replace(rival, parameters=padded(settled, recipe.states))

    levels = _starts.few_values(patches, recipe.states or _FEW_VALUES)
    if levels is not None and (recipe.states or _starts.are_regions(patches)):
        learner = Learner(
            Sheet(patches, encoder.signature.ndim == 3), encoder.scaling.floor, None, recipe.seed
        )
        family = "diagonal" if recipe.family == "auto" else recipe.family
        start = learner.from_labels(
            family, recipe.components, levels, _native.kmeans_assign(patches, levels)
        )
        # Levels that form regions are labels already, unless two are all that was asked for.
        is_binary = len(levels) == 2 and recipe.states in (None, 2)
        may_be_noisy = is_binary or not _starts.are_regions(patches)
        if may_be_noisy and (outcome := denoised(learner, start)):
            return encoder, outcome
        outcome = learner.run(start, 1, 0)
        return encoder, Outcome(padded(start, recipe.states), outcome.history, True)

    search = _search(recipe, encoder, sample, patches)
    best, correlation = search.fixed(recipe.states) if recipe.states else search.automatic()
    if outcome := denoised(search.learner, best.parameters):
        return encoder, outcome
    if (
        recipe.family == "auto"
        and steps is None
        and not recipe.viterbi
        and correlation < 0.65
        and _is_skewed(search, best)
    ):
        # Noise that grows with the signal, as speckle does, is even in logarithms.
        log_encoder, log_patches = _rescaled(encoder, sample, encoder.scaling.logarithmic(patches))
        log_search = _search(recipe, log_encoder, sample, log_patches)
        rival, _ = log_search.fixed(recipe.states) if recipe.states else log_search.automatic()
        gain = _score(log_encoder, log_search, rival) - _score(encoder, search, best)
        if gain > 0.4 * correlation**2 - 0.02:
            encoder, search, best = log_encoder, log_search, rival

    learner, start = search.learner, _in_family(recipe, search.learner, best)
    if recipe.viterbi:
        outcome = learner.run_viterbi(start, recipe.max_iter, recipe.tol)
        weighted = replace(outcome.parameters.transitions, weight=1 / recipe.smoothness)
        parameters = replace(outcome.parameters, transitions=weighted)
    else:
        outcome = learner.run(start, recipe.max_iter, recipe.tol)
        parameters = _settled(learner, outcome.parameters, recipe.smoothness)
    history = best.history if start is best.parameters and not recipe.viterbi else []
    history = (history + outcome.history)[-recipe.max_iter :]
    return encoder, Outcome(padded(parameters, recipe.states), history, outcome.converged)


def _search(recipe: Recipe, encoder: Encoder, sample: Sample, patches: list[Sites]) -> Search:
    # Projected coordinates are not of one size, as channels are.
    low, high = np.quantile(np.nan_to_num(_starts.points_of(patches, 2048)), [0.01, 0.99], axis=0)
    deviations = 1.0 if encoder.scaling.basis is None else np.clip((high - low) / 4, 1e-3, 1)
    sheet = Sheet(_starts.without_spikes(patches, deviations), encoder.signature.ndim == 3)
    fitter = None
    if recipe.shading is not False:
        fitter = FieldFitter(sheet, sample.patches, sample.owners)
    learner = Learner(sheet, encoder.scaling.floor, fitter, recipe.seed)
    return Search(
        learner, recipe.tol, recipe.max_iter, recipe.shading, may_pool=recipe.family == "auto"
    )


def _score(encoder: Encoder, search: Search, candidate: Candidate) -> float:
    """The log-likelihood per site in the user's units."""
    sheet = search.learner.sheet
    return candidate.score + encoder.scaling.log_jacobian(sheet.values) / sheet.size


def _is_skewed(search: Search, candidate: Candidate) -> bool:
    """Whether the residuals have a longer tail above than below, in every channel."""
    learner, parameters = search.learner, candidate.parameters
    residuals = learner.residuals(parameters, learner.label(parameters, 1))[learner.sheet.present]
    low, middle, high = np.quantile(np.nan_to_num(residuals[::5]), [0.02, 0.5, 0.98], axis=0)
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


def _settled(learner: Learner, parameters: TreeParameters, smoothness: float) -> TreeParameters:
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

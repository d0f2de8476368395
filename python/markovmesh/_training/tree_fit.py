"""Fits a tree HMM, from the user's images to the model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from .. import _native
from .._base.points import points_of
from .._base.types import Floats, Labels, Sites
from .._features.preprocessor import Budget, Preprocessor, Sample
from .._features.texture import TextureFeatures
from .._input.image import Image
from .._models.background import RoughBackground
from .._models.fitted import Fitted
from .._models.tree_prior import TreeParameters, TreePrior, padded
from .._tiling.sampling import SAMPLE_SITES
from .calibration import calibrate
from .categorical import calibrate_categorical, coarse_steps, fit_categorical
from .finish import finish
from .grouped_model import fit_to_grouping
from .lattice import LatticeSample, sample_lattices
from .likelihood import Candidate
from .loop import FitResult
from .noise import WHITE, residual_correlation
from .options import TreeOptions
from .selection import MAX_AUTO_STATES, Likeliest, find_in_pilot, find_likeliest, group_by_edges
from .spikes import with_spike_state
from .starts import are_regions, few_values
from .texture_init import train_on_texture
from .tree_em import EmTrainer


class _TreeFit(NamedTuple):
    preprocessor: Preprocessor
    result: FitResult[TreeParameters]
    background: RoughBackground | None = None
    #: The states' mean pixels, where they are known and not simply the emissions' means.
    colours: Floats | None = None

    @property
    def has_field(self) -> bool:
        return bool(self.background or self.result.parameters.emissions.bias_field)


def fit_tree(images: Sequence[Image], options: TreeOptions) -> Fitted[TreePrior]:
    seed = options.seed
    if not options.viterbi:
        # The seed only draws the trees that label, so that it cannot tip the choice of a model.
        options = replace(options, seed=0)
    # Trees run on patches even when they cover the whole image.
    first, sample = options.gather(
        images, lambda image: Budget(options.sample_sites(image, SAMPLE_SITES) or 2**40)
    )
    if isinstance(first.features, TextureFeatures):
        trained = _TreeFit(first, train_on_texture(options, first, sample))
    else:
        scaling = first.scaling.reduced(sample.points, options.states or MAX_AUTO_STATES)
        first, sample = first.rescaled(scaling, sample)
        trained = _train(images, options, first, sample)
    preprocessor, result, background, colours = trained
    _, sample = first.rescaled(preprocessor.scaling, sample)

    def label_sample() -> list[Labels]:
        has_field = bool(result.parameters.emissions.bias_field)
        trainer = EmTrainer.on(preprocessor, sample, 0, with_field=has_field)
        return trainer.batch.split(trainer.label(result.parameters))

    result = replace(result, parameters=padded(result.parameters, options.states))
    return replace(
        finish(preprocessor, sample, result, label_sample, seed, colours), background=background
    )


def _train(
    images: Sequence[Image], options: TreeOptions, preprocessor: Preprocessor, sample: Sample
) -> _TreeFit:
    levels = few_values(sample.points, options.states or MAX_AUTO_STATES)
    if (
        levels is not None
        and not options.shading
        and (options.states or are_regions(sample.points))
    ):
        return _TreeFit(preprocessor, _on_levels(options, preprocessor, sample, levels))
    lattices = cache(partial(sample_lattices, images, preprocessor, sample))
    pilot = find_in_pilot(options, preprocessor, sample) if options.is_free else None
    fit = pilot and _by_edges(options, pilot, lattices())
    # Uneven light over many classes is the hardest thing to find, and gets the whole search.
    if fit and not (fit.has_field and len(fit.result.parameters.prior.shares) > 2):
        return fit
    found = find_likeliest(options, preprocessor, sample)
    if (
        options.is_free
        and not found.leaves_noise
        and (fit := _by_edges(options, found, lattices()))
    ):
        return fit
    trainer = found.search.trainer
    if result := _categorical(options, trainer, found.best.parameters):
        return _TreeFit(found.preprocessor, result)
    if (
        options.is_free
        and found.preprocessor is preprocessor
        and (result := with_spike_state(found.search, found.best, preprocessor, sample))
    ):
        return _TreeFit(preprocessor, result)
    return _TreeFit(found.preprocessor, _by_likelihood(options, trainer, found.best))


def _by_edges(options: TreeOptions, found: Likeliest, lattices: LatticeSample) -> _TreeFit | None:
    """The model that follows the edges, unless they agree with the likeliest one."""
    # A sparse mask can miss the lattice.
    if len(points_of([lattice.raw for lattice in lattices.lattices])) <= found.states:
        return None
    if not (grouping := group_by_edges(options, found, lattices)):
        return None
    trainer, scaling = found.search.trainer, found.preprocessor.scaling
    model = fit_to_grouping(grouping, lattices, trainer, scaling, options.smoothness)
    colours = scaling.to_user(model.class_means) if found.preprocessor.features.is_pixels else None
    return _TreeFit(
        found.preprocessor,
        FitResult(model.parameters, [model.score], True),
        model.background,
        colours,
    )


def _by_likelihood(
    options: TreeOptions, trainer: EmTrainer, best: Candidate
) -> FitResult[TreeParameters]:
    """Train the search's best model to the end, in the family that was asked for."""
    start = _in_family(options, trainer, best)
    if options.viterbi:
        result = trainer.run_viterbi(start, options.max_iter, options.tol)
        weighted = replace(result.parameters.prior, emission_weight=1 / options.smoothness)
        parameters = replace(result.parameters, prior=weighted)
    else:
        result = trainer.run(start, options.max_iter, options.tol)
        parameters = calibrate(trainer, result.parameters, options.smoothness)
    history = best.history if start is best.parameters and not options.viterbi else []
    return FitResult(parameters, (history + result.history)[-options.max_iter :], result.converged)


def _on_levels(
    options: TreeOptions, preprocessor: Preprocessor, sample: Sample, levels: Sites
) -> FitResult[TreeParameters]:
    """For an image that has no more distinct values than there are states."""
    trainer = EmTrainer.on(preprocessor, sample, options.seed, with_field=False)
    family = "diagonal" if options.family == "auto" else options.family
    labels = _native.kmeans_assign(trainer.batch.patches, levels)
    start = trainer.from_labels(family, options.components, levels, labels)
    if cleaned := _categorical(options, trainer, start):
        # Labels differ from a smoother copy in patches, and noise site by site.
        errors = trainer.residuals(cleaned.parameters, trainer.label(cleaned.parameters))
        is_asked_for = len(levels) == 2 or options.smoothness > 1
        if is_asked_for or residual_correlation(trainer.batch, errors) < WHITE:
            return cleaned
    return FitResult(start, trainer.run(start, 1, 0).history, True)


def _categorical(
    options: TreeOptions, trainer: EmTrainer, found: TreeParameters
) -> FitResult[TreeParameters] | None:
    """A model of the probabilities of a few levels, if that explains the image better."""
    steps = coarse_steps(trainer.batch.points)
    if steps is None or not options.is_free or options.shading or options.states == 1:
        return None
    candidate = fit_categorical(trainer, found, steps, options.max_iter, options.tol)
    if candidate is None:
        return None
    return replace(
        candidate,
        parameters=calibrate_categorical(trainer, candidate.parameters, options.smoothness),
    )


def _in_family(options: TreeOptions, trainer: EmTrainer, found: Candidate) -> TreeParameters:
    """The search works with full Gaussians; other families start from its result."""
    parameters, gaussians = found.parameters, found.gaussians
    if options.family in ("auto", "full"):
        return parameters
    if options.family == "diagonal":
        return replace(
            parameters,
            emissions=replace(gaussians, covariances=gaussians.deviations[..., None] ** 2),
        )
    labels = trainer.batch.split(trainer.label(parameters))
    return trainer.from_labels(options.family, options.components, gaussians.means, labels)

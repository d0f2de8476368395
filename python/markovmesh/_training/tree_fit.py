"""Trains a tree HMM from a sample: the choice of coordinates, the search, and the final EM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import _native
from .._base.points import thinned
from .._base.types import Floats, Labels, Sites
from .._features.preprocessor import Budget, Preprocessor, Sample
from .._features.texture import TextureFeatures
from .._input.image import Image
from .._models.fitted import Fitted
from .._models.tree_prior import TreeParameters, TreePrior, padded
from .._tiling.sampling import SAMPLE_SITES
from .bias_field import BiasFieldFitter
from .calibration import calibrate
from .categorical import calibrate_categorical, coarse_steps, fit_categorical
from .finish import finish
from .loop import FitResult
from .options import TreeOptions
from .patch_batch import PatchBatch
from .selection import Candidate, ModelSelection
from .starts import are_regions, few_values, without_spikes
from .texture_init import train_on_texture
from .tree_em import EmTrainer

#: "auto" takes an image with no more values than this for one that is labelled already.
_FEW_VALUES = 16


@dataclass(frozen=True)
class _Found:
    """What a search gave, in one scaling."""

    preprocessor: Preprocessor
    trainer: EmTrainer
    best: Candidate
    correlation: float  #: of the residuals

    @property
    def score(self) -> float:
        """The log-likelihood per site in the user's units."""
        batch = self.trainer.batch
        return self.best.score + self.preprocessor.scaling.log_jacobian(batch.values) / batch.size


def fit_tree(images: Sequence[Image], options: TreeOptions) -> Fitted[TreePrior]:
    # Trees run on patches even when they cover the whole image.
    first, sample = options.gather(
        images, lambda image: Budget(options.sample_sites(image, SAMPLE_SITES) or 2**40)
    )
    if isinstance(first.features, TextureFeatures):
        preprocessor, result = first, train_on_texture(options, first, sample)
    else:
        preprocessor, result = _train(options, first, sample)
    _, sample = first.rescaled(preprocessor.scaling, sample)

    def label_sample() -> list[Labels]:
        has_field = bool(result.parameters.emissions.bias_field)
        trainer = EmTrainer.on(preprocessor, sample, 0, with_field=has_field)
        return trainer.batch.split(trainer.label(result.parameters))

    return finish(preprocessor, sample, result, label_sample, options.seed)


def _train(
    options: TreeOptions, preprocessor: Preprocessor, sample: Sample
) -> tuple[Preprocessor, FitResult[TreeParameters]]:
    most = options.states or _FEW_VALUES
    preprocessor, sample = preprocessor.rescaled(
        preprocessor.scaling.reduced(sample.points, most), sample
    )
    steps, levels = (
        coarse_steps(sample.points),
        few_values(sample.points, most),
    )
    if levels is not None and (options.states or are_regions(sample.points)):
        return preprocessor, _on_levels(options, preprocessor, sample, levels, steps)
    found = _search(options, preprocessor, sample)
    if result := _denoised(options, found.trainer, found.best.parameters, steps):
        return preprocessor, result
    if options.family == "auto" and steps is None and not options.viterbi:
        found = _or_in_logarithms(options, found, sample)
    return found.preprocessor, _finished(options, found)


def _on_levels(
    options: TreeOptions,
    preprocessor: Preprocessor,
    sample: Sample,
    levels: Sites,
    steps: Floats | None,
) -> FitResult[TreeParameters]:
    """For an image that has no more distinct values than there are states."""
    trainer = EmTrainer.on(preprocessor, sample, options.seed, with_field=False)
    family = "diagonal" if options.family == "auto" else options.family
    labels = _native.kmeans_assign(trainer.batch.patches, levels)
    start = trainer.from_labels(family, options.components, levels, labels)
    # Levels that form regions are labels already, unless two are all that was asked for.
    is_binary = len(levels) == 2 and options.states in (None, 2)
    may_be_noisy = is_binary or not are_regions(sample.points)
    if may_be_noisy and (result := _denoised(options, trainer, start, steps)):
        return result
    return FitResult(padded(start, options.states), trainer.run(start, 1, 0).history, True)


def _denoised(
    options: TreeOptions, trainer: EmTrainer, found: TreeParameters, steps: Floats | None
) -> FitResult[TreeParameters] | None:
    """A model of the probabilities of a few levels, if that explains the image better."""
    is_free = options.family == "auto" and not (options.viterbi or options.shading)
    if steps is None or not is_free or options.states == 1:
        return None
    candidate = fit_categorical(trainer, found, steps, options.max_iter, options.tol)
    if candidate is None:
        return None
    parameters = calibrate_categorical(trainer, candidate.parameters, options.smoothness)
    return replace(candidate, parameters=padded(parameters, options.states))


def _search(options: TreeOptions, preprocessor: Preprocessor, sample: Sample) -> _Found:
    deviations: Floats | float = 1.0
    if preprocessor.scaling.basis is not None:
        # Projected coordinates are not of one size, as channels are.
        low, high = np.quantile(np.nan_to_num(thinned(sample.points, 2048)), [0.01, 0.99], axis=0)
        deviations = np.clip((high - low) / 4, 1e-3, 1)
    patches = without_spikes(sample.sites, sample.points, deviations)
    batch = PatchBatch(patches, preprocessor.spec.ndim == 3)
    fitter = (
        None if options.shading is False else BiasFieldFitter(batch, sample.patches, sample.owners)
    )
    trainer = EmTrainer(batch, preprocessor.scaling.floor, fitter, options.seed)
    search = ModelSelection(
        trainer, options.tol, options.max_iter, options.shading, may_pool=options.family == "auto"
    )
    best = search.fixed(options.states) if options.states else search.automatic()
    return _Found(preprocessor, trainer, *best)


def _or_in_logarithms(options: TreeOptions, found: _Found, sample: Sample) -> _Found:
    """Noise that grows with the signal, as speckle does, is even in logarithms."""
    if found.correlation >= 0.65 or not _is_skewed(found.trainer, found.best.parameters):
        return found
    scaling = found.preprocessor.scaling.logarithmic(sample.points)
    candidate = _search(options, *found.preprocessor.rescaled(scaling, sample))
    return candidate if candidate.score - found.score > 0.4 * found.correlation**2 - 0.02 else found


def _finished(options: TreeOptions, found: _Found) -> FitResult[TreeParameters]:
    """Train the search's best model to the end, in the family that was asked for."""
    trainer, best = found.trainer, found.best
    start = _in_family(options, trainer, best)
    if options.viterbi:
        result = trainer.run_viterbi(start, options.max_iter, options.tol)
        weighted = replace(result.parameters.prior, emission_weight=1 / options.smoothness)
        parameters = replace(result.parameters, prior=weighted)
    else:
        result = trainer.run(start, options.max_iter, options.tol)
        parameters = calibrate(trainer, result.parameters, options.smoothness)
    history = best.history if start is best.parameters and not options.viterbi else []
    history = (history + result.history)[-options.max_iter :]
    return FitResult(padded(parameters, options.states), history, result.converged)


def _is_skewed(trainer: EmTrainer, parameters: TreeParameters) -> bool:
    """Whether the residuals have a longer tail above than below, in every channel."""
    residuals = trainer.residuals(parameters, trainer.label(parameters, 1))
    residuals = residuals.take(np.flatnonzero(trainer.batch.present)[::5], axis=0)
    low, middle, high = np.quantile(np.nan_to_num(residuals), [0.02, 0.5, 0.98], axis=0)
    return bool((high - middle > 1.2 * (middle - low)).all())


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

"""Trains a mesh by segmental k-means: decode, count, estimate, and again."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from .. import _native
from .._base.types import Sites
from .._features.preprocessor import Budget, Preprocessor, Sample
from .._features.texture import TextureFeatures
from .._input.image import Image
from .._input.source import ImageSource
from .._models.fitted import Fitted
from .._models.mesh_prior import (
    MeshParameters,
    MeshPrior,
    is_tiled,
    label_with_mesh,
    mesh_following,
)
from .._models.outlines import Outlines
from .._models.parameters import Parameters
from .finish import finish
from .loop import FitResult, iterate
from .mesh_init import blur_passes, labelled_start, random_start, tuned_start
from .options import MeshOptions
from .starts import emissions_from_labels
from .texture_init import first_labels

#: `tol` is for this many sites. Fewer cannot fix the parameters so finely.
_FULL_SAMPLE = 65536
_MAX_TOLERANCE_FACTOR = 16
#: One region in this many may be of any size.
_OUTLIER_FRACTION = 0.01
#: An image that is trained on whole is cut into strips of at least this many sites, for threads.
_STRIP_SITES = 4096


#: Many small patches represent an image better than a few large ones.
_PATCH_SITES = 256
#: Patches cut regions short, so sizes are measured on a few that each hold `max_sites`.
_WIDE_PATCHES = 8

#: Chooses the units in which a mesh works, and gives the sample in them.
Units = Callable[[Preprocessor, Sample], tuple[Preprocessor, Sample]]


def fit_mesh(
    images: ImageSource, options: MeshOptions, units: Units | None = None
) -> Fitted[MeshPrior]:
    preprocessor, sample = options.gather(images.mapped(_flat), partial(_budget, options))
    if units:
        preprocessor, sample = units(preprocessor, sample)
    elif not options.random_start:
        preprocessor, sample = preprocessor.rescaled(
            preprocessor.scaling.without_repeats(sample.points), sample
        )
    result = _train(options, preprocessor, sample)
    label_sample = partial(label_with_mesh, result.parameters, sample.sites, options.refine)
    return finish(preprocessor, sample, result, label_sample, options.seed)


def _flat(image: Image) -> Image:
    if len(image.user_shape) != 2:
        raise ValueError(
            f"{image.name} is a volume, but a mesh is flat; use TreeHMM, or set channel_axis"
        )
    return image


def _budget(options: MeshOptions, image: Image) -> Budget:
    if options.region_sizes:
        sites = options.sample_sites(image, _FULL_SAMPLE)
        return Budget(sites and sites * _WIDE_PATCHES, sites)
    usual = min(_FULL_SAMPLE, 128 * math.isqrt(math.prod(image.shape)))
    return Budget(options.sample_sites(image, usual), _PATCH_SITES)


def _train(
    options: MeshOptions, preprocessor: Preprocessor, sample: Sample
) -> FitResult[MeshParameters]:
    patches, start, tol = _start(options, preprocessor, sample)
    floor, states = preprocessor.scaling.floor, options.states
    if options.family != "diagonal":
        labels, centres = label_with_mesh(start, patches, options.refine), start.emissions.means
        emissions = emissions_from_labels(
            options.family, options.components, centres, patches, labels, floor
        )
        start = Parameters(emissions, MeshPrior.counted(labels, states))
    trainer = _MeshTrainer(options, patches, _native.TrainingSet(patches, floor), tol)
    # The plain mesh learns as well from unrefined labels, but under noise sizes need whole regions.
    refine = options.refine and (
        options.random_start or bool(options.region_sizes and blur_passes(sample.points))
    )
    run = trainer.run_with_sizes if options.region_sizes else trainer.run
    return run(start, refine=refine)


@dataclass(frozen=True)
class _MeshTrainer:
    options: MeshOptions
    patches: list[Sites]
    training_set: _native.TrainingSet
    tol: float

    @property
    def _outlier_fraction(self) -> float:
        return 0.0 if self.options.region_sizes == "published" else _OUTLIER_FRACTION

    def run(self, start: MeshParameters, *, refine: bool) -> FitResult[MeshParameters]:
        tiled = is_tiled(start, self.options.refine)
        min_gain = None if self.options.random_start else self.tol
        # Sizes are measured anew each time, which can lower the score for a while.
        patience = 1 if start.prior.size_means is None else 3
        result = iterate(
            start.prior.model(start.emissions),
            lambda old, _: old.em_step(self.training_set, tiled=tiled, refine=refine),
            max_iter=self.options.max_iter,
            tol=self.tol,
            min_gain=min_gain,
            patience=patience,
        )
        return FitResult(mesh_following(start, result.parameters), result.history, result.converged)

    def run_with_sizes(self, start: MeshParameters, *, refine: bool) -> FitResult[MeshParameters]:
        options = self.options
        sizes = _native.measure_sizes(
            label_with_mesh(start, self.patches, options.refine), options.states
        )
        start = replace(start, prior=start.prior.with_sizes(sizes, self._outlier_fraction))
        result = self.run(start, refine=refine)
        final = result.parameters
        outlines = Outlines.fit(
            label_with_mesh(final, self.patches, options.refine), options.states
        )
        final = replace(final, prior=replace(final.prior, outlines=outlines))
        return replace(result, parameters=final)


def _start(
    options: MeshOptions, preprocessor: Preprocessor, sample: Sample
) -> tuple[list[Sites], MeshParameters, float]:
    """The patches to train on, the first parameters, and the tolerance."""
    patches, points, floor = sample.sites, sample.points, preprocessor.scaling.floor
    if options.random_start:
        start = random_start(points, options.states, options.seed)
        return patches, start, options.tol
    if isinstance(preprocessor.features, TextureFeatures):
        labels = first_labels(preprocessor, sample, options.states, options.seed)
        start = labelled_start(patches, labels, options.states, floor)
        return patches, start, options.tol
    if options.refine and not options.region_sizes and len(patches) == 1:
        patches = _strips(patches[0])
    passes = blur_passes(points)
    patches, start = tuned_start(patches, points, options.states, passes, floor, options.seed)
    return (
        patches,
        start,
        options.tol * min(max(_FULL_SAMPLE / len(points), 1), _MAX_TOLERANCE_FACTOR),
    )


def _strips(patch: Sites) -> list[Sites]:
    """Views of up to four parts, each contiguous."""
    _, rows, cols, _ = patch.shape
    count = min(max(rows * cols // _STRIP_SITES, 1), 4, cols if rows == 1 else rows // 16 or 1)
    if rows == 1:
        return [patch[:, :, cols * k // count : cols * (k + 1) // count] for k in range(count)]
    return [patch[:, rows * k // count : rows * (k + 1) // count] for k in range(count)]

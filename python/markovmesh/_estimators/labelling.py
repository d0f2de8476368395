"""Applies a fitted HMM to images of any size, a chunk at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._base import threads
from .._base.boxes import coordinates
from .._base.types import Array, Box, Floats, Sites
from .._features.patches import take_patches
from .._features.preprocessor import Sample
from .._features.registry import opener_for
from .._features.texture import TextureFeatures
from .._input.image import Image, ImageLike, is_dask
from .._input.options import ReadOptions
from .._input.source import ImageSource
from .._models.bias_field import with_field
from .._models.emissions import without_hot_pixels
from .._models.fitted import Fitted
from .._models.mesh_prior import MeshPrior, is_tiled, label_with_mesh
from .._models.tree_prior import TreePrior
from .._tiling.chunks import Chunk, map_chunks
from .._tiling.dask import map_regions
from .._tiling.sampling import SAMPLE_SITES
from .._training.tree_em import EmTrainer

#: Makes a chunk's result from its sites and its core's probabilities.
Readout = Callable[[Chunk, Sites, Sites], Array]


def open_images(
    model: Fitted[Any], images: ImageLike, mask: ImageLike | None, options: ReadOptions
) -> ImageSource:
    """The user's images, with their axes understood as those of the model's were."""
    preprocessor = model.preprocessor
    opener = opener_for(preprocessor.features.name)
    return ImageSource(images, mask, options, preprocessor.spec.layout, opener)


def map_images(
    model: Fitted[Any],
    images: ImageSource,
    work: Callable[[ImageSource], list[Array]],
    like: Array,
    n_jobs: int | None,
) -> list[Any]:
    """`work(images)`, which gives `like` for each pixel. Dask arrays give Dask arrays."""

    def lazily(image: Image) -> Any:
        # The tasks need this from the whole image, which remembers it.
        bias_field_of(model, model.preprocessor.checked(image))
        background_in(model, image, (slice(0, 1),) * 3)
        return map_regions(image, model.preprocessor.features, one, like)

    one = partial(_work_on, work, n_jobs)
    with threads.limit(n_jobs):
        if not images.has_dask:
            return work(images)
        return [lazily(image) if is_dask(image.source) else one(image) for image in images]


def _work_on(work: Callable[[ImageSource], list[Array]], n_jobs: int | None, image: Image) -> Array:
    with threads.limit(n_jobs):
        return work(ImageSource(image))[0]


def tree_results(
    model: Fitted[TreePrior], trees: int, readout: Readout | None, images: ImageSource
) -> list[Array]:
    """What `readout` makes of each image's probabilities, or with None its labels."""
    preprocessor, emissions, prior = (
        model.preprocessor,
        model.parameters.emissions,
        model.parameters.prior,
    )
    infer = partial(prior.infer, emissions=emissions, trees=trees, seed=model.seed)

    def compute(chunks: list[Chunk]) -> list[Array]:
        sites = preprocessor.encode([chunk.pixels for chunk in chunks])
        if model.background:
            for part, chunk in zip(sites, chunks, strict=True):
                gain, offset = background_in(model, chunk.image, chunk.window)
                if model.background.light is not None:
                    part *= gain
                part -= offset
        sites = without_hot_pixels(emissions, sites)
        for at, chunk in enumerate(chunks):
            field = bias_field_of(model, chunk.image)
            sites[at] = with_field(sites[at], field, chunk.image.shape, chunk.window)
        if isinstance(features := preprocessor.features, TextureFeatures):
            # A pixel's label depends on the blocks around its own, so those are inferred too.
            results = [
                features.to_pixels(chunk, blocks, probabilities=bool(readout))
                for chunk, (_, blocks) in zip(chunks, infer(sites, probabilities=True), strict=True)
            ]
        else:
            windows = [chunk.core_in_window for chunk in chunks]
            found = infer(sites, windows=windows, probabilities=bool(readout))
            results = [probabilities if readout else labels for labels, probabilities in found]
        return list(map(readout, chunks, sites, results)) if readout else results

    return _map_chunks(
        model, images, compute, None if readout else -1, len(prior.shares) if readout else 0
    )


def mesh_labels(model: Fitted[MeshPrior], refine: bool, images: ImageSource) -> list[Array]:
    parameters, states = model.parameters, len(model.colours)

    def compute(chunks: list[Chunk]) -> list[Array]:
        sites = model.preprocessor.encode([chunk.pixels for chunk in chunks])
        if isinstance(features := model.preprocessor.features, TextureFeatures):
            # A pixel's label depends on the blocks around its own, so those are decoded too.
            found = zip(chunks, label_with_mesh(parameters, sites, refine), strict=True)
            return [features.snap(chunk, labels, states) for chunk, labels in found]
        return label_with_mesh(
            parameters, sites, refine, [chunk.core_in_window for chunk in chunks]
        )

    # Without tiles, a chunk's whole trellis is in memory.
    return _map_chunks(model, images, compute, -1, 0 if is_tiled(parameters, refine) else states)


def _map_chunks(
    model: Fitted[Any],
    images: ImageSource,
    compute: Callable[[list[Chunk]], list[Array]],
    missing: float | None,
    values_per_site: int,
) -> list[Array]:
    preprocessor = model.preprocessor
    results = map_chunks(
        images.mapped(preprocessor.checked),
        preprocessor.features,
        compute,
        missing=missing,
        values_per_site=values_per_site + len(preprocessor.scaling.floor),
    )
    return list(results)


def bias_field_of(model: Fitted[Any], image: Image) -> Floats | None:
    """The coefficients of this image's own bias field, if the model has one."""
    preprocessor, emissions = model.preprocessor, model.parameters.emissions
    if not (trained := emissions.bias_field):
        return None

    def estimate() -> Floats:
        patches = take_patches(image, preprocessor.features, SAMPLE_SITES, model.seed)
        if not patches:
            return np.zeros(trained.coefficients.shape[1])
        sites = preprocessor.scaling.apply([patch.features for patch in patches])
        sample = Sample(patches, [0] * len(patches), without_hot_pixels(emissions, sites))
        trainer = EmTrainer.on(preprocessor, sample, model.seed, with_field=True)
        return trainer.estimate_bias_field(model.parameters)

    return image.remember(("field", trained.coefficients.tobytes()), estimate)


def background_in(
    model: Fitted[Any], image: Image, box: Box
) -> tuple[Sites | float, Sites | float]:
    """`sites * gain - offset` is without the image's rough background. These are those two."""
    if not model.background:
        return 1.0, 0.0
    gain, offset = model.background.of(image, model.preprocessor.scaling)
    return gain.at(coordinates(box)) if gain else 1.0, offset.at(coordinates(box))

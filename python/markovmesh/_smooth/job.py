"""Spatially coherent probabilities from any classifier's."""

from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._base import checks, threads
from .._base.boxes import within
from .._base.types import Array, Sites
from .._input.image import Image, ImageLike, Pixels, as_image
from .._input.options import ChannelAxis, ReadOptions
from .._input.results import UserAxes
from .._input.source import ImageSource, one_each
from .._tiling.chunks import Chunk, map_chunks
from .._tiling.grid import PIXEL_GRID
from .._tiling.sampling import SAMPLE_SITES, choose_patches
from .._training.patch_batch import PatchBatch
from .fit import Fitter
from .guide import Guide, denoised

_MAX_CLASSES = 256


def smooth(
    probabilities: ImageLike,
    *,
    image: ImageLike | None = None,
    priors: ArrayLike | None = None,
    mask: ImageLike | None = None,
    class_axis: int = -1,
    smoothness: float = 1.0,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Any:
    """Make a classifier's probabilities, for an image or a volume, agree with their neighbours.

    It measures how independent the classifier's errors are. Speckle is smoothed away as the
    probabilities themselves suggest; where errors come in patches, it changes less and keeps thin
    structures. The result has their shape; a missing site gets what its surroundings imply. A list
    gives a list, and each item is smoothed on its own.

    Parameters
    ----------
    image
        If given, changes of label prefer its edges. `channel_axis` says where its channels are.
    priors
        The class shares that the classifier was trained with: for strokes, each class's share of
        the painted pixels. The result is corrected for the shares in this image.
    mask
        True at the sites to use.
    class_axis
        The axis along which the probabilities sum to 1.
    axes
        A letter from TCZYX for each axis of the probabilities, with C for the classes, in place of
        `class_axis` and `channel_axis`. `image` has the same axes, or all but C. Each time point
        is smoothed on its own.
    smoothness
        Above 1 gives coarser regions than the data suggest, and below 1 finer ones.
    """
    if isinstance(probabilities, list | tuple):
        images = one_each(image, len(probabilities), "guides in image=")
        masks = one_each(mask, len(probabilities), "masks")
        one = partial(
            smooth,
            priors=priors,
            class_axis=class_axis,
            smoothness=smoothness,
            channel_axis=channel_axis,
            axes=axes,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        return [
            one(p, image=i, mask=m) for p, i, m in zip(probabilities, images, masks, strict=True)
        ]
    if axes is not None:
        options = ReadOptions(channel_axis, axes, undoes_bleaching=False)
        if "C" not in (letters := str(options.axes)):
            raise ValueError(f"axes={axes} needs C, for the axis of the classes")
        opened = ImageSource(probabilities, mask, options)
        if len(getattr(image, "shape", letters)) < len(letters):
            options = replace(options, axes=letters.replace("C", ""))
        guides = None if image is None else list(ImageSource(image, None, options))
        results = smooth(
            list(opened),
            image=guides,
            priors=priors,
            smoothness=smoothness,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        return opened.like_input(results, np.asarray)
    class_axis = checks.whole_number("class_axis", class_axis, -4, 3)
    smoothness = checks.number("smoothness", smoothness, 0.01, 100)
    given = as_image(probabilities, mask, class_axis)
    if given.channel_axis is None:
        raise ValueError(
            f"probabilities has shape {given.user_shape}, with no class axis; "
            "for two classes pass np.stack([1 - p, p], axis=-1)"
        )
    checks.whole_number("the number of classes along class_axis", given.channels, 1, _MAX_CLASSES)
    if priors is not None:
        priors = checks.distributions("priors", priors, (given.channels,))
    seed = checks.seed(random_state)
    with threads.limit(n_jobs):
        boxes = choose_patches(given, PIXEL_GRID, SAMPLE_SITES, seed)
        if not boxes:
            raise ValueError("there is no valid site to smooth: every value is NaN or masked")
        guide = None if image is None else Guide.of(image, given, channel_axis, boxes)
        batch = PatchBatch(_read(given.read_each(boxes)), len(given.user_shape) == 3)
        model = Fitter(batch, guide, priors, seed).fit(smoothness)

        def compute(chunks: list[Chunk]) -> list[Array]:
            parts = _read([chunk.pixels for chunk in chunks])
            images = guide.sites([chunk.window for chunk in chunks]) if guide else None
            results = model.prior(batch.is_volume).infer(
                list(map(model.scores, parts, images or repeat(None))),
                trees=model.trees,
                seed=seed,
                windows=[chunk.core_in_window for chunk in chunks],
                guides=model.guides(parts, images and denoised(images)),
                probabilities=True,
            )
            return [
                model.hedged(smoothed, part[within(chunk.core, chunk.window)])
                for (_, smoothed), part, chunk in zip(results, parts, chunks, strict=True)
            ]

        halo = model.colours.halo if model.colours else None
        (result,) = map_chunks(
            [given], PIXEL_GRID, compute, missing=None, values_per_site=given.channels, halo=halo
        )
    if not isinstance(probabilities, Image) and (user_axes := UserAxes.of(given.raster)):
        return user_axes.restore(result, is_image=True)
    return np.moveaxis(result, -1, given.channel_axis)


def _read(parts: list[Pixels]) -> list[Sites]:
    """Checked probabilities in single precision, with NaN in every class of a missing site."""
    ones = np.ones(parts[0].values.shape[-1])
    arrays = _native.scale(parts, 0 * ones, ones * 2.0**-40, ones * 2.0**-40, None)
    for probabilities in arrays:
        total, lowest = _native.normalise(probabilities)
        # Half precision and 8-bit rounding leave sums about this far off.
        if abs(total - 1) > 0.01:
            raise ValueError(
                f"probabilities must sum to 1 along class_axis, not to {total:.4g}"
                "; check class_axis, and apply a softmax to logits"
            )
        if lowest < -1e-6:
            raise ValueError(f"probabilities holds {lowest:.4g}, which is below 0")
    return arrays

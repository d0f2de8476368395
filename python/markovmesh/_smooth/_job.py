"""Spatially coherent probabilities from any classifier's."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks, _native, _threads
from .._features import Features
from .._image import ChannelAxis, ImageLike, Pixels, as_image, one_each
from .._patches import SAMPLE_SITES, take_patches
from .._slabs import Slab, map_slabs
from .._tree._sheet import Sheet
from .._types import Array, Sites
from ._fit import Fitter
from ._guide import Guide

_MOST_CLASSES = 256
_TREES = 8


def smooth(
    probabilities: ImageLike,
    *,
    image: ImageLike | None = None,
    priors: ArrayLike | None = None,
    mask: ImageLike | None = None,
    class_axis: int = -1,
    smoothness: float = 1.0,
    channel_axis: ChannelAxis = "auto",
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Any:
    """Make a classifier's probabilities, for an image or a volume, agree with their neighbours.

    How the classes lie next to each other is learned from the probabilities themselves. The
    result has their shape; a missing site gets what its surroundings imply. A list gives a list,
    and each item is smoothed on its own.

    Parameters
    ----------
    image
        If given, changes of label prefer its edges. `channel_axis` says where its channels are.
    priors
        The class shares that the classifier assumed. They are divided out, so that rare classes
        survive, and by default they are estimated.
    mask
        True at the sites to use.
    class_axis
        The axis along which the probabilities sum to 1.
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
            n_jobs=n_jobs,
            random_state=random_state,
        )
        return [
            one(p, image=i, mask=m) for p, i, m in zip(probabilities, images, masks, strict=True)
        ]
    class_axis = _checks.whole_number("class_axis", class_axis, -4, 3)
    smoothness = _checks.number("smoothness", smoothness, 0.01, 100)
    given = as_image(probabilities, mask, class_axis)
    if given.channel_axis is None:
        raise ValueError(
            f"probabilities has shape {given.user_shape}, with no class axis; "
            "for two classes pass np.stack([1 - p, p], axis=-1)"
        )
    _checks.whole_number("the number of classes along class_axis", given.channels, 1, _MOST_CLASSES)
    if priors is not None:
        priors = _checks.distributions("priors", priors, (given.channels,))
    seed = _checks.seed(random_state)
    with _threads.limit(n_jobs):
        patches = take_patches(given, Features(), SAMPLE_SITES, seed)
        if not patches:
            raise ValueError("there is no valid site to smooth: every value is NaN or masked")
        boxes = [patch.box for patch in patches]
        guide = None if image is None else Guide.of(image, given, channel_axis, boxes)
        sheet = Sheet(_read([patch.features for patch in patches]), len(given.user_shape) == 3)
        model = Fitter(sheet, boxes, priors, smoothness, seed).fit(guide)
        forest = model.transitions.forest(_TREES, seed)
        if model.transitions.context is not None:
            forest = forest.with_context(model.transitions.context, sheet.is_volume)

        def compute(slabs: list[Slab]) -> list[Array]:
            results = forest.predict(
                _native.Emissions.given(given.channels),
                [model.scores(part) for part in _read([slab.pixels for slab in slabs])],
                [slab.window for slab in slabs],
                cuts=model.cuts([slab.context for slab in slabs]),
                probabilities=True,
            )
            return [chances for _, chances in results]

        (result,) = map_slabs(
            [given], Features(), compute, missing=None, values_per_site=given.channels
        )
    return np.moveaxis(result, -1, given.channel_axis)


def _read(parts: list[Pixels]) -> list[Sites]:
    """Checked probabilities in single precision, with NaN in every class of a missing site."""
    ones = np.ones(parts[0].values.shape[-1])
    arrays = _native.scale(parts, 0 * ones, ones * 2.0**-40, ones * 2.0**-40, None)
    for chances in arrays:
        sums = np.einsum("...k->...", chances)
        # Half precision and 8-bit rounding leave sums about this far off.
        if (wrong := np.abs(sums - 1) > 0.01).any():
            raise ValueError(
                f"probabilities must sum to 1 along class_axis, not to {sums[wrong][0]:.4g}"
                "; check class_axis, and apply a softmax to logits"
            )
        if (chances < -1e-6).any():
            raise ValueError(f"probabilities holds {np.nanmin(chances):.4g}, which is below 0")
        chances[np.isnan(sums)] = np.nan
    return arrays

"""Takes a model's bias field or rough background out of an image.

Each pixel gets a gain and an offset that depend on the field alone, never on its label. So the
result is as smooth as the field, and a wrong label leaves no mark in it.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._base.boxes import coordinates
from .._base.types import Array, Floats
from .._features.base import Features
from .._input.image import Image, Pixels
from .._input.source import ImageSource
from .._models.bias_field import evaluate_field
from .._models.fitted import Fitted
from .._models.tree_prior import TreePrior
from .._tiling.chunks import Chunk, map_chunks
from .labelling import background_in, map_images
from .robust_field import robust_field

#: The values of a field, whose variance in training was 1, at which its effect is worked out.
_LEVELS = np.linspace(-16, 16, 513)
#: Where the field would all but erase the states' contrast, no gain can bring it back.
_MAX_GAIN = 10


def correct_images(model: Fitted[TreePrior], images: ImageSource, n_jobs: int | None) -> list[Any]:
    """(..., channels) for each image: NaN where it has no data, and as it was outside its mask."""
    features, spec = model.preprocessor.features, model.preprocessor.spec
    has_field = model.background or model.parameters.emissions.bias_field
    if (has_field and not features.is_pixels) or features.name == "jpeg":
        raise ValueError(
            f"this model is of {features.name} features, so it cannot correct the image's own "
            "values; fit a model to the pixels"
        )
    like = np.empty(spec.channels, np.result_type(spec.dtype, np.float32))

    def surveyed(image: Image) -> Image:
        # A Dask task sees only its chunk, and needs this from the whole image.
        robust_field(model, model.preprocessor.checked(image))
        return image

    work = partial(_corrected, model, like.dtype)
    return map_images(model, images.mapped(surveyed), work, like, n_jobs)


def _corrected(model: Fitted[TreePrior], dtype: np.dtype[Any], images: ImageSource) -> list[Array]:
    def compute(chunk: Chunk) -> Array:
        image = chunk.image
        pixels = chunk.pixels if image.mask is None else replace(image, mask=None).read(chunk.core)
        values = _with_nan(pixels, dtype)
        if model.background or model.parameters.emissions.bias_field:
            gain, offset = (_for_background if model.background else _for_field)(model, chunk)
            is_inside = True if chunk.pixels.valid is None else chunk.pixels.valid[..., None]
            np.copyto(values, values * gain + offset, "same_kind", where=is_inside)
        return values

    def one(given: Image) -> Array:
        image = model.preprocessor.checked(given)
        (values,) = map_chunks(
            [image],
            Features(),
            lambda chunks: list(map(compute, chunks)),
            missing=None,
            values_per_site=8 * image.channels,
            halo=0,
        )
        # The model may have been for the numbers that the file stores, not those that it means.
        calibration = given.raster and not image.raster and given.raster.calibration
        return calibration.apply(values) if calibration else values

    return list(map(one, images))


def _with_nan(pixels: Pixels, dtype: np.dtype[Any]) -> Array:
    values = pixels.values.astype(dtype)
    if pixels.valid is not None:
        values[~pixels.valid] = np.nan
    return values


def _for_field(model: Fitted[TreePrior], chunk: Chunk) -> tuple[Floats, Floats]:
    """The line that takes the states' means under the field back to their own, in each channel.

    A field that multiplies gives a gain, one that adds gives an offset, and the data say which.
    """
    emissions, scaling = model.parameters.emissions, model.preprocessor.scaling
    found, shares = robust_field(model, chunk.image), model.parameters.prior.shares
    assert found is not None
    own = scaling.to_user(found.centres)
    lit = scaling.to_user(found.centres + _LEVELS[:, None, None] * found.loadings)
    own_apart, lit_apart = own - shares @ own, lit - (shares @ lit)[:, None]
    # States that lie well within each other's noise say nothing about the gain, which is then 1.
    covariances = scaling.moments_to_user(emissions.means, emissions.state_covariances)[1]
    doubt = 0.01 * shares @ np.diagonal(covariances, 0, 1, 2) + np.finfo(float).tiny
    gains = (shares @ own_apart**2 + doubt) / np.maximum(
        shares @ (own_apart * lit_apart) + doubt, doubt
    )
    gains = gains.clip(1 / _MAX_GAIN, _MAX_GAIN)
    offsets = shares @ own - gains * (shares @ lit)
    field = evaluate_field(found.coefficients, chunk.image.shape, coordinates(chunk.core))
    gain, offset = (
        np.stack([np.interp(field, _LEVELS, column) for column in table.T], axis=-1)
        for table in (gains, offsets)
    )
    return gain, offset


def _for_background(model: Fitted[TreePrior], chunk: Chunk) -> tuple[Floats, Floats]:
    to_user = model.preprocessor.scaling.to_user
    gain, offset = (
        np.asarray(it, np.float64) for it in background_in(model, chunk.image, chunk.core)
    )
    return gain, to_user(-offset) - gain * to_user(np.zeros(offset.shape[-1]))

"""From a fitted model's states back to pixels, in the user's units, type and axes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._base import checks
from .._base.types import Array, Labels, Shape
from .._input.options import ChannelAxis
from .._models.fitted import Fitted

_MAX_SITES = 1 << 31


class Draw(NamedTuple):
    """An image drawn from a model, and the states behind it."""

    image: Array
    labels: Labels


@dataclass(frozen=True)
class Renderer:
    model: Fitted[Any]
    channel_axis: ChannelAxis

    def mean_colours(self, given: ArrayLike) -> Array:
        labels, states = np.asarray(given), len(self.model.colours)
        if (
            labels.dtype.kind not in "iu"
            or labels.min(initial=0) < -1
            or labels.max(initial=0) >= states
        ):
            raise ValueError(f"labels must be whole numbers from -1 to {states - 1}")
        picture = self._as_pixels(self.model.colours).take(labels, axis=0)
        if labels.min(initial=0) < 0:
            missing = np.broadcast_to((labels < 0)[..., None], picture.shape)
            picture = np.ma.MaskedArray(
                np.where(missing, picture.dtype.type(0), picture), missing.copy()
            )
        return self.with_user_axes(picture)

    def draw(
        self,
        sample_states: Callable[[Shape, int], Labels],
        shape: Shape,
        seed: int,
        *,
        in_mean_colours: bool,
    ) -> Draw:
        preprocessor = self.model.preprocessor
        features, ndim = preprocessor.features, preprocessor.spec.ndim
        if np.ndim(shape) != 1 or len(shape) != ndim:
            raise ValueError(f"shape is {shape!r}, but this model draws images with {ndim} axes")
        shape = tuple(checks.whole_number("each side of shape", n, 1, _MAX_SITES) for n in shape)
        checks.number("the number of sites in shape", np.prod(shape, dtype=float), 1, _MAX_SITES)
        grid = (1, *shape)[-3:]
        labels = features.expand(sample_states(features.site_shape(grid), seed), grid).reshape(
            shape
        )
        if in_mean_colours or not features.is_pixels:
            return Draw(self.mean_colours(labels), labels)
        rng = np.random.Generator(np.random.PCG64(seed))
        drawn = preprocessor.scaling.to_user(self.model.parameters.emissions.draw(labels, rng))
        return Draw(self.with_user_axes(self._as_pixels(drawn)), labels)

    def with_user_axes(self, picture: Array) -> Array:
        """From channels last to the arrangement in which the user gives images."""
        if picture.shape[-1] == 1 and not self.model.preprocessor.spec.has_channel_axis:
            return picture[..., 0]
        if self.channel_axis is None or self.channel_axis == "auto":
            return picture
        return np.moveaxis(picture, -1, self.channel_axis)

    def _as_pixels(self, values: Array) -> Array:
        dtype = np.dtype(self.model.preprocessor.spec.dtype)
        if dtype.kind in "iu":
            values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return values.astype(np.float32 if dtype.kind == "b" else dtype)

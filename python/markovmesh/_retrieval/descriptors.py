"""The classifier's three image descriptors, which suit different kinds of class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .._base.points import points_of
from .._base.types import Array, Floats, Sites
from .._input.source import ImageInput
from . import left_right
from .appearance import AppearanceFeatures
from .collection import map_each
from .fisher import FisherEncoder, GaussianMesh

#: "states" suits scenes, "texture" suits materials, and "parts" suits aligned objects.
#: Part of the model format, as are `_SIDE`, `_MIN_VARIANCE` and `_MEAN_WEIGHT`.
NAMES = ("states", "texture", "parts")
#: Fine texture matters more here than in search, and time less.
_SIDE = 256
#: The left-right mesh trains on whole images, and needs few.
_ALIGNED_IMAGES = 48
#: Variances below this count as none.
_MIN_VARIANCE = 2e-3
_MEAN_WEIGHT = 0.3


@dataclass(frozen=True)
class Descriptors:
    encoder: FisherEncoder
    parts: GaussianMesh | None

    @classmethod
    def fit(
        cls,
        appearance: AppearanceFeatures,
        items: Sequence[ImageInput],
        states: int,
        seed: int,
        *,
        with_parts: bool,
    ) -> Self:
        images = list(
            map_each(
                lambda item: appearance.read_zoomed(item, _SIDE, [1], long=False)[0],
                items,
                "reading",
            )
        )
        parts = left_right.fit(images[:_ALIGNED_IMAGES], appearance.floor) if with_parts else None
        return cls(FisherEncoder.fit(appearance, images, states, seed), parts)

    def describe(
        self, items: Sequence[ImageInput], names: Sequence[str], zooms: Sequence[float]
    ) -> dict[str, Array]:
        """For each of the named descriptors, `vectors[image, zoom]`."""
        appearance, is_long = self.encoder.appearance, "texture" in names
        described = list(
            map_each(
                lambda item: self.vectors(
                    appearance.read_zoomed(item, _SIDE, zooms, long=is_long), names
                ),
                items,
                "describing",
            )
        )
        return {name: np.array([each.pop(name) for each in described]) for name in names}

    def vectors(self, images: Sequence[Sites], names: Sequence[str]) -> dict[str, Array]:
        width = len(self.encoder.appearance.floor)
        short = [np.ascontiguousarray(sites[..., :width]) for sites in images]
        vectors = {}
        if "states" in names:
            vectors["states"] = self.encoder.vectors(short)
        if "texture" in names:
            vectors["texture"] = np.array([_log_covariance(sites) for sites in images])
        if "parts" in names and self.parts is not None:
            vectors["parts"] = left_right.vectors(self.parts, short)
        return {name: values.astype(np.float32) for name, values in vectors.items()}


def _log_covariance(sites: Sites) -> Floats:
    """The sites' mean and the logarithm of their covariance, which is a model with one state.

    How the features vary together changes less with light and distance than their levels do.
    """
    points = points_of([sites]).astype(np.float64)
    mean = points.mean(axis=0)
    points -= mean
    values, vectors = np.linalg.eigh(points.T @ points / len(points))
    logarithm = (vectors * np.log(np.maximum(values, 0) + _MIN_VARIANCE)) @ vectors.T
    # Each entry off the diagonal stands for two.
    logarithm *= np.where(np.eye(len(mean)), 1, np.sqrt(2))
    return np.concatenate([logarithm[np.tri(len(mean), dtype=bool)], _MEAN_WEIGHT * mean])

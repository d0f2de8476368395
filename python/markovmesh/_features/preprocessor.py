"""From the user's images to the sites that a model sees."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from .._base import progress
from .._base.boxes import middle
from .._base.points import points_of, thinned
from .._base.types import Array, Floats, Labels, Sites
from .._input.image import Image, Pixels
from .._input.spec import InputSpec
from .base import Features, FeaturesLike
from .patches import Patch, take_patches
from .registry import choose_features
from .scaling import Scaling

#: However many images there are, the sample grows to no more than this many times one image's.
_MAX_GROWTH = 16


@dataclass(frozen=True)
class Preprocessor:
    spec: InputSpec
    features: Features
    scaling: Scaling

    def checked(self, image: Image) -> Image:
        image = self.spec.in_own_units(image)
        self.spec.check(image, grey_is_colour=self.features.grey_is_colour)
        return image

    def encode(self, parts: list[Pixels]) -> list[Sites]:
        """Features in working units, for parts of images that `features.prepare` gave."""
        return self.scaling.apply(self.features.compute(parts))

    def rescaled(self, scaling: Scaling, sample: "Sample") -> tuple[Self, "Sample"]:
        """The preprocessor and its sample under another scaling."""
        if scaling is self.scaling:
            return self, sample
        sites = scaling.apply([patch.features for patch in sample.patches])
        return replace(self, scaling=scaling), replace(sample, sites=sites)


@dataclass(frozen=True)
class Sample:
    """The patches that training looks at."""

    patches: list[Patch]
    owners: list[int]  #: for each patch, the place of its image in the list
    sites: list[Sites]  #: for each patch, its features in working units

    @cached_property
    def points(self) -> Sites:
        """(sites, coordinates): the sites that are present."""
        return points_of(self.sites)

    def pilot(self) -> "Sample":
        """About a fifth of it: of one image's patches every other, and of each its middle."""
        step = 1 if len(set(self.owners)) > 1 else 2
        patches, sites = self.patches[::step], self.sites[::step]
        inner = {shape: middle(shape[:3], step / 5) for shape in {part.shape for part in sites}}
        boxes = [inner[part.shape] for part in sites]
        sites = [part[box].copy() for part, box in zip(sites, boxes, strict=True)]
        return Sample([*map(Patch.crop, patches, boxes)], self.owners[::step], sites)

    def mean_colours(self, labels: list[Labels], states: int) -> Floats:
        """(states, channels): the mean pixel of each label, or of all for an unused one."""
        channels = max(patch.pixels.values.shape[-1] for patch in self.patches)
        colours = [
            np.broadcast_to(patch.pixels.values, (*part.shape, channels))[_shown(patch, part)]
            for patch, part in zip(self.patches, labels, strict=True)
        ]
        owners = np.concatenate(
            [part[_shown(p, part)] for p, part in zip(self.patches, labels, strict=True)]
        )
        means = np.empty((states, channels))
        for channel, values in enumerate(np.concatenate(colours).T.astype(np.float64)):
            known = ~np.isnan(values)
            sums = np.bincount(owners[known], values[known], states)
            counts = np.bincount(owners[known], minlength=states)
            overall = sums.sum() / max(counts.sum(), 1)
            means[:, channel] = np.where(counts > 0, sums / np.maximum(counts, 1), overall)
        return means


def _shown(patch: Patch, labels: Labels) -> Array:
    return labels >= 0 if patch.pixels.valid is None else (labels >= 0) & patch.pixels.valid


class Budget(NamedTuple):
    """How much of one image training looks at."""

    sites: int | None  #: None is all of it, as one patch
    patch_sites: int | None = None  #: None is the usual size


def gather(
    images: Sequence[Image],
    features: FeaturesLike,
    budget: Callable[[Image], Budget],
    seed: int,
    **settings: Any,
) -> tuple[Preprocessor, Sample]:
    """Read each image once, and keep patches of it: all of its `budget` if it is the only one.

    `settings` go to the feature set.
    """
    if not images:
        raise ValueError("there are no images to fit; the list is empty")
    share = min(math.sqrt(len(images)), _MAX_GROWTH) / len(images)
    found: list[tuple[int, int, list[Patch]]] = []
    spec = chosen = None
    for index, image in enumerate(images):
        if spec is not None and chosen is not None:
            spec.check(image, grey_is_colour=chosen.grey_is_colour)
        if spec is None or chosen is None or not found:
            spec, chosen = InputSpec.of(image), choose_features(features, image, **settings)
        sites, patch_sites = budget(image)
        sites = sites and int(sites * share) + 1
        key = _fingerprint(image) if len(images) > 1 else 0
        taken = take_patches(image, chosen, sites, seed + key, patch_sites or chosen.patch_sites)
        found += [(key, index, taken)] if taken else []
        if len(images) > 1:
            progress.report("reading", index + 1, len(images))
    # Each image gets patches in other places, but the order of the list changes nothing.
    found.sort(key=itemgetter(0))
    patches = [patch for _, _, taken in found for patch in taken]
    owners = [index for _, index, taken in found for _ in taken]
    if spec is None or chosen is None or not patches:
        raise ValueError("there is no valid site to fit: every value is NaN, masked or no-data")
    parts = [patch.features for patch in patches]
    if len(widths := {part.values.shape[-1] for part in parts}) > 1:
        raise ValueError(f"features returned vectors of different lengths: {sorted(widths)}")
    if all(np.isnan(part.values).all() for part in parts):
        raise ValueError(
            "every site's features are NaN, as colours are when a channel is missing; "
            "drop the empty channel, or use features='pixels'"
        )
    scaling = chosen.scaling(parts)
    return Preprocessor(spec, chosen, scaling), Sample(patches, owners, scaling.apply(parts))


def _fingerprint(image: Image) -> int:
    """A number that depends on the picture, and not on its type or units."""
    return zlib.crc32(thinned(image.subsample(), 256).argsort(kind="stable").tobytes())

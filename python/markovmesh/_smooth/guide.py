"""An image whose edges attract changes of label."""

from dataclasses import dataclass, replace

import numpy as np

from .. import _native
from .._base.types import Box, Labels, Sites
from .._features.scaling import Scaling
from .._input.image import Image, ImageLike, as_image
from .._input.options import ChannelAxis
from .._io import check_aligned
from .._models.tree_prior import EdgeModel, neighbour_steps, typical_step
from .._training.patch_batch import PatchBatch

#: The edge strengths that are tried, in typical steps of the image.
_CONTRASTS = (3.0, 6.0, 12.0, 24.0)
#: An image is trusted in full if its squared steps are this much larger where the probabilities
#: step than elsewhere.
_FULL_AGREEMENT = 0.3
#: How much of the image itself is added to its blur, so that an edge is steepest where it lies.
_SHARP = 0.35


@dataclass(frozen=True)
class Guide:
    image: Image
    scaling: Scaling
    step: float  #: the typical distance between neighbours
    colours: list[Sites]  #: its sites in the training sample
    patches: list[Sites]  #: the same, denoised

    @classmethod
    def of(
        cls, image: ImageLike, given: Image, channel_axis: ChannelAxis, boxes: list[Box]
    ) -> "Guide | None":
        """None if the image is flat."""
        shape = getattr(image, "shape", None)
        if channel_axis == "auto" and shape is not None and not hasattr(image, "dims"):
            # The probabilities say which axes are space.
            is_last = tuple(shape[:-1]) == given.user_shape
            channel_axis = None if tuple(shape) == given.user_shape else -1 if is_last else "auto"
        opened = as_image(image, None, channel_axis)
        if opened.user_shape != given.user_shape:
            raise ValueError(
                f"image has {opened.user_shape} sites, but probabilities has {given.user_shape}"
            )
        if opened.raster and given.raster:
            check_aligned(opened.raster, given.raster)
        if given.mask is not None:
            opened = replace(opened, mask=given.mask)
        parts = opened.read_each(boxes)
        scaling = Scaling.fit(parts)
        colours = scaling.apply(parts)
        patches = denoised(colours)
        steps = neighbour_steps(patches, len(given.user_shape) == 3)
        step = typical_step(steps) if steps.size else 0.0
        return cls(opened, scaling, step, colours, patches) if step > 0 else None

    def sites(self, boxes: list[Box]) -> list[Sites]:
        return self.scaling.apply([self.image.read(box) for box in boxes])

    def trust(self, batch: PatchBatch) -> float:
        """From 0 to 1: whether the image steps where the probabilities in `batch` do."""
        ours, theirs = (
            batch.join(_native.edge_steps(parts, volume=batch.is_volume)).ravel() ** 2
            for parts in (self.patches, batch.patches)
        )
        both = ~np.isnan(ours + theirs)
        ours, theirs = ours[both].astype(np.float64), theirs[both]
        agreement = (ours @ theirs) * len(ours) / (ours.sum() * theirs.sum() + 1e-30) - 1
        return float(np.clip(agreement / _FULL_AGREEMENT, 0, 1))

    def matched(self, batch: PatchBatch, labels: Labels) -> EdgeModel:
        """The regression on the edges of the changes of `labels`, which were found without them."""
        changes = np.zeros((len(labels), len(self.image.user_shape)), np.float32)
        for part, out in zip(batch.split(labels), batch.split(changes), strict=True):
            for axis in range(-changes.shape[1], 0):
                out[..., axis] = np.diff(part, axis=axis, prepend=part.take([0], axis)) != 0
        changes[labels < 0] = 0
        trials = []
        for contrast in _CONTRASTS:
            edges = EdgeModel(contrast * self.step, batch.is_volume, 1.0)
            cuts = batch.join(edges.break_probabilities(self.patches))
            agreement = float((cuts * (changes - changes.mean())).sum(dtype=np.float64))
            slope = max(agreement, 0) / (float(np.square(cuts).sum(dtype=np.float64)) + 1)
            trials.append((slope * agreement, contrast, min(slope, 0.9)))
        _, contrast, ceiling = max(trials)
        return EdgeModel(contrast * self.step, batch.is_volume, ceiling)


def denoised(images: list[Sites]) -> list[Sites]:
    """For the edges alone, since noise must not cut sites off from their neighbours.

    Colours are taken as they are: a blur would give the sites on an edge those of other classes.
    """
    blurred = _native.blur(images, 1)
    for soft, sharp in zip(blurred, images, strict=True):
        soft += np.float32(_SHARP) * sharp
    return blurred

"""An image whose edges attract changes of label."""

from dataclasses import dataclass, replace

import numpy as np

from .. import _native
from .._base.types import Box, Labels, Sites
from .._features.scaling import Scaling
from .._input.image import ChannelAxis, Image, ImageLike, as_image
from .._io import check_aligned
from .._models.tree_prior import EdgeModel, neighbour_steps
from .._training.patch_batch import PatchBatch

#: The edge strengths that are tried, in typical steps of the image.
_CONTRASTS = (2.5, 5.0, 10.0)


@dataclass(frozen=True)
class Guide:
    image: Image
    scaling: Scaling
    step: float  #: the typical distance between neighbours
    is_blurred: bool = False

    @classmethod
    def of(
        cls, image: ImageLike, given: Image, channel_axis: ChannelAxis, boxes: list[Box]
    ) -> "Guide | None":
        shape = getattr(image, "shape", None)
        if channel_axis == "auto" and shape is not None:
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
        parts = [opened.read(box) for box in boxes]
        scaling = Scaling.fit(parts)
        steps = neighbour_steps(scaling.apply(parts), len(given.user_shape) == 3)
        step = max(float(np.median(steps)), 0.3 * float(steps.mean())) if steps.size else 0.0
        return cls(opened, scaling, step) if step > 0 else None

    def sites(self, boxes: list[Box]) -> list[Sites]:
        # A lone noisy pixel must not cut itself off from all its neighbours.
        sites = _native.despeckle(self.scaling.apply([self.image.read(box) for box in boxes]))
        return _native.blur(sites, 2) if self.is_blurred else sites

    def _shares_noise(
        self, batch: PatchBatch, boxes: list[Box], residuals: Sites, changes: Sites
    ) -> bool:
        """Whether, inside regions, the classifier's errors step where the image does."""
        sites = self.scaling.apply([self.image.read(box) for box in boxes])
        ours, theirs = (
            np.nan_to_num(
                batch.join(_native.edge_steps(parts, volume=batch.is_volume))[changes == 0]
            )
            for parts in (sites, batch.split(residuals))
        )
        ours, theirs = np.minimum(ours, 3 * self.step), theirs.clip(max=6)
        return ours.size > 0 and bool(
            (ours * theirs).mean() - ours.mean() * theirs.mean() > 0.3 * ours.std() * theirs.std()
        )

    def matched(
        self, batch: PatchBatch, boxes: list[Box], labels: Labels, residuals: Sites | None
    ) -> tuple["Guide", EdgeModel]:
        """Trust the edges as far as they predict changes of `labels`, found without them.

        `residuals` are the classifier's, if they are white noise. Should that be the image's own
        noise, it is blurred away so that it does not count twice.
        """
        changes = np.zeros((len(labels), len(self.image.user_shape)), np.float32)
        for part, out in zip(batch.split(labels), batch.split(changes), strict=True):
            for axis in range(-changes.shape[1], 0):
                out[..., axis] = np.diff(part, axis=axis, prepend=part.take([0], axis)) != 0
        changes[labels < 0] = 0
        guide, trials = self, []
        if residuals is not None and self._shares_noise(batch, boxes, residuals, changes):
            guide = replace(self, is_blurred=True)
        sites = guide.sites(boxes)
        for contrast in _CONTRASTS:
            edges = EdgeModel(contrast * self.step, batch.is_volume, 1.0)
            cuts = batch.join(edges.break_probabilities(sites))
            agreement = float((cuts * (changes - changes.mean())).sum(dtype=np.float64))
            slope = max(agreement, 0) / (float(np.square(cuts).sum(dtype=np.float64)) + 1)
            trials.append((slope * agreement, contrast, min(slope, 0.9)))
        _, contrast, ceiling = max(trials)
        return guide, EdgeModel(contrast * self.step, batch.is_volume, ceiling)

"""What the classifier says nearby about each of an image's colours.

Its patches of error mostly come from texture and context, so sites of one colour seldom all share
them. This is a dense CRF's bilateral term, on a coarse grid of places and clusters of colours.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .. import _native
from .._base.points import thinned
from .._base.types import Floats, Sites
from .._tiling.grid import min_halo
from .._training.patch_batch import PatchBatch

_CLUSTERS, _CLUSTERED_SITES = 32, 1000
#: A cell's side, and the passes that blur the cells' sums, in a flat image and in a volume.
_SIDE, _PASSES = (16, 8), (2, 1)
#: A cluster's mean over the image counts as this many sites of each cell.
_PRIOR_SITES = 1.0
_FLOOR = 0.05


@dataclass(frozen=True)
class ColourEvidence:
    centres: Sites  #: (clusters, channels)
    means: Sites  #: (clusters, classes): the mean probabilities over the image
    shares: Floats  #: what a colour's mean probabilities are compared with
    weight: float
    is_volume: bool

    @classmethod
    def fit(
        cls, batch: PatchBatch, images: list[Sites], shares: Floats, weight: float, seed: int
    ) -> Self:
        points = np.nan_to_num(thinned(batch.join(images)[batch.present], _CLUSTERED_SITES))
        centres = _native.kmeans_fit(points, min(_CLUSTERS, len(points)), 1, seed)
        clusters = batch.join(_native.kmeans_assign(images, centres))[batch.present]
        # Sites with no colour are in cluster -1.
        sums = _native.class_sums(batch.points, clusters + np.ones(1, np.int32), len(centres) + 1)
        means = sums[1:] + sums.sum(axis=0) / sums.sum()
        return cls(centres, means / means.sum(axis=1)[:, None], shares, weight, batch.is_volume)

    @property
    def halo(self) -> int:
        """Whole cells, enough for a chunk to get the evidence that the whole image would."""
        side = _SIDE[self.is_volume]
        return side * (math.ceil(min_halo(self.is_volume) / side) + _PASSES[self.is_volume])

    def weighted(self, factor: float) -> Self:
        return replace(self, weight=self.weight * factor)

    def scores(self, probabilities: Sites, image: Sites) -> Sites:
        """The weighted log of the mean probabilities of each site's colour, over the shares."""
        (clusters,) = _native.kmeans_assign([image], self.centres)
        side, (count, classes) = _SIDE[self.is_volume], self.means.shape
        grid = tuple(-(-n // side) for n in clusters.shape)
        cells = np.arange(1, 1 + math.prod(grid) * count, count, dtype=np.int32).reshape(grid)
        for axis, size in enumerate(clusters.shape):
            cells = cells.take(np.arange(size) // side, axis)
        # Bin 0 takes the sites with no colour or no probabilities, and has no evidence.
        bins = cells + clusters
        bins[(clusters < 0) | np.isnan(probabilities[..., 0])] = 0
        sums = _native.class_sums(
            probabilities.reshape(-1, classes), bins.ravel(), math.prod(grid) * count + 1
        )
        (nearby,) = _native.blur([sums[1:].reshape(*grid, -1)], _PASSES[self.is_volume])
        means = nearby.reshape(-1, count, classes) + np.float32(_PRIOR_SITES) * self.means
        means /= np.einsum("...k->...", means)[..., None]
        ratios = (means + np.float32(_FLOOR)) / (self.shares + _FLOOR).astype(np.float32)
        evidence = np.float32(self.weight) * np.log(ratios).reshape(-1, classes)
        return np.asarray(np.pad(evidence, [(1, 0), (0, 0)]).take(bins, axis=0))

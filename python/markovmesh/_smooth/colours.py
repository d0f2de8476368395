"""What the classifier says elsewhere about each of an image's colours.

Its patches of error mostly come from texture and context, so sites of one colour seldom all share
them. This stands in for the long reach of a dense CRF's bilateral term.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .. import _native
from .._base.points import thinned
from .._base.types import Floats, Sites
from .._training.patch_batch import PatchBatch

_CLUSTERS, _CLUSTERED_SITES = 32, 1000
#: Each cluster is drawn to the whole image's shares by this many sites.
_PRIOR_SITES = 5
_FLOOR = 0.05


@dataclass(frozen=True)
class ColourEvidence:
    centres: Sites  #: (clusters, channels)
    #: (clusters + 1, classes); the last row, for sites with no colour, is 0.
    log_ratios: Sites

    @classmethod
    def fit(cls, batch: PatchBatch, images: list[Sites], priors: Floats, seed: int) -> Self:
        """The mean probabilities of each cluster of colours, over the training shares."""
        colours = batch.join(images)
        points = np.nan_to_num(thinned(colours[batch.present], _CLUSTERED_SITES))
        centres = _native.kmeans_fit(points, min(_CLUSTERS, len(points)), 1, seed)
        clusters = batch.join(_native.kmeans_assign(images, centres))[batch.present]
        members = (clusters == np.arange(len(centres))[:, None]).astype(np.float32)
        sums = members @ batch.points
        shares = (sums.sum(axis=0) + 1e-9) / (sums.sum() + 1e-9 * sums.shape[1])
        means = (sums + _PRIOR_SITES * shares) / (sums.sum(axis=1, keepdims=True) + _PRIOR_SITES)
        ratios = np.log((means + _FLOOR) / (priors + _FLOOR))
        return cls(centres, np.pad(ratios, [(0, 1), (0, 0)]).astype(np.float32))

    def weighted(self, weight: float) -> Self:
        return replace(self, log_ratios=self.log_ratios * np.float32(weight))

    def scores(self, image: Sites) -> Sites:
        (clusters,) = _native.kmeans_assign([image], self.centres)
        return self.log_ratios.take(clusters, axis=0)

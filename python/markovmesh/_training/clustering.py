"""Views of the lattices' sites, each cut into many clusters, with the sums that score a grouping.

The views are the image as it is, its block means, and the image less each field.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from .. import _native
from .._base.points import points_of, sorted_sample
from .._base.types import Labels, Sites
from .._models.emissions import Gaussians
from .heights import PowerLaw
from .lattice import LatticeSample

#: The distances in sites at which increments are taken. Most are past the blur of an edge, and
#: short of glows and stains; the last sees large regions with soft edges.
_LAGS = (8, 12, 32, 192)
#: The cost in nats if every pair of neighbours had different labels. Without it, cutting noise in
#: two would explain most of the noise.
_POTTS = 3.0
#: Directions of colour with less than this share of the variance count for little. JPEG's chroma
#: blocks lie there.
_RIDGE = 0.06
#: Clusters beyond the number of classes; fewer would place the boundaries too coarsely.
_SPARE_CLUSTERS = 46
#: The radii in pixels of the rough backgrounds that are tried: for strokes, and for cells.
_RADII = (16, 64)

#: The radius of a rough background, and whether it is brighter than the objects.
Opening = tuple[int, bool]


@dataclass(frozen=True)
class Clustering:
    """The lattices' sites, smoothed and less a field, in many clusters."""

    #: The rough background that was taken out, or the emissions whose bias field was.
    source: Opening | Gaussians | None
    is_coarse: bool  #: whether the sites are block means, and not lightly blurred
    fields: list[Sites]  #: what was taken from each lattice
    values: list[Sites]  #: what was left
    whiten: Sites
    centres: Sites
    clusters: list[Labels]  #: for each lattice
    sums: _native.IncrementSums  #: of the image as it is
    levelled: _native.IncrementSums | None  #: of the image less its rough background

    def assign(self, images: list[Sites]) -> list[Labels]:
        """The cluster of each site, smoothed about as the lattices were. The field must be out."""
        return _assign(_native.blur(images, 4 if self.is_coarse else 1), self.whiten, self.centres)


class Views:
    """Makes the clusterings whose groupings compete."""

    def __init__(self, sample: LatticeSample, max_states: int) -> None:
        self._sample, self._lattices = sample, sample.lattices
        self._clusters = max_states + _SPARE_CLUSTERS
        smooth = [lattice.smooth[0] for lattice in self._lattices]
        points = points_of(smooth)
        # The working units come from the patches, which a transposed image has elsewhere.
        spread = np.nan_to_num(points).std(axis=0, dtype=np.float64) if sample.has_channels else 1.0
        self._units = np.float32(1) / np.maximum(spread, 1e-6).astype(np.float32)
        scaled = [part * self._units for part in smooth]
        self._laws = PowerLaw.for_each(scaled, [it.owner for it in self._lattices])
        self._heights = [law(part) for law, part in zip(self._laws, scaled, strict=True)]
        # A site that lacks some channels has no increments, unless most sites do.
        are_rare = np.isnan(points).any(axis=1).mean() < 0.5
        self._left_out = [np.isnan(part).any(axis=-1) & are_rare for part in smooth]

    def flat(self) -> list[Clustering]:
        """With no field: lightly blurred, and in block means for an image with much noise."""
        zeros = [np.zeros_like(lattice.raw) for lattice in self._lattices]
        views = (False, True) if self._sample.overviews else (False,)
        return [self._clustered(None, zeros, is_coarse) for is_coarse in views]

    def rough(self) -> list[Clustering]:
        found, overviews = [], self._sample.overviews
        for opening in itertools.product(_RADII if overviews else (), (False, True)):
            coarse = {owner: it.background(*opening) for owner, it in overviews.items()}
            fields = [coarse[lattice.owner].at(lattice.places) for lattice in self._lattices]
            found.append(self._clustered(opening, fields))
        return found

    def under(self, emissions: Gaussians, columns: list[Sites]) -> Clustering:
        """With the emissions' bias field taken out, whose values on the lattices are `columns`."""
        smooth = [lattice.smooth[0] for lattice in self._lattices]
        return self._clustered(emissions, field_effects(emissions, smooth, columns))

    def _clustered(
        self, source: Opening | Gaussians | None, fields: list[Sites], is_coarse: bool = False
    ) -> Clustering:
        smooth = self._sample.coarse() if is_coarse else [it.smooth for it in self._lattices]
        corrected = [part - field for part, field in zip(smooth, fields, strict=True)]
        values = [part[0] for part in corrected]
        points = sorted_sample(points_of(values) * self._units, 2048)
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(points.T, ddof=0)))
        lengths = np.sqrt(variances + _RIDGE * variances.sum() + 1e-12)
        whiten = (directions / lengths).astype(np.float32)
        centres = _native.kmeans_fit(points @ whiten, self._clusters, 1, 0)
        count, whiten = len(centres), np.reshape(self._units, (-1, 1)) * whiten
        pairs, clusters = np.zeros((count + 1) ** 2), []
        for part, left_out in zip(corrected, self._left_out, strict=True):
            own, *neighbours = _assign(list(part), whiten, centres)
            own[left_out] = -1
            clusters.append(own)
            for other in neighbours:
                places = (own.astype(np.intp) + 1) * (count + 1) + other + 1
                pairs += np.bincount(places.ravel(), minlength=len(pairs))
        adjacent = pairs.reshape(count + 1, -1)[1:, 1:]
        potts = _POTTS * (adjacent + adjacent.T) / max(adjacent.sum(), 1)
        lags = [[max(round(lag / it.stride), 1) for it in self._lattices] for lag in _LAGS]
        rest = clusters, [law.weight for law in self._laws], lags, potts, _RIDGE
        sums, levelled = _native.IncrementSums(self._heights, *rest), None
        if isinstance(source, tuple):
            parts = zip(self._heights, self._laws, fields, strict=True)
            heights = [own - law(field * self._units) for own, law, field in parts]
            levelled = _native.IncrementSums(heights, *rest)
        return Clustering(
            source, is_coarse, fields, values, whiten, centres, clusters, sums, levelled
        )


def field_effects(emissions: Gaussians, images: list[Sites], columns: list[Sites]) -> list[Sites]:
    """What a bias field, whose values are `columns`, adds to each site in its likeliest state."""
    assert emissions.bias_field
    loadings = emissions.bias_field.loadings[:, 0].astype(np.float32)
    scores = emissions.native.scores(
        [np.concatenate(pair, -1) for pair in zip(images, columns, strict=True)]
    )
    return [
        column * loadings[own.argmax(axis=-1)] for column, own in zip(columns, scores, strict=True)
    ]


def _assign(images: list[Sites], whiten: Sites, centres: Sites) -> list[Labels]:
    if len(whiten) == 1:
        return _native.kmeans_assign(images, centres / whiten)
    whitened = []
    for sites in images:
        whitened.append(np.nan_to_num(sites) @ whiten)
        whitened[-1][np.isnan(sites).all(axis=-1)] = np.nan
    return _native.kmeans_assign(whitened, centres)

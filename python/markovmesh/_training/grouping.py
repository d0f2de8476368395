"""Chooses classes by the edges: the grouping of many clusters that best explains the increments.

The core's `IncrementSums` has the criterion. Here are the values that it is measured on, and the
clusterings that compete: of the image as it is, in block means, and less each field.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from .. import _native
from .._base.points import points_of, thinned
from .._base.types import Array, Floats, Labels, Sites
from .._models.emissions import Gaussians
from .lattice import LatticeSample
from .loop import MIN_GAIN
from .patch_batch import PatchBatch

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
#: Two classes that score this many nats are plain to see.
_PLAIN = 0.4
#: Increments are of this power of the height above black, so that dim objects count beside bright
#: ones. Black lies below the darkest values by `_PEDESTAL` times the median's height, or the
#: differences among the darkest would outweigh all others.
_POWER, _PEDESTAL = 0.25, 2.5
#: On a black background, it lies below by this share of the range.
_MIN_PEDESTAL = 0.01
#: The share of the values at each end that do not count for that range.
_EXTREME = 0.001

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

    def group(self, states: int) -> "Grouping":
        classes, score = (self.levelled or self.sums).group(states)
        # A background may also have swallowed large objects, and left their texture. So it spares
        # the labels a stain only if they explain most of the rest.
        if self.levelled and score < math.log(states / 2) + _PLAIN:
            classes, score = self.sums.group(states)
        score -= MIN_GAIN * (self.source is not None or self.is_coarse)
        return Grouping(self, np.array([*classes, -1], np.int16), score)


@dataclass(frozen=True)
class Grouping:
    clustering: Clustering
    classes: Labels  #: of the clusters; its last entry, -1, is for missing sites
    score: float

    @property
    def states(self) -> int:
        return int(self.classes.max()) + 1

    def on_lattices(self) -> list[Labels]:
        return [self.classes.take(part) for part in self.clustering.clusters]

    def log_likelihood(self) -> float:
        """Per site and up to a constant, if each class is one round Gaussian."""
        classes = PatchBatch.join(self.on_lattices())
        values, classes = (
            np.nan_to_num(PatchBatch.join(self.clustering.values))[classes >= 0],
            classes[classes >= 0],
        )
        sums = np.array([np.bincount(classes, channel) for channel in values.T])
        between = (np.square(sums) / np.maximum(np.bincount(classes), 1)).sum()
        return (
            -math.log(max(np.square(values, dtype=np.float64).sum() - between, 1e-12) / len(values))
            / 2
        )

    def overlaps(self, emissions: Gaussians) -> Floats:
        """[class, state]: intersection over union with where each state is the likeliest."""
        scores = replace(emissions, bias_field=None).native.scores(self.clustering.values)
        classes, states = (
            PatchBatch.join(self.on_lattices()),
            PatchBatch.join(scores).argmax(axis=1),
        )
        both = np.zeros((len(emissions.means),) * 2)
        np.add.at(both, (classes[classes >= 0], states[classes >= 0]), 1)
        return np.asarray(both / np.maximum(both.sum(axis=0) + both.sum(axis=1)[:, None] - both, 1))

    def renumbered(self, numbers: Array) -> Self:
        return replace(self, classes=np.array([*numbers, -1], np.int16)[self.classes])

    def label(self, images: list[Sites]) -> list[Labels]:
        """The class of each site, smoothed about as the lattices were. The field must be out."""
        own = self.clustering
        smooth = _native.blur(images, 4 if own.is_coarse else 1)
        return [self.classes.take(part) for part in _assign(smooth, own.whiten, own.centres)]


class GroupingSearch:
    """The clusterings whose groupings compete."""

    def __init__(self, sample: LatticeSample, max_states: int) -> None:
        self._sample, self._lattices = sample, sample.lattices
        self._clusters = max_states + _SPARE_CLUSTERS
        smooth = [lattice.smooth[0] for lattice in self._lattices]
        # The working units come from the patches, which a transposed image has elsewhere.
        spread = (
            np.nan_to_num(points_of(smooth)).std(axis=0, dtype=np.float64)
            if sample.has_channels
            else 1.0
        )
        self._units = np.float32(1) / np.maximum(spread, 1e-6).astype(np.float32)
        scaled = [part * self._units for part in smooth]
        self._laws = _PowerLaw.for_each(scaled, [it.owner for it in self._lattices])
        self._heights = [law(part) for law, part in zip(self._laws, scaled, strict=True)]
        # A site that lacks some channels has no increments, unless most sites do.
        gaps = [np.isnan(part).any(axis=-1) for part in smooth]
        are_rare = 2 * np.count_nonzero(np.isnan(points := points_of(smooth)).any(axis=1)) < len(
            points
        )
        self._left_out = [part & are_rare for part in gaps]

    def flat(self) -> list[Clustering]:
        """With no field: lightly blurred, and in block means for an image with much noise."""
        zeros = [np.zeros_like(lattice.raw) for lattice in self._lattices]
        return [
            self._clustered(None, zeros, is_coarse)
            for is_coarse in {False, bool(self._sample.overviews)}
        ]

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
        whiten = (directions / np.sqrt(variances + _RIDGE * variances.sum() + 1e-12)).astype(
            np.float32
        )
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
        sums, levelled = _native.IncrementSums(self._heights, clusters, lags, potts, _RIDGE), None
        if isinstance(source, tuple):
            parts = zip(self._heights, self._laws, fields, strict=True)
            heights = [own - law(field * self._units) for own, law, field in parts]
            levelled = _native.IncrementSums(heights, clusters, lags, potts, _RIDGE)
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


def sorted_sample(points: Sites, limit: int) -> Sites:
    """Points taken evenly by brightness, and so the same however images are turned or listed."""
    points = np.nan_to_num(points)
    return np.asarray(points[thinned(np.einsum("sc->s", points).argsort(), limit)])


def best_grouping(clusterings: Iterable[Clustering], states: int) -> Grouping:
    return max((clustering.group(states) for clustering in clusterings), key=attrgetter("score"))


def _assign(images: list[Sites], whiten: Sites, centres: Sites) -> list[Labels]:
    if len(whiten) == 1:
        return _native.kmeans_assign(images, centres / whiten)
    whitened = []
    for sites in images:
        whitened.append(np.nan_to_num(sites) @ whiten)
        whitened[-1][np.isnan(sites).all(axis=-1)] = np.nan
    return _native.kmeans_assign(whitened, centres)


class _PowerLaw(NamedTuple):
    """Turns values into the heights whose increments are to be explained."""

    low: Sites
    black: Sites
    span: Sites

    @classmethod
    def for_each(cls, parts: list[Sites], owners: list[int]) -> list[Self]:
        """One for each part. The parts of one image share their black."""
        bottom, top = np.quantile(np.nan_to_num(points_of(parts)), [_EXTREME, 1 - _EXTREME], axis=0)
        laws = {}
        for owner in set(owners):
            points = np.nan_to_num(
                points_of([it for it, own in zip(parts, owners, strict=True) if own == owner])
            )
            low, median = (
                np.quantile(points, [_EXTREME, 0.5], axis=0) if len(points) else (bottom, bottom)
            )
            black = low - _PEDESTAL * (median - low) - _MIN_PEDESTAL * (top - bottom)
            laws[owner] = cls(*np.array([low, black, np.maximum(top - black, 1e-6)], np.float32))
        return [laws[owner] for owner in owners]

    def __call__(self, values: Sites) -> Sites:
        share = (np.maximum(np.nan_to_num(values), self.low) - self.black) / self.span
        # Each channel keeps its own range, so that none gains weight.
        return np.asarray(share**_POWER * self.span)

"""Views of the lattices' sites, each cut into many clusters, with the sums that score a grouping.

The views are the image as it is, its block means, and the image less each field.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from .. import _native
from .._base.points import by_channel, or_zero
from .._base.types import Floats, Labels, Sites
from .._models.background import shadow_gain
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
#: The share of the light that the darkest objects are taken to absorb, since black is not known.
_ABSORBED = 0.6

#: The radius of a rough background, and whether it is brighter than the objects.
Opening = tuple[int, bool]


class View(NamedTuple):
    """One way of looking at the lattices' sites."""

    #: The rough background that is taken out, or the emissions whose bias field is.
    source: Opening | Gaussians | None
    is_coarse: bool  #: whether the sites are block means, and not lightly blurred
    fields: list[Sites]  #: what is taken from each lattice, if there is a source
    light: Floats | None = None  #: for `shadow_gain`, under a bright background

    def levelled(self, parts: list[Sites]) -> list[Sites]:
        """Values on the lattices, without the field."""
        if self.light is not None:
            pairs = zip(parts, self.fields, strict=True)
            return [(part - field) * shadow_gain(field, self.light) for part, field in pairs]
        return [*map(np.subtract, parts, self.fields)] if self.source else parts


@dataclass(frozen=True)
class Clustering:
    """A view's sites in many clusters."""

    view: View
    values: list[Sites]  #: each lattice's, smoothed and less the field
    whitening: Sites  #: (coordinates, channels)
    centres: Sites  #: (clusters, coordinates)
    clusters: list[Labels]  #: for each lattice
    adjacent: Floats  #: [axis, earlier, later]: how often the clusters are neighbours
    plain: _native.Dendrogram  #: for the image as it is
    levelled: _native.Dendrogram | None  #: for the image less its rough background


class Views:
    """Makes the views whose groupings compete, and their clusterings."""

    def __init__(self, sample: LatticeSample, max_states: int) -> None:
        self._sample, self._lattices = sample, sample.lattices
        self._clusters = max_states + _SPARE_CLUSTERS
        planes = [by_channel(lattice.smooth[0]) for lattice in self._lattices]
        gaps = [np.isnan(part) for part in planes]
        present = [~part.all(axis=0) for part in gaps]
        points = [
            part.reshape(len(part), -1).compress(kept.ravel(), axis=1)
            for part, kept in zip(planes, present, strict=True)
        ]
        joined = np.hstack(points)
        # The working units come from the patches, which a transposed image has elsewhere.
        spread = or_zero(joined).std(axis=1) if sample.has_channels else np.ones(len(joined))
        self._units = 1 / np.maximum(spread, 1e-6, dtype=np.float32).reshape(-1, 1, 1, 1)
        self._laws = PowerLaw.for_each(
            [part * self._units[..., 0, 0] for part in points], [it.owner for it in self._lattices]
        )
        self._heights = self._in_heights(planes)
        # A site that lacks some channels has no increments, unless most sites do.
        if np.isnan(joined).any(axis=0).mean() < 0.5:
            present = [~part.any(axis=0) for part in gaps]
        for heights, kept in zip(self._heights, present, strict=True):
            heights[0][~kept] = np.nan

    def _in_heights(self, planes: Iterable[Sites]) -> list[Sites]:
        return [law(part * self._units) for law, part in zip(self._laws, planes, strict=True)]

    def flat(self) -> list[View]:
        """With no field: lightly blurred, and in block means for an image with much noise."""
        kinds = (False, True) if self._sample.overviews else (False,)
        return [View(None, is_coarse, []) for is_coarse in kinds]

    def rough(self) -> list[View]:
        openings = [*itertools.product(_RADII, (False, True))]
        if not self._sample.overviews or not openings:
            return []
        # For each lattice, under each opening. An image's backgrounds go before the next are made.
        rows = []
        for owner, lattices in itertools.groupby(self._lattices, attrgetter("owner")):
            backgrounds = self._sample.overviews[owner].backgrounds(openings)
            rows += [[it.at(lattice.places) for it in backgrounds] for lattice in lattices]
        columns = map(list, zip(*rows, strict=True))
        return [
            View((radius, is_bright), False, fields, self._light(fields) if is_bright else None)
            for (radius, is_bright), fields in zip(openings, columns, strict=True)
        ]

    def _light(self, fields: list[Sites]) -> Floats:
        pairs = zip(fields, self._lattices, strict=True)
        usual = np.concatenate([field[~np.isnan(it.raw)] for field, it in pairs]).mean(
            dtype=np.float64
        )
        levels = np.mean([(law.low, law.median) for law in self._laws], axis=0)
        darkest, median = (levels / self._units.ravel()).mean(axis=1)
        depth = max(usual - darkest, 1e-3)
        # Where most of the image is itself dark, it is the ground and has absorbed nothing.
        absorbed = _ABSORBED * min(max((median - darkest) / depth, 1e-3), 1)
        return np.array([usual - depth / absorbed, usual])

    def under(self, emissions: Gaussians, columns: list[Sites]) -> View:
        """With the emissions' bias field taken out, whose values on the lattices are `columns`."""
        smooth = [lattice.smooth[0] for lattice in self._lattices]
        return View(emissions, False, _field_effects(emissions, smooth, columns))

    def clustered(self, views: list[View]) -> list[Clustering]:
        inputs = [(self._windows(view), self._heights_under(view)) for view in views]
        lags = [
            ([max(round(lag / lattice.stride), 1) for lag in _LAGS], law.weight)
            for lattice, law in zip(self._lattices, self._laws, strict=True)
        ]
        units = self._units.ravel().tolist()
        found = _native.cluster_views(
            inputs, self._heights, lags, units, self._clusters, (_POTTS, _RIDGE)
        )
        return [
            Clustering(view, [own for own, _ in windows], *parts)
            for view, (windows, _), parts in zip(views, inputs, found, strict=True)
        ]

    def _windows(self, view: View) -> list[tuple[Sites, list[Sites | None]]]:
        smooth = self._sample.coarse() if view.is_coarse else [it.smooth for it in self._lattices]
        windows = []
        for lattice, (own, *neighbours) in zip(self._lattices, view.levelled(smooth), strict=True):
            windows.append((own, [neighbours.pop(0) if n > 1 else None for n in lattice.grid]))
        return windows

    def _heights_under(self, view: View) -> list[Sites] | None:
        if not isinstance(view.source, tuple):
            return None
        return [*map(np.subtract, self._heights, self._in_heights(map(by_channel, view.fields)))]


def _field_effects(emissions: Gaussians, images: list[Sites], columns: list[Sites]) -> list[Sites]:
    """What a bias field, whose values are `columns`, adds to each site in its likeliest state."""
    assert emissions.bias_field
    loadings = emissions.bias_field.loadings[:, 0].astype(np.float32)
    scores = emissions.native.scores(
        [np.concatenate(pair, -1) for pair in zip(images, columns, strict=True)]
    )
    return [
        column * loadings.take(own.argmax(axis=-1), axis=0)
        for column, own in zip(columns, scores, strict=True)
    ]

"""Cuts a mask where it narrows, or where a dark seam crosses it.

Every pixel climbs the distance map to a peak, which gives too many basins. Neighbours then merge
unless the cut between them is deep enough. Depths are ratios, so they hold at any size.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .._base.types import Array, Floats
from . import kernels

#: A seam counts once it is this much darker than the two sides, which texture seldom is.
_TEXTURE = 0.05
#: Regions up to this many times as long as they are wide need no deeper a cut than discs do.
_OVAL = 1.5
#: Where three objects meet, the distance has a peak of its own. Its basin is less than this share
#: of the peak's disc, and has a cut less deep than this.
_JUNCTION_SHARE, _JUNCTION_DEPTH = 0.6, 0.2


def ball_measure(radius: Array, axes: int) -> Array:
    """The area of a disc or the volume of a ball."""
    return np.asarray(math.pi ** (axes / 2) / math.gamma(axes / 2 + 1) * radius**axes)


class Regions(NamedTuple):
    peak: Array  #: the radius of the largest disc inside
    pixels: Array
    #: The sums of the distance, and of the distance times the brightness: rims count for little.
    weight: Array
    light: Array

    def merged(self, groups: Array) -> "Regions":
        peak = np.zeros(groups.max(initial=-1) + 1, np.float32)
        np.maximum.at(peak, groups, self.peak)
        return Regions(peak, *(np.bincount(groups, column) for column in self[1:]))


class Cuts(NamedTuple):
    """Where two regions meet."""

    a: Array
    b: Array
    #: The largest distance and the greatest brightness along the cut. A seam is dark from end to
    #: end, unlike a cut through a dark spot.
    saddle: Array
    bridge: Array

    def between(self, groups: Array) -> "Cuts":
        """One cut for each pair of the groups that touch."""
        a, b = groups[self.a], groups[self.b]
        kept = np.flatnonzero(a != b)
        a, b = np.minimum(a, b)[kept], np.maximum(a, b)[kept]
        pairs, pair = np.unique(a * len(groups) + b, return_inverse=True)
        saddle, bridge = np.zeros((2, len(pairs)), np.float32)
        np.maximum.at(saddle, pair, self.saddle[kept])
        np.maximum.at(bridge, pair, self.bridge[kept])
        a, b = np.divmod(pairs, len(groups))
        return Cuts(a, b, saddle, bridge)


@dataclass(frozen=True)
class Basins:
    of_pixel: Array  #: the basin of each pixel of the mask, in raster order
    regions: Regions
    cuts: Cuts
    spacing: Floats

    @classmethod
    def of(cls, mask: Array, distance: Array, brightness: Array | None, spacing: Floats) -> Self:
        """`distance` and `brightness` are positive, with a value for each pixel of the mask."""
        brightness = np.ones_like(distance) if brightness is None else brightness
        # The root lets a seam part two basins, without making one of every bright spot.
        basin, contacts = kernels.basins(mask, distance * np.sqrt(brightness), spacing)
        pixels = Regions(distance, np.ones(len(basin)), distance, distance * brightness)
        here, there = contacts.T
        width = (distance[here] + distance[there]) / 2
        seam = np.minimum(brightness[here], brightness[there])
        cuts = Cuts(here, there, width, seam).between(basin)
        return cls(basin, pixels.merged(basin), cuts, spacing)

    def merge(self, min_depth: float, min_pixels: float = 0) -> tuple[Array, Regions]:
        """The region of each pixel, and the regions, once only the deep cuts are left.

        In each round a region joins the neighbour across its shallowest cut, if that one is the
        higher. So a sliver between two objects goes to one of them, and does not join the two.
        Last, junctions and regions under `min_pixels` join a neighbour however deep the cut.
        """
        regions, cuts = self.regions, self.cuts
        owner = np.arange(len(regions.peak))
        while True:
            own = np.arange(len(regions.peak))
            across, depth = _shallowest(cuts, self._depths(regions, cuts), len(own))
            joins = (depth < min_depth) & _precedes(regions.peak, own, across)
            if not joins.any():
                neighbours = np.bincount(np.append(cuts.a, cuts.b), minlength=len(own))
                is_small = regions.pixels < _JUNCTION_SHARE * self._balls(regions)
                is_small &= (neighbours >= 3) & (depth < _JUNCTION_DEPTH)
                is_small |= (neighbours > 0) & (regions.pixels < min_pixels)
                joins = is_small & (~is_small[across] | _precedes(regions.peak, own, across))
            if not joins.any():
                return owner[self.of_pixel], regions
            parent = np.where(joins, across, own)
            groups = _trees(parent)
            owner, regions = groups[owner], regions.merged(groups)
            cuts = cuts.between(groups)

    def _balls(self, regions: Regions) -> Array:
        """The pixels in the largest disc or ball of each region."""
        return np.asarray(ball_measure(regions.peak, len(self.spacing)) / self.spacing.prod())

    def _depths(self, regions: Regions, cuts: Cuts) -> Array:
        """How much narrower and darker each cut is than its two sides."""
        pixels = regions.pixels[cuts.a] + regions.pixels[cuts.b]
        brightness = regions.light / regions.weight
        neck = 1 - cuts.saddle / np.minimum(regions.peak[cuts.a], regions.peak[cuts.b])
        seam = 1 - cuts.bridge / np.minimum(brightness[cuts.a], brightness[cuts.b])
        # The width of a long object wavers, so its cuts must be that much deeper.
        axes, balls = len(self.spacing), self._balls(regions)
        elongation = (pixels / (balls[cuts.a] + balls[cuts.b])) ** (1 / (axes - 1))
        depth = neck + np.maximum(seam - _TEXTURE, 0)
        return np.asarray(depth / np.maximum(elongation / _OVAL, 1) ** 2)


def _shallowest(cuts: Cuts, depths: Array, regions: int) -> tuple[Array, Array]:
    """Each region's neighbour across its shallowest cut, or else itself, and that cut's depth."""
    here, there = np.append(cuts.a, cuts.b), np.append(cuts.b, cuts.a)
    depths = np.tile(depths, 2)
    least, across = np.full(regions, np.inf), np.full(regions, -1)
    np.minimum.at(least, here, depths)
    is_least = depths == least[here]
    np.maximum.at(across, here[is_least], there[is_least])
    return np.where(across < 0, np.arange(regions), across), least


def _precedes(peak: Array, a: Array, b: Array) -> Array:
    """Whether a is lower than b, in an order without ties, so that no joins form a loop."""
    return np.asarray((peak[a] < peak[b]) | ((peak[a] == peak[b]) & (a < b)))


def _trees(parent: Array) -> Array:
    """Numbers the trees of a forest from 0. A root is its own parent."""
    while not np.array_equal(grandparent := parent.take(parent), parent):
        parent = grandparent
    return np.asarray((np.cumsum(parent == np.arange(len(parent))) - 1).take(parent))

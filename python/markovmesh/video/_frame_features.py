"""A frame's features for shot detection, and two measures of how well one frame explains another.

Registration correlates a frame with an earlier one after motion compensation. The mesh distance
compares only which colours lie side by side, so it is insensitive to motion.
"""

import math
import operator
from typing import NamedTuple

import numpy as np

from .. import _native
from .._base import threads
from .._base.points import points_of
from .._base.types import Sites
from .._models.mesh_prior import MeshPrior
from .._training.starts import emissions_from_labels
from ._frames import Frame

#: How far, in sites of the thumbnail, the picture is followed from one frame to the next.
_NEAR = 5
#: How far it is sought when that fails, or across several frames.
_FAR = 16
#: From this similarity on, two frames show the same thing.
SAME_SHOT = 0.6
#: The similarity that spares the search at each of those reaches.
_SUFFICIENT = {_NEAR: 0.8, _FAR: SAME_SHOT}
_STATES = 8
#: A frame whose brightness varies by fewer levels than this shows nothing.
_BLANK = 1.5


class Registration(NamedTuple):
    #: The correlation of detail with the earlier frame's: about 0.25 by chance, 0 with no detail.
    similarity: float
    #: [frame, band]: the energy of the earlier and the later frame's detail, where they overlap.
    energies: Sites
    #: The sites by which the picture moved, along the axis on which it moved more.
    speed: int


_IDENTITY = Registration(1.0, np.zeros((2, _native.Thumbnail.BANDS), np.float32), 0)


class FrameFeatures:
    def __init__(self, index: int, frame: Frame) -> None:
        self.index, self.time = index, frame.time
        self.level: float = frame.level
        self.thumbnail = _native.Thumbnail(frame.pixels, frame.level)
        #: The means of brightness and two colour differences, then their deviations.
        self.moments = self.thumbnail.tones()
        self.contrast: float = self.moments[3]
        self.is_blank = self.contrast < _BLANK * self.level
        #: From the last frame before this one that is not part of a flash.
        self.motion = _IDENTITY
        self.jump = 0.0
        self.is_cut = False

    def follow(self, before: "FrameFeatures") -> None:
        """Make `before` this frame's predecessor."""
        self.jump = self.colour_distance(before)
        # A camera seldom changes its speed much, so a short search usually finds the peak.
        reach = min(before.motion.speed + 1, _FAR) if self.index == before.index + 1 else _FAR
        self.motion = self.register(before, reach)
        for wider in (_NEAR, _FAR):
            is_found = self.motion.speed < reach and self.motion.similarity > _SUFFICIENT[wider]
            if wider > reach and not is_found and not (self.is_blank or before.is_blank):
                self.motion = self.register(before, reach := wider)

    def register(self, before: "FrameFeatures", reach: int = _FAR) -> Registration:
        similarity, shift, energies = self.thumbnail.register(before.thumbnail, reach)
        return Registration(similarity, energies, max(map(abs, shift)))

    def colour_distance(self, other: "FrameFeatures") -> float:
        """How far apart the two frames' brightness, colour and contrast are, in levels."""
        gaps: list[float] = list(map(operator.sub, self.moments, other.moments))
        return math.fsum(map(math.fabs, gaps)) / max(self.level, other.level)

    def distance(self, other: "FrameFeatures") -> float:
        """How much worse each frame's mesh explains the other frame, in nats per site.

        DeMenthon et al. (2000), eq. 12.
        """
        # A site counts only if both frames have it, so that the scores can be compared.
        level = max(self.level, other.level)
        pair = np.stack([self.thumbnail.sites(), other.thumbnail.sites()]) / np.float32(level)
        is_missing = np.isnan(pair).any(axis=(0, 3))
        if (count := np.count_nonzero(~is_missing)) < _STATES:
            return 0.0
        pair[:, is_missing] = np.nan
        first, second = pair[:1], pair[1:]
        with threads.limit(1):
            return max(0.0, _loss(first, second) + _loss(second, first)) / (2 * int(count))


def _loss(own: Sites, other: Sites) -> float:
    """The log-probability of `own` less that of `other`, under a mesh that is fitted to `own`."""
    points = points_of([own])
    centres = _native.kmeans_fit(points, _STATES, 1, 0)
    labels = _native.kmeans_assign([own], centres)
    # States no narrower than this forgive flicker and the encoder's noise.
    floor = 1.0 + 0.02 * points.var(axis=0, dtype=np.float64)
    emissions = emissions_from_labels("diagonal", 1, centres, [own], labels, floor)
    mesh = MeshPrior.counted(labels, len(centres)).model(emissions)
    (_, own_score, _), (_, other_score, _) = mesh.decode([own, other])
    return own_score - other_score

"""The training patches laid end to end, so that one array operation covers them all."""

import itertools
import math
from functools import cached_property

import numpy as np

from .._base.points import present_rows
from .._base.types import Array, Mask, Sites


class PatchBatch:
    def __init__(self, patches: list[Sites], is_volume: bool = False) -> None:
        self.shapes = [patch.shape[:3] for patch in patches]
        self._ends = list(itertools.accumulate(map(math.prod, self.shapes)))
        self.values: Sites = self.join(patches)  #: (sites, channels)
        self.patches: list[Sites] = self.split(self.values)
        self.present: Mask = present_rows(self.values)
        self.size = int(np.count_nonzero(self.present))
        self.is_volume = is_volume
        #: A volume of one slice has the neighbours of a flat image.
        self.has_depth = any(shape[0] > 1 for shape in self.shapes)

    @staticmethod
    def join(parts: list[Array]) -> Array:
        """Arrays (depth, rows, cols, ...) as one array (sites, ...)."""
        return np.concatenate([part.reshape(-1, *part.shape[3:]) for part in parts])

    def split(self, joined: Array) -> list[Array]:
        """The inverse of `join`, as views."""
        spans = zip([0, *self._ends], self._ends, self.shapes, strict=False)
        return [joined[start:end].reshape(shape + joined.shape[1:]) for start, end, shape in spans]

    @cached_property
    def points(self) -> Sites:
        """(sites, channels): the values that are present."""
        return self.values if self.size == len(self.values) else self.values[self.present]

    @cached_property
    def neighbours(self) -> list[tuple[Array, Array]]:
        """For each axis that has them, pairs of adjacent sites that are both present."""
        numbers = self.split(np.arange(len(self.values)))
        pairs = []
        for axis in range(3):
            lines = [part.swapaxes(0, axis) for part in numbers]
            earlier = np.concatenate([part[:-1].ravel() for part in lines])
            later = np.concatenate([part[1:].ravel() for part in lines])
            both = self.present[earlier] & self.present[later]
            if both.any():
                pairs.append((earlier[both], later[both]))
        return pairs

    @cached_property
    def is_scattered(self) -> bool:
        """Whether most sites have no neighbour, as under a sparse mask or a checkerboard."""
        if self.size == len(self.values):
            return False
        return 2 * sum(len(earlier) for earlier, _ in self.neighbours) < self.size

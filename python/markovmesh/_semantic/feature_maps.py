"""Features on grids of any resolution, which the kernels interpolate at the sites."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from .. import _native
from .._base.types import Box, Shape, Sites


class FeatureMap(NamedTuple):
    """Site `i` lies at cell `origin + i * step`."""

    cells: Sites
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    step: tuple[float, ...] = (1.0, 1.0, 1.0)

    @classmethod
    def spaced(cls, cells: Sites, step: Iterable[float]) -> Self:
        """Cells that tile the same space as the sites, `step` of them to a site."""
        step = tuple(step)
        return cls(cells, tuple(0.5 * s - 0.5 for s in step), step)

    def shifted(self, start: Iterable[float], stride: float = 1.0) -> Self:
        """For a grid that starts at site `start`, and whose sites are `stride` times as large."""
        places = zip(self.origin, start, self.step, strict=True)
        origin = tuple(at + (first + 0.5 * stride - 0.5) * s for at, first, s in places)
        return self._replace(origin=origin, step=tuple(s * stride for s in self.step))


def start_of(box: Box) -> Shape:
    return tuple(span.start for span in box)


def all_sites(shape: Shape) -> np.ndarray[tuple[int, ...], np.dtype[np.uint32]]:
    """(sites, 3): every site's coordinates, as `_native.gather` takes them."""
    return np.indices(shape, np.uint32).reshape(3, -1).T


def pyramids(maps: list[FeatureMap], levels: int) -> list[list[FeatureMap]]:
    """Each map, followed by `levels` more of its Gaussian pyramid."""
    results = [[it] for it in maps]
    for _ in range(levels):
        halved = _native.halve([pyramid[-1].cells for pyramid in results])
        for pyramid, cells in zip(results, halved, strict=True):
            pyramid.append(FeatureMap.spaced(cells, (step / 2 for step in pyramid[-1].step)))
    return results

"""Auto-context (Tu and Bai, 2010): a first classifier's probabilities as features of a second.

The first stage runs on a coarse grid. Pooled ever more widely, its probabilities tell the second
which classes lie above and below a site, and which share the scene with it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .. import _native
from .._base import checks
from .._base.types import Array, Sites
from .._models import schema
from .classifiers import MlpClassifier
from .feature_maps import FeatureMap, pyramids

#: How many pooled cells above and below a site are read. Part of the model format.
_VERTICAL_OFFSET = 1.5


@dataclass(frozen=True)
class AutoContext:
    """Levels are those of a pyramid over the grid of sites."""

    level: int  #: at which the first stage runs
    pooled_levels: Array  #: of its probabilities, from `level + 1` up
    first_stage: MlpClassifier | None = None  #: None until it is trained

    @property
    def cell(self) -> int:
        """The side, in sites, of a cell of `probabilities`."""
        return 2 << self.level

    def probabilities(self, inputs: list[list[FeatureMap]]) -> list[Sites]:
        """The first stage's probabilities for each list of inputs, at `level + 1`."""
        assert self.first_stage is not None
        coarse = [[it.shifted((0, 0, 0), 1 << self.level) for it in maps] for maps in inputs]
        results = self.first_stage.classify([(maps, maps[0].cells.shape[:3]) for maps in coarse])
        for result, maps in zip(results, coarse, strict=True):
            result[np.isnan(maps[0].cells[..., 0])] = np.nan
        return _native.halve(results)

    def pooled(self, probabilities: Sites) -> list[FeatureMap]:
        """The features that a whole image's `probabilities` give."""
        levels = [0, *(self.pooled_levels - self.level - 1)]
        (pyramid,) = pyramids([FeatureMap.spaced(probabilities, [1 / self.cell] * 3)], levels[-1])
        # The square-root (Hellinger) transform keeps small shares apart from none.
        near, *far = (pyramid[at]._replace(cells=np.sqrt(pyramid[at].cells)) for at in levels)
        return [near.shifted((0, way * _VERTICAL_OFFSET * self.cell, 0)) for way in (-1, 1)] + far

    def to_arrays(self) -> dict[str, Array]:
        return schema.AUTO_CONTEXT.write(self) | schema.FIRST_STAGE.write(self.first_stage)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self | None:
        if "pooled_levels" not in (saved := schema.AUTO_CONTEXT.read(arrays)):
            return None
        found = cls(**saved, first_stage=MlpClassifier(**schema.FIRST_STAGE.read(arrays)))
        checks.whole_number("the first stage's level", found.level, 0, 3)
        top = min(9, found.pooled_levels[-1])
        for level in found.pooled_levels.tolist():
            checks.whole_number("a pooled level", level, found.level + 1, top)
        return found

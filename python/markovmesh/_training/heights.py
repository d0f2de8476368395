"""The scale on which increments are measured, so that dim objects count beside bright ones."""

from typing import NamedTuple, Self

import numpy as np

from .._base.points import points_of
from .._base.types import Sites

#: Black lies below the darkest values by `_PEDESTAL` times the median's height, or the differences
#: among the darkest would outweigh all others.
_POWER, _PEDESTAL = 0.25, 2.5
#: On a black background, it lies below by this share of the range.
_MIN_PEDESTAL = 0.01
#: The share of the values at each end that do not count for that range.
_EXTREME = 0.001


class PowerLaw(NamedTuple):
    """Turns values into a power of their height above black."""

    low: Sites
    black: Sites
    span: Sites
    weight: float = 1.0  #: what the image's increments count for

    @classmethod
    def for_each(cls, parts: list[Sites], owners: list[int]) -> list[Self]:
        """One for each part. The parts of one image share theirs."""
        bottom, top = np.quantile(np.nan_to_num(points_of(parts)), [_EXTREME, 1 - _EXTREME], axis=0)
        laws, variances = {}, {}
        for owner in set(owners):
            points = points_of([it for it, own in zip(parts, owners, strict=True) if own == owner])
            points = np.nan_to_num(points) if len(points) else bottom[None]
            low, median = np.quantile(points, [_EXTREME, 0.5], axis=0)
            black = low - _PEDESTAL * (median - low) - _MIN_PEDESTAL * (top - bottom)
            low, black, span = np.array([low, black, np.maximum(top - black, 1e-6)], np.float32)
            laws[owner] = cls(low, black, span)
            variances[owner] = float(laws[owner](points).var(axis=0).sum()) + 1e-9
        # A few images with flares must not speak for a whole list.
        usual = float(np.median([*variances.values()]))
        return [laws[it]._replace(weight=min(usual / variances[it], 1)) for it in owners]

    def __call__(self, values: Sites) -> Sites:
        share = (np.maximum(np.nan_to_num(values), self.low) - self.black) / self.span
        # Each channel keeps its own range, so that none gains weight.
        return np.asarray(share**_POWER * self.span)

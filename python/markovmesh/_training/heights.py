"""The scale on which increments are measured, so that dim objects count beside bright ones."""

from typing import NamedTuple, Self

import numpy as np

from .._base.points import or_zero, quantiles
from .._base.types import Sites

#: Black lies below the darkest values by `_PEDESTAL` times the median's height, or the differences
#: among the darkest would outweigh all others.
_POWER, _PEDESTAL = 0.25, 2.5
#: On a black background, it lies below by this share of the range.
_MIN_PEDESTAL = 0.01
#: The share of the values at each end that do not count for that range.
_EXTREME = 0.001


class PowerLaw(NamedTuple):
    """Turns values (channels, ...) into a power of their height above black."""

    low: Sites
    median: Sites
    black: Sites
    span: Sites
    weight: float = 1.0  #: what the image's increments count for

    @classmethod
    def for_each(cls, parts: list[Sites], owners: list[int]) -> list[Self]:
        """One for each part (channels, sites). The parts of one image share theirs."""
        bottom, top = quantiles(np.hstack(parts), [_EXTREME, 1 - _EXTREME])
        laws, variances = {}, {}
        for owner in set(owners):
            points = np.hstack([it for it, own in zip(parts, owners, strict=True) if own == owner])
            points = points if points.size else bottom[:, None]
            low, median = quantiles(points, [_EXTREME, 0.5])
            black = low - _PEDESTAL * (median - low) - _MIN_PEDESTAL * (top - bottom)
            laws[owner] = cls(low, median, black, np.maximum(top - black, np.float32(1e-6)))
            variances[owner] = float(laws[owner](points).var(axis=1).sum()) + 1e-9
        # A few images with flares must not speak for a whole list.
        usual = float(np.median([*variances.values()]))
        return [laws[it]._replace(weight=min(usual / variances[it], 1)) for it in owners]

    def __call__(self, values: Sites) -> Sites:
        heights = np.maximum(or_zero(values).reshape(len(values), -1), self.low[:, None])
        heights -= self.black[:, None]
        heights **= np.float32(_POWER)
        # Each channel keeps its own range, so that none gains weight.
        heights *= self.span[:, None] ** np.float32(1 - _POWER)
        return np.asarray(heights.reshape(values.shape))

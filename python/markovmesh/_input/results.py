"""Gives results the axes that their images came with."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .. import _io
from .._io import Raster, netcdf


@dataclass(frozen=True)
class UserAxes:
    own: str  #: the axes of labels, as a model makes them
    like: Raster  #: without its values

    @classmethod
    def of(cls, raster: Raster | None) -> Self | None:
        """None if results are right as they are."""
        if raster is None or not raster.order:
            return None
        return cls(raster.axes.removesuffix("C"), replace(raster, values=None))

    def restore(self, result: Any, *, is_image: bool) -> Any:
        """A further axis stays last, unless it is the channels of an image."""
        if isinstance(result, tuple):
            parts = (self.restore(x, is_image=False) if np.ndim(x) else x for x in result)
            return type(result)(*parts)
        order, extra = self.like.order, "?" * (result.ndim > len(self.own))
        if is_image and extra and "C" not in order:
            result, extra = result[..., 0], ""
        own = self.own + ("C" * len(extra) if is_image else extra)
        order = order if is_image else order.replace("C", "") + extra
        result = _io.in_order(result, own, order)
        return netcdf.as_data_array(result, order, self.like) if self.like.coordinates else result


def with_time(tables: list[dict[str, Any]]) -> dict[str, Any]:
    """The time points' columns joined, after one with the number of the time point."""
    times = np.repeat(np.arange(len(tables)), [len(table["label"]) for table in tables])
    return {"time": times} | {name: np.concatenate([t[name] for t in tables]) for name in tables[0]}


def over_time(results: list[Any]) -> Any:
    """The time points' results along a first axis. A decoding's log-probabilities add."""
    if isinstance(first := results[0], tuple):
        return type(first)(*(over_time(list(parts)) for parts in zip(*results, strict=True)))
    if not np.ndim(first):
        return sum(results)
    return (np.ma.stack if any(map(np.ma.isMaskedArray, results)) else np.stack)(results)

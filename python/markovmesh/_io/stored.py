"""What a decoder returns: a file's own numbers, which are not always its colours."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .axes import with_axes
from .raster import Raster, masked_where
from .windowed import pointwise


@dataclass(frozen=True, eq=False)
class Stored:
    """A label file means its numbers; a picture means the colours that they stand for."""

    raster: Raster
    palette: NDArray[np.uint8] | None = None
    """Shaped (indices, 3)."""
    transparent: tuple[int, ...] = ()
    """The indices of the palette that are fully transparent."""
    black: int | float | None = None
    """The stored value of black, in a file where white is zero."""
    calibrate: Callable[[NDArray[Any]], NDArray[Any]] | None = None
    """From the stored numbers to the measurements."""
    is_own: bool = False
    """Whether it is a label picture that this package wrote."""

    def with_axes(self, axes: str | None) -> "Stored":
        """With the user's names for its axes."""
        if axes is None:
            return self
        # A scale for each band is applied while they are still channels.
        line = self.raster.calibration
        stored = Stored(self.picture()) if line and len(line.scales) > 1 else self
        return replace(stored, raster=with_axes(stored.raster, axes))

    def picture(self) -> Raster:
        """The image as a viewer shows it."""
        if self.calibrate is not None:
            values = pointwise(self.calibrate, len(self.raster.shape), self.raster.values)
            return replace(self.raster, values=values)
        if self.palette is None and self.black is None:
            return self.raster
        values = pointwise(self._shown, len(self.raster.shape), self.raster.values)
        has_channels = self.palette is not None or self.raster.has_channels
        return replace(self.raster, values=values, has_channels=has_channels)

    def _shown(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.palette is None:
            return ~values if values.dtype == bool else values.dtype.type(self.black) - values
        indices = np.ma.getdata(values)
        missing = np.ma.getmaskarray(values) | np.isin(indices, self.transparent)
        return masked_where(missing, self.palette.take(indices, axis=0, mode="clip"))

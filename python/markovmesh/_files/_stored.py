"""What a decoder returns: a file's own numbers, which are not always its colours."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ._raster import Raster, masked_where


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

    def picture(self) -> Raster:
        """The image as a viewer shows it."""
        values = self.raster.values
        if self.palette is not None:
            indices = np.ma.getdata(values)
            missing = np.ma.getmaskarray(values) | np.isin(indices, self.transparent)
            colours = masked_where(missing, self.palette.take(indices, axis=0, mode="clip"))
            return replace(self.raster, values=colours, has_channels=True)
        if self.black is not None:
            turned = ~values if values.dtype == bool else values.dtype.type(self.black) - values
            return replace(self.raster, values=turned)
        return self.raster

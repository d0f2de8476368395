"""Names for the array types that the modules pass to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Labels = NDArray[np.int16]
Mask = NDArray[np.bool_]
#: (depth, rows, cols, channels), contiguous, with NaN where a channel is missing.
Sites = NDArray[np.float32]
#: (depth, rows, cols); a flat image has depth 1.
Shape = tuple[int, ...]
#: A slice along each of those three axes.
Box = tuple[slice, ...]


class HasNative:
    """Parameters that cache their twin in the extension as `native`, which is not pickled."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "native"}

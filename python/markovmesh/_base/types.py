"""Names for the array types that the modules pass to each other."""

from typing import Any, NamedTuple, Self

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

    def _with_native(self, native: Any) -> Self:
        """Spare the making of a twin that the extension has just returned."""
        vars(self)["native"] = native
        return self


class Decoding(NamedTuple):
    """Labels, the log of their joint probability with the image, and their ambiguity in nats."""

    labels: NDArray[np.int16]
    log_prob: float
    ambiguity: NDArray[np.float32]


#: The start and the shape of a box, as the extension takes it.
Window = tuple[Shape, Shape]

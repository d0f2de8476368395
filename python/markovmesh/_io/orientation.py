"""The orientation tag of EXIF and TIFF."""

from dataclasses import replace

import numpy as np

from .raster import Raster

ORIENTATION_TAG = 274

# Whether to swap rows and columns, and then whether to reverse the rows and the columns.
ORIENTATION_STEPS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


def upright(raster: Raster, orientation: int) -> Raster:
    """The image the way up that a viewer shows it."""
    if orientation not in ORIENTATION_STEPS:
        return raster
    swap, reverse_rows, reverse_cols = ORIENTATION_STEPS[orientation]
    rows = len(raster.shape) - 2
    values, spacing = raster.values, raster.spacing
    if swap:
        values = values.swapaxes(rows, rows + 1)
        spacing = spacing and (*spacing[:-2], spacing[-1], spacing[-2])
    if reverse_rows:
        values = np.flip(values, rows)
    if reverse_cols:
        values = np.flip(values, rows + 1)
    return replace(raster, values=values.copy(), spacing=spacing)

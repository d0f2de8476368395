"""The one reader and the one writer behind everything that takes a path.

Importing this package loads only NumPy; each decoder is imported where it is used.
"""

from ._atomic import atomic_write
from ._colours import label_colours
from ._formats import is_image_name, split_name
from ._raster import Raster, StrPath, check_aligned, stack
from ._read import from_pillow, is_own_output, read, read_image, read_labels, read_mask
from ._write import write_image, write_labels

__all__ = [
    "Raster",
    "StrPath",
    "atomic_write",
    "check_aligned",
    "from_pillow",
    "is_image_name",
    "is_own_output",
    "label_colours",
    "read",
    "read_image",
    "read_labels",
    "read_mask",
    "split_name",
    "stack",
    "write_image",
    "write_labels",
]

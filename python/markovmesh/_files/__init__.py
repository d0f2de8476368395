"""The one reader and the one writer behind everything that takes a path.

Importing this package loads only NumPy; each decoder is imported where it is used.
"""

from ._atomic import atomic_write
from ._colours import label_colours
from ._formats import Format, format_of, split_name
from ._raster import Raster, StrPath, check_aligned, looks_like_channels, masked_where, stack
from ._read import from_pillow, is_own_output, read, read_image, read_labels, read_mask
from ._write import (
    IMAGE_FORMATS,
    LABEL_FORMATS,
    can_hold,
    check_holds_shape,
    checked_format,
    write_image,
    write_labels,
)

__all__ = [
    "IMAGE_FORMATS",
    "LABEL_FORMATS",
    "Format",
    "Raster",
    "StrPath",
    "atomic_write",
    "can_hold",
    "check_aligned",
    "check_holds_shape",
    "checked_format",
    "format_of",
    "from_pillow",
    "is_own_output",
    "label_colours",
    "looks_like_channels",
    "masked_where",
    "read",
    "read_image",
    "read_labels",
    "read_mask",
    "split_name",
    "stack",
    "write_image",
    "write_labels",
]

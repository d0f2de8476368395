"""The one reader and the one writer behind everything that takes a path.

Importing this package loads only NumPy; each decoder is imported where it is used.
"""

from .alignment import check_aligned, stack
from .atomic import atomic_write, locked
from .colours import label_colours
from .formats import Format, format_of, split_name
from .limits import check_size
from .measures import pixel_measure, pixel_size
from .raster import Raster, StrPath, looks_like_channels, masked_where
from .reading import is_own_output, read, read_image, read_label_raster, read_labels, read_mask
from .windowed import Windowed, in_memory, is_deferred, pointwise, windows_of
from .writing import (
    IMAGE_FORMATS,
    LABEL_FORMATS,
    can_hold,
    check_holds_shape,
    checked_format,
    write_checked_labels,
    write_image,
    write_labels,
)

__all__ = [
    "IMAGE_FORMATS",
    "LABEL_FORMATS",
    "Format",
    "Raster",
    "StrPath",
    "Windowed",
    "atomic_write",
    "can_hold",
    "check_aligned",
    "check_holds_shape",
    "check_size",
    "checked_format",
    "format_of",
    "in_memory",
    "is_deferred",
    "is_own_output",
    "label_colours",
    "locked",
    "looks_like_channels",
    "masked_where",
    "pixel_measure",
    "pixel_size",
    "pointwise",
    "read",
    "read_image",
    "read_label_raster",
    "read_labels",
    "read_mask",
    "split_name",
    "stack",
    "windows_of",
    "write_checked_labels",
    "write_image",
    "write_labels",
]

"""The one reader and the one writer behind everything that takes a path.

Importing this package loads only NumPy; each decoder is imported where it is used.
"""

from .alignment import check_aligned, stack
from .atomic import atomic_write, locked
from .axes import arranged, checked_axes, in_order, with_axes
from .choices import Channels, Scene, with_channels
from .colours import label_colours
from .formats import Format, format_of, split_name
from .limits import check_size
from .measures import pixel_measure, pixel_size
from .raster import Raster, StrPath, looks_like_channels, masked_where
from .reading import (
    has_time,
    is_one_image,
    is_own_output,
    open_image,
    read,
    read_image,
    read_label_raster,
    read_labels,
    read_mask,
    read_planes,
)
from .slices import natural_order
from .windowed import (
    Windowed,
    first_axis_at,
    in_memory,
    is_deferred,
    pointwise,
    stacked,
    windows_of,
)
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
    "Channels",
    "Format",
    "Raster",
    "Scene",
    "StrPath",
    "Windowed",
    "arranged",
    "atomic_write",
    "can_hold",
    "check_aligned",
    "check_holds_shape",
    "check_size",
    "checked_axes",
    "checked_format",
    "first_axis_at",
    "format_of",
    "has_time",
    "in_memory",
    "in_order",
    "is_deferred",
    "is_one_image",
    "is_own_output",
    "label_colours",
    "locked",
    "looks_like_channels",
    "masked_where",
    "natural_order",
    "open_image",
    "pixel_measure",
    "pixel_size",
    "pointwise",
    "read",
    "read_image",
    "read_label_raster",
    "read_labels",
    "read_mask",
    "read_planes",
    "split_name",
    "stack",
    "stacked",
    "windows_of",
    "with_axes",
    "with_channels",
    "write_checked_labels",
    "write_image",
    "write_labels",
]

"""How large a file may be, checked against its header before anything is allocated."""

import math
from collections.abc import Sequence

MAX_PIXELS = 2**30
MAX_BYTES = 16 * 2**30
#: The most pixels of a file that is read a window at a time.
MAX_WINDOWED_PIXELS = 2**38
#: A tiled file is left on disk if it and its labels would take more bytes than this...
WINDOWED_BYTES = 2**27
#: ...and a file of strips past this, since each window then decodes the image's whole width.
WINDOWED_STRIP_BYTES = 2**30
#: The most pixels of a mask in which objects are found.
MAX_OBJECT_PIXELS = 2**28


def is_left_on_disk(shape: Sequence[int], bytes_per_pixel: int, *, is_tiled: bool = True) -> bool:
    """Whether a file that can be read by windows is large enough for that."""
    pixels = math.prod(shape)
    if pixels > MAX_WINDOWED_PIXELS:
        raise ValueError(
            f"{describe_shape(shape)} pixels are past the limit of {MAX_WINDOWED_PIXELS:,}; "
            "split the image"
        )
    return pixels * (bytes_per_pixel + 2) > (WINDOWED_BYTES if is_tiled else WINDOWED_STRIP_BYTES)


def check_size(
    shape: Sequence[int], bytes_per_pixel: int, remedy: str = "crop it, or save it as a tiled TIFF"
) -> None:
    """Refuse an image of this spatial shape if it is too large to work on whole."""
    pixels = math.prod(shape)
    if pixels > MAX_PIXELS or pixels * bytes_per_pixel > MAX_BYTES:
        raise ValueError(
            f"{describe_shape(shape)} pixels of {bytes_per_pixel} bytes are past the limit of "
            f"{MAX_PIXELS:,} pixels or {MAX_BYTES // 2**30} GiB for an image in one piece; {remedy}"
        )


def check_object_limit(shape: Sequence[int], name: str) -> None:
    """Refuse a mask that is too large to find objects in."""
    if math.prod(shape) > MAX_OBJECT_PIXELS:
        raise ValueError(
            f"{name} has {describe_shape(shape)} pixels, past the limit of {MAX_OBJECT_PIXELS:,} "
            "for finding objects; crop it, or reduce its resolution"
        )


def describe_shape(shape: Sequence[int]) -> str:
    """A shape as people write it, such as `480 x 640`."""
    return " x ".join(map(str, shape))

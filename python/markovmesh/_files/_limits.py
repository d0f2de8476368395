"""How large a file may be, checked against its header before anything is allocated."""

import math
from collections.abc import Sequence

MAX_PIXELS = 2**30
MAX_BYTES = 16 * 2**30


def check_size(shape: Sequence[int], bytes_per_pixel: int) -> None:
    """Refuse an image of this spatial shape if it is too large to decode whole."""
    pixels = math.prod(shape)
    if pixels > MAX_PIXELS or pixels * bytes_per_pixel > MAX_BYTES:
        raise ValueError(
            f"{describe_shape(shape)} pixels of {bytes_per_pixel} bytes are past the limit of "
            f"{MAX_PIXELS:,} pixels or {MAX_BYTES // 2**30} GiB; crop or downsample the image"
        )


def describe_shape(shape: Sequence[int]) -> str:
    """A shape as people write it, such as `480 x 640`."""
    return " x ".join(map(str, shape))

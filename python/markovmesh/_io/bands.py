"""What a TIFF's bands mean, where programs declare them wrongly or loosely."""

from collections.abc import Callable

import numpy as np

from .._base.types import Array, Box, Mask, Shape
from .colours import full_scale

_SIDE = 256
_BOXES_ALONG = 4


def is_opacity(read: Callable[[Box], Array], shape: Shape) -> bool:
    """Whether a band that is declared as alpha is one, from a sample of its boxes.

    GDAL and tifffile declare any fourth band to be alpha, unless they are told otherwise. Real
    alpha is opaque nearly wherever it is not 0; a measurement seldom reaches full scale.
    """
    starts = (
        np.linspace(0, max(0, n - _SIDE), min(_BOXES_ALONG, -(-n // _SIDE)), dtype=int)
        for n in shape
    )
    tops, lefts = (along.tolist() for along in starts)
    boxes = [
        (slice(top, min(top + _SIDE, shape[0])), slice(left, min(left + _SIDE, shape[1])))
        for top in tops
        for left in lefts
    ]
    values = np.concatenate([read(box).ravel() for box in boxes])
    shown = values[values != 0]
    if not shown.size or (shown == shown[0]).all():
        return True
    # GDAL gives 16-bit images an alpha of 8 bits too.
    top = 255 if values.dtype.kind in "iu" and shown.max() <= 255 else full_scale(values.dtype)
    opaque, has_holes = np.mean(shown == top), shown.size < values.size
    if has_holes and 0.1 < opaque < 0.5:
        raise ValueError(
            "its last band is declared as alpha, but may be a measurement; if it is one, run "
            "`gdal_translate -colorinterp_4 undefined`, and if it is alpha, save the image as PNG "
            "or make the band 0 or 255"
        )
    return bool(opaque >= (0.5 if has_holes else 0.9))


def no_data(matches: Mask, dtype: np.dtype[np.generic], *, is_rgb: bool) -> Mask:
    """Which values are missing, of those that match the no-data value.

    In RGB, 0 and 255 are ordinary for a deep shadow or a bright colour, so all bands must match.
    """
    if is_rgb and dtype.kind == "u":
        return np.broadcast_to(matches[..., :3].all(axis=-1, keepdims=True), matches.shape)
    return matches

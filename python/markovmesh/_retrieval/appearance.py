"""From an image of any size to a small grid of features, in units that all images share.

Part of the model format: the sizes, and every constant in `_jpeg_sites`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .. import _native
from .._base import checks
from .._base.parallel import attempt
from .._base.types import Floats, Sites
from .._features.colour import value_range
from .._features.jpeg import coefficients_of
from .._input.source import ImageInput
from .._input.spec import OTHER_SCALE
from .collection import map_each

#: The length of a site's vector, and its length with the further features that describe texture.
_WIDTHS = {"appearance": (19, 44), "jpeg": (13, 13)}
FEATURES = tuple(_WIDTHS)
#: No state is narrower than this variance, so flat and grey images stay within reason.
FLOOR = 0.02
#: Images are brought to about this many pixels squared, unless they have fewer...
SIDE = 200
#: ...and small ones are enlarged to this many, so that they have sites enough.
_MIN_SIDE = 96
#: The value range is settled from this many images.
_RANGE_IMAGES = 8


@dataclass(frozen=True)
class AppearanceFeatures:
    """A feature set, and the values that are black and white in the collection."""

    features: str
    black: float = 0.0
    white: float = 255.0

    def __post_init__(self) -> None:
        checks.choice("features", self.features, FEATURES)
        checks.number("white less black", self.white - self.black, 1e-300, math.inf)

    @classmethod
    def for_items(cls, features: str, items: Sequence[ImageInput]) -> Self:
        if cls(features).features == "jpeg":
            return cls(features)
        asked = items[:: -(-len(items) // _RANGE_IMAGES) or 1]
        found = map_each(lambda item: attempt(_own_range, item), asked, "reading")
        ranges = sorted((each for each in found if isinstance(each, tuple)), key=_span)
        if not ranges:
            return cls(features)
        # Dark images understate the range, so take the widest that is of the usual type.
        usual = _span(ranges[len(ranges) // 2])
        return cls(features, *[each for each in ranges if _span(each) < OTHER_SCALE * usual][-1])

    @property
    def floor(self) -> Floats:
        return np.full(_WIDTHS[self.features][0], FLOOR)

    @property
    def long_width(self) -> int:
        return _WIDTHS[self.features][1]

    def read(self, item: ImageInput) -> Sites:
        """The sites of one image."""
        return self.read_zoomed(item, SIDE, [1.0], long=False)[0]

    def read_zoomed(
        self, item: ImageInput, side: int, zooms: Sequence[float], *, long: bool
    ) -> list[Sites]:
        """The sites at several sizes, with the further features if `long`. JPEG has one size."""
        if self.features == "jpeg":
            grids = [_jpeg_sites(item)]
        else:
            grids = self._appearance(item, side, zooms, long)
        if np.isnan(grids[0][..., 0]).all():
            raise ValueError(
                f"{item.path or 'image'} has no valid pixel: all are NaN, masked or transparent"
            )
        return grids

    def _appearance(
        self, item: ImageInput, side: int, zooms: Sequence[float], long: bool
    ) -> list[Sites]:
        image = item.open()
        if len(image.user_shape) != 2 or image.channels not in (1, 3):
            raise ValueError(
                f"{image.name} has {image.channels} channel(s) on a grid of {image.user_shape}, "
                "but features='appearance' needs a flat grey or RGB image; pass one or three "
                "channels of one slice"
            )
        own, shared = value_range(image), (self.black, self.white)
        is_alike = 1 / OTHER_SCALE < _span(own) / _span(shared) < OTHER_SCALE
        is_picture = np.dtype(np.uint8) == image.dtype or _span(shared) == 255
        limits = shared if is_alike and not is_picture else own
        rows, cols = image.user_shape
        own_side = math.sqrt(rows * cols)
        scale = min(max(own_side, _MIN_SIDE), side) / own_side
        # A long, thin strip keeps its area by losing length.
        sizes = (
            (min(max(1, round(n * scale * zoom)), 8 * side) for n in (rows, cols)) for zoom in zooms
        )
        pixels = image.read()
        try:
            return [_native.appearance(pixels, limits, (a, b), long) for a, b in sizes]
        except ValueError as error:
            raise ValueError(f"{image.name}: {error}") from None


def _own_range(item: ImageInput) -> tuple[float, float]:
    return value_range(item.open())


def _span(limits: tuple[float, float]) -> float:
    return limits[1] - limits[0]


def _jpeg_sites(item: ImageInput) -> Sites:
    """Each block's colour and chroma contrast, and in three bands its contrast and orientation."""
    (luma, *chroma), _, present = coefficients_of(item.image, item.mask, luma=8, chroma=2)
    sites = np.zeros((1, *luma.shape[:2], _WIDTHS["jpeg"][0]), np.float32)
    sites[..., 0] = luma[..., 0, 0] * (6 / 8 / 255)
    for channel, blocks in enumerate(chroma, 1):
        sites[..., channel] = blocks[..., 0, 0] * (12 / 8 / 255)
        sites[..., 3] += np.abs(blocks[..., 0, 1]) + np.abs(blocks[..., 1, 0])
    down, across = np.indices((8, 8)).reshape(2, -1)
    band = np.searchsorted([1, 3, 6], down + across, side="right")
    direction = (down > 2 * across) + 2 * (across > 2 * down)
    members = (3 * band + direction)[:, None] == np.arange(3, 12)
    means = (members / members.sum(axis=0)).astype(np.float32)
    sites[..., 4:] = np.abs(luma).reshape(*luma.shape[:2], -1) @ means
    if present is not None:
        sites[0, ~present] = np.nan
    if (merged := math.ceil(math.sqrt(sites[..., 0].size) / 64)) > 1:
        (sites,) = _native.block_means([sites], (1, min(merged, 256), min(merged, 256)))
    # Quantisation leaves small coefficients at 0.
    logs = np.log(sites[..., 3:] + 2)
    slanted, level, upright = (logs[..., first::3] for first in (1, 2, 3))
    contrast = (slanted + level + upright) / 3
    traits = [logs[..., :1], contrast, level - upright, 3 * (slanted - contrast)]
    sites[..., 3:] = _native.blur([np.ascontiguousarray(np.concatenate(traits, axis=-1))], 1)[0]
    return sites

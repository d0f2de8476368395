"""Feature sets: what is measured at each site, and how sites relate to pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from . import _checks, _native
from ._files import check_size
from ._image import Image, Opener, Pixels, as_image
from ._scaling import Scaling
from ._types import Array, Shape, Sites

FeaturesLike = str | Callable[[Array], Any]


@dataclass(frozen=True)
class Features:
    """The pixels themselves; other feature sets override what differs."""

    name: str = "pixels"

    #: Whether a grey image is treated as an RGB image with equal channels.
    grey_is_colour: ClassVar[bool] = False
    #: How many sites a training patch should have, if the usual patches are too small.
    patch_sites: ClassVar[int | None] = None

    @classmethod
    def for_image(cls, name: str, image: Image) -> "Features":
        """Settle whatever depends on the data, from the first training image."""
        return cls(name)

    @property
    def block(self) -> Shape:
        """Pixels per site along depth, rows and columns."""
        return (1, 1, 1)

    @property
    def reach(self) -> int:
        """How many sites away a pixel can still change a site's features."""
        return 0

    def prepare(self, image: Image) -> Image:
        """The image whose boxes `compute` will be given."""
        return image

    def compute(self, parts: list[Pixels]) -> list[Pixels]:
        return parts

    def scaling(self, parts: list[Pixels]) -> Scaling:
        """The map to working units, from the features of the training patches."""
        return Scaling.fit(parts)

    def site_shape(self, shape: Shape) -> Shape:
        return tuple(-(-n // side) for n, side in zip(shape, self.block, strict=True))

    def expand(self, values: Array, shape: Shape) -> Array:
        """Give each of the pixels in `shape` the value of its site."""
        for axis, n in enumerate(shape):
            if values.shape[axis] != n:
                values = values.take(self._site_of_pixel(axis, n, values.shape[axis]), axis)
        return values

    def _site_of_pixel(self, axis: int, pixels: int, sites: int) -> Array:
        return np.arange(pixels) // self.block[axis]


@dataclass(frozen=True)
class RangedFeatures(Features):
    """Features that need to know which values are black and white."""

    black: float = 0.0
    white: float = 1.0

    grey_is_colour: ClassVar[bool] = True

    @classmethod
    def for_image(cls, name: str, image: Image) -> Features:
        return cls(name, *value_range(image))

    def unit_range(self, parts: list[Pixels]) -> list[Sites]:
        """The pixels in 0 to 1, with grey as three equal channels."""
        parts = [part._replace(values=_as_colour(part.values)) for part in parts]
        ones = np.ones(parts[0].values.shape[-1])
        # Steps of 16-bit data and of 8-bit data both lie on this grid.
        step = (self.white - self.black) / (4 * 65535)
        return _native.scale(parts, self.black * ones, step * ones, ones / (4 * 65535), None)


def _as_colour(values: Array) -> Array:
    return np.broadcast_to(values, (*values.shape[:3], 3)) if values.shape[-1] == 1 else values


def value_range(image: Image) -> tuple[float, float]:
    """Black and white: a usual range that fits the values, or else their own extremes."""
    if image.dtype == np.uint8:
        return 0.0, 255.0
    values = image.glance()
    if not values.size or not values.any():
        return 0.0, 65535.0 if image.dtype == np.uint16 else 1.0
    low, high = map(float, np.quantile(values, [0.001, 0.999], method="nearest"))
    for white in (1.0, 255.0, 4095.0, 65535.0):
        if low >= -0.25 * white and white / 20 < high <= 1.25 * white:
            return 0.0, white
    return (low, high) if high > low else (low, low + (abs(low) or 1.0))


@dataclass(frozen=True)
class ColourFeatures(RangedFeatures):
    """YUV, CIE Lab or CIE LUV at every pixel."""

    @classmethod
    def for_image(cls, name: str, image: Image) -> Features:
        if image.channels not in (1, 3):
            raise ValueError(
                f"features={name!r} needs a grey or RGB image, but {image.name} has "
                f"{image.channels} channels; drop the others, or use features='pixels'"
            )
        return super().for_image(name, image)

    def compute(self, parts: list[Pixels]) -> list[Pixels]:
        colours = _native.convert_colour(self.unit_range(parts), self.name)
        # Rounding leaves grey a trace of colour, which scaling would blow up into a signal.
        for colour in colours:
            colour[..., 1:] *= np.abs(colour[..., 1:]) > (1e-5 if self.name == "yuv" else 1e-2)
        return [Pixels(colour, None) for colour in colours]


@dataclass(frozen=True)
class DctFeatures(RangedFeatures):
    """The six lowest DCT coefficients of each channel, in blocks of 8 by 8 pixels."""

    @property
    def block(self) -> Shape:
        return (1, 8, 8)

    def compute(self, parts: list[Pixels]) -> list[Pixels]:
        channels = self.unit_range(parts)
        if channels[0].shape[-1] == 3:
            channels = [part.values for part in ColourFeatures("yuv").compute(_plain(channels))]
        return _plain(_native.block_dct(channels, self.block[-1], 6))


def _plain(arrays: list[Sites]) -> list[Pixels]:
    return [Pixels(values, None) for values in arrays]


@dataclass(frozen=True)
class UserFeatures(Features):
    """The user's function of a whole image, which may return a coarser grid."""

    function: Callable[[Array], Any] = np.asarray

    def prepare(self, image: Image) -> Image:
        check_size(image.user_shape, image.channels * image.dtype.itemsize, "use named features")
        pixels, ndim = image.read(), len(image.user_shape)
        present = pixels.present()
        values = _without_gaps(pixels.values, present)
        values = values.reshape(
            image.user_shape + (image.channels,) * image.layout.has_channel_axis
        )
        sites = np.asanyarray(self.function(values))
        grid = sites.shape[:ndim]
        fits = all(0 < n <= full for n, full in zip(grid, image.user_shape, strict=False))
        if sites.dtype.kind not in "biuf" or sites.ndim not in (ndim, ndim + 1) or not fits:
            raise ValueError(
                f"features returned {sites.dtype} values of shape {sites.shape} for an image of "
                f"{image.user_shape} pixels; return a number or a vector for each pixel or block"
            )
        if present is not None:
            present = present.reshape(image.user_shape)
            for axis, n in enumerate(grid):
                firsts = -(-np.arange(n) * image.user_shape[axis] // n)
                present = np.logical_or.reduceat(present, firsts, axis)
        return Image(sites, present, ndim if sites.ndim > ndim else None, image.name)

    def _site_of_pixel(self, axis: int, pixels: int, sites: int) -> Array:
        return np.arange(pixels) * sites // pixels


def _without_gaps(values: Array, present: Array | None) -> Array:
    """Put the mean in place of missing sites, so that what lay there cannot leak out."""
    if present is None or present.all():
        return values
    known = values[present]
    counts = np.maximum(np.count_nonzero(known == known, axis=0), 1)
    mean = np.nansum(known, axis=0, dtype=np.float64) / counts
    return np.where(present[..., None], values, mean.astype(values.dtype))


KINDS = ("pixels", "yuv", "lab", "luv", "dct", "texture", "jpeg")


def kind(name: object) -> type[Features]:
    """The class of the feature set with this name."""
    # Those modules build on this one.
    from ._jpeg_features import JpegFeatures
    from ._texture import TextureFeatures

    others = {
        "pixels": Features,
        "dct": DctFeatures,
        "texture": TextureFeatures,
        "jpeg": JpegFeatures,
    }
    return others.get(_checks.choice("features", name, KINDS), ColourFeatures)


def opener(features: object) -> Opener:
    """How to open images for these features, one set of which needs no pixels."""
    from ._jpeg_features import open_jpeg

    return open_jpeg if features == "jpeg" else as_image


def choose_features(features: FeaturesLike, image: Image, **settings: Any) -> Features:
    if callable(features):
        return UserFeatures("callable", features)
    return kind(features).for_image(features, image, **settings)

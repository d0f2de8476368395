"""What a model remembers of its training images, so that it can refuse unlike ones."""

from dataclasses import dataclass

import numpy as np

from .._base import checks
from .image import MAX_CHANNELS, Image, Layout

# uint8, uint16 and floats in 0 to 1 are 255 times apart; a dark picture is seldom 20 times darker.
# Part of the model format, since an index's codes depend on it.
OTHER_SCALE = 20.0


@dataclass(frozen=True)
class InputSpec:
    ndim: int
    channels: int
    has_channel_axis: bool
    dtype: str
    magnitude: float  #: the size of the larger values, or 0 if it is not known

    def __post_init__(self) -> None:
        checks.whole_number("the number of axes", self.ndim, 2, 3)
        checks.whole_number("the number of channels", self.channels, 1, MAX_CHANNELS)

    @classmethod
    def of(cls, image: Image) -> "InputSpec":
        layout = image.layout
        magnitude = _magnitude(image)[0]
        return cls(
            layout.ndim, layout.channels, layout.has_channel_axis, image.dtype.name, magnitude
        )

    @property
    def layout(self) -> Layout:
        return Layout(self.ndim, self.channels, self.has_channel_axis)

    def check(self, image: Image, *, grey_is_colour: bool = False) -> None:
        """Refuse an image with other axes, or of another type on a plainly different scale."""
        if len(image.user_shape) != self.ndim:
            kinds = {2: "a flat image", 3: "a volume"}
            hint = " (axes=TYX labels the slices one by one)" if self.ndim == 2 else ""
            raise ValueError(
                f"{image.name} is {kinds[len(image.user_shape)]} but the model is for "
                f"{kinds[self.ndim]}; check channel_axis, or fit another model{hint}"
            )
        is_promoted = grey_is_colour and {image.channels, self.channels} == {1, 3}
        if image.channels != self.channels and not is_promoted:
            is_mixed = {image.channels, self.channels} == {1, 3}
            hint = " (features='lab' takes grey beside colour)" if is_mixed else ""
            if image.channels == 1 and image.raster is not None:
                hint += "; for bands in separate files, use open_image(files, stack=True)"
            raise ValueError(
                f"{image.name} has {image.channels} channel(s) but the model is for "
                f"{self.channels}; convert it, or fit another model{hint}"
            )
        if not self.is_on_scale(image):
            magnitude, _ = _magnitude(image)
            raise ValueError(
                f"{image.name} holds {image.dtype.name} values up to about {magnitude:.3g}, but "
                f"the model is for {self.dtype} values up to about {self.magnitude:.3g}; "
                "bring it to the same scale, or fit another model"
            )

    def in_own_units(self, image: Image) -> Image:
        """A file without its scale and offset, if the model was fitted to such stored numbers."""
        calibration = image.raster and image.raster.calibration
        if not calibration or calibration.stored.name != self.dtype or not self.magnitude:
            return image
        stored = image.remember("stored", image.as_stored)
        gaps = [
            abs(np.log((_magnitude(one)[0] + 1e-30) / self.magnitude)) for one in (image, stored)
        ]
        if gaps[0] <= gaps[1]:
            return image
        return stored if image.region is None else stored.limited_to(image.region)

    def is_on_scale(self, image: Image) -> bool:
        """False for an image of another type whose values are plainly in other units."""
        if image.dtype.name == self.dtype or self.magnitude == 0:
            return True
        magnitude, are_counts = _magnitude(image)
        if magnitude == 0:
            return True
        # 12 bits are only 16 times 8 bits, but lie far outside their type.
        if "uint8" in (image.dtype.name, self.dtype) and max(magnitude, self.magnitude) > 2 * 255:
            return False
        is_darker = magnitude < self.magnitude / OTHER_SCALE and not are_counts
        return not is_darker and magnitude <= self.magnitude * OTHER_SCALE


def _magnitude(image: Image) -> tuple[float, bool]:
    """The size of the larger values, and whether they are whole numbers stored as floats."""
    values = np.abs(image.subsample())
    values = values[values > 0]
    if not values.size:
        return 0.0, False
    rank = int(0.99 * (values.size - 1))
    magnitude = float(np.partition(values, rank)[rank])
    are_counts = image.dtype.kind == "f" and magnitude > 1 and not (values % 1).any()
    return magnitude, are_counts

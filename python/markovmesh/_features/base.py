"""Feature sets: what is measured at each site, and how sites relate to pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from .._base.types import Array
from .._input.image import Image, Pixels
from .._tiling.grid import SiteGrid
from .scaling import Scaling

FeaturesLike = str | Callable[[Array], Any]


@dataclass(frozen=True)
class Features(SiteGrid):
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
    def is_pixels(self) -> bool:
        return self.name == "pixels"

    def compute(self, parts: list[Pixels]) -> list[Pixels]:
        return parts

    def scaling(self, parts: list[Pixels]) -> Scaling:
        """The map to working units, from the features of the training patches."""
        return Scaling.fit(parts)

"""The checked settings of a fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from .._features.base import FeaturesLike
from .._features.preprocessor import Budget, Preprocessor, Sample, gather
from .._input.image import Image

#: With `max_sites="auto"`, training takes about this many values at most, but not fewer sites.
_SAMPLE_VALUES, _MIN_SAMPLE_SITES = 1 << 20, 8192


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    features: FeaturesLike
    texture_scale: int | None  #: None measures it
    family: str
    components: int
    max_sites: int | Literal["auto"] | None
    max_iter: int
    tol: float
    seed: int

    def sample_sites(self, image: Image, usual: int) -> int | None:
        """How many of the image's sites training looks at, or None for all."""
        if self.max_sites != "auto":
            return self.max_sites
        # A site with many channels says more, and costs more.
        return min(usual, max(_SAMPLE_VALUES // image.channels, _MIN_SAMPLE_SITES))

    def gather(
        self, images: Sequence[Image], budget: Callable[[Image], Budget]
    ) -> tuple[Preprocessor, Sample]:
        settings = {} if self.texture_scale is None else {"scale": self.texture_scale}
        return gather(images, self.features, budget, self.seed, **settings)


@dataclass(frozen=True, kw_only=True)
class MeshOptions(FitOptions):
    states: int
    region_sizes: bool | str
    random_start: bool
    refine: bool


@dataclass(frozen=True, kw_only=True)
class TreeOptions(FitOptions):
    states: int | None  #: None chooses the number
    viterbi: bool
    shading: bool | None  #: whether to fit a bias field; None leaves it to the data
    smoothness: float

    @property
    def is_free(self) -> bool:
        """Whether the kind of emissions, and what judges them, are left to the data."""
        return self.family == "auto" and not self.viterbi

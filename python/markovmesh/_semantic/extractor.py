"""The classifier's inputs: each block's features, their pyramid, position and auto-context."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _native
from .._base import checks
from .._base.boxes import extents, in_blocks, whole, within
from .._base.types import Array, Box, Shape, Sites
from .._features.colour import RangedFeatures, value_range
from .._features.pca import pca
from .._features.scaling import Scaling
from .._features.user import UserFeatures
from .._input.image import Image, Pixels
from .._input.spec import InputSpec
from .._models import schema
from .._tiling.chunks import Chunk, cores_of, read_chunk, stitch
from .._tiling.grid import SiteGrid, min_halo
from .auto_context import AutoContext
from .classifiers import moments
from .feature_maps import FeatureMap, pyramids, start_of
from .scale_space import scale_space, top_octave
from .stats import DatasetStats

FEATURES = ("texture", "luv-dct", "pixels")
MAX_SIDE = 32
#: The deviation of a photograph's lightness; other images are brought to the same.
_CONTRAST = 20.0
_MAX_COMPONENTS = 24
#: A pooling width is used if the labels cover this many cells of it. With fewer, a classifier
#: would memorise where the labels are.
_MIN_CELLS = 32

# Part of the model format, as are `scales` and the order of the maps.
#: Gradients below this, in units of Lab, count as none.
_TEXTURE_FLOOR = 0.3
#: In units of white. The paper's features are not robust, so one wild pixel would set their scale.
_MAX_BRIGHTNESS = 4.0
#: The corners of a unit cube. Interpolated, they give each site's coordinates.
_CORNERS = np.ascontiguousarray(np.moveaxis(np.indices((2, 2, 2), np.float32), 0, -1))


class ChunkFeatures(NamedTuple):
    """A chunk's features. Both count from the start of its window."""

    chunk: Chunk
    guide: Sites  #: the pixels, in units in which distances mean something
    maps: list[FeatureMap]
    octaves: list[int]  #: of each map, in a scale space; otherwise zeros


@dataclass(frozen=True)
class FeatureExtractor(SiteGrid):
    spec: InputSpec
    features: str | Callable[[Array], Any]
    side: int
    #: How RGB images are brought to 0 to 1, or any others to a common scale.
    scaling: RangedFeatures | Scaling
    #: The levels of the features' pyramid that the classifier sees; 0 is a block's own.
    levels: Array = field(default_factory=lambda: np.zeros(1, int))
    has_position: bool = False
    auto_context: AutoContext | None = None
    #: Whether "texture" is the scale space for few labels, in place of all the above.
    has_scale_space: bool = False

    @classmethod
    def fit(
        cls, spec: InputSpec, subsample: Pixels, features: str | Callable[[Array], Any], side: int
    ) -> Self:
        """The blocks' own features alone; `with_context` adds the rest."""
        if features == "luv-dct" and spec.channels not in (1, 3):
            raise ValueError(
                f"features='luv-dct' needs grey or RGB images, but these have {spec.channels} "
                "channels; drop the others, or use features='texture'"
            )
        values = np.ma.masked_invalid(subsample.values[0])
        black, white = (
            (0.0, 255.0) if spec.dtype == "uint8" else value_range(Image(values, None, 2))
        )
        # Three bands in other units, or in a narrow part of their range, are no colour picture.
        is_rgb = spec.channels == 3 and black == 0 and moments(values.data[0])[1].min() > white / 50
        if is_rgb or features == "luv-dct":
            return cls(spec, features, side, RangedFeatures("rgb", black, white))
        return cls(spec, features, side, _principal_scaling(subsample))

    def with_context(self, stats: DatasetStats) -> Self:
        """As much context as there are labels to learn it from. The first stage is untrained."""
        if self.features != "texture":
            return self

        def levels(widths: list[int]) -> Array:
            return np.unique(np.rint(np.log2(np.array(widths) / self.side)).clip(0).astype(int))

        widths = [1, 4] if self.is_volume else [1, 4, 16, *[64] * stats.is_rich]
        plain = replace(self, levels=levels(widths))
        if not stats.is_rich:
            return plain
        first, *pooled = (4, 8, 16, 64) if self.is_volume else (8, 32, 128, 512)
        pooled = [width for width in pooled if stats.area >= _MIN_CELLS * width**self.spec.ndim]
        level = int(levels([first])[0])
        return replace(
            plain,
            has_position=stats.has_many_images and not stats.is_sparse,
            auto_context=AutoContext(level, np.unique(levels(pooled).clip(level + 1))),
        )

    @property
    def is_volume(self) -> bool:
        return self.spec.ndim == 3

    @property
    def block(self) -> Shape:
        is_deep = self.is_volume and self.features != "luv-dct"
        return (self.side if is_deep else 1, self.side, self.side)

    @property
    def scales(self) -> int:
        return 3 if self.is_volume else 4

    @property
    def width(self) -> int:
        """At least the number of a block's own features, unless they are the user's."""
        return min(self.spec.channels, _MAX_COMPONENTS) + 14 * self.scales

    @property
    def _top_level(self) -> int:
        return max(int(self.levels[-1]), self.auto_context.level + 1 if self.auto_context else 0)

    @property
    def alignment(self) -> int:
        if self.has_scale_space:
            return math.lcm(1 << top_octave(self.is_volume), self.side) // self.side
        return 1 << self._top_level

    @property
    def halo(self) -> int:
        """In whole cells of the pyramid's top, and no narrower than the margin of the trees."""
        reach = 2.5 * self.alignment + 2**self.scales / self.side
        if self.has_scale_space:
            reach = (3 << top_octave(self.is_volume)) / self.side
        reach = max(reach, min_halo(self.is_volume))
        return self.alignment * math.ceil(reach / self.alignment)

    def values_per_site(self, states: int) -> int:
        """Half of all that is computed, since it is never all in memory at once."""
        if self.has_scale_space:
            return (12 + min(self.spec.channels, _MAX_COMPONENTS)) * math.prod(
                self.block
            ) + 2 * states
        return (3 * math.prod(self.block) + self.width + 4 * states) // 2

    def checked(self, image: Image) -> Image:
        image = self.spec.in_own_units(image)
        self.spec.check(image, grey_is_colour=self.spec.channels == 3)
        return image

    def extract(self, chunks: list[Chunk], *, first_stage: bool = False) -> list[ChunkFeatures]:
        """The inputs of the classifier, or else of the first stage of its auto-context."""
        guides = self._guides(chunks)
        if self.has_scale_space:
            return list(map(self._in_scale_space, chunks, guides))
        found = pyramids(self._block_features(chunks, guides), self._top_level)
        results = []
        for chunk, guide, pyramid in zip(chunks, guides, found, strict=True):
            if first_stage:
                maps = self._first_stage_inputs(chunk, pyramid)
            else:
                # The levels in between give only their few mean colours.
                colours = guide.shape[-1]
                maps = [
                    it
                    if level in self.levels
                    else it._replace(cells=it.cells[..., :colours].copy())
                    for level, it in enumerate(pyramid[: self.levels[-1] + 1])
                ]
                maps += self._position(chunk) + self._context(chunk, pyramid)
            results.append(ChunkFeatures(chunk, guide, maps, [0] * len(maps)))
        return results

    def _in_scale_space(self, chunk: Chunk, guide: Sites) -> ChunkFeatures:
        maps, octaves = zip(*scale_space(guide, self.is_volume), strict=True)
        return self.for_blocks(ChunkFeatures(chunk, guide, [*maps], [*octaves]))

    def for_blocks(self, found: ChunkFeatures) -> ChunkFeatures:
        """A scale space of pixels, as this grid's blocks see it."""
        # A block takes the mean of the finest maps, and the value of the others at its centre.
        maps = [
            FeatureMap(_native.block_means([it.cells], self.block)[0])
            if octave <= 0 and self.side > 1
            else it.shifted((0, 0, 0), self.side)
            for it, octave in zip(found.maps, found.octaves, strict=True)
        ]
        return found._replace(maps=maps)

    def blocks(self, image: Image) -> Sites:
        """The features of all of an image's blocks, without context."""
        halo = math.ceil(2**self.scales / self.side) * (self.features == "texture")

        def piece(core: Box) -> tuple[Box, Sites]:
            chunks = [read_chunk(image, self, core, halo)]
            maps, shape = (
                self._block_features(chunks, self._guides(chunks)),
                extents(chunks[0].window),
            )
            values = _native.resample(maps, shape)
            return core, np.ascontiguousarray(values[within(core, chunks[0].window)])

        cores = cores_of(image, self, self.values_per_site(0))
        return stitch(map(piece, cores), whole(self.site_shape(image.shape)))

    def _guides(self, chunks: list[Chunk]) -> list[Sites]:
        parts = [chunk.pixels for chunk in chunks]
        if isinstance(self.scaling, Scaling):
            channels = self.spec.channels
            return self.scaling.apply(
                [Pixels(np.broadcast_to(v, (*v.shape[:3], channels)), valid) for v, valid in parts]
            )
        rgb = self.scaling.unit_range(parts)
        if self.features != "luv-dct":
            return _native.convert_colour(rgb, "lab")
        return _native.convert_colour([part.clip(0, _MAX_BRIGHTNESS) for part in rgb], "luv")

    def _block_features(self, chunks: list[Chunk], guides: list[Sites]) -> list[FeatureMap]:
        if callable(self.features):
            return [self._user_features(it.image).shifted(start_of(it.window)) for it in chunks]
        if self.features == "texture":
            cells = _native.texture(
                guides, self.block, self.scales, _TEXTURE_FLOOR, volume=self.is_volume
            )
        elif self.features == "pixels":
            cells = _native.block_means(guides, self.block)
        else:
            cells = _luv_dct(guides, self.block)
        return [FeatureMap(part) for part in cells]

    def _user_features(self, image: Image) -> FeatureMap:
        def compute() -> FeatureMap:
            assert callable(self.features)
            sites = UserFeatures("callable", self.features).prepare(image)
            values, valid = sites.read()
            cells = np.array(values, np.float32, order="C")
            if valid is not None:
                cells[~valid] = np.nan
            if np.isinf(cells).any():
                raise ValueError(
                    f"features returned infinite values for {image.name}; use NaN for gaps"
                )
            sizes = zip(sites.shape, self.block, image.shape, strict=True)
            return FeatureMap.spaced(cells, (n * side / pixels for n, side, pixels in sizes))

        return image.remember(("features", id(self.features), self.block), compute)

    def _position(self, chunk: Chunk) -> list[FeatureMap]:
        step = tuple(1 / max(n - 1, 1) for n in self.site_shape(chunk.image.shape))
        return [FeatureMap(_CORNERS, step=step).shifted(start_of(chunk.window))] * self.has_position

    def _first_stage_inputs(self, chunk: Chunk, pyramid: list[FeatureMap]) -> list[FeatureMap]:
        assert self.auto_context is not None
        return pyramid[self.auto_context.level :][:2] + self._position(chunk)

    def _context(self, chunk: Chunk, pyramid: list[FeatureMap]) -> list[FeatureMap]:
        """Auto-context reaches further than any halo, so a large image takes a pass of its own."""
        if not (context := self.auto_context) or not context.first_stage:
            return []
        image, cell = chunk.image, (context.cell,) * 3
        sites, narrow = whole(self.site_shape(image.shape)), replace(self, levels=self.levels[:1])
        if chunk.window == sites:
            return context.pooled(
                *context.probabilities([self._first_stage_inputs(chunk, pyramid)])
            )

        def piece(core: Box) -> tuple[Box, Sites]:
            (found,) = narrow.extract(
                [read_chunk(image, self, core, narrow.halo)], first_stage=True
            )
            (cells,) = context.probabilities([found.maps])
            return in_blocks(core, cell), cells[in_blocks(within(core, found.chunk.window), cell)]

        pieces = map(piece, cores_of(image, self, self.values_per_site(0)))
        pooled = image.remember(
            ("auto-context", context.first_stage.output_weights.tobytes()),
            lambda: context.pooled(stitch(pieces, in_blocks(sites, cell))),
        )
        return [it.shifted(start_of(chunk.window)) for it in pooled]

    def to_arrays(self) -> dict[str, Array]:
        section = schema.SCALING if isinstance(self.scaling, Scaling) else schema.RGB_RANGE
        return {
            **schema.INPUT_SPEC.write(self.spec),
            **schema.EXTRACTOR.write(self),
            **section.write(self.scaling),
            **schema.PYRAMID.write(self),
            **(self.auto_context.to_arrays() if self.auto_context else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        scaling: RangedFeatures | Scaling
        if schema.RGB_RANGE.is_in(arrays):
            scaling = RangedFeatures(**schema.RGB_RANGE.read(arrays))
            checks.number(
                "white's distance from black", scaling.white - scaling.black, 1e-300, 1e300
            )
        else:
            scaling = Scaling(**schema.SCALING.read(arrays))
        found = cls(
            InputSpec(**schema.INPUT_SPEC.read(arrays)),
            scaling=scaling,
            auto_context=AutoContext.from_arrays(arrays),
            **schema.EXTRACTOR.read(arrays),
            **schema.PYRAMID.read(arrays),
        )
        if not callable(found.features):
            checks.choice("features", found.features, FEATURES)
        checks.whole_number("the blocks' side", found.side, 1, MAX_SIDE)
        for level in found.levels.tolist():
            checks.whole_number("a pyramid level", level, 0, min(6, found.levels[-1]))
        return found


def _luv_dct(colours: list[Sites], block: Shape) -> list[Sites]:
    """Jiten and Merialdo, section 4.3: means, variances, and six quantised DCT coefficients."""
    means = _native.block_means(colours, block)
    squares = _native.block_means([part * part for part in colours], block)
    lightness = [np.ascontiguousarray(part[..., :1]) for part in colours]
    parts = zip(means, squares, _native.block_dct(lightness, block[-1], 7), strict=True)
    blocks = [np.concatenate([m, s - m * m, np.rint(c[..., 1:])], -1) for m, s, c in parts]
    # Rounding leaves grey a trace of colour, which scaling would blow up into a signal.
    return [part * (np.abs(part) > 0.02) for part in blocks]


def _principal_scaling(subsample: Pixels) -> Scaling:
    """Channels on a common scale, turned so that the first holds the most contrast."""
    scaling = Scaling.fit([subsample])
    if len(scaling.offset) == 1:
        return replace(scaling, unit=scaling.unit * _CONTRAST)
    points = np.nan_to_num(scaling.apply([subsample])[0][0, 0]).clip(-8, 8).astype(np.float64)
    variances, directions = pca(points - points.mean(axis=0))
    basis = directions[:, :_MAX_COMPONENTS] * max(variances[0], 1) ** 0.5
    # The weights are the inverse of a noise that is small beside any real contrast.
    return replace(scaling, basis=basis / _CONTRAST, weights=np.full(len(basis), 1e6))

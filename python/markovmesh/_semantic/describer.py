"""From pixels to each block's own features, a chunk at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from .. import _native
from .._base import checks
from .._base.boxes import boxes, extents, grow, in_pixels, within
from .._base.types import Array, Box, Shape, Sites
from .._features.colour import RangedFeatures, value_range
from .._features.scaling import Scaling
from .._features.user import UserFeatures
from .._input.image import Image, Pixels
from .._input.spec import InputSpec
from .._models import schema
from .._tiling.grid import chunk_shape
from .examples import Survey

FEATURES = ("texture", "luv-dct", "pixels")
MAX_SIDE = 32
#: The deviation of a photograph's lightness; other images are brought to the same.
_CONTRAST = 20.0
#: In those units, finer differences than this are not texture.
_TEXTURE_FLOOR = 0.3
_MAX_COMPONENTS = 24
#: In units of white.
_BRIGHTEST = 4.0
#: The values that a batch of chunks holds at once.
_BATCH = 1 << 25

Tag = TypeVar("Tag")


class Layer(NamedTuple):
    """Features on a grid of their own: site `i` lies at cell `origin + i * step`."""

    cells: Sites
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    step: tuple[float, ...] = (1.0, 1.0, 1.0)

    @classmethod
    def spaced(cls, cells: Sites, step: Iterable[float]) -> Self:
        """Cells that tile the same space as the sites, `step` of them to a site."""
        step = tuple(step)
        return cls(cells, tuple(0.5 * s - 0.5 for s in step), step)

    def seen_from(self, start: Iterable[float], stride: float = 1.0) -> Self:
        """For a grid that starts at site `start`, and whose sites are `stride` times as large."""
        places = zip(self.origin, start, self.step, strict=True)
        origin = tuple(at + (first + 0.5 * stride - 0.5) * s for at, first, s in places)
        return self._replace(origin=origin, step=tuple(s * stride for s in self.step))


def start_of(box: Box) -> Shape:
    return tuple(span.start for span in box)


def dense(layers: list[Layer], shape: Shape) -> Sites:
    """Every site's vector."""
    sites = np.indices(shape, np.uint32).reshape(3, -1).T
    return _native.gather(layers, sites).reshape(*shape, -1)


@dataclass(frozen=True)
class Tile:
    """Part of an image, with the context that it needs. Boxes count sites."""

    image: Image
    grid: Shape  #: the whole image's sites
    core: Box
    context: Box
    #: What the user's function made of the whole image.
    given: Layer | None

    @property
    def inner(self) -> Box:
        """The core, counted from the start of the context."""
        return within(self.core, self.context)


@dataclass(frozen=True)
class Describer:
    signature: InputSpec
    features: str | Callable[[Array], Any]
    side: int
    #: How RGB images are brought to 0 to 1, or any others to a common scale.
    scaling: RangedFeatures | Scaling

    @classmethod
    def fit(cls, survey: Survey, features: str | Callable[[Array], Any], side: int) -> Self:
        signature, subsample = survey.signature, survey.subsample
        if features == "luv-dct" and signature.channels not in (1, 3):
            raise ValueError(
                f"features='luv-dct' needs grey or RGB images, but these have {signature.channels} "
                "channels; drop the others, or use features='texture'"
            )
        values = np.ma.masked_invalid(subsample.values[0])
        is_bytes = signature.dtype == "uint8"
        black, white = (0.0, 255.0) if is_bytes else value_range(Image(values, None, 2))
        # Three bands in other units, or in a narrow part of their range, are no colour picture.
        contrast = values[0].std(axis=0).filled(0).min()
        is_rgb = signature.channels == 3 and black == 0 and contrast > white / 50
        if is_rgb or features == "luv-dct":
            return cls(signature, features, side, RangedFeatures("rgb", black, white))
        return cls(signature, features, side, _principal_components(subsample))

    @property
    def is_volume(self) -> bool:
        return self.signature.ndim == 3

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
        return min(self.signature.channels, _MAX_COMPONENTS) + 14 * self.scales

    def checked(self, image: Image) -> Image:
        self.signature.check(image, grey_is_colour=self.signature.channels == 3)
        return image

    def tiles(self, image: Image, margin: int, states: int) -> list[Tile]:
        """Cover the image, with `margin` sites of context around each tile."""
        grid = tuple(-(-n // side) for n, side in zip(image.shape, self.block, strict=True))
        multiple = (32, 32, 32) if self.is_volume else (1, 128, 128)
        # A site's values are never all in memory at once.
        size = chunk_shape(grid, self._values_per_site(states) // 2, multiple)
        given = self._given(image) if callable(self.features) else None
        cores = boxes(grid, size)
        return [Tile(image, grid, core, grow(core, margin, grid), given) for core in cores]

    def _values_per_site(self, states: int) -> int:
        channels = min(self.signature.channels, _MAX_COMPONENTS)
        return (2 * channels + 3) * math.prod(self.block) + self.width + 4 * states

    def batches(
        self, tiles: Iterable[tuple[Tile, Tag]], states: int
    ) -> Iterator[tuple[list[Tile], list[Tag]]]:
        """Gather small tiles, so that the kernels can fill their lanes and threads."""
        batch: list[tuple[Tile, Tag]] = []
        size = 0
        for tile, tag in tiles:
            batch.append((tile, tag))
            size += math.prod(extents(tile.context)) * self._values_per_site(states)
            # A tile keeps its whole image alive.
            size += math.prod(tile.image.source.shape) // 4
            size += 0 if tile.given is None else tile.given.cells.size
            if size > _BATCH:
                yield [tile for tile, _ in batch], [tag for _, tag in batch]
                batch, size = [], 0
        if batch:
            yield [tile for tile, _ in batch], [tag for _, tag in batch]

    def in_pixels(self, box: Box, image: Image) -> Box:
        return in_pixels(box, self.block, image.shape)

    def _given(self, image: Image) -> Layer:
        assert callable(self.features)
        described = UserFeatures("callable", self.features).prepare(image)
        values, valid = described.read()
        cells = np.array(values, np.float32, order="C")
        if valid is not None:
            cells[~valid] = np.nan
        if np.isinf(cells).any():
            raise ValueError(
                f"features returned infinite values for {image.name}; use NaN for gaps"
            )
        sizes = zip(described.shape, self.block, image.shape, strict=True)
        return Layer.spaced(cells, (n * side / pixels for n, side, pixels in sizes))

    def guides(self, tiles: list[Tile]) -> list[Sites]:
        """The pixels of each tile's context, in units in which distances mean something."""
        parts = [tile.image.read(self.in_pixels(tile.context, tile.image)) for tile in tiles]
        if isinstance(self.scaling, Scaling):
            shapes = [(*part.values.shape[:3], self.signature.channels) for part in parts]
            pairs = zip(parts, shapes, strict=True)
            return self.scaling.apply(
                [Pixels(np.broadcast_to(p.values, s), p.valid) for p, s in pairs]
            )
        rgb = self.scaling.unit_range(parts)
        if self.features != "luv-dct":
            return _native.convert_colour(rgb, "lab")
        # The paper's features are not robust, so one wild pixel would set their scale.
        return _native.convert_colour([part.clip(0, _BRIGHTEST) for part in rgb], "luv")

    def own_features(self, tiles: list[Tile], guides: list[Sites]) -> list[Layer]:
        """Each block's features, on the grid of the tile's context."""
        if callable(self.features):
            return [t.given.seen_from(start_of(t.context)) for t in tiles if t.given is not None]
        if self.features == "texture":
            cells = _native.texture(
                guides, self.block, self.scales, _TEXTURE_FLOOR, volume=self.is_volume
            )
        elif self.features == "pixels":
            cells = _native.block_means(guides, self.block)
        else:
            cells = self._luv_dct(guides)
        return [Layer(part) for part in cells]

    def _luv_dct(self, colours: list[Sites]) -> list[Sites]:
        """Jiten and Merialdo, section 4.3: means, variances, and six quantised DCT coefficients."""
        means = _native.block_means(colours, self.block)
        squares = _native.block_means([part * part for part in colours], self.block)
        lightness = [np.ascontiguousarray(part[..., :1]) for part in colours]
        cosines = _native.block_dct(lightness, self.side, 7)
        parts = zip(means, squares, cosines, strict=True)
        blocks = [np.concatenate([m, s - m * m, np.rint(c[..., 1:])], -1) for m, s, c in parts]
        # Rounding leaves grey a trace of colour, which scaling would blow up into a signal.
        return [block * (np.abs(block) > 0.02) for block in blocks]

    def to_arrays(self) -> dict[str, Array]:
        arrays = schema.INPUT_SPEC.write(self.signature) | schema.SEMANTIC.write(self)
        section = schema.SCALING if isinstance(self.scaling, Scaling) else schema.RGB_RANGE
        return arrays | section.write(self.scaling)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        signature = InputSpec(**schema.INPUT_SPEC.read(arrays))
        features = checks.choice("features", arrays["features"].item(), FEATURES)
        side = checks.whole_number("the blocks' side", arrays["side"].item(), 1, MAX_SIDE)
        if "rgb.white" in arrays:
            rgb = RangedFeatures(**schema.RGB_RANGE.read(arrays))
            checks.number("white's distance from black", rgb.white - rgb.black, 1e-300, 1e300)
            return cls(signature, features, side, rgb)
        return cls(signature, features, side, Scaling(**schema.SCALING.read(arrays)))


def _principal_components(subsample: Pixels) -> Scaling:
    """Channels on a common scale, turned so that the first holds the most contrast."""
    scaling = Scaling.fit([subsample])
    (scaled,) = scaling.apply([subsample])
    points = np.nan_to_num(scaled[0, 0]).clip(-8, 8).astype(np.float64)
    points -= points.mean(axis=0)
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    basis = axes[:, ::-1][:, :_MAX_COMPONENTS]
    basis = basis * np.where(basis.sum(axis=0) < 0, -1, 1) * max(variances[-1], 1) ** 0.5
    if len(basis) == 1:
        return replace(scaling, unit=scaling.unit * _CONTRAST)
    # The weights are the inverse of a noise that is small beside any real contrast.
    return replace(scaling, basis=basis / _CONTRAST, weights=np.full(len(basis), 1e6))

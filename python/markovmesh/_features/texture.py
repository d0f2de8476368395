"""`features="texture"`: colour and gradient energy in blocks, and the way back to pixels."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from .. import _native
from .._base import checks
from .._base.boxes import within
from .._base.limits import MAX_TEXTURE_SCALE
from .._base.points import points_of
from .._base.types import Array, Floats, Labels, Shape, Sites
from .._input.image import Image, Pixels
from .._tiling.chunks import Chunk
from .._tiling.grid import PIXEL_GRID
from .._tiling.sampling import choose_patches
from .._tiling.upsample import joint_bilateral
from .colour import RangedFeatures, value_range
from .pca import pca
from .scaling import Scaling
from .whitening import against_steps

#: The largest scale that is found, for pictures and for volumes; it bounds a chunk's memory.
_MAX_FOUND = (32, 8)
#: A found scale leaves this many blocks along a side: at least the first, so that small regions
#: show, and at most the second, to bound the time.
_BLOCKS_ACROSS = (60, 256)
#: A small picture may still have blocks of this side, down to this many across: grain needs pixels.
_USUAL_SCALE, _MIN_BLOCKS_ACROSS = 8, 16
#: The grain's size is where the variogram reaches this share of its sill, which it nears slowly.
_SILL = 0.93
#: The colours here are Lab's, or are scaled like them. Lightness varies at least this much.
_MIN_DEVIATION = 15.0
#: Components of the bands with less than this share of the first one's variance are dropped.
_MIN_VARIANCE_SHARE = 0.005
#: More principal coordinates than this cost time and gain nothing.
_COORDINATES = 20
#: No state is narrower than this variance, in weighted units.
_FLOOR = 0.004

# Part of the model format, as is the number of octaves.
#: Gradients well below this count as none.
_FLAT = 1.0
#: What a unit of lightness, of each of the two other colours, and of log energy counts for.
_COLOUR_WEIGHTS = np.array([0.1, 0.2, 0.2], np.float32)
_ENERGY_WEIGHT = 0.3
#: Passes of the blur that pools the energies of neighbouring blocks.
_POOLING = 2
#: In joint bilateral upsampling, a block this far from a pixel's colour counts a quarter.
_RANGE_SIGMA = 12.0


@dataclass(frozen=True)
class TextureFeatures(RangedFeatures):
    """Each block's mean colour, and the gradient energy around it by direction and scale."""

    scale: int = 8  #: a block's side, in pixels
    is_volume: bool = False
    #: Stretches the colours of a faint image.
    gain: float = 1.0
    #: For images that are not converted to Lab: `bands = centre + basis @ colour`, roughly.
    centre: Floats | None = None
    basis: Floats | None = None  #: (channels, colours)

    patch_sites: ClassVar[int | None] = 48 * 48

    def __post_init__(self) -> None:
        checks.whole_number("texture_scale", self.scale, 1, MAX_TEXTURE_SCALE)

    @classmethod
    def for_image(cls, name: str, image: Image, scale: int | None = None) -> Self:
        chosen = cls(name, *value_range(image), is_volume=len(image.user_shape) == 3)
        parts = image.read_each(choose_patches(image, PIXEL_GRID, 1 << 18, 0, 1 << 16))
        if not parts:
            return chosen
        # A grey picture may share a list with coloured ones; a grey volume saves the memory.
        if image.channels not in ((3,) if chosen.is_volume else (1, 3)):
            centre, basis = _principal_colours(parts)
            chosen = replace(chosen, centre=centre, basis=basis)
        lightness = [chosen.colours(part)[..., 0] for part in parts]
        points = points_of([part[..., None] for part in lightness], 8192)
        deviation = float(points.std()) if points.size else 0.0
        gain = max(1.0, _MIN_DEVIATION / deviation) if deviation > 1e-3 else 1.0
        return replace(chosen, gain=gain, scale=scale or _find_scale(lightness, image.shape))

    @property
    def block(self) -> Shape:
        return (self.scale if self.is_volume else 1, self.scale, self.scale)

    @property
    def _octaves(self) -> int:
        return min(max(3, round(math.log2(self.scale))), self.scale)

    @property
    def halo(self) -> int:
        return math.ceil(((1 << self._octaves) - 1) / self.scale) + _POOLING

    def colours(self, part: Pixels) -> Sites:
        """Up to three values for each pixel, with lightness or the like first."""
        if self.centre is None or self.basis is None:
            (colours,) = _native.convert_colour(self.unit_range([part]), "lab")
        else:
            spread = np.linalg.norm(self.basis, axis=1)
            scaling = Scaling.around(self.centre, np.where(spread > 0, spread, 1))
            basis = self.basis / scaling.spread[:, None]
            (colours,) = replace(scaling, basis=basis, weights=np.full(len(basis), 1e4)).apply(
                [part]
            )
        if self.gain != 1:
            colours *= np.float32(self.gain)
        return colours

    def compute(self, parts: list[Pixels]) -> list[Pixels]:
        # One at a time, because a part's pixels take far more memory than its blocks.
        return [Pixels(self._measure(self.colours(part)), None) for part in parts]

    def _measure(self, colours: Sites) -> Sites:
        first = self.n_colours
        (blocks,) = _native.texture(
            [colours], self.block, self._octaves, _FLAT, volume=self.is_volume
        )
        # Pooled before the logarithm, sparse lines such as mortar mark the plain blocks between.
        (energies,) = _native.blur([np.exp(blocks[..., first:])], _POOLING)
        blocks[..., :first] *= _COLOUR_WEIGHTS[:first]
        blocks[..., first:] = _ENERGY_WEIGHT * np.log(energies)
        return blocks

    @property
    def n_colours(self) -> int:
        """How many of the features, which come first, are colours."""
        return 3 if self.basis is None else self.basis.shape[1]

    def toward_isotropy(self, values: Sites, kept: float) -> Sites:
        """The features with only the share `kept` of the differences between directions."""
        values = values.copy()
        for octave in np.split(values[..., self.n_colours :], self._octaves, axis=-1):
            # An octave starts with the slope in four directions, and the curvature in the same.
            for directions in (octave[..., :4], octave[..., 4:8]):
                directions += (1 - kept) * (directions.mean(axis=-1, keepdims=True) - directions)
        return values

    def scaling(self, parts: list[Pixels]) -> Scaling:
        """A few coordinates, in which what varies within a texture counts for less."""
        patches = [part.values for part in parts]
        points = points_of(patches, 8192).astype(np.float64)
        centre = np.nanmean(points, axis=0)
        whiten = against_steps(patches)
        projection = whiten @ pca((points - centre) @ whiten)[1][:, :_COORDINATES]
        return replace(
            Scaling.around(centre, np.ones(len(centre))),
            basis=np.asarray(np.linalg.pinv(projection).T, np.float64),
            weights=np.full(len(centre), 1e6),
            floor=np.full(projection.shape[1], _FLOOR),
        )

    def snap(self, chunk: Chunk, labels: Labels, states: int) -> Labels:
        """The labels of the core's pixels, from those of the window's blocks."""
        votes = (labels[..., None] == np.arange(states)).astype(np.float32)
        return self.to_pixels(chunk, votes, probabilities=False)

    def to_pixels(self, chunk: Chunk, blocks: Sites, *, probabilities: bool) -> Array:
        """Labels or probabilities for the core's pixels, from those of the window's blocks.

        Each pixel heeds the blocks around it whose colour is like its own.
        """
        near = chunk.padded_core
        blocks = blocks[within(near, chunk.window)]
        guide = self.colours(chunk.pixels.crop(chunk.pixels_of(near, chunk.window)))
        pixels = joint_bilateral(
            blocks, guide, self.block, _RANGE_SIGMA, probabilities=probabilities
        )
        if (gaps := np.isnan(guide[..., 0])).any():
            blocks = blocks if probabilities else blocks.argmax(axis=-1).astype(pixels.dtype)
            pixels[gaps] = self.expand(blocks, gaps.shape)[gaps]
        return pixels[chunk.pixels_of(chunk.core, near)]


def _principal_colours(parts: list[Pixels]) -> tuple[Floats, Floats]:
    """The centre and basis of up to three leading components of the standardised bands."""
    scaling = Scaling.fit(parts)
    points = points_of(scaling.apply(parts), 8192).clip(-8, 8)
    # Filled gaps would make a component of their own, so complete pixels are used if possible.
    is_patchy = np.count_nonzero(~np.isnan(points).any(axis=1)) < len(points) / 10
    variances, directions = pca(np.nan_to_num(points) if is_patchy else points)
    directions = directions[
        :, : np.clip(np.count_nonzero(variances > _MIN_VARIANCE_SHARE * variances[0]), 1, 3)
    ]
    unit = math.sqrt(variances[0] + 1e-12) / (1.5 * _MIN_DEVIATION)
    return scaling.offset, directions * unit * scaling.spread[:, None]


def _find_scale(lightness: list[Sites], shape: Shape) -> int:
    """The range of the variogram, which is the size of the grain.

    A photograph's never levels off, and the size of the picture sets the scale.
    """
    long = [n for n in shape if n > 16] or [max(shape)]
    side = math.prod(long) ** (1 / len(long))
    most = max(side / _BLOCKS_ACROSS[0], min(_USUAL_SCALE, side / _MIN_BLOCKS_ACROSS), 1)
    most = min(most, _MAX_FOUND[shape[0] > 1])
    least = min(max(_USUAL_SCALE / 2, side / _BLOCKS_ACROSS[1]), most)
    lags = np.unique(np.rint(np.geomspace(least, min(max(side / 12, most), 128), 8)).astype(int))
    variogram = np.array([_variogram(lightness, lag) for lag in lags])
    reached = np.maximum.accumulate(variogram)
    grain = np.interp(_SILL * reached[-1], reached, lags) if reached[-1] > 0 else most
    return round(float(np.clip(grain, least, most)))


def _variogram(lightness: list[Sites], lag: int) -> float:
    """The mean root of the differences at this distance; roots mute the regions' boundaries."""
    lines = [side for part in lightness for side in (part[:, ::8], part[..., ::8].swapaxes(1, 2))]
    steps = np.concatenate([(line[..., lag:] - line[..., :-lag]).ravel() for line in lines])
    steps = steps[~np.isnan(steps)]
    return float(np.sqrt(np.abs(steps)).mean()) if steps.size else 0.0

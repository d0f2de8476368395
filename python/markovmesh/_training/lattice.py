"""An even lattice of sites over the training images, on which labellings are judged.

Patches cover too little of an image to say how much of it is glow, stain or one bright cell. A
lattice needs no seed, and is the same when the image is transposed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import _native
from .._base.boxes import bounding_box, extents, grow, outside, whole
from .._base.types import Array, Box, Shape, Sites
from .._features.preprocessor import Preprocessor, Sample
from .._features.scaling import Scaling
from .._input.image import Image, Pixels
from .._models.background import CoarseImage
from .._models.emissions import despike
from .._tiling.grid import MAX_CHUNK_VALUES
from .starts import SPIKE

#: About how many sites one image's lattice has.
_POINTS = 1 << 14
#: An image whose lattice would be coarser than this gets lattices around its patches instead.
_MAX_STRIDE = 16
#: Of a longer list, this many images are read.
_MAX_IMAGES = 32
_MAX_GROWTH = 8
#: The share of a site's own value in its light blur, which keeps thin strokes.
_SHARPNESS = 0.4


@dataclass(frozen=True)
class LatticeWindow:
    """Every `stride`-th site of one window, in working units."""

    owner: int  #: the image's place in the list
    grid: Shape  #: that image's sites
    stride: int
    places: list[Array]  #: the coordinates in the image, along each axis
    raw: Sites
    #: (1 + axes, depth, rows, cols, channels): lightly blurred, at the site and at its next
    #: neighbour along each axis
    smooth: Sites


@dataclass(frozen=True)
class LatticeSample:
    lattices: list[LatticeWindow]
    overviews: dict[int, CoarseImage]  #: by owner; only pixels have them
    #: Whether the coordinates are channels, each in units of its own, and not a projection.
    has_channels: bool

    def coarse(self) -> list[Sites]:
        """Each lattice's `smooth`, but from the block means."""
        filled = {owner: it.filled() for owner, it in self.overviews.items()}
        found = [np.empty_like(it.smooth) for it in self.lattices]
        for parts, it in zip(found, self.lattices, strict=True):
            for part, places in zip(parts, _with_neighbours(it.places, it.grid), strict=True):
                part[...] = filled[it.owner].at(places)
            parts[np.isnan(it.smooth)] = np.nan
        return found


def sample_lattices(
    images: Sequence[Image], preprocessor: Preprocessor, sample: Sample
) -> LatticeSample:
    has_channels = preprocessor.scaling.basis is None
    if not preprocessor.features.is_pixels:
        # Other features are dear, so their patches have to do.
        lattices = [
            _lattice(owner, patch.grid, patch.box, 1, partial(_taken, sites))
            for owner, patch, sites in zip(sample.owners, sample.patches, sample.sites, strict=True)
        ]
        return LatticeSample(lattices, {}, has_channels)
    owners = np.array([*dict.fromkeys(sample.owners)])
    owners = owners[np.linspace(0, len(owners) - 1, min(len(owners), _MAX_IMAGES)).astype(int)]
    found = LatticeSample([], {}, has_channels)
    for owner in owners.tolist():
        image, scaling = images[owner], preprocessor.scaling
        patches = [
            it.box for it, own in zip(sample.patches, sample.owners, strict=True) if own == owner
        ]
        windows = _windows(image, patches, points := _POINTS / math.sqrt(len(owners)))
        for window, pixels in zip(windows, _read(image, windows), strict=True):
            valid = math.prod(extents(window))
            if (present := pixels.present()) is not None:
                if not (valid := int(np.count_nonzero(present))):
                    continue
                inner = bounding_box(present)
                window, pixels = outside(inner, window), pixels.crop(inner)
            # Under a sparse mask, most of a lattice is missing; it grows only so far for that.
            sites = max(valid, math.prod(extents(window)) / _MAX_GROWTH)
            stride = _stride(extents(window), sites * len(windows) / points)
            read = partial(_scaled, scaling, pixels)
            found.lattices.append(_lattice(owner, image.shape, window, stride, read))
        found.overviews[owner] = CoarseImage.of(image, scaling)
    return found


def _stride(shape: Shape, thinning: float) -> int:
    """The stride that keeps one site in `thinning`, where short axes keep at least one."""
    for axes, side in zip((3, 2, 1), sorted(shape), strict=True):
        if (stride := thinning ** (1 / axes)) <= side:
            break
        thinning /= side
    return max(round(stride), 1)


def _windows(image: Image, patches: list[Box], points: float) -> list[Box]:
    sites = math.prod(image.shape)
    if (
        _stride(image.shape, sites / points) <= _MAX_STRIDE
        and sites * image.channels <= MAX_CHUNK_VALUES
    ):
        return [whole(image.shape)]
    return [grow(box, 2 * max(extents(box)), image.shape) for box in patches]


def _read(image: Image, windows: list[Box]) -> Iterator[Pixels]:
    if len(windows) == 1:
        yield image.read(windows[0])
        return
    at_once = max(MAX_CHUNK_VALUES // (image.channels * math.prod(extents(windows[0]))), 1)
    for first in range(0, len(windows), at_once):
        yield from image.read_each(windows[first : first + at_once])


def _scaled(scaling: Scaling, pixels: Pixels, kept: list[Array]) -> Sites:
    valid = None if pixels.valid is None else _taken(pixels.valid, kept)
    return scaling.apply([Pixels(_taken(pixels.values, kept), valid)])[0]


def _taken(values: Array, places: Sequence[Array]) -> Array:
    for axis, along in enumerate(places):
        # Rising places that are as many as the sites, and end on the last, are all of them.
        if not len(along) == values.shape[axis] == along[-1] + 1:
            values = values.take(along, axis, mode="clip")
    return np.ascontiguousarray(values)


def _lattice(
    owner: int, grid: Shape, window: Box, stride: int, read: Callable[[list[Array]], Sites]
) -> LatticeWindow:
    """`read` gives the sites at every combination of some coordinates in the window."""
    shape = extents(window)
    places = [np.arange((n - 1) % stride // 2, n, stride) for n in shape]
    # Only the sites that the blur will look at are read.
    kept = [
        np.flatnonzero(np.bincount((at[:, None] + [-1, 0, 1, 2]).clip(0, n - 1).ravel()))
        for at, n in zip(places, shape, strict=True)
    ]
    sites = read(kept)
    (sites,) = despike([sites], np.full(sites.shape[-1], SPIKE))
    (blurred,) = _native.blur([sites], 1)
    here = [own.searchsorted(at) for own, at in zip(kept, places, strict=True)]
    sharp, smooth = (
        np.stack([_taken(part, at) for at in _with_neighbours(here, grid)])
        for part in (sites, blurred)
    )
    smooth += (sharp - smooth) * np.float32(_SHARPNESS)
    return LatticeWindow(
        owner,
        grid,
        stride,
        [at + span.start for at, span in zip(places, window, strict=True)],
        sharp[0].copy(),
        smooth,
    )


def _with_neighbours(places: list[Array], grid: Shape) -> list[list[Array]]:
    """The places, and then those one site further along each axis that the image has."""
    steps = (-1, *(axis for axis in range(3) if grid[axis] > 1))
    return [[at + (axis == moved) for axis, at in enumerate(places)] for moved in steps]

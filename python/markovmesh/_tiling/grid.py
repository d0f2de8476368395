"""How a model's sites lie over an image's pixels."""

import math
from typing import ClassVar

import numpy as np

from .. import _native
from .._base.types import Array, Shape
from .._input.image import Image
from .upsample import nearest


class SiteGrid:
    """A site for each pixel. Feature sets override what differs."""

    #: Whether the sites can only be computed from the whole image at once.
    needs_whole_image: ClassVar[bool] = False

    @property
    def is_pixels(self) -> bool:
        """Whether the sites hold the pixels' own values."""
        return True

    @property
    def block(self) -> Shape:
        """Pixels per site along depth, rows and columns."""
        return (1, 1, 1)

    @property
    def halo(self) -> int:
        """How many sites away a pixel can still change a site's features."""
        return 0

    @property
    def alignment(self) -> int:
        """Chunks start at multiples of this many sites, so that their coarser grids line up."""
        return 1

    def prepare(self, image: Image) -> Image:
        """The image from whose boxes the sites are computed."""
        return image

    def site_shape(self, shape: Shape) -> Shape:
        return tuple(-(-n // side) for n, side in zip(shape, self.block, strict=True))

    def expand(self, values: Array, shape: Shape) -> Array:
        """Give each of the pixels in `shape` the value of its site."""
        return nearest(values, shape, self._site_of_pixel)

    def _site_of_pixel(self, axis: int, pixels: int, sites: int) -> Array:
        return np.arange(pixels) // self.block[axis]


PIXEL_GRID = SiteGrid()


#: The most values that a chunk, or a batch, holds at once.
MAX_CHUNK_VALUES = 1 << 24


def chunk_shape(shape: Shape, values_per_site: int, multiple: Shape) -> Shape:
    """Halve the longest side until a chunk is small enough, keeping whole multiples."""
    counts = [-(-n // side) for n, side in zip(shape, multiple, strict=True)]

    def sides() -> list[int]:
        return [min(n, k * side) for n, k, side in zip(shape, counts, multiple, strict=True)]

    while math.prod(sides()) * values_per_site > MAX_CHUNK_VALUES and max(counts) > 1:
        longest = counts.index(max(counts))
        counts[longest] = -(-counts[longest] // 2)
    return tuple(sides())


def tile_multiple(shape: Shape, grid: SiteGrid) -> Shape:
    """Chunks of whole multiples of this many sites keep the kernels' tiles on one grid.

    Large blocks give that up, since such chunks would hold too many pixels.
    """
    is_volume = shape[0] > 1
    flat, deep = _native.TREE_TILE
    sites, pixels = (deep, 128) if is_volume else (math.lcm(flat, _native.MESH_TILE), 1024)
    side = min(sites, max(1, pixels // grid.block[-1]))
    side += -side % grid.alignment
    return (side if is_volume else 1, side, side)


def min_halo(is_volume: bool) -> int:
    """The first multiple of eight sites that is wider than the margins of the kernels' tiles."""
    flat, deep = _native.TREE_MARGIN
    return ((deep if is_volume else max(flat, _native.MESH_MARGIN)) // 8 + 1) * 8


def halo_sites(shape: Shape, grid: SiteGrid) -> int:
    """The sites that are read on each side of a chunk; fewer of large blocks."""
    sites, pixels = min_halo(shape[0] > 1), 16 if shape[0] > 1 else 256
    return min(sites, max(sites // 4, pixels // grid.block[-1])) + grid.halo


def is_full_batch(values: int) -> bool:
    """Whether small chunks that hold this many values together should be worked on now."""
    return values > MAX_CHUNK_VALUES // 4

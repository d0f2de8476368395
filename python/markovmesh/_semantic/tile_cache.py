"""Keeps the scale spaces of the tiles that were used last."""

import math
from collections import OrderedDict
from dataclasses import replace

from .. import _native
from .._base.boxes import boxes, in_blocks, in_pixels
from .._base.types import Box, Shape
from .._input.image import Image
from .._tiling.chunks import read_chunk
from .extractor import ChunkFeatures, FeatureExtractor
from .feature_maps import start_of

_MAX_BYTES = 2 << 30
_FLAT_TILE = (1, 1024, 1024)
#: Thin, since a volume is viewed a slice at a time. One of up to `_MAX_WHOLE` voxels is one tile.
_VOLUME_TILE, _MAX_WHOLE = (32, 256, 256), 1 << 23


def tiles_of(shape: Shape) -> list[Box]:
    if shape[0] == 1:
        return boxes(shape, _FLAT_TILE)
    return boxes(shape, shape if math.prod(shape) <= _MAX_WHOLE else _VOLUME_TILE)


def overlap(first: Box, second: Box) -> Box:
    """Some of its extents are 0 or less if there is none."""
    pairs = zip(first, second, strict=True)
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


class TileCache:
    def __init__(self, extractor: FeatureExtractor) -> None:
        """The sites of `extractor` are pixels."""
        self.extractor = extractor
        # Each entry holds its image, so that the image's identity stays its own.
        self._tiles = OrderedDict[tuple[int, Shape], tuple[Image, ChunkFeatures]]()

    def suits(self, image: Image) -> bool:
        spec = self.extractor.spec
        is_alike = (spec.ndim, spec.channels) == (image.layout.ndim, image.channels)
        return is_alike and spec.is_on_scale(spec.in_own_units(image))

    def features(self, image: Image, tile: Box) -> ChunkFeatures:
        if (key := (id(image), start_of(tile))) not in self._tiles:
            chunk = read_chunk(
                self.extractor.checked(image), self.extractor, tile, self.extractor.halo
            )
            self._tiles[key] = image, self.extractor.extract([chunk])[0]
        self._tiles.move_to_end(key)
        while len(self._tiles) > 1 and self._bytes() > _MAX_BYTES:
            self._tiles.popitem(last=False)
        return self._tiles[key][1]

    def for_labelling(
        self, image: Image, tile: Box, part: Box, grid: FeatureExtractor
    ) -> ChunkFeatures:
        """The features in the blocks of `grid`, of a core that covers `part` of the tile.

        The core is made of the trees' own tiles, so it is labelled as in the whole image.
        """
        found, side = self.features(image, tile), _native.TREE_TILE[grid.is_volume]
        unit = tuple(side * n for n in grid.block)
        core = overlap(in_pixels(in_blocks(part, unit), unit, image.shape), tile)
        core, window = (in_blocks(it, grid.block) for it in (core, found.chunk.window))
        chunk = replace(found.chunk, grid=grid, core=core, window=window)
        return grid.for_blocks(found._replace(chunk=chunk))

    def forget(self, image: Image) -> None:
        for key in [key for key in self._tiles if key[0] == id(image)]:
            del self._tiles[key]

    def _bytes(self) -> int:
        return sum(it.cells.nbytes for _, found in self._tiles.values() for it in found.maps)

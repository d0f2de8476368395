"""What the stroke trainer takes from one chunk: painted rows, and a lattice of all its sites."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from .. import _native
from .._base.boxes import extents, within
from .._base.types import Array, Floats, Labels, Shape, Sites
from .._models.tree_prior import neighbour_steps
from .extractor import ChunkFeatures, FeatureExtractor
from .feature_maps import start_of
from .model import block_colours
from .pseudo_labels import MAX_STEP, Lattice
from .sampling import Reservoir, Sampler

#: About this many painted pixels are kept, and the lattices of this many chunks.
STROKE_ROWS, MAX_LATTICES = 16384, 8
#: Painted pixels in one square of this side count as one stroke.
_STROKE_SIDE = 32
_LATTICE_SITES = 6500
_COLOUR_STEPS = 1 << 14


class Strokes(NamedTuple):
    """The painted pixels of a chunk's core."""

    pixels: Array  #: (count, 3), from the core's start
    classes: Array

    @classmethod
    def of(cls, labels: Labels) -> Self:
        """From a class or -1 for each pixel."""
        places = np.flatnonzero(labels >= 0)
        return cls(np.transpose(np.unravel_index(places, labels.shape)), labels.ravel()[places])

    def thinned(self, rates: Floats, rng: np.random.Generator) -> Self:
        """`rates` are each pixel's chance of being kept."""
        kept = rng.random(len(self.classes)) < rates
        return type(self)(self.pixels[kept], self.classes[kept])


class PaintedRows(NamedTuple):
    values: Sites  #: (rows, features)
    classes: Labels
    squares: Array  #: (rows, 4): the image, and the square of it that a row lies in
    start: Labels  #: the class that a row had before any stroke, or -1

    @classmethod
    def of(cls, found: ChunkFeatures, strokes: Strokes) -> Self:
        chunk, pixels = found.chunk, strokes.pixels
        sites = pixels // chunk.grid.block + start_of(within(chunk.core, chunk.window))
        squares = (pixels + start_of(chunk.pixels_of(chunk.core))) // _STROKE_SIDE
        return cls(
            _native.gather(found.maps, sites.astype(np.uint32)),
            strokes.classes,
            np.insert(squares, 0, chunk.index, axis=1),
            np.full(len(pixels), -1, np.int16),
        )


@dataclass(frozen=True)
class Survey:
    """All that training needs of a chunk and that no stroke changes."""

    stride: int
    cell: Shape  #: pixels to a site of the lattice
    values: Sites
    colours: Sites
    octaves: Array  #: of each feature
    guide: Sites  #: the core's pixels
    _steps: dict[Shape, Sites] = field(default_factory=dict)

    @classmethod
    def of(cls, found: ChunkFeatures) -> Self:
        chunk, shape = found.chunk, extents(found.chunk.core)
        stride = next(
            n
            for n in range(1, max(shape) + 1)
            if math.prod(-(-m // n) for m in shape) <= _LATTICE_SITES
        )
        cell, grid = tuple(stride * n for n in chunk.grid.block), [-(-n // stride) for n in shape]
        # The lattice's sites are those that `at_centres` takes.
        first = np.add(start_of(within(chunk.core, chunk.window)), 0.5 * (stride % 2 == 0))
        values = _native.resample([it.shifted(first, stride) for it in found.maps], tuple(grid))
        guide = np.ascontiguousarray(found.guide[chunk.pixels_of(chunk.core, chunk.window)])
        octaves = np.repeat(found.octaves, [it.cells.shape[-1] for it in found.maps])
        return cls(stride, cell, values, _native.block_means([guide], cell)[0], octaves, guide)

    def lattice(self, strokes: Strokes, classes: int) -> Lattice:
        grid, cells = self.values.shape[:3], strokes.pixels // self.cell
        seeds, labels = np.zeros((*grid, classes), bool), np.full(grid, -1, np.int16)
        seeds[(*cells.T, strokes.classes)] = True
        last = np.subtract(self.guide.shape[:3], 1)
        centres = np.minimum(cells * self.cell + np.floor_divide(self.cell, 2), last)
        is_central = (strokes.pixels == centres).all(axis=1)
        labels[tuple(cells[is_central].T)] = strokes.classes[is_central]
        return Lattice(
            self.stride, self.values, self.colours, labels, seeds, np.full_like(labels, -1)
        )

    def colour_steps(self, block: Shape, blur: int, is_volume: bool) -> Sites:
        """Some of the steps between neighbouring blocks."""
        if (key := (*block, blur)) not in self._steps:
            steps = neighbour_steps(block_colours([self.guide], block, blur), is_volume)
            self._steps[key] = steps[:: (len(steps) // _COLOUR_STEPS) | 1].clip(max=MAX_STEP)
        return self._steps[key]


class StrokeSample(NamedTuple):
    """A whole training set."""

    rows: list[PaintedRows]
    surveys: list[Survey]
    lattices: list[Lattice]  #: one for each survey
    area: float  #: the painted pixels, of which the rows are some

    @classmethod
    def drawn(cls, sampler: Sampler, extractor: FeatureExtractor) -> Self:
        """In one pass, and in bounded memory."""
        stats, rng = sampler.stats, sampler.rng
        classes, kept = len(stats.sizes), Reservoir[tuple[Survey, Lattice]](MAX_LATTICES, rng)

        def rows() -> Iterator[PaintedRows]:
            for found, labels in sampler.labelled_chunks(extractor, "sampling", stats.labelled):
                strokes = Strokes.of(labels)
                if kept.admits():
                    survey = Survey.of(found)
                    kept.add((survey, survey.lattice(strokes, classes)))
                rates = STROKE_ROWS / classes / stats.sizes[strokes.classes]
                yield PaintedRows.of(found, strokes.thinned(rates, rng))

        return cls(
            [*rows()], [it[0] for it in kept.items], [it[1] for it in kept.items], stats.area
        )

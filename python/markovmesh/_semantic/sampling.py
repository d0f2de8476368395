"""Walks over the labelled parts of a training set, and draws rows from them in bounded memory."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from .. import _native
from .._base.boxes import in_pixels
from .._base.types import Array, Floats, Labels, Shape, Sites
from .._tiling.chunks import Chunk, batches, cores_of, read_chunk
from .examples import Examples
from .extractor import ChunkFeatures, FeatureExtractor
from .feature_maps import start_of
from .stats import DatasetStats

T = TypeVar("T")


@dataclass(frozen=True)
class Sampler:
    examples: Examples
    stats: DatasetStats
    states: int
    rng: np.random.Generator

    def labelled_chunks(
        self, extractor: FeatureExtractor, stage: str, places: list[int], first_stage: bool = False
    ) -> Iterator[tuple[ChunkFeatures, Labels]]:
        """The chunks that hold any label, each with the labels of its core's pixels."""
        per_site = extractor.values_per_site(self.states)
        waiting: deque[Labels] = deque()

        def chunks() -> Iterator[Chunk]:
            for place, image, annotation in self.examples.read(stage, places):
                for core in cores_of(image, extractor, per_site):
                    codes = annotation.codes[in_pixels(core, extractor.block, image.shape)]
                    if (labels := self.stats.classes.encode(codes)).max() >= 0:
                        waiting.append(labels)
                        yield read_chunk(image, extractor, core, extractor.halo, place)

        for batch in batches(chunks(), per_site):
            for found in extractor.extract(batch, first_stage=first_stage):
                labels, chunk = waiting.popleft(), found.chunk
                labels[
                    np.isnan(found.guide[chunk.pixels_of(chunk.core, chunk.window)][..., 0])
                ] = -1
                yield found, labels

    def draw(
        self, found: ChunkFeatures, labels: Labels, wanted: Floats
    ) -> tuple[Array, Sites, Labels]:
        """The sites, features and classes of this chunk's part of the `wanted` rows of each class.

        Pixels are drawn, and not blocks, so that even a class smaller than a block is seen.
        """
        chunk = found.chunk
        rates = np.append(np.minimum(1, wanted / self.stats.sizes), 0).astype(np.float32)
        drawn = np.flatnonzero(
            self.rng.random(labels.size, np.float32) < rates.take(labels.ravel())
        )
        sites = np.transpose(np.unravel_index(drawn, labels.shape)) // chunk.grid.block
        sites += start_of(chunk.core)
        values = _native.gather(found.maps, (sites - start_of(chunk.window)).astype(np.uint32))
        return sites, values, labels.ravel()[drawn]

    @staticmethod
    def joined(pieces: Sequence[tuple[Array, ...]], may_be_empty: bool = False) -> list[Array]:
        """The chunks' columns, of which the first holds the features."""
        if len(lengths := {piece[0].shape[1] for piece in pieces}) > 1:
            raise ValueError(f"features returned vectors of different lengths: {sorted(lengths)}")
        if not (may_be_empty or any(len(piece[0]) for piece in pieces)):
            raise ValueError("no labelled pixel has all of its channels; check the images' no-data")
        return list(map(np.concatenate, zip(*pieces, strict=True)))


class Reservoir(Generic[T]):
    """A uniform sample of a stream, whose items are only made if they would be kept."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self._size, self._rng = size, rng
        self._kept: list[tuple[float, T]] = []

    def admits(self) -> bool:
        """Draw for the next item, which may then be added."""
        self._draw = self._rng.random()
        return len(self._kept) < self._size or self._draw <= self._kept[-1][0]

    def add(self, item: T) -> None:
        self._kept = sorted([*self._kept, (self._draw, item)], key=lambda it: it[0])[: self._size]

    @property
    def items(self) -> list[T]:
        return [item for _, item in self._kept]


def at_centres(labels: Labels, block: Shape) -> Labels:
    """The label at the middle of each block."""
    middles = [
        np.minimum(np.arange(0, n, side) + side // 2, n - 1)
        for n, side in zip(labels.shape, block, strict=True)
    ]
    return labels[np.ix_(*middles)]

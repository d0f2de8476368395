"""The default model at work: a classifier's scores, averaged trees, and boundaries on edges."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from .. import _boxes, _checks, _native, _progress, _storage
from .._image import Image
from .._tree._transitions import TreeTransitions
from .._types import Array, Box, Floats, Sites
from ._context import Context, Scene
from ._describer import Describer, Layer, Tile, start_of
from ._learners import Classifier, Network

Output = Literal["classes", "states", "probabilities"]

#: No single site's evidence against a state is stronger than this chance.
_LEAST_CHANCE = 1e-6


class Evidence(NamedTuple):
    """What the trees need to know of some sites."""

    scores: Sites  #: log-probabilities of the states; NaN at a missing site
    colours: Sites  #: the blocks' mean pixels


def weigh(
    classifier: Classifier, describer: Describer, parts: list[tuple[Scene, list[Layer], Box]]
) -> list[Evidence]:
    """The evidence in a box of each scene's context."""
    grids = [
        ([layer.seen_from(start_of(box)) for layer in layers], _boxes.extents(box))
        for _, layers, box in parts
    ]
    colours = _native.block_means([scene.guide for scene, *_ in parts], describer.block)
    results = []
    for chances, means, (*_, box) in zip(classifier.classify(grids), colours, parts, strict=True):
        scores = np.log(np.maximum(chances, np.float32(_LEAST_CHANCE), out=chances), out=chances)
        means = np.ascontiguousarray(means[box])
        scores[np.isnan(means[..., 0])] = np.nan
        results.append(Evidence(scores, means))
    return results


@dataclass(frozen=True)
class Smoothing:
    """How the trees weigh a site's own evidence against its neighbours'."""

    weight: float  #: on the log-emissions
    contrast: float  #: the step in colour between blocks at which a cut is as likely as not
    grain: float  #: the difference in colour at which a pixel starts to disown a block
    trees: int
    seed: int

    def cuts(self, evidence: list[Evidence], is_volume: bool) -> list[Sites]:
        colours = [part.colours for part in evidence]
        return _native.edge_cuts(colours, self.contrast, volume=is_volume)

    def posteriors(
        self,
        transitions: TreeTransitions,
        evidence: list[Evidence],
        boxes: list[Box] | None,
        is_volume: bool,
    ) -> list[Sites]:
        """The states' probabilities in a box of each part, or in all of it."""
        results = transitions.forest(self.trees, self.seed, self.weight).predict(
            _native.Emissions.given(len(transitions.shares)),
            [part.scores for part in evidence],
            None if boxes is None else [(start_of(box), _boxes.extents(box)) for box in boxes],
            cuts=self.cuts(evidence, is_volume),
            probabilities=True,
        )
        return [probabilities for _, probabilities in results]


def by_class(probabilities: Sites, owners: Array) -> Sites:
    """Add up each class's states, which are numbered one after another."""
    if len(owners) == owners[-1] + 1:
        return probabilities
    return np.add.reduceat(probabilities, np.flatnonzero(np.diff(owners, prepend=-1)), axis=-1)


@dataclass(frozen=True)
class Labeller:
    describer: Describer
    context: Context
    classifier: Classifier
    transitions: TreeTransitions
    smoothing: Smoothing
    owners: Array  #: (states,): each state's class

    @property
    def history(self) -> Floats:
        return np.empty(0)

    def label(self, images: Iterable[Image], output: Output, spatial: bool) -> Iterator[Array]:
        """Each image's array (depth, rows, cols[, classes]); -1 or NaN where it has no data."""
        describer, whole = self.describer, np.empty(0)
        for tiles, overviews in describer.batches(self._tiles(images), len(self.owners)):
            for tile, part in zip(
                tiles, self._label(tiles, overviews, output, spatial), strict=True
            ):
                if _boxes.extents(tile.core) == tile.grid:
                    yield part
                    continue
                if not any(start_of(tile.core)):
                    whole = np.empty(tile.image.shape + part.shape[3:], part.dtype)
                whole[describer.in_pixels(tile.core, tile.image)] = part
                if tuple(span.stop for span in tile.core) == tile.grid:
                    yield whole

    def _tiles(self, images: Iterable[Image]) -> Iterator[tuple[Tile, list[Layer] | None]]:
        describer = self.describer
        for image in images:
            tiles = describer.tiles(image, self.context.margin(describer), len(self.owners))
            overview = self.context.overview(describer, tiles)
            for done, tile in enumerate(tiles, 1):
                yield tile, overview
                if len(tiles) > 1:
                    _progress.report("labelling", done, len(tiles))

    def _label(
        self, tiles: list[Tile], overviews: list[list[Layer] | None], output: Output, spatial: bool
    ) -> list[Array]:
        describer = self.describer
        scenes = self.context.describe(describer, tiles)
        margin = 5 if describer.is_volume else 12
        boxes = [_boxes.grow(tile.inner, margin, _boxes.extents(tile.context)) for tile in tiles]
        parts = list(zip(scenes, self.context.layers(scenes, overviews), boxes, strict=True))
        evidence = weigh(self.classifier, describer, parts)
        cores = [_boxes.within(tile.inner, box) for tile, box in zip(tiles, boxes, strict=True)]
        if spatial:
            chances = self.smoothing.posteriors(
                self.transitions, evidence, cores, describer.is_volume
            )
        else:
            chances = [
                np.exp(part.scores[core]) for part, core in zip(evidence, cores, strict=True)
            ]
        guided = [
            (
                blocks if output == "states" else by_class(blocks, self.owners),
                np.ascontiguousarray(
                    scene.guide[
                        _boxes.in_pixels(scene.tile.inner, describer.block, scene.guide.shape[:3])
                    ]
                ),
            )
            for blocks, scene in zip(chances, scenes, strict=True)
        ]
        if output == "probabilities":
            return [*_native.upsample_probabilities(guided, describer.block, self.smoothing.grain)]
        return [*_native.upsample_labels(guided, describer.block, self.smoothing.grain)]

    def to_arrays(self) -> dict[str, Array]:
        return {
            **self.context.to_arrays(),
            **_storage.flatten("network", self.classifier),
            **_storage.flatten("smoothing", self.smoothing),
        }

    @classmethod
    def from_arrays(
        cls,
        arrays: dict[str, Array],
        describer: Describer,
        transitions: TreeTransitions,
        owners: Array,
    ) -> Self:
        smoothing = _storage.restore(Smoothing, "smoothing", arrays)
        _checks.whole_number("the number of trees", smoothing.trees, 1, 1024)
        network = _storage.restore(Network, "network", arrays)
        return cls(describer, Context.from_arrays(arrays), network, transitions, smoothing, owners)

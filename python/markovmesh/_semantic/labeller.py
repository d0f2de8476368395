"""The default model at work: a classifier's scores, averaged trees, and boundaries on edges."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from .. import _native
from .._base import checks, progress
from .._base.boxes import extents, grow, in_pixels, within
from .._base.types import Array, Box, Floats, Sites
from .._input.image import Image
from .._models import schema
from .._models.tree_prior import EdgeModel, TreePrior
from .context import Context, Scene
from .describer import Describer, Layer, Tile, start_of
from .learners import Classifier, Network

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
        ([layer.seen_from(start_of(box)) for layer in layers], extents(box))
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

    def applied_to(self, prior: TreePrior, is_volume: bool) -> TreePrior:
        return replace(
            prior, emission_weight=self.weight, edges=EdgeModel(self.contrast, is_volume, 1.0)
        )

    def posteriors(
        self,
        transitions: TreePrior,
        evidence: list[Evidence],
        boxes: list[Box] | None,
        is_volume: bool,
    ) -> list[Sites]:
        """The states' probabilities in a box of each part, or in all of it."""
        results = self.applied_to(transitions, is_volume).infer(
            [part.scores for part in evidence],
            trees=self.trees,
            seed=self.seed,
            windows=None if boxes is None else [(start_of(box), extents(box)) for box in boxes],
            guides=[part.colours for part in evidence],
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
    transitions: TreePrior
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
                if extents(tile.core) == tile.grid:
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
                    progress.report("labelling", done, len(tiles))

    def _label(
        self, tiles: list[Tile], overviews: list[list[Layer] | None], output: Output, spatial: bool
    ) -> list[Array]:
        describer = self.describer
        scenes = self.context.describe(describer, tiles)
        margin = 5 if describer.is_volume else 12
        boxes = [grow(tile.inner, margin, extents(tile.context)) for tile in tiles]
        parts = list(zip(scenes, self.context.layers(scenes, overviews), boxes, strict=True))
        evidence = weigh(self.classifier, describer, parts)
        cores = [within(tile.inner, box) for tile, box in zip(tiles, boxes, strict=True)]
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
                    scene.guide[in_pixels(scene.tile.inner, describer.block, scene.guide.shape[:3])]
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
            **schema.NETWORK.write(self.classifier),
            **schema.SMOOTHING.write(self.smoothing),
        }

    @classmethod
    def from_arrays(
        cls,
        arrays: dict[str, Array],
        describer: Describer,
        transitions: TreePrior,
        owners: Array,
    ) -> Self:
        smoothing = Smoothing(**schema.SMOOTHING.read(arrays))
        checks.whole_number("the number of trees", smoothing.trees, 1, 1024)
        network = Network(**schema.NETWORK.read(arrays))
        return cls(describer, Context.from_arrays(arrays), network, transitions, smoothing, owners)

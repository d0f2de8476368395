"""The default model: a classifier's scores, the tree prior, and joint bilateral upsampling."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, Self

import numpy as np

from .. import _native
from .._base import checks
from .._base.boxes import extents, grow, within
from .._base.probability import normalised
from .._base.types import Array, Box, Shape, Sites
from .._input.image import Image
from .._models import schema
from .._models.serialisation import crf_from_arrays
from .._models.tree_prior import EdgeModel, TreePrior
from .._tiling.chunks import Chunk, map_chunks, stitch
from .._tiling.upsample import joint_bilateral
from .classifiers import Classifier, MlpClassifier, SklearnClassifier
from .extractor import ChunkFeatures, FeatureExtractor
from .feature_maps import start_of

Output = Literal["classes", "states", "probabilities"]

#: The floor under a classifier's probabilities. Part of the model format.
_MIN_PROBABILITY = 1e-6
#: In a Potts prior, the log-odds that a class continues across an unbroken link.
_COUPLING = 9.0


class Unaries(NamedTuple):
    """What the prior needs to know of some sites."""

    scores: Sites  #: log-probabilities of the states; NaN at a missing site
    colours: Sites  #: the blocks' mean pixels


def block_colours(guides: list[Sites], block: Shape, blur: int) -> list[Sites]:
    """The blocks' mean pixels, after `blur` passes. Their steps are the prior's edges."""
    colours = _native.block_means(guides, block) if max(block) > 1 else guides
    return _native.blur(colours, blur) if blur else colours


def unaries_in(
    classifier: Classifier, parts: list[tuple[ChunkFeatures, Box]], guide_blur: int = 0
) -> list[Unaries]:
    """Classify a box of each chunk, given in the image's sites."""
    boxes = [within(box, found.chunk.window) for found, box in parts]
    grids = [
        ([it.shifted(start_of(box)) for it in found.maps], extents(box))
        for (found, _), box in zip(parts, boxes, strict=True)
    ]
    colours = block_colours(
        [found.guide for found, _ in parts], parts[0][0].chunk.grid.block, guide_blur
    )
    results = []
    for scores, means, box in zip(classifier.classify(grids), colours, boxes, strict=True):
        np.log(np.maximum(scores, np.float32(_MIN_PROBABILITY), out=scores), out=scores)
        if (is_missing := np.isnan(means[box][..., 0])).any():
            scores[is_missing] = np.nan
        results.append(Unaries(scores, np.ascontiguousarray(means[box])))
    return results


def by_class(probabilities: Sites, state_classes: Array) -> Sites:
    """Add up each class's states, which are numbered one after another."""
    firsts = np.flatnonzero(np.diff(state_classes, prepend=-1))
    is_plain = len(firsts) == len(state_classes)
    return probabilities if is_plain else np.add.reduceat(probabilities, firsts, axis=-1)


def potts_prior(states: Array, emission_weight: float, edges: EdgeModel) -> TreePrior:
    """For classes with this many `states` each, when labels do not show which of them touch."""
    classes = np.repeat(np.arange(len(states)), states)
    shares = normalised(1.0 / states[classes])
    table = normalised(np.exp(_COUPLING * (classes[:, None] == classes)) * shares)
    return TreePrior(np.stack([table] * 3), shares, emission_weight, edges)


@dataclass(frozen=True)
class ClassifierModel:
    extractor: FeatureExtractor
    prior: TreePrior
    state_classes: Array
    classifier: Classifier
    range_sigma: float  #: of joint bilateral upsampling
    trees: int
    seed: int
    guide_blur: int = 0

    def label(self, images: Iterable[Image], output: Output, spatial: bool) -> Iterator[Array]:
        """Each image's labels or probabilities; -1 or NaN where it has no data."""
        return map_chunks(
            images,
            self.extractor,
            partial(self._label, output, spatial),
            missing=None,
            values_per_site=self.extractor.values_per_site(len(self.state_classes)),
            halo=self.extractor.halo,
        )

    @property
    def _margin(self) -> int:
        return _native.TREE_MARGIN[self.extractor.is_volume]

    def _label(self, output: Output, spatial: bool, chunks: list[Chunk]) -> list[Array]:
        return self.label_features(self.extractor.extract(chunks), output, spatial)

    def label_features(
        self, features: list[ChunkFeatures], output: Output, spatial: bool
    ) -> list[Array]:
        """The labels or probabilities of the pixels in each chunk's core."""
        parts = [(it, it.chunk.grown(self._margin)) for it in features]
        unaries = unaries_in(self.classifier, parts, self.guide_blur)
        # Both boxes count from the start of the unaries.
        boxes = [
            (within(it.chunk.core, box), within(it.chunk.padded_core, box)) for it, box in parts
        ]
        is_plain = output == "states" or self.state_classes[-1] + 1 == len(self.state_classes)
        if spatial and is_plain and self.extractor.side == 1:
            return self._of_pixels(unaries, [core for core, _ in boxes], output == "probabilities")
        if spatial:
            found = self._posteriors(unaries, boxes)
        else:
            found = [
                np.exp(it.scores[padded]) for it, (_, padded) in zip(unaries, boxes, strict=True)
            ]
        results = []
        for blocks, ((chunk, guide, *_), _) in zip(found, parts, strict=True):
            pixels = joint_bilateral(
                blocks if output == "states" else by_class(blocks, self.state_classes),
                guide[chunk.pixels_of(chunk.padded_core, chunk.window)],
                self.extractor.block,
                self.range_sigma,
                probabilities=output == "probabilities",
            )
            results.append(pixels[chunk.pixels_of(chunk.core, chunk.padded_core)])
        return results

    def _of_pixels(self, unaries: list[Unaries], cores: list[Box], as_chances: bool) -> list[Array]:
        """Sites that are pixels need no upsampling, and so no padding."""
        found = self.prior.infer(
            [it.scores for it in unaries],
            trees=self.trees,
            seed=self.seed,
            windows=[(start_of(core), extents(core)) for core in cores],
            guides=[it.colours for it in unaries],
            probabilities=as_chances,
        )
        if as_chances:
            for labels, chances in found:
                chances[labels < 0] = np.nan
        return [pair[as_chances] for pair in found]

    def _posteriors(self, unaries: list[Unaries], boxes: list[tuple[Box, Box]]) -> list[Sites]:
        """The states' probabilities in each padded core.

        The padding is solved in strips of its own, so that the core's tiles, and with them its
        random trees, are those of the whole image.
        """
        pieces = [_partition(*pair) for pair in boxes]
        scores, guides, windows = [], [], []
        for part, own in zip(unaries, pieces, strict=True):
            for piece in own:
                around = grow(piece, self._margin, part.scores.shape[:3])
                scores.append(np.ascontiguousarray(part.scores[around]))
                guides.append(np.ascontiguousarray(part.colours[around]))
                windows.append((start_of(within(piece, around)), extents(piece)))
        found = self.prior.infer(
            scores,
            trees=self.trees,
            seed=self.seed,
            windows=windows,
            guides=guides,
            probabilities=True,
        )
        results = (probabilities for _, probabilities in found)
        return [
            stitch(zip(own, results, strict=False), padded)
            for own, (_, padded) in zip(pieces, boxes, strict=True)
        ]

    def to_arrays(self) -> dict[str, Array]:
        assert self.prior.edges is not None
        prior = {
            "emission_weight": self.prior.emission_weight,
            "edge_scale": self.prior.edges.scale,
        }
        section = schema.NETWORK if isinstance(self.classifier, MlpClassifier) else schema.SKLEARN
        return (
            section.write(self.classifier)
            | schema.SMOOTHING.write(self, **prior)
            | schema.CRF.write(self.prior.crf)
        )

    @classmethod
    def from_arrays(
        cls,
        arrays: dict[str, Array],
        extractor: FeatureExtractor,
        prior: TreePrior,
        state_classes: Array,
    ) -> Self:
        saved = schema.SMOOTHING.read(arrays)
        checks.whole_number("the number of trees", saved["trees"], 1, 1024)
        edges = EdgeModel(saved.pop("edge_scale"), extractor.is_volume, 1.0)
        checks.whole_number("the guide's blur", saved.get("guide_blur", 0), 0, 1)
        crf = crf_from_arrays(arrays)
        prior = replace(prior, emission_weight=saved.pop("emission_weight"), edges=edges, crf=crf)
        own = schema.SKLEARN.read(arrays)
        classifier = (
            SklearnClassifier(**own) if own else MlpClassifier(**schema.NETWORK.read(arrays))
        )
        return cls(extractor, prior, state_classes, classifier, **saved)


def _partition(inner: Box, outer: Box) -> list[Box]:
    """`inner`, and the boxes around it that fill `outer`."""
    cuts = [sorted({b.start, a.start, a.stop, b.stop}) for a, b in zip(inner, outer, strict=True)]
    return list(itertools.product(*([slice(*it) for it in itertools.pairwise(at)] for at in cuts)))

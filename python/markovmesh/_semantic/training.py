"""Trains the default model, in a few passes over the examples and in bounded memory."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._base.boxes import boxes, in_pixels, outside
from .._base.types import Array, Floats, Labels, Mask, Shape, Sites
from .._tiling.chunks import Chunk, batches, cores_of, read_chunk
from .classifiers import AdamTrainer, Classifier, FewLabelTrainer, SklearnTrainer, TrainingRows
from .examples import Examples
from .extractor import ChunkFeatures, FeatureExtractor
from .feature_maps import start_of
from .model import ClassifierModel, unaries_in
from .stats import DatasetStats
from .validation import ValidationSet, ValidationWindow

#: The share of the classifier's training that is done before it sees the held-out sites.
_BEFORE_VALIDATION = 0.5
#: The sites on which transitions are re-estimated and weights are tried.
_VALIDATION_SITES = 1 << 18


def block_side(stats: DatasetStats) -> int:
    """The largest blocks that keep the labels' detail and leave enough sites to learn from."""
    ndim = stats.spec.ndim
    # Strokes do not show how fine the boundaries are.
    is_modest = stats.is_sparse and stats.pixels < 1 << 22
    for side in (2,) if ndim == 3 or is_modest else (4, 2):
        if stats.roughness.mean() * side <= 0.25 and stats.pixels >= side**ndim << 15:
            return side
    return 1


class _LabelledSites(NamedTuple):
    values: Sites
    classes: Array
    is_held_out: Mask
    pairs: Floats  #: [axis, earlier, later]: the classes of all labelled neighbours
    widths: list[int]  #: of each feature map
    colours: int  #: how many of each map's first features are mean colours


@dataclass
class SemanticTrainer:
    examples: Examples
    stats: DatasetStats
    states: Array  #: (classes,): how many each has
    emissions: Any
    weight: float | None
    trees: int
    seed: int

    def __post_init__(self) -> None:
        self._rng = np.random.Generator(np.random.PCG64(self.seed))
        # Between the classes' own shares, which are best for pixel accuracy, and equal ones.
        roots = np.sqrt(self.stats.sizes)
        self._shares = np.maximum(roots / roots.sum(), 0.05 / len(roots))

    def train(self, extractor: FeatureExtractor) -> ClassifierModel:
        extractor = self._with_first_stage(extractor.with_context(self.stats))
        sample = self._sample(extractor, self._row_budget(extractor))
        state_classes = np.repeat(np.arange(len(self.states)), self.states)
        rows = self._split_classes(
            TrainingRows.standardising(sample.values, sample.classes, self._shares)
        )
        trainer: AdamTrainer | FewLabelTrainer | SklearnTrainer
        if not isinstance(self.emissions, str):
            trainer = SklearnTrainer(rows, self.emissions)
        elif self.stats.is_rich or (self.stats.area >= 1 << 16 and not self.stats.is_sparse):
            trainer = AdamTrainer(rows, 128, 700_000, 0.1, self.seed)
        else:
            is_colour = np.concatenate([np.arange(n) < sample.colours for n in sample.widths])
            trainer = FewLabelTrainer(rows, sample.widths[0], is_colour, self.stats.area, self.seed)

        # A class that is only labelled in the held-out part cannot be spared.
        is_seen = np.bincount(rows.states[~sample.is_held_out], minlength=len(state_classes)) > 0
        usable = ~sample.is_held_out | ~is_seen[rows.states]
        classifier = trainer.learn(usable, 1 if usable.all() else _BEFORE_VALIDATION)
        windows = self._validation_windows(extractor, classifier)
        validation = ValidationSet(
            windows, state_classes, extractor.is_volume, self.stats.is_sparse, self.seed
        )
        prior = validation.fit_prior(sample.pairs, self.weight, self.trees)
        if not usable.all():
            classifier = trainer.learn(np.ones_like(usable), 1)
        return ClassifierModel(
            extractor,
            prior,
            state_classes,
            classifier,
            validation.mean_step(),
            self.trees,
            self.seed,
        )

    def _with_first_stage(self, extractor: FeatureExtractor) -> FeatureExtractor:
        if not (context := extractor.auto_context):
            return extractor
        sample = self._sample(extractor, 120_000, first_stage=True)
        rows = TrainingRows.standardising(sample.values, sample.classes, self._shares)
        network = AdamTrainer(rows, 64, 350_000, 0.0, self.seed).learn(
            np.ones(len(rows.states), bool), 1
        )
        return replace(extractor, auto_context=replace(context, first_stage=network))

    def _row_budget(self, extractor: FeatureExtractor) -> int:
        if not isinstance(self.emissions, str):
            return 50_000
        if callable(extractor.features):
            return 100_000
        width = len(extractor.levels) * extractor.width + 5 * len(self.states)
        return min(240_000, (1 << 26) // width)

    def _labelled_chunks(
        self, extractor: FeatureExtractor, stage: str, places: list[int], first_stage: bool = False
    ) -> Iterator[tuple[ChunkFeatures, Labels]]:
        """The chunks that hold any label, each with the labels of its core's pixels."""
        per_site = extractor.values_per_site(int(self.states.sum()))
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

    def _is_held_out(self, chunk: Chunk, sites: Array) -> Mask:
        """Whole images if there are many, and otherwise squares of them; `sites` is (..., 3)."""
        if self.stats.has_many_images:
            return np.full(sites.shape[:-1], chunk.index in self._validation_places())
        squares = sites // max(1, (16 if self.stats.spec.ndim == 3 else 48) // chunk.grid.block[-1])
        return np.asarray((squares @ [3, 2, 1] + chunk.index) % 5 == 2)

    def _validation_places(self) -> list[int]:
        places = self.stats.labelled
        if not self.stats.has_many_images:
            return places
        chosen = min(len(places) // 5, 32)
        return [places[(2 * n + 1) * len(places) // (2 * chosen)] for n in range(chosen)]

    def _sample(
        self, extractor: FeatureExtractor, budget: int, first_stage: bool = False
    ) -> _LabelledSites:
        """Draw labelled pixels and take their blocks' features, so even a tiny class is seen."""
        block, sizes = extractor.block, self.stats.sizes
        wanted = np.minimum(self._shares * budget, np.maximum(4 * sizes / math.prod(block), 2000))
        rates = np.append(np.minimum(1, wanted / sizes), 0).astype(np.float32)
        pieces, pairs = [], np.zeros((3, len(sizes), len(sizes)))
        stage = "sampling for context" if first_stage else "sampling"
        for (chunk, guide, maps), labels in self._labelled_chunks(
            extractor, stage, self.stats.labelled, first_stage
        ):
            drawn = np.flatnonzero(
                self._rng.random(labels.size, np.float32) < rates.take(labels.ravel())
            )
            sites = np.transpose(np.unravel_index(drawn, labels.shape)) // block + start_of(
                chunk.core
            )
            values = _native.gather(maps, (sites - start_of(chunk.window)).astype(np.uint32))
            pieces.append((values, labels.ravel()[drawn], self._is_held_out(chunk, sites)))
            pairs += _native.count_pairs([_at_centres(labels, block)], len(sizes))
            widths = [it.cells.shape[-1] for it in maps]
            colours = guide.shape[-1] * (extractor.features == "texture")
        if len(lengths := {values.shape[1] for values, _, _ in pieces}) > 1:
            raise ValueError(f"features returned vectors of different lengths: {sorted(lengths)}")
        if not pieces:
            raise ValueError("no labelled pixel has all of its channels; check the images' no-data")
        values, classes, is_held_out = map(np.concatenate, zip(*pieces, strict=True))
        return _LabelledSites(values, classes, is_held_out, pairs, widths, colours)

    def _split_classes(self, rows: TrainingRows) -> TrainingRows:
        """Share each class's rows among its states by k-means."""
        firsts = np.cumsum(self.states) - self.states
        states = firsts[rows.states]
        for label in np.flatnonzero(self.states > 1):
            own = rows.values[rows.states == label]
            if count := min(int(self.states[label]), len(own)):
                some = np.ascontiguousarray(own[:: 1 + len(own) // 4096])
                centres = _native.kmeans_fit(some, count, 1, self.seed)
                (nearest,) = _native.kmeans_assign([own[None, None]], centres)
                states[rows.states == label] += nearest[0, 0]
        sizes = np.bincount(states, minlength=self.states.sum())
        per_row = self._shares / np.add.reduceat(sizes, firsts).clip(1)
        return replace(rows, states=states, shares=sizes * np.repeat(per_row, self.states))

    def _validation_windows(
        self, extractor: FeatureExtractor, classifier: Classifier
    ) -> list[ValidationWindow]:
        """Classify a reservoir sample of the windows that hold labels."""
        places, block = self._validation_places(), extractor.block
        size = (32, 32, 32) if extractor.is_volume else (1, 128, 128)
        kept: list[tuple[float, ValidationWindow]] = []
        room = max(len(places), _VALIDATION_SITES // math.prod(size))
        for found, labels in self._labelled_chunks(extractor, "tuning", places):
            centres = _at_centres(labels, block)
            for box in boxes(centres.shape, size):
                draw = self._rng.random()
                is_outranked = len(kept) == room and draw > kept[-1][0]
                if is_outranked or labels[in_pixels(box, block, labels.shape)].max() < 0:
                    continue
                window = outside(box, found.chunk.core)
                (unaries,) = unaries_in(classifier, [(found, window)])
                is_held_out = self._is_held_out(found.chunk, np.moveaxis(np.mgrid[window], 0, -1))
                kept.append((draw, ValidationWindow(unaries, centres[box], is_held_out)))
                kept = sorted(kept, key=lambda entry: entry[0])[:room]
        return [window for _, window in kept]


def _at_centres(labels: Labels, block: Shape) -> Labels:
    """The label at the middle of each block."""
    middles = [
        np.minimum(np.arange(0, n, side) + side // 2, n - 1)
        for n, side in zip(labels.shape, block, strict=True)
    ]
    return labels[np.ix_(*middles)]

"""Learns from whole masks, in a few passes over the examples and in bounded memory."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._base.boxes import boxes, in_pixels, outside
from .._base.types import Array, Floats, Mask, Sites
from .._models.tree_prior import margin_for
from .._tiling.chunks import Chunk
from .classifiers import AdamTrainer, Classifier, SklearnTrainer, TrainingRows
from .extractor import FeatureExtractor
from .model import ClassifierModel, unaries_in
from .sampling import Reservoir, Sampler, at_centres
from .stats import DatasetStats
from .validation import ValidationSet, ValidationWindow

#: The share of the classifier's training that is done before it sees the held-out sites.
_BEFORE_VALIDATION = 0.5
#: The sites on which transitions are re-estimated and weights are tried.
_VALIDATION_SITES = 1 << 18
#: With fewer labelled pixels, the network is regularised more.
_SMALL_MASK = 1 << 16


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


@dataclass
class MaskTrainer:
    sampler: Sampler
    states: Array  #: (classes,): how many each has
    emissions: Any
    weight: float | None
    trees: int
    seed: int

    def __post_init__(self) -> None:
        self.stats = self.sampler.stats
        # Between the classes' own shares, which are best for pixel accuracy, and equal ones.
        roots = np.sqrt(self.stats.sizes)
        self._shares = np.maximum(roots / roots.sum(), 0.05 / len(roots))

    def train(self, extractor: FeatureExtractor) -> ClassifierModel:
        extractor = self._with_first_stage(extractor.with_context(self.stats))
        sample = self._sample(extractor, self._row_budget(extractor))
        state_classes = np.repeat(np.arange(len(self.states)), self.states)
        rows = TrainingRows.standardising(sample.values, sample.classes, self._shares)
        rows = rows.split(self.states, self.seed)
        trainer: AdamTrainer | SklearnTrainer
        if not isinstance(self.emissions, str):
            trainer = SklearnTrainer(rows, self.emissions)
        elif self.stats.area >= _SMALL_MASK:
            trainer = AdamTrainer(rows, 128, _draws(rows, 700_000), 0.1, self.seed)
        else:
            trainer = AdamTrainer(
                rows, 64, _draws(rows, 300_000), 0.5, self.seed, by_importance=True
            )

        # A class that is only labelled in the held-out part cannot be spared.
        is_seen = np.bincount(rows.states[~sample.is_held_out], minlength=len(state_classes)) > 0
        usable = ~sample.is_held_out | ~is_seen[rows.states]
        classifier = trainer.learn(usable, 1 if usable.all() else _BEFORE_VALIDATION)
        windows = self._validation_windows(extractor, classifier)
        validation = ValidationSet(
            windows, state_classes, extractor.is_volume, self.stats.is_sparse, self.seed
        )
        prior = validation.fit_prior(sample.pairs, self.weight, self.trees)
        prior = replace(prior, margin=margin_for(1 / (self.weight or 1)))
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
        network = AdamTrainer(rows, 64, _draws(rows, 350_000), 0.0, self.seed).learn()
        return replace(extractor, auto_context=replace(context, first_stage=network))

    def _row_budget(self, extractor: FeatureExtractor) -> int:
        if not isinstance(self.emissions, str):
            return 50_000
        if callable(extractor.features):
            return 100_000
        width = len(extractor.levels) * extractor.width + 5 * len(self.states)
        return min(240_000, (1 << 26) // width)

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
        block, sizes = extractor.block, self.stats.sizes
        wanted = np.minimum(self._shares * budget, np.maximum(4 * sizes / math.prod(block), 2000))
        pieces, pairs = [], np.zeros((3, len(sizes), len(sizes)))
        stage = "sampling for context" if first_stage else "sampling"
        for found, labels in self.sampler.labelled_chunks(
            extractor, stage, self.stats.labelled, first_stage
        ):
            sites, values, classes = self.sampler.draw(found, labels, wanted)
            pieces.append((values, classes, self._is_held_out(found.chunk, sites)))
            pairs += _native.count_pairs([at_centres(labels, block)], len(sizes))
        values, classes, is_held_out = self.sampler.joined(pieces)
        return _LabelledSites(values, classes, is_held_out, pairs)

    def _validation_windows(
        self, extractor: FeatureExtractor, classifier: Classifier
    ) -> list[ValidationWindow]:
        """Classify a reservoir sample of the windows that hold labels."""
        places, block = self._validation_places(), extractor.block
        size = (32, 32, 32) if extractor.is_volume else (1, 128, 128)
        room = max(len(places), _VALIDATION_SITES // math.prod(size))
        windows = Reservoir[ValidationWindow](room, self.sampler.rng)
        for found, labels in self.sampler.labelled_chunks(extractor, "tuning", places):
            centres = at_centres(labels, block)
            for box in boxes(centres.shape, size):
                if not windows.admits() or labels[in_pixels(box, block, labels.shape)].max() < 0:
                    continue
                window = outside(box, found.chunk.core)
                (unaries,) = unaries_in(classifier, [(found, window)])
                is_held_out = self._is_held_out(found.chunk, np.moveaxis(np.mgrid[window], 0, -1))
                windows.add(ValidationWindow(unaries, centres[box], is_held_out))
        return windows.items


def _draws(rows: TrainingRows, most: int) -> int:
    return int(np.clip(8 * len(rows.values), 100_000, most))

"""Trains the default model, in a few passes over the examples and in bounded memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._base.boxes import boxes, in_pixels
from .._base.types import Array, Box, Labels, Mask, Shape, Sites
from .context import Context, Scene
from .describer import Describer, Layer, Tile, start_of
from .examples import Examples, Survey
from .labeller import Labeller, weigh
from .learners import BorrowedLearner, Classifier, FrugalLearner, Network, NetworkLearner, Rows
from .trial import Trial, Window

#: The share of the classifier's training that is done before it sees the held-out sites.
_BEFORE_TRIAL = 0.5
#: The sites on which transitions are re-estimated and weights are tried.
_TRIAL_SITES = 1 << 18


def block_side(survey: Survey) -> int:
    """The largest blocks that keep the labels' detail and leave enough sites to learn from."""
    ndim = survey.signature.ndim
    # Strokes do not show how fine the boundaries are.
    is_modest = survey.is_sparse and survey.pixels < 1 << 22
    for side in (2,) if ndim == 3 or is_modest else (4, 2):
        if survey.roughness.mean() * side <= 0.25 and survey.pixels >= side**ndim << 15:
            return side
    return 1


class _Part(NamedTuple):
    """One tile of a training image."""

    place: int
    scene: Scene
    layers: list[Layer]
    labels: Labels  #: of the core's pixels


class _Sample(NamedTuple):
    values: Sites
    classes: Array
    is_held_out: Mask


@dataclass
class Teacher:
    examples: Examples
    survey: Survey
    describer: Describer
    states: Array  #: (classes,): how many each has
    emissions: Any
    weight: float | None
    trees: int
    seed: int

    def __post_init__(self) -> None:
        self._rng = np.random.Generator(np.random.PCG64(self.seed))
        # Between the classes' own shares, which are best for pixel accuracy, and equal ones.
        roots = np.sqrt(self.survey.sizes)
        self._shares = np.maximum(roots / roots.sum(), 0.05 / len(roots))
        self._own_features, self._is_colour = 0, np.empty(0, bool)
        self._pairs = np.zeros((3, len(roots), len(roots)))

    def train(self) -> Labeller:
        context = Context.plan(self.describer, self.survey)

        if context.spreads is not None:
            context = replace(context, guesser=self._guesser(context))
        sample = self._sample(context, self._row_budget(context))
        owners = np.repeat(np.arange(len(self.states)), self.states)
        rows = self._split_classes(Rows.standardising(sample.values, sample.classes, self._shares))
        learner: NetworkLearner | FrugalLearner | BorrowedLearner
        if not isinstance(self.emissions, str):
            learner = BorrowedLearner(rows, self.emissions)
        elif self.survey.is_rich or (self.survey.area >= 1 << 16 and not self.survey.is_sparse):
            learner = NetworkLearner(rows, 128, 700_000, 0.1, self.seed)
        else:
            learner = FrugalLearner(
                rows, self._own_features, self._is_colour, self.survey.area, self.seed
            )

        # A class that is only labelled in the held-out part cannot be spared.
        is_taught = np.bincount(rows.states[~sample.is_held_out], minlength=len(owners)) > 0
        usable = ~sample.is_held_out | ~is_taught[rows.states]
        is_tried = not usable.all()
        classifier = learner.learn(usable, _BEFORE_TRIAL if is_tried else 1)
        trial = self._trial(context, classifier, owners)
        smoothing, transitions = trial.tune(self._pairs, self.weight, self.trees, self.seed)
        if is_tried:
            classifier = learner.learn(np.ones_like(usable), 1)
        return Labeller(self.describer, context, classifier, transitions, smoothing, owners)

    def _guesser(self, context: Context) -> Network:
        sample = self._sample(context, 120_000, for_guesser=True)
        rows = Rows.standardising(sample.values, sample.classes, self._shares)
        return NetworkLearner(rows, 64, 350_000, 0.0, self.seed).learn(
            np.ones(len(rows.states), bool), 1
        )

    def _row_budget(self, context: Context) -> int:
        if not isinstance(self.emissions, str):
            return 50_000
        if callable(self.describer.features):
            return 100_000
        return min(
            240_000, (1 << 26) // (len(context.blurs) * self.describer.width + 5 * len(self.states))
        )

    def _parts(
        self,
        context: Context,
        stage: str,
        places: list[int] | None = None,
        for_guesser: bool = False,
    ) -> Iterator[list[_Part]]:
        """Batches of the tiles that hold any label."""
        describer, states = self.describer, int(self.states.sum())

        def labelled() -> Iterator[tuple[Tile, tuple[int, Labels, list[Layer] | None]]]:
            for place, image, annotation in self.examples.read(
                stage, places or self.survey.labelled
            ):
                tiles = describer.tiles(image, context.margin(describer), states)
                overview = context.overview(describer, tiles)
                for tile in tiles:
                    labels = self.survey.classes.encode(
                        annotation.codes[describer.in_pixels(tile.core, image)]
                    )
                    if labels.max() >= 0:
                        yield tile, (place, labels, overview)

        for tiles, tags in describer.batches(labelled(), states):
            scenes = context.describe(describer, tiles)
            if for_guesser:
                layers = [context.first_layers(scene) for scene in scenes]
            else:
                layers = context.layers(scenes, [overview for *_, overview in tags])
            parts = []
            for scene, seen, (place, labels, _) in zip(scenes, layers, tags, strict=True):
                box = in_pixels(scene.tile.inner, describer.block, scene.guide.shape[:3])
                labels[np.isnan(scene.guide[box][..., 0])] = -1
                parts.append(_Part(place, scene, seen, labels))
            yield parts

    def _is_held_out(self, place: int, sites: Array) -> Mask:
        """Whole images if there are many, and otherwise squares of them; `sites` is (..., 3)."""
        if self.survey.has_many_images:
            return np.full(sites.shape[:-1], place in self._trial_places())
        squares = sites // max(1, (16 if self.describer.is_volume else 48) // self.describer.side)
        return np.asarray((squares @ [3, 2, 1] + place) % 5 == 2)

    def _trial_places(self) -> list[int]:
        places = self.survey.labelled
        if not self.survey.has_many_images:
            return places
        chosen = min(len(places) // 5, 32)
        return [places[(2 * n + 1) * len(places) // (2 * chosen)] for n in range(chosen)]

    def _sample(self, context: Context, budget: int, for_guesser: bool = False) -> _Sample:
        """Draw labelled pixels and take their blocks' features, so even a tiny class is seen."""
        block = self.describer.block
        wanted = np.minimum(
            self._shares * budget, np.maximum(4 * self.survey.sizes / math.prod(block), 2000)
        )
        rates = np.append(np.minimum(1, wanted / self.survey.sizes), 0).astype(np.float32)
        pieces = []
        for parts in self._parts(
            context, "guessing" if for_guesser else "sampling", None, for_guesser
        ):
            for place, scene, layers, labels in parts:
                drawn = np.flatnonzero(
                    self._rng.random(labels.size, np.float32) < rates.take(labels.ravel())
                )
                sites = np.transpose(np.unravel_index(drawn, labels.shape)) // block
                values = _native.gather(
                    layers, (sites + start_of(scene.tile.inner)).astype(np.uint32)
                )
                is_held_out = self._is_held_out(place, sites + start_of(scene.tile.core))
                self._own_features = layers[0].cells.shape[-1]
                # At every blur, texture features begin with the mean colour.
                colours = scene.guide.shape[-1] * (self.describer.features == "texture")
                self._is_colour = np.concatenate(
                    [np.arange(it.cells.shape[-1]) < colours for it in layers]
                )
                pieces.append(_Sample(values, labels.ravel()[drawn], is_held_out))
            if not for_guesser:
                centres = [_at_centres(part.labels, block) for part in parts]
                self._pairs += _native.count_pairs(centres, len(self.states))
        if len(widths := {piece.values.shape[1] for piece in pieces}) > 1:
            raise ValueError(f"features returned vectors of different lengths: {sorted(widths)}")
        if not pieces:
            raise ValueError("no labelled pixel has all of its channels; check the images' no-data")
        return _Sample(*map(np.concatenate, zip(*pieces, strict=True)))

    def _split_classes(self, rows: Rows) -> Rows:
        """Share each class's rows among its states by k-means."""
        firsts = np.cumsum(self.states) - self.states
        states = firsts[rows.states]
        for label in np.flatnonzero(self.states > 1):
            own = rows.values[rows.states == label]
            if count := min(int(self.states[label]), len(own)):
                some = np.ascontiguousarray(own[:: 1 + len(own) // 4096])
                centres = _native.kmeans_fit(some, count, 1, self.seed)
                states[rows.states == label] += _native.kmeans_assign([own[None, None]], centres)[
                    0
                ][0, 0]
        sizes = np.bincount(states, minlength=self.states.sum())
        per_row = self._shares / np.add.reduceat(sizes, firsts).clip(1)
        return replace(rows, states=states, shares=sizes * np.repeat(per_row, self.states))

    def _trial(self, context: Context, classifier: Classifier, owners: Array) -> Trial:
        """Classify some windows that hold labels."""
        places, block = self._trial_places(), self.describer.block
        size = (32, 32, 32) if self.describer.is_volume else (1, 128, 128)
        # A reservoir: the windows with the lowest draws are kept.
        kept: list[tuple[float, Window]] = []
        room = max(len(places), _TRIAL_SITES // math.prod(size))
        for parts in self._parts(context, "tuning", places):
            for place, scene, layers, labels in parts:
                centres = _at_centres(labels, block)
                for box in boxes(centres.shape, size):
                    draw = self._rng.random()
                    if labels[in_pixels(box, block, labels.shape)].max() < 0 or (
                        len(kept) == room and draw > kept[-1][0]
                    ):
                        continue
                    window = _moved(box, start_of(scene.tile.inner))
                    (evidence,) = weigh(classifier, self.describer, [(scene, layers, window)])
                    sites = np.moveaxis(np.mgrid[_moved(box, start_of(scene.tile.core))], 0, -1)
                    kept.append(
                        (draw, Window(evidence, centres[box], self._is_held_out(place, sites)))
                    )
                    kept = sorted(kept, key=lambda entry: entry[0])[:room]
        return Trial(
            [window for _, window in kept], owners, self.describer.is_volume, self.survey.is_sparse
        )


def _at_centres(labels: Labels, block: Shape) -> Labels:
    """The label at the middle of each block."""
    middles = [
        np.minimum(np.arange(0, n, side) + side // 2, n - 1)
        for n, side in zip(labels.shape, block, strict=True)
    ]
    return labels[np.ix_(*middles)]


def _moved(box: Box, start: Shape) -> Box:
    return tuple(
        slice(span.start + by, span.stop + by) for span, by in zip(box, start, strict=True)
    )

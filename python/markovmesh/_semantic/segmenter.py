"""The estimator that users see."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from .._base import checks, threads
from .._base.types import Array, Floats
from .._estimators.base import Estimator
from .._features.base import FeaturesLike
from .._input.image import Image, ImageLike
from .._input.options import ChannelAxis, ReadOptions
from .._input.source import ImageSource
from .._io import Channels
from .._models import schema
from .._models.tree_prior import TreePrior
from .examples import Example, Examples, listed
from .extractor import FEATURES, MAX_SIDE, FeatureExtractor
from .mask_training import MaskTrainer, block_side
from .masks import BLANK, Classes, check_same_kind, code_of
from .mixtures import MixtureModel, train_mixtures
from .model import ClassifierModel, Output
from .sampling import Sampler
from .scores import Scores, confusion
from .stats import DatasetStats
from .stroke_sample import StrokeSample
from .stroke_training import StrokeTrainer

_MAX_STATES = 512


@dataclass(frozen=True)
class Trained:
    classes: Classes
    labeller: ClassifierModel | MixtureModel
    #: The names of the codes from 1 on, if the classes came with names.
    names: tuple[str, ...] = ()


class SemanticSegmenter(Estimator[Trained]):
    """Learns classes from masks or brush strokes, and labels new images with them.

    Parameters
    ----------
    states_per_class
        One number, a list in the order of the classes, or a dict from each class's value.
    features
        "texture" is colour, texture and context at several scales; "luv-dct" is the twelve
        features of Jiten and Merialdo; "pixels" is each block's mean. A function is given a whole
        image, and returns a vector for each pixel or for each cell of a coarser grid.
    emissions
        "network" is a small neural network, and "mixture" the paper's Gaussian mixtures with its
        Viterbi training. Any scikit-learn classifier may stand in for the network.
    ignore_label
        The value or colour of unlabelled pixels, or None if there is none. "auto" takes 255,
        unless the masks hold only 0 and 255.
    block_size
        The side of a site in pixels. "auto" takes 1, 2 or 4 by the detail in the classes, and 16
        for mixtures.
    emission_weight
        How much a classifier's evidence counts against the transitions; lower is smoother. "auto"
        chooses on held-out masks, and by the block size for strokes.
    n_trees
        The dependency trees whose posteriors are averaged.
    unannotated_states
        For mixtures: the states of one more class, which is learned from the unlabelled areas.
    min_variance
        For mixtures: the least variance of a Gaussian, as a share of its feature's variance.
    max_iter
        For mixtures: the rounds of Viterbi training.
    channel_axis
        The axis of an array that holds channels, or None for a volume with one channel.
    axes
        A letter from TCZYX for each axis, in place of `channel_axis`. Time points share the model,
        and results keep the axes.
    channel
        The channels to use, by name or by number from 0: one, or a list. None is all of them.
    n_jobs
        Threads; None uses every core. The result does not depend on it.
    random_state
        The seed.
    """

    def __init__(
        self,
        *,
        states_per_class: Any = 1,
        features: FeaturesLike = "texture",
        emissions: Any = "network",
        ignore_label: Any = "auto",
        block_size: int | Literal["auto"] = "auto",
        emission_weight: float | Literal["auto"] = "auto",
        n_trees: int = 4,
        unannotated_states: int = 0,
        min_variance: float = 1e-6,
        max_iter: int = 10,
        channel_axis: ChannelAxis = "auto",
        axes: str | None = None,
        channel: Channels = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.states_per_class = states_per_class
        self.features = features
        self.emissions = emissions
        self.ignore_label = ignore_label
        self.block_size = block_size
        self.emission_weight = emission_weight
        self.n_trees = n_trees
        self.unannotated_states = unannotated_states
        self.min_variance = min_variance
        self.max_iter = max_iter
        self.channel_axis = channel_axis
        self.axes = axes
        self.channel = channel
        self.n_jobs = n_jobs
        self.random_state = random_state

    @classmethod
    def published(cls, states_per_class: Any = 3, **options: Any) -> Self:
        """The recipe of Jiten and Merialdo. `options` are the constructor's other arguments."""
        recipe: dict[str, Any] = {"features": "luv-dct", "emissions": "mixture", "block_size": 16}
        return cls(states_per_class=states_per_class, **(recipe | options))

    def _check_params(self) -> None:
        if not callable(self.features):
            checks.choice("features", self.features, FEATURES)
        if not (hasattr(self.emissions, "fit") and hasattr(self.emissions, "predict")):
            checks.choice("emissions", self.emissions, ("network", "mixture"))
        if self.block_size != "auto":
            least = 3 if self.features == "luv-dct" else 1
            checks.whole_number("block_size", self.block_size, least, MAX_SIDE)
        if self.emission_weight != "auto":
            checks.number("emission_weight", self.emission_weight, 0.01, 100)
        checks.whole_number("n_trees", self.n_trees, 1, 1024)
        checks.whole_number("unannotated_states", self.unannotated_states, 0, 64)
        checks.number("min_variance", self.min_variance, 1e-12, 100)
        checks.whole_number("max_iter", self.max_iter, 1, 10**4)
        if self.unannotated_states and self.emissions != "mixture":
            raise ValueError(
                "unannotated_states needs emissions='mixture'; for a classifier, make the "
                "unlabelled value a class with ignore_label=None"
            )

    def _state_counts(self, classes: Classes) -> Array:
        given = self.states_per_class
        if isinstance(given, Mapping):
            named = {
                code_of("a key of states_per_class", k, classes.kind): n for k, n in given.items()
            }
            given = [named[code] for code in classes.codes.tolist() if code in named]
            given = given if len(named) == len(given) else []
        counts = list(given) if np.ndim(given) else [given] * len(classes)
        if len(counts) != len(classes):
            raise ValueError(
                f"states_per_class is {self.states_per_class!r}, but the classes are "
                f"{classes.values.tolist()}; give one number for all, or one for each"
            )
        counts = [checks.whole_number("states_per_class", count, 1, 64) for count in counts]
        counts += [self.unannotated_states] * (self.unannotated_states > 0)
        checks.whole_number("the number of states in all", sum(counts), 2, _MAX_STATES)
        return np.array(counts)

    def fit(
        self,
        images: ImageLike,
        masks: ImageLike,
        *,
        mask: ImageLike | None = None,
        class_field: str | None = None,
    ) -> Self:
        """Learn from an image and its mask, two lists of them, or two folders.

        Lists pair by position and folders by name. Files are read one at a time. `masks` holds the
        labels; `mask`, as elsewhere, is true at the pixels that have data. `masks` may be a
        file of polygons or points, whose `class_field` holds numbers or names.
        """
        self._check_params()
        seed = checks.seed(self.random_state)
        examples = Examples(images, masks, mask, ReadOptions.of(self), None, class_field)
        with threads.limit(self.n_jobs):
            # Every shape is a label, whatever its number.
            is_settled = examples.masks.are_shapes and isinstance(self.ignore_label, str)
            stats = DatasetStats.of(examples, None if is_settled else self.ignore_label)
            examples.masks.warn_of_absent(stats.classes.codes.tolist(), stats.classes.ignored)
            states = self._state_counts(stats.classes)
            model = self._train(examples, stats, states, seed)
        self._fitted = Trained(stats.classes, model, examples.masks.names)
        return self

    def _train(
        self, examples: Examples, stats: DatasetStats, states: Array, seed: int
    ) -> ClassifierModel | MixtureModel:
        trees, is_strokes = (
            int(self.n_trees),
            self.emissions == "network" and stats.is_strokes,
        )
        is_coarse = self.emissions == "mixture" or self.features == "luv-dct"
        if self.block_size != "auto":
            side = int(self.block_size)
        else:
            side = 16 if is_coarse else 1 if is_strokes else block_side(stats)
        extractor = FeatureExtractor.fit(stats.spec, stats.subsample, self.features, side)
        if self.emissions == "mixture":
            return train_mixtures(
                examples,
                stats,
                extractor,
                states,
                min_variance=self.min_variance,
                iterations=self.max_iter,
                trees=trees,
                seed=seed,
            )
        weight = None if self.emission_weight == "auto" else float(self.emission_weight)
        sampler = Sampler(
            examples, stats, int(states.sum()), np.random.Generator(np.random.PCG64(seed))
        )
        if is_strokes:
            extractor = replace(extractor, has_scale_space=self.features == "texture")
            trainer = StrokeTrainer(
                StrokeSample.drawn(sampler, extractor), states, weight, trees, seed
            )
            return trainer.train(extractor, may_coarsen=self.block_size == "auto" and not is_coarse)
        return MaskTrainer(sampler, states, self.emissions, weight, trees, seed).train(extractor)

    def predict(
        self, images: ImageLike, *, spatial: bool = True, mask: ImageLike | None = None
    ) -> Any:
        """Each pixel's class, in the values or colours of the training masks. A list gives a list.

        The result is a masked array if any pixel is missing, or false in `mask`. With
        `spatial=False` the transitions are left out, and each site goes by its emissions alone.
        """
        return self._map(images, mask, "classes", spatial)

    def predict_proba(
        self, images: ImageLike, *, spatial: bool = True, mask: ImageLike | None = None
    ) -> Any:
        """Each pixel's probabilities on a last axis, in the order of `classes_`; NaN if missing."""
        return self._map(images, mask, "probabilities", spatial)

    def predict_states(
        self, images: ImageLike, *, spatial: bool = True, mask: ImageLike | None = None
    ) -> Any:
        """Each pixel's state, or -1 if it is missing. `state_classes_` says whose each state is."""
        return self._map(images, mask, "states", spatial)

    def _map(self, images: ImageLike, mask: ImageLike | None, output: Output, spatial: bool) -> Any:
        model = self._model.labeller
        spec = model.extractor.spec
        opened = ImageSource(listed(images), mask, ReadOptions.of(self), spec.layout)
        results = []
        with threads.limit(self.n_jobs):
            for values in model.label(opened.mapped(model.extractor.checked), output, spatial):
                results.append(self._in_user_values(values) if output == "classes" else values)
        return opened.like_input(results)

    def _in_user_values(self, labels: Array) -> Array:
        classes = self._model.classes
        has_unannotated = self._model.labeller.state_classes[-1] == len(classes)
        extra = [BLANK if classes.ignored is None else classes.ignored] * int(has_unannotated)
        table = classes.decode(np.array([*classes.codes, *extra, BLANK]))
        table[-1] = BLANK if classes.kind == "numbers" else 0
        values = np.empty(labels.shape + table.shape[1:], table.dtype)
        # A piece at a time, because NumPy widens indices to eight bytes each.
        flat, out = labels.reshape(-1), values.reshape(-1, *table.shape[1:])
        for first in range(0, len(flat), 1 << 14):
            piece = slice(first, first + (1 << 14))
            table.take(flat[piece], axis=0, out=out[piece], mode="wrap")
        missing = labels < 0
        if extra == [BLANK]:
            missing |= labels == len(classes)
        if not missing.any():
            return values
        return np.ma.MaskedArray(values, np.repeat(missing, table[0].size).reshape(values.shape))

    def evaluate(
        self,
        images: ImageLike,
        masks: ImageLike,
        *,
        spatial: bool = True,
        mask: ImageLike | None = None,
        class_field: str | None = None,
    ) -> Scores:
        """Compare predictions with masks, which are given as to `fit`.

        The result has `pixel_accuracy`, `class_average`, `mean_iou`, and by class `iou`, `f1`,
        `users_accuracy`, `producers_accuracy` (also called `class_accuracy`), `class_pixels` and
        `confusion`. A class that training never saw counts as missed.
        """
        known, model = self._model.classes, self._model.labeller
        examples = Examples(
            images,
            masks,
            mask,
            ReadOptions.of(self),
            model.extractor.spec.layout,
            class_field,
            self._model.names,
        )
        if examples.masks.are_named and not self._model.names:
            raise ValueError("the model's classes are numbers, so class_field must hold numbers")
        waiting: deque[Example] = deque()

        def opened() -> Iterator[Image]:
            for example in examples.read("scoring"):
                check_same_kind(example.annotation, known.kind, "the training set")
                waiting.append(example)
                yield model.extractor.checked(example.image)

        def with_codes(codes: set[int]) -> Classes:
            return replace(known, codes=np.array(sorted(codes - {BLANK, known.ignored})))

        classes, counts = known, np.zeros((len(known), len(known) + 1), np.int64)
        with threads.limit(self.n_jobs):
            for found in model.label(opened(), "classes", spatial):
                annotation = waiting.popleft().annotation
                found = found.reshape(annotation.codes.shape)
                before, classes = (
                    classes,
                    with_codes({*classes.codes.tolist(), *annotation.counts()}),
                )
                places = np.searchsorted(classes.codes, before.codes)
                truth = np.where(found < 0, np.int16(-1), classes.encode(annotation.codes))
                renumbered = np.append(np.searchsorted(classes.codes, known.codes), -1).astype(
                    np.int16
                )
                earlier, counts = counts, confusion(truth, renumbered[found], len(classes))
                counts[np.ix_(places, np.append(places, -1))] += earlier
        return Scores.of(counts, classes.values)

    def score(
        self,
        images: ImageLike,
        masks: ImageLike,
        *,
        mask: ImageLike | None = None,
        class_field: str | None = None,
    ) -> float:
        """The share of labelled pixels that `predict` gets right; `evaluate` gives more."""
        return self.evaluate(images, masks, mask=mask, class_field=class_field).pixel_accuracy

    @property
    def classes_(self) -> Array:
        """The masks' values in rising order, or (classes, 3) of their colours."""
        return self._model.classes.values

    @property
    def class_names_(self) -> list[str] | None:
        """The name of each of `classes_`, if a vector file gave them as names."""
        names = self._model.names
        return [names[code - 1] for code in self._model.classes.codes.tolist()] if names else None

    @property
    def ignore_label_(self) -> Any:
        """The value or colour that was taken as unlabelled, or None."""
        return self._model.classes.value(self._model.classes.ignored)

    @property
    def state_classes_(self) -> Array:
        """(states,): each state's place in `classes_`; unannotated states come one past the end."""
        return self._model.labeller.state_classes.copy()

    @property
    def transitions_(self) -> Floats:
        """[axis, parent, state]: along the depth of a volume, down columns, and along rows."""
        model = self._model.labeller
        return model.prior.tables[-model.extractor.spec.ndim :].copy()

    @property
    def block_size_(self) -> int:
        return self._model.labeller.extractor.side

    @property
    def emission_weight_(self) -> float:
        return self._model.labeller.prior.emission_weight

    @property
    def history_(self) -> Floats:
        """For mixtures, each round's log-probability per block of the features and their states."""
        model = self._model.labeller
        return model.history.copy() if isinstance(model, MixtureModel) else np.empty(0)

    def _to_arrays(self) -> dict[str, Array]:
        model = self._model.labeller
        return {
            **schema.CLASSES.write(self._model.classes),
            **schema.CLASS_NAMES.write(names=self._model.names or None),
            **schema.TREE_PRIOR.write(model.prior),
            **model.extractor.to_arrays(),
            **model.to_arrays(),
            **schema.SEMANTIC.write(model),
        }

    def _from_arrays(self, arrays: dict[str, Array]) -> None:
        classes, saved = Classes(**schema.CLASSES.read(arrays)), schema.SEMANTIC.read(arrays)
        state_classes = saved["state_classes"]
        checks.choice("the masks' kind", classes.kind, ("numbers", "booleans", "colours"))
        is_rising = classes.codes.ndim == 1 and (np.diff(classes.codes) > 0).all()
        is_whole = classes.codes.dtype.kind == state_classes.dtype.kind == "i"
        is_ordered = (
            state_classes.ndim == 1
            and state_classes[0] == 0
            and set(np.diff(state_classes)) <= {0, 1}
        )
        if not (
            is_rising and is_whole and is_ordered and state_classes[-1] + 1 - len(classes) in (0, 1)
        ):
            raise ValueError("its classes and states do not agree")
        extractor = FeatureExtractor.from_arrays(arrays)
        prior = TreePrior(**schema.TREE_PRIOR.read(arrays))
        checks.distributions(
            "transitions", prior.tables, (3, len(state_classes), len(state_classes))
        )
        checks.distributions("shares", prior.shares, (len(state_classes),))
        kind: Any = MixtureModel if "history" in saved else ClassifierModel
        model = kind.from_arrays(arrays, extractor, prior, **saved)
        # One run has the core check every parameter now. A user's code may need a real image.
        if all(values.dtype != object for values in arrays.values()):
            shape = (2,) * extractor.spec.ndim + (extractor.spec.channels,)
            list(model.label([Image(np.zeros(shape), None, len(shape) - 1)], "classes", True))
        names = tuple(map(str, schema.CLASS_NAMES.read(arrays).get("names", ())))
        if names and not 1 <= classes.codes[0] <= classes.codes[-1] <= len(names):
            raise ValueError("its classes and their names do not agree")
        self._fitted = Trained(classes, model, names)

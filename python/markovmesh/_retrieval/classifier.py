"""Classification of whole images."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._base import checks, threads
from .._base.types import Array, Floats, Sites
from .._estimators.base import Estimator
from .._input.image import ImageLike
from .._input.options import ChannelAxis, ReadOptions
from .._io import Channels
from .._models import schema
from .appearance import AppearanceFeatures
from .collection import items_of
from .descriptors import NAMES, Descriptors
from .fisher import TRAINING_IMAGES, FisherEncoder, GaussianMesh
from .kernel_ridge import KernelRidge, LooResult, leave_one_out, squared_distances

#: The weights of the descriptors that each kind of model tries, in the order of `NAMES`.
_ORDERLESS = [(0.5, 0.5, 0), (0.15, 0.85, 0), (0, 1, 0), (1, 0, 0)]
_LEFT_RIGHT = [(0.3, 0.3, 0.4), (0.15, 0.15, 0.7), (0, 0, 1)]
_BLENDS: dict[str, list[tuple[float, ...]]] = {
    "auto": [*_ORDERLESS, *_LEFT_RIGHT],
    "orderless": [*_ORDERLESS],
    "left-right": [*_LEFT_RIGHT],
}
#: Scale augmentation. Part of the model format.
_ZOOMS = (1.0, 0.75, 0.56)
#: The blend is chosen on this many images, and more than this are learned at one size only.
_MAX_LOO_IMAGES = 1024


@dataclass(frozen=True)
class _KernelWeights:
    """Weights the descriptors so that two typical images are at distance 1."""

    shares: Floats
    factors: Floats
    zooms: int

    @property
    def names(self) -> list[str]:
        return [name for name, share in zip(NAMES, self.shares, strict=True) if share > 0]

    def join(self, described: dict[str, Array]) -> Array:
        scaled = [described[name] * float(self.factors[NAMES.index(name)]) for name in self.names]
        return np.concatenate(scaled, axis=-1)


@dataclass(frozen=True)
class _RidgeModel:
    classes: Array
    descriptors: Descriptors
    blend: _KernelWeights
    ridge: KernelRidge


class ImageClassifier(Estimator[_RidgeModel]):
    """A scikit-learn classifier of whole images, which needs only a few of each class.

    Images are described by a mesh that they all share, by their texture, and by a left-right mesh
    whose states are parts of the image. Leaving out one training image at a time decides how much
    each description counts, and calibrates the probabilities.

    Parameters
    ----------
    n_states
        The states of the shared mesh.
    model
        "orderless" ignores where things are; "left-right" is for faces and other aligned objects;
        "auto" takes the one that the training images favour.
    features
        "appearance" is colour and texture; "jpeg" reads JPEG files' own coefficients.
    channel_axis
        Where one image's channels are.
    axes
        A letter from TCZYX for each axis, in place of `channel_axis`. Each time point is an image.
    channel
        The channels to use, by name or by number from 0: one, or a list. None is all of them.
    n_jobs
        Threads to use; None means every core.
    random_state
        The seed.
    """

    def __init__(
        self,
        n_states: int = 32,
        *,
        model: str = "auto",
        features: str = "appearance",
        channel_axis: ChannelAxis = "auto",
        axes: str | None = None,
        channel: Channels = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_states = n_states
        self.model = model
        self.features = features
        self.channel_axis = channel_axis
        self.axes = axes
        self.channel = channel
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, images: ImageLike, y: ArrayLike, *, mask: ImageLike | None = None) -> Self:
        """Learn from labelled images: a list, or an array whose first axis counts them."""
        states = checks.whole_number("n_states", self.n_states, 1, _native.MAX_STATES)
        blends = _BLENDS[checks.choice("model", self.model, _BLENDS)]
        seed, items = checks.seed(self.random_state), items_of(images, mask, ReadOptions.of(self))
        classes, labels = np.unique(_checked_labels(y, len(items)), return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has {len(classes)} class(es), but at least 2 are needed")
        order = _stratified_order(labels, seed)
        items, labels = [items[place] for place in order], labels[order]
        with_parts = self.model != "orderless"
        zooms = _ZOOMS if len(items) <= _MAX_LOO_IMAGES else _ZOOMS[:1]
        with threads.limit(self.n_jobs):
            appearance = AppearanceFeatures.for_items(self.features, items)
            descriptors = Descriptors.fit(
                appearance, items[:TRAINING_IMAGES], states, seed, with_parts=with_parts
            )
            described = descriptors.describe(items, NAMES if with_parts else NAMES[:2], zooms)
        blend, loo = _choose(described, labels, len(classes), blends)
        vectors = blend.join(described)
        ridge = KernelRidge.fit(
            vectors.reshape(-1, vectors.shape[-1]),
            labels.repeat(vectors.shape[1]),
            len(classes),
            loo,
        )
        self._fitted = _RidgeModel(classes, descriptors, blend, ridge)
        return self

    def predict_proba(self, images: ImageLike, *, mask: ImageLike | None = None) -> Floats:
        """(images, classes), with the classes in the order of `classes_`."""
        model, items = self._model, items_of(images, mask, ReadOptions.of(self))
        if not items:
            return np.empty((0, len(model.classes)))
        with threads.limit(self.n_jobs):
            described = model.descriptors.describe(
                items, model.blend.names, _ZOOMS[: model.blend.zooms]
            )
        return model.ridge.probabilities(model.blend.join(described))

    def predict(self, images: ImageLike, *, mask: ImageLike | None = None) -> Array:
        """Each image's most probable class."""
        return np.asarray(self.classes_[self.predict_proba(images, mask=mask).argmax(axis=1)])

    def score(
        self,
        images: ImageLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        mask: ImageLike | None = None,
    ) -> float:
        """The share of the images that are classified rightly."""
        predicted = self.predict(images, mask=mask)
        is_right = predicted == _checked_labels(y, len(predicted))
        weights = None if sample_weight is None else np.asarray(sample_weight, np.float64)
        return float(np.average(is_right, weights=weights))

    @property
    def classes_(self) -> Array:
        return self._model.classes

    @property
    def model_(self) -> str:
        """The kind of model that was taken: "orderless" or "left-right"."""
        return "left-right" if "parts" in self._model.blend.names else "orderless"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        tags.target_tags.required = True
        return tags

    def _to_arrays(self) -> dict[str, Array]:
        model = self._model
        classes = np.array(model.classes.tolist())
        is_plain = model.classes.dtype == object and classes.shape == model.classes.shape
        return {
            "classes": classes if is_plain else model.classes,
            **model.descriptors.encoder.to_arrays(),
            **(
                {}
                if model.descriptors.parts is None
                else model.descriptors.parts.to_arrays("parts")
            ),
            **schema.BLEND.write(model.blend),
            **schema.RIDGE.write(model.ridge),
        }

    def _from_arrays(self, arrays: dict[str, Array]) -> None:
        blend, classes = _KernelWeights(**schema.BLEND.read(arrays)), arrays["classes"]
        checks.whole_number("the number of zooms", blend.zooms, 1, len(_ZOOMS))
        parts = GaussianMesh.from_arrays("parts", arrays) if "parts" in blend.names else None
        descriptors = Descriptors(FisherEncoder.from_arrays(arrays), parts)
        ridge = KernelRidge(**schema.RIDGE.read(arrays))
        blank: Sites = np.zeros((1, 2, 2, descriptors.encoder.appearance.long_width), np.float32)
        probe = ridge.probabilities(blend.join(descriptors.vectors([blank], blend.names))[None])
        if probe.shape[1:] != classes.shape:
            raise ValueError(f"it has weights for {probe.shape[1]} of {classes.size} classes")
        self._fitted = _RidgeModel(classes, descriptors, blend, ridge)


def _checked_labels(y: ArrayLike, images: int) -> Array:
    labels = np.asarray(y)
    if labels.shape != (images,):
        raise ValueError(
            f"y has shape {labels.shape}, but there are {images} image(s); give one label for "
            "each, and the images as a list or as an array (images, rows, cols[, channels])"
        )
    if (labels != labels).any() or (labels.dtype == object and None in labels.tolist()):
        raise ValueError("y holds NaN or None; leave out the images that have no label")
    return labels


def _stratified_order(labels: Array, seed: int) -> Array:
    """An order whose beginning is a stratified sample: two images of each class in turn."""
    shuffled = np.random.Generator(np.random.PCG64(seed)).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    ranks = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return by_class[np.argsort(ranks // 2, kind="stable")]


def _choose(
    described: dict[str, Array], labels: Array, classes: int, blends: list[tuple[float, ...]]
) -> tuple[_KernelWeights, LooResult]:
    """The blend with the least leave-one-out loss."""
    scored = [vectors[:_MAX_LOO_IMAGES, 0] for vectors in described.values()]
    squares = np.array([squared_distances(vectors, vectors) for vectors in scored])
    typical = np.maximum(squares.mean(axis=(1, 2)), 1e-6)
    weights = np.array(blends)[:, : len(scored)] / typical
    results = [
        leave_one_out(np.tensordot(w, squares, 1), labels[:_MAX_LOO_IMAGES], classes)
        for w in weights
    ]
    best = int(np.argmin([loo.loss for loo in results]))
    zooms = described[NAMES[0]].shape[1]
    return _KernelWeights(
        np.array(blends[best], np.float64), np.sqrt(weights[best]), zooms
    ), results[best]

"""The keys of a model file. They are the format; the names of classes and attributes are not.

A key, its type and its meaning never change. To add one, raise `FORMAT_VERSION`, and give the
attribute a default under which older files answer as they did. Constants that a saved model's
meaning depends on are marked "Part of the model format" where they stand.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array

FORMAT_VERSION = 2
#: The estimators that a file's header may name.
KINDS = ("ImageClassifier", "ImageIndex", "MeshHMM", "TreeHMM", "SemanticSegmenter")


class Key(NamedTuple):
    type: type  #: `np.ndarray`, or the type of a single value
    #: What the code calls it today, if that is not the key itself.
    attribute: str | None = None


_ARRAY, _BOOL, _INT, _FLOAT, _STR, _OBJECT = map(Key, (np.ndarray, bool, int, float, str, object))


def as_array(value: Any) -> Array:
    """A key's value. A user's function or classifier is an object, which only a pickle holds."""
    if isinstance(value, np.ndarray | np.generic | int | float | str):
        return np.asarray(value)
    array = np.empty((), object)
    array[()] = value
    return array


class Section:
    """The keys `prefix.name` that hold one record. A value of None is left out."""

    def __init__(self, prefix: str, /, **keys: Key) -> None:
        self._prefix, self._keys = prefix, keys

    def under(self, prefix: str) -> "Section":
        """The same keys in another place."""
        return Section(prefix, **self._keys)

    def _items(self) -> Iterator[tuple[str, str, type]]:
        for name, key in self._keys.items():
            yield f"{self._prefix}.{name}".lstrip("."), key.attribute or name, key.type

    def is_in(self, arrays: dict[str, Array]) -> bool:
        return any(key in arrays for key, _, _ in self._items())

    def write(self, record: object = None, /, **values: Any) -> dict[str, Array]:
        """The arrays for a record's attributes. `values` stand in for attributes."""
        return {
            key: as_array(value) if kind is object else np.asarray(value)
            for key, attribute, kind in self._items()
            if (value := values.get(attribute, getattr(record, attribute, None))) is not None
        }

    def read(self, arrays: dict[str, Array]) -> dict[str, Any]:
        """The checked values that are present, by attribute."""
        values = {}
        for key, attribute, kind in self._items():
            if (value := arrays.get(key)) is None:
                continue
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                raise ValueError(f"{key} is not finite")
            values[attribute] = value.item() if value.ndim == 0 else value
            if not isinstance(values[attribute], (float, int) if kind is float else kind):
                wanted = "an array" if kind is np.ndarray else f"a single {kind.__name__}"
                raise ValueError(f"{key} is not {wanted}")
        return values


# MeshHMM and TreeHMM. The other kinds use some of these too.
FIT = Section("", colours=_ARRAY, history=_ARRAY, converged=_BOOL, seed=_INT)
INPUT_SPEC = Section(
    "signature", ndim=_INT, channels=_INT, has_channel_axis=_BOOL, dtype=_STR, magnitude=_FLOAT
)
FEATURES = Section(
    "features",
    name=_STR,
    black=_FLOAT,
    white=_FLOAT,
    scale=_INT,
    is_volume=_BOOL,
    gain=_FLOAT,
    centre=_ARRAY,
    basis=_ARRAY,
    function=_OBJECT,
)
SCALING = Section(
    "scaling",
    offset=_ARRAY,
    step=_ARRAY,
    unit=_ARRAY,
    floor=_ARRAY,
    basis=_ARRAY,
    weights=_ARRAY,
    black=_ARRAY,
)
GAUSSIANS = Section(
    "gaussians",
    weights=_ARRAY,
    centres=_ARRAY,
    covariances=_ARRAY,
    pooled=_BOOL,
    outlier_level=_FLOAT,
    log_biases=_ARRAY,  # from format 2
)
BIAS_FIELD = Section(
    "gaussians", loadings=_ARRAY, fields=Key(np.ndarray, "coefficients"), grids=_ARRAY
)
# From format 2.
BACKGROUND = Section(
    "background",
    radius=_INT,
    is_bright=_BOOL,
    level=_ARRAY,
    thumbnails=_ARRAY,
    grids=_ARRAY,
    light=_ARRAY,
)
HISTOGRAMS = Section(
    "histograms", shares=Key(np.ndarray, "bin_probabilities"), low=_ARRAY, high=_ARRAY
)
TREE_PRIOR = Section(
    "transitions",
    tables=_ARRAY,
    shares=_ARRAY,
    weight=Key(float, "emission_weight"),
    is_local=_BOOL,  # from format 2
    margin=_INT,  # from format 2
)
CRF = Section(
    "transitions",
    context=Key(np.ndarray, "weights"),
    context_is_volume=Key(bool, "is_volume"),  # from format 2
)
EDGE_MODEL = Section("transitions", contrast=Key(float, "scale"))
MESH_PRIOR = Section(
    "transitions",
    table=_ARRAY,
    start=_ARRAY,
    first_row=_ARRAY,
    first_col=_ARRAY,
    contexts=Key(np.ndarray, "pair_frequencies"),
    shares=_ARRAY,
    size_means=_ARRAY,
    size_variances=_ARRAY,
    surprises=Key(float, "outlier_fraction"),
)
OUTLINES = Section(
    "transitions.outlines",
    factors=_ARRAY,
    births=_ARRAY,
    means=_ARRAY,
    limits=_ARRAY,
    shares=_ARRAY,
    names=_ARRAY,
)

# SemanticSegmenter. Only the published recipe has a history.
SEMANTIC = Section("", owners=Key(np.ndarray, "state_classes"), history=_ARRAY)
EXTRACTOR = Section("", side=_INT, features=_OBJECT, has_scale_space=_BOOL)
CLASSES = Section("classes", codes=_ARRAY, kind=_STR, ignored=_INT)
CLASS_NAMES = Section("classes", names=_ARRAY)
RGB_RANGE = Section("rgb", name=_STR, black=_FLOAT, white=_FLOAT)
PYRAMID = Section("context", blurs=Key(np.ndarray, "levels"), has_position=_BOOL)
AUTO_CONTEXT = Section(
    "context", coarse=Key(int, "level"), spreads=Key(np.ndarray, "pooled_levels")
)
NETWORK = Section(
    "network",
    centre=_ARRAY,
    spread=_ARRAY,
    hidden_weights=_ARRAY,
    output_weights=_ARRAY,
    hidden_biases=_ARRAY,
    output_biases=_ARRAY,
)
SKLEARN = Section("sklearn", estimator=_OBJECT, centre=_ARRAY, spread=_ARRAY, states=_INT)
FIRST_STAGE = NETWORK.under("guesser")
SMOOTHING = Section(
    "smoothing",
    weight=Key(float, "emission_weight"),
    contrast=Key(float, "edge_scale"),
    grain=Key(float, "range_sigma"),
    guide_blur=_INT,
    trees=_INT,
    seed=_INT,
)
MIXTURE_SETTINGS = Section("settled", centre=_ARRAY, spread=_ARRAY, trees=_INT, seed=_INT)

# ImageIndex and ImageClassifier. Their meshes are GAUSSIANS under "mesh.emissions" and MESH_PRIOR
# under "mesh.transitions", and likewise under "parts". A classifier's "classes" has its labels.
APPEARANCE = Section("reader", features=_STR, black=_FLOAT, white=_FLOAT)
SHARED_MESH = Section("", trained_on=_INT)
INDEX = Section("", codes=_ARRAY, entries=_ARRAY, home=_STR)
BLEND = Section("blend", shares=_ARRAY, factors=_ARRAY, zooms=_INT)
RIDGE = Section("ridge", landmarks=_ARRAY, weights=_ARRAY)

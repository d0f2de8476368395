"""Small operations on arrays of probabilities."""

import numpy as np

from .types import Array, Floats


def normalised(counts: Floats) -> Floats:
    """Counts as probabilities along the last axis."""
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True))


def softmax(logits: Array) -> Array:
    """Probabilities along the last axis."""
    # NumPy reduces slowly along a short last axis.
    columns = np.moveaxis(logits, -1, 0).copy()
    columns -= columns.max(axis=0)
    np.exp(columns, out=columns)
    columns /= columns.sum(axis=0)
    return np.moveaxis(columns, 0, -1)

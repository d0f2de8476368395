"""Small operations on arrays of probabilities."""

import numpy as np

from .types import Floats


def normalised(counts: Floats) -> Floats:
    """Counts as probabilities along the last axis."""
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True))


@np.errstate(divide="ignore")
def logs(probabilities: Floats) -> Floats:
    return np.log(probabilities)

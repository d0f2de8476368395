"""Hidden Markov models for images."""

from . import inference
from ._files import read_image, read_labels, write_labels
from ._mesh import MeshHMM
from ._native import __version__
from ._storage import load
from ._training import ConvergenceWarning

__all__ = [
    "ConvergenceWarning",
    "MeshHMM",
    "__version__",
    "inference",
    "load",
    "read_image",
    "read_labels",
    "write_labels",
]

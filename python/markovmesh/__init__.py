"""Hidden Markov models for images."""

from . import inference, plot, video
from ._files import read_image, read_labels, write_labels
from ._mesh import MeshHMM
from ._native import __version__
from ._progress import progress
from ._search import ImageClassifier, ImageIndex, distance, pairwise_distances
from ._semantic import SemanticSegmenter
from ._smooth import smooth
from ._storage import load
from ._training import ConvergenceWarning
from ._tree import TreeHMM, segment

__all__ = [
    "ConvergenceWarning",
    "ImageClassifier",
    "ImageIndex",
    "MeshHMM",
    "SemanticSegmenter",
    "TreeHMM",
    "__version__",
    "distance",
    "inference",
    "load",
    "pairwise_distances",
    "plot",
    "progress",
    "read_image",
    "read_labels",
    "segment",
    "smooth",
    "video",
    "write_labels",
]

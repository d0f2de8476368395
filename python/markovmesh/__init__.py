"""Hidden Markov models for images."""

import importlib
from typing import TYPE_CHECKING, Any

from ._native import __version__

if TYPE_CHECKING:
    from . import inference, plot, video
    from ._files import read_image, read_labels, write_labels
    from ._mesh._estimator import MeshHMM
    from ._progress import progress
    from ._search import ImageClassifier, ImageIndex, distance, pairwise_distances
    from ._semantic import SemanticSegmenter
    from ._smooth._job import smooth
    from ._storage import load
    from ._training import ConvergenceWarning
    from ._tree._estimator import TreeHMM, segment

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

# Each job is imported when it is first named, so that a program pays only for those it uses.
_SUBMODULES = ("inference", "plot", "video")
_HOMES = {
    "_files": ("read_image", "read_labels", "write_labels"),
    "_mesh._estimator": ("MeshHMM",),
    "_progress": ("progress",),
    "_search": ("ImageClassifier", "ImageIndex", "distance", "pairwise_distances"),
    "_semantic": ("SemanticSegmenter",),
    "_smooth._job": ("smooth",),
    "_storage": ("load",),
    "_training": ("ConvergenceWarning",),
    "_tree._estimator": ("TreeHMM", "segment"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return importlib.import_module(f".{name}", __name__)
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f".{home}", __name__), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__

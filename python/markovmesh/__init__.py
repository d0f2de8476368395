"""Hidden Markov models for images."""

import importlib
from typing import TYPE_CHECKING, Any

from ._native import __version__

if TYPE_CHECKING:
    from . import inference, plot, video
    from ._base.progress import progress
    from ._estimators.mesh import MeshHMM
    from ._estimators.tree import TreeHMM
    from ._io import open_image, read_image, read_labels, write_labels
    from ._load import load, load_pickle
    from ._objects import find_objects, label_fractions, measure
    from ._retrieval import ImageClassifier, ImageIndex, distance, pairwise_distances
    from ._segment import segment
    from ._semantic import Canvas, Painter, SemanticSegmenter
    from ._smooth.job import smooth
    from ._training.loop import ConvergenceWarning

__all__ = [
    "Canvas",
    "ConvergenceWarning",
    "ImageClassifier",
    "ImageIndex",
    "MeshHMM",
    "Painter",
    "SemanticSegmenter",
    "TreeHMM",
    "__version__",
    "distance",
    "find_objects",
    "inference",
    "label_fractions",
    "load",
    "load_pickle",
    "measure",
    "open_image",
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
    "_base.progress": ("progress",),
    "_estimators.mesh": ("MeshHMM",),
    "_estimators.tree": ("TreeHMM",),
    "_io": ("open_image", "read_image", "read_labels", "write_labels"),
    "_load": ("load", "load_pickle"),
    "_objects": ("find_objects", "label_fractions", "measure"),
    "_retrieval": ("ImageClassifier", "ImageIndex", "distance", "pairwise_distances"),
    "_segment": ("segment",),
    "_semantic": ("Canvas", "Painter", "SemanticSegmenter"),
    "_smooth.job": ("smooth",),
    "_training.loop": ("ConvergenceWarning",),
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

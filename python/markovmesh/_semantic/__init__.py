"""Semantic segmentation: classes learned from masks or brush strokes."""

from ._examples import Deferred
from ._scores import Scores
from ._segmenter import SemanticSegmenter

__all__ = ["Deferred", "Scores", "SemanticSegmenter"]

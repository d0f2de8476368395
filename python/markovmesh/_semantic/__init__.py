"""Semantic segmentation: classes learned from masks or brush strokes."""

from .examples import Deferred
from .scores import Scores
from .segmenter import SemanticSegmenter

__all__ = ["Deferred", "Scores", "SemanticSegmenter"]

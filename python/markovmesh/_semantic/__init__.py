"""Semantic segmentation: classes learned from masks or brush strokes."""

from .scores import Scores
from .segmenter import SemanticSegmenter

__all__ = ["Scores", "SemanticSegmenter"]

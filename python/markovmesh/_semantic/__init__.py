"""Semantic segmentation: classes learned from masks or brush strokes."""

from .painter import Canvas, Painter
from .scores import Scores
from .segmenter import SemanticSegmenter

__all__ = ["Canvas", "Painter", "Scores", "SemanticSegmenter"]

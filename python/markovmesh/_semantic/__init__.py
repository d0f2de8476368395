"""Semantic segmentation: classes learned from masks or brush strokes."""

from ._segmenter import SemanticSegmenter

__all__ = ["SemanticSegmenter"]

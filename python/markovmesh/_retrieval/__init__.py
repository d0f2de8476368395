"""Comparing whole images: distances, search and classification."""

from .classifier import ImageClassifier
from .distances import distance, pairwise_distances
from .index import ImageIndex

__all__ = ["ImageClassifier", "ImageIndex", "distance", "pairwise_distances"]

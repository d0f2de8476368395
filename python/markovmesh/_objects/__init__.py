"""From labels to numbers: separate objects, their measurements, and each label's fraction."""

from .find import find_objects
from .fractions import label_fractions
from .measurements import measure

__all__ = ["find_objects", "label_fractions", "measure"]

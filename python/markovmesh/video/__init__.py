"""Shot boundaries and change masks, for video files or any iterable of frames."""

from ._boundaries import Boundary, find_boundaries
from ._changes import find_changes

__all__ = ["Boundary", "find_boundaries", "find_changes"]

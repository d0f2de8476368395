"""A folder of planes, as a volume or a time-lapse."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from .alignment import check_aligned
from .formats import split_name
from .limits import describe_shape
from .raster import Raster
from .windowed import stacked


def natural_order(path: Path) -> tuple[list[str | int], str]:
    """Puts slice 2 before slice 10."""
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if part.isdecimal() else part for part in parts], path.name


def check_numbering(files: Sequence[Path]) -> None:
    """Refuse sorted names that are not one run of numbers in equal steps."""
    parts = [re.split(r"(\d+)", split_name(file)[0].casefold()) for file in files]
    patterns = Counter(tuple(own[::2]) for own in parts)
    ((usual, count),) = patterns.most_common(1)
    if count == 1:
        return
    for file, own in zip(files, parts, strict=True):
        if tuple(own[::2]) != usual:
            raise ValueError(f"{file} is not named like the other planes; move it away")
    columns = zip(*(map(int, own[1::2]) for own in parts), strict=True)
    counters = [column for column in columns if len(set(column)) > 1]
    # Several numbers may all count the planes, as an index and a position do.
    if not counters or len(set(counters[0])) < len(files):
        raise ValueError(
            f"the names in {files[0].parent} repeat a number, as those of several channels or "
            "positions do; keep each stack in a folder of its own"
        )
    steps = [later - earlier for earlier, later in pairwise(counters[0])]
    for step, (before, after) in zip(steps, pairwise(files), strict=True):
        if step > 1.5 * min(steps):
            raise ValueError(
                f"a plane is missing between {before} and {after.name}; add it, or number the "
                "files without a gap"
            )


def of_files(files: Sequence[Path], read: Callable[[Path], Raster], *, is_time: bool) -> Raster:
    """The files along a new first axis. Each is read when it is needed."""
    first = read(files[0])
    if first.has_time or (len(first.shape) > 2 and not is_time):
        raise ValueError(f"{files[0]} is a stack itself ({describe_shape(first.shape)})")

    def describe(raster: Raster) -> str:
        return f"{describe_shape(raster.values.shape)} {raster.values.dtype.name}"

    def plane(index: int) -> object:
        raster = read(files[index])
        if describe(raster) != describe(first):
            raise ValueError(
                f"{files[index]} is {describe(raster)}, but {files[0].name} is {describe(first)}; "
                "all planes must be alike"
            )
        if is_time:
            check_aligned(raster, first)
        return raster.values

    axes = len(first.shape)
    values = stacked(len(files), plane, first.values, axes, has_time=is_time)
    has_channels = first.values.ndim > axes
    if is_time:
        return replace(first, values=values, has_channels=has_channels, has_time=True, order="")
    spacing = first.spacing and (math.nan, *first.spacing)
    return Raster(values, has_channels, spacing=spacing, unit=first.unit)

"""Which pages of a TIFF are the image, and whether all of them are there."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .limits import describe_shape

_TRUNCATED = "the file is truncated, or some of its pages are missing"


def full_size_series(tiff: Any) -> tuple[list[Any], list[Any]]:
    """The tifffile series that hold the image and those that hold its mask, without overviews."""
    _check_last_page(tiff)
    levels = [level for series in tiff.series for level in _not_overviews(series)]
    images = [level for level in levels if not level.keyframe.is_mask]
    masks = [level for level in levels if level.keyframe.is_mask]
    if not images:
        raise ValueError("it holds no full-size image")
    for series in images + masks:
        _check_data(tiff, series)
    if len(images) > 1 and not _are_slices(images):
        shapes = ", ".join(describe_shape(series.shape) for series in images[:4])
        raise ValueError(
            f"it holds {len(images)} separate images ({shapes}), as pages or series that are "
            "not one stack; save each as its own file"
        )
    return images, masks


def axes_and_shape(images: list[Any]) -> tuple[str, tuple[int, ...]]:
    """tifffile's letters for the axes of `values(images)`, and their lengths."""
    first = images[0]
    axes, shape = ("I" + first.axes, (len(images), *first.shape))
    kept = [index for index, axis in enumerate(axes) if shape[index] > 1 or axis in "YX"]
    return "".join(axes[index] for index in kept), tuple(shape[index] for index in kept)


def values(series: list[Any]) -> NDArray[Any]:
    """Decode one series, or stack several along a new first axis."""
    arrays = [one.asarray() for one in series]
    return np.stack(arrays) if len(arrays) > 1 else np.asarray(arrays[0])


def _not_overviews(series: Any) -> list[Any]:
    # In a file without metadata, tifffile takes any page of half the size for an overview.
    levels = series.levels if series.kind in ("generic", "shaped") else [series]
    return [
        level for level in levels if not (level.keyframe.is_reduced or level.keyframe.is_subifd)
    ]


def _are_slices(images: list[Any]) -> bool:
    """Whether these are like pages appended one by one, each of which became a series."""
    kinds = {(one.shape, one.dtype, one.keyframe.photometric) for one in images}
    return len(kinds) == 1 and all(len(one) == 1 and one.kind != "ome" for one in images)


def _check_last_page(tiff: Any) -> None:
    # When a link to the next page leads past the end, tifffile logs it and keeps the pages so far.
    if not tiff.pages:
        raise ValueError(_TRUNCATED)
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if any(link):
        raise ValueError(_TRUNCATED)


def _check_data(tiff: Any, series: Any) -> None:
    # tifffile fills absent pages with zeros, and the JPEG decoder accepts half a tile.
    for page in series:
        if page is None or not page.dataoffsets:
            raise ValueError(_TRUNCATED)
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if page.parent is tiff and max(ends) > tiff.filehandle.size:
            raise ValueError(_TRUNCATED)

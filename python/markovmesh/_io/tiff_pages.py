"""Which pages of a TIFF are the image, and whether all of them are there."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .choices import Scene, scene_index
from .limits import describe_shape

_TRUNCATED = "the file is truncated, or some of its pages are missing"
#: What slide scanners, and converters of their files, call the pictures beside the scan.
_ASSOCIATED = {"thumbnail", "label", "macro", "overview", "map"}


def full_size_series(tiff: Any, scene: Scene) -> tuple[list[Any], list[Any]]:
    """The tifffile series that hold the image and those that hold its mask, without overviews."""
    _check_last_page(tiff)
    levels = [level for series in tiff.series for level in _not_overviews(series)]
    images = [level for level in levels if not level.keyframe.is_mask]
    masks = [level for level in levels if level.keyframe.is_mask]
    if not images:
        raise ValueError("it holds no full-size image")
    images = [one for one in images if not _is_associated(one)] or images
    if not _are_slices(images):
        names = [one.name or describe_shape(one.shape) for one in images]
        images = [images[scene_index(names, scene, "separate images")]]
    else:
        scene_index([""], scene)
    for series in images + masks:
        _check_data(tiff, series)
    return images, masks


def axes_and_shape(images: list[Any]) -> tuple[str, tuple[int, ...]]:
    """tifffile's letters for the axes of `values(images)`, and their lengths."""
    first = images[0]
    if len(images) > 1:
        return "I" + first.axes, (len(images), *first.shape)
    return first.axes, first.shape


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


def _is_associated(series: Any) -> bool:
    return str(series.name).lower().removesuffix(" image") in _ASSOCIATED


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

"""The true area or volume of a pixel."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from . import georeference
from .raster import Raster

#: A projection whose areas are this near the ground's, as UTM's are, is taken at its word.
_TOLERANCE = 0.01


class PixelSize(NamedTuple):
    sides: tuple[float, ...]
    measure: float  #: the area or the volume
    unit: str | None


def pixel_size(rasters: Iterable[Raster]) -> PixelSize | None:
    """The true size of a pixel in the first of these that knows it."""
    for raster in rasters:
        if raster.spacing and (measure := pixel_measure(raster)):
            # Lengths on a map are stretched as its areas are.
            scale = math.sqrt(measure / math.prod(raster.spacing)) if raster.georeference else 1
            return PixelSize(tuple(side * scale for side in raster.spacing), measure, raster.unit)
    return None


def pixel_measure(raster: Raster) -> float | None:
    """In `raster.unit` squared or cubed; None if it is unknown, or varies over the image."""
    if raster.spacing is None or any(map(math.isnan, raster.spacing)):
        return None
    if raster.has_time:
        return pixel_measure(raster.at(0))
    if raster.georeference:
        return _ground_area(raster)
    if raster.nifti_header is not None and raster.nifti_header["sform_code"]:
        # The axes may be sheared, as with a tilted gantry.
        axes = raster.nifti_header.get_sform()[:3, : len(raster.shape)]
        cosines = axes / np.linalg.norm(axes, axis=0)
        return math.prod(raster.spacing) * round(
            math.sqrt(abs(np.linalg.det(cosines.T @ cosines))), 6
        )
    return math.prod(raster.spacing)


def _ground_area(raster: Raster) -> float | None:
    place = raster.georeference or {}
    nominal: float = abs(place["transform"].determinant)
    # Three corners of each of nine pixels, as points in metres from the centre of the earth.
    pixels = np.array(list(np.ndindex(3, 3))) * (np.array(raster.shape) - 1) / 2
    corners = (pixels[:, None] + [(0, 0), (0, 1), (1, 0)]).reshape(-1, 2)
    on_map = georeference.to_map(place, corners)
    assert on_map is not None
    points = georeference.reprojected(on_map, place["crs"], "EPSG:4978", in_space=True)
    if not np.isfinite(points).all():
        return None
    sides = points[1::3] - points[::3], points[2::3] - points[::3]
    areas = np.linalg.norm(np.cross(*sides), axis=1) / place["crs"].linear_units_factor[1] ** 2
    for area in nominal, float(areas.mean()):
        if np.abs(areas / area - 1).max() < _TOLERANCE:
            return area
    return None

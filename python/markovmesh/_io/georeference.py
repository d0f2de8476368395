"""A raster's place on the earth, as the keywords that rasterio writes it with."""

from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .._base.extras import import_extra
from .._base.types import Array, Floats
from . import sidecars

Georeference = dict[str, Any]


def import_rasterio(module: str = "rasterio") -> ModuleType:
    return import_extra(module, extra="geo", purpose="A georeferenced image")


def of_dataset(dataset: Any, path: Path) -> Georeference | None:
    """The CRS with a transform, control points or RPCs; None if there are none of these."""
    points, points_crs = dataset.gcps
    place: Georeference = {"crs": dataset.crs}
    worlds, used = sidecars.world_files(path), {Path(name).name for name in dataset.files}
    if points:
        # rasterio writes control points only with a CRS, which may be empty.
        place = {"gcps": points, "crs": points_crs or import_rasterio().CRS()}
    elif worlds and (dataset.transform.is_identity or worlds[0].name in used):
        # GDAL passes over a world file that it cannot read, and does not look for its CRS.
        place = {"transform": _world_transform(worlds[0]), "crs": dataset.crs or _world_crs(path)}
    elif not dataset.transform.is_identity:
        place["transform"] = dataset.transform
    if dataset.rpcs:
        place["rpcs"] = dataset.rpcs
    return place if place["crs"] or len(place) > 1 else None


def _world_transform(path: Path) -> Any:
    try:
        text = path.read_text("utf-8-sig").replace(",", ".")
        transform = import_rasterio("affine").loadsw(text)
        if transform.is_degenerate or not np.isfinite(transform[:6]).all():
            raise ValueError("the pixels have no size")
    except ValueError as error:
        raise ValueError(
            f"{path} is not a world file of six numbers in plain text ({error}); mend or remove it"
        ) from None
    return transform


def _world_crs(path: Path) -> Any:
    for file in sidecars.projection_files(path):
        try:
            return import_rasterio().CRS.from_wkt(file.read_text("utf-8-sig").strip(), True)
        except ValueError:
            raise ValueError(
                f"{file} is not a coordinate system in WKT; mend or remove it"
            ) from None
    return None


def to_map(place: Georeference | None, indices: Array) -> Floats | None:
    """The (x, y) of each (row, col), if the place has a transform or control points."""
    transform = place and place.get("transform")
    if place and len(place.get("gcps", ())) > 2:
        transform = import_rasterio("rasterio.transform").from_gcps(place["gcps"])
    if not transform:
        return None
    matrix = np.reshape(transform[:6], (2, 3))
    return np.asarray(indices[:, ::-1] @ matrix[:, :2].T + matrix[:, 2])


def reprojected(points: Floats, source: Any, target: Any, *, in_space: bool = False) -> Floats:
    """Points (x, y) in another CRS, with a third coordinate `in_space`; NaN on failure."""
    heights = np.zeros(len(points)) if in_space else None
    transform = import_rasterio("rasterio.warp").transform
    try:
        return np.transpose(transform(source, target, *points.T, heights))
    except Exception:
        # rasterio does not export the classes of GDAL's errors.
        return np.full((len(points), 2 + in_space), np.nan)

"""Polygons and points with a class each, through pyogrio, drawn onto an image's grid."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np

from .._base.extras import import_extra
from .._base.types import Array
from .georeference import import_rasterio, reprojected
from .raster import Raster

SUFFIXES = (".shp", ".gpkg", ".geojson", ".json", ".fgb")


def _import(module: str) -> ModuleType:
    return import_extra(module, extra="geo", purpose="A vector file")


@dataclass(frozen=True, eq=False)
class Shapes:
    name: str
    geometries: Array
    classes: list[Any]  #: for each, a whole number or a name
    crs: str | None

    @classmethod
    def read(cls, path: Path, field: str | None) -> Self:
        """The features that have a geometry and a class, from the layer that has the field."""
        path.open("rb").close()
        pyogrio, file = _import("pyogrio"), path.absolute()
        try:
            layers = {
                name: pyogrio.read_info(file, layer=name)["fields"].tolist()
                for name, geometry in pyogrio.list_layers(file)
                if geometry
            }
            layer, field = _layer_and_field(path, layers, field)
            about, _, geometries, (values,) = pyogrio.raw.read(file, layer=layer, columns=[field])
        except RuntimeError as error:
            raise ValueError(f"{path} cannot be read: {error}") from error
        geometries = _import("shapely").from_wkb(geometries)
        classes = [_as_class(value, path, field) for value in values.tolist()]
        kept = [at for at, shape in enumerate(geometries) if shape and classes[at] is not None]
        if not kept:
            raise ValueError(f"{path} has no feature with a shape and a value in {field!r}")
        return cls(str(path), geometries[kept], [classes[at] for at in kept], about["crs"])

    def drawn(self, codes: list[int], image: Raster) -> Array:
        """Each pixel's code, masked outside the shapes. A later shape covers an earlier one."""
        place, geometries = image.georeference or {}, self.geometries
        if "transform" not in place or len(image.shape) != 2:
            raise ValueError(
                f"{image.name} has no map transform, so the shapes of {self.name} cannot be "
                "placed on it; give a georeferenced file, or a mask"
            )
        if self.crs and place["crs"]:
            shapely = _import("shapely")
            geometries = shapely.transform(
                geometries, lambda points: reprojected(points, self.crs, place["crs"])
            )
            if not np.isfinite(shapely.get_coordinates(geometries)).all():
                raise ValueError(
                    f"{self.name} cannot be reprojected onto {image.name}; check that its "
                    f"coordinates are in the system that it names ({self.crs[:40]})"
                )
        elif place["crs"]:
            message = f"{self.name} names no coordinate system, and is taken to have the image's"
            warnings.warn(message, stacklevel=2)
        distinct, places = np.unique(codes, return_inverse=True)
        found = import_rasterio("rasterio.features").rasterize(
            zip(geometries, (places + 1).tolist(), strict=True),
            image.shape,
            transform=place["transform"],
            dtype=np.min_scalar_type(len(distinct)),
        )
        table = np.append(0, distinct)
        table = table.astype(np.promote_types(np.int16, np.min_scalar_type(-np.abs(table).max())))
        return np.ma.MaskedArray(table[found], found == 0)


def _layer_and_field(
    path: Path, layers: dict[str, list[str]], field: str | None
) -> tuple[str, str]:
    fields = list(dict.fromkeys(name for own in layers.values() for name in own))
    field = fields[0] if field is None and len(fields) == 1 else field
    holding = [layer for layer, own in layers.items() if field in own]
    if field is None or not holding:
        problem = "needs class_field" if field is None else f"has no field {field!r}"
        raise ValueError(f"{path} {problem}; its fields are: {', '.join(fields) or 'none'}")
    if len(holding) > 1:
        raise ValueError(
            f"{path} has {field!r} in several layers ({', '.join(holding)}); export the one to use"
        )
    return holding[0], field


def _as_class(value: Any, path: Path, field: str) -> int | str | None:
    if isinstance(value, str):
        text = value.strip()
        return int(text) if text.removeprefix("-").isdecimal() else text or None
    if value is None or value != value:
        return None
    if not isinstance(value, int | float) or value % 1:
        raise ValueError(
            f"{path} has {value} in {field!r}, but a class is a whole number or a name"
        )
    return int(value)

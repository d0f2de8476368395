"""Reading OME-Zarr images and plain Zarr arrays, through zarr."""

import math
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .._base.extras import import_extra
from .axes import arranged, is_complete, letters_of, renamed
from .choices import Scene, scene_index
from .formats import SIGNATURE
from .raster import MAX_COLOUR_CHANNELS, Raster, masked_where
from .stored import Stored
from .units import SECONDS, SYMBOLS
from .windowed import Windowed, pointwise


def import_zarr() -> ModuleType:
    return import_extra("zarr", extra="zarr", purpose="Zarr")


def is_store(path: Path) -> bool:
    """Whether a folder is a Zarr group or array."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def opened(path: Path, mode: str = "r") -> Any:
    if not is_store(path):
        raise ValueError("it is no Zarr group or array")
    # A Path is never taken for an address.
    return import_zarr().open(path.absolute(), mode=mode)


def software(path: Path) -> str | None:
    return SIGNATURE if SIGNATURE in opened(path).attrs else None


def ome_attributes(node: Any) -> dict[str, Any]:
    """From version 0.5, they have a key of their own."""
    return dict(node.attrs.get("ome", node.attrs))


def array_letters(array: Any) -> str | None:
    """The axes of a Zarr array, if it names them or has OME's five."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    if names and is_complete(letters_of(names)):
        return letters_of(names)
    return "TCZYX" if array.ndim == 5 and array.shape[-1] > MAX_COLOUR_CHANNELS else None


def _images(node: Any) -> list[str]:
    """The paths of the images in a group, such as a plate's fields."""
    attributes = ome_attributes(node)
    if "multiscales" in attributes or hasattr(node, "shape"):
        return [""]
    if "plate" in attributes:
        wells = [well["path"] for well in attributes["plate"]["wells"]]
        return [f"{well}/{field}" for well in wells for field in _images(node[well])]
    members = sorted(node.members(), key=lambda member: (len(member[0]), member[0]))
    return [
        name
        for name, member in members
        if getattr(member, "ndim", 0) > 1 or "multiscales" in ome_attributes(member)
    ]


def decode(node: Any, axes: str | None, scene: Scene) -> Stored:
    """The full level of an image, or an array."""
    if not (paths := _images(node)):
        raise ValueError("it is a Zarr group with no image in it")
    path = paths[scene_index(paths, scene, "images in its group")]
    node = node[path] if path else node
    if not hasattr(node, "shape"):
        raster = _full_level(node, axes)
    elif own := array_letters(node):
        raster = arranged(node, renamed(own, node.shape, axes))
    else:
        values = Windowed(node.shape, node.dtype, node.__getitem__, node.chunks, node.ndim)
        return Stored(Raster(values, None)).with_axes(axes)
    if (nodata := node.attrs.get(SIGNATURE, {}).get("nodata")) is not None:
        masked = pointwise(lambda v: masked_where(v == nodata, v), len(raster.shape), raster.values)
        raster = replace(raster, values=masked)
    return Stored(raster)


def _full_level(group: Any, given: str | None) -> Raster:
    attributes = ome_attributes(group)
    image = attributes["multiscales"][0]
    level = image["datasets"][0]
    array = group[level["path"]]
    # Before version 0.4 the axes were bare names, and before 0.3 always these five.
    system = image.get("coordinateSystems", [image])[0]
    axes = [{"name": a} if isinstance(a, str) else a for a in system.get("axes", "tczyx")]
    kinds = {"time": "t", "channel": "c"}
    own = letters_of(kinds.get(axis.get("type", ""), axis["name"]) for axis in axes)
    letters = renamed(own, array.shape, given)
    scale, offset = np.ones(array.ndim), np.zeros(array.ndim)
    steps = [step for part in (level, image) for step in part.get("coordinateTransformations", [])]
    for step in (inner for outer in steps for inner in outer.get("transformations", [outer])):
        scale = scale * step.get("scale", 1)
        offset = offset * step.get("scale", 1) + step.get("translation", 0)
    units = {new: axis.get("unit", "") for new, axis in zip(letters, axes, strict=True)}
    sizes = dict(zip(letters, scale.tolist(), strict=True))
    raster = arranged(array, letters, sizes | ({} if units.get("Z") == units["X"] else {"Z": 0}))
    interval = sizes.get("T", 0) * SECONDS.get(units.get("T") or "", math.nan)
    names = [str(one.get("label", "")) for one in attributes.get("omero", {}).get("channels", [])]
    return replace(
        raster,
        spacing=raster.spacing if units["X"] else None,
        unit=SYMBOLS.get(units["X"], units["X"]) or None,
        interval=interval if interval > 0 else None,
        channel_names=tuple(names) if len(names) == raster.planes.shape[-1] else (),
        ome_axes={
            new: (units[new], sizes[new], float(offset[at]))
            for at, new in enumerate(letters)
            if new in "TZYX"
        },
    )

"""xarray's labelled arrays, and netCDF files through xarray and netCDF4."""

import threading
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .._base.extras import import_extra
from .._base.types import Array, Box, Shape
from .alignment import stack
from .axes import arranged, in_order, letters_of, renamed
from .choices import Scene, scene_index
from .formats import SIGNATURE
from .raster import Raster, masked_where
from .stored import Stored
from .windowed import pointwise, windows_of

#: The netCDF library is not safe for threads.
_lock = threading.RLock()
_FILL_KEYS = ("_FillValue", "missing_value", "nodata")
_LENGTHS = {"m": "m", "metre": "m", "meter": "m", "metres": "m", "meters": "m", "km": "km"}
_LENGTHS |= {"mm": "mm", "um": "µm", "µm": "µm", "nm": "nm"}


def _import(module: str) -> ModuleType:
    return import_extra(module, extra="netcdf", purpose="netCDF")


@dataclass(frozen=True)
class _Variable:
    """An xarray variable, which may still be on disk."""

    variable: Any
    shape: Shape
    dtype: np.dtype[Any]

    def __getitem__(self, box: Box) -> Array:
        with _lock:
            return np.asarray(self.variable[box])


def letters(array: Any) -> str:
    """A DataArray's axes, by the names of its dimensions or by their CF `axis` attributes."""
    return letters_of(array[name].attrs.get("axis", name) for name in array.dims)


def of_data_array(array: Any, axes: str) -> Raster:
    """Its values with these axes, masked where they are its fill value."""
    source = array.data if array.chunks else _Variable(array.variable, array.shape, array.dtype)
    names = dict(zip(axes, array.dims, strict=True))
    unit = array[names["X"]].attrs.get("units") if "X" in names else None
    sizes = {axis: _step(array[names[axis]], unit) for axis in "ZYX" if axis in names}
    raster = arranged(source, axes, sizes)
    fills = [value for key in _FILL_KEYS for value in np.ravel(array.attrs.get(key, []))]
    if fills := [value for value in fills if not np.isnan(value)]:
        values = raster.values
        if array.chunks:
            values = np.where(np.isin(values, fills), np.float32("nan"), values)
        else:
            values = pointwise(
                lambda part: masked_where(np.isin(part, fills), part), len(raster.shape), values
            )
        raster = replace(raster, values=values)
    bands = array.coords[names["C"]].values if names.get("C") in array.coords else ()
    return replace(
        raster,
        unit=_LENGTHS[unit] if raster.spacing else None,  # type: ignore[index]
        channel_names=tuple(map(str, bands)),
        coordinates=(names, array.coords.to_dataset()),
    )


def _step(coordinate: Any, unit: object) -> float:
    """The spacing of an even coordinate in this unit of length, or 0."""
    if unit not in _LENGTHS or coordinate.attrs.get("units") != unit or coordinate.size < 2:
        return 0
    steps = np.diff(coordinate.values.astype(np.float64))
    return abs(float(steps.mean())) if np.allclose(steps, steps.mean(), rtol=1e-2, atol=0) else 0


def _dimensions(raster: Raster, axes: str) -> tuple[list[Any], Any]:
    """The names of these axes, of which ? is a new one, and the coordinates that lie on them."""
    names, coordinates = raster.coordinates or ({}, _import("xarray").Dataset())
    usual = {"T": "time", "?": "label"}
    dims = [names.get(axis, usual.get(axis, axis.lower())) for axis in axes]
    off = [name for name, one in coordinates.coords.items() if not set(one.dims) <= set(dims)]
    return dims, coordinates.drop_vars(off)


def as_data_array(values: Any, axes: str, like: Raster) -> Any:
    """A result with the coordinates of the array that it was made from."""
    dims, coordinates = _dimensions(like, axes)
    if "C" in axes and values.shape[axes.index("C")] != coordinates.sizes.get(
        dims[axes.index("C")]
    ):
        coordinates = coordinates.drop_dims(dims[axes.index("C")], errors="ignore")
    return _import("xarray").DataArray(values, coordinates.coords, dims)


def software(path: Path) -> str | None:
    with _lock, _import("netCDF4").Dataset(path.absolute()) as dataset:
        return getattr(dataset, "source", None)


def decode(path: Path, axes: str | None, scene: Scene) -> Stored:
    """Variables on one grid are channels, and each grid is a scene."""
    _import("netCDF4")
    with _lock:
        dataset = _import("xarray").open_dataset(
            path.absolute(), engine="netcdf4", decode_coords="all", cache=False
        )
        # It is opened again when values are read.
        dataset.close()
    grids: dict[Any, list[Any]] = {}
    for array in dataset.data_vars.values():
        if array.ndim > 1 and array.dtype.kind in "biuf":
            has_bands = "C" in (axes or letters(array))
            grids.setdefault(array.name if has_bands else array.dims, []).append(array)
    scenes = [own for own in grids.values() if set("YX") <= set(letters(own[0]))]
    if not (scenes := scenes or list(grids.values())):
        raise ValueError("it has no variable with rows and columns")
    names = [" ".join(str(array.name) for array in own) for own in scenes]
    arrays = scenes[scene_index(names, scene, "groups of variables")]
    own = "YX" if letters(arrays[0]) == "??" else letters(arrays[0])
    bands = [of_data_array(array, renamed(own, array.shape, axes)) for array in arrays]
    if bands[0].has_channels:
        return Stored(bands[0])
    raster = stack(bands) if len(bands) > 1 else bands[0]
    return Stored(replace(raster, channel_names=tuple(str(array.name) for array in arrays)))


def write(path: Path, raster: Raster, nodata: int | None = None) -> None:
    """Labels, which have `nodata`, or an image, on the coordinates of their source."""
    own = raster.axes.replace("C", "?")
    stored = "".join(raster.coordinates[0]) if raster.coordinates else own
    axes = "?" * ("?" in own) + "".join(axis for axis in stored if axis in "TZYX")
    dims, coordinates = _dimensions(raster, axes)
    dims[0] = "channel" if "?" in own else dims[0]
    lengths, values = dict(zip(own, raster.values.shape, strict=True)), raster.values
    fill = np.nan if values.dtype.kind == "f" else nodata
    with _lock:
        coordinates.reset_coords().drop_attrs(deep=False).to_netcdf(path, engine="netcdf4")
        dataset = _import("netCDF4").Dataset(path, "a")
        dataset.source = SIGNATURE
        for axis, name in zip(axes, dims, strict=True):
            if name not in dataset.dimensions:
                dataset.createDimension(name, lengths.get(axis, 1))
        name = "image" if nodata is None else "labels"
        variable = dataset.createVariable(name, values.dtype, dims, "zlib", fill_value=fill)
        others = {str(n): one for n, one in coordinates.coords.items() if n not in dims}
        if others:
            variable.coordinates = " ".join(others)
        for name in (n for n, one in others.items() if "grid_mapping_name" in one.attrs):
            variable.grid_mapping = name
    try:
        for box in windows_of(values, len(raster.shape)):
            spans, part = dict(zip(own, box, strict=False)), np.ma.filled(values[box], fill or 0)
            with _lock:
                variable[tuple(spans.get(a, slice(None)) for a in axes)] = in_order(part, own, axes)
    finally:
        with _lock:
            dataset.close()

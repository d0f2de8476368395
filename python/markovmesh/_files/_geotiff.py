"""GeoTIFF, through rasterio."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._extras import import_extra
from ._formats import SIGNATURE
from ._limits import check_size
from ._raster import Raster, masked_where
from ._stored import Stored

_UNIT_SYMBOLS = {"metre": "m", "meter": "m", "foot": "ft", "US survey foot": "ftUS"}


def _rasterio() -> ModuleType:
    return import_extra("rasterio", extra="geo", purpose="GeoTIFF")


@contextmanager
def _opened(path: Path, mode: str, **profile: Any) -> Iterator[Any]:
    rasterio = _rasterio()
    with warnings.catch_warnings(), rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        # A scene placed by control points has no transform, and alpha is applied here.
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        warnings.simplefilter("ignore", rasterio.errors.NodataShadowWarning)
        with rasterio.open(path.absolute(), mode, driver="GTiff", **profile) as dataset:
            yield dataset


def decode(path: Path) -> Stored:
    """Read all bands but alpha, masked by no-data, by alpha and by the internal mask."""
    with _opened(path, "r") as dataset:
        check_size(dataset.shape, dataset.count * np.dtype(dataset.dtypes[0]).itemsize)
        roles = dict(zip(dataset.indexes, dataset.colorinterp, strict=True))
        alphas = [band for band, role in roles.items() if role.name == "alpha"]
        bands = [band for band in roles if band not in alphas]
        planes = _read_bands(dataset, bands)
        for band in alphas:
            planes = masked_where(dataset.read(band) == 0, planes)
        spacing, unit = _pixel_size(dataset)
        raster = Raster(
            planes if len(bands) > 1 else planes[..., 0],
            has_channels=len(bands) > 1,
            spacing=spacing,
            unit=unit,
            georeference=_georeference(dataset),
        )
        if len(bands) > 1 or roles[1].name != "palette":
            return Stored(raster)
        colours = dataset.colormap(1)
        palette = np.array([colours[index][:3] for index in range(len(colours))], np.uint8)
        return Stored(raster, palette=palette)


def _read_bands(dataset: Any, bands: list[int]) -> NDArray[Any]:
    values = np.empty((*dataset.shape, len(bands)), dataset.dtypes[0])
    dataset.read(bands, out=np.moveaxis(values, -1, 0))
    missing = np.moveaxis(dataset.read_masks(bands), 0, -1) == 0
    if dataset.nodata is not None:
        # GDAL's mask leaves the no-data value out when the file also has an internal mask.
        missing |= values == np.float64(dataset.nodata)
    return masked_where(missing, values)


def _georeference(dataset: Any) -> dict[str, Any]:
    points, points_crs = dataset.gcps
    place: dict[str, Any] = {"crs": dataset.crs}
    if points:
        # rasterio writes control points only with a CRS, which may be empty.
        place = {"gcps": points, "crs": points_crs or _rasterio().CRS()}
    elif not dataset.transform.is_identity:
        place["transform"] = dataset.transform
    if dataset.rpcs:
        place["rpcs"] = dataset.rpcs
    return place


def _pixel_size(dataset: Any) -> tuple[tuple[float, ...] | None, str | None]:
    # A degree is no fixed length, so only a projected scene has a pixel size.
    if not (dataset.crs and dataset.crs.is_projected) or dataset.transform.is_identity:
        return None, None
    width, height = dataset.res
    unit = dataset.crs.linear_units
    return (height, width), _UNIT_SYMBOLS.get(unit, unit)


def write(
    path: Path,
    raster: Raster,
    *,
    nodata: float | None = None,
    palette: NDArray[np.uint8] | None = None,
) -> None:
    """Write a tiled, compressed GeoTIFF. Masked values become NaN, or an internal mask."""
    planes = raster.planes
    rows, cols, count = planes.shape
    is_float = planes.dtype.kind == "f"
    is_rgb = count == 3 and planes.dtype == np.uint8
    profile = {
        "height": rows,
        "width": cols,
        "count": count,
        "dtype": planes.dtype.name,
        "nodata": np.nan if is_float else nodata,
        # Left to itself, GDAL declares the last of four 8-bit bands to be alpha.
        "photometric": "palette" if palette is not None else "rgb" if is_rgb else "minisblack",
        "compress": "deflate",
        "tiled": True,
        "bigtiff": "if_safer",
    }
    with _opened(path, "w", **profile, **(raster.georeference or {})) as dataset:
        dataset.update_tags(TIFFTAG_SOFTWARE=SIGNATURE)
        if palette is not None:
            dataset.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
        dataset.write(np.moveaxis(np.ma.filled(planes, np.nan if is_float else 0), -1, 0))
        if np.ma.is_masked(planes) and not is_float:
            dataset.write_mask(~np.ma.getmaskarray(planes).all(axis=-1))

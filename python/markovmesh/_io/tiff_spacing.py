"""The physical size of a TIFF's pixels, from OME, ImageJ or the resolution tags."""

import math
import re
from typing import Any

import tifffile

from .units import SECONDS

_MICROMETRE = "µm"
_MICROMETRE_SPELLINGS = {"micron", "microns", "um", "μm", "\\u00B5m"}
_METRES = {
    "m": 1,
    "inch": 0.0254,
    "cm": 1e-2,
    "mm": 1e-3,
    _MICROMETRE: 1e-6,
    "nm": 1e-9,
    "Å": 1e-10,
}
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: _MICROMETRE}
# What programs write when they know nothing about the size.
_SCREEN_DPI = (72, 96)
# What cameras and editors write. Finer resolutions come from scanners and microscopes.
_PRINT_DPI = (1, 100, 120, 144, 150, 180, 200, 240, 300, 350)

Sizes = list[tuple[float, str]]


def pixel_size(
    tiff: Any, series: Any, *, is_volume: bool
) -> tuple[tuple[float, ...] | None, str | None]:
    """The spacing along each spatial axis and its unit, or None twice. The depth may be NaN."""
    page = series.keyframe
    if tiff.is_ome:
        sizes = _from_ome(ome_pixels(tiff, series))
    elif tiff.is_svs and (found := re.search(r"\|\s*MPP\s*=\s*(\d*\.?\d+)", page.description)):
        sizes = [(math.nan, _MICROMETRE), *[(float(found[1]), _MICROMETRE)] * 2]
    elif tiff.is_imagej:
        sizes = _from_imagej(tiff.imagej_metadata, page)
    else:
        sizes = _from_resolution(page)
    sizes = [
        (size, _MICROMETRE if unit in _MICROMETRE_SPELLINGS else unit)
        for size, unit in sizes[0 if is_volume else 1 :]
    ]
    sizes = [(size, "inch" if unit in ("in", "inches") else unit) for size, unit in sizes]
    unit = sizes[-1][1]
    spacing = tuple(
        size if own == unit else size * _METRES.get(own, math.nan) / _METRES.get(unit, math.nan)
        for size, own in sizes
    )
    if unit in ("", "pixel", "pixels") or not all(0 < size < math.inf for size in spacing[-2:]):
        return None, None
    # Converters carry a placeholder over into micrometres, where only the screens' are suspect.
    suspects = _SCREEN_DPI + _PRINT_DPI * (unit in ("inch", "cm"))
    if _is_any(0.0254 / (spacing[-1] * _METRES.get(unit, math.nan)), suspects):
        return None, None
    return tuple(size if 0 < size < math.inf else math.nan for size in spacing), unit


def _is_any(resolution: float, placeholders: tuple[int, ...]) -> bool:
    return any(math.isclose(resolution, value, rel_tol=1e-3) for value in placeholders)


def time_interval(tiff: Any, series: Any) -> float | None:
    """The seconds from one time point to the next."""
    step, unit = 0, ""
    if tiff.is_ome:
        pixels = ome_pixels(tiff, series)
        step, unit = pixels.get("TimeIncrement", 0), pixels.get("TimeIncrementUnit", "s")
    elif tiff.is_imagej:
        step, unit = (
            tiff.imagej_metadata.get("finterval", 0),
            tiff.imagej_metadata.get("tunit", "s"),
        )
    return float(step) * SECONDS.get(unit, 0) or None


def ome_pixels(tiff: Any, series: Any) -> dict[str, Any]:
    """OME's description of one series."""
    images = tifffile.xml2dict(tiff.ome_metadata)["OME"].get("Image", {})
    if isinstance(images, list):
        places = [at for at, one in enumerate(tiff.series[: len(images)]) if one is series]
        images = images[places[0] if places else 0]
    return dict(images.get("Pixels", {}))


def _from_ome(pixels: dict[str, Any]) -> Sizes:
    return [
        (
            float(pixels.get(f"PhysicalSize{axis}", math.nan)),
            pixels.get(f"PhysicalSize{axis}Unit", _MICROMETRE),
        )
        for axis in "ZYX"
    ]


def _from_imagej(metadata: dict[str, Any], page: Any) -> Sizes:
    unit = str(metadata.get("unit", ""))
    height, width = _reciprocal_resolution(page)
    return [
        # ImageJ leaves out a depth of 1, which is also what it has when none was set.
        (abs(float(metadata.get("spacing", math.nan))), str(metadata.get("zunit", unit))),
        (height, str(metadata.get("yunit", unit))),
        (width, unit),
    ]


def _from_resolution(page: Any) -> Sizes:
    height, width = _reciprocal_resolution(page)
    unit = _RESOLUTION_UNITS.get(page.resolutionunit, "")
    if _is_any(1 / (width or math.nan), (1, *_SCREEN_DPI)):
        unit = ""
    return [(math.nan, unit), (height, unit), (width, unit)]


def _reciprocal_resolution(page: Any) -> list[float]:
    fractions = [page.tags.valueof(tag, (0, 1)) for tag in ("YResolution", "XResolution")]
    return [units / pixels if pixels else math.nan for pixels, units, *_ in fractions]

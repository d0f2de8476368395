"""ImageJ's density calibration, which turns stored numbers into measurements."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval

from .._base.types import Array
from .raster import Raster, ScaleOffset, masked_where
from .stored import Stored
from .windowed import pointwise

_LINE, _NONE = 0, 20
#: The curves of `ij.measure.Calibration` by their number, each of `x` and the coefficients.
_CURVES: dict[int, Callable[[Array, list[float]], Any]] = {
    **dict.fromkeys((1, 2, 3), polyval),
    4: lambda x, c: c[0] * np.exp(c[1] * x),
    5: lambda x, c: c[0] * x ** c[1],
    6: lambda x, c: c[0] * np.log(c[1] * np.maximum(x, 0.5)),
    7: lambda x, c: c[3] + (c[0] - c[3]) / (1 + (x / c[2]) ** c[1]),
    21: lambda x, _: np.log10(255 / np.maximum(x, 0.5)),
}


def calibrated(raster: Raster, metadata: dict[str, Any]) -> Stored:
    curve, dtype = metadata.get("cf", _NONE), raster.values.dtype
    terms = [float(metadata[f"c{index}"]) for index in range(6) if f"c{index}" in metadata]
    if curve == _NONE or dtype.kind == "f":
        return Stored(raster)
    if curve == _LINE:
        line = ScaleOffset(dtype, (terms[1],), (terms[0],))
        raster = replace(raster, calibration=line)
        if terms != [-32768, 1] or dtype != np.uint16:
            return Stored(raster, calibrate=line.apply)
        # This is how ImageJ stores signed numbers, in labels and masks too.
        signed = pointwise(
            lambda part: (part ^ 0x8000).view(np.int16), len(raster.shape), raster.values
        )
        return Stored(replace(raster, values=signed))
    if curve not in _CURVES:
        raise ValueError(
            f"its density calibration (function {curve}) is not known here; in ImageJ, convert it "
            "to 32 bits, which applies the calibration"
        )
    return Stored(raster, calibrate=partial(_evaluate, _CURVES[curve], terms))


def _evaluate(
    curve: Callable[[Array, list[float]], Any], terms: list[float], stored: Array
) -> Array:
    with np.errstate(all="ignore"):
        values = np.asarray(curve(np.ma.getdata(stored).astype(np.float64), terms), np.float32)
    return masked_where(np.ma.getmaskarray(stored), values)

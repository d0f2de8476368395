"""Whether two images lie on one grid, and the stacking of those that do."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.types import Floats
from . import georeference, nifti
from .formats import split_name
from .limits import describe_shape
from .raster import Raster, ScaleOffset, masked_where
from .windowed import pointwise


def check_aligned(raster: Raster, reference: Raster) -> None:
    """Refuse two images whose pixels do not lie on top of each other, as far as their files say."""
    if raster.shape != reference.shape:
        raise ValueError(
            f"{raster.name} is {describe_shape(raster.shape)} but {reference.name} is "
            f"{describe_shape(reference.shape)}; resample one onto the other's grid"
        )
    space = reference.shape[reference.has_time :]
    corners = np.array(list(np.ndindex((2,) * len(space)))) * np.array(space)
    ours, theirs, cause = None, None, "transforms"
    if raster.georeference and reference.georeference:
        ours, theirs = (
            georeference.to_map(one.georeference, corners) for one in (raster, reference)
        )
        source, target = raster.georeference["crs"], reference.georeference["crs"]
        if ours is not None and source and target and source != target:
            # One system can be spelled in many ways, so the corners decide.
            ours, cause = georeference.reprojected(ours, source, target), "coordinate systems"
    elif nifti.is_placed(raster) and nifti.is_placed(reference):
        ours, theirs = (_to_scanner(one.nifti_header, corners) for one in (raster, reference))
    if ours is None or theirs is None:
        return
    # Within a tenth of a pixel: programs round the same grid differently.
    lengths = np.linalg.norm(theirs - theirs[0], axis=1)[1:] / np.linalg.norm(corners, axis=1)[1:]
    if not np.abs(ours - theirs).max() <= 0.1 * lengths.min():
        raise ValueError(
            f"{raster.name} and {reference.name} lie on different grids (their {cause} "
            "differ); resample one onto the other's grid"
        )


def _to_scanner(header: Any, indices: NDArray[Any]) -> Floats:
    affine = header.get_best_affine()[:3]
    return np.asarray(indices @ affine[:, : indices.shape[1]].T + affine[:, 3])


def stack(bands: Sequence[Raster]) -> Raster:
    """One image whose channels are those of all `bands`, placed by the first that has a place."""
    placed = next((one for one in bands if one.georeference or nifti.is_placed(one)), bands[0])
    for band in bands:
        check_aligned(band, placed)
    values = pointwise(_joined, len(placed.shape), *(band.planes for band in bands))
    return replace(
        placed,
        values=values,
        has_channels=True,
        name=bands[0].name,
        calibration=_calibration(bands),
        channel_names=tuple(name for band in bands for name in _channel_names(band)),
    )


def _channel_names(band: Raster) -> tuple[str, ...]:
    """A file with one channel gives it its own name."""
    if band.planes.shape[-1] == 1:
        return (split_name(Path(band.name))[0],)
    return band.channel_names or ("",) * band.planes.shape[-1]


def _calibration(bands: Sequence[Raster]) -> ScaleOffset | None:
    scales: list[float] = []
    offsets: list[float] = []
    for band in bands:
        if (own := band.calibration) is None:
            return None
        scales += np.broadcast_to(own.scales, band.planes.shape[-1]).tolist()
        offsets += np.broadcast_to(own.offsets, band.planes.shape[-1]).tolist()
    stored = np.result_type(*(band.calibration.stored for band in bands if band.calibration))
    return ScaleOffset(stored, tuple(scales), tuple(offsets))


def _joined(*planes: NDArray[Any]) -> NDArray[Any]:
    values = np.concatenate([np.ma.getdata(part) for part in planes], axis=-1)
    if not any(map(np.ma.is_masked, planes)):
        return values
    return masked_where(np.concatenate(list(map(np.ma.getmaskarray, planes)), axis=-1), values)

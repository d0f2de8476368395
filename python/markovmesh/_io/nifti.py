"""NIfTI volumes, through nibabel. The axes keep nibabel's order."""

import math
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .._base.extras import import_extra
from .axes import in_order
from .formats import SIGNATURE
from .limits import check_size, describe_shape
from .raster import Raster, filled, masked_where
from .stored import Stored
from .windowed import in_memory, time_points

#: By the lowest three bits of `xyzt_units`. The others are the unit of time.
_UNIT_SYMBOLS = {1: "m", 2: "mm", 3: "µm"}
_NIFTI_UNITS = {symbol: unit for unit, symbol in _UNIT_SYMBOLS.items()}
_PLACE_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
)
_RGB = np.dtype([(name, np.uint8) for name in "RGB"])
_LONGEST_NIFTI1_AXIS = 2**15 - 1
#: The `intent_name` of a volume from DICOM. It is (slice, row, col) here, and the reverse in a
#: file, as other programs expect.
_SLICES = b"DICOM slices"


def _nibabel() -> ModuleType:
    return import_extra("nibabel", extra="medical", purpose="NIfTI")


def software(path: Path) -> str:
    """The description in the header, which is where a writer names itself."""
    return str(_nibabel().load(path).header["descrip"].item().decode(errors="replace"))


def decode(path: Path, *, is_picture: bool) -> Stored:
    """Read a volume with its scaling applied; one further axis, or RGB, is channels."""
    image = _nibabel().load(path, mmap=False)
    spatial, further = image.shape[:3], image.shape[3:]
    dtype = image.get_data_dtype()
    if sum(length > 1 for length in further) + bool(dtype.names) > 1:
        raise ValueError(
            f"its axes are {describe_shape(image.shape)} (space, then time and components), but "
            "an image has at most one channel axis; save each time point as its own file"
        )
    check_size(spatial, dtype.itemsize * math.prod(further))
    values = np.asarray(image.dataobj)
    if not is_picture and dtype.kind in "iu" and values.dtype.kind == "f":
        # Whole numbers that were stored with a slope come back within half a step of themselves.
        nearest = np.rint(values)
        reach = min(0.25, 0.51 * abs(image.dataobj.slope) + 1e-6 * np.abs(nearest).max())
        values = np.where(np.abs(values - nearest) <= reach, nearest, values)
    if dtype.names:
        colours = np.stack([values[name] for name in "RGB"], axis=-1)
        values = masked_where(values["A"] == 0, colours) if "A" in dtype.names else colours
    has_channels = values.size > math.prod(spatial)
    spacing, unit = _voxel_size(image.header, len(spatial))
    values = values.reshape((*spatial, -1) if has_channels else spatial)
    raster = Raster(values, has_channels, spacing=spacing, unit=unit, nifti_header=image.header)
    return Stored(_reversed(raster) if _is_of_slices(raster) else raster)


def header_of_slices(affine: Any, shape: tuple[int, ...]) -> Any:
    """The place of a DICOM volume, whose affine takes (slice, row, col)."""
    header = _nibabel().Nifti1Header()
    header.set_data_shape(shape)
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units("mm")
    header["intent_name"] = _SLICES
    return header


def is_placed(raster: Raster) -> bool:
    """Whether it has an affine into a scanner's or a template's space."""
    header = raster.nifti_header
    return header is not None and bool(header["sform_code"] or header["qform_code"])


def _is_of_slices(raster: Raster) -> bool:
    return raster.nifti_header is not None and raster.nifti_header["intent_name"] == _SLICES


def _reversed(raster: Raster) -> Raster:
    values = raster.values.swapaxes(0, 2)
    header = header_of_slices(raster.nifti_header.get_sform()[:, [2, 1, 0, 3]], values.shape[:3])
    spacing = raster.spacing and raster.spacing[::-1]
    return replace(raster, values=values, spacing=spacing, nifti_header=header)


def turned_like(raster: Raster, like: Raster) -> Raster:
    """A volume with its axes along those of `like`, if either is from DICOM.

    Each converter has its own order and directions for a series' axes.
    """
    both = raster, like
    if not (all(map(is_placed, both)) and len(raster.shape) == 3 and any(map(_is_of_slices, both))):
        return raster
    ornt = _nibabel().orientations
    own, wanted = (one.nifti_header.get_best_affine() for one in both)
    turn = ornt.ornt_transform(ornt.io_orientation(own), ornt.io_orientation(wanted))
    values = ornt.apply_orientation(np.ma.getdata(raster.values), turn)
    values = masked_where(ornt.apply_orientation(np.ma.getmaskarray(raster.values), turn), values)
    header = header_of_slices(own @ ornt.inv_ornt_aff(turn, raster.shape), values.shape[:3])
    return replace(raster, values=values, spacing=None, nifti_header=header)


def _voxel_size(header: Any, axes: int) -> tuple[tuple[float, ...] | None, str | None]:
    spacing = np.array(header.get_zooms()[:axes], np.float64)
    if header["sform_code"]:
        spacing = np.linalg.norm(header.get_sform()[:3, :axes], axis=0)
    unit = _UNIT_SYMBOLS.get(int(header["xyzt_units"]) & 7)
    is_unset = not (unit or header["sform_code"] or header["qform_code"]) and (spacing == 1).all()
    if is_unset or not (spacing > 0).all():
        return None, None
    # Many programs leave the unit unset, and every viewer then takes millimetres.
    return tuple(spacing.tolist()), unit or "mm"


def write(path: Path, raster: Raster, *, is_labels: bool = False) -> None:
    """Write a volume in the source's space. Masked values become NaN, or 0."""
    nibabel = _nibabel()
    space = "ZYX" if "Z" in raster.axes else "YXZ"
    if raster.has_time and not raster.has_channels:
        # Time is then the slowest axis of the file, so one volume follows another.
        parts = (
            in_order(filled(one), raster.axes[1:], space) for one in time_points(raster.values)
        )
        shape = (*(*raster.shape[1:], 1)[:3], raster.shape[0])
        values = np.broadcast_to(np.zeros((), raster.values.dtype), shape)
    else:
        raster = replace(raster, values=in_memory(raster.values))
        raster = _reversed(raster) if _is_of_slices(raster) else raster
        values = filled(raster.values)
        values = in_order(values, raster.axes, space) if raster.has_channels else values
        if raster.has_channels and values.shape[-1] == 3 and values.dtype == np.uint8:
            values = np.ascontiguousarray(values).view(_RGB)[..., 0]
        parts = (values[..., at] for at in range(values.shape[-1]))
    is_long = max(values.shape) > _LONGEST_NIFTI1_AXIS
    kind = nibabel.Nifti2Image if is_long else nibabel.Nifti1Image
    # A new header, since the source's scaling, display range and notes describe other values.
    image = kind(values, None, dtype=values.dtype)
    source = raster.nifti_header
    if source is not None:
        # Field by field, since a form that is not in use need not be valid.
        for field in _PLACE_FIELDS:
            image.header[field] = source[field]
        image.header["pixdim"][:4] = source["pixdim"][:4]
        image.header["xyzt_units"] = source["xyzt_units"] & 7
    elif raster.spacing and raster.spacing[0] > 0 and raster.unit in _NIFTI_UNITS:
        image.header.set_zooms((*raster.spacing, 1, 1, 1)[: values.ndim])
        image.header["xyzt_units"] = _NIFTI_UNITS[raster.unit]
    if raster.has_time and source is not None:
        image.header["pixdim"][4], image.header["xyzt_units"] = (
            source["pixdim"][4],
            source["xyzt_units"],
        )
    elif raster.has_time and raster.interval:
        image.header["pixdim"][4] = raster.interval
        image.header.set_xyzt_units(image.header.get_xyzt_units()[0], "sec")
    if is_labels:
        image.header.set_intent("label")
    if _is_of_slices(raster):
        image.header["intent_name"] = _SLICES
    image.header["descrip"] = SIGNATURE
    image.header.set_slope_inter(1, 0)
    with nibabel.openers.ImageOpener(path, "wb") as file:
        image.header.write_to(file)
        for part in parts:
            file.write(part.tobytes("F"))

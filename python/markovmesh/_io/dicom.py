"""DICOM files and series, through pydicom. Only the pixels and their geometry are taken."""

import math
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .._base.extras import import_extra
from .._base.types import Array, Floats
from . import nifti
from .axes import arranged
from .choices import Scene, scene_index
from .limits import check_size
from .raster import Raster, masked_where
from .stored import Stored

#: DICOM's axes run to the patient's left and back, and NIfTI's to the right and front.
_TO_NIFTI = np.diag([-1.0, -1, 1, 1])
#: The share of the usual step by which one may differ, since positions are rounded.
_TOLERANCE = 0.05


def _pydicom() -> ModuleType:
    return import_extra("pydicom", extra="medical", purpose="DICOM")


def is_dicom(path: Path) -> bool:
    """Whether it is a file with DICOM's mark, which often has no extension."""
    if not path.is_file() or path.name.startswith(".") or path.name.upper() == "DICOMDIR":
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


class _Frame(NamedTuple):
    path: Path
    header: Any
    number: int

    def holder(self, group: str) -> Any:
        """What holds a group's attributes: enhanced files keep them per frame, or for all."""
        own = self.header.get("PerFrameFunctionalGroupsSequence") or []
        shared = self.header.get("SharedFunctionalGroupsSequence") or []
        items = [*own[self.number : self.number + 1], *shared]
        return next((item.get(group)[0] for item in items if item.get(group)), self.header)

    def numbers(self, group: str, keyword: str) -> Floats | None:
        value = self.holder(group).get(keyword)
        return np.array(value, np.float64) if value else None

    @property
    def position(self) -> Floats | None:
        return self.numbers("PlanePositionSequence", "ImagePositionPatient")

    @property
    def orientation(self) -> Floats | None:
        return self.numbers("PlaneOrientationSequence", "ImageOrientationPatient")

    @property
    def stack(self) -> tuple[Any, ...]:
        """Equal for the frames of one volume. A series may also hold a localiser, or echoes."""
        header, cosines = self.header, self.orientation
        return (
            int(header.get("SeriesNumber") or 0),
            str(header.get("SeriesInstanceUID")),
            str(header.get("EchoNumbers")),
            (header.Rows, header.Columns),
            () if cosines is None else tuple(cosines.round(2).tolist()),
        )


def decode(path: Path, scene: Scene) -> Stored:
    """One file, or the files of a folder, in real units such as Hounsfield's."""
    files = sorted(filter(is_dicom, path.iterdir())) if path.is_dir() else [path]
    frames = []
    for file in files:
        header = _pydicom().dcmread(file, stop_before_pixels=True)
        count = int(header.get("NumberOfFrames") or 1) if "Rows" in header else 0
        frames += [_Frame(file, header, number) for number in range(count)]
    if not frames:
        raise ValueError("it holds no DICOM image")
    frames.sort(key=lambda frame: frame.stack)
    stacks = [list(own) for _, own in groupby(frames, lambda frame: frame.stack)]
    frames = stacks[scene_index(list(map(_describe, stacks)), scene, "series")]
    first = frames[0]
    check_size((len(frames), first.header.Rows, first.header.Columns), 4)
    pixel = first.numbers("PixelMeasuresSequence", "PixelSpacing")
    sizes = {} if pixel is None else dict(zip("YX", pixel.tolist(), strict=True))
    affine, is_film = None, "FrameTime" in first.header or "FrameTimeVector" in first.header
    is_placed = pixel is not None and first.orientation is not None and not is_film
    # The frames of an older kind of file share its one position.
    is_placed &= all(
        frame.position is not None
        and (not frame.number or "PerFrameFunctionalGroupsSequence" in frame.header)
        for frame in frames
    )
    if len(frames) > 1 and is_placed:
        frames, affine = _in_space(frames, pixel)
        sizes["Z"] = float(np.linalg.norm(affine[:3, 0]))
    elif len({frame.path for frame in frames}) > 1:
        raise ValueError("its files give no positions, so they are no volume; name each file")
    planes = list(map(_real_values, frames))
    values = (np.ma.stack if any(map(np.ma.is_masked, planes)) else np.stack)(planes)
    raster = arranged(values, ("TYXC" if is_film else "ZYXC")[: values.ndim], sizes)
    return Stored(_placed(replace(raster, unit="mm" if raster.spacing else None), affine))


def _placed(raster: Raster, affine: Floats | None) -> Raster:
    if affine is None:
        return raster
    return replace(raster, nifti_header=nifti.header_of_slices(_TO_NIFTI @ affine, raster.shape))


def _describe(frames: list[_Frame]) -> str:
    header = frames[0].header
    words = [header.get(key) for key in ("Modality", "SeriesNumber", "SeriesDescription")]
    size = f"{len(frames)} x {header.Rows} x {header.Columns}"
    return " ".join(str(word) for word in (*words, size) if word)


def _in_space(frames: list[_Frame], pixel: Any) -> tuple[list[_Frame], Floats]:
    """The frames along their normal, and the affine from (slice, row, col) to the patient."""
    across, down = np.reshape(np.asarray(frames[0].orientation), (2, 3))
    positions = np.array([frame.position for frame in frames])
    heights = positions @ np.cross(across, down)
    order = np.argsort(heights, kind="stable")
    frames, positions, steps = (
        [frames[at] for at in order],
        positions[order],
        np.diff(heights[order]),
    )
    usual = float(np.sort(steps)[(len(steps) - 1) // 2])
    at = int(steps.argmin() if steps.min() < 1e-3 else np.abs(steps - usual).argmax())
    pair = f"{frames[at].path.name} and {frames[at + 1].path.name}"
    if steps[at] < 1e-3:
        raise ValueError(
            f"{pair} lie at one position, as copies or time points do; keep each volume in a "
            "folder of its own"
        )
    if not math.isclose(steps[at], usual, rel_tol=_TOLERANCE):
        raise ValueError(
            f"{pair} are {steps[at]:g} mm apart, but other slices {usual:g} mm; add the missing "
            "slices, or resample the series"
        )
    affine = np.eye(4)
    # From end to end, which also follows a tilted gantry.
    step = (positions[-1] - positions[0]) / len(steps)
    affine[:3] = np.column_stack([step, down * pixel[0], across * pixel[1], positions[0]])
    return frames, affine


def _real_values(frame: _Frame) -> Array:
    pixels, header = _pydicom().pixels, frame.header
    try:
        stored = pixels.pixel_array(frame.path, index=frame.number)
    except Exception as error:
        lacks_codec = "missing dependencies" in str(error)
        advice = "; most compressions are read after: pip install python-gdcm" * lacks_codec
        raise ValueError(f"{frame.path.name}: {error}{advice}") from None
    if header.get("PhotometricInterpretation") == "PALETTE COLOR":
        return np.asarray(pixels.apply_color_lut(stored, header))
    values = pixels.apply_modality_lut(stored, frame.holder("PixelValueTransformationSequence"))
    values = values.astype(np.float32) if values.dtype == np.float64 else values
    if (padding := header.get("PixelPaddingValue")) is None:
        return np.asarray(values)
    low, high = sorted([padding, header.get("PixelPaddingRangeLimit", padding)])
    return masked_where((low <= stored) & (stored <= high), values)

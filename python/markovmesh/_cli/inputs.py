"""From the paths on a command line to images."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from .. import _io
from .._io import Raster
from .report import Report


def identity(path: Path) -> tuple[int, int] | str:
    """Equal for all names of one file, through links of either kind."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def find_images(paths: Sequence[Path], report: Report, *, mask: Path | None = None) -> list[Path]:
    """The files that were named and the images in the folders that were, each once.

    The mask and earlier outputs are left out, since a folder or a wildcard brings them along.
    """
    found: dict[object, Path] = {}
    for path in paths:
        for file in _images_in(path, report) if path.is_dir() else [path]:
            found.setdefault(identity(file), file)
    files = list(found.values())
    if mask is not None:
        files = _without(files, [found.get(identity(mask))], "it is the mask", report)
    outputs = [file for file in files if _io.is_own_output(file)]
    return _without(files, outputs, "written by markovmesh", report)


def _without(
    files: list[Path], unwanted: Sequence[Path | None], reason: str, report: Report
) -> list[Path]:
    """Leave files out, unless they are all that the user gave."""
    dropped = set(unwanted)
    kept = [file for file in files if file not in dropped]
    if not kept:
        return files
    report.skipped([str(file) for file in files if file in dropped], reason)
    return kept


def _images_in(folder: Path, report: Report) -> list[Path]:
    entries = sorted(
        (entry for entry in folder.iterdir() if not entry.name.startswith(".")), key=_natural_order
    )
    folders = {entry for entry in entries if entry.is_dir()}
    files = [entry for entry in entries if entry not in folders]
    images = [file for file in files if _io.format_of(file)]
    report.skipped([str(file) for file in files if not _io.format_of(file)], "not an image")
    report.skipped([str(entry) for entry in entries if entry in folders], "a folder in a folder")
    if not images:
        report.error("the folder holds no images", str(folder))
    return images


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """Puts band 2 before band 10."""
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if part.isdecimal() else part for part in parts], path.name


@dataclass(frozen=True)
class Source:
    """One image on disk: a file, or several that are its bands."""

    paths: tuple[Path, ...]
    channel_axis: int | str | None = "auto"
    defer: bool = False
    """Whether the values of a large file may stay on disk."""

    @property
    def name(self) -> str:
        """What to call it in messages and tables."""
        first, *others = self.paths
        return f"{first} and {len(others)} more" if others else str(first)

    @property
    def stem(self) -> str:
        """What to name its outputs after."""
        stems = [_io.split_name(path)[0] for path in self.paths]
        if len(stems) == 1:
            return stems[0]
        shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*stems, strict=False))
        return "".join(letters[0] for letters in shared).rstrip("_-. ") or "stack"

    def read(self) -> Raster:
        """The image, with its channels last."""
        bands = [
            _with_channel_axis(_io.read(path, defer=self.defer), self.channel_axis)
            for path in self.paths
        ]
        return bands[0] if len(bands) == 1 else _io.stack(bands)


def sources_of(
    files: Sequence[Path], stack: bool, channel_axis: int | str | None, *, defer: bool = False
) -> list[Source]:
    """An image for each file, or with `stack` one of them all."""
    groups = [tuple(files)] if stack and files else [(file,) for file in files]
    return [Source(paths, channel_axis, defer) for paths in groups]


def _with_channel_axis(raster: Raster, axis: int | str | None) -> Raster:
    """Settle the axes that the file leaves open."""
    values = raster.values
    if values.ndim == 2:
        return replace(raster, has_channels=False)
    if raster.has_channels is not None:
        return _reinterpreted(raster, axis)
    if axis == "auto" and _io.looks_like_channels(values.shape):
        axis = -1
    if isinstance(axis, int):
        return _channels_from(raster, axis)
    if axis is None and values.ndim == 3:
        return replace(raster, has_channels=False)
    volume = ", or none if it is a volume" if values.ndim == 3 else ""
    raise ValueError(
        f"{raster.name} has shape {values.shape} and does not say which axis is channels; give "
        f"--channel-axis 0 if it is the first, -1 if it is the last{volume}"
    )


def _reinterpreted(raster: Raster, axis: int | str | None) -> Raster:
    """Take a TIFF's pages as channels, or its channels as slices; writers often mislabel them."""
    is_placed = raster.georeference is not None or raster.nifti_header is not None
    if is_placed or raster.values.ndim != 3:
        return raster
    if isinstance(axis, int) and not raster.has_channels:
        return _channels_from(raster, axis)
    if axis is None and raster.has_channels:
        slices = np.moveaxis(_io.in_memory(raster.values), -1, 0)
        return replace(raster, values=slices, has_channels=False, spacing=None, unit=None)
    return raster


def _channels_from(raster: Raster, axis: int) -> Raster:
    shape = raster.values.shape
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"{raster.name} has shape {shape}, so --channel-axis cannot be {axis}")
    spacing = raster.spacing and tuple(np.delete(raster.spacing, axis).tolist())
    values = np.moveaxis(raster.values, axis, -1)
    return replace(raster, values=values, has_channels=True, spacing=spacing)

"""From the paths on a command line to images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import markovmesh

from .. import _io
from .._input.files import FileOptions, ImageFiles
from .report import Report


def identity(path: Path) -> tuple[int, int] | str:
    """Equal for all names of one file, through links of either kind."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def load_model(path: Path, kinds: Sequence[str], remedy: str) -> Any:
    """A saved model, which must be of one of the classes with these names."""
    model = markovmesh.load(path)
    if (kind := type(model).__name__) not in kinds:
        raise ValueError(f"{path} holds {'an' if kind[0] == 'I' else 'a'} {kind}; give {remedy}")
    return model


def load_hmm(path: Path) -> Any:
    return load_model(path, ["MeshHMM", "TreeHMM"], "a MeshHMM or a TreeHMM")


def find_images(
    paths: Sequence[Path], report: Report, *, mask: Path | None = None, slices: bool = False
) -> list[Path]:
    """The files that were named and the images in the folders that were, each once.

    The mask and earlier outputs are left out, since a folder or a wildcard brings them along.
    """
    found: dict[object, Path] = {}
    for path in paths:
        is_list = path.is_dir() and not (slices or _io.is_one_image(path))
        for file in _images_in(path, report) if is_list else [path]:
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
        (entry for entry in folder.iterdir() if not entry.name.startswith(".")),
        key=_io.natural_order,
    )
    folders = {entry for entry in entries if entry.is_dir() and not _io.format_of(entry)}
    files = [entry for entry in entries if entry not in folders]
    images = [file for file in files if _io.format_of(file)]
    report.skipped([str(file) for file in files if not _io.format_of(file)], "not an image")
    report.skipped([str(entry) for entry in entries if entry in folders], "a folder in a folder")
    if not images:
        report.error("the folder holds no images", str(folder))
    return images


def sources_of(
    files: Sequence[Path],
    stack: bool,
    mask: Path | None,
    reading: FileOptions,
    *,
    defer: bool = False,
) -> list[ImageFiles]:
    """An image for each file, or with `stack` one of them all."""
    are_planes = reading.slices and not any(file.is_dir() for file in files)
    groups = [tuple(files)] if (stack or are_planes) and files else [(file,) for file in files]
    return [ImageFiles(paths, mask, reading, defer) for paths in groups]

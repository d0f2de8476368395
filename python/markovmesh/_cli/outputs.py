"""Where outputs go, and what they must never replace."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from pathlib import Path

from .. import _io
from .._input.files import ImageFiles
from .._io import video_writer
from .._io.archive import is_archive
from .inputs import identity
from .tables import is_own_table


def distinct_stems(sources: Sequence[ImageFiles]) -> dict[ImageFiles, str]:
    """A stem for each image's outputs; namesakes gain their extension, or else their folder."""
    longer_stems: tuple[Callable[[Path], str], ...] = (
        lambda path: path.name.replace(".", "_"),
        lambda path: f"{path.absolute().parent.name}_{_io.split_name(path)[0]}",
        lambda path: f"{path.absolute().parent.name}_{path.name.replace('.', '_')}",
    )
    stems = {source: _stem(source.paths) for source in sources}
    for longer in longer_stems:
        # Without regard to case, as on the file systems of macOS and Windows.
        counts = Counter(stem.casefold() for stem in stems.values())
        stems = {
            source: longer(source.paths[0]) if counts[stem.casefold()] > 1 else stem
            for source, stem in stems.items()
        }
    return stems


def _stem(paths: Sequence[Path]) -> str:
    """A file's stem, or what the stems of several bands begin with."""
    stems = [_io.split_name(path if path.name else path.absolute())[0] for path in paths]
    if len(stems) == 1:
        return stems[0]
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*stems, strict=False))
    return "".join(letters[0] for letters in shared).rstrip("_-. ") or "stack"


def is_folder(given: str, option: str, images: int) -> bool:
    """Whether an option's value is a folder for each image's output, or one image's file."""
    path = Path(given)
    is_store = _io.format_of(path) is _io.Format.ZARR
    if not is_store and (path.is_dir() or given.endswith(("/", os.sep)) or not path.suffix):
        return True
    if images > 1 and (_io.format_of(path) or path.suffix.lower() == ".npz"):
        raise ValueError(
            f"{option} {given} is one file, but there are {images} images; give a folder"
        )
    return images > 1


def model_path(given: str, option: str) -> Path:
    """The file for one model, from its own name or its folder's."""
    return Path(given, "model.npz") if is_folder(given, option, images=1) else Path(given)


def prepare(outputs: Sequence[Path], inputs: Iterable[Path], *, overwrite: bool) -> None:
    """Refuse outputs that would destroy something, and make the folders for the rest."""
    protected = {identity(path): path for path in inputs}
    # A store holds the inputs inside it.
    folders = (path for path in protected.values() if path.is_dir())
    protected |= {
        identity(outer): path
        for path in folders
        for outer in path.resolve().parents
        if _io.format_of(outer)
    }
    taken = set()
    for path in outputs:
        if identity(path) in protected:
            raise ValueError(
                f"{path} would overwrite the input {protected[identity(path)]}; choose another name"
            )
        name = os.path.realpath(path).casefold()
        if name in taken:
            raise ValueError(f"two outputs would be written to {path}; give each its own name")
        taken.add(name)
        if path.is_dir() and _io.format_of(path) is not _io.Format.ZARR:
            raise ValueError(f"{path} is a folder; give the name of a file")
        is_taken = any(path.iterdir()) if path.is_dir() else path.is_file() and path.stat().st_size
        if is_taken and identity(path.parent) in protected and not _is_own(path):
            raise ValueError(f"{path} is part of the input {path.parent}; choose another name")
        if not overwrite and is_taken and not _is_own(path):
            raise ValueError(
                f"{path} exists and was not written by markovmesh; choose another name, or give "
                "--overwrite to replace it"
            )
    for folder in {path.parent for path in outputs}:
        if folder.is_file():
            raise ValueError(f"{folder} is a file, so outputs cannot go in it; give a folder")
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"the folder {folder} is read-only; choose another for outputs")


def _is_own(path: Path) -> bool:
    if _io.format_of(path):
        return _io.is_own_output(path)
    if path.suffix.lower() in video_writer.SUFFIXES:
        return video_writer.is_own_video(path)
    return is_archive(path) or is_own_table(path)

"""An index file, and the folders that it describes."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import markovmesh

from .. import _io
from .._retrieval.index import Entry, ImageIndex
from .report import Report

#: What an index is called when it lies in its folder.
NAME = "markovmesh-index.npz"


def load_index(path: Path) -> ImageIndex:
    """Images that were moved or copied together with the index are found in their new place."""
    index = markovmesh.load(path)
    if not isinstance(index, ImageIndex):
        raise ValueError(f"{path} holds a {type(index).__name__}, not an index")
    old, new = index._home, str(path.resolve().parent)
    if old != new:
        index._entries = [_moved(entry, old + os.sep, new + os.sep) for entry in index._entries]
    return index


def _moved(entry: Entry, old: str, new: str) -> Entry:
    if entry.location is None or not entry.location.startswith(old):
        return entry
    location = new + entry.location.removeprefix(old)
    is_moved = Path(location).exists() or not Path(entry.location).exists()
    return entry._replace(path=location, location=location) if is_moved else entry


@dataclass
class Scan:
    """The image files under a folder. Hidden ones and links to folders are not followed."""

    folder: Path
    found: dict[str, Entry] = field(default_factory=dict)
    #: Folders that could not be listed; what the index knows of them stays.
    closed: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, folder: Path, index_path: Path, report: Report) -> "Scan":
        scan, strays = cls(folder.resolve()), []

        def cannot_list(error: OSError) -> None:
            report.warning(f"skipped {error.filename}: {error.strerror}")
            scan.closed.append(error.filename + os.sep)

        for parent, folders, names in os.walk(scan.folder, onerror=cannot_list):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for path in (Path(parent, name) for name in sorted(names) if name[0] != "."):
                if _io.format_of(path) and path.is_file():
                    scan.found[str(path)] = Entry.of(str(path))
                elif path.name != index_path.name:
                    strays.append(shown(str(path)))
        report.skipped(strays, "not an image")
        return scan

    def has_lost(self, entry: Entry) -> bool:
        """Whether the image was in this folder, and is no longer there as it was indexed."""
        location = entry.location or ""
        if location in self.found:
            return self.found[location].stamp != entry.stamp
        is_inside = location.startswith(str(self.folder).rstrip(os.sep) + os.sep)
        return is_inside and not location.startswith(tuple(self.closed))


def shown(location: str) -> str:
    """A path from the current folder if it lies inside, and otherwise from the root."""
    return location.removeprefix(str(Path.cwd()) + os.sep)

"""An index file, and the folders that it describes."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from .. import ImageIndex, _io
from .inputs import load_model
from .report import Report

#: What an index is called when it lies in its folder.
NAME = "markovmesh-index.npz"


def load_index(path: Path) -> ImageIndex:
    """Images that were moved or copied together with the index are found in their new place."""
    index: ImageIndex = load_model(path, ["ImageIndex"], "an index")
    return index.relocate(path.resolve().parent)


@dataclass
class FolderScan:
    """The image files under a folder. Hidden ones and links to folders are not followed."""

    folder: Path
    found: list[str] = field(default_factory=list)
    #: Folders that could not be listed; what the index knows of them stays.
    closed: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, folder: Path, index_path: Path, report: Report) -> "FolderScan":
        scan, strays = cls(folder.resolve()), []

        def cannot_list(error: OSError) -> None:
            report.warning(f"skipped {error.filename}: {error.strerror}")
            scan.closed.append(error.filename + os.sep)

        for parent, folders, names in os.walk(scan.folder, onerror=cannot_list):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for path in (Path(parent, name) for name in sorted(names) if name[0] != "."):
                if _io.format_of(path) and path.is_file():
                    scan.found.append(str(path))
                elif path.name != index_path.name:
                    strays.append(shown(str(path)))
        report.skipped(strays, "not an image")
        return scan

    def lost_from(self, index: ImageIndex) -> dict[int, str]:
        """The images that were in this folder, and are no longer there as they were indexed."""
        inside, closed = str(self.folder).rstrip(os.sep) + os.sep, tuple(self.closed)
        found, outdated = set(self.found), set(index.outdated())
        return {
            place: location
            for place, location in enumerate(index.locations_)
            if location and location.startswith(inside) and not location.startswith(closed)
            if place in outdated or location not in found
        }


def shown(location: str) -> str:
    """A path from the current folder if it lies inside, and otherwise from the root."""
    return location.removeprefix(str(Path.cwd()) + os.sep)

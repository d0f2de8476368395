"""The files that GIS programs keep beside a raster: its place, mask, overviews and statistics."""

import os
import re
from pathlib import Path

from .formats import SUFFIXES

#: These follow the raster's whole name, so they belong to it alone.
_OWN = (".aux.xml", ".ovr", ".ovr.aux.xml", ".msk", ".msk.ovr", ".vat.dbf", ".vat.cpg")
#: These replace its extension. Other programs use some too, so their content must match.
_BY_STEM = {
    ".tab": rb'(?is)\s*!table.*type\s+"raster"',
    ".aux": rb"EHFA_HEADER_TAG",
    ".rrd": rb"EHFA_HEADER_TAG",
    ".rpb": rb"(?s).*lineOffset",
    "_rpc.txt": rb"(?s).*LINE_OFF",
}
#: What a `.aux.xml` file can say beyond statistics.
_MEANING = re.compile(
    rb"<(GeoTransform|SRS|GCPList|GeodataXform|NoDataValue|Scale|Offset)\b|\"RPC\""
)


def _stem(path: Path) -> str:
    return str(path).removesuffix(path.suffix)


def _existing(base: str, *suffixes: str) -> list[Path]:
    names = (base + cased for suffix in suffixes for cased in (suffix, suffix.upper()))
    # `access` is several times quicker for the many names that do not exist.
    return [Path(name) for name in names if os.access(name, os.F_OK) and Path(name).is_file()]


def world_files(path: Path) -> list[Path]:
    """For `a.tif` they are `a.tfw`, `a.tifw` and `a.wld`, in the order in which GDAL tries them."""
    suffix = path.suffix.lower()
    own = (f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w") if len(suffix) > 2 else ()
    return _existing(_stem(path), *own, ".wld")


def projection_files(path: Path) -> list[Path]:
    return _existing(_stem(path), ".prj")


def _by_stem(path: Path) -> list[Path]:
    found, stem = world_files(path), _stem(path)
    for suffix, content in _BY_STEM.items():
        for candidate in _existing(stem, suffix):
            with candidate.open("rb") as file:
                found += [candidate] * bool(re.match(content, file.read(4096)))
    return found


def describe(path: Path) -> bool:
    """Whether any sidecar gives the raster a place, a mask or a scale."""
    notes = _existing(str(path), ".aux.xml")
    has_notes = any(_MEANING.search(file.read_bytes()) for file in notes)
    return has_notes or bool(_existing(str(path), ".msk") or _by_stem(path))


def of_old_raster(path: Path) -> set[Path]:
    """The sidecars that would misdescribe a new raster at `path`, and that no other one needs."""
    shared = set(_by_stem(path)) if path.exists() else set()
    if shared:
        for other in _existing(_stem(path), *SUFFIXES):
            if not other.samefile(path):
                shared -= set(_by_stem(other))
    return shared | set(_existing(str(path), *_OWN))

"""Model files: `.npz` archives of plain arrays with a JSON header, and no pickle."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array
from .atomic import atomic_write

_HEADER = "markovmesh"


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    if isinstance(value, dict):
        return {"items": _plain(name, list(value.items()))}
    if value is None or isinstance(value, str | int | float):
        return value
    raise _holds_no_code(name, value)


def _holds_no_code(name: str, value: Any) -> TypeError:
    return TypeError(
        f"cannot save {name}={value!r}: a model file holds no code; use pickle for this model"
    )


def _from_plain(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {tuple(key) if isinstance(key, list) else key: item for key, item in value["items"]}


class Archive(NamedTuple):
    version: int
    kind: str  #: the estimator's public name
    params: dict[str, Any]
    arrays: dict[str, Array]


def write_archive(path: str | os.PathLike[str], archive: Archive) -> None:
    plain = {name: _plain(name, value) for name, value in archive.params.items()}
    for key, values in archive.arrays.items():
        if values.dtype == object:
            raise _holds_no_code(key, values.flat[0])
    header = json.dumps({"format": archive.version, "kind": archive.kind, "params": plain})
    contents: dict[str, Any] = {_HEADER: np.array(header), **archive.arrays}
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **contents)


def is_archive(path: Path) -> bool:
    """Whether the file is a model file, of any version."""
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{_HEADER}.npy" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def read_archive(path: str | os.PathLike[str], newest: int) -> Archive:
    """The contents of a file whose format version is at most `newest`."""
    name = os.fspath(path)
    with Path(path).open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                header = json.loads(archive[_HEADER].item())
                if (version := int(header["format"])) <= newest:
                    params = {key: _from_plain(value) for key, value in header["params"].items()}
                    arrays = {key: archive[key] for key in archive.files if key != _HEADER}
                    kind = header["kind"]
        except Exception as error:
            # Damaged archives raise nearly every kind of error, from zipfile, zlib and NumPy.
            raise ValueError(f"{name} is not a markovmesh model file, or is damaged") from error
    check_version(name, version, newest)
    return Archive(version, kind, params, arrays)


def check_version(name: str, version: int, newest: int) -> None:
    if version > newest:
        raise ValueError(
            f"{name} has format version {version}, but this release reads up to {newest}; "
            "upgrade markovmesh"
        )

"""Model files: `.npz` archives of plain arrays with a JSON header, and no pickle."""

import dataclasses
import importlib
import json
import os
from typing import Any, TypeVar

import numpy as np

from ._types import Array

FORMAT_VERSION = 1
_HEADER = "markovmesh"
#: The classes that a file may name.
_KINDS = ("ImageClassifier", "ImageIndex", "MeshHMM", "TreeHMM", "SemanticSegmenter")

#: What a field of each plain type may hold in a file.
_PLAIN_TYPES: dict[Any, tuple[type, ...]] = {
    bool: (bool,),
    int: (int,),
    float: (float, int),
    str: (str,),
}

Record = TypeVar("Record")


def flatten(prefix: str, record: Any) -> dict[str, Array]:
    """A dataclass's arrays, numbers and strings by name; fields that are None are left out."""
    values = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    arrays: dict[str, Array] = {}
    for name, value in values.items():
        if dataclasses.is_dataclass(value):
            arrays |= flatten(f"{prefix}.{name}", value)
        elif value is not None:
            arrays[f"{prefix}.{name}"] = np.asarray(value)
    return arrays


def restore(kind: type[Record], prefix: str, arrays: dict[str, Array]) -> Record:
    """The inverse of `flatten`, apart from fields that are dataclasses themselves."""
    fields = {}
    for key, value in arrays.items():
        if key.rpartition(".")[0] == prefix:
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                raise ValueError(f"{key} is not finite")
            fields[key.rpartition(".")[2]] = value.item() if value.ndim == 0 else value
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        expected = _PLAIN_TYPES.get(field.type)
        if expected and field.name in fields and not isinstance(fields[field.name], expected):
            raise ValueError(f"{prefix}.{field.name} is not a single {expected[0].__name__}")
    return kind(**fields)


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
    raise TypeError(
        f"cannot save {name}={value!r}: a model file holds no code; use pickle for this model"
    )


def _from_plain(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {tuple(key) if isinstance(key, list) else key: item for key, item in value["items"]}


def save(
    path: str | os.PathLike[str], kind: str, params: dict[str, Any], arrays: dict[str, Array]
) -> None:
    from ._files import atomic_write

    plain = {name: _plain(name, value) for name, value in params.items()}
    header = json.dumps({"format": FORMAT_VERSION, "kind": kind, "params": plain})
    contents: dict[str, Any] = {_HEADER: np.array(header), **arrays}
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **contents)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model or an index that `save` wrote. The file is checked, and runs no code."""
    name = os.fspath(path)
    with open(path, "rb") as file:  # noqa: PTH123 - pathlib would slow down the import
        try:
            with np.load(file, allow_pickle=False) as archive:
                header = json.loads(archive[_HEADER].item())
                version = int(header["format"])
                arrays = {key: archive[key] for key in archive.files if key != _HEADER}
        except Exception as error:
            # Damaged archives raise nearly every kind of error, from zipfile, zlib and NumPy.
            raise ValueError(f"{name} is not a markovmesh model file, or is damaged") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {version}, but this release reads up to "
            f"{FORMAT_VERSION}; upgrade markovmesh"
        )
    try:
        if header["kind"] not in _KINDS:
            raise ValueError(f"unknown kind {header['kind']!r}")
        params = {name: _from_plain(value) for name, value in header["params"].items()}
        model = getattr(importlib.import_module(__package__), header["kind"])(**params)
        model._from_arrays(arrays)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{name} does not hold a valid model: {error}") from error
    return model

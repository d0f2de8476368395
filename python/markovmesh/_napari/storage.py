"""A model's file, and beside it the strokes that it learned from."""

import copy
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import markovmesh

from .._base.types import Array
from .._io.atomic import atomic_write

_SUFFIX = ".strokes.npz"
_VERSION = 1


class Saved(NamedTuple):
    """What was painted on one image. The arrays have the axes of its labels."""

    name: str  #: of the image's layer
    axes: str
    has_siblings: bool  #: whether other layers were its channels
    strokes: Array
    start: Array | None = None
    mask: Array | None = None


def paths_of(path: Path) -> tuple[Path, Path]:
    """The model's file and the strokes', from either or from their common name."""
    name = path.name.removesuffix(_SUFFIX).removesuffix(".npz")
    return path.with_name(f"{name}.npz"), path.with_name(name + _SUFFIX)


def save(path: Path, painted: Sequence[Saved], model: Callable[[], Any]) -> str:
    """The strokes come first, so that they are kept even if `model` fails. Says what was done."""
    model_path, strokes_path = paths_of(path)
    if not any(saved.strokes.any() or saved.start is not None for saved in painted):
        if strokes_path.exists():
            raise ValueError(
                f"{strokes_path.name} holds another model's strokes; choose a new name"
            )
        save_model(path, model())
        return f"Saved {model_path.name}."
    arrays: dict[str, Any] = {"version": _VERSION, "images": len(painted)}
    for number, saved in enumerate(painted):
        arrays |= {f"{number}.{key}": it for key, it in saved._asdict().items() if it is not None}
    with atomic_write(strokes_path) as temporary:
        np.savez_compressed(temporary, **arrays)
    try:
        save_model(path, model())
    except ValueError as error:
        raise ValueError(f"saved only the strokes, in {strokes_path.name}: {error}") from error
    return f"Saved {model_path.name} and {strokes_path.name}."


def save_model(path: Path, model: Any) -> None:
    """Without the layout of the viewer's arrays, which need not be that of any file."""
    copy.copy(model).set_params(axes=None, channel_axis="auto").save(paths_of(path)[0])


def load(path: Path) -> tuple[Any, list[Saved]]:
    """The model or None, and the strokes. One of their files may be missing."""
    model_path, strokes_path = paths_of(path)
    painted = _load_strokes(strokes_path) if strokes_path.exists() else []
    if painted and not model_path.exists():
        return None, painted
    model = markovmesh.load(model_path)
    kinds = (markovmesh.SemanticSegmenter, markovmesh.TreeHMM, markovmesh.MeshHMM)
    if not isinstance(model, kinds):
        raise ValueError(f"{model_path} holds an {type(model).__name__}, which labels no pixels")
    return model, painted


def _load_strokes(path: Path) -> list[Saved]:
    try:
        with np.load(path) as arrays:
            if int(arrays["version"]) <= _VERSION:
                return [_saved(arrays, number) for number in range(int(arrays["images"]))]
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or holds no strokes") from error
    raise ValueError(f"{path} was written by a later markovmesh; upgrade to read it")


def _saved(arrays: Any, number: int) -> Saved:
    name, axes, has_siblings, strokes = (arrays[f"{number}.{key}"] for key in Saved._fields[:4])
    start, mask = (arrays.get(f"{number}.{key}") for key in Saved._fields[4:])
    if any(it is not None and it.dtype.kind not in "iu" for it in (strokes, start, mask)):
        raise TypeError("labels are whole numbers")
    return Saved(str(name), str(axes), bool(has_siblings), strokes, start, mask)

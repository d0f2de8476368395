"""Model files, which `save` writes."""

import importlib
import os
from typing import Any

from .._io.archive import read_archive
from .._models.schema import FORMAT_VERSION, KINDS


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model or an index that `save` wrote. The file is checked, and runs no code."""
    archive = read_archive(path, FORMAT_VERSION)
    try:
        if archive.kind not in KINDS:
            raise ValueError(f"unknown kind {archive.kind!r}")
        # By name, so that only the job that is needed gets imported.
        model = getattr(importlib.import_module("..", __package__), archive.kind)(**archive.params)
        model._from_arrays(archive.arrays)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{os.fspath(path)} does not hold a valid model: {error}") from error
    return model

"""Pickles from release 0.1.0, which name modules that are gone.

Their objects are read as plain records. The records' fields are the keys of format 1.
"""

import json
import os
import pickle
import re
from pathlib import Path
from typing import Any, Self

import numpy as np

from .._base.types import Array
from .._estimators.base import Estimator
from .._models.schema import KINDS, as_array

_OLD_MODULES = re.compile(
    r"markovmesh\._(emissions|encoder|features|fitted|jpeg_features|scaling|signature|texture"
    r"|training|types|rendering|hmm|(mesh|search|tree)\.\w+|semantic\._\w+)"
)
#: Results that may have been pickled beside a model, and where they are today.
_RESULTS = {
    "Decoding": "_base.types",
    "Draw": "_estimators.render",
    "Matches": "_retrieval.index",
    "RegionSizes": "_estimators.mesh",
    "Scores": "_semantic",
}
_FITTED = ("_fitted", "_batches", "_entries", "_home")


def load_pickle(path: str | os.PathLike[str]) -> Any:
    """Read a pickle that holds estimators, from this release or from 0.1.0.

    Like any pickle it can run code, so open only files that you trust.
    """
    with Path(path).open("rb") as file:
        return _Unpickler(file).load()


class _Record:
    """The fields of a dataclass of 0.1.0."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if _OLD_MODULES.fullmatch(module):
            if name == "Entry":
                return _Entry
            if name not in KINDS and name not in _RESULTS:
                return type(name, (_Record,), {})
            module = f"markovmesh.{_RESULTS[name]}" if name in _RESULTS else "markovmesh"
        found = super().find_class(module, name)
        is_estimator = isinstance(found, type) and issubclass(found, Estimator)
        return _migrating(found) if is_estimator else found


class _Entry(tuple[Any, ...]):
    """An index's record of one file, which was a named tuple."""

    def __new__(cls, *values: Any) -> Self:
        return super().__new__(cls, values)


def _migrating(kind: type[Estimator[Any]]) -> type:
    """A subclass that takes the state of 0.1.0, and then becomes `kind` itself."""

    def set_state(self: Any, state: Any) -> None:
        self.__class__ = kind
        if isinstance(state, dict) and "format" not in state:
            params = {name: value for name, value in state.items() if name not in _FITTED}
            arrays = _format_1(state) if "_fitted" in state else None
            state = {"format": 1, "params": params, "arrays": arrays}
        self.__setstate__(state)

    return type(kind.__name__, (kind,), {"__setstate__": set_state})


def _format_1(state: dict[str, Any]) -> dict[str, Array]:
    fitted = state["_fitted"]
    if hasattr(fitted, "encoder"):
        emissions, encoder = fitted.parameters.emissions, fitted.encoder
        return _flat(
            {name: getattr(encoder, name) for name in ("signature", "features", "scaling")}
            | {name: getattr(fitted, name) for name in ("colours", "history", "converged", "seed")}
            | {_name(emissions).lower(): emissions, "transitions": fitted.parameters.transitions}
        )
    if hasattr(fitted, "labeller"):
        fields = vars(fitted.labeller) | vars(fitted.labeller.describer)
        del fields["describer"]
        renamed = {
            "emissions": "gaussians",
            "scaling": "scaling" if _name(fields["scaling"]) == "Scaling" else "rgb",
            "classifier": "network" if _name(fields.get("classifier")) == "Network" else "sklearn",
        }
        arrays = _flat({renamed.get(name, name): value for name, value in fields.items()})
        arrays = {key.replace("context.guesser", "guesser"): one for key, one in arrays.items()}
        return arrays | _flat({"classes": fitted.classes})
    if hasattr(fitted, "views"):
        fields = vars(fitted) | vars(fitted.views.shared) | {"parts": fitted.views.parts}
        return _flat({name: value for name, value in fields.items() if name != "views"})
    return _flat(
        vars(fitted)
        | {"codes": np.concatenate(state["_batches"]), "home": state.get("_home", "")}
        | {"entries": np.frombuffer(json.dumps(state["_entries"]).encode(), np.uint8)}
    )


def _name(record: object) -> str:
    return type(record).__name__


def _flat(fields: dict[str, Any], prefix: str = "") -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, value in fields.items():
        if isinstance(value, _Record):
            arrays |= _flat(vars(value), f"{prefix}{name}.")
        elif value is not None:
            arrays[prefix + name] = as_array(value)
    return arrays

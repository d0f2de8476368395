"""The little of scikit-learn's estimator protocol that its tools need, without importing it."""

import copy
import inspect
import os
from typing import Any, ClassVar, Generic, Self, TypeVar

from .._base.types import Array
from .._io.archive import Archive, check_version, write_archive
from .._models.schema import FORMAT_VERSION, KINDS

F = TypeVar("F")


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`."""


class Estimator(Generic[F]):
    """Parameters are the constructor's arguments; what `fit` learns ends in an underscore."""

    #: All that `fit` learned. Fitted attributes are read from it.
    _fitted: F
    #: The attributes that `_to_arrays` stands for.
    _FITTED: ClassVar[tuple[str, ...]] = ("_fitted",)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A pickle names the class by its module, and only the public one never moves.
        if cls.__name__ in KINDS and cls.__module__.startswith("markovmesh._"):
            cls.__module__ = "markovmesh"

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: p.default for name, p in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, and with `deep` those of estimators among them."""
        params = {name: getattr(self, name) for name in self._defaults()}
        for name, value in list(params.items()):
            if deep and hasattr(value, "get_params") and not isinstance(value, type):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change the constructor's arguments; those that training uses act at the next `fit`."""
        for key, value in sorted(params.items()):
            name, _, inner = key.partition("__")
            if name not in self._defaults():
                known = ", ".join(self._defaults())
                raise ValueError(f"{type(self).__name__} has no parameter {name!r}; it has {known}")
            if inner:
                getattr(self, name).set_params(**{inner: value})
            else:
                setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        changed = (
            f"{name}={getattr(self, name)!r}"
            for name, default in self._defaults().items()
            if repr(getattr(self, name)) != repr(default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        inputs = InputTags(three_d_array=True, allow_nan=True)
        return Tags(estimator_type=None, target_tags=TargetTags(required=False), input_tags=inputs)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    @property
    def _model(self) -> F:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self._fitted

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to an `.npz` file, which `markovmesh.load` reads."""
        params, arrays = self.get_params(deep=False), self._to_arrays()
        write_archive(path, Archive(FORMAT_VERSION, type(self).__name__, params, arrays))

    def __getstate__(self) -> dict[str, Any]:
        """What a model file holds, and the user's own objects."""
        params = {name: value for name, value in vars(self).items() if name not in self._FITTED}
        arrays = self._to_arrays() if self.__sklearn_is_fitted__() else None
        return {"format": FORMAT_VERSION, "params": params, "arrays": arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(f"this pickled {type(self).__name__}", state["format"], FORMAT_VERSION)
        vars(self).update(self._defaults() | state["params"])
        if state["arrays"] is not None:
            self._from_arrays(state["arrays"])

    # Copies need neither the schema nor its checks.
    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = twin = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def _to_arrays(self) -> dict[str, Array]:
        """Everything that `fit` learned."""
        raise NotImplementedError

    def _from_arrays(self, arrays: dict[str, Array]) -> None:
        """Restore what `_to_arrays` gave. Raise an error if the arrays are no valid model."""
        raise NotImplementedError

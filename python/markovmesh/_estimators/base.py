"""The little of scikit-learn's estimator protocol that its tools need, without importing it."""

import inspect
import os
from typing import Any, Generic, Self, TypeVar

from .._base.types import Array
from .._io.archive import Archive, write_archive
from .._models.schema import FORMAT_VERSION

F = TypeVar("F")


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`."""


class Estimator(Generic[F]):
    """Parameters are the constructor's arguments; what `fit` learns ends in an underscore."""

    #: All that `fit` learned. Fitted attributes are read from it.
    _fitted: F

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

    def _to_arrays(self) -> dict[str, Array]:
        """Everything that `fit` learned."""
        raise NotImplementedError

    def _from_arrays(self, arrays: dict[str, Array]) -> None:
        """Restore what `_to_arrays` gave. Raise an error if the arrays are no valid model."""
        raise NotImplementedError

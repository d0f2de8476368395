"""Checks of the plain arguments that users pass."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from .types import Array, Floats

#: How far off a probability is that was printed with three decimals.
_ROUNDING = 5e-4


def whole_number(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} is {value!r}, but must be a whole number from {low} to {high}")
    return int(value)


def number(name: str, value: object, low: float, high: float) -> float:
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise ValueError(f"{name} is {value!r}, but must be a number from {low:g} to {high:g}")
    return float(value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}; choose from {', '.join(map(repr, choices))}")
    return value


def seed(random_state: Any) -> int:
    """A seed from a whole number, a NumPy generator, or None for a fresh one."""
    if isinstance(random_state, Integral):
        return whole_number("random_state", random_state, 0, 2**63 - 1)
    return int(np.random.default_rng(random_state).integers(2**63))


def distributions(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    """An array of `shape` whose last axis holds probabilities."""
    table = np.array(value, dtype=np.float64)
    if table.shape != shape:
        raise ValueError(f"{name} has shape {table.shape}, but {shape} is needed")
    if not (table >= 0).all():
        raise ValueError(f"{name} holds negative values or NaN; it must hold probabilities")
    sums = table.sum(axis=-1)
    if (wrong := np.abs(sums - 1) > min(_ROUNDING * table.shape[-1], 0.005)).any():
        at = np.unravel_index(np.argmax(wrong), sums.shape)
        place = ", ".join([*map(str, at), ":"])
        raise ValueError(f"{name}[{place}] sums to {sums[at]:.6g}, not 1; divide it by its sum")
    # Tables that are exact but for the last bits stay as they are.
    return table if np.abs(sums - 1).max() < 1e-5 else table / sums[..., None]


def single_precision(name: str, values: Array) -> None:
    if not np.abs(values).max() < np.finfo(np.float32).max:
        raise ValueError(f"{name} is past the range of single precision")

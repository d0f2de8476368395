"""The training loop that the mesh and the tree share."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from . import _progress
from ._emissions import Emissions
from ._types import Array, Floats

#: All later iterations together seldom gain more than this many times the last.
_HOPE = 4


class ConvergenceWarning(UserWarning):
    """Training reached `max_iter` while the model was still improving."""


class Transitions(Protocol):
    """What the loop needs to know of a spatial model."""

    @property
    def shares(self) -> Floats:
        """Each state's share of the sites."""

    @property
    def frequencies(self) -> Floats:
        """How often each transition happens."""

    def select(self, states: Array) -> Self:
        """The same model with its states in another order."""


T = TypeVar("T", bound=Transitions)


@dataclass(frozen=True)
class Parameters(Generic[T]):
    emissions: Emissions
    transitions: T

    def is_within(self, tol: float, old: "Parameters[T]") -> bool:
        """In working units for the emissions, and in shares of the sites for the transitions."""
        parts = map(
            attrgetter, ("emissions.means", "emissions.deviations", "transitions.frequencies")
        )
        return all(np.abs(part(self) - part(old)).max() <= tol for part in parts)


P = TypeVar("P")


@dataclass(frozen=True)
class Outcome(Generic[P]):
    parameters: P
    history: list[float]  #: the score per site before each update
    converged: bool


def train(
    start: Parameters[T],
    step: Callable[[Parameters[T], int], tuple[Parameters[T], float]],
    *,
    max_iter: int,
    tol: float,
    min_gain: float | None = None,
    patience: int = 3,
    bar: float = -np.inf,
) -> Outcome[Parameters[T]]:
    """Repeat `step`, which infers, counts and re-estimates, and returns the old model's score.

    It stops when no parameter changes by more than `tol` (DeMenthon et al., 2000, section 8), or
    when the score per site has stopped rising by `min_gain` per iteration, over the last
    `patience`, or is rising too slowly ever to reach `bar`.
    """
    parameters, history = start, []
    for iteration in range(max_iter):
        old, (parameters, score) = parameters, step(parameters, iteration)
        history.append(score)
        _progress.report("training", iteration + 1, max_iter)
        gain = (score - history[-1 - patience]) / patience if iteration >= patience else np.inf
        has_stalled = (min_gain is not None and gain < min_gain) or score + _HOPE * gain < bar
        if has_stalled or parameters.is_within(tol, old):
            _progress.report("training", max_iter, max_iter)
            return Outcome(parameters, history, True)
    return Outcome(parameters, history, False)


def normalised(counts: Floats) -> Floats:
    """Counts as probabilities along the last axis."""
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True))


@np.errstate(divide="ignore")
def logs(probabilities: Floats) -> Floats:
    return np.log(probabilities)

"""The loop that every training runs, and Viterbi training on top of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from .._base import progress
from .._base.types import Floats
from .._models.parameters import Parameters, PriorT

#: A richer model must gain this many nats per site: less is within what sampling can give.
MIN_GAIN = 0.02
#: All later iterations together seldom gain more than this many times the last.
_EXTRAPOLATION = 4


class ConvergenceWarning(UserWarning):
    """Training reached `max_iter` while the model was still improving."""


class Iterate(Protocol):
    def is_within(self, tol: float, old: Self) -> bool:
        """Whether nothing has changed by more than `tol` since `old`."""


P = TypeVar("P", bound=Iterate)


@dataclass(frozen=True)
class FitResult(Generic[P]):
    parameters: P
    history: list[float]  #: the score per site before each update
    converged: bool


def iterate(
    start: P,
    step: Callable[[P, int], tuple[P, float]],
    *,
    max_iter: int,
    tol: float,
    min_gain: float | None = None,
    patience: int = 3,
    threshold: float = -np.inf,
) -> FitResult[P]:
    """Repeat `step`, which infers, counts and re-estimates, and returns the old model's score.

    It stops when no parameter changes by more than `tol` (DeMenthon et al., 2000, section 8), or
    when the score per site has stopped rising by `min_gain` per iteration, over the last
    `patience`, or is rising too slowly ever to reach `threshold`.
    """
    parameters, history = start, []
    for iteration in range(max_iter):
        old, (parameters, score) = parameters, step(parameters, iteration)
        history.append(score)
        progress.report("training", iteration + 1, max_iter)
        gain = (score - history[-1 - patience]) / patience if iteration >= patience else np.inf
        has_stalled = (
            min_gain is not None and gain < min_gain
        ) or score + _EXTRAPOLATION * gain < threshold
        if has_stalled or parameters.is_within(tol, old):
            progress.report("training", max_iter, max_iter)
            return FitResult(parameters, history, True)
    return FitResult(parameters, history, False)


@dataclass(frozen=True)
class Alignment(Generic[PriorT]):
    """What the best labels of the training images give."""

    moments: Floats
    prior: PriorT  #: counted from the labels
    score: float  #: their log-probability per site


def train_viterbi(
    start: Parameters[PriorT],
    decode: Callable[[Parameters[PriorT], int], Alignment[PriorT]],
    floor: Floats,
    **stopping: Any,
) -> FitResult[Parameters[PriorT]]:
    """Segmental k-means: decode, count, estimate, and again. `stopping` is as for `iterate`."""

    def step(old: Parameters[PriorT], iteration: int) -> tuple[Parameters[PriorT], float]:
        found = decode(old, iteration)
        return Parameters(old.emissions.updated(found.moments, floor), found.prior), found.score

    return iterate(start, step, **stopping)

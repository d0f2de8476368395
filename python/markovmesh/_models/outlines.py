"""The sampler of the semi-Markov mesh, which learns how the outlines of regions move."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .. import _native
from .._base.types import Array, Floats, Labels, Shape


@dataclass(frozen=True)
class Outlines:
    """The core documents the arrays, which number the states as training did."""

    factors: Floats
    births: Floats
    means: Floats
    limits: Floats
    shares: Floats
    names: Labels  #: the model's number for each of those states

    @classmethod
    def fit(cls, labels: list[Labels], states: int) -> Self:
        return cls(*_native.fit_outlines(labels, states), np.arange(states, dtype=np.int16))

    def select(self, states: Array) -> Self:
        return replace(self, names=np.argsort(states).astype(np.int16)[self.names])

    def sample(self, shape: Shape, seed: int) -> Labels:
        arrays = self.factors, self.births, self.means, self.limits, self.shares
        return self.names[_native.sample_outlines(arrays, shape[1:], seed)]

    def checked(self, states: int) -> Self:
        is_named = self.names.dtype == np.int16 and sorted(self.names) == list(range(states))
        if not is_named or len(self.shares) != states:
            raise ValueError("its outlines do not match its states")
        self.sample((1, 1, 1), 0)
        return self

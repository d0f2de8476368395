"""An HMM's parameters: its emissions and its spatial prior."""

from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from .._base.types import Array, Floats
from .emissions import Emissions


class Prior(Protocol):
    """What the loop needs to know of a spatial model."""

    @property
    def shares(self) -> Floats:
        """Each state's share of the sites."""

    @property
    def frequencies(self) -> Floats:
        """How often each transition happens."""

    def select(self, states: Array) -> Self:
        """The same model with its states in another order."""


PriorT = TypeVar("PriorT", bound=Prior)


@dataclass(frozen=True)
class Parameters(Generic[PriorT]):
    emissions: Emissions
    prior: PriorT

    def is_within(self, tol: float, old: Self) -> bool:
        """In working units for the emissions, and in shares of the sites for the prior."""
        change = np.abs(self.prior.frequencies - old.prior.frequencies).max()
        return bool(change <= tol) and self.emissions.native.is_within(tol, old.emissions.native)

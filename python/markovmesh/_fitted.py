"""Everything that a mesh or a tree HMM has learned, or was given."""

from dataclasses import dataclass, replace
from typing import Generic, Self

import numpy as np
from numpy.typing import ArrayLike

from . import _checks, _storage
from ._emissions import Emissions, Gaussians, Histograms
from ._encoder import Encoder
from ._features import Features
from ._scaling import Scaling
from ._signature import Signature
from ._training import Parameters, T
from ._types import Array, Floats


@dataclass(frozen=True)
class Fitted(Generic[T]):
    encoder: Encoder
    parameters: Parameters[T]
    colours: Floats  #: (states, channels): each state's mean pixel
    history: Floats
    converged: bool
    seed: int

    @classmethod
    def given(
        cls, means: ArrayLike, covariances: ArrayLike, transitions: T, ndim: int, seed: int
    ) -> Self:
        """The model with these Gaussian emissions of the pixels, in the user's units."""
        centres = np.array(means, dtype=np.float64)
        has_channel_axis = centres.ndim == 2
        centres = centres.reshape(len(centres), -1)
        states, channels = centres.shape
        matrices = np.array(covariances, dtype=np.float64)
        if matrices.shape == (states, channels, channels):
            variances = np.diagonal(matrices, 0, 1, 2)
        elif matrices.shape in ((), (states,), (states, channels)):
            variances = np.broadcast_to(
                matrices.reshape(matrices.shape + (1,) * (2 - matrices.ndim)), centres.shape
            )
            matrices = variances[..., None]
        else:
            raise ValueError(
                f"covariances has shape {matrices.shape}; give one variance, or "
                f"{(states,)}, {(states, channels)} or {(states, channels, channels)}"
            )
        if not (
            np.isfinite(centres).all() and np.isfinite(matrices).all() and (variances > 0).all()
        ):
            raise ValueError("means must be finite, and covariances finite and positive")
        centre, spread = centres.mean(axis=0), np.sqrt(centres.var(axis=0) + variances.mean(axis=0))
        is_full = matrices.shape[-1] > 1
        matrices = matrices / spread[:, None] / (spread if is_full else spread[:, None])
        emissions = Gaussians(
            np.ones((states, 1)), ((centres - centre) / spread)[:, None], matrices[:, None]
        )
        signature = Signature(ndim, channels, has_channel_axis, "float64", 0.0)
        encoder = Encoder(signature, Features(), Scaling.around(centre, spread))
        return cls(encoder, Parameters(emissions, transitions), centres, np.empty(0), True, seed)

    def to_arrays(self) -> dict[str, Array]:
        emissions = self.parameters.emissions
        return {
            **self.encoder.to_arrays(),
            **_storage.flatten(type(emissions).__name__.lower(), emissions),
            **_storage.flatten("transitions", self.parameters.transitions),
            "colours": self.colours,
            "history": self.history,
            "converged": np.array(self.converged),
            "seed": np.array(self.seed),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], transitions: T) -> Self:
        emissions: Emissions = (
            _storage.restore(Histograms, "histograms", arrays)
            if "histograms.shares" in arrays
            else _storage.restore(Gaussians, "gaussians", arrays)
        )
        if isinstance(emissions, Gaussians):
            emissions.check()
        return cls(
            Encoder.from_arrays(arrays),
            Parameters(emissions, transitions),
            arrays["colours"],
            arrays["history"],
            bool(arrays["converged"]),
            _checks.seed(int(arrays["seed"])),
        )


def dark_to_bright(
    parameters: Parameters[T], colours: Floats, sites: int
) -> tuple[Parameters[T], Floats]:
    """Number the states by brightness. Unused ones come last, as copies of the brightest."""
    is_unused = parameters.transitions.shares * sites < 0.5
    is_unused[np.argmax(parameters.transitions.shares)] = False
    order = np.lexsort((colours.sum(axis=1), is_unused))
    looks = np.where(is_unused[order], order[np.count_nonzero(~is_unused) - 1], order)
    ordered = replace(
        parameters,
        emissions=parameters.emissions.select(looks),
        transitions=parameters.transitions.select(order),
    )
    return ordered, colours[looks]

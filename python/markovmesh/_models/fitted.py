"""Everything that a mesh or a tree HMM has learned, or was given."""

from dataclasses import dataclass
from typing import Generic, Self

import numpy as np
from numpy.typing import ArrayLike

from .._base.types import Floats
from .._features.base import Features
from .._features.preprocessor import Preprocessor
from .._features.scaling import Scaling
from .._input.spec import InputSpec
from .background import RoughBackground
from .emissions import Gaussians
from .parameters import Parameters, PriorT


@dataclass(frozen=True)
class Fitted(Generic[PriorT]):
    preprocessor: Preprocessor
    parameters: Parameters[PriorT]
    colours: Floats  #: (states, channels): each state's mean pixel
    history: Floats
    converged: bool
    seed: int
    background: RoughBackground | None = None

    @classmethod
    def given(
        cls, means: ArrayLike, covariances: ArrayLike, prior: PriorT, ndim: int, seed: int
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
        if matrices.shape[1:] == (channels, channels) and not np.allclose(
            matrices, matrices.swapaxes(1, 2)
        ):
            raise ValueError("a matrix in covariances is not symmetric")
        centre, spread = centres.mean(axis=0), np.sqrt(centres.var(axis=0) + variances.mean(axis=0))
        is_full = matrices.shape[-1] > 1
        matrices = matrices / spread[:, None] / (spread if is_full else spread[:, None])
        emissions = Gaussians(
            np.ones((states, 1)), ((centres - centre) / spread)[:, None], matrices[:, None]
        )
        spec = InputSpec(ndim, channels, has_channel_axis, "float64", 0.0)
        preprocessor = Preprocessor(spec, Features(), Scaling.around(centre, spread))
        return cls(preprocessor, Parameters(emissions, prior), centres, np.empty(0), True, seed)

"""The Markov mesh estimator (DeMenthon, Vuilleumier and Doermann, 2000)."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._base import checks
from .._base.types import Array, Floats, Shape
from .._features.base import FeaturesLike
from .._input.options import ChannelAxis
from .._input.source import ImageSource
from .._io import Channels
from .._models.emissions import FAMILIES
from .._models.fitted import Fitted
from .._models.mesh_prior import MeshPrior
from .._models.serialisation import mesh_from_arrays
from .._training.mesh_fit import fit_mesh
from .._training.options import MeshOptions
from .decoding import checked_model
from .hmm import HMM
from .labelling import mesh_labels
from .render import Draw


class RegionSizes(NamedTuple):
    """The mean and the standard deviation of a size, for each state."""

    mean: Floats
    std: Floats


class MeshHMM(HMM[MeshPrior]):
    """A hidden Markov mesh: each site's state depends on the states to its left and above it.

    It is trained by segmental k-means. `MeshHMM.published()` runs the paper exactly.

    Parameters
    ----------
    n_states
        The number of states, from 1 to 128.
    emissions
        "diagonal" or "full" Gaussians, a "mixture" of diagonal ones, or a "histogram" per channel.
    features
        "pixels", "yuv", "lab", "luv", "dct", "texture", "jpeg", or a function from an image to an
        array with a number or a vector for each pixel or block.
    texture_scale
        For "texture": the size of the grain in pixels, from 1 to 128, or "auto" to measure it.
    region_sizes
        Also learn how high and wide each state's regions are: the semi-Markov mesh. With True, a
        region of an unforeseen size is merely unlikely; "published" all but forbids it.
    n_components
        Gaussians per state in a mixture.
    init
        "kmeans" starts from k-means with spare states, which are then merged; "random" is the
        paper's start.
    max_sites
        About how many sites of an image training looks at, or None for all of them. "auto" is
        up to 65,536, and fewer for a small image or one with many channels. With `region_sizes`
        it looks at eight times as many.
    refine
        Decode each row and column again after the mesh decoder, and let `predict` work in tiles.
    max_iter, tol
        Training stops when no parameter changes by more than `tol`, in standard deviations of the
        data. From the k-means start it also stops when the score gains less than `tol` nats per
        site and iteration, and `tol` widens up to 16 times for a small image.
    channel_axis
        Where an array's channels are.
    axes
        A letter from TCZYX for each axis, in place of `channel_axis`. Time points share the model,
        and results keep the axes.
    channel
        The channels to use, by name or by number from 0: one, or a list. None is all of them.
    n_jobs
        Threads to use; None means every core. It never changes a result.
    random_state
        The seed.
    """

    def __init__(
        self,
        n_states: int = 10,
        *,
        emissions: str = "diagonal",
        features: FeaturesLike = "pixels",
        texture_scale: int | Literal["auto"] = "auto",
        region_sizes: bool | Literal["published"] = False,
        n_components: int = 3,
        init: str = "kmeans",
        max_sites: int | Literal["auto"] | None = "auto",
        refine: bool = True,
        max_iter: int = 100,
        tol: float = 2e-3,
        channel_axis: ChannelAxis = "auto",
        axes: str | None = None,
        channel: Channels = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_states = n_states
        self.emissions = emissions
        self.features = features
        self.texture_scale = texture_scale
        self.region_sizes = region_sizes
        self.n_components = n_components
        self.init = init
        self.max_sites = max_sites
        self.refine = refine
        self.max_iter = max_iter
        self.tol = tol
        self.channel_axis = channel_axis
        self.axes = axes
        self.channel = channel
        self.n_jobs = n_jobs
        self.random_state = random_state

    @classmethod
    def published(cls, n_states: int = 10, **params: Any) -> Self:
        """The paper's procedure: a random start, every pixel, and no refinement."""
        if params.get("region_sizes"):
            params["region_sizes"] = "published"
        return cls(n_states, **{"init": "random", "max_sites": None, "refine": False, **params})

    @classmethod
    def from_parameters(
        cls,
        means: ArrayLike,
        covariances: ArrayLike,
        prior: ArrayLike,
        *,
        start: ArrayLike | None = None,
        first_row: ArrayLike | None = None,
        first_col: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """A model that is ready to use, with Gaussian emissions of the pixels.

        `means` is (states,) for grey images or (states, channels). `covariances` is one variance,
        one per state, one per state and channel, or a matrix per state. `transitions` is
        [left, up, state], and `first_row` and `first_col` are [previous, state].
        """
        borders = (
            None if table is None else np.asarray(table) for table in (start, first_row, first_col)
        )
        tables = MeshPrior.given(np.atleast_1d(prior), *borders)
        return cls(len(tables.start), **params)._adopt(means, covariances, tables, 2)

    @property
    def transitions_(self) -> Floats:
        """[left, up, state]: the probability of a state, given its two neighbours."""
        return self._model.parameters.prior.table.copy()

    @property
    def start_(self) -> Floats:
        """[state]: the probabilities at the first site."""
        return self._model.parameters.prior.start.copy()

    @property
    def first_row_(self) -> Floats:
        """[left, state]: the transitions along the first row."""
        return self._model.parameters.prior.first_row.copy()

    @property
    def first_col_(self) -> Floats:
        """[up, state]: the transitions down the first column."""
        return self._model.parameters.prior.first_col.copy()

    @property
    def region_heights_(self) -> RegionSizes:
        """Each state's `.mean` and `.std`, in sites, from a region's top to its lower edges."""
        return self._sizes(0)

    @property
    def region_widths_(self) -> RegionSizes:
        """Each state's `.mean` and `.std`, in sites, from a region's left to its right edges."""
        return self._sizes(1)

    def _sizes(self, axis: int) -> RegionSizes:
        tables = self._model.parameters.prior
        if tables.size_means is None or tables.size_variances is None:
            raise AttributeError("this model has no region sizes; fit it with region_sizes=True")
        return RegionSizes(tables.size_means[:, axis].copy(), tables.size_variances[:, axis] ** 0.5)

    def sample(
        self,
        shape: Shape,
        *,
        random_state: Any = 0,
        mean_colours: bool = False,
        published: bool | None = None,
    ) -> Draw:
        """Draw `.labels` of any `shape`, and an `.image` from their emissions.

        With `mean_colours`, or features other than the pixels, each state has its mean colour.

        A model with region sizes draws regions that look like those it was fitted to. With
        `published` it draws from the transitions that `decode` uses instead, as the paper does;
        that is the default if `region_sizes` is "published".
        """
        prior = self._model.parameters.prior
        if published is None:
            published = self.region_sizes == "published"
        sampler = prior if published or prior.outlines is None else prior.outlines
        return self._draw(sampler.sample, shape, random_state, mean_colours)

    def _options(self) -> MeshOptions:
        if self.region_sizes not in (False, True, "published"):
            raise ValueError(
                f"region_sizes is {self.region_sizes!r}; choose False, True or 'published'"
            )
        return MeshOptions(
            states=checks.whole_number("n_states", self.n_states, 1, _native.MAX_STATES),
            region_sizes=self.region_sizes,
            random_start=checks.choice("init", self.init, ["kmeans", "random"]) == "random",
            refine=self.refine,
            **self._fit_options(FAMILIES),
        )

    def _fitter(self) -> Callable[[ImageSource], Fitted[MeshPrior]]:
        return partial(fit_mesh, options=self._options())

    def _labeller(self) -> Callable[[ImageSource], list[Array]]:
        return partial(mesh_labels, self._model, self.refine)

    def _from_arrays(self, arrays: dict[str, Array]) -> None:
        self._fitted = checked_model(mesh_from_arrays(arrays))

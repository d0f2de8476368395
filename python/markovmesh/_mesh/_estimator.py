"""The Markov mesh estimator (DeMenthon, Vuilleumier and Doermann, 2000)."""

import math
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks, _native
from .._encoder import Budget, Encoder, Sample
from .._features import FeaturesLike
from .._hmm import HMM
from .._image import ChannelAxis, Image, Images
from .._rendering import Draw
from .._slabs import Slab
from .._texture import TextureFeatures
from .._training import Outcome
from .._types import Array, Floats, Labels, Shape, Sites
from ._first_guess import MeshParameters
from ._recipe import FULL_SAMPLE, Recipe, is_tiled, label, train_mesh
from ._transitions import MeshTransitions

#: Many small patches represent an image better than a few large ones.
_PATCH_SITES = 256
#: Patches cut regions short, so sizes are measured on a few that each hold `max_sites`.
_WIDE_PATCHES = 8


class RegionSizes(NamedTuple):
    """The mean and the standard deviation of a size, for each state."""

    mean: Floats
    std: Floats


class MeshHMM(HMM[MeshTransitions]):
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
        transitions: ArrayLike,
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
        tables = MeshTransitions.given(np.atleast_1d(transitions), *borders)
        return cls(len(tables.start), **params)._adopt(means, covariances, tables, 2)

    @property
    def transitions_(self) -> Floats:
        """[left, up, state]: the probability of a state, given its two neighbours."""
        return self._model.parameters.transitions.table.copy()

    @property
    def start_(self) -> Floats:
        """[state]: the probabilities at the first site."""
        return self._model.parameters.transitions.start.copy()

    @property
    def first_row_(self) -> Floats:
        """[left, state]: the transitions along the first row."""
        return self._model.parameters.transitions.first_row.copy()

    @property
    def first_col_(self) -> Floats:
        """[up, state]: the transitions down the first column."""
        return self._model.parameters.transitions.first_col.copy()

    @property
    def region_heights_(self) -> RegionSizes:
        """Each state's `.mean` and `.std`, in sites, from a region's top to its lower edges."""
        return self._sizes(0)

    @property
    def region_widths_(self) -> RegionSizes:
        """Each state's `.mean` and `.std`, in sites, from a region's left to its right edges."""
        return self._sizes(1)

    def _sizes(self, axis: int) -> RegionSizes:
        tables = self._model.parameters.transitions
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
        outlines = self._model.parameters.transitions.outlines
        if published is None:
            published = self.region_sizes == "published"
        states = self._sample_states if published or outlines is None else outlines.sample
        return self._draw(states, shape, random_state, mean_colours)

    def _check_params(self) -> None:
        _checks.whole_number("n_states", self.n_states, 1, _native.MAX_STATES)
        _checks.choice("init", self.init, ["kmeans", "random"])
        if self.region_sizes not in (False, True, "published"):
            raise ValueError(
                f"region_sizes is {self.region_sizes!r}; choose False, True or 'published'"
            )
        super()._check_params()

    def _check_image(self, image: Image) -> Image:
        if len(image.user_shape) != 2:
            raise ValueError(
                f"{image.name} is a volume, but a mesh is flat; use TreeHMM, or set channel_axis"
            )
        return image

    def _budget(self, image: Image) -> Budget:
        if self.region_sizes:
            sites = self._max_sites(image, FULL_SAMPLE)
            return Budget(sites and sites * _WIDE_PATCHES, sites)
        usual = min(FULL_SAMPLE, 128 * math.isqrt(math.prod(image.shape)))
        return Budget(self._max_sites(image, usual), _PATCH_SITES)

    def _train(
        self, encoder: Encoder, sample: Sample, seed: int
    ) -> tuple[Encoder, Outcome[MeshParameters]]:
        recipe = Recipe(
            states=int(self.n_states),
            family=self.emissions,
            components=self.n_components,
            region_sizes=self.region_sizes,
            random_start=self.init == "random",
            refine=self.refine,
            max_iter=self.max_iter,
            tol=self.tol,
            seed=seed,
        )
        return train_mesh(recipe, encoder, sample)

    def _label_patches(
        self, encoder: Encoder, parameters: MeshParameters, sample: Sample
    ) -> list[Labels]:
        return label(parameters, sample.sites, self.refine)

    def _predict(self, images: Images) -> list[Array]:
        parameters = self._model.parameters

        def compute(slabs: list[Slab], sites: list[Sites]) -> list[Array]:
            if isinstance(features := self._model.encoder.features, TextureFeatures):
                # A pixel's label depends on the blocks around its own, so those are decoded too.
                found = zip(slabs, label(parameters, sites, self.refine), strict=True)
                return [features.snap(slab, labels, self.n_states_) for slab, labels in found]
            return label(parameters, sites, self.refine, [slab.window for slab in slabs])

        # Without tiles, a slab's whole trellis is in memory.
        trellis = 0 if is_tiled(parameters, self.refine) else self.n_states_
        return self._map(images, compute, missing=-1, values_per_site=trellis)

    def _decode(self, image: Image, sites: Sites, *, ambiguity: bool) -> tuple[Labels, float, Any]:
        parameters = self._model.parameters
        mesh, emissions = parameters.transitions.native, parameters.emissions.native
        return mesh.decode(emissions, [sites], refine=self.refine, ambiguity=ambiguity)[0]

    def _sample_states(self, shape: Shape, seed: int) -> Labels:
        return self._model.parameters.transitions.native.sample(shape[1:], seed)

    def _restore_transitions(self, arrays: dict[str, Array]) -> MeshTransitions:
        return MeshTransitions.restored("transitions", arrays)

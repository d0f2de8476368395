"""The dependency-tree estimator (Jiten and Merialdo)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._base import checks
from .._base.boxes import within
from .._base.types import Array, Floats, Shape, Sites
from .._features.base import FeaturesLike
from .._input.image import ImageLike
from .._input.options import ChannelAxis
from .._input.source import ImageSource
from .._io import Channels
from .._models.bias_field import evaluate_field
from .._models.emissions import FAMILIES
from .._models.fitted import Fitted
from .._models.serialisation import tree_from_arrays
from .._models.tree_prior import MeanFieldCrf, TreePrior, margin_for
from .._tiling.chunks import Chunk
from .._training.options import TreeOptions
from .._training.tree_fit import fit_tree
from .correction import correct_images
from .decoding import checked_model
from .hmm import HMM
from .labelling import Readout, background_in, map_images, tree_results
from .render import Draw

_MAX_TREES = 4096
#: The features on which light acts as the shading model assumes.
_SHADED_FEATURES = ("pixels", "yuv", "lab", "luv")


class TreeHMM(HMM[TreePrior]):
    """A dependency-tree HMM, for images and volumes: each site depends on one random neighbour.

    Inference on one tree is exact. `predict` averages the posteriors of several trees, and a
    mean-field CRF then weighs the states all around each site.

    Parameters
    ----------
    n_states
        The number of states, from 1 to 128, or "auto" to choose it.
    emissions
        "auto" takes the likeliest Gaussians if they leave only noise, and otherwise mixtures
        whose boundaries follow the image's edges. "diagonal", "full", "mixture" and "histogram"
        are always fitted by likelihood.
    features
        "pixels", "yuv", "lab", "luv", "dct", "texture", or a function from an image to an array
        with a number or a vector for each pixel or block.
    texture_scale
        For "texture": the size of the grain in pixels, from 1 to 128, or "auto" to measure it.
    training
        "em" uses posteriors. "viterbi" is the paper's: the best labels on a fresh tree each time,
        with no shading, emission weight or CRF.
    n_trees
        How many trees `predict` averages. "auto" is 2 for a model that follows the image's edges,
        whose trees hardly differ, and otherwise 8.
    shading
        Whether to model uneven light or a rough background; "auto" does where the data support it.
    smoothness
        Above 1 gives coarser regions than the data suggest, and below 1 finer ones.
    n_components
        Gaussians per state in a mixture.
    max_sites
        About how many sites of an image training looks at, or None for all of them. "auto" is
        36,864, and fewer for an image with many channels.
    max_iter, tol
        Training stops when no parameter changes by more than `tol`, in standard deviations of the
        data, or when the likelihood has stopped rising.
    channel_axis
        Where an array's channels are; None makes three axes a volume.
    axes
        A letter from TCZYX for each axis, in place of `channel_axis`. Time points share the model,
        and results keep the axes.
    channel
        The channels to use, by name or by number from 0: one, or a list. None is all of them.
    n_jobs
        Threads to use; None means every core. It never changes a result.
    random_state
        The seed of the trees. Only Viterbi training depends on it.
    """

    def __init__(
        self,
        n_states: int | Literal["auto"] = 10,
        *,
        emissions: str = "auto",
        features: FeaturesLike = "pixels",
        texture_scale: int | Literal["auto"] = "auto",
        training: str = "em",
        n_trees: int | Literal["auto"] = "auto",
        shading: bool | Literal["auto"] = "auto",
        smoothness: float = 1.0,
        n_components: int = 3,
        max_sites: int | Literal["auto"] | None = "auto",
        max_iter: int = 200,
        tol: float = 3e-3,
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
        self.training = training
        self.n_trees = n_trees
        self.shading = shading
        self.smoothness = smoothness
        self.n_components = n_components
        self.max_sites = max_sites
        self.max_iter = max_iter
        self.tol = tol
        self.channel_axis = channel_axis
        self.axes = axes
        self.channel = channel
        self.n_jobs = n_jobs
        self.random_state = random_state

    @classmethod
    def from_parameters(
        cls,
        means: ArrayLike,
        covariances: ArrayLike,
        transitions: ArrayLike,
        *,
        start: ArrayLike | None = None,
        emission_weight: float = 1.0,
        crf_weights: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """A model that is ready to use, with Gaussian emissions of the pixels.

        `means` and `covariances` are as for `MeshHMM.from_parameters`. `transitions` is
        [axis, parent, state], with a table for each axis of the image or the volume.
        `emission_weight` and `crf_weights` are as a fitted model gives them; `smoothness`
        divides the first.
        """
        tables = np.atleast_1d(transitions)
        prior = TreePrior.given(tables, None if start is None else np.asarray(start))
        model = cls(len(prior.shares), **params)
        weight = checks.number("emission_weight", emission_weight, 1e-4, 1e3)
        prior = replace(prior, emission_weight=weight / model._smoothness)
        if crf_weights is not None:
            weights = np.array(crf_weights, np.float32).ravel()
            crf = MeanFieldCrf(weights, is_volume=len(tables) == 3)
            prior = replace(prior, crf=crf, margin=margin_for(model._smoothness))
        return model._adopt(means, covariances, prior, len(tables))

    def predict_proba(self, images: ImageLike, *, mask: ImageLike | None = None) -> Any:
        """Each pixel's probability of each state, states last. A list gives a list.

        A missing pixel has the probabilities that its surroundings imply.
        """
        opened, like = self._open(images, mask), np.empty(self.n_states_, np.float32)
        work = self._labeller(lambda chunk, sites, probabilities: probabilities)
        return opened.like_input(map_images(self._model, opened, work, like, self.n_jobs))

    def restore(self, image: ImageLike, *, mask: ImageLike | None = None) -> Any:
        """The posterior mean image, as floats in the image's units, with missing sites filled."""
        model, opened = self._model, self._open(image, mask)
        dtype = np.result_type(model.preprocessor.spec.dtype, np.float32)
        work = self._labeller(partial(_posterior_mean, model, dtype))
        parts = map_images(
            model, opened, work, np.empty(model.colours.shape[1], dtype), self.n_jobs
        )
        return opened.like_input(parts, self._renderer.with_user_axes)

    def correct(self, image: ImageLike, *, mask: ImageLike | None = None) -> Any:
        """The image with its bias field or background taken out, as floats in its own units.

        The field is found anew for each image. Noise and detail stay, missing values are NaN, and
        pixels outside `mask` keep their values. If `shading_` is None, they all do.
        """
        results = correct_images(self._model, opened := self._open(image, mask), self.n_jobs)
        return opened.like_input(results, self._renderer.with_user_axes)

    def sample(self, shape: Shape, *, random_state: Any = 0, mean_colours: bool = False) -> Draw:
        """Draw `.labels` of any `shape`, and an `.image` from their emissions.

        With `mean_colours`, or features other than the pixels, each state has its mean colour.
        """
        model = self._model.parameters.prior.model(None, seed=self._model.seed)
        return self._draw(model.sample, shape, random_state, mean_colours)

    @property
    def transitions_(self) -> Floats:
        """[axis, parent, state]: a table for each axis, so vertical comes before horizontal."""
        return self._model.parameters.prior.tables[-self._model.preprocessor.spec.ndim :].copy()

    @property
    def emission_weight_(self) -> float:
        """What a site's evidence counts for: 1 under white noise, less if it is correlated."""
        return self._model.parameters.prior.emission_weight

    @property
    def crf_weights_(self) -> Array | None:
        """(24,): the weights of the mean-field CRF, or None if the model has none.

        First comes a weight for each pair of opposite neighbours, nearest first: 18 pairs in an
        image and 16 in a volume. The last two are for neighbours across an edge, and for the
        site's own log-evidence.
        """
        crf = self._model.parameters.prior.crf
        return crf.weights.copy() if crf else None

    @property
    def shading_(self) -> Any:
        """The bias field of the training image: what it adds to an average pixel's features.

        It is None if the model has no shading, and a list if several images had a field each.
        """
        preprocessor, emissions = self._model.preprocessor, self._model.parameters.emissions
        if background := self._model.background:
            return _one_or_all(
                [part[(0,) * (3 - preprocessor.spec.ndim)] for part in background.pictures()]
            )
        if not (bias_field := emissions.bias_field):
            return None
        mean, loading = self.shares_ @ emissions.means, self.shares_ @ bias_field.loadings[:, 0]
        ends = preprocessor.scaling.to_user(np.array([mean - loading / 2, mean + loading / 2]))
        pictures = [
            np.float32((ends[1] - ends[0]).mean())
            * evaluate_field(field, tuple(grid)).reshape(grid[-preprocessor.spec.ndim :])
            for field, grid in zip(bias_field.coefficients, bias_field.grids.tolist(), strict=True)
        ]
        return _one_or_all(pictures)

    @property
    def _smoothness(self) -> float:
        return checks.number("smoothness", self.smoothness, 0.01, 100)

    def _trees(self) -> int | None:
        if isinstance(self.n_trees, str) and self.n_trees == "auto":
            return None
        return checks.whole_number("n_trees", self.n_trees, 1, _MAX_TREES)

    def _fitter(self) -> Callable[[ImageSource], Fitted[TreePrior]]:
        states = None
        if not (isinstance(self.n_states, str) and self.n_states == "auto"):
            states = checks.whole_number("n_states", self.n_states, 1, _native.MAX_STATES)
        viterbi = checks.choice("training", self.training, ["em", "viterbi"]) == "viterbi"
        if self.shading not in ("auto", True, False):
            raise ValueError(f"shading is {self.shading!r}; use 'auto', True or False")
        is_gaussian = self.emissions in ("auto", "diagonal", "full")
        can_shade = is_gaussian and not viterbi and self.features in _SHADED_FEATURES
        if self.shading is True and not can_shade:
            raise ValueError(
                "shading=True needs EM, one Gaussian per state, and pixels or colours as features"
            )
        self._trees()
        options = TreeOptions(
            states=states,
            viterbi=viterbi,
            shading=can_shade and (None if self.shading == "auto" else bool(self.shading)),
            smoothness=self._smoothness,
            **self._fit_options(("auto", *FAMILIES)),
        )
        return partial(fit_tree, options=options)

    def _labeller(self, readout: Readout | None = None) -> Callable[[ImageSource], list[Array]]:
        trees = self._trees() or self._model.parameters.prior.trees
        return partial(tree_results, self._model, trees, readout)

    def _from_arrays(self, arrays: dict[str, Array]) -> None:
        self._trees()
        self._fitted = checked_model(tree_from_arrays(arrays))


def _one_or_all(pictures: list[Sites]) -> Any:
    return pictures if len(pictures) > 1 else pictures[0]


def _posterior_mean(
    model: Fitted[TreePrior], dtype: np.dtype[Any], chunk: Chunk, sites: Sites, probabilities: Sites
) -> Array:
    emissions = model.parameters.emissions
    if model.background:
        gain, offset = background_in(model, chunk.image, chunk.core)
        expected = (probabilities @ emissions.means + offset) / gain
        return model.preprocessor.scaling.to_user(expected).astype(dtype)
    if not (emissions.bias_field and model.preprocessor.features.is_pixels):
        centre = model.colours.mean(axis=0)
        return np.asarray(
            probabilities @ (model.colours - centre).astype(np.float32) + centre, dtype
        )
    field = sites[within(chunk.core, chunk.window)][..., -1:]
    expected = probabilities @ emissions.means + field * (
        probabilities @ emissions.bias_field.loadings[:, 0]
    )
    return model.preprocessor.scaling.to_user(expected).astype(dtype)

"""What `MeshHMM` and `TreeHMM` share: input, emissions, fitted attributes and files."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from .._base import checks, threads
from .._base.limits import MAX_TEXTURE_SCALE
from .._base.types import Array, Floats, Labels, Shape
from .._features.base import FeaturesLike
from .._features.registry import opener_for
from .._features.texture import TextureFeatures
from .._input.image import Image, ImageLike, is_dask
from .._input.options import ChannelAxis, ReadOptions
from .._input.source import ImageSource
from .._io import Channels
from .._models.emissions import Gaussians
from .._models.fitted import Fitted
from .._models.parameters import PriorT
from .._models.serialisation import hmm_to_arrays
from .._tiling.chunks import check_result_size
from .._training.loop import ConvergenceWarning
from .base import Estimator
from .decoding import checked_model, decode_image, score_images
from .labelling import map_images, open_images
from .render import Draw, Renderer


class HMM(Estimator[Fitted[PriorT]]):
    """A hidden Markov model of images. A subclass says which functions fit and apply it."""

    n_states: Any
    emissions: str
    features: FeaturesLike
    texture_scale: int | Literal["auto"]
    n_components: int
    max_sites: int | Literal["auto"] | None
    max_iter: int
    tol: float
    channel_axis: ChannelAxis
    axes: str | None
    channel: Channels
    n_jobs: int | None
    random_state: Any

    @property
    def _refine(self) -> bool:
        """Whether decoding passes over each row and column again, which only a mesh does."""
        return bool(getattr(self, "refine", False))

    def _fitter(self) -> Callable[[ImageSource], Fitted[PriorT]]:
        raise NotImplementedError

    def _labeller(self) -> Callable[[ImageSource], list[Array]]:
        raise NotImplementedError

    def _fit_options(self, families: Sequence[str]) -> dict[str, Any]:
        """The checked arguments that every `FitOptions` has."""
        scale = None
        if not (isinstance(self.texture_scale, str) and self.texture_scale == "auto"):
            if self.features != "texture":
                raise ValueError(
                    f"texture_scale is {self.texture_scale!r}, which needs features='texture'"
                )
            scale = checks.whole_number("texture_scale", self.texture_scale, 1, MAX_TEXTURE_SCALE)
        if self.max_sites not in (None, "auto"):
            checks.whole_number("max_sites", self.max_sites, 1, 2**40)
        return {
            "features": self.features,
            "texture_scale": scale,
            "family": checks.choice("emissions", self.emissions, families),
            "components": checks.whole_number("n_components", self.n_components, 1, 64),
            "max_sites": self.max_sites,
            "max_iter": checks.whole_number("max_iter", self.max_iter, 1, 10**6),
            "tol": checks.number("tol", self.tol, 0, np.inf),
            "seed": checks.seed(self.random_state),
        }

    def fit(self, images: ImageLike, y: None = None, *, mask: ImageLike | None = None) -> Self:
        """Learn one model from an image or a list of them. `mask` is true at the sites to use."""
        if y is not None:
            raise TypeError("fit takes no labels; pass a mask as mask=, or use SemanticSegmenter")
        self._fit(ImageSource(images, mask, ReadOptions.of(self), None, opener_for(self.features)))
        return self

    def _fit(self, images: ImageSource) -> None:
        with threads.limit(self.n_jobs):
            self._fitted = self._fitter()(images.for_training())
        if not self._fitted.converged:
            message = (
                f"training was still improving after max_iter={self.max_iter} iterations; raise it"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def predict(self, images: ImageLike, *, mask: ImageLike | None = None) -> Any:
        """Each pixel's state, or -1 where it is missing. A list gives a list."""
        return self._predict_images(self._open(images, mask))

    def fit_predict(
        self, images: ImageLike, y: None = None, *, mask: ImageLike | None = None
    ) -> Any:
        """`fit`, then `predict` on the same images."""
        if y is not None:
            raise TypeError("fit_predict takes no labels; pass a mask as mask=")
        opened = ImageSource(images, mask, ReadOptions.of(self), None, opener_for(self.features))
        self._fit(opened.mapped(_within_result_limit))
        return self._predict_images(opened)

    def _predict_images(self, images: ImageSource) -> Any:
        like = np.empty((), np.int16)
        return images.like_input(
            map_images(self._model, images, self._labeller(), like, self.n_jobs)
        )

    def decode(self, image: ImageLike, *, mask: ImageLike | None = None) -> Any:
        """Viterbi on the whole image: `.labels`, their joint `.log_prob`, and `.ambiguity`.

        A list gives a list.
        """
        opened = self._open(image, mask)
        with threads.limit(self.n_jobs):
            return opened.like_input(
                [decode_image(self._model, one, refine=self._refine) for one in opened]
            )

    def score(self, image: ImageLike, y: None = None, *, mask: ImageLike | None = None) -> float:
        """The log-probability per valid site of the image and its decoded labels."""
        with threads.limit(self.n_jobs):
            return score_images(self._model, self._open(image, mask), refine=self._refine)

    def render(self, labels: ArrayLike) -> Any:
        """Each state in its mean colour, in the training image's units and type.

        The result is a masked array if any label is -1. A list of label images gives a list.
        """
        if isinstance(labels, list | tuple) and labels and all(np.ndim(x) >= 2 for x in labels):
            return [self.render(one) for one in labels]
        return self._renderer.mean_colours(labels)

    @property
    def _renderer(self) -> Renderer:
        return Renderer(self._model, self.channel_axis)

    def _draw(
        self,
        sample_states: Callable[[Shape, int], Labels],
        shape: Shape,
        random_state: Any,
        mean_colours: bool,
    ) -> Draw:
        with threads.limit(self.n_jobs):
            return self._renderer.draw(
                sample_states, shape, checks.seed(random_state), in_mean_colours=mean_colours
            )

    @property
    def n_states_(self) -> int:
        """The number of states. Any that training left unused come last."""
        return len(self._model.colours)

    @property
    def n_channels_(self) -> int:
        """The channels of the images that the model is for."""
        return self._model.preprocessor.spec.channels

    @property
    def means_(self) -> Floats:
        """(states, features): each state's mean, in the features' own units."""
        return self._moments()[0]

    @property
    def covariances_(self) -> Floats:
        """(states, features, features): each state's covariance."""
        return self._moments()[1]

    def _moments(self) -> tuple[Floats, Floats]:
        emissions = self._model.parameters.emissions
        return self._model.preprocessor.scaling.moments_to_user(
            emissions.means, emissions.state_covariances
        )

    @property
    def texture_scale_(self) -> int | None:
        """The side in pixels of the blocks whose texture is measured; None for other features."""
        features = self._model.preprocessor.features
        return features.scale if isinstance(features, TextureFeatures) else None

    @property
    def shares_(self) -> Floats:
        """(states,): each state's share of the training sites."""
        return self._model.parameters.prior.shares.copy()

    @property
    def history_(self) -> Floats:
        """The training sites' score per site at each iteration."""
        return self._model.history.copy()

    @property
    def n_iter_(self) -> int:
        return len(self._model.history)

    @property
    def converged_(self) -> bool:
        """False if `max_iter` cut training short. A fit that does not iterate has `n_iter_` 0."""
        return self._model.converged

    def _open(self, images: ImageLike, mask: ImageLike | None) -> ImageSource:
        return open_images(self._model, images, mask, ReadOptions.of(self))

    def _adopt(self, means: ArrayLike, covariances: ArrayLike, prior: PriorT, ndim: int) -> Self:
        """Become the model with these Gaussian emissions, in the user's units."""
        if self.features != "pixels":
            raise ValueError(
                f"from_parameters describes pixels, so features cannot be {self.features!r}"
            )
        seed = checks.seed(self.random_state)
        self._fitted = checked_model(Fitted.given(means, covariances, prior, ndim, seed))
        emissions = self._fitted.parameters.emissions
        self.emissions = (
            "full" if isinstance(emissions, Gaussians) and emissions.is_full else "diagonal"
        )
        return self

    def _to_arrays(self) -> dict[str, Array]:
        return hmm_to_arrays(self._model)


def _within_result_limit(image: Image) -> Image:
    if not is_dask(image.source):
        check_result_size(image.shape, image.name)
    return image

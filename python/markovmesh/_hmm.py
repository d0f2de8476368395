"""What `MeshHMM` and `TreeHMM` share: input, emissions, fitted attributes and files."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from . import _checks, _dask, _native, _threads
from ._emissions import FAMILIES, Gaussians
from ._encoder import Budget, Encoder, Sample, gather
from ._estimator import Estimator
from ._features import Features, FeaturesLike, opener
from ._files import check_size
from ._fitted import Fitted, dark_to_bright
from ._image import ChannelAxis, Image, ImageLike, Images, Pixels, is_dask
from ._rendering import Draw, Painter
from ._slabs import Slab, check_result_size, map_slabs
from ._texture import MOST_SCALE, TextureFeatures
from ._training import ConvergenceWarning, Outcome, Parameters, T
from ._types import Array, Floats, Labels, Shape, Sites
from .inference import Decoding

#: With `max_sites="auto"`, training takes about this many values at most, but not fewer sites.
_SAMPLE_VALUES, _FEWEST_SAMPLE_SITES = 1 << 20, 8192


class HMM(Estimator[Fitted[T]]):
    """A hidden Markov model of images, whose spatial part is a `T`."""

    n_states: Any
    emissions: str
    features: FeaturesLike
    texture_scale: int | Literal["auto"]
    n_components: int
    max_sites: int | Literal["auto"] | None
    max_iter: int
    tol: float
    channel_axis: ChannelAxis
    n_jobs: int | None
    random_state: Any

    _families: tuple[str, ...] = FAMILIES

    def _train(
        self, encoder: Encoder, sample: Sample, seed: int
    ) -> tuple[Encoder, Outcome[Parameters[T]]]:
        raise NotImplementedError

    def _budget(self, image: Image) -> Budget:
        raise NotImplementedError

    def _max_sites(self, image: Image, usual: int) -> int | None:
        if self.max_sites != "auto":
            return self.max_sites
        # A site with many channels says more, and costs more.
        return min(usual, max(_SAMPLE_VALUES // image.channels, _FEWEST_SAMPLE_SITES))

    def _label_patches(
        self, encoder: Encoder, parameters: Parameters[T], sample: Sample
    ) -> list[Labels]:
        raise NotImplementedError

    def _predict(self, images: Images) -> list[Array]:
        raise NotImplementedError

    def _decode(self, image: Image, sites: Sites, *, ambiguity: bool) -> tuple[Labels, float, Any]:
        raise NotImplementedError

    def _sample_states(self, shape: Shape, seed: int) -> Labels:
        raise NotImplementedError

    def _restore_transitions(self, arrays: dict[str, Array]) -> T:
        raise NotImplementedError

    def _check_params(self) -> None:
        _checks.choice("emissions", self.emissions, self._families)
        _checks.whole_number("n_components", self.n_components, 1, 64)
        _checks.whole_number("max_iter", self.max_iter, 1, 10**6)
        _checks.number("tol", self.tol, 0, np.inf)
        if self.max_sites not in (None, "auto"):
            _checks.whole_number("max_sites", self.max_sites, 1, 2**40)

    def _feature_settings(self) -> dict[str, Any]:
        if isinstance(self.texture_scale, str) and self.texture_scale == "auto":
            return {}
        if self.features != "texture":
            raise ValueError(
                f"texture_scale is {self.texture_scale!r}, which needs features='texture'"
            )
        return {"scale": _checks.whole_number("texture_scale", self.texture_scale, 1, MOST_SCALE)}

    def _check_image(self, image: Image) -> Image:
        return image

    def fit(self, images: ImageLike, y: None = None, *, mask: ImageLike | None = None) -> Self:
        """Learn one model from an image or a list of them. `mask` is true at the sites to use."""
        if y is not None:
            raise TypeError("fit takes no labels; pass a mask as mask=, or use SemanticSegmenter")
        self._fit(Images(images, mask, self.channel_axis, None, opener(self.features)))
        return self

    def _fit(self, images: Images) -> None:
        self._check_params()
        seed = _checks.seed(self.random_state)
        with _threads.limit(self.n_jobs):
            checked, settings = images.mapped(self._check_image), self._feature_settings()
            first, sample = gather(checked, self.features, self._budget, seed, **settings)
            encoder, outcome = self._train(first, sample, seed)
            parameters, scaling = outcome.parameters, encoder.scaling
            _, sample = first.rescaled(scaling, sample)
            emissions = parameters.emissions
            if encoder.features == Features() and isinstance(emissions, Gaussians):
                colours = scaling.moments_to_user(emissions.means, emissions.spreads)[0]
            else:
                labels = self._label_patches(encoder, parameters, sample)
                colours = sample.mean_colours(labels, len(parameters.transitions.shares))
        points = sample.points
        parameters, colours = dark_to_bright(parameters, colours, len(points))
        history = np.array(outcome.history) + scaling.log_jacobian(points) / len(points)
        self._fitted = Fitted(encoder, parameters, colours, history, outcome.converged, seed)
        if not outcome.converged:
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
        opened = Images(images, mask, self.channel_axis, None, opener(self.features))
        self._fit(opened.mapped(_within_result_limit))
        return self._predict_images(opened)

    def _predict_images(self, images: Images) -> Any:
        return images.like_input(self._lazily(images, type(self)._predict, np.empty((), np.int16)))

    def _lazily(
        self, images: Images, work: Callable[[Self, Images], list[Array]], like: Array
    ) -> list[Any]:
        """`work(self, images)`, which gives `like` for each pixel; Dask arrays give Dask arrays."""
        with _threads.limit(self.n_jobs):
            if not images.has_dask:
                return work(self, images)
            # A later `fit` must not change a result that is still to be computed.
            one = partial(_work_on, copy.copy(self), work)
            return [
                _dask.map_regions(self._looked_over(image), self._model.encoder.features, one, like)
                if is_dask(image.source)
                else one(image)
                for image in images
            ]

    def _looked_over(self, image: Image) -> Image:
        """The image, once it remembers all that labelling a region needs from the rest of it."""
        return self._model.encoder.checked(image)

    def decode(self, image: ImageLike, *, mask: ImageLike | None = None) -> Any:
        """Viterbi on the whole image: `.labels`, their joint `.log_prob`, and `.ambiguity`.

        A list gives a list.
        """
        opened = self._open(image, mask)
        return opened.like_input([self._decoding(one) for one in opened])

    def _decoding(self, image: Image) -> Decoding:
        opened, sites, (labels, log_prob, ambiguity) = self._decode_whole(image, None, True)
        features, present = self._model.encoder.features, opened.read().present()
        labels, ambiguity = (features.expand(part, opened.shape) for part in (labels, ambiguity))
        if present is not None:
            labels[~present], ambiguity[~present] = -1, 0
        shape = opened.user_shape
        return Decoding(
            labels.reshape(shape),
            log_prob + self._model.encoder.scaling.log_jacobian(sites),
            ambiguity.reshape(shape),
        )

    def score(self, image: ImageLike, y: None = None, *, mask: ImageLike | None = None) -> float:
        """The log-probability per valid site of the image and its decoded labels."""
        total, count = 0.0, 0
        for opened in self._open(image, mask):
            _, sites, (labels, log_prob, _) = self._decode_whole(opened, None, False)
            total += log_prob + self._model.encoder.scaling.log_jacobian(sites)
            count += int(np.count_nonzero(labels >= 0))
        if not count:
            raise ValueError("there is no valid site to score: every value is missing")
        return total / count

    def _decode_whole(
        self, image: ImageLike, mask: Any, ambiguity: bool
    ) -> tuple[Image, Sites, tuple[Labels, float, Any]]:
        encoder = self._model.encoder
        open_image = opener(encoder.features.name)
        opened = encoder.checked(
            open_image(image, mask, self.channel_axis, encoder.signature.layout)
        )
        # A site's scores and back-pointers take about this many bytes.
        per_site = 8 * self.n_states_ + 8 * opened.channels
        check_size(
            encoder.features.site_shape(opened.shape)[-len(opened.user_shape) :],
            per_site,
            "use predict, or crop it",
        )
        with _threads.limit(self.n_jobs):
            (sites,) = encoder.encode([encoder.features.prepare(opened).read()])
            return opened, sites, self._decode(opened, sites, ambiguity=ambiguity)

    def render(self, labels: ArrayLike) -> Any:
        """Each state in its mean colour, in the training image's units and type.

        The result is a masked array if any label is -1. A list of label images gives a list.
        """
        if isinstance(labels, list | tuple) and labels and all(np.ndim(x) >= 2 for x in labels):
            return [self.render(one) for one in labels]
        return self._painter.mean_colours(labels)

    @property
    def _painter(self) -> Painter:
        return Painter(self._model, self.channel_axis)

    def sample(self, shape: Shape, *, random_state: Any = 0, mean_colours: bool = False) -> Draw:
        """Draw `.labels` of any `shape`, and an `.image` from their emissions.

        With `mean_colours`, or features other than the pixels, each state has its mean colour.
        """
        return self._draw(self._sample_states, shape, random_state, mean_colours)

    def _draw(
        self,
        sample_states: Callable[[Shape, int], Labels],
        shape: Shape,
        random_state: Any,
        mean_colours: bool,
    ) -> Draw:
        with _threads.limit(self.n_jobs):
            return self._painter.draw(
                sample_states, shape, _checks.seed(random_state), in_mean_colours=mean_colours
            )

    @property
    def n_states_(self) -> int:
        """The number of states. Any that training left unused come last."""
        return len(self._model.colours)

    @property
    def n_channels_(self) -> int:
        """The channels of the images that the model is for."""
        return self._model.encoder.signature.channels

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
        return self._model.encoder.scaling.moments_to_user(emissions.means, emissions.spreads)

    @property
    def texture_scale_(self) -> int | None:
        """The side in pixels of the blocks whose texture is measured; None for other features."""
        features = self._model.encoder.features
        return features.scale if isinstance(features, TextureFeatures) else None

    @property
    def shares_(self) -> Floats:
        """(states,): each state's share of the training sites."""
        return self._model.parameters.transitions.shares.copy()

    @property
    def history_(self) -> Floats:
        """The training sites' score per site at each iteration."""
        return self._model.history.copy()

    @property
    def n_iter_(self) -> int:
        return len(self._model.history)

    @property
    def converged_(self) -> bool:
        """Whether training stopped before `max_iter`."""
        return self._model.converged

    def _open(self, images: ImageLike, mask: ImageLike | None) -> Images:
        encoder = self._model.encoder
        layout = encoder.signature.layout
        return Images(images, mask, self.channel_axis, layout, opener(encoder.features.name))

    def _map(
        self,
        images: Images,
        compute: Callable[[list[Slab], list[Sites]], list[Array]],
        *,
        missing: float | None,
        values_per_site: int = 0,
    ) -> list[Array]:
        """`map_slabs`, with each slab's sites encoded."""
        encoder = self._model.encoder
        return map_slabs(
            images.mapped(encoder.checked),
            encoder.features,
            lambda slabs: compute(slabs, encoder.encode([slab.pixels for slab in slabs])),
            missing=missing,
            values_per_site=values_per_site + len(encoder.scaling.floor),
        )

    def _adopt(self, means: ArrayLike, covariances: ArrayLike, transitions: T, ndim: int) -> Self:
        """Become the model with these Gaussian emissions, in the user's units."""
        seed = _checks.seed(self.random_state)
        self._fitted = Fitted.given(means, covariances, transitions, ndim, seed)
        emissions = self._fitted.parameters.emissions
        self.emissions = (
            "full" if isinstance(emissions, Gaussians) and emissions.is_full else "diagonal"
        )
        self._try_out()
        return self

    def _try_out(self) -> None:
        """Run the model once, so that the core checks every parameter now."""
        model = self._model
        signature, states = model.encoder.signature, self.n_states_
        _checks.whole_number("n_states", states, 1, _native.MAX_STATES)
        _checks.choice("the data's type", np.dtype(signature.dtype).kind, ["b", "i", "u", "f"])
        if len(model.parameters.transitions.shares) != states or model.colours.ndim != 2:
            raise ValueError("its parts have different numbers of states")
        nothing = np.full((1, 2, 2, model.colours.shape[1]), np.nan, np.float32)
        (sites,) = model.encoder.encode([Pixels(nothing, None)])
        self._decode(Image(nothing[0], None, 2), sites, ambiguity=False)

    def _to_arrays(self) -> dict[str, Array]:
        return self._model.to_arrays()

    def _from_arrays(self, arrays: dict[str, Array]) -> None:
        self._fitted = Fitted.from_arrays(arrays, self._restore_transitions(arrays))
        self._try_out()


def _work_on(model: Any, work: Callable[[Any, Images], list[Array]], image: Image) -> Array:
    with _threads.limit(model.n_jobs):
        return work(model, Images(image))[0]


def _within_result_limit(image: Image) -> Image:
    if not is_dask(image.source):
        check_result_size(image.shape, image.name)
    return image

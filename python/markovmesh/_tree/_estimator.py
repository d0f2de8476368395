"""The dependency-tree estimator (Jiten and Merialdo), and `segment`, which runs it."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks, _native, _storage
from .._boxes import within
from .._emissions import FAMILIES
from .._encoder import Budget, Encoder, Sample
from .._features import FeaturesLike
from .._hmm import HMM
from .._image import ChannelAxis, Image, ImageLike, Images
from .._patches import SAMPLE_SITES, take_patches
from .._slabs import Slab
from .._texture import TextureFeatures
from .._training import Outcome
from .._types import Array, Floats, Labels, Shape, Sites
from . import _shading
from ._em import Learner, TreeParameters, shaded
from ._materials import train_on_texture
from ._recipe import Recipe, train_tree
from ._settling import without_hot_pixels
from ._sheet import Sheet
from ._transitions import TreeTransitions

_MOST_TREES = 4096
#: The features on which light acts as the shading model assumes.
_SHADED_FEATURES = ("pixels", "yuv", "lab", "luv")

#: Makes a slab's result from its sites, labels and probabilities.
Reader = Callable[[Slab, Sites, Labels, Sites], Array]


class TreeHMM(HMM[TreeTransitions]):
    """A dependency-tree HMM, for images and volumes: each site depends on one random neighbour.

    Inference on one tree is exact. `predict` averages the posteriors of several trees, and then
    weighs the states all around each site.

    Parameters
    ----------
    n_states
        The number of states, from 1 to 128, or "auto" to choose it.
    emissions
        "auto" gives Gaussians, with one covariance or one each, of the values or their
        logarithms, as the data favour. The others are "diagonal", "full", "mixture" and
        "histogram".
    features
        "pixels", "yuv", "lab", "luv", "dct", "texture", or a function from an image to an array
        with a number or a vector for each pixel or block.
    texture_scale
        For "texture": the size of the grain in pixels, from 1 to 128, or "auto" to measure it.
    training
        "em" uses posteriors. "viterbi" is the paper's: the best labels on a fresh tree each time,
        with no shading, emission weight or last step.
    n_trees
        How many trees `predict` averages.
    shading
        Whether to model uneven light; "auto" does where the data support it.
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
    n_jobs
        Threads to use; None means every core. It never changes a result.
    random_state
        The seed.
    """

    _families = ("auto", *FAMILIES)

    def __init__(
        self,
        n_states: int | Literal["auto"] = 10,
        *,
        emissions: str = "auto",
        features: FeaturesLike = "pixels",
        texture_scale: int | Literal["auto"] = "auto",
        training: str = "em",
        n_trees: int = 8,
        shading: bool | Literal["auto"] = "auto",
        smoothness: float = 1.0,
        n_components: int = 3,
        max_sites: int | Literal["auto"] | None = "auto",
        max_iter: int = 200,
        tol: float = 3e-3,
        channel_axis: ChannelAxis = "auto",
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
        **params: Any,
    ) -> Self:
        """A model that is ready to use, with Gaussian emissions of the pixels.

        `means` and `covariances` are as for `MeshHMM.from_parameters`. `transitions` is
        [axis, parent, state], with a table for each axis of the image or the volume.
        """
        given = np.atleast_1d(transitions)
        tables = TreeTransitions.given(given, None if start is None else np.asarray(start))
        return cls(len(tables.shares), **params)._adopt(means, covariances, tables, len(given))

    def predict_proba(self, images: ImageLike, *, mask: ImageLike | None = None) -> Any:
        """Each pixel's probability of each state, states last. A list gives a list.

        A missing pixel has the probabilities that its surroundings imply.
        """
        opened, like = self._open(images, mask), np.empty(self.n_states_, np.float32)
        work = partial(type(self)._infer, read=lambda slab, sites, labels, chances: chances)
        return opened.like_input(self._lazily(opened, work, like))

    def restore(self, image: ImageLike, *, mask: ImageLike | None = None) -> Any:
        """The posterior mean image, as floats in the image's units, with missing sites filled."""
        model, emissions = self._model, shaded(self._model.parameters)
        dtype = np.result_type(model.encoder.signature.dtype, np.float32)

        def mean(slab: Slab, sites: Sites, labels: Labels, chances: Sites) -> Array:
            if (
                emissions is None
                or emissions.loadings is None
                or model.encoder.features.name != "pixels"
            ):
                centre = model.colours.mean(axis=0)
                return np.asarray(
                    chances @ (model.colours - centre).astype(np.float32) + centre, dtype
                )
            field = sites[within(slab.core, slab.context)][..., -1:]
            expected = chances @ emissions.means + field * (chances @ emissions.loadings[:, 0])
            return model.encoder.scaling.to_user(expected).astype(dtype)

        opened = self._open(image, mask)
        like = np.empty(model.colours.shape[1], dtype)
        parts = self._lazily(opened, partial(type(self)._infer, read=mean), like)
        return opened.like_input([self._painter.with_user_axes(part) for part in parts])

    @property
    def transitions_(self) -> Floats:
        """[axis, parent, state]: a table for each axis, so vertical comes before horizontal."""
        return self._model.parameters.transitions.tables[
            -self._model.encoder.signature.ndim :
        ].copy()

    @property
    def emission_weight_(self) -> float:
        """What a site's evidence counts for: 1 under white noise, less if it is correlated."""
        return self._model.parameters.transitions.weight

    @property
    def shading_(self) -> Any:
        """The light on the training image: what it adds to an average pixel's features.

        It is None if the model has no shading, and a list if several images had a field each.
        """
        model, emissions = self._model, shaded(self._model.parameters)
        if (
            emissions is None
            or emissions.loadings is None
            or emissions.fields is None
            or emissions.grids is None
        ):
            return None
        mean, loading = self.shares_ @ emissions.means, self.shares_ @ emissions.loadings[:, 0]
        ends = model.encoder.scaling.to_user(np.array([mean - loading / 2, mean + loading / 2]))
        pictures = [
            np.float32((ends[1] - ends[0]).mean())
            * _shading.evaluate(field, tuple(grid)).reshape(grid[-model.encoder.signature.ndim :])
            for field, grid in zip(emissions.fields, emissions.grids.tolist(), strict=True)
        ]
        return pictures if len(pictures) > 1 else pictures[0]

    def _check_params(self) -> None:
        if not (isinstance(self.n_states, str) and self.n_states == "auto"):
            _checks.whole_number("n_states", self.n_states, 1, _native.MAX_STATES)
        _checks.choice("training", self.training, ["em", "viterbi"])
        if self.shading not in ("auto", True, False):
            raise ValueError(f"shading is {self.shading!r}; use 'auto', True or False")
        if self.shading is True and not self._can_shade():
            raise ValueError(
                "shading=True needs EM, one Gaussian per state, and pixels or colours as features"
            )
        _checks.whole_number("n_trees", self.n_trees, 1, _MOST_TREES)
        _checks.number("smoothness", self.smoothness, 0.01, 100)
        super()._check_params()

    def _can_shade(self) -> bool:
        is_gaussian = self.emissions in ("auto", "diagonal", "full")
        return is_gaussian and self.training == "em" and self.features in _SHADED_FEATURES

    def _budget(self, image: Image) -> Budget:
        # Trees run on patches even when they cover the whole image.
        return Budget(self._max_sites(image, SAMPLE_SITES) or 2**40)

    def _train(
        self, encoder: Encoder, sample: Sample, seed: int
    ) -> tuple[Encoder, Outcome[TreeParameters]]:
        shading = None if self.shading == "auto" else bool(self.shading)
        recipe = Recipe(
            states=None if self.n_states == "auto" else int(self.n_states),
            family=self.emissions,
            components=self.n_components,
            viterbi=self.training == "viterbi",
            shading=shading if self._can_shade() else False,
            max_iter=self.max_iter,
            tol=self.tol,
            smoothness=self.smoothness,
            seed=seed,
        )
        if isinstance(encoder.features, TextureFeatures):
            return encoder, train_on_texture(recipe, encoder, sample)
        return train_tree(recipe, encoder, sample)

    def _learner(
        self, encoder: Encoder, sample: Sample, parameters: TreeParameters, seed: int
    ) -> Learner:
        sheet = Sheet(sample.sites, encoder.signature.ndim == 3)
        fitter = (
            _shading.FieldFitter(sheet, sample.patches, sample.owners)
            if shaded(parameters)
            else None
        )
        return Learner(sheet, encoder.scaling.floor, fitter, seed)

    def _label_patches(
        self, encoder: Encoder, parameters: TreeParameters, sample: Sample
    ) -> list[Labels]:
        learner = self._learner(encoder, sample, parameters, 0)
        return learner.sheet.split(learner.label(parameters))

    def _looked_over(self, image: Image) -> Image:
        self._field(super()._looked_over(image))
        return image

    def _field(self, image: Image) -> Floats | None:
        """This image's own light, if the model has shading."""
        model = self._model
        emissions = shaded(model.parameters)
        if emissions is None or emissions.fields is None:
            return None
        no_light = np.zeros(emissions.fields.shape[1])
        key = ("field", emissions.fields.tobytes())
        return image.remember(key, lambda: self._estimate_field(image, no_light))

    def _estimate_field(self, image: Image, default: Floats) -> Floats:
        model = self._model
        patches = take_patches(image, model.encoder.features, SAMPLE_SITES, model.seed)
        if not patches:
            return default
        sites = model.encoder.scaling.apply([patch.features for patch in patches])
        sample = Sample(patches, [0] * len(patches), without_hot_pixels(model.parameters, sites))
        return self._learner(model.encoder, sample, model.parameters, model.seed).light(
            model.parameters
        )

    def _forest(self) -> _native.Forest:
        model = self._model
        transitions = model.parameters.transitions
        forest = transitions.forest(
            _checks.whole_number("n_trees", self.n_trees, 1, _MOST_TREES), model.seed
        )
        if transitions.context is None:
            return forest
        return forest.with_context(transitions.context, model.encoder.signature.ndim == 3)

    def _infer(self, images: Images, read: Reader | None) -> list[Array]:
        """What `read` makes of each image's probabilities, or with None its labels."""
        forest, emissions = self._forest(), self._model.parameters.emissions.native
        features, transitions = self._model.encoder.features, self._model.parameters.transitions
        is_volume = self._model.encoder.signature.ndim == 3

        def compute(slabs: list[Slab], encoded: list[Sites]) -> list[Array]:
            encoded[:] = without_hot_pixels(self._model.parameters, encoded)
            for at, slab in enumerate(slabs):
                encoded[at] = _shading.with_field(
                    encoded[at], self._field(slab.image), slab.image.shape, slab.context
                )
            if isinstance(features, TextureFeatures):
                # A pixel's label depends on the blocks around its own, so those are inferred too.
                blocks = forest.predict(emissions, encoded, probabilities=True)
                pixels = [
                    features.to_pixels(slab, chances, probabilities=read is not None)
                    for slab, (_, chances) in zip(slabs, blocks, strict=True)
                ]
                results = [
                    (part if read is None else part.argmax(axis=-1), part) for part in pixels
                ]
            else:
                windows = [slab.window for slab in slabs]
                cuts = transitions.cuts(encoded, is_volume)
                results = forest.predict(
                    emissions, encoded, windows, cuts=cuts, probabilities=read is not None
                )
            if read is None:
                return [labels for labels, _ in results]
            return [
                read(slab, sites, *result)
                for slab, sites, result in zip(slabs, encoded, results, strict=True)
            ]

        if read is None:
            return self._map(images, compute, missing=-1)
        return self._map(images, compute, missing=None, values_per_site=self.n_states_)

    def _predict(self, images: Images) -> list[Array]:
        return self._infer(images, None)

    def _decode(self, image: Image, sites: Sites, *, ambiguity: bool) -> tuple[Labels, float, Any]:
        parameters = self._model.parameters
        tree, emissions = parameters.transitions.tree(), parameters.emissions.native
        (sites,) = without_hot_pixels(parameters, [sites])
        sites = _shading.with_field(sites, self._field(image), image.shape)
        return tree.decode(emissions, [sites], self._model.seed, ambiguity=ambiguity)[0]

    def _sample_states(self, shape: Shape, seed: int) -> Labels:
        return self._model.parameters.transitions.tree().sample(shape, self._model.seed, seed)

    def _restore_transitions(self, arrays: dict[str, Array]) -> TreeTransitions:
        transitions = _storage.restore(TreeTransitions, "transitions", arrays)
        TreeTransitions.given(transitions.tables, transitions.shares)
        transitions.cuts([np.zeros((1, 1, 1, 1), np.float32)], is_volume=False)
        return transitions

    def _try_out(self) -> None:
        super()._try_out()
        if (emissions := shaded(self._model.parameters)) and emissions.fields is not None:
            (field, *_) = emissions.fields
            _shading.evaluate(field, (1, 1, 1))
        self._forest()


def segment(
    images: ImageLike,
    n_states: int | Literal["auto"] = "auto",
    *,
    features: FeaturesLike = "pixels",
    mask: ImageLike | None = None,
    channel_axis: ChannelAxis = "auto",
    random_state: Any = 0,
    smoothness: float = 1.0,
    shading: bool | Literal["auto"] = "auto",
    texture_scale: int | Literal["auto"] = "auto",
    n_jobs: int | None = None,
) -> Any:
    """Label each pixel of an image or a volume, from dark to bright; missing pixels get -1.

    This is `TreeHMM(n_states, ...).fit_predict(images, mask=mask)`; use that to reach the model
    and its probabilities. A list of images shares one model, and gives a list.
    """
    model = TreeHMM(
        n_states,
        features=features,
        texture_scale=texture_scale,
        smoothness=smoothness,
        shading=shading,
        channel_axis=channel_axis,
        n_jobs=n_jobs,
        random_state=random_state,
    )
    return model.fit_predict(images, mask=mask)

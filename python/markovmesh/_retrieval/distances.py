"""Distances between images, from how well each one's mesh explains the other.

DeMenthon et al. (2000), eq. 11 and 12, with the signs that make them positive. Both scores in a
difference come from the same model, so its scaling cancels.
"""

import copy
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._base import checks, threads
from .._base.boxes import boxes
from .._base.types import Floats, Sites
from .._estimators.decoding import score_images
from .._estimators.hmm import HMM
from .._estimators.mesh import MeshHMM
from .._features.base import Features, FeaturesLike
from .._features.preprocessor import Preprocessor, Sample
from .._features.registry import FEATURE_NAMES, opener_for
from .._features.scaling import Scaling
from .._input.image import Image, ImageLike, as_image
from .._input.options import ChannelAxis, ReadOptions
from .._input.source import ImageInput, ImageSource
from .._input.spec import InputSpec
from .._io import Channels
from .._models.fitted import Fitted
from .._training.loop import ConvergenceWarning
from .._training.mesh_fit import fit_mesh
from .._training.options import MeshOptions
from .appearance import FEATURES, FLOOR, AppearanceFeatures
from .collection import items_of, map_each

#: A fitted model is represented by a drawing of about this many sites.
_DRAWN_SITES = 1 << 16
#: Images that one call decodes, so that their labels take little memory.
_AT_A_TIME = 256
_TILE_SITES = 1 << 18


def distance(
    a: Any,
    b: Any,
    *,
    symmetric: bool = True,
    features: FeaturesLike = "appearance",
    n_states: int = 10,
    region_sizes: bool = False,
    mask: ImageLike | None = None,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
    channel: Channels = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> float:
    """How much worse each image's mesh explains the other image than its own, in nats per site.

    It hardly changes when the camera pans, but sees which colours and textures lie side by side.
    It is not a metric: the triangle inequality can fail.

    Parameters
    ----------
    a, b
        Images of any sizes, or fitted models. A model stands for an image that is drawn from it,
        and an image beside a model is fitted with that model's settings.
    symmetric
        If false, only `a` is fitted, and the result is its own score less that of `b` (eq. 11).
        That is negative when `b` is the plainer image.
    features
        "appearance" is colour and texture; "pixels" is the paper's; "jpeg" reads JPEG files' own
        coefficients. The other features of `MeshHMM` work too.
    n_states, region_sizes, channel_axis, axes, channel, n_jobs, random_state
        As for `MeshHMM`.
    mask
        True at the pixels to use: one mask for both images, or a pair.
    """
    items = items_of([a, b], mask, ReadOptions(channel_axis, axes, channel))
    with threads.limit(n_jobs):
        if isinstance(a, HMM) or isinstance(b, HMM):
            scores = _model_scores(items, 1 + symmetric, checks.seed(random_state))
        else:
            options = _mesh_options(n_states, region_sizes, random_state)
            scores = _image_scores(items, 1 + symmetric, features, options)
    return float(_symmetric(scores)[0, 1] if symmetric else scores[0, 0] - scores[0, 1])


def pairwise_distances(
    images: ImageLike,
    *,
    features: FeaturesLike = "appearance",
    n_states: int = 10,
    region_sizes: bool = False,
    mask: ImageLike | None = None,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
    channel: Channels = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Floats:
    """`distance` between every two images, each of which is fitted once.

    The matrix is symmetric, never negative and zero on its diagonal, as scikit-learn's
    `metric="precomputed"` needs. Time grows with its size; for search, use `ImageIndex`.
    """
    items = items_of(images, mask, ReadOptions(channel_axis, axes, channel))
    if not items:
        return np.empty((0, 0))
    with threads.limit(n_jobs):
        if any(isinstance(item.image, HMM) for item in items):
            return _symmetric(_model_scores(items, len(items), checks.seed(random_state)))
        options = _mesh_options(n_states, region_sizes, random_state)
        return _symmetric(_image_scores(items, len(items), features, options))


def _mesh_options(n_states: int, region_sizes: bool, random_state: Any) -> MeshOptions:
    # All models share one seed, so that equal images get equal models.
    return MeshHMM(n_states, region_sizes=region_sizes, random_state=random_state)._options()


def _symmetric(scores: Floats) -> Floats:
    """Eq. 12 from `scores[model, image]`. Near-duplicates can dip just below 0."""
    losses = np.diagonal(scores)[:, None] - scores
    return np.asarray(np.maximum(losses + losses.T, 0) / 2)


def _every_channel(preprocessor: Preprocessor, sample: Sample) -> tuple[Preprocessor, Sample]:
    """A model that counted a grey image's channels once would be blind to another's colour."""
    return preprocessor, sample


def _common_units(preprocessor: Preprocessor, sample: Sample) -> tuple[Preprocessor, Sample]:
    """Appearance features as they are, so that no image needs scaling to be scored."""
    ones = np.ones(len(preprocessor.scaling.floor))
    scaling = replace(Scaling.around(0 * ones, ones), floor=FLOOR * ones)
    sites = [patch.features.values for patch in sample.patches]
    return replace(preprocessor, scaling=scaling), replace(sample, sites=sites)


def _image_scores(
    items: list[ImageInput], fitted: int, features: FeaturesLike, options: MeshOptions
) -> Floats:
    """`scores[model, image]`, for models of the first `fitted` images."""
    if not callable(features):
        checks.choice("features", features, dict.fromkeys([*FEATURES, *FEATURE_NAMES]))
    if callable(features) or features not in FEATURES:
        images = list(map_each(ImageInput.open, items, "reading"))
        if {image.channels for image in images} == {1, 3}:
            images = [image.in_colour() for image in images]

        def score_all(image: Image) -> list[float]:
            model = fit_mesh(
                ImageSource(image), replace(options, features=features), _every_channel
            )
            return [_score(model, other, options.refine) for other in images]

        return _rows(score_all, images[:fitted])

    grids = list(map_each(AppearanceFeatures.for_items(features, items).read, items, "reading"))
    counts = np.array([np.count_nonzero(~np.isnan(sites[..., 0])) for sites in grids])

    def score_sites(sites: Sites) -> list[float]:
        parameters = fit_mesh(ImageSource(sites[0], None, -1), options, _common_units).parameters
        mesh = parameters.prior.model(parameters.emissions)
        return [
            log_prob
            for start in range(0, len(grids), _AT_A_TIME)
            for _, log_prob, _ in mesh.decode(grids[start : start + _AT_A_TIME])
        ]

    return np.asarray(_rows(score_sites, grids[:fitted]) / counts)


def _score(model: Fitted[Any], image: Image, refine: bool) -> float:
    """The score of an image. A large one is decoded in tiles, so that memory stays bounded."""
    preprocessor, axes = model.preprocessor, len(image.user_shape)
    image, features = preprocessor.checked(image), preprocessor.features
    if features.needs_whole_image or math.prod(features.site_shape(image.shape)) <= _TILE_SITES:
        return score_images(model, [image], refine=refine)
    side, flat = round(_TILE_SITES ** (1 / axes)), (0,) * (3 - axes)
    parts = map(image.read, boxes(image.shape, tuple(side * n for n in features.block)))
    tiles = (
        Image(values[flat], None if valid is None else valid[flat], axes) for values, valid in parts
    )
    # The whole image has been checked, and a dark tile is not on another scale.
    preprocessor = replace(preprocessor, spec=replace(preprocessor.spec, magnitude=0.0))
    return score_images(replace(model, preprocessor=preprocessor), tiles, refine=refine)


def _rows(score: Any, subjects: Sequence[Any]) -> Floats:
    with warnings.catch_warnings():
        # The caller has no max_iter to raise, and a model that is nearly trained serves as well.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return np.array(list(map_each(score, subjects, "comparing")))


def _model_scores(items: list[ImageInput], fitted: int, seed: int) -> Floats:
    """The same scores when some of the items are fitted models."""
    models = [item.image for item in items if isinstance(item.image, HMM)]
    preprocessor, template = models[0]._model.preprocessor, _over_features(models[0])
    for model in models:
        if (other := model._model.preprocessor.features) != preprocessor.features:
            raise ValueError(
                f"one model has the features {preprocessor.features} and another {other}; fit them "
                "with the same features on images of one type, or compare the images"
            )

    def subject(item: ImageInput) -> Image:
        if isinstance(item.image, HMM):
            model = _over_features(item.image)
            layout = model._model.preprocessor.spec.layout
            shape = (round(_DRAWN_SITES ** (1 / layout.ndim)),) * layout.ndim
            drawn = model.sample(shape, random_state=seed).image
            return as_image(drawn, None, model.channel_axis, layout)
        reading = ReadOptions.of(models[0]) if item.reading == ReadOptions() else item.reading
        open_image = opener_for(preprocessor.features.name)
        image = preprocessor.checked(
            open_image(item.image, item.mask, reading, preprocessor.spec.layout)
        )
        if preprocessor.features.is_pixels:
            return image
        ((values, valid),) = preprocessor.features.compute(
            [preprocessor.features.prepare(image).read()]
        )
        first = (0,) * (3 - preprocessor.spec.ndim)
        present = None if valid is None else valid[first]
        return Image(values[first], present, preprocessor.spec.ndim, image.name)

    images = list(map_each(subject, items, "reading"))

    def score(place: int) -> list[float]:
        own = items[place].image
        model = (
            _over_features(own) if isinstance(own, HMM) else copy.copy(template).fit(images[place])
        )
        return [_score(model._model, image, getattr(model, "refine", False)) for image in images]

    return _rows(score, range(fitted))


def _over_features(model: HMM[Any]) -> Any:
    """The same model, taking and drawing its feature vectors as if they were pixels."""
    preprocessor = model._model.preprocessor
    if preprocessor.features.is_pixels:
        return model
    spec = InputSpec(preprocessor.spec.ndim, len(preprocessor.scaling.offset), True, "float32", 0.0)
    bare = copy.copy(model).set_params(features="pixels", channel_axis=-1, axes=None, channel=None)
    bare._fitted = replace(
        model._model, preprocessor=Preprocessor(spec, Features(), preprocessor.scaling)
    )
    return bare

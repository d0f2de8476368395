"""Viterbi decoding of a whole image, and the score that it gives."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import _native
from .._base import checks
from .._base.boxes import whole
from .._base.types import Decoding, Labels, Sites
from .._input.image import Image, Pixels
from .._io.limits import check_size
from .._models.bias_field import with_field
from .._models.fitted import Fitted
from .._models.parameters import PriorT
from .._models.tree_prior import TreePrior
from .labelling import background_in, bias_field_of


def decode_image(model: Fitted[Any], image: Image, *, refine: bool) -> Decoding:
    features = model.preprocessor.features
    labels, log_prob, ambiguity = _decode_sites(model, image, refine=refine, ambiguity=True)
    labels, ambiguity = (features.expand(part, image.shape) for part in (labels, ambiguity))
    if (present := image.read().present()) is not None:
        labels[~present], ambiguity[~present] = -1, 0
    return Decoding(labels.reshape(image.user_shape), log_prob, ambiguity.reshape(image.user_shape))


def score_images(model: Fitted[Any], images: Iterable[Image], *, refine: bool) -> float:
    """The log-probability per valid site of the images and their decoded labels."""
    total, count = 0.0, 0
    for image in images:
        labels, log_prob, _ = _decode_sites(model, image, refine=refine, ambiguity=False)
        total += log_prob
        count += int(np.count_nonzero(labels >= 0))
    if not count:
        raise ValueError("there is no valid site to score: every value is missing")
    return total / count


def _decode_sites(
    model: Fitted[Any], image: Image, *, refine: bool, ambiguity: bool
) -> tuple[Labels, float, Any]:
    preprocessor = model.preprocessor
    features, image = preprocessor.features, preprocessor.checked(image)
    # A site's scores and back-pointers take about this many bytes.
    per_site = 8 * len(model.colours) + 8 * image.channels
    check_size(
        features.site_shape(image.shape)[-len(image.user_shape) :],
        per_site,
        "use predict, or crop it",
    )
    (sites,) = preprocessor.encode([features.prepare(image).read()])
    gain, offset = background_in(model, image, whole(image.shape))
    seen = with_field(sites * gain - offset, bias_field_of(model, image), image.shape)
    labels, log_prob, entropy = _viterbi(model, seen, refine=refine, ambiguity=ambiguity)
    if isinstance(gain, np.ndarray):
        log_prob += float((np.log(gain) * ~np.isnan(sites)).sum(dtype=np.float64))
    return labels, log_prob + preprocessor.scaling.log_jacobian(sites), entropy


def _viterbi(
    model: Fitted[Any], sites: Sites, *, refine: bool, ambiguity: bool
) -> tuple[Labels, float, Any]:
    emissions, prior = model.parameters.emissions, model.parameters.prior
    if isinstance(prior, TreePrior):
        return prior.model(emissions, seed=model.seed).decode([sites], ambiguity=ambiguity)[0]
    mesh: _native.MeshHmm = prior.model(emissions)
    return mesh.decode([sites], refine=refine, ambiguity=ambiguity)[0]


def checked_model(model: Fitted[PriorT]) -> Fitted[PriorT]:
    """Run a model that was given or loaded once, so that the core checks every parameter now."""
    preprocessor, emissions, prior = (
        model.preprocessor,
        model.parameters.emissions,
        model.parameters.prior,
    )
    states = checks.whole_number("n_states", len(model.colours), 1, _native.MAX_STATES)
    checks.choice("the data's type", np.dtype(preprocessor.spec.dtype).kind, ["b", "i", "u", "f"])
    if len(prior.shares) != states or model.colours.ndim != 2:
        raise ValueError("its parts have different numbers of states")
    nothing = np.full((1, 2, 2, model.colours.shape[1]), np.nan, np.float32)
    (sites,) = preprocessor.encode([Pixels(nothing, None)])
    floor = preprocessor.scaling.floor
    if emissions.bias_field and (floor.shape != sites.shape[-1:] or floor.dtype != np.float64):
        raise ValueError("its least variances do not match its channels")
    field = emissions.bias_field.coefficients[0] if emissions.bias_field else None
    sites = with_field(sites, field, sites.shape[:3])
    _viterbi(model, sites, refine=False, ambiguity=False)
    if isinstance(prior, TreePrior):
        prior.infer([sites], emissions, trees=1, seed=0)
    return model

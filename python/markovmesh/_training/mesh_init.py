"""The mesh's first parameters, with diagonal Gaussians."""

import numpy as np

from .. import _native
from .._base.points import points_of, thinned
from .._base.types import Floats, Labels, Sites
from .._models.emissions import Gaussians
from .._models.mesh_prior import MeshParameters, MeshPrior
from .._models.parameters import Parameters
from .starts import emissions_from_labels, few_values, noise_share, without_spikes

#: The states beyond those wanted at the start, and after each round of merging.
_SPARE_STATES = (14, 6, 4, 2, 1, 0)
#: A small image is not worth more than one spare state for this many sites.
_SITES_PER_SPARE = 4200
#: Each of these levels of noise calls for one more pass of blurring.
_NOISE_PER_PASS = (0.3, 0.55, 0.75)


def random_start(points: Sites, states: int, seed: int) -> MeshParameters:
    """Gaussians that overlap and cover the range (DeMenthon et al., 2000, section 8)."""
    known = np.nan_to_num(points).astype(np.float64)
    low, high = known.min(axis=0), known.max(axis=0)
    means = low + (high - low) * (np.arange(states)[:, None] + 0.5) / states
    gaussians = Gaussians.around(means, full=False, variance=((high - low) / states) ** 2 + 1e-6)
    rng = np.random.Generator(np.random.PCG64(seed))
    return Parameters(gaussians, MeshPrior.random(states, rng))


def labelled_start(
    patches: list[Sites], labels: list[Labels], states: int, floor: Floats
) -> MeshParameters:
    """The parameters that a labelling implies."""
    centres = np.zeros((states, len(floor)))
    gaussians = emissions_from_labels("diagonal", 1, centres, patches, labels, floor)
    return Parameters(gaussians, MeshPrior.counted(labels, states))


def blur_passes(points: Sites) -> int:
    """How much blurring k-means needs to see through the noise: none for a clean photograph."""
    return int(np.searchsorted(_NOISE_PER_PASS, noise_share(points)))


def tuned_start(
    patches: list[Sites], points: Sites, states: int, passes: int, floor: Floats, seed: int
) -> tuple[list[Sites], MeshParameters]:
    """k-means with states to spare, merged in rounds between which the borders settle.

    It also returns the patches to train on, which have lost their spikes.
    """
    most = min(_SPARE_STATES[0], len(points) // _SITES_PER_SPARE, _native.MAX_STATES - states)
    if passes > 1:
        most = 0  # heavy noise defeats a decoder that has spare states
    if (centres := few_values(points, states)) is not None:
        labels = _native.kmeans_assign(patches, centres)
    else:
        patches = without_spikes(patches, points)
        centres, labels = _clusters(patches, states + most, passes, seed)
    # With too few distinct values, the last centre stands for the other states.
    centres = centres[np.minimum(np.arange(max(states, len(centres))), len(centres) - 1)]
    gaussians = Gaussians.around(centres, full=False)
    gaussians = gaussians.updated(gaussians.native.moments(patches, labels), floor)
    triples = _native.count_triples(labels, len(centres))
    training_set = _native.TrainingSet(patches, floor)
    for spare in _SPARE_STATES:
        if len(gaussians.weights) > states + spare:
            gaussians, triples = merge_states(gaussians, triples, states + spare, floor)
            if spare:
                model = MeshPrior.from_counts(triples).model(gaussians)
                moments, triples, _ = model.e_step(training_set, tiled=True, refine=False)
                gaussians = gaussians.updated(moments, floor)
    return patches, Parameters(gaussians, MeshPrior.from_counts(triples))


def _clusters(
    patches: list[Sites], count: int, passes: int, seed: int
) -> tuple[Sites, list[Labels]]:
    """Centres and labels of k-means on the patches, blurred `passes` times."""
    smooth = _native.despeckle(patches)
    points = points_of(smooth)
    if (centres := few_values(points, count)) is None:
        if passes:
            smooth = _native.blur(smooth, passes)
            points = points_of(smooth)
        centres = _native.kmeans_fit(thinned(points, 4096), count, max(passes, 1), seed)
    return centres, _native.kmeans_assign(smooth, centres)


def merge_states(
    gaussians: Gaussians, triples: Floats, wanted: int, floor: Floats
) -> tuple[Gaussians, Floats]:
    """The diagonal Gaussians and the counts of triples for the `wanted` states that remain."""
    means, variances = gaussians.centres[:, 0], gaussians.covariances[:, 0, :, 0]
    sizes = triples.sum(axis=(0, 1)) + 0.01
    powers = np.stack([np.ones_like(means), means, variances + means**2], axis=-1)
    moments = sizes[:, None, None] * powers
    names = np.array([*_native.merge_states(moments, triples, floor, wanted), wanted])
    merged = np.zeros((wanted, *moments.shape[1:]))
    np.add.at(merged, names[:-1], moments)
    places = ((names[:, None] * (wanted + 1) + names)[..., None] * wanted + names[:-1]).ravel()
    counts = np.bincount(places, triples.ravel()).reshape(wanted + 1, wanted + 1, wanted)
    origin = Gaussians.around(np.zeros((wanted, len(floor))), full=False)
    return origin.updated(merged, floor), counts.astype(np.float64)

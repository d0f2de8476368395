"""Turns a grouping into a tree HMM that labels as it does, less the noise."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _native
from .._base.boxes import coordinates
from .._base.points import points_of, sorted_sample
from .._base.probability import normalised
from .._base.types import Floats, Labels, Sites
from .._features.preprocessor import Sample
from .._features.scaling import Scaling
from .._models.background import RoughBackground
from .._models.bias_field import evaluate_field
from .._models.emissions import Gaussians
from .._models.parameters import Parameters
from .._models.tree_prior import MeanFieldCrf, TreeParameters, TreePrior
from .bias_field import BiasFieldFitter
from .clustering import Opening, field_effects
from .grouping import Grouping
from .lattice import LatticeSample
from .patch_batch import PatchBatch
from .starts import emissions_from_labels
from .tree_em import EmTrainer

#: Gaussians for each class, as far as `_MAX_COMPONENTS` in all allows.
_LOOKS, _MAX_COMPONENTS = 3, 16
#: What a site's evidence counts for, since neighbours in a real image largely repeat each other,
#: and where the heavy tails begin, in nats before that weight.
_EMISSION_WEIGHT, _TAIL = 0.5, 8.0
#: The CRF's weights by squared distance: enough to clear specks, and to leave pen strokes.
_CRF_WEIGHTS = {1: 2.0, 2: 0.5}
_THUMBNAIL_VALUES = 4096


class GroupedModel(NamedTuple):
    parameters: TreeParameters
    background: RoughBackground | None
    class_means: Floats  #: (states, channels): of the sites as they are, with their field
    score: float  #: the patches' log-likelihood per site


def fit_to_grouping(
    grouping: Grouping,
    lattices: LatticeSample,
    sample: Sample,
    trainer: EmTrainer,
    scaling: Scaling,
    smoothness: float,
) -> GroupedModel:
    clustering, source, states = grouping.clustering, grouping.clustering.source, grouping.states
    labels, raw = grouping.on_lattices(), [it.raw for it in lattices.lattices]
    background, patches = None, trainer.batch.patches
    if isinstance(source, Gaussians):
        # These emissions stay, since they are what the field of another image is found with.
        assert source.bias_field and trainer.fitter
        fields = source.bias_field.coefficients
        pairs = zip(lattices.lattices, field_on(lattices, trainer.fitter, fields), strict=True)
        emissions = _matched(
            source, [np.concatenate([it.smooth[0], own], -1) for it, own in pairs], labels
        )
        seen = trainer.fitter.patches(fields)
        effects = field_effects(source, patches, [part[..., -1:] for part in seen])
        patches = list(map(np.subtract, patches, effects))
    else:
        corrected = list(map(np.subtract, raw, clustering.fields))
        emissions = _looks(corrected, clustering.values, labels, states, trainer.floor)
        emissions, seen = _matched(emissions, clustering.values, labels), patches
    if isinstance(source, tuple):
        level = PatchBatch.join(clustering.fields)[PatchBatch.join(labels) >= 0].mean(axis=0)
        background, patches = _without_background(source, level, lattices, sample, patches, scaling)
        emissions = replace(emissions, centres=emissions.centres + level)
        seen = [part + level for part in patches]
    # A class that the patches lack still has its sites on the lattices.
    sizes = np.bincount(PatchBatch.join(labels) + 1, minlength=states + 1)[1:].astype(np.float64)
    prior = TreePrior.counted(_native.count_pairs(grouping.label(patches), states), sizes)
    found = prior.e_step(seen, replace(emissions, log_biases=None), trees=1, seed=0)
    crf = MeanFieldCrf.potts(_CRF_WEIGHTS, trainer.batch.has_depth)
    weight = _EMISSION_WEIGHT / smoothness
    prior = replace(prior, emission_weight=weight, crf=crf, is_local=smoothness <= 1)
    return GroupedModel(
        Parameters(replace(emissions, outlier_level=-_TAIL), prior),
        background,
        emissions_from_labels("diagonal", 1, emissions.means, raw, labels, trainer.floor).means,
        found.log_likelihood / max(len(points_of(patches)), 1),
    )


def _without_background(
    opening: Opening,
    level: Sites,
    lattices: LatticeSample,
    sample: Sample,
    patches: list[Sites],
    scaling: Scaling,
) -> tuple[RoughBackground, list[Sites]]:
    """The background, and the patches of the images that have lattices, less theirs."""
    fields = {owner: it.background(*opening) for owner, it in lattices.overviews.items()}
    corrected = [
        sites - fields[owner].at(coordinates(patch.box))
        for sites, patch, owner in zip(patches, sample.patches, sample.owners, strict=True)
        if owner in fields
    ]
    grids = dict(sorted((it.owner, it.grid) for it in lattices.lattices))
    has_depth = any(grid[0] > 1 for grid in grids.values())
    side = round(_THUMBNAIL_VALUES ** (1 / (2 + has_depth)))
    thumbnails = []
    for owner, grid in grids.items():
        counts = (side if has_depth else 1, side, side)
        small = fields[owner].at(
            [np.linspace(0, n - 1, k) for n, k in zip(grid, counts, strict=True)]
        )
        thumbnails.append((scaling.to_user(small) - scaling.to_user(level)).mean(axis=-1))
    shown = np.array(thumbnails), np.array([*grids.values()])
    return RoughBackground(*opening, level.astype(np.float64), *shown), corrected


def field_on(sample: LatticeSample, fitter: BiasFieldFitter, fields: Floats) -> list[Sites]:
    """The polynomial fields at each lattice's sites, as one channel."""
    return [
        evaluate_field(fields[fitter.field_of[it.owner]], it.grid, it.places)[..., None]
        for it in sample.lattices
    ]


def _looks(
    raw: list[Sites], smooth: list[Sites], labels: list[Labels], states: int, floor: Floats
) -> Gaussians:
    """A mixture for each class, from k-means among its sites. All share one covariance."""
    looks = min(_LOOKS, max(_MAX_COMPONENTS // states, 1))
    values, classes = np.nan_to_num(PatchBatch.join(smooth)), PatchBatch.join(labels)
    components = np.full((1, 1, len(classes)), -1, np.int16)
    centres = np.zeros((states * looks, values.shape[1]))
    for state in np.unique(classes[classes >= 0]).tolist():
        own, first = values[classes == state], state * looks
        found = _native.kmeans_fit(sorted_sample(own, 1024), looks, 1, 0)
        components[..., classes == state] = (
            first + _native.kmeans_assign([own[None, None]], found)[0]
        )
        centres[first : first + looks] = found[np.arange(looks) % len(found)]
    sites = PatchBatch.join(raw)[None, None]
    each = emissions_from_labels("full", 1, centres, [sites], [components], floor)
    assert isinstance(each, Gaussians)
    counts = (
        np.bincount(components.ravel() + 1, minlength=len(centres) + 1)[1:].astype(float) + 1e-9
    )
    each = each.shared(normalised(counts))
    means, covariances = (
        part.reshape(states, looks, *part.shape[2:]) for part in (each.centres, each.covariances)
    )
    return Gaussians(normalised(counts.reshape(states, looks)), means, covariances, pooled=True)


def _matched(emissions: Gaussians, sites: list[Sites], labels: list[Labels]) -> Gaussians:
    """With the biases under which each class is the likeliest at as many sites as it has."""
    classes = PatchBatch.join(labels)
    scores = PatchBatch.join(emissions.native.scores(sites))[classes >= 0].T.copy()
    counts = np.bincount(classes[classes >= 0], minlength=len(scores))
    biases = np.zeros(len(scores))
    for _ in range(min(len(scores) - 1, 3)):
        for state, count in enumerate(counts.tolist()):
            if 0 < count < counts.sum():
                leads = scores[state] - np.delete(scores, state, axis=0).max(axis=0)
                # The least change that gives the state its count.
                last_out, first_in = np.partition(leads, [-count - 1, -count])[-count - 1 :][:2]
                shift = np.clip(0, -first_in, -last_out)
                scores[state] += shift
                biases[state] += shift
    return replace(emissions, log_biases=biases - biases @ counts / counts.sum())

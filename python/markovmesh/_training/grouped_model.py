"""Turns a grouping into a tree HMM that labels as it does, less the noise."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _native
from .._base.points import by_channel
from .._base.probability import normalised
from .._base.types import Array, Floats, Labels, Sites
from .._features.scaling import Scaling
from .._models.background import RoughBackground
from .._models.bias_field import evaluate_field
from .._models.emissions import Gaussians
from .._models.parameters import Parameters
from .._models.tree_prior import MeanFieldCrf, TreeParameters, TreePrior
from .bias_field import BiasFieldFitter
from .clustering import Opening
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
#: k-means sees a class's clusters about this many times in all, each by its size.
_LOOK_POINTS = 256
_THUMBNAIL_VALUES = 4096


class GroupedModel(NamedTuple):
    parameters: TreeParameters
    background: RoughBackground | None
    class_means: Floats  #: (states, channels): of the sites as they are, with their field
    score: float  #: the log-probability per site of the lattices and their labels


def fit_to_grouping(
    grouping: Grouping,
    lattices: LatticeSample,
    trainer: EmTrainer,
    scaling: Scaling,
    smoothness: float,
) -> GroupedModel:
    view, values, states = grouping.clustering.view, grouping.clustering.values, grouping.states
    labels, raw = grouping.on_lattices(), [it.raw for it in lattices.lattices]
    classes, background = PatchBatch.join(labels), None
    sizes = np.bincount(classes + 1, minlength=states + 1)[1:]
    if isinstance(view.source, Gaussians):
        # These emissions stay, since they are what the field of another image is found with.
        emissions = view.source
        assert emissions.bias_field and trainer.fitter
        columns = field_on(lattices, trainer.fitter, emissions.bias_field.coefficients)
        values, seen = (
            [np.concatenate(pair, -1) for pair in zip(parts, columns, strict=True)]
            for parts in ([it.smooth[0] for it in lattices.lattices], raw)
        )
    else:
        seen = view.levelled(raw)
        emissions = _looks(seen, grouping, trainer.floor)
    prior = TreePrior.counted(pairs := grouping.pairs(), sizes.astype(np.float64))
    fits = PatchBatch.join(emissions.native.scores(seen))[np.arange(len(classes)), classes]
    score = fits[classes >= 0].mean() + (pairs * np.log(prior.tables)).sum() / max(pairs.sum(), 1)
    emissions = _matched(emissions, values, classes, sizes)
    if isinstance(view.source, tuple):
        level = by_channel(PatchBatch.join(view.fields)).compress(classes >= 0, axis=1).mean(axis=1)
        background = replace(_background(view.source, level, lattices, scaling), light=view.light)
        emissions = replace(emissions, centres=emissions.centres + level)
    crf = MeanFieldCrf.potts(_CRF_WEIGHTS, trainer.batch.has_depth)
    weight = _EMISSION_WEIGHT / smoothness
    prior = replace(prior, emission_weight=weight, crf=crf, is_local=smoothness <= 1)
    return GroupedModel(
        Parameters(replace(emissions, outlier_level=-_TAIL), prior),
        background,
        emissions_from_labels("diagonal", 1, emissions.means, raw, labels, trainer.floor).means,
        float(score),
    )


def _background(
    opening: Opening, level: Sites, lattices: LatticeSample, scaling: Scaling
) -> RoughBackground:
    grids = dict(sorted((it.owner, it.grid) for it in lattices.lattices))
    has_depth = any(grid[0] > 1 for grid in grids.values())
    side = round(_THUMBNAIL_VALUES ** (1 / (2 + has_depth)))
    thumbnails = []
    for owner, grid in grids.items():
        counts = (side if has_depth else 1, side, side)
        small = (
            lattices.overviews[owner]
            .backgrounds([opening])[0]
            .at([np.linspace(0, n - 1, k) for n, k in zip(grid, counts, strict=True)])
        )
        thumbnails.append((scaling.to_user(small) - scaling.to_user(level)).mean(axis=-1))
    shown = np.array(thumbnails), np.array([*grids.values()])
    return RoughBackground(*opening, level.astype(np.float64), *shown)


def field_on(sample: LatticeSample, fitter: BiasFieldFitter, fields: Floats) -> list[Sites]:
    """The polynomial fields at each lattice's sites, as one channel."""
    return [
        evaluate_field(fields[fitter.field_of[it.owner]], it.grid, it.places)[..., None]
        for it in sample.lattices
    ]


def _looks(raw: list[Sites], grouping: Grouping, floor: Floats) -> Gaussians:
    """A mixture for each class, from k-means among its clusters. All share one covariance."""
    clustering, states = grouping.clustering, grouping.states
    looks = min(_LOOKS, max(_MAX_COMPONENTS // states, 1))
    clusters = PatchBatch.join(clustering.clusters)
    sizes = np.bincount(clusters + 1, minlength=len(grouping.classes))[1:]
    owners, whitened = (
        looks * grouping.classes.clip(0),
        np.zeros((states * looks, raw[0].shape[-1])),
    )
    for state in range(states):
        members = np.flatnonzero(grouping.classes == state)
        own, first = clustering.centres[members], state * looks
        copies = 1 + _LOOK_POINTS * sizes[members] // max(sizes[members].sum(), 1)
        found = _native.kmeans_fit(own.repeat(copies, axis=0), looks, 1, 0)
        owners[members] += np.square(own[:, None] - found).sum(axis=2).argmin(axis=1)
        whitened[first : first + looks] = found[np.arange(looks) % len(found)]
    owners[-1], centres = -1, np.linalg.solve(clustering.whitening, whitened.T).T
    components = owners.take(clusters)[None, None]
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


def _matched(emissions: Gaussians, sites: list[Sites], classes: Labels, counts: Array) -> Gaussians:
    """With the biases under which each class is the likeliest at as many sites as it has."""
    scores = by_channel(PatchBatch.join(emissions.native.scores(sites)).compress(classes >= 0, 0))
    biases, total = np.zeros(len(scores)), scores.shape[1]
    for _ in range(min(len(scores) - 1, 3)):
        # The best score among the earlier states, and among the later ones.
        earlier = np.full_like(scores[0], -np.inf)
        later = [*itertools.accumulate(scores[:0:-1], np.maximum, initial=earlier)]
        for state, count in enumerate(counts.tolist()):
            if 0 < count < total:
                leads = scores[state] - np.maximum(earlier, later[-1 - state])
                leads.partition(-count)
                # The least change that gives the state its count.
                shift = min(max(0, -leads[-count]), -leads[:-count].max())
                scores[state] += shift
                biases[state] += shift
            earlier = np.maximum(earlier, scores[state])
    return replace(emissions, log_biases=biases - biases @ counts / total)

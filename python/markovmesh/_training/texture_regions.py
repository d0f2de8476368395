"""Divides each image of a sample into connected regions, by merging its blocks."""

import math
from itertools import groupby
from operator import itemgetter

import numpy as np

from .. import _native
from .._base.boxes import extents
from .._base.types import Array, Labels, Sites
from .._features.patches import Patch
from .._features.preprocessor import Sample
from .._features.texture import TextureFeatures
from .._features.whitening import against_steps

#: What energies count for beside colours, in regions and in edges: colour tells more things apart.
_ENERGY = 0.25
#: The power of size in the cost of a merge. With Ward's 1, specks take too many of the states.
_BALANCE = 1.3
#: An image's patches are laid out on at most this many times their own sites, to bound the memory.
_MAX_SPARSENESS = 8
#: Without this, merges in a flat area would all be free, and one region would take them in turn.
_LEAST_STEP = 1e-3


def label_means(values: Sites, labels: Array) -> Sites:
    """(labels, channels): the mean of the values (sites, channels) under each label from 0 on."""
    bins = labels.astype(np.intp) + 1
    sums = np.stack([np.bincount(bins, channel) for channel in values.T], axis=1)
    return (sums / np.maximum(np.bincount(bins), 1)[:, None])[1:].astype(np.float32)


def scene_regions(
    sample: Sample, features: TextureFeatures, count: int
) -> tuple[list[Array], Sites]:
    """For each patch the numbers of its regions, and for each region its mean features.

    A whole image has at most `count` regions, which do not depend on the other images.
    """
    numbers: list[Array] = []
    looks: list[Sites] = []
    for _, members in groupby(zip(sample.owners, sample.patches, strict=True), itemgetter(0)):
        patches = [patch for _, patch in members]
        sampled = sum(math.prod(extents(patch.box)) for patch in patches)
        sparseness = math.prod(patches[0].grid) / sampled
        canvas, places = _laid_out(patches, sparseness)
        canvas[..., features.n_colours :] *= _ENERGY
        # Gaps between the patches cut regions into pieces, which only their looks can join again.
        labels = _merged(canvas, features, round(count * min(sparseness, _MAX_SPARSENESS)))
        numbered = np.where(labels < 0, -1, labels + np.intp(sum(map(len, looks))))
        numbers += [numbered[place] for place in places]
        looks.append(label_means(canvas.reshape(labels.size, -1), labels.ravel()))
    return numbers, np.concatenate(looks)


def _laid_out(patches: list[Patch], sparseness: float) -> tuple[Sites, list[tuple[Array, ...]]]:
    """One image's patches in their places, with NaN between, and the index of each one's sites."""
    grid, parts = patches[0].grid, [patch.features.values for patch in patches]
    axes = max(sum(side > 1 for side in grid), 1)
    step = math.ceil((sparseness / _MAX_SPARSENESS) ** (1 / axes))
    shape = [math.ceil(side / step) for side in grid]
    canvas = np.full((*shape, parts[0].shape[-1]), np.nan, np.float32)
    places = [np.ix_(*(np.arange(s.start, s.stop) // step for s in p.box)) for p in patches]
    for part, place in zip(parts, places, strict=True):
        # Of the sites that share a place, one that is present must stay.
        present = ~np.isnan(part).any(axis=-1)
        canvas[tuple(at[present] for at in np.broadcast_arrays(*place))] = part[present]
    return canvas, places


def _merged(values: Sites, features: TextureFeatures, count: int) -> Labels:
    """Adjacent blocks, merged unless an edge parts them."""
    colours, energies = (part.copy() for part in np.split(values, [features.n_colours], -1))
    # Steps in blurred colour find soft edges, and steps in energy find those of texture.
    guides = [colours, *_native.blur([colours], 1), energies]
    strengths = np.sum(_native.edge_steps(guides, volume=features.is_volume), axis=0) + _LEAST_STEP
    if (known := strengths[~np.isnan(strengths)]).size:
        strengths /= known.mean()
    whitened = values @ against_steps([values]).astype(np.float32)
    return _native.merge_regions(whitened, strengths, count, _BALANCE)

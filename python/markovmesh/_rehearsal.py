"""Fits the last step on a rehearsal: the sample's own labels under fresh noise.

There the answer is known, so the step can be tuned on it as one would tune a graph cut.
"""

import math
from collections.abc import Callable

import numpy as np

from . import _native
from ._sheet import Sheet
from ._types import Array, Labels, Sites

#: Gives the sites (sites, columns) of a scene whose true labels are the argument.
Redraw = Callable[[Labels], Sites]


def shuffled(values: Sites, labels: Labels, seed: int) -> Sites:
    """Each site's values (sites, columns) replaced by those of another site with its label."""
    order = np.argsort(labels, kind="stable")
    mixed = np.random.Generator(np.random.PCG64(seed)).permutation(len(labels))
    drawn = np.empty_like(values)
    drawn[order] = values.take(mixed[np.argsort(labels[mixed], kind="stable")], axis=0)
    return drawn


def transplanted(sheet: Sheet, scores: Sites) -> Sites:
    """Each site's values replaced by those at its place in another patch.

    Unlike a shuffle, this keeps the correlation between neighbours.
    """
    shift = sum(map(math.prod, sheet.shapes[: len(sheet.shapes) // 2])) or len(scores) // 2
    foreign = np.roll(scores, shift, axis=0)
    return np.where(np.isnan(foreign), np.roll(np.nan_to_num(scores), 97, axis=0), foreign)


def rehearse(
    forest: _native.Forest,
    emissions: _native.Emissions,
    sheet: Sheet,
    patches: list[Sites],
    redraw: Redraw,
    cuts: list[Sites] | None = None,
) -> Array:
    """The last step's weights. A first fit gives cleaner labels, on which the second is made."""
    labeller = forest
    for _ in range(2):
        labels = sheet.join([part for part, _ in labeller.predict(emissions, patches, cuts=cuts)])
        answers = sheet.split(labels.astype(np.float32)[:, None])
        weights = forest.rehearse(emissions, sheet.split(redraw(labels)), answers, cuts=cuts)
        labeller = forest.with_context(weights, sheet.is_volume)
    return weights

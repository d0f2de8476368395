"""Soft labels for a lattice whose sites already have classes, which strokes then correct.

Kernel ridge regression learns what must be added to those classes' indicators: at a stroke, the
change that it asks for, and at a sample of the other sites, nothing. That sample is trusted far
less, so a stroke overrules the labels under it and those of sites that look like it.
"""

from dataclasses import replace

import numpy as np

from .._base.probability import softmax
from .._base.types import Array, Labels, Sites
from .classifiers import TrainingRows, systematic_sample
from .pseudo_labels import Lattice
from .stroke_kernel import KernelRidge, metric

#: The sites of the first labels that show which features matter, and those in the regression.
_SURVEYED, _ANCHORS = 1500, 300
_STROKE_RIDGE, _ANCHOR_RIDGE = 0.1, 3.0
#: Turns corrected indicators into odds.
_SHARPENING = 4


def corrected_labels(
    lattices: list[Lattice],
    points: list[Sites],
    painted: TrainingRows,
    strokes: Array,
    before: Labels,
    octaves: Array,
    count: int,
    seed: int,
) -> list[Sites]:
    """`points` are the lattices' standardised rows. Of the `painted` rows, whose `strokes` are
    numbered and which had the classes `before`, `count` join the regression."""
    classes = len(painted.shares)
    indicators = np.eye(classes + 1, classes, dtype=np.float32)
    results = [indicators[it.start] for it in lattices]
    if len(painted.states):
        sites = np.concatenate([it.reshape(-1, len(octaves)) for it in points])
        start = np.concatenate([np.where(it.usable, it.start, -1).ravel() for it in lattices])
        shares = np.append(np.bincount(start + 1, minlength=classes + 1)[1:].clip(1) ** -0.5, 0)
        surveyed = systematic_sample(shares[start], _SURVEYED)
        # What a stroke overrules is a kind of its own, which the metric must tell from the rest.
        is_overruled = (before >= 0) & (before != painted.states)
        kinds = np.concatenate([painted.states + classes * is_overruled, start[surveyed]])
        held, kinds = np.unique(kinds, return_inverse=True)
        values = np.concatenate([painted.values, sites[surveyed]])
        rows = replace(painted, values=values, states=kinds, shares=np.ones(len(held)))
        # Neighbours in the sample stand for a stroke.
        groups = np.concatenate([strokes, strokes.max() + 1 + np.arange(_SURVEYED) // 8])
        gains = metric(rows, groups, octaves, seed)

        anchors = surveyed[:: _SURVEYED // _ANCHORS]
        drawn = np.unique(replace(rows, states=kinds[: len(strokes)]).spread_evenly(count))
        first = indicators[before[drawn]]
        if (before < 0).any() or (start < 0).any():
            # Where there were no labels, the anchors say what they would have been.
            guess = KernelRidge.fit(
                gains, sites[anchors], indicators[start[anchors]], _STROKE_RIDGE
            )
            first += guess.at(painted.values[drawn][None, None])[0, 0] * (before[drawn, None] < 0)
            for result, lattice, own in zip(results, lattices, points, strict=True):
                result += guess.at(own) * (lattice.start[..., None] < 0)
        asked = indicators[painted.states[drawn]] - first
        change = KernelRidge.fit(
            gains,
            np.concatenate([painted.values[drawn], sites[anchors]]),
            np.concatenate([asked, np.zeros((len(anchors), classes))]),
            np.repeat([_STROKE_RIDGE, _ANCHOR_RIDGE], [len(drawn), len(anchors)]),
        )
        results = [
            softmax(_SHARPENING * np.log((result + change.at(own)).clip(1e-3)))
            for result, own in zip(results, points, strict=True)
        ]
    return [it.settled(own) for it, own in zip(lattices, results, strict=True)]

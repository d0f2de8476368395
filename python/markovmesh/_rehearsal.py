"""How far neighbouring residuals agree, and scenes with a known answer to fit the last step on."""

import math

import numpy as np

from . import _native
from ._sheet import Sheet
from ._types import Array, Floats, Labels, Sites

#: Sampling and imperfect labels give this much correlation even under white noise.
_SLACK = 0.05
_LEAST_WEIGHT = 0.12


def correlation(sheet: Sheet, residuals: Array, labels: Labels) -> float:
    """The correlation of residuals (sites, channels) between neighbours with the same label.

    It is found from their signs, so neither outliers nor a state's variance count.
    """
    agree = total = 0.0
    signs = np.sign(np.nan_to_num(residuals))
    for earlier, later in sheet.neighbours:
        earlier, later = earlier[::3], later[::3]
        alike = labels[earlier] == labels[later]
        products = signs[earlier[alike]] * signs[later[alike]]
        agree, total = agree + float(products.sum()), total + np.count_nonzero(products)
    return float(np.sin(np.pi / 2 * agree / (total + 50)))


def emission_weight(correlation: float) -> float:
    """What one site's evidence is worth: the effective sample size of an autoregression."""
    rho = max(0.0, (correlation - _SLACK) / (1 - _SLACK))
    return max(_LEAST_WEIGHT, (1 - rho) / (1 + rho))


def shuffled(values: Sites, labels: Labels, seed: int) -> Sites:
    """Each site's values (sites, columns) replaced by those of another site with its label."""
    order = np.argsort(labels, kind="stable")
    mixed = np.random.Generator(np.random.PCG64(seed)).permutation(len(labels))
    drawn = np.empty_like(values)
    drawn[order] = values[mixed[np.argsort(labels[mixed], kind="stable")]]
    return drawn


def transplanted(
    sheet: Sheet, values: Sites, residuals: Array, deviations: Floats, labels: Labels
) -> Sites:
    """Each site with the residual of its like in another patch, so neighbours stay correlated."""
    shift = sum(map(math.prod, sheet.shapes[: len(sheet.shapes) // 2])) or len(values) // 2
    scale = deviations.astype(np.float32)[labels]
    foreign = np.roll(residuals / scale, shift, axis=0) * scale
    drawn = values.copy()
    drawn[:, : residuals.shape[1]] += np.nan_to_num(foreign - residuals)
    return drawn


def rehearse(
    forest: _native.Forest,
    emissions: _native.Emissions,
    sheet: Sheet,
    drawn: Sites,
    labels: Labels,
    cuts: list[Sites] | None = None,
) -> Array:
    """The last step's weights, from sites `drawn` afresh for `labels`."""
    answers = sheet.split(labels.astype(np.float32)[:, None])
    return forest.rehearse(emissions, sheet.split(drawn), answers, cuts=cuts)

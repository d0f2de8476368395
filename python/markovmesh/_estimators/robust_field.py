"""An image's bias field, refitted to the modes of its states.

EM fits means, and pixels that mix two states pull on them, most of all along a mask's edge. That
hardly changes a label, but it shows in a corrected image. Welsch's weights leave them out.
"""

from typing import NamedTuple

import numpy as np

from .._base.boxes import coordinates
from .._base.points import thinned
from .._base.types import Array, Floats
from .._features.patches import take_patches
from .._input.image import Image
from .._models.bias_field import legendre_basis, term_degrees, with_field
from .._models.fitted import Fitted
from .._models.tree_prior import TreePrior
from .._tiling.sampling import SAMPLE_SITES
from .labelling import bias_field_of

_POINTS, _ITERATIONS, _TREES = 12_000, 12, 2
#: Each step is damped as by this many sites that agree with the last, so a rare state stays put.
_DAMPING = 10.0


class RobustField(NamedTuple):
    coefficients: Floats
    centres: Floats  #: (states, channels), in working units
    loadings: Floats


def robust_field(model: Fitted[TreePrior], image: Image) -> RobustField | None:
    """None if the model has no polynomial field. The image remembers it."""
    emissions = model.parameters.emissions
    if not emissions.bias_field or (coefficients := bias_field_of(model, image)) is None:
        return None
    start = RobustField(coefficients, emissions.means, emissions.bias_field.loadings[:, 0])
    key = "robust field", emissions.bias_field.coefficients.tobytes()
    return image.remember(key, lambda: _estimate(model, image, start))


def _estimate(model: Fitted[TreePrior], image: Image, start: RobustField) -> RobustField:
    preprocessor, parameters = model.preprocessor, model.parameters
    if not (patches := take_patches(image, preprocessor.features, SAMPLE_SITES, model.seed)):
        return start
    sites = preprocessor.scaling.apply([patch.features for patch in patches])
    shaded = [
        with_field(part, start.coefficients, image.shape, patch.box)
        for part, patch in zip(sites, patches, strict=True)
    ]
    found = parameters.prior.infer(shaded, parameters.emissions, trees=_TREES, seed=model.seed)
    labels = np.concatenate([own.ravel() for own, _ in found])
    values = np.concatenate([part.reshape(-1, part.shape[-1]) for part in sites])
    grids = (np.meshgrid(*coordinates(patch.box), indexing="ij") for patch in patches)
    places = np.concatenate([np.reshape(grid, (3, -1)) for grid in grids], axis=1)
    used = thinned(np.flatnonzero(~np.isnan(values).any(axis=1)), _POINTS)
    if not len(used):
        return start
    degrees = term_degrees(len(start.coefficients) != len(term_degrees(False)))
    along = zip(places[:, used], image.shape, degrees.T, strict=True)
    terms = np.prod([legendre_basis(at, n)[:, degree] for at, n, degree in along], axis=0)
    field = start
    for _ in range(_ITERATIONS):
        field = _step(field, terms, values[used], labels[used], preprocessor.scaling.floor)
    return field


def _step(
    old: RobustField, terms: Floats, values: Array, labels: Array, floor: Floats
) -> RobustField:
    """Weighted least squares for each state's line, and then for the field."""
    field, centres, loadings = terms @ old.coefficients, old.centres.copy(), old.loadings.copy()
    pulls, stiffness = np.zeros((2, len(field)))
    for state in np.unique(labels):
        own = labels == state
        line = np.column_stack([np.ones(own.sum()), field[own]])
        errors = values[own] - line @ [centres[state], loadings[state]]
        # The median absolute deviation, scaled to a Gaussian's standard deviation.
        variances = np.maximum((1.483 * np.median(np.abs(errors), axis=0)) ** 2, floor)
        weights = np.exp(-0.5 * np.mean(errors**2 / variances, axis=1))
        weighted = line.T * weights
        change = np.linalg.solve(weighted @ line + _DAMPING * np.eye(2), weighted @ errors)
        centres[state], loadings[state] = change + np.array([centres[state], loadings[state]])
        pulls[own] = weights * ((errors - line @ change) @ (loadings[state] / variances))
        stiffness[own] = weights * (loadings[state] ** 2 / variances).sum()
    damping = (1e-3 * _DAMPING * stiffness.mean() + 1e-12) * np.eye(terms.shape[1])
    change = np.linalg.solve((terms.T * stiffness) @ terms + damping, terms.T @ pulls)
    return RobustField(old.coefficients + change, centres, loadings)

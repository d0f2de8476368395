"""First labels and first emissions, from which training sets out."""

import numpy as np

from .. import _native
from .._base.points import or_zero, points_of, thinned, with_next
from .._base.types import Floats, Labels, Sites
from .._models.emissions import Emissions, Gaussians, Histograms, despike

#: A lone value this many deviations beyond all its neighbours is a fault of the sensor.
SPIKE = 5.0
#: So are this many wild values, or fewer, even side by side.
_MIN_WILD_VALUES = 6


def few_values(points: Sites, states: int) -> Sites | None:
    """The distinct points, if there are no more of them than states."""
    if len(np.unique(thinned(points[:, 0], 4 * states + 64))) > states + 1:
        return None
    centres = _native.kmeans_fit(points, states + 1, 1, 0)
    return centres if len(centres) <= states else None


def are_regions(points: Sites) -> bool:
    """Whether neighbours are equal more often than chance has it, as they are not in noise."""
    points = or_zero(points)
    repeats = (points[1:] == points[:-1]).all(axis=1).sum()
    by_chance = (points == np.roll(points, len(points) // 2 + 7, axis=0)).all(axis=1).sum()
    return bool(repeats + 1 >= by_chance + 0.5 * (len(points) - by_chance))


def without_spikes(
    patches: list[Sites], points: Sites, deviations: Floats | float = 1.0
) -> list[Sites]:
    """The patches with wild values tamed, where they stand alone or are very few."""
    limits = np.float32(SPIKE) * np.asarray(deviations, np.float32)
    if not (np.abs(points) > limits).any():
        return patches
    cleaned = despike(patches, np.broadcast_to(limits, points.shape[1]))
    points = points_of(cleaned)
    # Only a channel that has wild values left can have too few of them.
    if (
        len(points) > 100 * _MIN_WILD_VALUES
        and (wild := (np.abs(points) > limits).any(axis=0)).any()
    ):
        bounds = np.full((2, points.shape[1]), [[-np.inf], [np.inf]], np.float32)
        ordered = np.sort(or_zero(points.T[wild]), axis=1)
        bounds[:, wild] = ordered[:, [_MIN_WILD_VALUES, -1 - _MIN_WILD_VALUES]].T
        cleaned = [patch.clip(*bounds) for patch in cleaned]
    return cleaned


def noise_share(points: Sites) -> float:
    """Roughly the share of the deviation that is noise, from steps between nearby sites."""

    def step(lag: int) -> float:
        first, second = with_next(points, 2048, lag)
        sizes = np.einsum("sc->s", np.fmax(np.abs(second - first), 0))
        return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2] / points.shape[1])

    # Steps in a texture grow with distance, and those of noise do not.
    near = step(1)
    return min(near, 2 * near - step(2))


def emissions_from_labels(
    family: str,
    components: int,
    centres: Sites | Floats,
    patches: list[Sites],
    labels: list[Labels],
    floor: Floats,
) -> Emissions:
    """Emissions of a family, fitted to labels whose states lie near `centres`."""
    emissions: Emissions
    if family == "histogram":
        emissions = Histograms.flat(len(centres), patches)
    else:
        emissions = Gaussians.around(centres, full=family == "full")
    emissions = emissions.updated(emissions.native.moments(patches, labels), floor)
    if family == "mixture" and isinstance(emissions, Gaussians):
        return emissions.split(components)
    return emissions

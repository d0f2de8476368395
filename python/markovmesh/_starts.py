"""First labels and first emissions, from which training sets out."""

import numpy as np

from . import _native
from ._emissions import Emissions, Gaussians, Histograms
from ._types import Floats, Labels, Sites

#: k-means looks at no more points than this.
_POINTS = 4096
#: A lone value this many deviations beyond all its neighbours is a fault of the sensor.
_SPIKE = 5.0
#: So are this many wild values, or fewer, even side by side.
_FEWEST = 6
#: Each of these levels of noise calls for one more pass of blurring.
_NOISE_PER_PASS = (0.3, 0.55, 0.75)


def points_of(patches: list[Sites], limit: int | None = None) -> Sites:
    """The sites that are present as (sites, channels), evenly thinned to about `limit`."""
    points = np.concatenate([patch.reshape(-1, patch.shape[-1]) for patch in patches])
    if np.isnan(points[:, 0]).any():
        points = points[~np.isnan(points).all(axis=1)]
    return points if limit is None else points[:: (len(points) // limit) | 1]


def few_values(patches: list[Sites], states: int) -> Sites | None:
    """The distinct sites, if there are no more of them than states."""
    points = points_of(patches)
    if len(np.unique(points[:: (len(points) // 512) | 1, 0])) > states + 1:
        return None
    centres = _native.kmeans_fit(points, states + 1, 1, 0)
    return centres if len(centres) <= states else None


def are_regions(patches: list[Sites]) -> bool:
    """Whether neighbours are equal more often than chance has it, as they are not in noise."""
    points = np.nan_to_num(points_of(patches))
    repeats = (points[1:] == points[:-1]).all(axis=1).sum()
    by_chance = (points == np.roll(points, len(points) // 2 + 7, axis=0)).all(axis=1).sum()
    return bool(repeats + 1 >= by_chance + 0.5 * (len(points) - by_chance))


def outlier_level(channels: int) -> float:
    """The log-density of the heavy tail: it takes over about 4.5 deviations from a state."""
    return -4.0 - 2.0 * channels


def without_spikes(patches: list[Sites], deviations: Floats | float = 1.0) -> list[Sites]:
    """The patches with wild values tamed, where they stand alone or are very few."""
    limits = np.float32(_SPIKE) * np.asarray(deviations, np.float32)
    suspects = [i for i, patch in enumerate(patches) if (np.abs(patch) > limits).any()]
    cleaned = list(patches)
    for i, calm in zip(suspects, _native.despeckle([patches[i] for i in suspects]), strict=True):
        cleaned[i] = np.where(np.abs(patches[i] - calm) > limits, calm, patches[i])
    if suspects and len(points := np.nan_to_num(points_of(cleaned))) > 100 * _FEWEST:
        ranks = [_FEWEST, len(points) - 1 - _FEWEST]
        low, high = np.partition(points.T.copy(), ranks, axis=1)[:, ranks].T
        for i in suspects:
            cleaned[i] = cleaned[i].clip(low, high)
    return cleaned


def noise_share(patches: list[Sites]) -> float:
    """Roughly the share of the deviation that is noise, from steps between neighbours."""
    points = points_of(patches[:: 1 + len(patches) // 16])
    if len(points) < 2:
        return 0.0
    steps = np.sort(np.nan_to_num(np.abs(points[1:] - points[:-1])).sum(axis=1) / points.shape[1])
    return float(steps[len(steps) // 2])


def kmeans_start(
    patches: list[Sites], states: int, passes: int, seed: int, starts: int = 2
) -> tuple[Sites, list[Labels]]:
    """Centres and labels of k-means on the patches, blurred `passes` times."""
    smooth = _native.despeckle(patches)
    centres = few_values(smooth, states)
    if centres is None:
        smooth = _native.blur(smooth, passes) if passes else smooth
        centres = _native.kmeans_fit(points_of(smooth, _POINTS), states, starts, seed)
    return centres, _native.kmeans_assign(smooth, centres)


def published_start(patches: list[Sites], states: int) -> Gaussians:
    """Gaussians that overlap and cover the range (DeMenthon et al., 2000, section 8)."""
    points = np.nan_to_num(points_of(patches)).astype(np.float64)
    low, high = points.min(axis=0), points.max(axis=0)
    means = low + (high - low) * (np.arange(states)[:, None] + 0.5) / states
    return Gaussians.around(means, full=False, variance=((high - low) / states) ** 2 + 1e-6)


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
        emissions = Gaussians.around(centres.astype(np.float64), full=family == "full")
    emissions = emissions.updated(emissions.native.moments(patches, labels), floor)
    if family == "mixture" and isinstance(emissions, Gaussians):
        return emissions.split(components)
    return emissions


def blur_passes(patches: list[Sites]) -> int:
    """How much blurring k-means needs to see through the noise: none for a clean photograph."""
    return int(np.searchsorted(_NOISE_PER_PASS, noise_share(patches)))


def quick_start(
    patches: list[Sites], states: int, spare: int, passes: int, seed: int
) -> tuple[list[Sites], Sites, list[Labels]]:
    """The patches to train on, a centre for each state and up to `spare` more, and first labels."""
    centres = few_values(patches, states)
    if centres is not None:
        labels = _native.kmeans_assign(patches, centres)
    else:
        patches = without_spikes(patches)
        centres, labels = kmeans_start(patches, states + spare, passes, seed, max(passes, 1))
    count = max(states, len(centres))
    return patches, centres[np.minimum(np.arange(count), len(centres) - 1)], labels

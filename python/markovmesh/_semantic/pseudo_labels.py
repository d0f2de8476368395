"""Soft labels for a lattice of unpainted sites, from a first classifier and the strokes' places."""

from typing import NamedTuple

import numpy as np

from .. import _native
from .._base.probability import normalised, softmax
from .._base.types import Array, Floats, Labels, Mask, Sites
from .._models.tree_prior import EdgeModel
from .model import potts_prior

#: Shares are re-estimated as `(mean probability + _RARE) ** _SHARE_POWER`. That is one long step of
#: EM, which run to its end would starve the rare classes that are hard to tell.
_RARE, _SHARE_POWER = 0.1, 1.8
#: The cost of a step of the lattice for a mean squared step in colour, and through other classes.
_COLOUR_COST, _FOREIGN_COST = 0.6, 0.7
#: Closer than this, in steps or in cost, a stroke counts no more.
_NEAR_STEPS, _NEAR_COST = 2.5, 10.0
#: This share of each class's sites, the nearest, count as equally near.
_NEAR_SHARE = 0.25
_MAX_LOCALITY = 3.0
#: For each unit of locality, the powers of the geodesic distance and of the trees' posteriors.
_DISTANCE_POWER, _TREE_POWER = 2.3, 2.7
#: The trees' emission weight, and their edge scale in mean steps.
_EMISSION_WEIGHT, _EDGE_SCALE = 0.1, 2.0
_SHARPENING = 1.5
_SWEEPS = 3
#: In units like Lab's, a larger step is a faulty pixel's.
MAX_STEP = 1e3


class Lattice(NamedTuple):
    """Evenly spaced sites of a chunk that holds strokes. Arrays start (depth, rows, cols)."""

    stride: int
    values: Sites
    colours: Sites
    labels: Labels  #: -1 where a site is not painted
    seeds: Mask  #: for each class, whether a stroke passes through the site's cell
    start: Labels  #: the class that a site had before any stroke, or -1

    @property
    def present(self) -> Mask:
        """Whether a site's cell has any data."""
        return np.asarray(~np.isnan(self.colours[..., 0]))

    @property
    def usable(self) -> Mask:
        """Whether a site can be learned from."""
        return np.asarray(self.present & ~np.isnan(self.values[..., 0]))

    def settled(self, labels: Sites) -> Sites:
        """Changes soft labels so that painted sites are certain, and missing ones have none."""
        is_painted = self.labels >= 0
        labels[is_painted] = np.eye(labels.shape[-1])[self.labels[is_painted]]
        labels[~self.usable] = 0
        return labels


def pseudo_labels(lattices: list[Lattice], probabilities: list[Sites], seed: int) -> list[Sites]:
    """Correct `probabilities`, which assume equal classes, for the classes' shares and places."""
    pairs = list(zip(lattices, probabilities, strict=True))
    mean = np.concatenate([own[it.present] for it, own in pairs]).mean(axis=0)
    log_shares = _SHARE_POWER * np.log(mean + np.float32(_RARE))
    results = []
    for lattice, own in pairs:
        logits = _with_places(lattice, np.log(own + np.float32(1e-4)), log_shares, seed)
        results.append(lattice.settled(softmax(logits * np.float32(_SHARPENING))))
    return results


def _with_places(lattice: Lattice, evidence: Sites, log_shares: Sites, seed: int) -> Sites:
    """Add a prior that falls with the geodesic distance from a class's strokes, and smooth.

    Both count only as far as the classifier itself finds each class near its strokes. So a lone
    object loses its look-alikes, and a field of cells keeps those that were not painted.
    """
    seeds, present, probabilities = lattice.seeds, lattice.present, softmax(evidence + log_shares)
    plain = _geodesic(seeds, [np.ones(seeds.shape, np.float32)] * 3)
    locality = _locality(probabilities[present], plain[present])
    steps = np.nan_to_num(_native.edge_steps([lattice.colours], volume=True)[0]).clip(max=MAX_STEP)
    steps /= (mean_step := max(steps.sum() / max(np.count_nonzero(steps), 1), 1e-6))
    steps **= 2
    steps *= _COLOUR_COST * np.count_nonzero(steps) / max(steps.sum(), 1)
    foreign = _FOREIGN_COST * (1 - probabilities)
    costs = _geodesic(seeds, [foreign + steps[..., [axis]] for axis in range(3)])
    # For a class that lies scattered, most of it far from the strokes, that distance is normal.
    winners = np.where(present, probabilities.argmax(axis=-1), -1)
    usual = [
        np.quantile(costs[winners == k, k], _NEAR_SHARE) if k in winners else 0
        for k in range(seeds.shape[-1])
    ]
    near = np.array(usual, np.float32) + _NEAR_COST
    # The more local the prior is, the less the shares in the whole image say.
    logits = evidence + log_shares / (1 + locality)
    logits -= _DISTANCE_POWER * locality * np.log(((costs + _NEAR_COST) / near).clip(1))
    edges = EdgeModel(_EDGE_SCALE * mean_step, len(seeds) > 1, 1.0)
    prior = potts_prior(np.ones(seeds.shape[-1], int), _EMISSION_WEIGHT, edges)
    ((_, smoothed),) = prior.infer(
        [np.ascontiguousarray(logits)],
        trees=2,
        seed=seed,
        guides=[lattice.colours],
        probabilities=True,
    )
    # Smoothing would wipe out what is thinner than the lattice.
    power = _TREE_POWER * locality * float(_persistence([winners], len(near))[0].mean()) ** 3
    return np.asarray(logits + power * np.log(smoothed + np.float32(0.01)))


def _geodesic(seeds: Mask, costs: list[Sites]) -> Sites:
    """For each class, the least cost from a seed, over paths along the axes with few turns.

    `costs[axis]` is that of entering a site from its predecessor. A class with no seed is
    everywhere as far as any other gets.
    """
    starts = np.where(seeds, 0, np.float32("inf"))
    distances = _native.geodesic_distances(starts, [*map(np.ascontiguousarray, costs)], _SWEEPS)
    return distances.clip(max=np.where(np.isfinite(distances), distances, 0).max())


def _locality(probabilities: Sites, distances: Sites) -> float:
    """The `b` for which odds in proportion to `distance ** -b` best explain the probabilities."""
    thinning = (len(probabilities) // 1500) | 1
    targets = np.ascontiguousarray(probabilities[::thinning].T)
    logs = np.log(np.ascontiguousarray(distances[::thinning].T) + np.float32(_NEAR_STEPS))
    shares, offsets = targets.mean(axis=1) + 1e-6, np.ones(len(targets), np.float32)
    exponents, likelihoods = np.linspace(0, _MAX_LOCALITY, 13, dtype=np.float32), []
    for exponent in exponents:
        odds = np.exp(-exponent * logs)
        for _ in range(3):
            totals, used = offsets @ odds, offsets
            offsets = shares * len(totals) / (odds @ (1 / totals))
        likelihoods.append(np.vdot(targets, np.log(odds * used[:, None] / totals + 1e-9)))
    return float(exponents[np.argmax(likelihoods)])


def _persistence(labels: list[Array], classes: int) -> tuple[Floats, Floats]:
    """Each class's correlation between neighbouring sites, and the share of all other classes."""
    pairs = _native.count_pairs([it.astype(np.int16) for it in labels], classes).sum(axis=0)
    pairs = pairs + pairs.T + 1e-3
    others = 1 - normalised(pairs.sum(axis=1))
    return (1 - (1 - normalised(pairs).diagonal()) / others).clip(1e-9), others


def boundary_rate(lattices: list[Lattice], labels: list[Sites]) -> float:
    """For the thinnest class, the chance that the next site in a direction has another class."""
    pairs = zip(lattices, labels, strict=True)
    winners = [np.where(it.present, own.argmax(axis=-1), -1) for it, own in pairs]
    correlations, others = _persistence(winners, labels[0].shape[-1])
    stride = np.average([it.stride for it in lattices], weights=[it.labels.size for it in lattices])
    # Between lattice sites a class may end and begin again, as in a two-state Markov chain.
    return float((-np.log(correlations) * others).max() / stride)

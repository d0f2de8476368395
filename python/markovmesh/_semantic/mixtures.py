"""The system of Jiten and Merialdo, section 4: Gaussian mixtures, and Viterbi on single trees."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .. import _native
from .._base import checks, progress
from .._base.boxes import extents
from .._base.probability import normalised
from .._base.types import Array, Floats, Labels, Shape, Sites
from .._input.image import Image
from .._models import schema
from .._models.emissions import Gaussians
from .._models.tree_prior import TreePrior
from .describer import Describer, dense
from .examples import Examples, Survey
from .labeller import Output, by_class

_COMPONENTS_PER_STATE = 3
#: A class's first mixture is fitted to no more blocks than this.
_MAX_POINTS = 4000
#: A class's first mixture is only a start, so it is not run to convergence.
_MIXTURE_ITERATIONS = 5
_RULED_OUT = np.float32("-inf")


def _blocks(describer: Describer, image: Image) -> Sites:
    """The features of all of an image's blocks."""
    margin = math.ceil(2**describer.scales / describer.side) * (describer.features == "texture")
    whole = None
    for tile in describer.tiles(image, margin, 0):
        (layer,) = describer.own_features([tile], describer.guides([tile]))
        part = dense([layer], extents(tile.context))[tile.inner]
        whole = np.empty((*tile.grid, part.shape[-1]), np.float32) if whole is None else whole
        whole[tile.core] = part
    assert whole is not None
    return whole


@dataclass(frozen=True)
class _Settled:
    """What is fixed before training."""

    centre: Sites
    spread: Sites
    trees: int
    seed: int

    def standardise(self, blocks: Sites) -> Sites:
        return np.asarray(((blocks - self.centre) / self.spread).clip(-1e6, 1e6))


@dataclass(frozen=True)
class MixtureLabeller:
    describer: Describer
    settled: _Settled
    emissions: Gaussians
    transitions: TreePrior
    owners: Array  #: (states,): each state's class
    history: Floats

    def label(self, images: Iterable[Image], output: Output, spatial: bool) -> Iterator[Array]:
        """Each image's array (depth, rows, cols[, classes]); -1 or NaN where it has no data."""
        for image in images:
            sites = self.settled.standardise(_blocks(self.describer, image))
            if output == "probabilities":
                values: Array = by_class(self._probabilities(sites, spatial), self.owners)
            else:
                values = self._states(sites, spatial)
                values = values if output == "states" else self.owners.astype(np.int16)[values]
            for axis, (n, side) in enumerate(zip(image.shape, self.describer.block, strict=True)):
                values = values.take(np.arange(n) // side, axis)
            if (present := image.read().present()) is not None:
                values[~present] = np.nan if output == "probabilities" else -1
            yield values

    def _states(self, sites: Sites, spatial: bool) -> Labels:
        if spatial:
            return self.transitions.tree().decode(
                self.emissions.native, [sites], self.settled.seed
            )[0][0]
        return np.asarray(self.emissions.native.scores([sites])[0].argmax(axis=-1), np.int16)

    def _probabilities(self, sites: Sites, spatial: bool) -> Sites:
        if spatial:
            trees, seed = self.settled.trees, self.settled.seed
            return self.transitions.infer(
                [sites], self.emissions, trees=trees, seed=seed, probabilities=True
            )[0][1]
        (scores,) = self.emissions.native.scores([sites])
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))

    def to_arrays(self) -> dict[str, Array]:
        arrays = schema.MIXTURE_SETTINGS.write(self.settled) | {"history": self.history}
        return arrays | schema.GAUSSIANS.write(self.emissions)

    @classmethod
    def from_arrays(
        cls,
        arrays: dict[str, Array],
        describer: Describer,
        transitions: TreePrior,
        owners: Array,
    ) -> Self:
        settled = _Settled(**schema.MIXTURE_SETTINGS.read(arrays))
        checks.whole_number("the number of trees", settled.trees, 1, 1024)
        if not (settled.spread > 0).all():
            raise ValueError("a feature's spread is not positive")
        emissions = Gaussians(**schema.GAUSSIANS.read(arrays))
        return cls(describer, settled, emissions, transitions, owners, arrays["history"])


def _votes(labels: Labels, block: Shape, classes: int) -> Array:
    """(depth, rows, cols, classes + 1): each block's pixels by class, the unlabelled ones last."""
    grid = [-(-n // side) for n, side in zip(labels.shape, block, strict=True)]
    votes = np.zeros((*grid, classes + 1), np.int32)
    cells = np.arange(labels.shape[2]) // block[2] * (classes + 1)
    for at in np.ndindex(grid[0], grid[1]):
        band = labels[
            tuple(slice(i * side, (i + 1) * side) for i, side in zip(at, block, strict=False))
        ]
        counts = np.bincount((cells + band % (classes + 1)).ravel(), minlength=votes[at].size)
        votes[at] = counts.reshape(grid[2], -1)
    return votes


def _annotated_blocks(
    examples: Examples, survey: Survey, describer: Describer, has_unannotated: bool
) -> tuple[list[Sites], list[Labels]]:
    """Each image's blocks, and each block's commonest class or -1."""
    count = len(survey.classes)
    images, annotations = [], []
    # For each class, its pixels in the block that has the most of them, and that block.
    fullest: list[tuple[int, int, int]] = [(0, 0, 0)] * count
    for place, image, annotation in examples.read("describing"):
        blocks = _blocks(describer, image)
        votes = _votes(survey.classes.encode(annotation.codes), describer.block, count)
        votes[np.isnan(blocks).all(axis=-1)] = 0
        votes[..., -1] *= has_unannotated
        images.append(blocks)
        annotations.append(np.where(votes.any(axis=-1), votes.argmax(axis=-1), -1).astype(np.int16))
        columns = votes.reshape(-1, count + 1).T
        found = [(int(column.max()), place, int(column.argmax())) for column in columns[:-1]]
        fullest = list(map(max, fullest, found))
    if len(widths := {blocks.shape[-1] for blocks in images}) > 1:
        raise ValueError(f"features returned vectors of different lengths: {sorted(widths)}")
    if not any(count for count, _, _ in fullest):
        raise ValueError("no labelled pixel has all of its channels; check the images' no-data")
    # A class that wins no block is lent a copy of its best one, as an image of its own.
    won = np.unique(np.concatenate([np.unique(labels) for labels in annotations]))
    for label in np.setdiff1d(np.arange(count), won):
        _, place, at = fullest[label]
        images.append(images[place].reshape(1, 1, -1, images[place].shape[-1])[:, :, [at]].copy())
        annotations.append(np.full((1, 1, 1), label, np.int16))
        # The lender would otherwise fit the same block just as well.
        lender = annotations[place].flat[at]
        if sum(np.count_nonzero(labels == lender) for labels in annotations) > 1:
            annotations[place].flat[at] = -1
    if has_unannotated and count not in won:
        raise ValueError("no block is mostly unlabelled; leave unannotated_states at 0")
    return images, annotations


def _class_mixture(
    points: Sites, states: int, floor: float, seed: int
) -> tuple[Floats, Floats, Floats]:
    """One class's states: weights (states, components), and shared means and variances."""
    count = _COMPONENTS_PER_STATE * states
    points = np.nan_to_num(points[:: 1 + len(points) // _MAX_POINTS])
    # A small class has fewer different blocks than components.
    centres = _native.kmeans_fit(points, count, 1, seed)
    centres = centres[np.arange(count) % len(centres)].astype(np.float64)
    sites, floors = [points[None, None]], np.full(points.shape[1], floor)
    parts = Gaussians.around(centres, full=False)
    moments = parts.native.moments(sites, _native.kmeans_assign(sites, centres.astype(np.float32)))
    parts, sizes = parts.updated(moments, floors), parts.sizes(moments) + 1e-3
    mixture = Gaussians(
        normalised(sizes[None]), parts.centres.swapaxes(0, 1), parts.covariances.swapaxes(0, 1)
    )
    one_state = [np.zeros((1, 1, len(points)), np.int16)]
    for _ in range(_MIXTURE_ITERATIONS):
        mixture = mixture.updated(mixture.native.moments(sites, one_state), floors)
    means = np.ascontiguousarray(mixture.centres[None], np.float32)
    (groups,) = _native.kmeans_assign([means], _native.kmeans_fit(means[0, 0], states, 3, seed))
    weights = mixture.weights * (1 + (groups.ravel() == np.arange(states)[:, None]))
    return normalised(weights), mixture.centres[0], mixture.covariances[0, ..., 0]


def _first_emissions(
    images: list[Sites], annotations: list[Labels], states: Array, floor: float, seed: int
) -> Gaussians:
    """Classes with fewer components than the most are padded with ones of no weight."""
    most = _COMPONENTS_PER_STATE * int(states.max())
    weights, centres, variances = [], [], []
    for label, count in enumerate(states.tolist()):
        points = [sites[labels == label] for sites, labels in zip(images, annotations, strict=True)]
        own, means, spreads = _class_mixture(np.concatenate(points), count, floor, seed)
        padded = np.arange(most) % len(means)
        weights.append(np.pad(own, [(0, 0), (0, most - len(means))]))
        centres += [means[padded]] * count
        variances += [spreads[padded, :, None]] * count
    return Gaussians(np.concatenate(weights), np.array(centres), np.array(variances))


def train_mixtures(
    examples: Examples,
    survey: Survey,
    describer: Describer,
    states: Array,
    *,
    min_variance: float,
    iterations: int,
    trees: int,
    seed: int,
) -> MixtureLabeller:
    """Section 4.3. If `states` has an entry past the last class, it is for unannotated areas."""
    images, annotations = _annotated_blocks(
        examples, survey, describer, len(states) > len(survey.classes)
    )
    points = np.ma.masked_invalid(np.concatenate([it.reshape(-1, it.shape[-1]) for it in images]))
    centre, spread = (
        points.mean(axis=0, dtype=float).filled(0),
        points.std(axis=0, dtype=float).filled(0),
    )
    spread = np.where(spread > 1e-6 * np.abs(centre), spread, 1)
    settled = _Settled(centre.astype(np.float32), spread.astype(np.float32), trees, seed)
    images = [settled.standardise(blocks) for blocks in images]
    presence = [~np.isnan(sites).all(axis=-1) for sites in images]

    owners = np.repeat(np.arange(len(states)), states)
    emissions = _first_emissions(images, annotations, states, min_variance, seed)
    is_padding, n = emissions.weights == 0, len(owners)
    transitions = TreePrior(np.full((3, n, n), 1 / n), np.full(n, 1 / n))
    history, given = [], _native.Emissions.given(n)
    for iteration in range(iterations):
        tree, total = transitions.tree(), 0.0
        paths: list[Labels] = []
        for first in range(0, len(images), 64):
            scores = emissions.native.scores(images[first : first + 64])
            for part, labels in zip(scores, annotations[first:], strict=False):
                part[(labels[..., None] >= 0) & (labels[..., None] != owners)] = _RULED_OUT
            fresh = (seed + 1 + iteration * len(images) + first) % 2**63
            for path, log_prob, _ in tree.decode(given, scores, fresh):
                paths.append(np.where(presence[len(paths)], path, np.int16(-1)))
                total += log_prob
        history.append(total / sum(map(np.count_nonzero, presence)) - float(np.log(spread).sum()))
        # A block with no annotation has a say in the transitions, but not in the emissions.
        taught = [
            np.where(known >= 0, path, np.int16(-1))
            for known, path in zip(annotations, paths, strict=True)
        ]
        moments = emissions.native.moments(images, taught)
        emissions = emissions.updated(moments, np.full(len(spread), min_variance))
        emissions = replace(emissions, weights=np.where(is_padding, 0, emissions.weights))
        # Laplace smoothing, which the paper calls Lagrange smoothing.
        pairs = _native.count_pairs(paths, n) + 1
        transitions = TreePrior(normalised(pairs), normalised(pairs.sum(axis=(0, 1))))
        progress.report("training", iteration + 1, iterations)
    return MixtureLabeller(describer, settled, emissions, transitions, owners, np.array(history))

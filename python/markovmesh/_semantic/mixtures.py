"""The system of Jiten and Merialdo, section 4: Gaussian mixtures, and Viterbi on single trees."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .. import _native
from .._base import checks
from .._base.probability import normalised, softmax
from .._base.types import Array, Floats, Labels, Shape, Sites
from .._input.image import Image
from .._models import schema
from .._models.emissions import Emissions, Gaussians
from .._models.parameters import Parameters
from .._models.tree_prior import TreePrior
from .._training.loop import Alignment, train_viterbi
from .examples import Examples
from .extractor import FeatureExtractor
from .model import Output, by_class
from .stats import DatasetStats

_COMPONENTS_PER_STATE = 3
#: A class's first mixture is fitted to no more blocks than this.
_MAX_POINTS = 4000
#: A class's first mixture is only a start, so it is not run to convergence.
_MIXTURE_ITERATIONS = 5


@dataclass(frozen=True)
class MixtureModel:
    extractor: FeatureExtractor
    prior: TreePrior
    state_classes: Array
    emissions: Gaussians
    history: Floats
    centre: Sites
    spread: Sites
    trees: int
    seed: int

    def label(self, images: Iterable[Image], output: Output, spatial: bool) -> Iterator[Array]:
        """Each image's labels or probabilities; -1 or NaN where it has no data."""
        for image in images:
            sites = _standardised(self.extractor.blocks(image), self.centre, self.spread)
            if output == "probabilities":
                values: Array = by_class(self._probabilities(sites, spatial), self.state_classes)
            else:
                values = self._states(sites, spatial)
                values = (
                    values if output == "states" else self.state_classes.astype(np.int16)[values]
                )
            values = self.extractor.expand(values, image.shape)
            if (present := image.read().present()) is not None:
                values[~present] = np.nan if output == "probabilities" else -1
            yield values if self.extractor.is_volume else values[0]

    def _states(self, sites: Sites, spatial: bool) -> Labels:
        if spatial:
            return self.prior.model(self.emissions, seed=self.seed).decode([sites])[0][0]
        return np.asarray(self.emissions.native.scores([sites])[0].argmax(axis=-1), np.int16)

    def _probabilities(self, sites: Sites, spatial: bool) -> Sites:
        if spatial:
            return self.prior.infer(
                [sites], self.emissions, trees=self.trees, seed=self.seed, probabilities=True
            )[0][1]
        return softmax(self.emissions.native.scores([sites])[0]).copy()

    def to_arrays(self) -> dict[str, Array]:
        return schema.MIXTURE_SETTINGS.write(self) | schema.GAUSSIANS.write(self.emissions)

    @classmethod
    def from_arrays(
        cls,
        arrays: dict[str, Array],
        extractor: FeatureExtractor,
        prior: TreePrior,
        state_classes: Array,
        history: Floats,
    ) -> Self:
        emissions, saved = (
            Gaussians(**schema.GAUSSIANS.read(arrays)),
            schema.MIXTURE_SETTINGS.read(arrays),
        )
        checks.whole_number("the number of trees", saved["trees"], 1, 1024)
        if not (saved["spread"] > 0).all():
            raise ValueError("a feature's spread is not positive")
        return cls(extractor, prior, state_classes, emissions, history, **saved)


def _standardised(blocks: Sites, centre: Sites, spread: Sites) -> Sites:
    return np.asarray(((blocks - centre) / spread).clip(-1e6, 1e6))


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
    examples: Examples, stats: DatasetStats, extractor: FeatureExtractor, has_unannotated: bool
) -> tuple[list[Sites], list[Labels]]:
    """Each image's blocks, and each block's commonest class or -1."""
    count = len(stats.classes)
    images, annotations = [], []
    # For each class, its pixels in the block that has the most of them, and that block.
    fullest: list[tuple[int, int, int]] = [(0, 0, 0)] * count
    for place, image, annotation in examples.read("describing"):
        blocks = extractor.blocks(image)
        votes = _votes(stats.classes.encode(annotation.codes), extractor.block, count)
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
    parts, sizes = parts.updated(moments, floors), moments[:, 0, 0] + 1e-3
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
        own, means, diagonals = _class_mixture(np.concatenate(points), count, floor, seed)
        padded = np.arange(most) % len(means)
        weights.append(np.pad(own, [(0, 0), (0, most - len(means))]))
        centres += [means[padded]] * count
        variances += [diagonals[padded, :, None]] * count
    return Gaussians(np.concatenate(weights), np.array(centres), np.array(variances))


def train_mixtures(
    examples: Examples,
    stats: DatasetStats,
    extractor: FeatureExtractor,
    states: Array,
    *,
    min_variance: float,
    iterations: int,
    trees: int,
    seed: int,
) -> MixtureModel:
    """Section 4.3. If `states` has an entry past the last class, it is for unannotated areas."""
    images, annotations = _annotated_blocks(
        examples, stats, extractor, len(states) > len(stats.classes)
    )
    points = np.ma.masked_invalid(np.concatenate([it.reshape(-1, it.shape[-1]) for it in images]))
    centre, spread = (
        points.mean(axis=0, dtype=float).filled(0),
        points.std(axis=0, dtype=float).filled(0),
    )
    spread = np.where(spread > 1e-6 * np.abs(centre), spread, 1)
    standard = centre.astype(np.float32), spread.astype(np.float32)
    images = [_standardised(blocks, *standard) for blocks in images]
    presence = [~np.isnan(sites).all(axis=-1) for sites in images]

    state_classes, n = np.repeat(np.arange(len(states)), states), int(states.sum())
    first = _first_emissions(images, annotations, states, min_variance, seed)

    def unpadded(emissions: Emissions) -> Gaussians:
        assert isinstance(emissions, Gaussians)
        return replace(emissions, weights=np.where(first.weights == 0, 0, emissions.weights))

    def decode(model: Parameters[TreePrior], iteration: int) -> Alignment[TreePrior]:
        emissions, total = unpadded(model.emissions).native, 0.0
        paths: list[Labels] = []
        for at in range(0, len(images), 64):
            scores = emissions.scores(images[at : at + 64])
            for part, labels in zip(scores, annotations[at:], strict=False):
                part[(labels[..., None] >= 0) & (labels[..., None] != state_classes)] = -np.inf
            fresh = (seed + 1 + iteration * len(images) + at) % 2**63
            for path, log_prob, _ in model.prior.model(None, seed=fresh).decode(scores):
                paths.append(np.where(presence[len(paths)], path, np.int16(-1)))
                total += log_prob
        # A block with no annotation counts for the transitions, but not for the emissions.
        annotated = [
            np.where(known >= 0, path, np.int16(-1))
            for known, path in zip(annotations, paths, strict=True)
        ]
        # Laplace smoothing, which the paper calls Lagrange smoothing.
        pairs = _native.count_pairs(paths, n) + 1
        return Alignment(
            emissions.moments(images, annotated),
            TreePrior(normalised(pairs), normalised(pairs.sum(axis=(0, 1)))),
            total / sum(map(np.count_nonzero, presence)) - float(np.log(spread).sum()),
        )

    start = Parameters(first, TreePrior(np.full((3, n, n), 1 / n), np.full(n, 1 / n)))
    # Each round has a fresh tree, so none is the last for want of change.
    floor = np.full(len(spread), min_variance)
    result = train_viterbi(start, decode, floor, max_iter=iterations, tol=-1)
    prior, emissions = result.parameters.prior, unpadded(result.parameters.emissions)
    history = np.array(result.history)
    return MixtureModel(extractor, prior, state_classes, emissions, history, *standard, trees, seed)

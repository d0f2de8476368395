"""The spatial prior of `segment`, `smooth`, the semantic model and video.

Inference averages the exact posteriors of several random dependency trees, whose links may break
at the edges of a guide image. A mean-field CRF then weighs all the neighbours of each site.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from .. import _native
from .._base import checks
from .._base.types import Array, Floats, Labels, Sites, Window
from .emissions import Emissions
from .parameters import Parameters

#: Part of the model format.
_LOCAL_MARGIN = 3


def margin_for(smoothness: float) -> int | None:
    """For a new model. Unless it is made smoother than its data, a wider one labels no better."""
    return 6 if smoothness <= 1 else None


@dataclass(frozen=True)
class EdgeModel:
    """How the steps of a guide image make neighbours independent."""

    scale: float  #: the step at which the chance of a break is half the ceiling
    is_volume: bool
    #: Even the largest step may be noise. The default is part of the model format.
    ceiling: float = 0.9

    def break_probabilities(self, guides: Sequence[Sites]) -> list[Sites]:
        """For each site and axis, the chance that it is cut off from its predecessor."""
        return _native.edge_cuts(guides, self.scale, self.ceiling, volume=self.is_volume)


def neighbour_steps(guides: Sequence[Sites], is_volume: bool) -> Sites:
    """The distances between all neighbours that are present, by which an edge's scale is set."""
    steps = np.concatenate([part.ravel() for part in _native.edge_steps(guides, volume=is_volume)])
    return np.asarray(steps[~np.isnan(steps)])


def typical_step(steps: Sites) -> float:
    """The median, unless flat areas make it meaningless."""
    return max(float(np.median(steps)), 0.3 * float(steps.mean()))


@dataclass(frozen=True)
class MeanFieldCrf:
    """Sets each state's log-odds to a weighted sum of its evidence and its probability nearby."""

    #: One for each pair of opposite offsets, nearest first; zeros up to 22; then one for
    #: neighbours across an edge, and one for the site's own log-evidence.
    weights: Array
    is_volume: bool  #: whose offsets the weights are for

    @classmethod
    def potts(cls, strengths: dict[int, float], is_volume: bool = False) -> Self:
        """With a weight for each squared distance; those left out are 0."""
        squares = np.square(np.indices((7,) * (2 + is_volume)) - 3).sum(axis=0)
        distances = np.sort(squares, axis=None)[1::2][: 16 if is_volume else 18].tolist()
        weights = np.zeros(24, np.float32)
        weights[: len(distances)] = [strengths.get(distance, 0) for distance in distances]
        weights[-1] = 1
        return cls(weights, is_volume)

    @classmethod
    def nearest(cls, strength: float, evidence_weight: float, is_volume: bool) -> Self:
        """A Potts prior on the nearest neighbours, which does not reach across a broken link."""
        weights = np.zeros(24, np.float32)
        weights[: 2 + is_volume], weights[-2:] = strength, (-strength, evidence_weight)
        return cls(weights, is_volume)


class Expectation(NamedTuple):
    """The sums of an E-step."""

    moments: Floats
    pairs: Floats  #: [axis, earlier, later]
    log_likelihood: float
    posteriors: list[Sites]  #: empty unless they were asked for


@dataclass(frozen=True)
class TreePrior:
    tables: Floats  #: [axis, parent, state], for depth, rows and columns
    shares: Floats
    #: Multiplies the log-emissions when trees are averaged.
    emission_weight: float = 1.0
    edges: EdgeModel | None = None
    crf: MeanFieldCrf | None = None
    #: Whether the evidence is so strong that a state depends on the nearest sites alone. Trees
    #: then hardly differ, and tiles need only narrow margins.
    is_local: bool = False
    #: Otherwise, how many sites away a state is still felt, if that is less than the usual margin.
    margin: int | None = None

    @classmethod
    def given(cls, tables: Array, start: Array | None) -> Self:
        """Check the user's tables, of which there is one for each axis of an image or a volume."""
        n = tables.shape[-1]
        tables = checks.distributions("transitions", tables, (3 if len(tables) == 3 else 2, n, n))
        start = np.full(n, 1 / n) if start is None else start
        return cls(tables[[0, -2, -1]], checks.distributions("start", start, (n,)))

    @classmethod
    def counted(cls, pairs: Floats, sizes: Floats | None = None) -> Self:
        """From `pairs[axis, earlier, later]`, and each state's sites if few have neighbours."""
        return cls(*_native.estimate_tree_transitions(pairs, sizes))

    @classmethod
    def of_labels(cls, labels: list[Labels], states: int, *, bridge_gaps: bool = False) -> Self:
        sizes = np.bincount(
            np.concatenate([part.ravel() for part in labels]) + 1, minlength=states + 1
        )
        pairs = _native.count_pairs(labels, states, bridge_gaps=bridge_gaps)
        return cls.counted(pairs, sizes[1:].astype(np.float64))

    @property
    def trees(self) -> int:
        """How many are worth averaging. Part of the model format."""
        return 2 if self.is_local else 8

    @property
    def frequencies(self) -> Floats:
        return np.asarray(self.shares[:, None] * self.tables)

    def is_within(self, tol: float, old: Self) -> bool:
        """Whether no transition's frequency has changed by more than `tol` since `old`."""
        return bool(np.abs(self.frequencies - old.frequencies).max() <= tol)

    def select(self, states: Array) -> Self:
        return replace(
            self, tables=self.tables[:, states][:, :, states], shares=self.shares[states]
        )

    def model(self, emissions: Emissions | None, *, trees: int = 1, seed: int) -> _native.TreeHmm:
        """With the tables alone. Without `emissions`, it takes log-emissions as its sites."""
        scorer = emissions.native if emissions else _native.Emissions.given(len(self.shares))
        return _native.TreeHmm(scorer, self.tables, self.shares, self.emission_weight, trees, seed)

    def infer(
        self,
        sites: Sequence[Sites],
        emissions: Emissions | None = None,
        *,
        trees: int,
        seed: int,
        windows: Sequence[Window] | None = None,
        guides: Sequence[Sites] | None = None,
        probabilities: bool = False,
    ) -> list[tuple[Labels, Sites]]:
        """The labels in each image or its window, and their probabilities if asked for.

        Without `emissions`, the sites are log-emissions. Without `guides`, edges are the sites'.
        """
        model = self.model(emissions, trees=trees, seed=seed)
        if self.crf:
            model = model.with_crf(self.crf.weights, self.crf.is_volume)
        if margin := _LOCAL_MARGIN if self.is_local else self.margin:
            model = model.with_margin(checks.whole_number("the margin", margin, 1, 12))
        cuts = self._cuts(guides or sites)
        return model.predict(sites, windows, cuts=cuts, probabilities=probabilities)

    def e_step(
        self,
        patches: Sequence[Sites],
        emissions: Emissions | None = None,
        *,
        trees: int,
        seed: int,
        guides: Sequence[Sites] | None = None,
        posteriors: bool = False,
        bridge_gaps: bool = False,
    ) -> Expectation:
        """Expected statistics under the trees, without the CRF. Arguments are as for `infer`.

        Where sites seldom touch, `bridge_gaps` counts pairs across the gaps.
        """
        model, cuts = self.model(emissions, trees=trees, seed=seed), self._cuts(guides or patches)
        return Expectation(
            *model.e_step(patches, cuts=cuts, posteriors=posteriors, bridge_gaps=bridge_gaps)
        )

    def with_fitted_crf(
        self,
        patches: Sequence[Sites],
        emissions: Emissions | None,
        targets: list[Labels],
        *,
        trees: int,
        seed: int,
        guides: Sequence[Sites] | None = None,
        potts_offset: float = 0.0,
    ) -> Self:
        """The prior whose CRF best recovers the `targets`, by logistic regression."""
        weights = self.model(emissions, trees=trees, seed=seed).fit_crf(
            patches,
            [part.astype(np.float32)[..., None] for part in targets],
            cuts=self._cuts(guides or patches),
            potts_offset=potts_offset,
        )
        return replace(self, crf=MeanFieldCrf(weights, any(len(patch) > 1 for patch in patches)))

    def _cuts(self, guides: Sequence[Sites]) -> list[Sites] | None:
        return self.edges.break_probabilities(guides) if self.edges else None


TreeParameters = Parameters[TreePrior]


def tree_following(old: TreeParameters, model: _native.TreeHmm) -> TreeParameters:
    """The parameters of a `model` that EM has made from `old`."""
    emissions, tables, shares, fields = model.parts()
    prior = TreePrior(tables, shares, old.prior.emission_weight)
    return Parameters(old.emissions.following(emissions, fields), prior)


def padded(parameters: TreeParameters, states: int | None) -> TreeParameters:
    """Make up the number of states with unused ones."""
    found = len(parameters.prior.shares)
    if states is None or found == states:
        return parameters
    spare = (0, states - found)
    tables = np.pad(parameters.prior.tables, [(0, 0), spare, spare], constant_values=1e-12)
    tables[:, found:, :found] = parameters.prior.shares
    shares = np.pad(parameters.prior.shares, spare, constant_values=1e-12)
    prior = replace(parameters.prior, tables=tables, shares=shares)
    return Parameters(parameters.emissions.select(np.arange(states).clip(max=found - 1)), prior)

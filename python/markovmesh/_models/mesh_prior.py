"""The mesh's transition tables, and their estimate from labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from .. import _native
from .._base import checks
from .._base.probability import normalised
from .._base.types import Array, Floats, HasNative, Labels, Shape, Sites, Window
from .emissions import Emissions
from .outlines import Outlines
from .parameters import Parameters


@dataclass(frozen=True)
class MeshPrior(HasNative):
    table: Floats  #: [left, up, state]
    start: Floats
    first_row: Floats  #: [left, state]
    first_col: Floats  #: [up, state]
    pair_frequencies: Floats  #: [left, up]: how often each pair of neighbours occurs
    shares: Floats
    #: [state, axis], height first: the sizes of regions, which make the mesh semi-Markov
    size_means: Floats | None = None
    size_variances: Floats | None = None
    #: The share of regions whose size the Gamma distributions do not explain.
    outlier_fraction: float = 0.0
    outlines: Outlines | None = None

    @classmethod
    def given(
        cls, table: Array, start: Array | None, first_row: Array | None, first_col: Array | None
    ) -> Self:
        """Check the user's tables. The borders default to the table with both neighbours alike."""
        n = len(table)
        table = checks.distributions("transitions", table, (n, n, n))
        even, alike = np.full(n, 1 / n), table[np.arange(n), np.arange(n)]
        return cls(
            table,
            checks.distributions("start", even if start is None else start, (n,)),
            checks.distributions("first_row", alike if first_row is None else first_row, (n, n)),
            checks.distributions("first_col", alike if first_col is None else first_col, (n, n)),
            np.outer(even, even),
            even,
        )

    def checked(self) -> Self:
        """Refuse what the extension would not notice in a damaged file."""
        self.given(self.table, self.start, self.first_row, self.first_col)
        if (
            len({part is None for part in (self.size_means, self.size_variances, self.outlines)})
            > 1
        ):
            raise ValueError("its region sizes are incomplete")
        if self.outlines is not None:
            self.outlines.checked(len(self.start))
        return self

    @classmethod
    def random(cls, states: int, rng: "np.random.Generator") -> Self:
        table, start, first_row, first_col = (
            normalised(rng.random((states,) * n)) for n in (3, 1, 2, 2)
        )
        return cls.given(table, start, first_row, first_col)

    @classmethod
    def counted(cls, labels: list[Labels], states: int) -> Self:
        return cls.from_counts(_native.count_triples(labels, states))

    @classmethod
    def from_counts(cls, counts: Floats) -> Self:
        """From `counts` [left, up, state], whose last neighbour is the border. No entry is zero."""
        return cls(*_native.estimate_mesh_transitions(counts))

    def with_sizes(self, sizes: tuple[Floats, Floats] | None, outlier_fraction: float) -> Self:
        if sizes is None:
            return self
        return replace(
            self, size_means=sizes[0], size_variances=sizes[1], outlier_fraction=outlier_fraction
        )

    @cached_property
    def native(self) -> _native.MeshPrior:
        borders = self.start, self.first_row, self.first_col
        tables = self.table, *borders, self.pair_frequencies, self.shares
        if self.size_means is None or self.size_variances is None:
            return _native.MeshPrior(tables, None)
        sizes = self.size_means, self.size_variances, self.outlier_fraction
        return _native.MeshPrior(tables, sizes)

    def model(self, emissions: Emissions) -> _native.MeshHmm:
        return _native.MeshHmm(emissions.native, self.native)

    @property
    def frequencies(self) -> Floats:
        return np.asarray(self.pair_frequencies[..., None] * self.table)

    def sample(self, shape: Shape, seed: int) -> Labels:
        return self.native.sample(shape[1:], seed)

    def select(self, states: Array) -> Self:
        pairs = np.ix_(states, states)
        return replace(
            self,
            table=self.table[np.ix_(states, states, states)],
            start=self.start[states],
            first_row=self.first_row[pairs],
            first_col=self.first_col[pairs],
            pair_frequencies=self.pair_frequencies[pairs],
            shares=self.shares[states],
            size_means=None if self.size_means is None else self.size_means[states],
            size_variances=None if self.size_variances is None else self.size_variances[states],
            outlines=self.outlines and self.outlines.select(states),
        )


MeshParameters = Parameters[MeshPrior]


def mesh_following(old: MeshParameters, model: _native.MeshHmm) -> MeshParameters:
    """The parameters of a `model` that training has made from `old`."""
    emissions, tables, sizes = model.parts()
    prior = MeshPrior(*tables).with_sizes(sizes, old.prior.outlier_fraction)
    return Parameters(old.emissions.following(emissions), prior)


def is_tiled(parameters: MeshParameters, refine: bool) -> bool:
    """A tile's edge would cut regions short."""
    return bool(refine) and parameters.prior.size_means is None


def label_with_mesh(
    parameters: MeshParameters,
    images: list[Sites],
    refine: bool,
    windows: list[Window] | None = None,
) -> list[Labels]:
    model = parameters.prior.model(parameters.emissions)
    decodings = model.decode(images, windows, tiled=is_tiled(parameters, refine), refine=refine)
    return [labels for labels, _, _ in decodings]

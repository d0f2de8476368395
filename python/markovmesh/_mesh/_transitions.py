"""The mesh's transition tables, and their estimate from labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from .. import _checks, _native, _storage
from .._training import logs, normalised
from .._types import Array, Floats, HasNative, Labels
from ._outlines import Outlines


@dataclass(frozen=True)
class MeshTransitions(HasNative):
    table: Floats  #: [left, up, state]
    start: Floats
    first_row: Floats  #: [left, state]
    first_col: Floats  #: [up, state]
    contexts: Floats  #: [left, up]: how often each pair of neighbours occurs
    shares: Floats
    #: [state, axis], height first: the sizes of regions, which make the mesh semi-Markov
    size_means: Floats | None = None
    size_variances: Floats | None = None
    #: The share of regions whose size the Gamma distributions do not explain.
    surprises: float = 0.0
    outlines: Outlines | None = None

    @classmethod
    def given(
        cls, table: Array, start: Array | None, first_row: Array | None, first_col: Array | None
    ) -> Self:
        """Check the user's tables. The borders default to the table with both neighbours alike."""
        n = len(table)
        table = _checks.distributions("transitions", table, (n, n, n))
        even, alike = np.full(n, 1 / n), table[np.arange(n), np.arange(n)]
        return cls(
            table,
            _checks.distributions("start", even if start is None else start, (n,)),
            _checks.distributions("first_row", alike if first_row is None else first_row, (n, n)),
            _checks.distributions("first_col", alike if first_col is None else first_col, (n, n)),
            np.outer(even, even),
            even,
        )

    @classmethod
    def restored(cls, prefix: str, arrays: dict[str, Array]) -> Self:
        """Checked tables from a model file."""
        tables = _storage.restore(cls, prefix, arrays)
        cls.given(tables.table, tables.start, tables.first_row, tables.first_col)
        if (tables.size_means is None) != (tables.size_variances is None):
            raise ValueError("its region sizes are incomplete")
        if tables.size_means is None:
            return tables
        outlines = _storage.restore(Outlines, f"{prefix}.outlines", arrays)
        return replace(tables, outlines=outlines.checked(len(tables.start)))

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
        table, first_row, first_col, contexts, shares = _native.mesh_frequencies(counts)
        return cls(table, shares, first_row, first_col, contexts, shares)

    def with_sizes(self, sizes: tuple[Floats, Floats] | None, surprises: float) -> Self:
        if sizes is None:
            return self
        return replace(self, size_means=sizes[0], size_variances=sizes[1], surprises=surprises)

    @cached_property
    def native(self) -> _native.Mesh:
        tables = logs(self.table), logs(self.start), logs(self.first_row), logs(self.first_col)
        if self.size_means is None or self.size_variances is None:
            return _native.Mesh(*tables)
        return _native.Mesh(*tables, (self.size_means, self.size_variances, self.surprises))

    @property
    def frequencies(self) -> Floats:
        return np.asarray(self.contexts[..., None] * self.table)

    def select(self, states: Array) -> Self:
        pairs = np.ix_(states, states)
        return replace(
            self,
            table=self.table[np.ix_(states, states, states)],
            start=self.start[states],
            first_row=self.first_row[pairs],
            first_col=self.first_col[pairs],
            contexts=self.contexts[pairs],
            shares=self.shares[states],
            size_means=None if self.size_means is None else self.size_means[states],
            size_variances=None if self.size_variances is None else self.size_variances[states],
            outlines=self.outlines and self.outlines.select(states),
        )

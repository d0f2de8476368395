"""The tree's transition tables, and their estimate from counts of neighbours."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .. import _checks, _native
from .._training import logs, normalised
from .._types import Array, Floats, Labels, Sites

#: Even the largest step may be noise.
_MOST_CUT = 0.9


@dataclass(frozen=True)
class TreeTransitions:
    tables: Floats  #: [axis, parent, state], for depth, rows and columns
    shares: Floats
    #: Multiplies the log-emissions when trees are averaged.
    weight: float = 1.0
    #: The weights of the last step, which looks all around a site.
    context: Array | None = None
    #: If given, the step between neighbours at which a site is as likely to be cut off as not.
    contrast: float | None = None

    @classmethod
    def given(cls, tables: Array, start: Array | None) -> Self:
        """Check the user's tables, of which there is one for each axis of an image or a volume."""
        n = tables.shape[-1]
        tables = _checks.distributions("transitions", tables, (3 if len(tables) == 3 else 2, n, n))
        start = np.full(n, 1 / n) if start is None else start
        return cls(tables[[0, -2, -1]], _checks.distributions("start", start, (n,)))

    @classmethod
    def counted(cls, pairs: Floats, sizes: Floats | None = None, weight: float = 1.0) -> Self:
        """From `pairs[axis, earlier, later]`, lightly smoothed.

        `sizes` counts each state's sites, which matters when few of them have neighbours. An axis
        along which there were no neighbours borrows the other axes' counts.
        """
        sizes = pairs.sum(axis=(0, 1)) + pairs.sum(axis=(0, 2)) if sizes is None else sizes
        shares = normalised(sizes + 1e-3)
        pairs = np.where(pairs.any(axis=(1, 2), keepdims=True), pairs, pairs.sum(axis=0))
        return cls(normalised(pairs + (0.5 * shares + 1e-4)), shares, weight)

    @classmethod
    def of_labels(cls, labels: list[Labels], states: int) -> Self:
        sizes = np.bincount(
            np.concatenate([part.ravel() for part in labels]) + 1, minlength=states + 1
        )
        return cls.counted(_native.count_pairs(labels, states), sizes[1:].astype(np.float64))

    @property
    def frequencies(self) -> Floats:
        return np.asarray(self.shares[:, None] * self.tables)

    def evened(self, amount: float) -> Self:
        """Move by `amount` toward tables in which a state that ends is followed by any other.

        A blurred edge between two states looks like a rim of a third, and counted tables would
        learn to prefer that.
        """
        same = np.eye(len(self.shares))
        stays = np.diagonal(self.tables, 0, 1, 2)[..., None]
        others = normalised(np.sqrt(self.shares) * (1 - same) + 1e-12)
        even = stays * same + (1 - stays) * others
        return replace(self, tables=self.tables + amount * (even - self.tables))

    def select(self, states: Array) -> Self:
        return replace(
            self, tables=self.tables[:, states][:, :, states], shares=self.shares[states]
        )

    def cuts(self, images: list[Sites], is_volume: bool) -> list[Sites] | None:
        """Each site's chance of being cut off from its predecessors, by the steps to them."""
        if self.contrast is None:
            return None
        return _native.edge_cuts(images, self.contrast, _MOST_CUT, volume=is_volume)

    def tree(self) -> _native.Tree:
        """Exact inference on one tree at a time."""
        return _native.Tree(logs(self.tables), logs(self.shares))

    def forest(self, trees: int, seed: int, weight: float = 1.0) -> _native.Forest:
        """Posteriors averaged over `trees` trees, with a further `weight` on the emissions."""
        return _native.Forest(
            logs(self.tables), logs(self.shares), self.weight * weight, trees, seed
        )

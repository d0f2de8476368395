"""Merges states, always the two whose union costs the labelling the least log-probability.

k-means spends states on whatever lowers the squared error, such as the halves of one noisy region.
Starting with too many and merging keeps those that differ in place as well as in value.
"""

import numpy as np

from ._emissions import Gaussians
from ._types import Floats

#: A site has two parents, which together tell about this many times as much as one.
_CONTEXT_WEIGHT = 1.3


def merge_states(
    gaussians: Gaussians, triples: Floats, wanted: int, floor: Floats
) -> tuple[Gaussians, Floats]:
    """The diagonal Gaussians and the counts of triples for the `wanted` states that remain."""
    means, variances = gaussians.centres[:, 0], gaussians.covariances[:, 0, :, 0]
    sizes = triples.sum(axis=(0, 1)) + 0.01
    moments = sizes[:, None, None] * np.stack(
        [np.ones_like(means), means, variances + means**2], -1
    )
    pairs = triples[:-1, :-1].sum(axis=0) + triples[:-1, :-1].sum(axis=1)
    pairs = (pairs + pairs.T) / 4
    names = np.arange(len(triples))
    while len(moments) > wanted:
        gains = _emission_gains(moments, floor) + _transition_gains(pairs)
        np.fill_diagonal(gains, -np.inf)
        kept, lost = sorted(divmod(int(gains.argmax()), len(gains)))
        moments[kept] += moments[lost]
        pairs[kept] += pairs[lost]
        pairs[:, kept] += pairs[:, lost]
        others = np.arange(len(moments)) != lost
        moments, pairs = moments[others], pairs[others][:, others]
        names[names == lost] = kept
        names[names > lost] -= 1
    places = np.ravel_multi_index(
        np.ix_(names, names, names[:-1]), (wanted + 1, wanted + 1, wanted)
    )
    merged = np.bincount(places.ravel(), triples.ravel()).reshape(wanted + 1, wanted + 1, wanted)
    origin = Gaussians.around(np.zeros((wanted, len(floor))), full=False)
    return origin.updated(moments, floor), merged.astype(np.float64)


def _emission_gains(moments: Floats, floor: Floats) -> Floats:
    """[a, b]: the change in log-likelihood when one diagonal Gaussian covers both states."""
    counts, sums, squares = (part[:, None] + part for part in np.moveaxis(moments, -1, 0))
    variances = np.maximum(squares / counts - (sums / counts) ** 2, floor)
    together = -0.5 * (counts * np.log(variances)).sum(axis=-1)
    alone = together.diagonal() / 2
    return np.asarray(together - alone[:, None] - alone)


def _transition_gains(pairs: Floats) -> Floats:
    """[a, b]: the change in the labels' log-probability, from symmetric counts of neighbours."""
    a, b = pairs.diagonal()[:, None], pairs.diagonal()
    # The table's rows and columns are alike, so both change by `rows`, apart from where they cross.
    rows = _pooling(pairs[:, None], pairs).sum(axis=-1) - _pooling(a, pairs) - _pooling(b, pairs)
    crossing = _n_log_n(a + b + 2 * pairs) - _n_log_n(a) - _n_log_n(b) - 2 * _n_log_n(pairs)
    sizes = pairs.sum(axis=1)
    shares = _pooling(sizes[:, None], sizes)
    return np.asarray(shares + _CONTEXT_WEIGHT * (2 * rows + crossing - 2 * shares))


def _pooling(a: Floats, b: Floats) -> Floats:
    return _n_log_n(a + b) - _n_log_n(a) - _n_log_n(b)


def _n_log_n(counts: Floats) -> Floats:
    return np.asarray(counts * np.log(np.maximum(counts, 1e-9)))

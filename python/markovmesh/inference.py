"""Inference on your own scores.

All arguments are natural logarithms, and may hold minus infinity. `log_emissions` is
(rows, cols, states).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._base.types import Array, Decoding, Floats

__all__ = [
    "Decoding",
    "TreeDecoding",
    "TreePosteriors",
    "mesh_viterbi",
    "tree_posteriors",
    "tree_viterbi",
]


class TreeDecoding(NamedTuple):
    """The most probable labels, and the log of their joint probability with the image."""

    labels: NDArray[np.int16]
    log_prob: float


class TreePosteriors(NamedTuple):
    """P(state | image) as (rows, cols, states), and log P(image)."""

    probabilities: NDArray[np.float32]
    log_likelihood: float


def _scores(log_emissions: ArrayLike) -> Array:
    scores = np.asarray(log_emissions)
    if scores.ndim != 3 or not scores.size:
        raise ValueError(f"log_emissions has shape {scores.shape}; it must be (rows, cols, states)")
    return np.require(scores, np.float32 if scores.dtype == np.float32 else np.float64, "A")[None]


def _table(name: str, values: ArrayLike, *shape: int) -> Floats:
    table = np.array(values, dtype=np.float64)
    if table.shape != shape:
        raise ValueError(f"{name} has shape {table.shape}, but {shape[0]} states need {shape}")
    return table


def mesh_viterbi(
    log_emissions: ArrayLike,
    log_transitions: ArrayLike,
    log_start: ArrayLike,
    log_first_row: ArrayLike,
    log_first_col: ArrayLike,
) -> Decoding:
    """Approximately the most probable labels of a Markov mesh (DeMenthon et al., 2000).

    It is exact on one row or one column. `log_transitions` is [left, up, state], and the tables of
    the first row and column are [previous, state]. Each site takes the state that most backward
    paths reach, and its ambiguity is the entropy of their shares. With hard zeros those votes can
    give a forbidden triple, and `log_prob` is then minus infinity.
    """
    scores = _scores(log_emissions)
    n = scores.shape[-1]
    labels, log_prob, ambiguity = _native.mesh_viterbi(
        scores,
        _table("log_transitions", log_transitions, n, n, n),
        _table("log_start", log_start, n),
        _table("log_first_row", log_first_row, n, n),
        _table("log_first_col", log_first_col, n, n),
    )
    return Decoding(labels[0], log_prob, ambiguity[0])


def _tree(
    scores: Array,
    log_horizontal: ArrayLike,
    log_vertical: ArrayLike,
    log_start: ArrayLike,
    parent_is_up: ArrayLike,
) -> tuple[Floats, Floats, NDArray[np.uint8]]:
    n = scores.shape[-1]
    vertical = _table("log_vertical", log_vertical, n, n)
    tables = np.stack([vertical, vertical, _table("log_horizontal", log_horizontal, n, n)])
    is_up = np.asarray(parent_is_up)
    if is_up.shape != scores.shape[1:3]:
        raise ValueError(f"parent_is_up has shape {is_up.shape}, but {scores.shape[1:3]} is needed")
    axes = np.where(is_up, np.uint8(1), np.uint8(2))
    return tables, _table("log_start", log_start, n), axes[None]


def tree_viterbi(
    log_emissions: ArrayLike,
    log_horizontal: ArrayLike,
    log_vertical: ArrayLike,
    log_start: ArrayLike,
    parent_is_up: ArrayLike,
) -> TreeDecoding:
    """The most probable labels on one dependency tree, exactly (Jiten and Merialdo).

    The tables are [parent, state]. `parent_is_up` is (rows, cols): true where a site hangs from
    the one above it and false where from the one to its left. Whatever it says, the first row
    hangs left and the first column up.
    """
    scores = _scores(log_emissions)
    tree = _tree(scores, log_horizontal, log_vertical, log_start, parent_is_up)
    labels, log_prob = _native.tree_viterbi(scores, tree)
    return TreeDecoding(labels[0], log_prob)


def tree_posteriors(
    log_emissions: ArrayLike,
    log_horizontal: ArrayLike,
    log_vertical: ArrayLike,
    log_start: ArrayLike,
    parent_is_up: ArrayLike,
) -> TreePosteriors:
    """Each site's exact posterior on one dependency tree. Arguments are as for `tree_viterbi`."""
    scores = _scores(log_emissions)
    tree = _tree(scores, log_horizontal, log_vertical, log_start, parent_is_up)
    probabilities, log_likelihood = _native.tree_posteriors(scores, tree)
    return TreePosteriors(probabilities[0], log_likelihood)

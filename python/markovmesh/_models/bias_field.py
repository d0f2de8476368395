"""Uneven light: a smooth field that moves every state's mean.

State k has the mean `centre[k] + loading[k] * field(site)`. The field is a polynomial of low
degree, one for each image, and reaches the emissions as a last column of the sites.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from .._base import checks
from .._base.boxes import coordinates, whole
from .._base.types import Array, Box, Floats, Shape, Sites

#: Part of the model format, as are the order and the scale of the terms.
_DEGREE = 4
#: The field is constant along an axis with fewer sites than this.
_SHORTEST = 24


@dataclass(frozen=True)
class BiasField:
    #: (states, components, channels): how far a mean moves per unit of the field
    loadings: Floats
    #: (images, terms): the fields of the training images
    coefficients: Floats
    #: (images, 3): the number of sites along each axis of those images
    grids: Array

    def check(self, centres: Shape) -> None:
        """Refuse what the extension would not notice in a damaged file."""
        if self.loadings.shape != centres:
            raise ValueError(f"its loadings have shape {self.loadings.shape}")
        for part in (self.loadings, self.coefficients, self.grids):
            checks.single_precision("its bias field", part)
        evaluate_field(self.coefficients[0], (1, 1, 1))

    def select(self, states: Array) -> Self:
        return replace(self, loadings=self.loadings[states])


@cache
def term_degrees(is_volume: bool) -> Array:
    """(terms, 3): each term's degree along each axis, the constant first."""
    limits = (_DEGREE * is_volume, _DEGREE, _DEGREE)
    every = itertools.product(*(range(limit + 1) for limit in limits))
    return np.array([degrees for degrees in every if sum(degrees) <= _DEGREE - is_volume])


def legendre_basis(places: Array, extent: Array | int) -> Floats:
    """(places, degree): polynomials with a mean square of 1 over an axis."""
    curves = np.polynomial.legendre.legvander((2 * places + 1) / extent - 1, _DEGREE)
    table = np.ascontiguousarray(curves) * np.sqrt(2 * np.arange(_DEGREE + 1) + 1)
    table[:, 1:] *= np.reshape(np.asarray(extent) >= _SHORTEST, (-1, 1))
    return np.asarray(table)


def evaluate_field(field: Floats, grid: Shape, places: Sequence[Array] = ()) -> Sites:
    """The field (depth, rows, cols) of an image with `grid` sites, or at some coordinates."""
    places = places or coordinates(whole(grid))
    table = np.zeros((_DEGREE + 1,) * 3)
    table[tuple(term_degrees(len(field) != len(term_degrees(False))).T)] = field
    z, y, x = map(legendre_basis, places, grid)
    lines = np.einsum("zbc,yb->zyc", np.einsum("abc,za->zbc", table, z), y).astype(np.float32)
    return np.asarray(np.einsum("zyc,cx->zyx", lines, np.ascontiguousarray(x.T, np.float32)))


def with_field(sites: Sites, field: Floats | None, grid: Shape, box: Box | None = None) -> Sites:
    """The sites of a box, with the field as the last column that shaded emissions expect."""
    if field is None:
        return sites
    return np.concatenate(
        [sites, evaluate_field(field, grid, coordinates(box or ()))[..., None]], axis=-1
    )

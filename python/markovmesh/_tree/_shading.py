"""Uneven light: a smooth field that moves every state's mean.

State k has the mean `centre[k] + loading[k] * field(site)`. The field is a polynomial of low
degree, one for each image.
"""

import itertools
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from .. import _native
from .._emissions import Gaussians
from .._patches import Patch
from .._points import thinned
from .._types import Array, Box, Floats, Shape, Sites
from ._sheet import Sheet

_DEGREE = 4
#: The field is constant along an axis with fewer sites than this.
_SHORTEST = 24
#: The field is fitted to sums over cells of this side.
_CELL = 6
#: About how many sites those sums take in.
_POINTS = 6000
#: An image with fewer patches than this cannot have a field of its own in training.
_FEWEST_PATCHES = 12


@cache
def _degrees(is_volume: bool) -> Array:
    """(terms, 3): each term's degree along each axis, the constant first."""
    limits = (_DEGREE * is_volume, _DEGREE, _DEGREE)
    every = itertools.product(*(range(limit + 1) for limit in limits))
    return np.array([degrees for degrees in every if sum(degrees) <= _DEGREE - is_volume])


def _legendre(places: Array, extent: Array | int) -> Floats:
    """(places, degree): polynomials with a mean square of 1 over an axis."""
    x = (2 * places + 1) / extent - 1
    curves = [x * 0 + 1, x]
    for n in range(1, _DEGREE):
        curves.append(((2 * n + 1) * x * curves[n] - n * curves[n - 1]) / (n + 1))
    table = np.stack(curves, axis=1) * np.sqrt(2 * np.arange(_DEGREE + 1) + 1)
    table[:, 1:] *= np.reshape(np.asarray(extent) >= _SHORTEST, (-1, 1))
    return np.asarray(table)


def evaluate(field: Floats, grid: Shape, box: Box | None = None) -> Sites:
    """The field (depth, rows, cols) of an image with `grid` sites, or of a box in it."""
    box = box or tuple(slice(0, n) for n in grid)
    table = np.zeros((_DEGREE + 1,) * 3)
    table[tuple(_degrees(len(field) != len(_degrees(False))).T)] = field
    z, y, x = (_legendre(np.arange(s.start, s.stop), n) for s, n in zip(box, grid, strict=True))
    lines = np.einsum("zbc,yb->zyc", np.einsum("abc,za->zbc", table, z), y).astype(np.float32)
    return np.asarray(np.einsum("zyc,cx->zyx", lines, np.ascontiguousarray(x.T, np.float32)))


def with_field(sites: Sites, field: Floats | None, grid: Shape, box: Box | None = None) -> Sites:
    """The sites of a box, with the field as the last column that shaded emissions expect."""
    if field is None:
        return sites
    return np.concatenate([sites, evaluate(field, grid, box)[..., None]], axis=-1)


class FieldFitter:
    """Fits fields to the patches of a sheet."""

    def __init__(self, sheet: Sheet, patches: list[Patch], owners: list[int]) -> None:
        is_volume = sheet.is_volume
        images = np.unique(owners, return_inverse=True)[1]
        if len(patches) < _FEWEST_PATCHES * (images.max() + 1):
            images[:] = 0
        self._count = int(images.max()) + 1
        self._grids = np.array([patch.grid for patch in patches])[
            np.unique(images, return_index=True)[1]
        ]
        cells, centres = zip(*map(_cells, sheet.shapes), strict=True)
        sizes = [len(own) for own in centres]
        firsts = np.cumsum([0, *sizes]).tolist()
        self._cell = np.concatenate([a + b for a, b in zip(firsts, cells, strict=False)])
        self._image = np.repeat(images, sizes).astype(np.uint32)
        places = np.concatenate(centres)
        places += np.repeat([[span.start for span in patch.box] for patch in patches], sizes, 0)
        extents = np.repeat([patch.grid for patch in patches], sizes, 0)
        self._terms = np.ones((firsts[-1], len(_degrees(is_volume))))  #: (cells, terms)
        for axis, degrees in enumerate(_degrees(is_volume).T):
            if degrees.any():
                self._terms *= _legendre(places[:, axis], extents[:, axis])[:, degrees]
        orders = _degrees(is_volume).sum(axis=1)
        pliant = 1e-4 * orders**2 + 1e-6
        self._stiffness = {False: pliant, True: np.where(orders > 2, 1e3, pliant)}
        self._shares = np.bincount(self._cell, sheet.present) / sheet.size
        complete = ~np.isnan(np.einsum("sc->s", sheet.values))
        used = np.flatnonzero(complete if 2 * complete.sum() > sheet.size else sheet.present)
        self._used = thinned(used, _POINTS)
        self._used_cell = self._cell[self._used].astype(np.uint32)
        self._values = np.nan_to_num(
            sheet.values.take(self._used, axis=0).T.copy()
        )  #: (channels, used)
        self._shaded = np.concatenate([sheet.values, sheet.values[:, :1]], axis=1)
        self._patches = sheet.split(self._shaded)

    def _at_cells(self, fields: Floats) -> Floats:
        if self._count == 1:
            return np.asarray(np.einsum("ct,t->c", self._terms, fields[0]))
        return np.asarray(np.einsum("ct,ct->c", self._terms, fields[self._image]))

    def at_sites(self, fields: Floats) -> Sites:
        return np.asarray(self._at_cells(fields).astype(np.float32).take(self._cell))

    def patches(self, fields: Floats) -> list[Sites]:
        """The patches with the field as a last column. The next call overwrites them."""
        self._shaded[:, -1] = self.at_sites(fields)
        return self._patches

    def _solve(self, pulls: Sites, *, stiff: bool) -> Floats:
        """The fields that come nearest to `pulls[0] / pulls[1]`; `stiff` ones are quadratic."""
        return _native.fit_fields(
            self._terms, self._image, self._used_cell, pulls, self._stiffness[stiff]
        )

    def background(self) -> tuple[Floats, Floats]:
        """Fields that follow the commonest class, and each channel's loading on them."""
        values = self._values.T.astype(np.float64)
        brightness, weights = values.mean(axis=1), np.ones(len(values))
        for _ in range(6):
            fields = self._solve(np.array([weights * brightness, weights], np.float32), stiff=True)
            field = self._at_cells(fields)[self._used_cell]
            errors = np.abs(brightness - field)
            weights = 1 / (1 + (errors / (1.5 * np.median(errors[::7]) + 1e-6)) ** 2) ** 2
        field -= np.average(field, weights=weights)
        loadings = np.einsum("s,sc->c", weights * field, values) / (
            (weights * field**2).sum() + 1e-12
        )
        return fields, loadings

    def refit(self, emissions: Gaussians, posteriors: Sites, *, stiff: bool) -> Floats:
        """New fields for these emissions, given each site's posterior (sites, states)."""
        field = None
        if emissions.fields is not None:
            field = self._at_cells(emissions.fields).astype(np.float32).take(self._used_cell)
        chances = posteriors.take(self._used, axis=0)
        return self._solve(
            _native.field_pulls(_arrays(emissions), self._values, chances, field), stiff=stiff
        )

    def mean_square(self, fields: Floats) -> float:
        return float(self._at_cells(fields) ** 2 @ self._shares)

    def standardised(self, emissions: Gaussians) -> Gaussians:
        """The same model, with fields whose mean is 0 and whose variance is 1."""
        assert emissions.loadings is not None and emissions.fields is not None
        field = self._at_cells(emissions.fields)
        mean = field @ self._shares
        spread = np.sqrt((field - mean) ** 2 @ self._shares) + 1e-9
        fields = emissions.fields.copy()
        fields[:, 0] -= mean
        centres = emissions.centres + mean * emissions.loadings
        return replace(
            emissions,
            centres=centres,
            loadings=emissions.loadings * spread,
            fields=fields / spread,
            grids=self._grids,
        )


@lru_cache(64)
def _cells(shape: Shape) -> tuple[Array, Floats]:
    """The cell of each of a patch's sites, and the cells' centres (cells, 3)."""
    z, y, x = (np.arange(n) * -(-n // _CELL) // n for n in shape)
    cells = ((z[:, None, None] * (y[-1] + 1) + y[:, None]) * (x[-1] + 1) + x).ravel()
    sums = [np.bincount(cells, places.ravel()) for places in np.indices(shape)]
    return cells, np.transpose(sums) / np.bincount(cells)[:, None]


def _arrays(emissions: Gaussians) -> tuple[Floats, Floats, Floats]:
    assert emissions.loadings is not None
    return emissions.centres[:, 0], emissions.loadings[:, 0], emissions.covariances[:, 0]


def with_new_loadings(emissions: Gaussians, moments: Floats) -> Gaussians:
    """Re-estimate the loadings from the moments that gave these emissions their centres."""
    centres, loadings = _native.reload(_arrays(emissions), moments)
    return replace(emissions, centres=centres[:, None], loadings=loadings[:, None])

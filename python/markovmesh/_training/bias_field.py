"""Fits bias fields, and the states' loadings on them, to a sample of patches."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from .. import _native
from .._base.points import thinned
from .._base.types import Array, Floats, Shape, Sites
from .._features.patches import Patch
from .._models.bias_field import BiasField, legendre_basis, term_degrees
from .._models.emissions import Gaussians
from .patch_batch import PatchBatch

#: The field is fitted to sums over cells of this side.
_CELL = 6
#: About how many sites those sums take in.
_POINTS = 6000
#: An image with fewer patches than this cannot have a field of its own in training.
_MIN_PATCHES = 12


class BiasFieldFitter:
    """Fits fields to the patches of a batch."""

    def __init__(self, batch: PatchBatch, patches: list[Patch], owners: list[int]) -> None:
        is_volume = batch.is_volume
        images = np.unique(owners, return_inverse=True)[1]
        if len(patches) < _MIN_PATCHES * (images.max() + 1):
            images[:] = 0
        self._count = int(images.max()) + 1
        #: For each owner, which of the fields is its own.
        self.field_of = dict(zip(owners, images.tolist(), strict=True))
        self._grids = np.array([patch.grid for patch in patches])[
            np.unique(images, return_index=True)[1]
        ]
        cells, centres = zip(*map(_cells, batch.shapes), strict=True)
        sizes = [len(own) for own in centres]
        firsts = np.cumsum([0, *sizes]).tolist()
        self._cell = np.concatenate([a + b for a, b in zip(firsts, cells, strict=False)])
        self._image = np.repeat(images, sizes).astype(np.uint32)
        places = np.concatenate(centres)
        places += np.repeat([[span.start for span in patch.box] for patch in patches], sizes, 0)
        extents = np.repeat([patch.grid for patch in patches], sizes, 0)
        self._terms = np.ones((firsts[-1], len(term_degrees(is_volume))))  #: (cells, terms)
        for axis, degrees in enumerate(term_degrees(is_volume).T):
            if degrees.any():
                self._terms *= legendre_basis(places[:, axis], extents[:, axis])[:, degrees]
        orders = term_degrees(is_volume).sum(axis=1)
        pliant = 1e-4 * orders**2 + 1e-6
        self._stiffness = {False: pliant, True: np.where(orders > 2, 1e3, pliant)}
        self._shares = np.bincount(self._cell, batch.present) / batch.size
        complete = ~np.isnan(np.einsum("sc->s", batch.values))
        used = np.flatnonzero(complete if 2 * complete.sum() > batch.size else batch.present)
        self._used = thinned(used, _POINTS)
        self._used_cell = self._cell[self._used].astype(np.uint32)
        self._values = np.nan_to_num(
            batch.values.take(self._used, axis=0).T.copy()
        )  #: (channels, used)
        self._shaded = np.concatenate([batch.values, batch.values[:, :1]], axis=1)
        self._patches = batch.split(self._shaded)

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

    def _solve(self, targets: Sites, *, quadratic: bool) -> Floats:
        """The fields that come nearest to `targets[0] / targets[1]`."""
        return _native.fit_bias_fields(
            self._terms, self._image, self._used_cell, targets, self._stiffness[quadratic]
        )

    def background(self) -> tuple[Floats, Floats]:
        """Fields that follow the commonest class, and each channel's loading on them."""
        values = self._values.T.astype(np.float64)
        brightness, weights = values.mean(axis=1), np.ones(len(values))
        for _ in range(6):
            fields = self._solve(
                np.array([weights * brightness, weights], np.float32), quadratic=True
            )
            field = self._at_cells(fields)[self._used_cell]
            errors = np.abs(brightness - field)
            weights = 1 / (1 + (errors / (1.5 * np.median(errors[::7]) + 1e-6)) ** 2) ** 2
        field -= np.average(field, weights=weights)
        loadings = np.einsum("s,sc->c", weights * field, values) / (
            (weights * field**2).sum() + 1e-12
        )
        return fields, loadings

    def refit(
        self,
        emissions: Gaussians,
        loadings: Floats,
        fields: Floats | None,
        posteriors: Sites,
        *,
        quadratic: bool,
    ) -> Floats:
        """The successors of `fields`, given each site's posterior (sites, states)."""
        field = None
        if fields is not None:
            field = self._at_cells(fields).astype(np.float32).take(self._used_cell)
        arrays, used = _arrays(emissions, loadings), posteriors.take(self._used, axis=0)
        return self._solve(
            _native.bias_field_targets(arrays, self._values, used, field), quadratic=quadratic
        )

    def with_fields(self, emissions: Gaussians, loadings: Floats, fields: Floats) -> Gaussians:
        """The emissions under these fields, scaled to a mean of 0 and a variance of 1."""
        field = self._at_cells(fields)
        mean = field @ self._shares
        spread = np.sqrt((field - mean) ** 2 @ self._shares) + 1e-9
        fields = fields.copy()
        fields[:, 0] -= mean
        bias_field = BiasField(loadings * spread, fields / spread, self._grids)
        return replace(
            emissions, centres=emissions.centres + mean * loadings, bias_field=bias_field
        )

    def m_step(
        self,
        emissions: Gaussians,
        old: BiasField,
        moments: Floats,
        posteriors: Sites,
        *,
        quadratic: bool,
    ) -> Gaussians:
        """New loadings and fields, from the moments that gave these emissions their centres."""
        centres, loadings = _native.update_loadings(_arrays(emissions, old.loadings), moments)
        emissions, loadings = replace(emissions, centres=centres[:, None]), loadings[:, None]
        fields = self.refit(emissions, loadings, old.coefficients, posteriors, quadratic=quadratic)
        return self.with_fields(emissions, loadings, fields)

    def mean_square(self, fields: Floats) -> float:
        return float(self._at_cells(fields) ** 2 @ self._shares)


@lru_cache(64)
def _cells(shape: Shape) -> tuple[Array, Floats]:
    """The cell of each of a patch's sites, and the cells' centres (cells, 3)."""
    z, y, x = (np.arange(n) * -(-n // _CELL) // n for n in shape)
    cells = ((z[:, None, None] * (y[-1] + 1) + y[:, None]) * (x[-1] + 1) + x).ravel()
    sums = [np.bincount(cells, places.ravel()) for places in np.indices(shape)]
    return cells, np.transpose(sums) / np.bincount(cells)[:, None]


def _arrays(emissions: Gaussians, loadings: Floats) -> tuple[Floats, Floats, Floats]:
    return emissions.centres[:, 0], loadings[:, 0], emissions.covariances[:, 0]

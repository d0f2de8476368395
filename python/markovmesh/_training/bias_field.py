"""Fits bias fields, and the states' loadings on them, to a sample of patches."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from .. import _native
from .._base.types import Array, Floats, Shape, Sites
from .._features.patches import Patch
from .._models.bias_field import BiasField, legendre_basis, term_degrees
from .._models.emissions import Gaussians
from .patch_batch import PatchBatch

#: The field is fitted to sums over cells of this side.
_CELL = 6
#: An image with fewer patches than this cannot have a field of its own in training.
_MIN_PATCHES = 12


class BiasFieldFitter:
    """Fits fields to the patches of a batch."""

    def __init__(self, batch: PatchBatch, patches: list[Patch], owners: list[int]) -> None:
        is_volume = batch.is_volume
        images = np.unique(owners, return_inverse=True)[1]
        if len(patches) < _MIN_PATCHES * (images.max() + 1):
            images[:] = 0
        #: For each owner, which of the fields is its own.
        self.field_of = dict(zip(owners, images.tolist(), strict=True))
        self._grids = np.array([patch.grid for patch in patches])[
            np.unique(images, return_index=True)[1]
        ]
        cells, centres = zip(*map(_cells, batch.shapes), strict=True)
        sizes = [len(own) for own in centres]
        firsts = np.cumsum([0, *sizes]).tolist()
        cell = np.concatenate([a + b for a, b in zip(firsts, cells, strict=False)])
        places = np.concatenate(centres)
        places += np.repeat([[span.start for span in patch.box] for patch in patches], sizes, 0)
        extents = np.repeat([patch.grid for patch in patches], sizes, 0)
        terms = np.ones((firsts[-1], len(term_degrees(is_volume))))
        for axis, degrees in enumerate(term_degrees(is_volume).T):
            if degrees.any():
                terms *= legendre_basis(places[:, axis], extents[:, axis])[:, degrees]
        self.native = _native.BiasFieldFitter(
            batch.values,
            cell.astype(np.uint32),
            np.repeat(images, sizes).astype(np.uint32),
            terms,
            term_degrees(is_volume).sum(axis=1).tolist(),
        )
        self._batch = batch

    def patches(self, fields: Floats) -> list[Sites]:
        """The patches with the field as a last column."""
        return self._batch.split(
            np.column_stack([self._batch.values, self.native.at_sites(fields)])
        )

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
        loaded = self._loaded(emissions, loadings)
        return self.native.refit(loaded.native, fields, posteriors, quadratic)

    def with_fields(self, emissions: Gaussians, loadings: Floats, fields: Floats) -> Gaussians:
        """The emissions under these fields, scaled to a mean of 0 and a variance of 1."""
        loaded = self._loaded(emissions, loadings)
        return loaded.following(*self.native.standardised(loaded.native, fields))

    def _loaded(self, emissions: Gaussians, loadings: Floats) -> Gaussians:
        return replace(emissions, bias_field=BiasField(loadings, np.empty(0), self._grids))


@lru_cache(64)
def _cells(shape: Shape) -> tuple[Array, Floats]:
    """The cell of each of a patch's sites, and the cells' centres (cells, 3)."""
    z, y, x = (np.arange(n) * -(-n // _CELL) // n for n in shape)
    cells = ((z[:, None, None] * (y[-1] + 1) + y[:, None]) * (x[-1] + 1) + x).ravel()
    sums = [np.bincount(cells, places.ravel()) for places in np.indices(shape)]
    return cells, np.transpose(sums) / np.bincount(cells)[:, None]

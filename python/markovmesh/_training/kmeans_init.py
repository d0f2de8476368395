"""Unlike first labellings of one sample, of which at least one should lie near the best model."""

from functools import cached_property

import numpy as np

from .. import _native
from .._base.points import or_zero, points_of
from .._base.types import Floats, Labels, Sites
from .patch_batch import PatchBatch
from .starts import few_values

Start = tuple[Sites, list[Labels]]


class KMeansStarts:
    """k-means on the patches, lightly or heavily blurred, in their own units or in the noise's."""

    def __init__(self, patches: list[Sites], is_noisy: bool, seed: int) -> None:
        self.patches, self._seed = patches, seed
        self._points = int(np.clip(sum(patch[..., 0].size for patch in patches) // 6, 1024, 4096))
        self._calm = _native.despeckle(patches)
        self._is_noisy = is_noisy

    @cached_property
    def _light(self) -> list[Sites]:
        return _native.blur(self._calm, 1)

    @cached_property
    def _heavy(self) -> list[Sites]:
        return _native.blur(self._light, 4)

    @cached_property
    def _noise(self) -> Floats:
        """The covariance of the steps between neighbours."""
        steps = or_zero(np.diff(points_of(self.patches)[:8192], axis=0))
        return np.asarray(
            np.einsum("si,sj->ij", steps, steps, dtype=np.float64) / max(len(steps), 1)
        )

    @cached_property
    def _columns(self) -> tuple[PatchBatch, Sites]:
        """The lightly blurred sites, and their values as (channels, sites)."""
        batch = PatchBatch(self._light)
        columns = batch.values.T.copy()
        # A missing channel is taken as typical, or it would spoil all the others.
        columns[np.isnan(columns) & batch.present] = 0
        return batch, columns

    def whitened(self, states: int, covariance: Floats) -> Start:
        """k-means in the units of `covariance`, where what channels share counts only once."""
        ridge = (1e-6 * np.trace(covariance) + 1e-12) * np.eye(len(covariance))
        root = np.linalg.cholesky(covariance + ridge)
        batch, columns = self._columns
        whitened = np.einsum("kc,cs->ks", np.linalg.inv(root).astype(np.float32), columns)
        centres, labels = self._cluster(
            batch.split(whitened.T.copy()), states, balanced=False, starts=4
        )
        return (centres @ root.T).astype(np.float32), labels

    def _cluster(
        self, smooth: list[Sites], states: int, *, balanced: bool, starts: int = 2
    ) -> Start:
        points = points_of(smooth, self._points * (1 + balanced))
        if balanced:
            # Clustering many clusters' centres gives a rare class as much say as a common one.
            points = _native.kmeans_fit(points, min(4 * states + 4, states + 64), 1, self._seed)
        centres = _native.kmeans_fit(points, states, starts + 2 * balanced, self._seed)
        return centres, _native.kmeans_assign(smooth, centres)

    def by_roughness(self, states: int) -> Start:
        """For classes that differ more in their variance than in their mean."""
        details = [np.abs(a - b) for a, b in zip(self.patches, self._light, strict=True)]
        pairs = zip(self._heavy, _native.blur(details, 5), strict=True)
        centres, labels = self._cluster(
            [np.concatenate([a, 3 * b], axis=-1) for a, b in pairs], states, balanced=False
        )
        return centres[:, : centres.shape[1] // 2], labels

    def sharp(self, states: int) -> Start:
        """Blurring puts levels between far classes, which would take the clusters."""
        return self._cluster(self._calm, states, balanced=True)

    def balanced(self, states: int) -> Start:
        return self._cluster(self._heavy if self._is_noisy else self._light, states, balanced=True)

    def regional(self, states: int) -> Start:
        return self._cluster(self._heavy, states, balanced=False)

    def varied(self, states: int) -> list[Start]:
        if (centres := few_values(points_of(self._calm), states)) is not None:
            return [(centres, _native.kmeans_assign(self._calm, centres))]
        starts = [self._cluster(self._light, states, balanced=False)]
        if states > 1:
            starts += [self.balanced(states), self.sharp(states)]
        if states > 1 and self.patches[0].shape[-1] > 1:
            starts.append(self.whitened(states, self._noise))
        return starts

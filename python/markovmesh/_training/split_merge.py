"""A move that EM cannot make: two states that overlap merge, and one goes to an unexplained region.

The likelihood hardly cares whether a state halves a prior or holds its lakes, but users do.
"""

import numpy as np

from .. import _native
from .._base.types import Labels
from .._models.tree_prior import TreeParameters
from .tree_em import EmTrainer

#: States fewer deviations apart than this overlap.
_OVERLAP = 2.5
#: A region that misses its state's mean by this many deviations, on the whole, is unexplained.
_MISS = 3.5
#: The least share of the sites that is worth a state.
_LEAST_SHARE = 0.002
#: Passes of the blur that leaves what a whole region misses by, and little of the noise.
_PASSES = 4


def split_and_merge(trainer: EmTrainer, parameters: TreeParameters) -> Labels | None:
    """Other labels from which to start, if there is such a pair of states and such a region."""
    batch, emissions = trainer.batch, parameters.emissions
    whiten = np.linalg.inv(np.linalg.cholesky(emissions.state_covariances[0])).astype(np.float32)
    means = emissions.means @ whiten.T
    gaps = np.square(means[:, None] - means).sum(axis=-1) + np.diag(np.full(len(means), np.inf))
    if gaps.min() > _OVERLAP**2:
        return None
    labels = trainer.label(parameters, 1)
    misses = batch.join(_native.blur(batch.split(trainer.residuals(parameters, labels)), _PASSES))
    misses = np.einsum("kc,cs->ks", whiten, np.where(np.isnan(misses), 0, misses).T.copy())
    strays = np.flatnonzero(np.einsum("ks,ks->s", misses, misses) > _MISS**2)
    if len(strays) < max(_LEAST_SHARE * batch.size, 16):
        return None
    # They may be of several kinds, of which the commonest gets the state.
    places = (misses[:, strays].T + means[labels[strays]]).astype(np.float32, order="C")
    centres = _native.kmeans_fit(places, 3, 1, trainer.seed)
    are_near = np.square(places - centres[:, None]).sum(axis=-1) < _MISS**2
    strays = strays[are_near[are_near.sum(axis=1).argmax()]]
    if len(strays) < max(_LEAST_SHARE * batch.size, 16):
        return None
    kept, freed = np.unravel_index(gaps.argmin(), gaps.shape)
    labels[labels == freed] = kept
    labels[strays] = freed
    return labels

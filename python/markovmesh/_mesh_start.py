"""The mesh's first parameters, with diagonal Gaussians."""

import numpy as np

from . import _native, _starts
from ._emissions import Gaussians
from ._merging import merge_states
from ._mesh_transitions import MeshTransitions
from ._training import Parameters
from ._types import Floats, Labels, Sites

#: The states beyond those wanted at the start, and after each round of merging.
_SPARE_STATES = (14, 6, 4, 2, 1, 0)
#: A small image is not worth more than one spare state for this many sites.
_SITES_PER_SPARE = 4200


def random_start(patches: list[Sites], states: int, seed: int) -> Parameters[MeshTransitions]:
    """The published start (DeMenthon et al., 2000, section 8)."""
    rng = np.random.Generator(np.random.PCG64(seed))
    return Parameters(_starts.published_start(patches, states), MeshTransitions.random(states, rng))


def labelled_start(
    patches: list[Sites], labels: list[Labels], states: int, floor: Floats
) -> Parameters[MeshTransitions]:
    """The parameters that a labelling implies."""
    centres = np.zeros((states, len(floor)))
    gaussians = _starts.emissions_from_labels("diagonal", 1, centres, patches, labels, floor)
    return Parameters(gaussians, MeshTransitions.counted(labels, states))


def tuned_start(
    patches: list[Sites], sites: int, states: int, passes: int, floor: Floats, seed: int
) -> tuple[list[Sites], Parameters[MeshTransitions]]:
    """k-means with states to spare, merged in rounds between which the borders settle.

    It also returns the patches to train on, which have lost their spikes.
    """
    most = min(_SPARE_STATES[0], sites // _SITES_PER_SPARE, _native.MAX_STATES - states)
    if passes > 1:
        most = 0  # heavy noise defeats a decoder that has spare states
    patches, centres, labels = _starts.quick_start(patches, states, most, passes, seed)
    gaussians = Gaussians.around(centres.astype(np.float64), full=False)
    gaussians = gaussians.updated(gaussians.native.moments(patches, labels), floor)
    triples = _native.count_triples(labels, len(centres))
    for spare in _SPARE_STATES:
        if len(gaussians.weights) > states + spare:
            gaussians, triples = merge_states(gaussians, triples, states + spare, floor)
            if spare:
                mesh = MeshTransitions.from_counts(triples).native
                moments, triples, _, _ = mesh.tally(
                    gaussians.native, patches, tiled=True, refine=False
                )
                gaussians = gaussians.updated(moments, floor)
    return patches, Parameters(gaussians, MeshTransitions.from_counts(triples))

"""Features for few labels: a Gaussian scale space, with measures that ignore rotation.

A few strokes cannot teach a structure in every direction, so this has about a third as many
features as the oriented bank for masks. All of this file is part of the model format.
"""

from typing import NamedTuple

import numpy as np

from .. import _native
from .._base.types import Sites
from .feature_maps import FeatureMap, pyramids

#: For each octave, those at which its energies are pooled, in a flat image and in a volume.
_POOLED = ({0: (2, 4), 1: (3, 4), 2: (4,)}, {0: (2,), 1: (2,)})
#: Gradients below this, in units of Lab, count as none.
_FLOOR = np.float32(0.3)


class ScaleMap(NamedTuple):
    map: FeatureMap  #: on the grid of pixels
    #: How easily a classifier overfits with it. Wide features barely change along a stroke. The
    #: pixels themselves have -1.
    octave: int


def top_octave(is_volume: bool) -> int:
    return 3 if is_volume else 5


def scale_space(guide: Sites, is_volume: bool) -> list[ScaleMap]:
    """The pixels, each octave's blur, derivatives and pooled energies, and local contrast."""
    top, results, blurred = top_octave(is_volume), [ScaleMap(FeatureMap(guide), -1)], []
    for octave in range(top + 1):
        guide = _native.halve([guide])[0] if octave else guide
        blurred.append(_at(_native.blur([guide], 1)[0], octave))
        if octave == top:
            break
        invariants, energies, tensor = _native.derivatives(blurred[-1].map.cells, is_volume)
        results.append(_at(invariants, octave))
        if not (wanted := _POOLED[is_volume].get(octave)):
            continue
        pooled = _pooled(energies, octave, wanted)
        results += [_at(np.log(it + _FLOOR), wide) for it, wide in zip(pooled, wanted, strict=True)]
        if octave == 0:
            (direction,) = _pooled(tensor, octave, wanted[:1])
            # Direction is often steady along strokes by chance, so it counts as a wider feature.
            anisotropy = _at(direction / (pooled[0][..., :1] + _FLOOR), wanted[0])
            results.append(anisotropy._replace(octave=wanted[0] + 2))
    return [*results, *blurred, _local_contrast(blurred[1].map, [it.map for it in blurred[3::2]])]


def _at(cells: Sites, octave: int) -> ScaleMap:
    return ScaleMap(FeatureMap.spaced(cells, [0.5**octave] * 3), octave)


def _pooled(cells: Sites, octave: int, wanted: tuple[int, ...]) -> list[Sites]:
    (pyramid,) = pyramids([FeatureMap(cells)], wanted[-1] - octave)
    return _native.blur([pyramid[wide - octave].cells for wide in wanted], 1)


def _local_contrast(fine: FeatureMap, surrounds: list[FeatureMap]) -> ScaleMap:
    """The first channel at octave 1, less its wider blurs: uneven light cancels."""
    shape = fine.cells.shape[:3]
    maps = [it._replace(cells=it.cells[..., :1].copy()).shifted((0, 0, 0), 2) for it in surrounds]
    return _at(fine.cells[..., :1] - _native.resample(maps, shape), 1)

"""Features for few labels: a Gaussian scale space, with measures that ignore rotation.

A few strokes cannot teach a structure in every direction, so this has about a third as many
features as the oriented bank for masks. All of this file is part of the model format.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import _native
from .._base.types import Array, Sites
from .feature_maps import FeatureMap, all_sites, pyramids

#: For each octave, those at which its energies are pooled, in a flat image and in a volume.
_POOLED = ({0: (2, 4), 1: (3, 4), 2: (4,)}, {0: (2,), 1: (2,)})
#: Gradients below this, in units of Lab, count as none.
_FLOOR = np.float32(0.3)
#: Keeps the cubes of a wild pixel's differences finite.
_MAX_VALUE = 1e9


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
        invariants, energies, tensor = _derivatives(blurred[-1].map.cells, is_volume)
        results.append(_at(np.stack(invariants, axis=-1), octave))
        if not (wanted := _POOLED[is_volume].get(octave)):
            continue
        pooled = _pooled(np.stack(energies, axis=-1), octave, wanted)
        results += [_at(np.log(it + _FLOOR), wide) for it, wide in zip(pooled, wanted, strict=True)]
        if octave == 0:
            (direction,) = _pooled(np.stack(list(tensor), axis=-1), octave, wanted[:1])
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
    return _at(fine.cells[..., :1] - _native.gather(maps, all_sites(shape)).reshape(*shape, -1), 1)


def _derivatives(cells: Sites, is_volume: bool) -> tuple[list[Sites], list[Sites], Iterator[Sites]]:
    """The first channel's gradient and Hessian invariants, the energies, and the structure tensor.

    The energies are of the gradient, of valleys, of ridges, and of the next two channels' gradient.
    """
    axes = np.eye(3, dtype=int)[1 - is_volume :]
    first, *others = (_Plane(cells[..., at], is_volume) for at in range(min(cells.shape[-1], 3)))
    slopes = [first.slope(axis) for axis in axes]
    squares = [slope * slope for slope in slopes]
    gradient = np.sqrt(sum(squares[1:], squares[0]))
    bends = [first.bend(axis) for axis in axes]
    laplacian = sum(bends[1:], bends[0])
    # The Hessian less its mean curvature.
    diagonal = [bend - laplacian / len(axes) for bend in bends]
    mixed = [
        (first.bend(a + b) - first.bend(a - b)) / 4 for a, b in itertools.combinations(axes, 2)
    ]
    deviation = np.sqrt(2 * sum(it * it for it in diagonal) + 4 * sum(it * it for it in mixed))
    # In a flat image, these two are twice the Hessian's eigenvalues.
    invariants = [gradient, laplacian + deviation, laplacian - deviation]
    if is_volume:
        # The determinant tells sheets from tubes.
        (a, b, c), (d, e, f) = diagonal, mixed
        invariants.append(np.cbrt(a * b * c + 2 * d * e * f - a * f * f - b * e * e - c * d * d))
    energies = [gradient, invariants[1].clip(0), (-invariants[2]).clip(0)]
    if others:
        energies.append(np.sqrt(sum(it.slope(axis) ** 2 for it in others for axis in axes)))
    # Less its trace, and scaled like the gradient.
    terms = itertools.chain(
        (square - squares[-1] for square in squares[:-1]),
        (2 * a * b for a, b in itertools.combinations(slopes, 2)),
    )
    return invariants, energies, (term / (gradient + np.float32(1e-6)) for term in terms)


class _Plane:
    """One channel's central differences. A neighbour that is missing equals the centre."""

    def __init__(self, values: Sites, is_volume: bool) -> None:
        self._pads = (int(is_volume), 1, 1)
        padded = np.pad(values, [(n, n) for n in self._pads], mode="edge")
        self._padded = padded.clip(-_MAX_VALUE, _MAX_VALUE, out=padded)
        self._has_gaps = bool(np.isnan(padded).any())
        self._shape = values.shape
        self._centre = self._padded[self._box(np.zeros(3, int))]

    def _box(self, offset: Array) -> tuple[slice, ...]:
        return tuple(
            slice(at, at + n) for at, n in zip(self._pads + offset, self._shape, strict=True)
        )

    def _neighbour(self, offset: Array) -> Sites:
        values = self._padded[self._box(offset)]
        if not self._has_gaps:
            return values
        return np.where(np.isnan(values + self._centre), self._centre, values)

    def slope(self, offset: Array) -> Sites:
        return self._neighbour(offset) - self._neighbour(-offset)

    def bend(self, offset: Array) -> Sites:
        return self._neighbour(offset) + self._neighbour(-offset) - 2 * self._centre

"""One mesh for a whole collection, under which each image becomes one vector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .. import _native, _storage
from .._emissions import Gaussians
from .._mesh._transitions import MeshTransitions
from .._parallel import attempt
from .._points import points_of
from .._training import Parameters, train
from .._types import Array, Floats, Labels, Sites
from .collection import Item
from .reader import Reader

Code = NDArray[np.int8]
Counter = Callable[[list[Labels], int], MeshTransitions]

#: Training looks at this many images, and takes patches from them.
TRAINING_IMAGES = 128
_PATCHES = 256
_PATCH_SIDE = 12
#: More iterations fit the patches better, but do not find better neighbours.
_ITERATIONS = 3
#: A state with less than this share of an image says little through its residuals.
_RARE = 0.002


@dataclass(frozen=True)
class Mesh:
    """A mesh over sites that are already in working units."""

    emissions: Gaussians
    transitions: MeshTransitions

    @classmethod
    def from_labels(
        cls,
        centres: Array,
        images: list[Sites],
        labels: list[Labels],
        floor: Floats,
        count: Counter = MeshTransitions.counted,
    ) -> Self:
        """Segmental k-means, from first labels whose states lie near `centres`."""

        def estimate(old: Gaussians, labels: list[Labels]) -> Parameters[MeshTransitions]:
            emissions = old.updated(old.native.moments(images, labels), floor)
            return Parameters(emissions, count(labels, len(centres)))

        def step(
            old: Parameters[MeshTransitions], _: int
        ) -> tuple[Parameters[MeshTransitions], float]:
            mesh = cls._of(old)
            return estimate(mesh.emissions, mesh.label(images)), 0.0

        start = estimate(Gaussians.around(centres, full=False), labels)
        return cls._of(train(start, step, max_iter=_ITERATIONS, tol=0).parameters)

    @classmethod
    def _of(cls, parameters: Parameters[MeshTransitions]) -> Self:
        assert isinstance(parameters.emissions, Gaussians)
        return cls(parameters.emissions, parameters.transitions)

    @property
    def n_states(self) -> int:
        return len(self.emissions.weights)

    def label(self, images: Sequence[Sites]) -> list[Labels]:
        decodings = self.transitions.native.decode(self.emissions.native, images)
        return [labels for labels, _, _ in decodings]

    def to_arrays(self, prefix: str) -> dict[str, Array]:
        return {
            **_storage.flatten(f"{prefix}.emissions", self.emissions),
            **_storage.flatten(f"{prefix}.transitions", self.transitions),
        }

    @classmethod
    def from_arrays(cls, prefix: str, arrays: dict[str, Array]) -> Self:
        tables = MeshTransitions.restored(f"{prefix}.transitions", arrays)
        return cls(_storage.restore(Gaussians, f"{prefix}.emissions", arrays), tables)


@dataclass(frozen=True)
class SharedMesh:
    """All that it takes to encode an image. It pickles, so other processes can do the work."""

    reader: Reader
    mesh: Mesh
    trained_on: int  #: how many images

    @classmethod
    def fit(cls, reader: Reader, images: Sequence[Sites], states: int, seed: int) -> Self:
        rng = np.random.Generator(np.random.PCG64(seed))
        count = -(-_PATCHES // len(images))
        patches = [patch for sites in images for patch in _patches(sites, count, rng)]
        centres = _native.kmeans_fit(points_of(patches, 4096), states, 1, seed)
        labels = _native.kmeans_assign(patches, centres)
        # A flat image has fewer distinct sites than states.
        centres = centres[np.minimum(np.arange(states), len(centres) - 1)]
        return cls(reader, Mesh.from_labels(centres, patches, labels, reader.floor), len(images))

    def encode(self, items: Sequence[Item]) -> list[Code | Exception]:
        """Each image's code, or the reason why it cannot be read."""
        read = [attempt(self.reader.read, item) for item in items]
        codes = iter(self.codes([sites for sites in read if not isinstance(sites, Exception)]))
        return [sites if isinstance(sites, Exception) else next(codes) for sites in read]

    def codes(self, images: Sequence[Sites]) -> list[Code]:
        """`vectors` in one byte for each number; only their directions matter."""
        if not images:
            return []
        vectors = self.vectors(images)
        peaks = np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-9)
        return list(np.rint(vectors * (127 / peaks)).astype(np.int8))

    def vectors(self, images: Sequence[Sites]) -> Floats:
        """Which states lie side by side in each image, and how its sites differ from each state.

        The three parts (pair counts, residuals of the means, residuals of the variances) are the
        statistics of one training step. Square roots keep a large region from swamping the rest.
        """
        emissions, states = self.mesh.emissions, self.mesh.n_states
        labelled = list(zip(images, self.mesh.label(images), strict=True))
        moments = np.array([emissions.native.moments([sites], [own]) for sites, own in labelled])
        pairs = np.array([_native.count_pairs([own], states).sum(axis=0) for _, own in labelled])
        pairs = (pairs + pairs.swapaxes(1, 2))[:, np.tri(states, dtype=bool)]
        counts, deviations = moments[..., 0], emissions.deviations[:, 0]
        weights = 1 / np.sqrt(counts + _RARE * counts.sum(axis=1, keepdims=True) + 1e-9)
        means = moments[..., 1] / deviations * weights
        variances = (moments[..., 2] / deviations**2 - counts) * weights
        return np.hstack([_rooted(part) for part in (pairs, means, variances)])

    def to_arrays(self) -> dict[str, Array]:
        return {
            **_storage.flatten("reader", self.reader),
            **self.mesh.to_arrays("mesh"),
            "trained_on": np.array(self.trained_on),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        return cls(
            _storage.restore(Reader, "reader", arrays),
            Mesh.from_arrays("mesh", arrays),
            int(arrays["trained_on"]),
        )


def _patches(sites: Sites, count: int, rng: np.random.Generator) -> list[Sites]:
    """Patches around sites that are present."""
    present = np.argwhere(~np.isnan(sites[0, ..., 0]))
    centres = present[rng.integers(len(present), size=count)]
    last = np.maximum(np.array(sites.shape[1:3]) - _PATCH_SIDE, 0)
    corners = np.clip(centres - _PATCH_SIDE // 2, 0, last)
    return [sites[:, r : r + _PATCH_SIDE, c : c + _PATCH_SIDE].copy() for r, c in corners]


def _rooted(values: Floats) -> Floats:
    """Each image's signed square roots, as a vector of length 1."""
    values = values.reshape(len(values), -1)
    sizes = np.abs(values)
    shares = sizes / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-9)
    return np.asarray(np.copysign(np.sqrt(shares), values))

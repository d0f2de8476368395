"""Fisher vectors with state co-occurrences, under one mesh that a whole collection shares.

The layout of a vector is part of the model format: a saved index holds its codes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._base.parallel import attempt
from .._base.points import points_of
from .._base.types import Array, Floats, Labels, Sites
from .._input.source import ImageInput
from .._models import schema
from .._models.emissions import Gaussians
from .._models.mesh_prior import MeshParameters, MeshPrior, label_with_mesh
from .._models.parameters import Parameters
from .._training.loop import Alignment, train_viterbi
from .._training.starts import emissions_from_labels
from .appearance import AppearanceFeatures

#: A vector quantised to one byte for each number.
Code = NDArray[np.int8]
PriorEstimator = Callable[[list[Labels], int], MeshPrior]

#: Training looks at this many images, and takes patches from them.
TRAINING_IMAGES = 128
_PATCHES = 256
_PATCH_SIDE = 12
#: More iterations fit the patches better, but do not find better neighbours.
_ITERATIONS = 3
#: Shrinks the residuals of states with less than this share of an image. Part of the model format.
_RARE = 0.002


@dataclass(frozen=True)
class GaussianMesh:
    """A mesh over sites that are already in working units."""

    emissions: Gaussians
    transitions: MeshPrior

    @classmethod
    def from_labels(
        cls,
        centres: Array,
        images: list[Sites],
        labels: list[Labels],
        floor: Floats,
        count: PriorEstimator = MeshPrior.counted,
    ) -> Self:
        """Segmental k-means, from first labels whose states lie near `centres`."""

        states = len(centres)

        def decode(old: MeshParameters, _: int) -> Alignment[MeshPrior]:
            found = label_with_mesh(old, images, refine=False)
            return Alignment(old.emissions.native.moments(images, found), count(found, states), 0.0)

        emissions = emissions_from_labels("diagonal", 1, centres, images, labels, floor)
        start = Parameters(emissions, count(labels, states))
        final = train_viterbi(start, decode, floor, max_iter=_ITERATIONS, tol=0).parameters
        assert isinstance(final.emissions, Gaussians)
        return cls(final.emissions, final.prior)

    @property
    def n_states(self) -> int:
        return len(self.emissions.weights)

    def label(self, images: Sequence[Sites]) -> list[Labels]:
        decodings = self.transitions.model(self.emissions).decode(images)
        return [labels for labels, _, _ in decodings]

    def to_arrays(self, prefix: str) -> dict[str, Array]:
        return {
            **schema.GAUSSIANS.under(f"{prefix}.emissions").write(self.emissions),
            **schema.MESH_PRIOR.under(f"{prefix}.transitions").write(self.transitions),
        }

    @classmethod
    def from_arrays(cls, prefix: str, arrays: dict[str, Array]) -> Self:
        emissions = Gaussians(**schema.GAUSSIANS.under(f"{prefix}.emissions").read(arrays))
        prior = MeshPrior(**schema.MESH_PRIOR.under(f"{prefix}.transitions").read(arrays))
        return cls(emissions, prior.checked())


@dataclass(frozen=True)
class FisherEncoder:
    """All that it takes to encode an image. It pickles, so other processes can do the work."""

    appearance: AppearanceFeatures
    mesh: GaussianMesh
    trained_on: int  #: how many images

    @classmethod
    def fit(
        cls, appearance: AppearanceFeatures, images: Sequence[Sites], states: int, seed: int
    ) -> Self:
        rng = np.random.Generator(np.random.PCG64(seed))
        count = -(-_PATCHES // len(images))
        patches = [patch for sites in images for patch in _patches(sites, count, rng)]
        centres = _native.kmeans_fit(points_of(patches, 4096), states, 1, seed)
        labels = _native.kmeans_assign(patches, centres)
        # A flat image has fewer distinct sites than states.
        centres = centres[np.minimum(np.arange(states), len(centres) - 1)]
        return cls(
            appearance,
            GaussianMesh.from_labels(centres, patches, labels, appearance.floor),
            len(images),
        )

    def encode(self, items: Sequence[ImageInput]) -> list[Code | Exception]:
        """Each image's code, or the reason why it cannot be read."""
        read = [attempt(self.appearance.read, item) for item in items]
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
        """Each image's state co-occurrences, and its Fisher vector of means and variances.

        Power normalisation keeps a large region from swamping the rest.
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
        return np.hstack([_power_normalised(part) for part in (pairs, means, variances)])

    def to_arrays(self) -> dict[str, Array]:
        return {
            **schema.APPEARANCE.write(self.appearance),
            **self.mesh.to_arrays("mesh"),
            **schema.SHARED_MESH.write(self),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        return cls(
            AppearanceFeatures(**schema.APPEARANCE.read(arrays)),
            GaussianMesh.from_arrays("mesh", arrays),
            **schema.SHARED_MESH.read(arrays),
        )


def _patches(sites: Sites, count: int, rng: np.random.Generator) -> list[Sites]:
    """Patches around sites that are present."""
    present = np.argwhere(~np.isnan(sites[0, ..., 0]))
    centres = present[rng.integers(len(present), size=count)]
    last = np.maximum(np.array(sites.shape[1:3]) - _PATCH_SIDE, 0)
    corners = np.clip(centres - _PATCH_SIDE // 2, 0, last)
    return [sites[:, r : r + _PATCH_SIDE, c : c + _PATCH_SIDE].copy() for r, c in corners]


def _power_normalised(values: Floats) -> Floats:
    """Each image's signed square roots, as a vector of length 1."""
    values = values.reshape(len(values), -1)
    sizes = np.abs(values)
    shares = sizes / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-9)
    return np.asarray(np.copysign(np.sqrt(shares), values))

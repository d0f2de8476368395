"""The extension module. Every image here has three axes, (depth, rows, cols), before any other."""

from collections.abc import Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from ._types import Array, Floats, Labels, Mask, Shape, Sites

__version__: str
MAX_STATES: int

_Pixels = tuple[Array, Mask | None]
_Windows = Sequence[tuple[Shape, Shape]] | None
#: Features on grids of their own: cells, and the origin and step at which sites lie among them.
_Layers = Sequence[tuple[Sites, Sequence[float], Sequence[float]]]
#: For each image, its blocks' probabilities and its pixels.
_Guided = Sequence[tuple[Sites, Sites]]
#: Labels, their log-probability, and their ambiguity if it was asked for.
_Decoding = tuple[Labels, float, Any]

def scale(
    images: Sequence[_Pixels],
    offset: Floats,
    step: Floats,
    unit: Floats,
    projection: tuple[Floats, Floats] | None,
) -> list[Sites]: ...
def survey(image: _Pixels, tile: Shape) -> tuple[NDArray[np.uint32], Floats]: ...
def convert_colour(images: Sequence[Sites], space: str) -> list[Sites]: ...
def block_dct(images: Sequence[Sites], side: int, count: int) -> list[Sites]: ...
def despeckle(images: Sequence[Sites]) -> list[Sites]: ...
def blur(images: Sequence[Sites], passes: int) -> list[Sites]: ...
def texture(
    images: Sequence[Sites], block: Shape, scales: int, floor: float, *, volume: bool = False
) -> list[Sites]: ...
def block_means(images: Sequence[Sites], block: Shape) -> list[Sites]: ...
def halve(images: Sequence[Sites]) -> list[Sites]: ...
def wide_blur(images: Sequence[Sites], halvings: int) -> list[Sites]: ...
def gather(layers: _Layers, sites: NDArray[np.uint32]) -> Sites: ...
def edge_steps(images: Sequence[Sites], *, volume: bool = False) -> list[Sites]: ...
def edge_cuts(
    images: Sequence[Sites], contrast: float, ceiling: float = 1.0, *, volume: bool = False
) -> list[Sites]: ...
def merge_regions(image: Sites, strengths: Sites, count: int, balance: float) -> Labels: ...
def upsample_labels(images: _Guided, block: Shape, contrast: float) -> list[Labels]: ...
def upsample_probabilities(images: _Guided, block: Shape, contrast: float) -> list[Sites]: ...
def kmeans_fit(points: Sites, count: int, starts: int, seed: int) -> Sites: ...
def kmeans_assign(images: Sequence[Sites], centres: Sites) -> list[Labels]: ...
def count_pairs(labels: Sequence[Labels], states: int) -> Floats: ...
def measure_sizes(labels: Sequence[Labels], states: int) -> tuple[Floats, Floats]: ...
def log_stay(mean: float, variance: float, surprises: float, len: int) -> list[float]: ...
def count_triples(labels: Sequence[Labels], states: int) -> Floats: ...

@final
class Emissions:
    @staticmethod
    def gaussians(
        log_weights: Floats,
        means: Floats,
        covariances: Floats,
        loadings: Floats | None,
        outlier_level: float | None,
    ) -> Emissions: ...
    @staticmethod
    def histograms(log_density: Floats, low: Floats, high: Floats) -> Emissions: ...
    @staticmethod
    def given(states: int) -> Emissions: ...
    def scores(self, images: Sequence[Sites]) -> list[Sites]: ...
    def moments(self, images: Sequence[Sites], labels: Sequence[Labels]) -> Floats: ...

@final
class Network:
    def __new__(
        cls, centre: Sites, spread: Sites, layers: Sequence[tuple[Sites, Sites]]
    ) -> Network: ...
    def classify(self, grids: Sequence[tuple[_Layers, Shape]]) -> list[Sites]: ...

@final
class Mesh:
    def __new__(
        cls,
        log_transitions: Floats,
        log_start: Floats,
        log_first_row: Floats,
        log_first_col: Floats,
        sizes: tuple[Floats, Floats, float] | None = None,
    ) -> Mesh: ...
    def viterbi(self, log_emissions: Array) -> _Decoding: ...
    def decode(
        self,
        emissions: Emissions,
        images: Sequence[Sites],
        windows: _Windows = None,
        *,
        tiled: bool = False,
        refine: bool = False,
        ambiguity: bool = False,
    ) -> list[_Decoding]: ...
    def tally(
        self, emissions: Emissions, images: Sequence[Sites], *, tiled: bool, refine: bool
    ) -> tuple[Floats, Floats, tuple[Floats, Floats] | None, float]: ...
    def sample(self, shape: Shape, seed: int) -> Labels: ...

@final
class Tree:
    def __new__(cls, log_transitions: Floats, log_start: Floats) -> Tree: ...
    def viterbi(self, log_emissions: Array, parents: NDArray[np.uint8]) -> tuple[Labels, float]: ...
    def posteriors(
        self, log_emissions: Array, parents: NDArray[np.uint8]
    ) -> tuple[Sites, float]: ...
    def decode(
        self, emissions: Emissions, images: Sequence[Sites], seed: int, *, ambiguity: bool = False
    ) -> list[_Decoding]: ...
    def sample(self, shape: Shape, tree_seed: int, seed: int) -> Labels: ...

@final
class Forest:
    def __new__(
        cls, log_transitions: Floats, log_start: Floats, weight: float, trees: int, seed: int
    ) -> Forest: ...
    def with_context(self, weights: NDArray[np.float32], is_volume: bool) -> Forest: ...
    def rehearse(
        self,
        emissions: Emissions,
        patches: Sequence[Sites],
        answers: Sequence[Sites],
        *,
        cuts: Sequence[Sites] | None = None,
    ) -> NDArray[np.float32]: ...
    def expect(
        self,
        emissions: Emissions,
        patches: Sequence[Sites],
        *,
        cuts: Sequence[Sites] | None = None,
        posteriors: bool = False,
    ) -> tuple[Floats, Floats, float, list[Sites]]: ...
    def predict(
        self,
        emissions: Emissions,
        images: Sequence[Sites],
        windows: _Windows = None,
        *,
        cuts: Sequence[Sites] | None = None,
        probabilities: bool = False,
    ) -> list[tuple[Labels, Any]]: ...

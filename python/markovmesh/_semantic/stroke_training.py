"""Learns from strokes by self-training.

A first classifier labels a lattice of unpainted sites, and the final network learns from those
and the strokes. So it sees the whole image, with its boundaries and its true class shares, and
needs neither the strokes nor the first classifier to label.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .. import _native
from .._base.boxes import extents, within
from .._base.probability import normalised
from .._base.types import Array, Labels, Sites
from .._models.tree_prior import EdgeModel, MeanFieldCrf, neighbour_steps, typical_step
from .classifiers import AdamTrainer, MlpClassifier, TrainingRows, standardise, systematic_sample
from .extractor import ChunkFeatures, FeatureExtractor
from .feature_maps import all_sites, start_of
from .model import ClassifierModel, block_colours, potts_prior
from .pseudo_labels import MAX_STEP, Lattice, boundary_rate, pseudo_labels
from .sampling import Reservoir, Sampler, at_centres
from .stroke_kernel import StrokeKernel

_STROKE_ROWS = 16384
#: Painted pixels in one square of this side count as one stroke.
_STROKE_SIDE = 32
_LATTICE_SITES, _MAX_LATTICES = 10_000, 8
_ROWS, _INPUT_NOISE = 16384, 0.1
#: Between these numbers of painted pixels, each of the sizes below goes from its first value to its
#: second: more strokes can teach more, and need the pseudo-labels less.
_PAINTED_PIXELS = (3000, 20_000)
_KERNEL_ROWS, _HIDDEN, _DRAWS = (400, 1000), (32, 64), (100_000, 300_000)
#: The strokes' share of the final network's rows.
_PAINTED_SHARE = (0.15, 0.5)
#: Blocks are used while a step across one leaves the thinnest class less often than this.
_MAX_BOUNDARY_RATE = 0.11
#: Errors come in patches, so a pixel's evidence is worth little against the prior.
_EMISSION_WEIGHT = 0.05
#: In typical steps between neighbours.
_EDGE_SCALE, _RANGE_SIGMA = 3.0, 3.0
#: The CRF's weights on each neighbour and on a site's own evidence. It gives back the confidence
#: that the low emission weight takes from a site between edges.
_CRF_NEIGHBOUR, _CRF_EVIDENCE = 0.6, 0.35


class _Region(NamedTuple):
    lattice: Lattice
    guide: Sites


@dataclass
class StrokeTrainer:
    sampler: Sampler
    states: Array  #: (classes,): how many each has
    weight: float | None
    trees: int
    seed: int

    def train(self, extractor: FeatureExtractor, *, may_coarsen: bool) -> ClassifierModel:
        """With `may_coarsen`, the model gets the largest blocks that keep its classes' detail."""
        extractor = replace(extractor, has_scale_space=extractor.features == "texture")
        rows, strokes, octaves, regions = self._sample(extractor)
        lattices = [region.lattice for region in regions]
        points = [
            standardise(it.values.reshape(-1, len(octaves)).copy(), rows.centre, rows.spread)
            for it in lattices
        ]
        kernel = StrokeKernel.fit(rows, strokes, octaves, int(self._sized(_KERNEL_ROWS)), self.seed)
        labels = pseudo_labels(lattices, list(map(kernel.probabilities, points)), self.seed)
        network = self._network(rows, points, labels)
        if may_coarsen:
            most = _MAX_BOUNDARY_RATE / boundary_rate(lattices, labels)
            extractor = replace(extractor, side=4 if most >= 4 else 2 if most >= 2 else 1)
        return self._model(extractor, network, [region.guide for region in regions])

    def _sized(self, ends: tuple[float, float]) -> float:
        return float(np.interp(np.log(self.sampler.stats.area), np.log(_PAINTED_PIXELS), ends))

    def _sample(
        self, extractor: FeatureExtractor
    ) -> tuple[TrainingRows, Array, Array, list[_Region]]:
        """Painted rows, their strokes' numbers, each feature's octave, and some chunks' sites."""
        classes, sampler = len(self.states), self.sampler
        wanted = np.full(classes, _STROKE_ROWS / classes)
        pieces, regions = [], Reservoir[_Region](_MAX_LATTICES, sampler.rng)
        for found, labels in sampler.labelled_chunks(extractor, "sampling", sampler.stats.labelled):
            sites, values, own = sampler.draw(found, labels, wanted)
            squares = sites * extractor.block // _STROKE_SIDE
            pieces.append((values, own, np.insert(squares, 0, found.chunk.index, axis=1)))
            if regions.admits():
                regions.add(_Region(_lattice(found, labels, classes), found.guide))
            octaves = np.repeat(found.octaves, [it.cells.shape[-1] for it in found.maps])
        values, own, squares = sampler.joined(pieces)
        strokes = np.ravel_multi_index(tuple(squares.T), tuple(squares.max(axis=0) + 1))
        rows = TrainingRows.standardising(values, own, np.full(classes, 1 / classes))
        return rows, strokes, octaves, regions.items

    def _network(
        self, painted: TrainingRows, points: list[Sites], labels: list[Sites]
    ) -> MlpClassifier:
        """Rare classes are drawn more often, and the output's biases then undo that."""
        weights = np.concatenate([it.reshape(-1, len(self.states)) for it in labels])
        mass = weights.sum(axis=0, dtype=np.float64)
        shares = normalised(mass + 1e-9) + 1e-3
        boost, count = shares**-0.5, int(_ROWS * self._sized(_PAINTED_SHARE))
        strokes = replace(painted, shares=shares * boost).spread_evenly(count)
        drawn = systematic_sample(weights * boost, _ROWS - count if mass.any() else 0)
        sites, classes = np.divmod(drawn, len(shares))
        values = np.concatenate([np.concatenate(points)[sites], painted.values[strokes]])
        classes = np.concatenate([classes, painted.states[strokes]])
        rows = replace(painted, values=values, states=classes, shares=normalised(shares * boost))
        rows = rows.restandardised().split(self.states, self.seed)
        hidden, draws = 8 * round(self._sized(_HIDDEN) / 8), int(self._sized(_DRAWS))
        network = AdamTrainer(
            rows, hidden, draws, _INPUT_NOISE, self.seed, by_importance=True
        ).learn()
        biases = network.output_biases - np.log(boost).repeat(self.states)
        return replace(network, output_biases=biases.astype(np.float32))

    def _model(
        self, extractor: FeatureExtractor, network: MlpClassifier, guides: list[Sites]
    ) -> ClassifierModel:
        # Full-resolution noise must not cut a pixel off from its neighbours.
        blur, is_volume = int(extractor.side == 1), extractor.is_volume
        step = _colour_step(block_colours(guides, extractor.block, blur), is_volume)
        weight = self.weight or min(_EMISSION_WEIGHT * extractor.side, 1.0)
        crf = MeanFieldCrf.nearest(_CRF_NEIGHBOUR, _CRF_EVIDENCE / weight, is_volume)
        prior = potts_prior(self.states, weight, EdgeModel(_EDGE_SCALE * step, is_volume, 1.0))
        classes = np.repeat(np.arange(len(self.states)), self.states)
        sigma = _RANGE_SIGMA * step
        return ClassifierModel(
            extractor, replace(prior, crf=crf), classes, network, sigma, self.trees, self.seed, blur
        )


def _colour_step(colours: list[Sites], is_volume: bool) -> float:
    """The typical step between neighbours, which is never 0."""
    if not (steps := neighbour_steps(colours, is_volume)).any():
        return 1.0
    steps = steps[:: (len(steps) >> 15) | 1].clip(max=MAX_STEP)
    return max(typical_step(steps), 1e-6)


def _lattice(found: ChunkFeatures, labels: Labels, classes: int) -> Lattice:
    chunk, block = found.chunk, found.chunk.grid.block
    shape = extents(chunk.core)
    stride = next(
        n
        for n in range(1, max(shape) + 1)
        if math.prod(-(-m // n) for m in shape) <= _LATTICE_SITES
    )
    cell = tuple(stride * side for side in block)
    grid = tuple(-(-n // stride) for n in shape)
    sites = np.minimum(all_sites(grid) * stride + stride // 2, np.subtract(shape, 1))
    sites += start_of(within(chunk.core, chunk.window))
    values = _native.gather(found.maps, sites.astype(np.uint32)).reshape(*grid, -1)
    guide = np.ascontiguousarray(found.guide[chunk.pixels_of(chunk.core, chunk.window)])
    seeds, painted = np.zeros((*grid, classes), bool), np.nonzero(labels >= 0)
    depth, row, col = (at // side for at, side in zip(painted, cell, strict=True))
    seeds[depth, row, col, labels[painted]] = True
    return Lattice(
        stride, values, _native.block_means([guide], cell)[0], at_centres(labels, cell), seeds
    )

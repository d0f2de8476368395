"""Learns from strokes by self-training.

A first classifier labels a lattice of unpainted sites, and the final network learns from those
and the strokes. So it sees the whole image, with its boundaries and its true class shares, and
needs neither the strokes nor the first classifier to label.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._base.probability import normalised, softmax
from .._base.types import Array, Sites
from .._models.tree_prior import EdgeModel, MeanFieldCrf, typical_step
from .classifiers import AdamTrainer, MlpClassifier, TrainingRows, standardise, systematic_sample
from .corrections import corrected_labels
from .extractor import FeatureExtractor
from .model import ClassifierModel, potts_prior
from .pseudo_labels import boundary_rate, pseudo_labels
from .sampling import Sampler
from .stroke_kernel import first_classifier
from .stroke_sample import StrokeSample

_INPUT_NOISE, _RATE = 0.1, 0.012
#: Between these numbers of painted pixels, each of the sizes below goes from its first value to its
#: second: more strokes can teach more, and need the pseudo-labels less.
_PAINTED_PIXELS = (3000, 20_000)
_KERNEL_ROWS, _HIDDEN, _DRAWS = (480, 1000), (32, 64), (66_000, 200_000)
_ROWS, _STROKE_PIXELS = (8192, 24576), 30
#: The share of the draws that a network needs if it starts from an earlier one.
_RESUMED_DRAWS = 0.5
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


@dataclass
class StrokeTrainer:
    sample: StrokeSample
    states: Array  #: (classes,): how many each has
    weight: float | None
    trees: int
    seed: int
    #: A network for the same features and classes, from which training goes on.
    earlier: MlpClassifier | None = None

    def train(self, extractor: FeatureExtractor, *, may_coarsen: bool) -> ClassifierModel:
        """With `may_coarsen`, the model gets the largest blocks that keep its classes' detail."""
        lattices, octaves = self.sample.lattices, self.sample.surveys[0].octaves
        values, classes, squares, before = Sampler.joined(self.sample.rows, self._has_start)
        strokes = np.ravel_multi_index(tuple(squares.T), tuple(squares.max(axis=0, initial=0) + 1))
        rows, count = self._standardised(values, classes), self._budget(_KERNEL_ROWS)
        points = [standardise(it.values.copy(), rows.centre, rows.spread) for it in lattices]
        if self._has_start:
            labels = corrected_labels(
                lattices, points, rows, strokes, before, octaves, count, self.seed
            )
        else:
            kernel = first_classifier(rows, strokes, octaves, count, self.seed)
            labels = pseudo_labels(lattices, [softmax(kernel.at(it)) for it in points], self.seed)
        network = self._network(rows, points, labels)
        if may_coarsen:
            most = _MAX_BOUNDARY_RATE / boundary_rate(lattices, labels)
            extractor = replace(extractor, side=4 if most >= 4 else 2 if most >= 2 else 1)
        return self._model(extractor, network)

    @property
    def _has_start(self) -> bool:
        return any(((it.start >= 0) & it.usable).any() for it in self.sample.lattices)

    def _sized(self, ends: tuple[float, float]) -> float:
        return float(np.interp(np.log(self.sample.area + 1), np.log(_PAINTED_PIXELS), ends))

    def _budget(self, ends: tuple[int, int]) -> int:
        """Three or four classes have more boundaries to learn, if each has a stroke's worth."""
        classes = min(len(self.states), 4, self.sample.area / _STROKE_PIXELS)
        return int(max(self._sized(ends), np.interp(classes, (2, 6), ends)))

    def _standardised(self, values: Sites, classes: Array) -> TrainingRows:
        """By the strokes, unless they only correct other labels and so may be few."""
        shares = np.full(len(self.states), 1 / len(self.states))
        if not self._has_start:
            return TrainingRows.standardising(values, classes, shares)
        sites = np.concatenate([it.values[it.usable] for it in self.sample.lattices])
        rows = TrainingRows.standardising(sites, classes, shares)
        return replace(rows, values=standardise(values, rows.centre, rows.spread))

    def _network(
        self, painted: TrainingRows, points: list[Sites], labels: list[Sites]
    ) -> MlpClassifier:
        """Rare classes are drawn more often, and the output's biases then undo that."""
        weights = np.concatenate([it.reshape(-1, len(self.states)) for it in labels])
        mass = weights.sum(axis=0, dtype=np.float64)
        shares = normalised(mass + 1e-9) + 1e-3
        total = self._budget(_ROWS)
        boost, count = shares**-0.5, int(total * self._sized(_PAINTED_SHARE))
        count *= len(painted.states) > 0
        strokes = replace(painted, shares=shares * boost).spread_evenly(count)
        drawn = systematic_sample(weights * boost, total - count if mass.any() else 0)
        sites, classes = np.divmod(drawn, len(shares))
        unpainted = np.concatenate([it.reshape(-1, it.shape[-1]) for it in points])
        values = np.concatenate([unpainted[sites], painted.values[strokes]])
        classes = np.concatenate([classes, painted.states[strokes]])
        rows = replace(painted, values=values, states=classes, shares=normalised(shares * boost))
        rows = rows.restandardised().split(self.states, self.seed)
        hidden, draws = 16 * round(self._sized(_HIDDEN) / 16), self._budget(_DRAWS)
        offsets, start = np.log(boost).repeat(self.states).astype(np.float32), None
        if self.earlier is not None and len(self.earlier.hidden_biases) >= hidden:
            start = replace(self.earlier, output_biases=self.earlier.output_biases + offsets)
            draws = int(draws * _RESUMED_DRAWS)
        network = AdamTrainer(
            rows,
            hidden,
            draws,
            _INPUT_NOISE,
            self.seed,
            by_importance=True,
            rate=_RATE,
            start=start,
        ).learn()
        return replace(network, output_biases=network.output_biases - offsets)

    def _model(self, extractor: FeatureExtractor, network: MlpClassifier) -> ClassifierModel:
        # Full-resolution noise must not cut a pixel off from its neighbours.
        blur, is_volume = int(extractor.side == 1), extractor.is_volume
        surveys = self.sample.surveys
        steps = np.concatenate(
            [it.colour_steps(extractor.block, blur, is_volume) for it in surveys]
        )
        step = max(typical_step(steps), 1e-6) if steps.any() else 1.0
        weight = self.weight or min(_EMISSION_WEIGHT * extractor.side, 1.0)
        crf = MeanFieldCrf.nearest(_CRF_NEIGHBOUR, _CRF_EVIDENCE / weight, is_volume)
        prior = potts_prior(self.states, weight, EdgeModel(_EDGE_SCALE * step, is_volume, 1.0))
        classes = np.repeat(np.arange(len(self.states)), self.states)
        sigma = _RANGE_SIGMA * step
        return ClassifierModel(
            extractor, replace(prior, crf=crf), classes, network, sigma, self.trees, self.seed, blur
        )

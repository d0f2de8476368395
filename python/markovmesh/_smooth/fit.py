"""Fits `smooth`'s model to a sample of a classifier's probabilities.

Where errors are independent, a site's neighbours reveal its class, and EM can learn every
parameter. Where they come in patches, the neighbours repeat the error and EM would learn to believe
it. So the estimates are shrunk to cautious values, by how correlated the errors are measured to be.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .. import _native
from .._base.probability import normalised
from .._base.types import Floats, Labels, Sites
from .._models.tree_prior import Expectation, MeanFieldCrf, TreePrior, margin_for
from .._training.class_shares import ClassShares
from .._training.crf_bootstrap import shuffled_within
from .._training.patch_batch import PatchBatch
from .cautious import cautious_model
from .guide import Guide
from .model import Smoother, floors_for

#: The correlations of the errors between which EM's estimates go from being used to being ignored.
#: Offsets and the CRF go first: a faint patch moves them long before it moves the transitions.
_OFFSETS_FADE = (0.05, 0.25)
_ESTIMATES_FADE = (0.35, 0.6)
#: The cautious model relies on edges, which a mask that is full of holes hides.
_LINKED_FADE = (0.5, 0.9)
_ITERATIONS = 5
_START_FLOOR, _LEARNED_FLOOR = 3e-3, 1e-4
_MAX_TEMPERATURE = 4.0


def _fade(correlation: float, span: tuple[float, float]) -> float:
    return float(np.interp(correlation, span, (1, 0)))


@dataclass(frozen=True)
class _Estimate:
    """What one E-step finds."""

    pairs: Floats
    posteriors: list[Sites]
    #: Of the probabilities less their label's mean, between neighbours inside regions.
    correlation: float


@dataclass(frozen=True)
class Fitter:
    batch: PatchBatch
    guide: Guide | None
    priors: Floats | None
    seed: int

    def fit(self, smoothness: float) -> Smoother:
        model = cautious_model(self.batch, self.guide, self._shares, self.priors, self.seed)
        found = self._e_step(self._start(), trees=2)
        if self._weight_of_estimates(found.correlation) > 0:
            learned, correlation = self._learn(found)
            # Labels that EM has bent to the errors hide some of their correlation.
            correlation = max(correlation, found.correlation)
            model = model.towards(learned, self._weight_of_estimates(correlation))
        if self.priors is not None and (unseen := self.priors == 0).any():
            # A class that the classifier never saw is impossible, whatever it says.
            kept = model.kept * (not self._shares.soft[unseen].any())
            model = replace(model, offsets=np.where(unseen, -1e9, model.offsets), kept=kept)
        # The chance of a break goes with the fourth power of a gain.
        return replace(
            model,
            temperature=model.temperature / smoothness,
            margin=margin_for(smoothness),
            image_gain=model.image_gain / smoothness**0.25,
            probability_gain=model.probability_gain / smoothness**0.25,
        )

    @cached_property
    def _shares(self) -> ClassShares:
        return ClassShares.of(self.batch.points)

    def _weight_of_estimates(self, correlation: float) -> float:
        return max(_fade(correlation, _ESTIMATES_FADE), _fade(self._linked, _LINKED_FADE))

    @cached_property
    def _linked(self) -> float:
        """Of the links that the present sites would have with no mask, the share that is left."""
        batch = self.batch
        if batch.size == len(batch.values):
            return 1.0
        links = sum(math.prod(shape) * (1 - 1 / n) for shape in batch.shapes for n in shape)
        left = sum(len(earlier) for earlier, _ in batch.neighbours)
        return left / links * len(batch.values) / batch.size

    def _start(self) -> Smoother:
        """Plain smoothing of a calibrated classifier, under which the errors are first measured."""
        shares = normalised(self._shares.soft + 1e-7)
        floors = floors_for(self._shares, _START_FLOOR)
        tables = np.tile(0.97 * np.eye(len(shares)) + 0.03 * shares, (3, 1, 1))
        return Smoother(floors, -np.log(shares + _START_FLOOR), 1.0, tables, shares)

    def _guides(self, model: Smoother) -> list[Sites] | None:
        if not self.guide or model.ceiling == 0:
            return None
        return model.guides(self.batch.patches, self.guide.patches)

    def _scores(self, model: Smoother) -> list[Sites]:
        return self.batch.split(model.scores(self.batch.values))

    def _expect(
        self, model: Smoother, *, trees: int = 1, iteration: int = 0, posteriors: bool = False
    ) -> Expectation:
        return model.prior(self.batch.is_volume).e_step(
            self._scores(model),
            trees=trees,
            seed=self.seed + iteration,
            guides=self._guides(model),
            posteriors=posteriors,
            bridge_gaps=self.batch.is_scattered,
        )

    def _e_step(self, model: Smoother, *, trees: int = 1, iteration: int = 0) -> _Estimate:
        found = self._expect(model, trees=trees, iteration=iteration, posteriors=True)
        products, power = _native.error_power(self.batch.patches, found.posteriors)
        # With no residuals or no neighbours to go by, only the safer estimates are used.
        correlation = (products + 0.1 * _OFFSETS_FADE[1]) / (power + 0.1)
        return _Estimate(found.pairs, found.posteriors, correlation)

    def _learn(self, found: _Estimate) -> tuple[Smoother, float]:
        """The model that EM finds, and the correlation of the errors under it."""
        floors = floors_for(self._shares, _LEARNED_FLOOR)
        used = np.flatnonzero(self.batch.present)[:: (self.batch.size // 8000) | 1]
        regression = _native.TemperatureScaling(self.batch.values[used], floors.tolist())
        temperature, biases = 1.0, np.zeros(len(floors))
        for iteration in range(_ITERATIONS):
            targets = self.batch.join(found.posteriors)[used]
            shares = normalised(targets.sum(axis=0, dtype=np.float64) + 1e-3)
            total = regression.total(targets)
            for _ in range(2 if iteration else 6):
                temperature, biases = _regression_step(
                    regression, total, shares, temperature, biases
                )
            offsets = (biases - np.log(shares)) / temperature
            if self.priors is not None:
                offsets = -np.log(np.where(self.priors > 0, self.priors + floors, 1))
            # A class with no site in the sample has no offset to estimate.
            offsets = np.minimum(offsets - offsets[shares.argmax()], -np.log(_LEARNED_FLOOR))
            offsets *= _fade(found.correlation, _OFFSETS_FADE)
            counted = TreePrior.counted(found.pairs)
            model = Smoother(floors, offsets, temperature, counted.tables, counted.shares)
            if iteration + 1 < _ITERATIONS:
                found = self._e_step(model, iteration=iteration + 1)
        if self.guide:
            model = self._with_edges(model, self.guide)
        independence = _fade(found.correlation, _OFFSETS_FADE)
        # Among holes, nothing else defends a rare class whose offset has faded.
        temperature *= 1 + max(1 - self._linked, 0) * (1 - independence)
        model = self._with_crf(replace(model, temperature=temperature), found.correlation)
        return model, found.correlation

    def _label(self, model: Smoother) -> list[Labels]:
        prior, guides = model.prior(self.batch.is_volume), self._guides(model)
        found = prior.infer(self._scores(model), trees=4, seed=self.seed, guides=guides)
        return [labels for labels, _ in found]

    def _with_edges(self, model: Smoother, guide: Guide) -> Smoother:
        edges = guide.matched(self.batch, self.batch.join(self._label(model)))
        model = replace(model, image_gain=1 / edges.scale, ceiling=edges.ceiling)
        for iteration in range(2):
            counted = TreePrior.counted(self._expect(model, iteration=iteration).pairs)
            model = replace(model, tables=counted.tables, shares=counted.shares)
        return model

    def _with_crf(self, model: Smoother, correlation: float) -> Smoother:
        """Tuned to recover the sample's own labels after their evidence is shuffled within each.

        That imitates the errors only as far as they are independent.
        """
        # The more the neighbours repeat a site's error, the less they may overrule it.
        evidence_weight = float(np.interp(correlation, (0.25, 0.45), (0.7, 2.5)))
        plain = replace(model, crf=MeanFieldCrf.nearest(2.0, evidence_weight, self.batch.has_depth))
        if (independence := _fade(correlation, _OFFSETS_FADE)) == 0:
            return plain
        batch, targets = self.batch, self._label(plain)
        sources = shuffled_within(batch.join(targets), self.seed)
        prior = model.prior(batch.is_volume).with_fitted_crf(
            batch.split(model.scores(batch.values).take(sources, axis=0)),
            None,
            targets,
            trees=4,
            seed=self.seed,
            guides=self._guides(model),
        )
        return plain.towards(replace(model, crf=prior.crf), independence)


def _regression_step(
    regression: _native.TemperatureScaling,
    total: float,
    shares: Floats,
    temperature: float,
    biases: Floats,
) -> tuple[float, Floats]:
    """Towards targets that have these `shares`, and under which the logs sum to `total`."""
    *_, mean, variance = regression.moments(temperature, biases.tolist())
    step = (total - mean) / (variance + 1)
    temperature = min(temperature * min(max(1 + step / temperature, 0.6), 1.4), _MAX_TEMPERATURE)
    *sizes, _, _ = regression.moments(temperature, biases.tolist())
    return temperature, biases + np.log(shares / normalised(np.add(sizes, 1e-3))).clip(-2, 2)

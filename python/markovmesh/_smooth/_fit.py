"""Learns, from a sample of a classifier's probabilities, the model that `smooth` applies.

The log-likelihood of class k at a site is `temperature * log p[k] + offsets[k]`. For a calibrated
classifier the temperature is 1 and the offsets divide out its priors. Both are estimated by EM
along with the transitions, so overconfident outputs, votes and hard labels work too.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from .. import _native
from .._training import normalised
from .._tree import _rehearsal
from .._tree._noise import Noise
from .._tree._sheet import Sheet
from .._tree._transitions import TreeTransitions
from .._types import Array, Box, Floats, Labels, Sites
from ._guide import Guide

#: EM cannot leave a start at which every site is sure of itself, so cooler ones are tried too.
_TEMPERATURES = (1.0, 0.3)
_MOST_ITERATIONS = 30


@dataclass(frozen=True)
class Smoother:
    transitions: TreeTransitions
    #: (classes,): what stands for a probability of zero: a little less than the least that is not.
    least: Sites
    temperature: float
    offsets: Floats
    guide: Guide | None = None

    def scores(self, chances: Sites) -> Sites:
        return self.from_logs(np.log(np.maximum(chances, self.least)))

    def from_logs(self, logs: Sites) -> Sites:
        return np.asarray(logs * np.float32(self.temperature) + self.offsets.astype(np.float32))

    def cuts(self, boxes: list[Box]) -> list[Sites] | None:
        return self.guide.cuts(boxes) if self.guide else None


@dataclass(frozen=True)
class Fitter:
    sheet: Sheet
    boxes: list[Box]
    priors: Floats | None
    smoothness: float
    seed: int

    @cached_property
    def _emissions(self) -> _native.Emissions:
        return _native.Emissions.given(self.sheet.values.shape[1])

    @cached_property
    def _least(self) -> Sites:
        values = self.sheet.values
        least = np.clip(values[values > 0].min() / 3, 1e-30, 0.03)
        return np.where((values > 0).any(axis=0), least, 1e-37).astype(np.float32)

    @cached_property
    def _logs(self) -> Sites:
        return np.asarray(np.log(np.maximum(self.sheet.values, self._least)))

    @cached_property
    def _thinned(self) -> tuple[Array, Sites]:
        """Some sites that are present, and their logs as (classes, sites)."""
        used = np.flatnonzero(self.sheet.present)[:: (self.sheet.size // 12000) | 1]
        return used, np.ascontiguousarray(self._logs[used].T)

    def _calibrated(self, temperature: float, biases: Floats) -> Sites:
        """The recalibrated probabilities at the thinned sites."""
        odds = self._thinned[1] * np.float32(temperature) + biases.astype(np.float32)[:, None]
        top = odds.max(axis=0)
        chances = np.exp(np.maximum(odds - top, -80))
        return np.asarray(chances / chances.sum(axis=0))

    def _recalibrate(self, model: Smoother, posteriors: Sites) -> Smoother:
        """Steps of a logistic regression of the posteriors on the classifier's logs."""
        used, logs = self._thinned
        targets = np.ascontiguousarray(posteriors[used].T)
        shares = normalised(targets.sum(axis=1, dtype=np.float64) + 1e-3)
        temperature, biases = model.temperature, model.offsets + np.log(model.transitions.shares)
        for _ in range(2):
            chances = self._calibrated(temperature, biases)
            centred = logs - (chances * logs).sum(axis=0)
            step = (targets * centred).sum() / ((chances * centred**2).sum() + 1)
            temperature *= float(np.clip(1 + step / temperature, 0.7, 1.3))
            found = self._calibrated(temperature, biases).sum(axis=1, dtype=np.float64)
            biases = biases + np.log(shares / normalised(found + 1e-3)).clip(-2, 2)
        return self._with(model, min(temperature, 4.0), biases - np.log(shares))

    def _with(self, model: Smoother, temperature: float, offsets: Floats) -> Smoother:
        # No class is taken to be rarer than about one site in ten million.
        offsets = np.minimum(offsets, 16 * min(temperature, 1) + offsets.min())
        if self.priors is not None:
            # A class that the classifier never assumed stays impossible.
            given = -temperature * np.log(np.maximum(self.priors, 1e-30))
            offsets = np.where(self.priors > 0, given, -200.0)
        return replace(model, temperature=temperature, offsets=offsets)

    def _improve(self, model: Smoother, iterations: int, *, calibrate: bool) -> Smoother:
        cuts, is_scattered = model.cuts(self.boxes), self.sheet.is_scattered
        for _ in range(iterations):
            old, scores = model, self.sheet.split(model.from_logs(self._logs))
            _, pairs, _, posteriors = model.transitions.forest(1, self.seed).expect(
                self._emissions, scores, cuts=cuts, posteriors=calibrate or is_scattered
            )
            if is_scattered:
                labels = self.sheet.join(posteriors).argmax(axis=1)
                pairs = self.sheet.bridged_pairs(labels, len(pairs[0]))
            if calibrate:
                model = self._recalibrate(model, self.sheet.join(posteriors))
            transitions = TreeTransitions.counted(pairs, weight=old.transitions.weight)
            model = replace(model, transitions=transitions)
            change = np.abs(transitions.frequencies - old.transitions.frequencies).max()
            if change < 5e-4 and abs(model.temperature / old.temperature - 1) < 0.01:
                break
        return model

    def _likelihood(self, model: Smoother) -> float:
        """Per site, the log of how much likelier the sample is than with its sites shuffled."""
        shares = model.transitions.shares
        chances = self._calibrated(model.temperature, model.offsets + np.log(shares))
        # Each class's likelihood ratio must average 1 over the sites.
        offsets = model.offsets + np.log(shares / (chances.mean(axis=1, dtype=np.float64) + 1e-30))
        scores = replace(model, offsets=offsets).from_logs(self._logs)
        tilted = replace(model, offsets=model.offsets + np.log(shares)).from_logs(self._logs)
        normaliser = np.logaddexp.reduce(np.ascontiguousarray(tilted[self.sheet.present].T))
        forest = model.transitions.forest(1, self.seed)
        total = forest.expect(self._emissions, self.sheet.split(scores))[2]
        return float(total - normaliser.sum(dtype=np.float64)) / self.sheet.size

    def _label(self, model: Smoother) -> Labels:
        forest = model.transitions.forest(4, self.seed)
        scores = self.sheet.split(model.from_logs(self._logs))
        results = forest.predict(self._emissions, scores, cuts=model.cuts(self.boxes))
        return self.sheet.join([labels for labels, _ in results])

    def _start(self, temperature: float) -> Smoother:
        # A class that the sample lacks may still occur elsewhere.
        shares = normalised(np.exp(self._thinned[1]).mean(axis=1, dtype=np.float64) + 1e-7)
        tables = np.tile(0.95 * np.eye(len(shares)) + 0.05 * shares, (3, 1, 1))
        model = Smoother(TreeTransitions(tables, shares), self._least, 1.0, 0 * shares)
        return self._with(model, temperature, -temperature * np.log(shares))

    def fit(self, guide: Guide | None) -> Smoother:
        trials = [self._improve(self._start(t), 3, calibrate=True) for t in _TEMPERATURES]
        model = self._improve(max(trials, key=self._likelihood), _MOST_ITERATIONS, calibrate=True)
        scores = model.from_logs(self._logs)
        scores = np.maximum(scores - scores.max(axis=1, keepdims=True), -30)
        standardised, labels = partial(_rehearsal.within_labels, scores), self._label(model)
        noise = Noise.measure(self.sheet, standardised(labels)[0], labels, self.smoothness)
        if not noise.is_as_modelled:
            model = replace(
                model,
                transitions=replace(
                    model.transitions, weight=min(noise.weight, 1 / self.smoothness)
                ),
            )
            model = self._improve(model, 3, calibrate=False)
        if guide:
            residuals = standardised(labels)[0] if noise.is_white else None
            guide = guide.matched(self.sheet, self.boxes, self._label(model), residuals)
            model = self._improve(replace(model, guide=guide), 3, calibrate=False)
        forest = model.transitions.forest(4, self.seed)
        stage = _rehearsal.Stage(scores, noise, standardised, self.seed)
        cuts = model.cuts(self.boxes)
        context = _rehearsal.rehearse(forest, self._emissions, self.sheet, stage, lambda _: cuts)
        return replace(model, transitions=replace(model.transitions, context=context))

"""Learns, from a sample of a classifier's probabilities, the model that `smooth` applies.

The log-likelihood of class k at a site is `temperature * log p[k] + offsets[k]`. For a calibrated
classifier the temperature is 1 and the offsets divide out its priors. Both are estimated by EM
along with the transitions, so overconfident outputs, votes and hard labels work too.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from .._base import progress
from .._base.probability import normalised
from .._base.types import Array, Box, Floats, Labels, Sites
from .._models.tree_prior import TreePrior
from .._training.crf_bootstrap import BootstrapSampler, fit_crf, within_labels
from .._training.loop import iterate
from .._training.noise import Noise
from .._training.patch_batch import PatchBatch
from .._training.tree_em import e_step
from .guide import Guide

#: EM cannot leave a start at which every site is sure of itself, so cooler ones are tried too.
_TEMPERATURES = (1.0, 0.3)
_MAX_ITERATIONS = 30


@dataclass(frozen=True)
class Smoother:
    prior: TreePrior
    #: (classes,): what stands for a probability of zero: a little less than the least that is not.
    least: Sites
    temperature: float
    offsets: Floats
    guide: Guide | None = None

    def scores(self, probabilities: Sites) -> Sites:
        return self.from_logs(np.log(np.maximum(probabilities, self.least)))

    def from_logs(self, logs: Sites) -> Sites:
        return np.asarray(logs * np.float32(self.temperature) + self.offsets.astype(np.float32))

    def guides(self, boxes: list[Box]) -> list[Sites] | None:
        return self.guide.sites(boxes) if self.guide else None

    def is_within(self, tol: float, old: Self) -> bool:
        change = np.abs(self.prior.frequencies - old.prior.frequencies).max()
        return bool(change < tol and abs(self.temperature / old.temperature - 1) < 0.01)


@dataclass(frozen=True)
class Fitter:
    batch: PatchBatch
    boxes: list[Box]
    priors: Floats | None
    smoothness: float
    seed: int

    @cached_property
    def _least(self) -> Sites:
        values = self.batch.values
        least = np.clip(values[values > 0].min() / 3, 1e-30, 0.03)
        return np.where((values > 0).any(axis=0), least, 1e-37).astype(np.float32)

    @cached_property
    def _logs(self) -> Sites:
        return np.asarray(np.log(np.maximum(self.batch.values, self._least)))

    @cached_property
    def _thinned(self) -> tuple[Array, Sites]:
        """Some sites that are present, and their logs as (classes, sites)."""
        used = np.flatnonzero(self.batch.present)[:: (self.batch.size // 12000) | 1]
        return used, np.ascontiguousarray(self._logs[used].T)

    def _calibrated(self, temperature: float, biases: Floats) -> Sites:
        """The recalibrated probabilities at the thinned sites."""
        odds = self._thinned[1] * np.float32(temperature) + biases.astype(np.float32)[:, None]
        top = odds.max(axis=0)
        probabilities = np.exp(np.maximum(odds - top, -80))
        return np.asarray(probabilities / probabilities.sum(axis=0))

    def _recalibrate(self, model: Smoother, posteriors: Sites) -> Smoother:
        """Steps of a logistic regression of the posteriors on the classifier's logs."""
        used, logs = self._thinned
        targets = np.ascontiguousarray(posteriors[used].T)
        shares = normalised(targets.sum(axis=1, dtype=np.float64) + 1e-3)
        temperature, biases = model.temperature, model.offsets + np.log(model.prior.shares)
        for _ in range(2):
            probabilities = self._calibrated(temperature, biases)
            centred = logs - (probabilities * logs).sum(axis=0)
            step = (targets * centred).sum() / ((probabilities * centred**2).sum() + 1)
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

    def _improve(self, start: Smoother, iterations: int, *, calibrate: bool) -> Smoother:
        guides = start.guides(self.boxes)

        def step(model: Smoother, _: int) -> tuple[Smoother, float]:
            scores = self.batch.split(model.from_logs(self._logs))
            found = e_step(
                model.prior,
                self.batch,
                scores,
                trees=1,
                seed=self.seed,
                guides=guides,
                posteriors=calibrate,
            )
            counted = TreePrior.counted(found.pairs)
            prior = replace(model.prior, tables=counted.tables, shares=counted.shares)
            if calibrate:
                model = self._recalibrate(model, self.batch.join(found.posteriors))
            return replace(model, prior=prior), found.log_likelihood

        with progress.reporting(None):
            return iterate(start, step, max_iter=iterations, tol=5e-4).parameters

    def _label(self, model: Smoother) -> Labels:
        scores = self.batch.split(model.from_logs(self._logs))
        found = model.prior.infer(scores, trees=4, seed=self.seed, guides=model.guides(self.boxes))
        return self.batch.join([labels for labels, _ in found])

    def _likelihood(self, model: Smoother) -> float:
        """Per site, the log of how much likelier the sample is than with its sites shuffled."""
        shares = model.prior.shares
        probabilities = self._calibrated(model.temperature, model.offsets + np.log(shares))
        # Each class's likelihood ratio must average 1 over the sites.
        offsets = model.offsets + np.log(
            shares / (probabilities.mean(axis=1, dtype=np.float64) + 1e-30)
        )
        scores = replace(model, offsets=offsets).from_logs(self._logs)
        tilted = replace(model, offsets=model.offsets + np.log(shares)).from_logs(self._logs)
        normaliser = np.logaddexp.reduce(np.ascontiguousarray(tilted[self.batch.present].T))
        total = model.prior.e_step(self.batch.split(scores), trees=1, seed=self.seed).log_likelihood
        return float(total - normaliser.sum(dtype=np.float64)) / self.batch.size

    def _start(self, temperature: float) -> Smoother:
        # A class that the sample lacks may still occur elsewhere.
        shares = normalised(np.exp(self._thinned[1]).mean(axis=1, dtype=np.float64) + 1e-7)
        tables = np.tile(0.95 * np.eye(len(shares)) + 0.05 * shares, (3, 1, 1))
        model = Smoother(TreePrior(tables, shares), self._least, 1.0, 0 * shares)
        return self._with(model, temperature, -temperature * np.log(shares))

    def fit(self, guide: Guide | None) -> Smoother:
        trials = [self._improve(self._start(t), 3, calibrate=True) for t in _TEMPERATURES]
        model = self._improve(max(trials, key=self._likelihood), _MAX_ITERATIONS, calibrate=True)
        scores = model.from_logs(self._logs)
        scores = np.maximum(scores - scores.max(axis=1, keepdims=True), -30)
        standardised, labels = partial(within_labels, scores), self._label(model)
        noise = Noise.measure(self.batch, standardised(labels)[0], labels, self.smoothness)
        if not noise.is_as_modelled:
            prior = replace(model.prior, emission_weight=min(noise.weight, 1 / self.smoothness))
            model = self._improve(replace(model, prior=prior), 3, calibrate=False)
        if guide:
            residuals = standardised(labels)[0] if noise.is_white else None
            guide, edges = guide.matched(self.batch, self.boxes, self._label(model), residuals)
            model = replace(model, guide=guide, prior=replace(model.prior, edges=edges))
            model = self._improve(model, 3, calibrate=False)
        sampler = BootstrapSampler(scores, noise, standardised, self.seed)
        prior = fit_crf(model.prior, None, self.batch, sampler, model.guides(self.boxes))
        return replace(model, prior=prior)

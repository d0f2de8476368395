"""Finds the likeliest Gaussian tree HMM: several starts, then richer models in turn.

Each addition must gain more than its penalty, which is the Bayesian information criterion's for
the effective sample size and at least `MIN_GAIN`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from .._base.types import Array, Labels, Sites
from .._models.emissions import Gaussians
from .._models.tree_prior import TreeParameters
from .loop import MIN_GAIN
from .noise import effective_sample_fraction, mixed_pixel_gain, residual_correlation
from .options import TreeOptions
from .tree_em import EmTrainer

#: The most iterations that one trial gets; on a clean image it gets half.
_TRIAL = 12
#: A state that gains fewer nats per site than this only follows the shape of the noise.
STATE_COST = 0.004


@dataclass(frozen=True)
class Candidate:
    parameters: TreeParameters
    history: list[float]

    @property
    def score(self) -> float:
        """The log-likelihood per site."""
        return self.history[-1]

    @property
    def gaussians(self) -> Gaussians:
        assert isinstance(self.parameters.emissions, Gaussians)
        return self.parameters.emissions


@dataclass(frozen=True)
class LikelihoodSearch:
    trainer: EmTrainer
    options: TreeOptions

    def correlation(self, candidate: Candidate) -> float:
        """Of the residuals, between neighbours."""
        labels = self.trainer.label(candidate.parameters, 1)
        residuals = self.trainer.residuals(candidate.parameters, labels)
        return residual_correlation(self.trainer.batch, residuals)

    def penalty(self, parameters: int, correlation: float) -> float:
        """The Bayesian information criterion's, per site."""
        sites = self.trainer.batch.size * effective_sample_fraction(correlation)
        return parameters * math.log(sites + 2) / (2 * sites)

    def pooled(self, states: int) -> Candidate:
        """The best model whose states share a covariance, with a bias field if that pays."""
        flat = self.flat(states)
        return self.with_bias_field(flat, self.correlation(flat)) or flat

    def quick(self, states: int) -> Candidate:
        """From one start."""
        start = self._start(self.trainer.batch.patches, *self.trainer.starts.sharp(states))
        return self._run_em(start, -math.inf)

    def flat(self, states: int) -> Candidate:
        """The best of several starts."""
        trainer = self.trainer
        first, *others = (
            self._start(trainer.batch.patches, *start) for start in trainer.starts.varied(states)
        )
        best = self._run_em(first, -math.inf)
        for start in others:
            best = max(best, self._run_em(start, best.score), key=attrgetter("score"))
        return best

    def with_bias_field(self, flat: Candidate, correlation: float) -> Candidate | None:
        """Tried from the flat model's labels, and from a field fitted to the commonest class."""
        trainer, fitter = self.trainer, self.trainer.fitter
        if fitter is None:
            return None
        ones, posteriors = np.ones_like(flat.gaussians.centres), trainer.posteriors(flat.parameters)
        fields = fitter.refit(flat.gaussians, ones, None, posteriors, quadratic=True)
        penalty = MIN_GAIN + self.penalty(fields.size, correlation)
        threshold = -math.inf if self.options.shading else flat.score + penalty / 2
        # A field that may bend from the start settles on wrong labels near the image's edges.
        start = replace(flat.parameters, emissions=fitter.with_fields(flat.gaussians, ones, fields))
        best = self._run_em(start, threshold, flat.history, quadratic=True)
        fields, loadings, levelled = trainer.levelled
        start = self._start(levelled.patches, *levelled.balanced(len(ones)))
        assert isinstance(start.emissions, Gaussians)
        loadings = np.broadcast_to(loadings, start.emissions.centres.shape)
        start = replace(start, emissions=fitter.with_fields(start.emissions, loadings, fields))
        # This start can take real regions for light, so it has to win clearly.
        other = self._run_em(start, max(threshold, best.score + MIN_GAIN), quadratic=True)
        best = other if other.score > best.score + MIN_GAIN else best
        if best.score < threshold:
            return None
        best = self._run_em(best.parameters, threshold, best.history, quadratic=True)
        best = self._run_em(best.parameters, threshold + penalty / 2, best.history)
        return best if best.score > threshold + penalty / 2 else None

    def with_own_covariances(self, pooled: Candidate) -> Candidate:
        """A wide state would take the blurred edges of its neighbours, so sharing is preferred."""
        trainer, correlation = self.trainer, self.correlation(pooled)
        states, channels = pooled.gaussians.means.shape
        penalty = MIN_GAIN + self.penalty(
            (states - 1) * channels * (channels + 1) // 2, correlation
        )
        # Under correlated noise, a state's covariance can also follow the noise's local course.
        penalty /= effective_sample_fraction(correlation)
        # Nor is it to be credited with the mixed pixels on the edges.
        residuals = trainer.residuals(pooled.parameters, trainer.label(pooled.parameters, 1))
        penalty += mixed_pixel_gain(trainer.batch, residuals)
        threshold = pooled.score + penalty if self.options.family == "auto" else -math.inf
        start = replace(pooled.parameters, emissions=replace(pooled.gaussians, pooled=False))
        own = self._run_em(trainer.step(start), threshold, pooled.history)
        if states > 1 and not pooled.gaussians.bias_field:
            start = self._start(
                trainer.batch.patches, *trainer.starts.by_roughness(states), pooled=False
            )
            other = self._run_em(start, max(threshold, own.score + MIN_GAIN))
            own = other if other.score > own.score + MIN_GAIN else own
        return own if own.score > threshold else pooled

    def _start(
        self, patches: list[Sites], centres: Array, labels: list[Labels], *, pooled: bool = True
    ) -> TreeParameters:
        start = self.trainer.from_labels("full", 1, centres, labels, patches)
        assert isinstance(start.emissions, Gaussians)
        return (
            replace(start, emissions=start.emissions.shared(start.prior.shares))
            if pooled
            else start
        )

    def _run_em(
        self,
        start: TreeParameters,
        threshold: float,
        past: Sequence[float] = (),
        *,
        quadratic: bool = False,
    ) -> Candidate:
        """Run EM for as long as it is rising fast enough to reach a score of `threshold`."""
        iterations = min(_TRIAL if self.trainer.is_noisy else _TRIAL // 2, self.options.max_iter)
        result = self.trainer.run(
            start, iterations, self.options.tol, quadratic=quadratic, threshold=threshold
        )
        return Candidate(result.parameters, [*past, *result.history])

"""Finds a good tree HMM for a sample without luck: several starts, then richer models in turn.

Each addition (a bias field, a covariance per state, one more state) must raise the likelihood
by enough. Correlated residuals are structure that the model lacks and that any addition can soak
up a little of, so the threshold rises with their correlation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._base import progress
from .._base.types import Array, Labels, Sites
from .._models.emissions import Gaussians
from .._models.tree_prior import TreeParameters
from .noise import effective_sample_fraction, residual_correlation
from .split_merge import split_and_merge
from .tree_em import EmTrainer

#: The most iterations that one trial gets; on a clean image it gets half.
_TRIAL = 12
#: The log-likelihood per site that is given up for a region that would otherwise have no state.
_FOR_A_REGION = 0.04
_FEW_STATES = 5
#: The most states that "auto" considers.
_MAX_STATES = 16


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
class ModelSelection:
    trainer: EmTrainer
    tol: float
    max_iter: int
    #: True forces a bias field, False forbids one, and None leaves it to the data.
    shading: bool | None
    #: Whether states may share their covariance.
    may_pool: bool

    def correlation(self, candidate: Candidate) -> float:
        labels = self.trainer.label(candidate.parameters, 1)
        residuals = self.trainer.residuals(candidate.parameters, labels)
        return residual_correlation(self.trainer.batch, residuals, labels)

    def _penalty(self, parameters: int, correlation: float) -> float:
        """The Bayesian information criterion's penalty per site, for the effective sample size."""
        sites = self.trainer.batch.size * effective_sample_fraction(correlation)
        return parameters * math.log(sites + 2) / (2 * sites)

    def _start(
        self, patches: list[Sites], centres: Array, labels: list[Labels], *, pooled: bool = True
    ) -> TreeParameters:
        start = self.trainer.from_labels("full", 1, centres, labels, patches)
        assert isinstance(start.emissions, Gaussians)
        emissions = start.emissions
        return replace(
            start, emissions=emissions.shared(start.prior.shares) if pooled else emissions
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
        iterations = _TRIAL if self.trainer.is_noisy else _TRIAL // 2
        result = self.trainer.run(
            start,
            min(iterations, self.max_iter),
            self.tol,
            quadratic=quadratic,
            threshold=threshold,
        )
        return Candidate(result.parameters, [*past, *result.history])

    def _flat(self, states: int) -> tuple[Candidate, float]:
        """The best of several starts, and the correlation of the first one's residuals."""
        trainer = self.trainer
        patches, starts = trainer.batch.patches, trainer.starts
        first, *others = (self._start(patches, *start) for start in starts.varied(states))
        best = self._run_em(first, -math.inf)
        correlation = self.correlation(best)
        weight = effective_sample_fraction(correlation) ** 0.5

        def criterion(candidate: Candidate) -> float:
            """Correlated residuals overstate the fit; weighting gives tidy regions their due."""
            return trainer.score(candidate.parameters, weight) if weight < 0.9 else candidate.score

        highest = criterion(best)

        def improves(start: TreeParameters, margin: float) -> bool:
            nonlocal best, highest
            threshold = best.score + margin - 0.15 * (1 - weight)
            candidate = self._run_em(start, threshold)
            if candidate.score < threshold or (value := criterion(candidate)) <= highest + margin:
                return False
            best, highest = candidate, value
            return True

        for start in others:
            improves(start, 0)
        # The states' own covariance shows which directions tell them apart.
        for _ in range(3 if min(best.gaussians.means.shape) > 1 else 0):
            if not improves(
                self._start(patches, *starts.whitened(states, best.gaussians.state_covariances[0])),
                0.01,
            ):
                break
        if (labels := split_and_merge(trainer, best.parameters)) is not None:
            improves(
                self._start(patches, best.gaussians.means, trainer.batch.split(labels)),
                -_FOR_A_REGION,
            )
        return best, correlation

    def _with_bias_field(self, flat: Candidate, states: int, correlation: float) -> Candidate:
        """Tried from the flat model's labels, and from a field fitted to the commonest class."""
        trainer, fitter = self.trainer, self.trainer.fitter
        if fitter is None or self.shading is False:
            return flat
        first, ones = flat.gaussians, np.ones_like(flat.gaussians.centres)
        fields = fitter.refit(
            first, ones, None, trainer.posteriors(flat.parameters), quadratic=True
        )
        # Any photograph has gradients, and the more states and channels, the more a field finds.
        penalty = 0.02 + self._penalty(fields.size, correlation)
        penalty += 0.08 * correlation**2 * math.sqrt(first.means.shape[1] * max(states - 1, 1))
        threshold = -math.inf if self.shading else flat.score + penalty / 2
        # A field that may bend from the start settles on wrong labels near the image's edges.
        emissions = fitter.with_fields(first, ones, fields)
        best = self._run_em(
            replace(flat.parameters, emissions=emissions), threshold, flat.history, quadratic=True
        )
        # Light that misleads the flat model leaves much in its residuals; many states leave little.
        if states <= _FEW_STATES or best.score > threshold:
            fields, loadings, levelled = trainer.levelled
            start = self._start(levelled.patches, *levelled.balanced(states))
            assert isinstance(start.emissions, Gaussians)
            loadings = np.broadcast_to(loadings, start.emissions.centres.shape)
            emissions = fitter.with_fields(start.emissions, loadings, fields)
            # This start can take real regions for light, so it has to win clearly.
            candidate = self._run_em(
                replace(start, emissions=emissions),
                max(threshold, best.score + 0.02),
                quadratic=True,
            )
            best = candidate if candidate.score > best.score + 0.02 else best
        if best.score < threshold:
            return flat
        best = self._run_em(best.parameters, threshold, best.history, quadratic=True)
        threshold = -math.inf if self.shading else flat.score + penalty
        best = self._run_em(best.parameters, threshold, best.history)
        return best if best.score > threshold else flat

    def _with_own_covariances(self, pooled: Candidate, correlation: float) -> Candidate:
        """A wide state would take the blurred edges of its neighbours, so sharing is preferred."""
        states, channels = pooled.gaussians.means.shape
        penalty = self._penalty((states - 1) * channels * (channels + 1) // 2, correlation)
        penalty += 0.005 + (0.3 * correlation + 0.8 * correlation**2) * math.sqrt(channels)
        threshold = pooled.score + penalty if self.may_pool else -math.inf
        start = replace(pooled.parameters, emissions=replace(pooled.gaussians, pooled=False))
        own = self._run_em(self.trainer.step(start)[0], threshold, pooled.history)
        if states > 1 and correlation < 0.3 and not pooled.gaussians.bias_field:
            trainer = self.trainer
            start = self._start(
                trainer.batch.patches, *trainer.starts.by_roughness(states), pooled=False
            )
            candidate = self._run_em(start, max(threshold, own.score))
            own = candidate if candidate.score > own.score + 0.005 else own
        return own if own.score > threshold else pooled

    def fixed(self, states: int) -> tuple[Candidate, float]:
        """The best model with up to this many states, and its residuals' correlation."""
        flat, correlation = self._flat(states)
        # A poor first start leaves structure in its residuals, which would pass for correlation.
        correlation = self.correlation(flat) if correlation > 0.03 else correlation
        if (best := self._with_bias_field(flat, states, correlation)) is not flat:
            correlation = self.correlation(best)
        own = self._with_own_covariances(best, correlation)
        return own, correlation if own is best else self.correlation(own)

    def automatic(self) -> tuple[Candidate, float]:
        """Choose the number of states by their criterion.

        Likelihood alone keeps adding states that cut gradients and blurred edges into bands, or
        that follow correlated noise. Such states bring much boundary and leave the residuals
        correlated, and the criterion charges for both.
        """
        channels = self.trainer.batch.values.shape[1]
        found = [self.fixed(1)]
        # One state is credited with part of what an autoregression of its residuals explains.
        criteria = [-0.125 * math.log(1 - min(found[0][1], 0.8) ** 2)]
        for states in range(2, _MAX_STATES + 1):
            progress.report("choosing the states", states - 1, _MAX_STATES)
            candidate, correlation = self.fixed(states)
            found.append((candidate, correlation))
            prior = candidate.parameters.prior
            stays = np.trace(prior.frequencies, 0, 1, 2).mean()
            gain = (candidate.score - found[0][0].score) * (1 - 1.3 * (1 - stays))
            # A state that forms no regions only mends the shape of the noise's distribution.
            kept = np.diagonal(prior.tables, 0, 1, 2).max(axis=0) - prior.shares
            gain *= (kept >= 0.25 * (1 - prior.shares)).all()
            penalty = (states - 1) * (0.004 + 0.2 * max(correlation - 0.03, 0))
            criteria.append(gain - penalty - self._penalty(states * (2 * states + channels), 0))
            # White residuals leave nothing for more states to find.
            if states - 1 - np.argmax(criteria) >= (1 if correlation < 0.03 else 3):
                break
        progress.report("choosing the states", _MAX_STATES, _MAX_STATES)
        return found[int(np.argmax(criteria))]

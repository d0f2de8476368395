"""Finds a good tree HMM for a sample without luck: several starts, then richer models in turn.

Each addition (a shading field, a covariance per state, one more state) must raise the likelihood
by enough. Correlated residuals are structure that the model lacks and that any addition can soak
up a little of, so the bar rises with their correlation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import _progress
from .._emissions import Gaussians
from .._types import Array, Labels, Sites
from . import _noise
from ._em import Learner, TreeParameters
from ._moves import moved

#: The most iterations that one trial gets; on a clean image it gets half.
_TRIAL = 12
#: The log-likelihood per site that is given up for a region that would otherwise have no state.
_FOR_A_REGION = 0.04
_FEW_STATES = 5
#: The most states that "auto" considers.
_MOST_STATES = 16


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
class Search:
    learner: Learner
    tol: float
    max_iter: int
    #: True forces a shading field, False forbids one, and None leaves it to the data.
    shading: bool | None
    #: Whether states may share their covariance.
    may_pool: bool

    def correlation(self, candidate: Candidate) -> float:
        labels = self.learner.label(candidate.parameters, 1)
        residuals = self.learner.residuals(candidate.parameters, labels)
        return _noise.correlation(self.learner.sheet, residuals, labels)

    def _price(self, parameters: int, correlation: float) -> float:
        """The Bayesian information criterion's price per site, for the effective sample size."""
        sites = self.learner.sheet.size * _noise.independent_share(correlation)
        return parameters * math.log(sites + 2) / (2 * sites)

    def _start(
        self, patches: list[Sites], centres: Array, labels: list[Labels], *, pooled: bool = True
    ) -> TreeParameters:
        start = self.learner.from_labels("full", 1, centres, labels, patches)
        assert isinstance(start.emissions, Gaussians)
        emissions = start.emissions
        return replace(
            start, emissions=emissions.shared(start.transitions.shares) if pooled else emissions
        )

    def _chase(
        self, start: TreeParameters, bar: float, past: Sequence[float] = (), *, stiff: bool = False
    ) -> Candidate:
        """Run EM from a start for as long as it is rising fast enough to reach a score of `bar`."""
        iterations = _TRIAL if self.learner.is_noisy else _TRIAL // 2
        outcome = self.learner.run(
            start, min(iterations, self.max_iter), self.tol, stiff=stiff, bar=bar
        )
        return Candidate(outcome.parameters, [*past, *outcome.history])

    def _flat(self, states: int) -> tuple[Candidate, float]:
        """The best of several starts, and the correlation of the first one's residuals."""
        learner = self.learner
        patches, starts = learner.sheet.patches, learner.starts
        first, *others = (self._start(patches, *start) for start in starts.varied(states))
        best = self._chase(first, -math.inf)
        correlation = self.correlation(best)
        weight = _noise.independent_share(correlation) ** 0.5

        def merit(candidate: Candidate) -> float:
            """Correlated residuals overstate the fit; weighting gives tidy regions their due."""
            return learner.score(candidate.parameters, weight) if weight < 0.9 else candidate.score

        highest = merit(best)

        def improves(start: TreeParameters, margin: float) -> bool:
            nonlocal best, highest
            bar = best.score + margin - 0.15 * (1 - weight)
            rival = self._chase(start, bar)
            if rival.score < bar or (value := merit(rival)) <= highest + margin:
                return False
            best, highest = rival, value
            return True

        for start in others:
            improves(start, 0)
        # The states' own covariance shows which directions tell them apart.
        for _ in range(3 if min(best.gaussians.means.shape) > 1 else 0):
            if not improves(
                self._start(patches, *starts.whitened(states, best.gaussians.spreads[0])), 0.01
            ):
                break
        if (labels := moved(learner, best.parameters)) is not None:
            improves(
                self._start(patches, best.gaussians.means, learner.sheet.split(labels)),
                -_FOR_A_REGION,
            )
        return best, correlation

    def _with_shading(self, flat: Candidate, states: int, correlation: float) -> Candidate:
        """Tried from the flat model's labels, and from a field fitted to the commonest class."""
        learner, fitter = self.learner, self.learner.fitter
        if fitter is None or self.shading is False:
            return flat
        first = replace(flat.gaussians, loadings=np.ones_like(flat.gaussians.centres))
        fields = fitter.refit(first, learner.posteriors(flat.parameters), stiff=True)
        # Any photograph has gradients, and the more states and channels, the more a field finds.
        price = 0.02 + self._price(fields.size, correlation)
        price += 0.08 * correlation**2 * math.sqrt(first.means.shape[1] * max(states - 1, 1))
        bar = -math.inf if self.shading else flat.score + price / 2
        # A field that may bend from the start settles on wrong labels near the image's edges.
        emissions = fitter.standardised(replace(first, fields=fields))
        best = self._chase(
            replace(flat.parameters, emissions=emissions), bar, flat.history, stiff=True
        )
        # Light that misleads the flat model leaves much in its residuals; many states leave little.
        if states <= _FEW_STATES or best.score > bar:
            fields, loadings, levelled = learner.levelled
            start = self._start(levelled.patches, *levelled.balanced(states))
            assert isinstance(start.emissions, Gaussians)
            loadings = np.broadcast_to(loadings, start.emissions.centres.shape)
            emissions = fitter.standardised(
                replace(start.emissions, fields=fields, loadings=loadings)
            )
            # This start can take real regions for light, so it has to win clearly.
            rival = self._chase(
                replace(start, emissions=emissions), max(bar, best.score + 0.02), stiff=True
            )
            best = rival if rival.score > best.score + 0.02 else best
        if best.score < bar:
            return flat
        best = self._chase(best.parameters, bar, best.history, stiff=True)
        bar = -math.inf if self.shading else flat.score + price
        best = self._chase(best.parameters, bar, best.history)
        return best if best.score > bar else flat

    def _with_own_covariances(self, pooled: Candidate, correlation: float) -> Candidate:
        """A wide state would take the blurred edges of its neighbours, so sharing is preferred."""
        states, channels = pooled.gaussians.means.shape
        price = self._price((states - 1) * channels * (channels + 1) // 2, correlation)
        price += 0.005 + (0.3 * correlation + 0.8 * correlation**2) * math.sqrt(channels)
        bar = pooled.score + price if self.may_pool else -math.inf
        start = replace(pooled.parameters, emissions=replace(pooled.gaussians, pooled=False))
        own = self._chase(self.learner.step(start)[0], bar, pooled.history)
        if states > 1 and correlation < 0.3 and pooled.gaussians.fields is None:
            learner = self.learner
            start = self._start(
                learner.sheet.patches, *learner.starts.by_roughness(states), pooled=False
            )
            rival = self._chase(start, max(bar, own.score))
            own = rival if rival.score > own.score + 0.005 else own
        return own if own.score > bar else pooled

    def fixed(self, states: int) -> tuple[Candidate, float]:
        """The best model with up to this many states, and its residuals' correlation."""
        flat, correlation = self._flat(states)
        # A poor first start leaves structure in its residuals, which would pass for correlation.
        correlation = self.correlation(flat) if correlation > 0.03 else correlation
        if (best := self._with_shading(flat, states, correlation)) is not flat:
            correlation = self.correlation(best)
        own = self._with_own_covariances(best, correlation)
        return own, correlation if own is best else self.correlation(own)

    def automatic(self) -> tuple[Candidate, float]:
        """Choose the number of states by their merit.

        Likelihood alone keeps adding states that cut gradients and blurred edges into bands, or
        that follow correlated noise. Such states bring much boundary and leave the residuals
        correlated, and the merit charges for both.
        """
        channels = self.learner.sheet.values.shape[1]
        found = [self.fixed(1)]
        # One state is credited with part of what an autoregression of its residuals explains.
        merits = [-0.125 * math.log(1 - min(found[0][1], 0.8) ** 2)]
        for states in range(2, _MOST_STATES + 1):
            _progress.report("choosing the states", states - 1, _MOST_STATES)
            candidate, correlation = self.fixed(states)
            found.append((candidate, correlation))
            transitions = candidate.parameters.transitions
            stays = np.trace(transitions.frequencies, 0, 1, 2).mean()
            gain = (candidate.score - found[0][0].score) * (1 - 1.3 * (1 - stays))
            # A state that forms no regions only mends the shape of the noise's distribution.
            kept = np.diagonal(transitions.tables, 0, 1, 2).max(axis=0) - transitions.shares
            gain *= (kept >= 0.25 * (1 - transitions.shares)).all()
            price = (states - 1) * (0.004 + 0.2 * max(correlation - 0.03, 0))
            merits.append(gain - price - self._price(states * (2 * states + channels), 0))
            # White residuals leave nothing for more states to find.
            if states - 1 - np.argmax(merits) >= (1 if correlation < 0.03 else 3):
                break
        _progress.report("choosing the states", _MOST_STATES, _MOST_STATES)
        return found[int(np.argmax(merits))]

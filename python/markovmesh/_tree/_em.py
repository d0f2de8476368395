"""Expectation-maximisation for the tree HMM on a sample of patches."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from .. import _progress, _starts
from .._emissions import Gaussians
from .._patches import SAMPLE_SITES
from .._training import Outcome, Parameters, train
from .._types import Array, Floats, Labels, Sites
from . import _shading
from ._clusters import Starts
from ._shading import FieldFitter
from ._sheet import Sheet
from ._transitions import TreeTransitions

TreeParameters = Parameters[TreeTransitions]

_MOST_WIDENING = 16


def shaded(parameters: TreeParameters) -> Gaussians | None:
    """The emissions, if they have a shading field."""
    emissions = parameters.emissions
    return emissions if isinstance(emissions, Gaussians) and emissions.fields is not None else None


class Learner:
    """The steps of training, on one sheet of patches."""

    def __init__(self, sheet: Sheet, floor: Floats, fitter: FieldFitter | None, seed: int) -> None:
        self.sheet, self.floor, self.fitter, self.seed = sheet, floor, fitter, seed
        # On average one tree gives the same statistics as many; a small sample needs more.
        self._trees = 1 if sheet.size > 2048 else 2
        self.is_noisy = _starts.noise_share(sheet.points) > 0.25

    @cached_property
    def starts(self) -> Starts:
        return Starts(self.sheet.patches, self.is_noisy, self.seed)

    @cached_property
    def levelled(self) -> tuple[Floats, Floats, Starts]:
        """Fields that follow the commonest class, their loadings, and starts with them removed."""
        assert self.fitter is not None
        fields, loadings = self.fitter.background()
        level = self.sheet.values - self.fitter.at_sites(fields)[:, None] * loadings.astype(
            np.float32
        )
        return fields, loadings, Starts(self.sheet.split(level), self.is_noisy, self.seed)

    def light(self, parameters: TreeParameters) -> Floats:
        """The field of the sheet's one image, with the rest of the model held fixed."""
        fitter, trained = self.fitter, shaded(parameters)
        assert fitter and trained and trained.fields is not None and trained.loadings is not None
        forest = replace(parameters.transitions, weight=1.0).forest(self._trees, self.seed)

        def refine(fields: Floats, iterations: int, stiff: bool = False) -> tuple[float, Floats]:
            for _ in range(iterations):
                *_, total, posteriors = forest.expect(
                    trained.native, fitter.patches(fields), posteriors=True
                )
                old = fields
                fields = fitter.refit(
                    replace(trained, fields=old), self.sheet.join(posteriors), stiff=stiff
                )
                if fitter.mean_square(fields - old) < 1e-3:
                    break
            # Where a brighter state and more light explain the image alike, take less light.
            return total / self.sheet.size - 0.01 * fitter.mean_square(fields), fields

        starts = [np.mean(trained.fields, axis=0, keepdims=True)]
        if (
            len(trained.fields) == 1
            and fitter.mean_square(refine(starts[0], 1)[1] - starts[0]) < 2e-3
        ):
            # This is the training image, or one under the same light.
            return np.asarray(starts[0][0])
        fields = fitter.background()[0]
        commonest = parameters.transitions.shares.argmax()
        loading = trained.loadings[commonest, 0].mean()
        fields[:, 0] -= trained.means[commonest].mean()
        starts += [0 * fields, fields / (loading if abs(loading) > 1e-6 else np.inf)]
        best = max((refine(start, 8, stiff=True) for start in starts), key=lambda trial: trial[0])
        return np.asarray(refine(best[1], 20)[1][0])

    def patches(self, parameters: TreeParameters) -> list[Sites]:
        """The patches with the columns that these parameters' emissions expect."""
        emissions = shaded(parameters)
        if emissions is None or emissions.fields is None or self.fitter is None:
            return self.sheet.patches
        return self.fitter.patches(emissions.fields)

    def from_labels(
        self,
        family: str,
        components: int,
        centres: Array,
        labels: list[Labels],
        patches: list[Sites] | None = None,
    ) -> TreeParameters:
        patches = self.sheet.patches if patches is None else patches
        emissions = _starts.emissions_from_labels(
            family, components, centres, patches, labels, self.floor
        )
        return Parameters(emissions, self.transitions_of(labels, len(centres)))

    def transitions_of(self, labels: list[Labels], states: int) -> TreeTransitions:
        counted = TreeTransitions.of_labels(labels, states)
        if not self.sheet.is_scattered:
            return counted
        pairs = self.sheet.bridged_pairs(self.sheet.join(labels), states)
        return TreeTransitions.counted(pairs, counted.shares * self.sheet.size)

    def step(self, old: TreeParameters, *, stiff: bool = False) -> tuple[TreeParameters, float]:
        """One iteration of EM. The trees stay the same, so the likelihood rises."""
        forest = old.transitions.forest(self._trees, self.seed)
        is_scattered = self.sheet.is_scattered
        moments, pairs, log_likelihood, posteriors = forest.expect(
            old.emissions.native, self.patches(old), posteriors=is_scattered or bool(shaded(old))
        )
        if is_scattered:
            labels = self.sheet.join(posteriors).argmax(axis=1)
            pairs = self.sheet.bridged_pairs(labels, len(pairs[0]))
        emissions = old.emissions.updated(moments, self.floor)
        if isinstance(emissions, Gaussians) and emissions.fields is not None and self.fitter:
            emissions = _shading.with_new_loadings(emissions, moments)
            fields = self.fitter.refit(emissions, self.sheet.join(posteriors), stiff=stiff)
            emissions = self.fitter.standardised(replace(emissions, fields=fields))
        sizes = old.emissions.sizes(moments)
        transitions = TreeTransitions.counted(pairs, sizes, old.transitions.weight)
        return Parameters(emissions, transitions), log_likelihood / self.sheet.size

    def run_viterbi(
        self, start: TreeParameters, max_iter: int, tol: float
    ) -> Outcome[TreeParameters]:
        return train(start, self._viterbi_step, max_iter=max_iter, tol=tol, min_gain=tol / 8)

    def _viterbi_step(self, old: TreeParameters, iteration: int) -> tuple[TreeParameters, float]:
        """Jiten and Merialdo, section 4.3: a fresh tree for each image and iteration."""
        patches, seed = self.sheet.patches, (self.seed + iteration + 1) % 2**63
        decodings = old.transitions.tree().decode(old.emissions.native, patches, seed)
        labels = [labels for labels, _, _ in decodings]
        emissions = old.emissions.updated(old.emissions.native.moments(patches, labels), self.floor)
        transitions = self.transitions_of(labels, len(old.transitions.shares))
        log_prob = sum(log_prob for _, log_prob, _ in decodings)
        return Parameters(emissions, transitions), log_prob / self.sheet.size

    def run(
        self,
        start: TreeParameters,
        max_iter: int,
        tol: float,
        *,
        stiff: bool = False,
        bar: float = -np.inf,
    ) -> Outcome[TreeParameters]:
        """EM, given up once a score of `bar` is out of reach. `stiff` keeps a field quadratic."""
        # Under heavy noise small gains still move boundaries; a clean image creeps on for ever.
        min_gain = 3 * tol * min(self.sheet.values.shape[1], 3)
        if self.is_noisy:
            # A smaller sample cannot tell so small a gain from chance.
            min_gain = tol / 8 * min(max(SAMPLE_SITES / self.sheet.size, 1), _MOST_WIDENING)
        # The search makes many short runs, and reports its own progress.
        with _progress.reporting(None):
            return train(
                start,
                lambda old, _: self.step(old, stiff=stiff),
                max_iter=max_iter,
                tol=tol,
                min_gain=min_gain,
                patience=1,
                bar=bar,
            )

    def score(self, parameters: TreeParameters, weight: float) -> float:
        """The log-likelihood per site, with a `weight` on the emissions."""
        forest = parameters.transitions.forest(self._trees, self.seed, weight)
        return (
            forest.expect(parameters.emissions.native, self.patches(parameters))[2]
            / self.sheet.size
        )

    def posteriors(self, parameters: TreeParameters) -> Sites:
        """(sites, states), under one tree."""
        forest = parameters.transitions.forest(1, self.seed)
        return self.sheet.join(
            forest.expect(parameters.emissions.native, self.patches(parameters), posteriors=True)[3]
        )

    def label(self, parameters: TreeParameters, trees: int = 4) -> Labels:
        """(sites,): the most probable state under several trees."""
        forest = parameters.transitions.forest(trees, self.seed)
        predictions = forest.predict(parameters.emissions.native, self.patches(parameters))
        return self.sheet.join([labels for labels, _ in predictions])

    def residuals(self, parameters: TreeParameters, labels: Labels) -> Sites:
        """(sites, channels): each site less what its label and the shading lead one to expect."""
        residuals = self.sheet.values - parameters.emissions.means.astype(np.float32).take(
            labels, axis=0
        )
        emissions = shaded(parameters)
        if (
            emissions
            and self.fitter
            and emissions.fields is not None
            and emissions.loadings is not None
        ):
            field = self.fitter.at_sites(emissions.fields)
            residuals -= (
                emissions.loadings[:, 0].astype(np.float32).take(labels, axis=0) * field[:, None]
            )
        return np.asarray(residuals)

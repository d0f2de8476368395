"""Expectation-maximisation for the tree HMM on a sample of patches."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from .. import _native
from .._base import progress
from .._base.types import Array, Floats, Labels, Sites
from .._features.preprocessor import Preprocessor, Sample
from .._models.emissions import Gaussians
from .._models.parameters import Parameters
from .._models.tree_prior import TreeParameters, TreePrior, tree_following
from .._tiling.sampling import SAMPLE_SITES
from .bias_field import BiasFieldFitter
from .kmeans_init import KMeansStarts
from .loop import Alignment, FitResult, iterate, train_viterbi
from .patch_batch import PatchBatch
from .starts import emissions_from_labels, noise_share

_MAX_TOLERANCE_FACTOR = 16
#: With this share of its deviation in noise, an image is worth more iterations.
_NOISY = 0.25


class EmTrainer:
    """The steps of training, on one batch of patches."""

    def __init__(
        self, batch: PatchBatch, floor: Floats, fitter: BiasFieldFitter | None, seed: int
    ) -> None:
        self.batch, self.floor, self.fitter, self.seed = batch, floor, fitter, seed
        # On average one tree gives the same statistics as many; a small sample needs more.
        self._trees = 1 if batch.size > 2048 else 2
        self.is_noisy = noise_share(batch.points) > _NOISY

    @cached_property
    def _set(self) -> _native.TrainingSet:
        batch, fitter = self.batch, self.fitter.native if self.fitter else None
        return _native.TrainingSet(
            batch.patches, self.floor, fitter, bridge_gaps=batch.is_scattered
        )

    def _model(
        self, parameters: TreeParameters, *, trees: int | None = None, quadratic: bool = False
    ) -> _native.TreeHmm:
        emissions = parameters.emissions
        model = parameters.prior.model(emissions, trees=trees or self._trees, seed=self.seed)
        if emissions.bias_field:
            return model.with_bias_fields(emissions.bias_field.coefficients, quadratic)
        return model

    @cached_property
    def starts(self) -> KMeansStarts:
        return KMeansStarts(self.batch.patches, self.is_noisy, self.seed)

    @cached_property
    def levelled(self) -> tuple[Floats, Floats, KMeansStarts]:
        """Fields that follow the commonest class, their loadings, and starts with them removed."""
        assert self.fitter is not None
        fields, loadings = self.fitter.native.background()
        level = self.batch.values - self.fitter.native.at_sites(fields)[:, None] * loadings.astype(
            np.float32
        )
        return fields, loadings, KMeansStarts(self.batch.split(level), self.is_noisy, self.seed)

    @classmethod
    def on(cls, preprocessor: Preprocessor, sample: Sample, seed: int, *, with_field: bool) -> Self:
        batch = PatchBatch(sample.sites, preprocessor.spec.ndim == 3)
        fitter = BiasFieldFitter(batch, sample.patches, sample.owners) if with_field else None
        return cls(batch, preprocessor.scaling.floor, fitter, seed)

    def estimate_bias_field(self, parameters: TreeParameters) -> Floats:
        """The field of the batch's one image, with the rest of the model held fixed."""
        emissions = parameters.emissions
        assert self.fitter and isinstance(emissions, Gaussians) and emissions.bias_field
        fitter = self.fitter.native
        trained, emissions = emissions.bias_field, replace(emissions, log_biases=None)
        prior = replace(parameters.prior, emission_weight=1.0)
        model = prior.model(emissions, trees=self._trees, seed=self.seed)

        def refine(
            fields: Floats, iterations: int, quadratic: bool = False
        ) -> tuple[float, Floats]:
            for _ in range(iterations):
                log_likelihood, posteriors = model.with_bias_fields(fields, quadratic).expectation(
                    self._set, posteriors=True
                )
                old, fields = fields, fitter.refit(emissions.native, fields, posteriors, quadratic)
                if fitter.mean_square(fields - old) < 1e-3:
                    break
            # Where a brighter state and more light explain the image alike, take less light.
            return log_likelihood / self.batch.size - 0.01 * fitter.mean_square(fields), fields

        starts = [np.mean(trained.coefficients, axis=0, keepdims=True)]
        if (
            len(trained.coefficients) == 1
            and fitter.mean_square(refine(starts[0], 1)[1] - starts[0]) < 2e-3
        ):
            # This is the training image, or one under the same light.
            return np.asarray(starts[0][0])
        fields = fitter.background()[0]
        commonest = parameters.prior.shares.argmax()
        loading = trained.loadings[commonest, 0].mean()
        fields[:, 0] -= emissions.means[commonest].mean()
        starts += [0 * fields, fields / (loading if abs(loading) > 1e-6 else np.inf)]
        best = max(
            (refine(start, 8, quadratic=True) for start in starts), key=lambda trial: trial[0]
        )
        return np.asarray(refine(best[1], 20)[1][0])

    def patches(self, parameters: TreeParameters) -> list[Sites]:
        """The patches with the columns that these parameters' emissions expect."""
        if (bias_field := parameters.emissions.bias_field) and self.fitter:
            return self.fitter.patches(bias_field.coefficients)
        return self.batch.patches

    def from_labels(
        self,
        family: str,
        components: int,
        centres: Array,
        labels: list[Labels],
        patches: list[Sites] | None = None,
    ) -> TreeParameters:
        patches = self.batch.patches if patches is None else patches
        emissions = emissions_from_labels(family, components, centres, patches, labels, self.floor)
        return Parameters(emissions, self.transitions_of(labels, len(centres)))

    def transitions_of(self, labels: list[Labels], states: int) -> TreePrior:
        return TreePrior.of_labels(labels, states, bridge_gaps=self.batch.is_scattered)

    def step(self, old: TreeParameters) -> TreeParameters:
        """One iteration of EM."""
        return tree_following(old, self._model(old).em_step(self._set)[0])

    def run_viterbi(
        self, start: TreeParameters, max_iter: int, tol: float
    ) -> FitResult[TreeParameters]:
        """Jiten and Merialdo, section 4.3: a fresh tree for each image and iteration."""

        def decode(old: TreeParameters, iteration: int) -> Alignment[TreePrior]:
            patches, seed = self.batch.patches, (self.seed + iteration + 1) % 2**63
            decodings = old.prior.model(old.emissions, seed=seed).decode(patches)
            labels = [labels for labels, _, _ in decodings]
            return Alignment(
                old.emissions.native.moments(patches, labels),
                self.transitions_of(labels, len(old.prior.shares)),
                sum(log_prob for _, log_prob, _ in decodings) / self.batch.size,
            )

        return train_viterbi(
            start, decode, self.floor, max_iter=max_iter, tol=tol, min_gain=tol / 8
        )

    def run(
        self,
        start: TreeParameters,
        max_iter: int,
        tol: float,
        *,
        quadratic: bool = False,
        threshold: float = -np.inf,
    ) -> FitResult[TreeParameters]:
        """EM, given up once a score of `threshold` is out of reach."""
        # Under heavy noise small gains still move boundaries; a clean image creeps on for ever.
        min_gain = 3 * tol * min(self.batch.values.shape[1], 3)
        if self.is_noisy:
            # A smaller sample cannot tell so small a gain from chance.
            min_gain = tol / 8 * min(max(SAMPLE_SITES / self.batch.size, 1), _MAX_TOLERANCE_FACTOR)
        # The search makes many short runs, and reports its own progress.
        with progress.reporting(None):
            result = iterate(
                self._model(start, quadratic=quadratic),
                lambda old, _: old.em_step(self._set),
                max_iter=max_iter,
                tol=tol,
                min_gain=min_gain,
                patience=1,
                threshold=threshold,
            )
        return FitResult(tree_following(start, result.parameters), result.history, result.converged)

    def score(self, parameters: TreeParameters, weight: float) -> float:
        """The log-likelihood per site, with a further `weight` on the emissions."""
        prior = replace(parameters.prior, emission_weight=parameters.prior.emission_weight * weight)
        model = self._model(replace(parameters, prior=prior))
        return model.expectation(self._set)[0] / self.batch.size

    def posteriors(self, parameters: TreeParameters) -> Sites:
        """(sites, states), under one tree."""
        return self._model(parameters, trees=1).expectation(self._set, posteriors=True)[1]

    def label(self, parameters: TreeParameters, trees: int = 4) -> Labels:
        """(sites,): the most probable state under several trees, by the tables alone."""
        prior = replace(parameters.prior, edges=None, crf=None)
        found = prior.infer(
            self.patches(parameters), parameters.emissions, trees=trees, seed=self.seed
        )
        return self.batch.join([labels for labels, _ in found])

    def residuals(self, parameters: TreeParameters, labels: Labels) -> Sites:
        """(sites, channels): each site less what its label and the bias field predict."""
        residuals = self.batch.values - parameters.emissions.means.astype(np.float32).take(
            labels, axis=0
        )
        if (bias_field := parameters.emissions.bias_field) and self.fitter:
            field = self.fitter.native.at_sites(bias_field.coefficients)
            residuals -= (
                bias_field.loadings[:, 0].astype(np.float32).take(labels, axis=0) * field[:, None]
            )
        return np.asarray(residuals)

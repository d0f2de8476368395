"""Kernel ridge classification, whose leave-one-out scores come in closed form."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .._base.probability import softmax
from .._base.types import Array, Floats

#: The kernel between two typical images is `exp(-_GAMMA)`. Part of the model format.
_GAMMA = 0.3
_RIDGES = (1e-3, 1e-2, 1e-1)
_LOGIT_SCALES = np.geomspace(1, 64, 25)
#: Past this many rows, the others are fitted through these (the Nystrom method).
_LANDMARKS = 3072
_CHUNK = 1024


def squared_distances(a: Array, b: Array) -> Floats:
    a, b = a.astype(np.float64), b.astype(np.float64)
    return np.asarray(np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T)


def _kernel(squares: Floats) -> Floats:
    return np.exp(-_GAMMA * np.maximum(squares, 0))


def _targets(labels: Array, classes: int) -> Floats:
    return np.asarray((labels[:, None] == np.arange(classes)) - 1 / classes)


class LooResult(NamedTuple):
    """The leave-one-out cross-entropy, and the settings that minimise it."""

    loss: float
    ridge: float
    logit_scale: float  #: the factor that turns scores into log-odds


def leave_one_out(squares: Floats, labels: Array, classes: int) -> LooResult:
    """`squares` holds the squared distances between the images, and is about 1 on average."""
    # An image that is alone in its class cannot be recognised by the others.
    scored = np.bincount(labels)[labels] > 1
    if not scored.any():
        return LooResult(0.0, _RIDGES[1], 8.0)
    values, vectors = np.linalg.eigh(_kernel(squares))
    targets = _targets(labels, classes)
    projected = vectors.T @ targets
    # Platt's softened targets keep a few separable images from giving certainty.
    smoothing = 1 / (np.count_nonzero(scored) + 2)
    wanted = (1 - smoothing) * targets[scored] + 1 / classes
    results = []
    for ridge in _RIDGES:
        inverse = vectors / (np.maximum(values, 0) + ridge)
        scores = targets - inverse @ projected / (inverse * vectors).sum(axis=1, keepdims=True)
        for logit_scale in _LOGIT_SCALES.tolist():
            logs = np.log(softmax(logit_scale * scores[scored]) + 1e-300)
            results.append(
                LooResult(-float((wanted * logs).sum(axis=1).mean()), ridge, logit_scale)
            )
    return min(results)


@dataclass(frozen=True)
class KernelRidge:
    landmarks: Array  #: (rows, dimensions)
    weights: Floats  #: (rows, classes): what each landmark adds to the log-odds

    @classmethod
    def fit(cls, vectors: Array, labels: Array, classes: int, loo: LooResult) -> Self:
        """The first rows become the landmarks, so they should be a fair sample."""
        landmarks = vectors[:_LANDMARKS].copy()
        inner, identity = _kernel(squared_distances(landmarks, landmarks)), np.eye(len(landmarks))
        if len(vectors) == len(landmarks):
            matrix, right = inner + loo.ridge * identity, _targets(labels, classes)
        else:
            matrix = loo.ridge * inner + 1e-10 * len(vectors) * identity
            right = np.zeros((len(landmarks), classes))
            for start in range(0, len(vectors), _CHUNK):
                kernel = _kernel(squared_distances(vectors[start : start + _CHUNK], landmarks))
                matrix += kernel.T @ kernel
                right += kernel.T @ _targets(labels[start : start + _CHUNK], classes)
        return cls(landmarks, loo.logit_scale * np.linalg.solve(matrix, right))

    def probabilities(self, vectors: Array) -> Floats:
        """(images, classes), from `vectors[image, zoom]`, whose scores are averaged."""
        scores = np.empty((*vectors.shape[:2], self.weights.shape[1]))
        for start in range(0, len(vectors), _CHUNK):
            part = vectors[start : start + _CHUNK]
            kernel = _kernel(squared_distances(np.concatenate(part), self.landmarks))
            scores[start : start + _CHUNK] = (kernel @ self.weights).reshape(*part.shape[:2], -1)
        return softmax(scores.mean(axis=1))

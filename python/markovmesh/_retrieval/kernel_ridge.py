"""Kernel ridge classification, whose leave-one-out scores come in closed form."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .._base.probability import normalised
from .._base.types import Array, Floats

#: The kernel between two typical images is `exp(-_FALL)`.
_FALL = 0.3
_RIDGES = (1e-3, 1e-2, 1e-1)
_SHARPNESSES = np.geomspace(1, 64, 25)
#: Past this many rows, the others are fitted through these (the Nystrom method).
_LANDMARKS = 3072
_CHUNK = 1024


def squared_distances(a: Array, b: Array) -> Floats:
    a, b = a.astype(np.float64), b.astype(np.float64)
    return np.asarray(np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T)


def _kernel(squares: Floats) -> Floats:
    return np.exp(-_FALL * np.maximum(squares, 0))


def _targets(labels: Array, classes: int) -> Floats:
    return np.asarray((labels[:, None] == np.arange(classes)) - 1 / classes)


def _softmax(scores: Floats) -> Floats:
    return normalised(np.exp(scores - scores.max(axis=1, keepdims=True)))


class Trial(NamedTuple):
    """How well each image is classified by all the others, with the best settings."""

    loss: float
    ridge: float
    sharpness: float  #: the factor that turns scores into log-odds


def leave_one_out(squares: Floats, labels: Array, classes: int) -> Trial:
    """`squares` holds the squared distances between the images, and is about 1 on average."""
    # An image that is alone in its class cannot be recognised by the others.
    judged = np.bincount(labels)[labels] > 1
    if not judged.any():
        return Trial(0.0, _RIDGES[1], 8.0)
    values, vectors = np.linalg.eigh(_kernel(squares))
    targets = _targets(labels, classes)
    projected = vectors.T @ targets
    # Platt's softened targets keep a few separable images from giving certainty.
    doubt = 1 / (np.count_nonzero(judged) + 2)
    wanted = (1 - doubt) * targets[judged] + 1 / classes
    trials = []
    for ridge in _RIDGES:
        inverse = vectors / (np.maximum(values, 0) + ridge)
        scores = targets - inverse @ projected / (inverse * vectors).sum(axis=1, keepdims=True)
        for sharpness in _SHARPNESSES.tolist():
            logs = np.log(_softmax(sharpness * scores[judged]) + 1e-300)
            trials.append(Trial(-float((wanted * logs).sum(axis=1).mean()), ridge, sharpness))
    return min(trials)


@dataclass(frozen=True)
class KernelRidge:
    landmarks: Array  #: (rows, dimensions)
    weights: Floats  #: (rows, classes): what each landmark adds to the log-odds

    @classmethod
    def fit(cls, vectors: Array, labels: Array, classes: int, trial: Trial) -> Self:
        """The first rows become the landmarks, so they should be a fair sample."""
        landmarks = vectors[:_LANDMARKS].copy()
        inner, identity = _kernel(squared_distances(landmarks, landmarks)), np.eye(len(landmarks))
        if len(vectors) == len(landmarks):
            matrix, right = inner + trial.ridge * identity, _targets(labels, classes)
        else:
            matrix = trial.ridge * inner + 1e-10 * len(vectors) * identity
            right = np.zeros((len(landmarks), classes))
            for start in range(0, len(vectors), _CHUNK):
                kernel = _kernel(squared_distances(vectors[start : start + _CHUNK], landmarks))
                matrix += kernel.T @ kernel
                right += kernel.T @ _targets(labels[start : start + _CHUNK], classes)
        return cls(landmarks, trial.sharpness * np.linalg.solve(matrix, right))

    def probabilities(self, vectors: Array) -> Floats:
        """(images, classes), from `vectors[image, zoom]`, whose scores are averaged."""
        scores = np.empty((*vectors.shape[:2], self.weights.shape[1]))
        for start in range(0, len(vectors), _CHUNK):
            part = vectors[start : start + _CHUNK]
            kernel = _kernel(squared_distances(np.concatenate(part), self.landmarks))
            scores[start : start + _CHUNK] = (kernel @ self.weights).reshape(*part.shape[:2], -1)
        return _softmax(scores.mean(axis=1))

"""How well predictions agree with masks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._base.types import Array, Floats


def confusion(truth: Array, found: Array, classes: int) -> Array:
    """Counts [true class, predicted class]. A last column takes predictions of no class."""
    counts = np.zeros(classes * (classes + 1), np.int64)
    truth, found = truth.ravel(), found.ravel()
    for first in range(0, len(truth), 1 << 22):
        rows, cols = truth[first : first + (1 << 22)], found[first : first + (1 << 22)]
        cells = rows.astype(np.intp) * (classes + 1) + np.where(cols < 0, classes, cols)
        counts += np.bincount(cells[rows >= 0], minlength=len(counts))
    return counts.reshape(classes, classes + 1)


@dataclass(frozen=True)
class Scores:
    """Agreement over all labelled pixels, as shares from 0 to 1."""

    classes: Array
    """The masks' values or colours, in the order of the arrays below."""
    confusion: Array
    """Pixels, as [true class, predicted class]."""
    pixel_accuracy: float
    class_average: float
    """The mean of `class_accuracy` over the classes that the masks hold."""
    mean_iou: float
    """The mean of `iou` over the classes that the masks hold."""
    class_accuracy: Floats
    """The share of each class's pixels that were found; NaN for a class that has none."""
    iou: Floats
    """Intersection over union; NaN for a class that the masks do not hold."""
    users_accuracy: Floats
    """Precision: the share of each class's predictions that are right; NaN if there are none."""
    f1: Floats
    """The harmonic mean of the two accuracies; NaN for a class that the masks do not hold."""
    class_pixels: Array
    """The pixels that the masks give each class."""

    @property
    def producers_accuracy(self) -> Floats:
        """Recall: the mapper's name for `class_accuracy`."""
        return self.class_accuracy

    @classmethod
    def of(cls, counts: Array, classes: Array) -> Self:
        """From what `confusion` gives."""
        if not counts.any():
            raise ValueError("there is no labelled pixel to score; check ignore_label")
        right, true, found = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)[:-1]
        sizes = np.where(true > 0, true, np.nan)
        accuracy, iou = right / sizes, right / (sizes + found - right)
        means = float(np.nanmean(accuracy)), float(np.nanmean(iou))
        users, f1 = right / np.where(found > 0, found, np.nan), 2 * right / (sizes + found)
        overall = float(right.sum() / true.sum())
        return cls(classes, counts[:, :-1], overall, *means, accuracy, iou, users, f1, true)

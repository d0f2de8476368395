"""Corrects a classifier for having been trained on other class shares than the image has."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._base.types import Floats, Sites

#: Classes that are rarer than this are all treated alike, so that a lone object is not outvoted.
_RARE = 0.01
#: The confidence of a rare class whose share is about right, and how far from it counts.
_NEUTRAL = 0.89
_LEAST_EXCESS = -1.2
#: Without the training shares: the power of its share by which a sure class is scaled.
_GUESSED_POWER = 0.16
#: With them: the power of the ratio of shares, which fades out between these confidences.
_POWER, _FADE = 0.82, (0.72, 0.84)
#: An offset must leave a class the sites at which it is surest.
_LIMIT_PER_LOG_ODDS = 0.41
_LARGEST_OFFSET = 1.8


@dataclass(frozen=True)
class ClassShares:
    """How much of an image a classifier gives to each class, and how surely."""

    soft: Floats  #: the mean probabilities
    hard: Floats  #: the shares of sites at which each class wins
    #: From 0.5 to 1: a class's chance against the runner-up where it wins, mostly at its surest
    #: sites. It is 1 for a class that never wins.
    confidence: Floats

    @classmethod
    def of(cls, probabilities: Sites) -> Self:
        """From an array (sites, classes)."""
        sites, classes = probabilities.shape
        columns, winners = probabilities.T.copy(), probabilities.argmax(axis=1)
        soft, best = columns.mean(axis=1, dtype=np.float64), columns.max(axis=0)
        columns[winners, np.arange(sites)] = 0
        chances = best / (best + columns.max(axis=0))
        weights, least = np.square(np.square(chances)), 1e-5 * sites
        sums = [
            np.bincount(winners, part, classes) + least for part in (weights * chances, weights)
        ]
        return cls(soft, np.bincount(winners, minlength=classes) / sites, sums[0] / sums[1])

    @property
    def typical_confidence(self) -> float:
        """The mean over the classes that cover some of the image."""
        return float(np.average(self.confidence, weights=np.minimum(self.hard, _RARE)))

    def offsets(self, priors: Floats | None) -> Floats:
        """What to add to the log-probabilities, given the training shares if they are known.

        This is one damped step of the re-estimation of Saerens et al. (2002). More steps, or
        favouring a class that seems commoner than in training, would amplify whatever the
        classifier gets wrong on a new image.

        Confidence says how far to go. A rare class that is called with certainty was
        over-represented in training, as strokes make it, and has spilled over its outline. One
        that barely wins even at its best is being held back by its rarity.
        """
        # An area that fits no class, such as a scan's surround, goes to one without conviction.
        commonest = (self.soft * (2 * self.confidence - 1) ** 2).argmax()
        rarity = np.log((self.soft[commonest] + _RARE) / (self.soft + _RARE))
        excess = np.maximum((self.confidence - _NEUTRAL) / (1 - _NEUTRAL), _LEAST_EXCESS)
        guessed = -_GUESSED_POWER * excess * rarity
        if priors is None:
            return np.asarray(guessed)
        ratios = np.log((priors[commonest] + _RARE) / (priors + _RARE)) - rarity
        log_odds = np.log(self.confidence / (1 + 1e-9 - self.confidence))
        limits = np.minimum(_LIMIT_PER_LOG_ODDS * log_odds, _LARGEST_OFFSET).clip(min=0)
        powers = np.interp(self.confidence, _FADE, (0, _POWER))
        return np.asarray((powers * ratios).clip(-limits, 0) + np.maximum(guessed, 0))

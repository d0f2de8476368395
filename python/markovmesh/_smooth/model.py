"""The model that `smooth` applies: evidence from the probabilities, and the prior on labels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .. import _native
from .._base.probability import normalised
from .._base.types import Floats, Sites
from .._models.tree_prior import EdgeModel, MeanFieldCrf, TreePrior, margin_for
from .._training.class_shares import ClassShares
from .colours import ColourEvidence


def floors_for(shares: ClassShares, floor: float) -> Floats:
    """Lower for a class that the classifier hardly ever names, so that it does not appear."""
    return floor * np.clip(shares.soft / 1e-3, 1e-20, 1)


@dataclass(frozen=True)
class Smoother:
    """Class k's evidence is `temperature * (log(p[k] + floors[k]) + offsets[k] + colour[k])`.

    A link between neighbours may break where the image or the probabilities step.
    """

    #: (classes,): they bound the evidence, since a classifier can be sure and wrong.
    floors: Floats
    offsets: Floats
    temperature: float
    tables: Floats  #: [axis, parent, class]
    shares: Floats
    #: The chance of a break is half of `ceiling` where the step, times its gain, is 1.
    image_gain: float = 0.0
    probability_gain: float = 0.0
    ceiling: float = 0.0
    crf: MeanFieldCrf | None = None
    colours: ColourEvidence | None = None
    trees: int = 8
    #: The share of the result that is the classifier's own answer. A patch of sites that agree
    #: may all be wrong, so their doubt must not vanish.
    kept: float = 0.0
    margin: int | None = margin_for(1)

    def scores(self, probabilities: Sites, image: Sites | None = None) -> Sites:
        # Runs of sites at a time, since NumPy is slow along a short last axis.
        sites = probabilities.size // len(self.floors)
        run = next(count for count in range(min(sites, 256), 0, -1) if sites % count == 0)
        floors, offsets = np.tile(np.array([self.floors, self.offsets], np.float32), run)
        scores = probabilities.reshape(-1, len(floors)) + floors
        np.log(scores, out=scores)
        scores += offsets
        scores = scores.reshape(probabilities.shape)
        if self.colours and image is not None:
            scores += self.colours.scores(probabilities, image)
        return np.asarray(scores)

    def guides(self, probabilities: list[Sites], images: list[Sites] | None) -> list[Sites]:
        """The channels whose steps break links."""
        if images is not None and self.probability_gain == 0:
            return [part * np.float32(self.image_gain) for part in images]
        own = [part * np.float32(self.probability_gain) for part in probabilities]
        if images is None:
            return own
        pairs = zip(own, images, strict=True)
        return [np.concatenate([a, b * np.float32(self.image_gain)], axis=-1) for a, b in pairs]

    def prior(self, is_volume: bool) -> TreePrior:
        edges = EdgeModel(1.0, is_volume, self.ceiling) if self.ceiling > 0 else None
        return TreePrior(
            self.tables, self.shares, self.temperature, edges, self.crf, margin=self.margin
        )

    def hedged(self, smoothed: Sites, probabilities: Sites) -> Sites:
        """The mixture of the two, written over the first."""
        if self.kept > 0:
            _native.hedge(smoothed, np.ascontiguousarray(probabilities), self.kept)
        return smoothed

    def towards(self, other: Self, amount: float) -> Self:
        """The model that lies `amount` of the way to `other`."""
        assert self.crf and other.crf and not other.colours

        def linear(name: str) -> Any:
            return (1 - amount) * getattr(self, name) + amount * getattr(other, name)

        def geometric(name: str) -> Any:
            return getattr(self, name) ** (1 - amount) * getattr(other, name) ** amount

        def gain(name: str) -> Any:
            """The chance of a break goes with the fourth power of a gain."""
            ours, theirs = getattr(self, name), getattr(other, name)
            return ((1 - amount) * ours**4 + amount * theirs**4) ** 0.25

        # The evidence must rise faster than the breaks fall, or a model between the two would
        # smooth more than either.
        temperature = linear("temperature")
        # The CRF's weight on the evidence comes on top of the temperature.
        weights = (1 - amount) * self.crf.weights + amount * other.crf.weights
        ours = self.crf.weights[-1] * self.temperature
        theirs = other.crf.weights[-1] * other.temperature
        weights[-1] = ((1 - amount) * ours + amount * theirs) / temperature
        return type(self)(
            geometric("floors"),
            linear("offsets"),
            temperature,
            normalised(geometric("tables")),
            normalised(geometric("shares")),
            gain("image_gain"),
            gain("probability_gain"),
            self.ceiling + amount**2 * (other.ceiling - self.ceiling),
            MeanFieldCrf(weights, self.crf.is_volume),
            self.colours.weighted(1 - amount) if self.colours and amount < 1 else None,
            round(linear("trees")),
            linear("kept"),
        )

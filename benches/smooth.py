"""The time of `smooth(p, image=x)` beside the dense CRF's, on real images.

Errors that come in patches and errors that are independent take different paths, so both are timed.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import markovmesh as mm
import numpy as np
from common import arguments, header, middle, row, seconds
from numpy.typing import NDArray
from scipy.special import softmax
from scipy.stats import gmean
from semantic import load
from strokes import HELD_OUT, crops, dense_crf

Pair = tuple[NDArray, NDArray]
NOISE = 20


def after_forests(data: Path) -> Iterator[Pair]:
    for name in (*HELD_OUT, "sandstone", "monuseg"):
        case = next(crops(data / "real" / name, None))
        yield case.probabilities("forest"), case.image


def after_a_network(data: Path) -> Iterator[Pair]:
    model = mm.SemanticSegmenter().fit(*load(data / "msrc" / "train", 2))
    for image in load(data / "msrc" / "val", 15)[0]:
        yield model.predict_proba(image, spatial=False), np.asarray(image)


def with_speckle(data: Path, classes: tuple[int, ...]) -> Iterator[Pair]:
    """Noise is added to a photograph, whose pixels are then given to its main colours."""
    from sklearn.cluster import KMeans

    rng = np.random.default_rng(0)
    for image, count in zip(load(data / "msrc" / "val", 15)[0], classes, strict=False):
        centres = KMeans(count, random_state=0).fit(image.reshape(-1, 3)[::7]).cluster_centers_
        noisy = image + rng.normal(0, NOISE, image.shape)
        logs = -np.square(noisy[..., None, :] - centres).sum(axis=-1) / (2 * NOISE**2)
        yield np.float32(softmax(logs, axis=-1)), np.uint8(noisy.clip(0, 255))


KINDS = {
    "forests": ("a forest, 2 to 4 classes", after_forests),
    "network": ("a network, 21 classes", after_a_network),
    "speckle": ("speckle, 2 to 4 classes", partial(with_speckle, classes=(2, 3, 4))),
    "speckle-21": ("speckle, 21 classes", partial(with_speckle, classes=(21, 21, 21))),
}

if __name__ == "__main__":
    options = arguments(__doc__, KINDS)
    header("probabilities", "side", "smooth, ms", "dense CRF, ms", "its time over ours")
    for title, make in map(KINDS.get, options.parts):
        pairs = list(make(options.data))
        for side in (None, 128, 64):
            times = [
                (
                    seconds(partial(mm.smooth, chances, image=image), 3),
                    seconds(partial(dense_crf, chances, image), 3),
                )
                for chances, image in ((middle(p, side), middle(x, side)) for p, x in pairs)
            ]
            ours, theirs = 1000 * gmean(times)
            row(title, side or "whole", ours, theirs, theirs / ours)

"""`segment(features="texture")` on BSDS500 photographs and on mosaics of materials."""

import time
from collections.abc import Callable
from pathlib import Path

import markovmesh as mm
import numpy as np
from common import arguments, header, matched_error, row
from mosaics import LAYOUTS, OTHERS, coloured, mosaic, varied
from numpy.typing import NDArray

#: The side of each mosaic, and the zoom of its materials.
SIZES = [(512, 1.0), (320, 1.0), (1024, 1.0), (384, 0.5), (512, 1.5), (1024, 2.0)]


def agreement(labels: NDArray, people: NDArray) -> NDArray:
    """The Rand index, and the variation of information in bits, averaged over the people."""

    def entropy(shares: NDArray) -> float:
        return -(shares[shares > 0] * np.log2(shares[shares > 0])).sum()

    scores = []
    for truth in people.astype(np.intp):
        width = truth.max() + 1
        counts = np.bincount((labels * width + truth).ravel(), minlength=(labels.max() + 1) * width)
        joint = counts.reshape(-1, width) / truth.size
        ours, theirs = joint.sum(axis=1), joint.sum(axis=0)
        rand = 1 - (ours**2).sum() - (theirs**2).sum() + 2 * (joint**2).sum()
        scores.append((rand, 2 * entropy(joint) - entropy(ours) - entropy(theirs)))
    return np.mean(scores, axis=0)


def photographs(data: Path) -> None:
    from skimage.segmentation import felzenszwalb

    methods: dict[str, Callable[[NDArray], NDArray]] = {
        "markovmesh, 6 states": lambda image: mm.segment(image, 6, features="texture"),
        "Felzenszwalb": lambda image: felzenszwalb(image, scale=300, sigma=0.8, min_size=500),
    }
    paths = sorted((data / "bsds" / "images").iterdir())
    header(f"BSDS500, {len(paths)} images", "Rand index", "variation (bits)", "ms per image")
    for name, method in methods.items():
        scores, times = [], []
        for path in paths:
            image, start = mm.read_image(path), time.perf_counter()
            labels = method(image)
            times.append(time.perf_counter() - start)
            with np.load(data / "bsds" / "truth" / f"{path.stem}.npz") as truth:
                scores.append(agreement(labels.astype(np.intp), truth["segmentations"]))
        rand, variation = np.mean(scores, axis=0)
        row(name, f"{rand:.3f}", f"{variation:.2f}", round(1000 * np.median(times)))


def materials(_: Path) -> None:
    header("mosaic: error in %, as photographed / equalised", *LAYOUTS, "scale found")
    for number, (side, zoom) in enumerate(SIZES):
        cells, scales = [], []
        for seed, name in enumerate(LAYOUTS, 100 + 4 * number):
            errors = []
            for equalised in (False, True):
                image, truth = mosaic(name, side, zoom, equalised=equalised, seed=seed)
                model = mm.TreeHMM(3, features="texture")
                errors.append(f"{100 * matched_error(model.fit_predict(image), truth):.1f}")
                scales.append(model.texture_scale_)
            cells.append(" / ".join(errors))
        row(f"{side} x {side}, zoom {zoom:g}", *cells, f"{min(scales)} to {max(scales)}")


def varied_materials(data: Path) -> None:
    header("mosaics", "number", "mean error, %", "median", "over 15%", "worst", "which is")
    for part in OTHERS:
        grey, colour = (
            [(_error(image, truth), name) for name, image, truth in make(data, part)]
            for make in (varied, coloured)
        )
        kinds = {"brick, grass, gravel": grey[::2], "other grey": grey[1::2], "colour": colour}
        for kind, results in kinds.items():
            errors = np.array([error for error, _ in results])
            figures = errors.mean(), np.median(errors), np.count_nonzero(errors > 15)
            row(f"{part}: {kind}", len(errors), *figures, *max(results))


def _error(image: NDArray, truth: NDArray) -> float:
    return 100 * matched_error(mm.segment(image, int(truth.max()) + 1, features="texture"), truth)


if __name__ == "__main__":
    parts = {"photographs": photographs, "materials": materials, "varied": varied_materials}
    given = arguments(__doc__, parts)
    for part in given.parts:
        parts[part](given.data)

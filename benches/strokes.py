"""`smooth` after real classifiers, and `SemanticSegmenter` on strokes, against a dense CRF.

Each labelled set gives four crops. A classifier learns from simulated strokes or scattered pixels
of a crop, and is scored by mean IoU on the rest of that crop.
"""

import argparse
import hashlib
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import markovmesh as mm
import numpy as np
from common import header, row
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation

TUNING = (
    "dsb2018",
    "nih3t3",
    "dibco2009",
    "drive",
    "isbi2012",
    "mitochondria",
    "superalloy",
    "sandstone",
    "skin",
    "plants",
    "polsar",
    "monuseg",
    "dibco2019",
    "ibsr",
)
#: Kept out of the tuning of defaults, which used draws 0 to 2 of the other sets.
HELD_OUT = ("u2os", "gowt1", "dibco2011_print", "mni")

UNLABELLED = 255
CROPS, SIDE = 4, 384
LEAST_SHARE = 0.005  #: a class that covers less of a crop is left unlabelled
STROKES, STROKE_LENGTH = 8, 30
SCATTERED_SHARE = 0.005
CLASSIFIERS = ("forest", "network", "scattered")


def wander(inside: NDArray, places: NDArray, rng: np.random.Generator) -> NDArray:
    """The pixels of strokes three wide that start at `places`, and wander `inside`."""
    inside, path = np.pad(inside, 2), np.zeros(np.add(inside.shape, 4), bool)
    for place in places + 2.0:
        angle = rng.uniform(0, 2 * np.pi)
        for _ in range(STROKE_LENGTH):
            path[tuple(np.rint(place).astype(int))] = True
            # The brush turns more and more sharply until it finds a way on.
            for turn in rng.normal(0, np.linspace(0.25, 3, 12)):
                ahead = place + np.array([np.sin(angle + turn), np.cos(angle + turn)])
                if inside[tuple(np.rint(ahead).astype(int))]:
                    place, angle = ahead, angle + turn
                    break
    return (binary_dilation(path, np.ones((3, 3))) & inside)[2:-2, 2:-2]


def paint_strokes(truth: NDArray, rng: np.random.Generator) -> NDArray:
    """For each class, strokes from random places inside it."""
    strokes = np.full_like(truth, UNLABELLED)
    for label in np.unique(truth[truth != UNLABELLED]):
        inside = truth == label
        strokes[wander(inside, rng.choice(np.argwhere(inside), STROKES), rng)] = label
    return strokes


def dense_crf(probabilities: NDArray, image: NDArray) -> NDArray:
    from pydensecrf.densecrf import DenseCRF2D
    from pydensecrf.utils import unary_from_softmax

    rows, cols, classes = probabilities.shape
    crf = DenseCRF2D(cols, rows, classes)
    crf.setUnaryEnergy(unary_from_softmax(np.moveaxis(probabilities, -1, 0).copy()))
    crf.addPairwiseGaussian(sxy=3, compat=3)
    colours = np.broadcast_to(np.atleast_3d(image), (rows, cols, 3)).copy()
    crf.addPairwiseBilateral(sxy=30, srgb=10, rgbim=colours, compat=4)
    return np.array(crf.inference(5)).T.reshape(probabilities.shape)


@dataclass
class Case:
    image: NDArray
    truth: NDArray  #: classes numbered from 0
    strokes: NDArray
    scattered: NDArray
    cache: Path | None

    @cached_property
    def classes(self) -> int:
        return int(self.truth[self.truth != UNLABELLED].max()) + 1

    def training(self, classifier: str) -> NDArray:
        return self.scattered if classifier == "scattered" else self.strokes

    def shares(self, classifier: str) -> NDArray:
        counts = np.bincount(self.training(classifier).ravel(), minlength=256)[: self.classes]
        return counts / counts.sum()

    def scored(self, classifier: str) -> NDArray:
        return (self.truth != UNLABELLED) & (self.training(classifier) == UNLABELLED)

    def probabilities(self, classifier: str) -> NDArray:
        return self._cached(classifier, lambda: self._classify(classifier))

    def after_crf(self, classifier: str) -> NDArray:
        return self._cached(
            f"{classifier}-crf", lambda: dense_crf(self.probabilities(classifier), self.image)
        )

    @cached_property
    def _features(self) -> NDArray:
        from skimage.feature import multiscale_basic_features

        return multiscale_basic_features(
            np.atleast_3d(self.image), sigma_min=0.7, sigma_max=12, channel_axis=-1, workers=1
        )

    def _classify(self, classifier: str) -> NDArray:
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        model = (
            make_pipeline(StandardScaler(), MLPClassifier((64,), random_state=0))
            if classifier == "network"
            else RandomForestClassifier(100, random_state=0)
        )
        labels = self.training(classifier)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(self._features[labels != UNLABELLED], labels[labels != UNLABELLED])
        found = np.zeros((labels.size, self.classes), np.float32)
        found[:, model.classes_] = model.predict_proba(self._features.reshape(labels.size, -1))
        return found.reshape(*labels.shape, -1)

    def _cached(self, name: str, compute: Callable[[], NDArray]) -> NDArray:
        if self.cache is None:
            return compute()
        inputs = b"".join(part.tobytes() for part in (self.image, self.strokes, self.scattered))
        path = self.cache / f"{hashlib.sha256(inputs).hexdigest()[:16]}-{name}.npy"
        if not path.exists():
            partial = path.with_suffix(f".{time.time_ns()}.npy")
            np.save(partial, compute())
            partial.replace(path)
        return np.load(path)


def read_pair(path: Path, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """An 8-bit image and its mask. A volume gives one slice from its middle third."""
    image, truth = (np.asarray(mm.read_image(p)) for p in (path, mask_path(path)))
    if truth.ndim == 3:
        index = rng.integers(len(truth) // 3, 2 * len(truth) // 3)
        image, truth = (255.0 * image[index] / image[index].max()).astype(np.uint8), truth[index]
    return image, truth.astype(np.uint8)


def mask_path(image: Path, folder: str = "masks") -> Path:
    return image.parents[1] / folder / image.name.replace(".jpg", ".png")


def crops(folder: Path, cache: Path | None, draw: int = 0) -> Iterator[Case]:
    """Seeded crops with two classes or more, from images all over the set."""
    paths = sorted((folder / "images").iterdir())
    rng = np.random.default_rng(zlib.crc32(folder.name.encode()) + draw)
    for index in range(CROPS):
        image, whole = read_pair(paths[(index * len(paths) // CROPS + draw) % len(paths)], rng)
        for _ in range(1000):
            corner = rng.integers(np.maximum(np.subtract(whole.shape, SIDE), 0) + 1)
            box = tuple(slice(start, start + SIDE) for start in corner)
            sizes = np.bincount(whole[box].ravel(), minlength=256)[:UNLABELLED]
            if len(kept := np.flatnonzero(sizes >= LEAST_SHARE * whole[box].size)) > 1:
                break
        else:
            raise ValueError(f"found no crop of {folder} with two classes")
        numbers = np.full(256, UNLABELLED, np.uint8)
        numbers[kept] = range(len(kept))
        truth = numbers[whole[box]]
        scattered = np.where(rng.random(truth.shape) < SCATTERED_SHARE, truth, UNLABELLED)
        yield Case(image[box].copy(), truth, paint_strokes(truth, rng), scattered, cache)


def overlaps(case: Case, classifier: str, probabilities: NDArray) -> NDArray:
    """Each class's IoU in %, away from the pixels that were trained on."""
    scored, n = case.scored(classifier), case.classes
    pairs = n * case.truth[scored].astype(int) + probabilities.argmax(axis=-1)[scored]
    table = np.bincount(pairs, minlength=n * n).reshape(n, n)
    union = table.sum(axis=0) + table.sum(axis=1) - table.diagonal()
    return np.where(table.any(axis=1), 100 * table.diagonal() / np.maximum(union, 1), np.nan)


def mean_iou(case: Case, classifier: str, probabilities: NDArray) -> float:
    return float(np.nanmean(overlaps(case, classifier, probabilities)))


def calibration_error(case: Case, probabilities: NDArray) -> float:
    """In %, the mean gap between confidence and accuracy over 15 bins of confidence."""
    scored = case.scored("forest")
    confidence = probabilities.max(axis=-1)[scored]
    is_right = probabilities.argmax(axis=-1)[scored] == case.truth[scored]
    gaps = np.bincount(np.minimum(15 * confidence, 14).astype(int), confidence - is_right)
    return float(100 * np.abs(gaps).sum() / scored.sum())


def smoothed(*given: str) -> Callable[[Case, str], NDArray]:
    def run(case: Case, classifier: str) -> NDArray:
        options = {"image": case.image, "priors": case.shares(classifier)}
        return mm.smooth(case.probabilities(classifier), **{name: options[name] for name in given})

    return run


def segmenter(case: Case, classifier: str) -> NDArray:
    model = mm.SemanticSegmenter(ignore_label=UNLABELLED).fit(case.image, case.strokes)
    return model.predict_proba(case.image)


METHODS = {
    "input": Case.probabilities,
    "crf": Case.after_crf,
    "smooth": smoothed(),
    "image": smoothed("image"),
    "priors": smoothed("priors"),
    "image+priors": smoothed("image", "priors"),
    "segmenter": segmenter,
}
PEERS = ("input", "crf")


def table(title: str, columns: list[str], scores: dict[str, NDArray], *, worst: bool) -> None:
    """A row for each name in `scores`, their mean, and the worst change from the first column."""
    header(title, *columns)
    values = np.array(list(scores.values()))
    for name, cells in (scores | {"mean": values.mean(axis=0)}).items():
        row(name, *(f"{cell:.1f}" for cell in cells))
    if worst:
        changes, names = (values - values[:, :1]).T[1:], list(scores)
        row("worst change", "", *(f"{c.min():+.1f} ({names[c.argmin()]})" for c in changes))


def smoothing(sets: dict[str, list[Case]], options: argparse.Namespace) -> None:
    methods = [*PEERS, *(name for name in options.rows if name != "segmenter")]
    means = {}
    for classifier in options.classifiers:
        scores = {
            name: np.mean(
                [
                    [mean_iou(case, classifier, METHODS[m](case, classifier)) for m in methods]
                    for case in cases
                ],
                axis=0,
            )
            for name, cases in sets.items()
        }
        table(f"mean IoU, {classifier}", methods, scores, worst=True)
        means[classifier] = np.mean(list(scores.values()), axis=0)
    table("mean IoU, all sets", methods, means, worst=False)


def segmenting(sets: dict[str, list[Case]], options: argparse.Namespace) -> None:
    def measure(case: Case) -> list[list[float]]:
        found = [METHODS[method](case, "forest") for method in (*PEERS, "segmenter")]
        return [[mean_iou(case, "forest", p), calibration_error(case, p)] for p in found]

    scores = {name: np.mean(list(map(measure, cases)), axis=0) for name, cases in sets.items()}
    columns = ["forest", "forest and CRF", "SemanticSegmenter"]
    table("mean IoU, strokes", columns, {k: v[:, 0] for k, v in scores.items()}, worst=True)
    table("calibration error, %", columns, {k: v[:, 1] for k, v in scores.items()}, worst=False)


def grabcut_cases(folder: Path, cache: Path | None) -> Iterator[Case]:
    for path in sorted((folder / "images").iterdir()):
        image, truth, strokes = (
            np.asarray(mm.read_image(p))
            for p in (path, mask_path(path), mask_path(path, "strokes1"))
        )
        yield Case(image, truth, strokes, np.full_like(truth, UNLABELLED), cache)


def grabcut(options: argparse.Namespace) -> None:
    methods = [*PEERS, *options.rows]
    scores = np.array(
        [
            [overlaps(case, "forest", METHODS[m](case, "forest"))[1] for m in methods]
            for case in grabcut_cases(options.data / "real" / "grabcut", options.cache)
        ]
    )
    header("grabcut, the object's IoU after a forest", *methods)
    row("mean", *(f"{cell:.1f}" for cell in scores.mean(axis=0)))
    row("worst image", *(f"{cell:.1f}" for cell in scores.min(axis=0)))


def main() -> None:
    groups = {"tuning": TUNING, "held-out": HELD_OUT, "all": (*TUNING, *HELD_OUT, "grabcut")}
    ours = [name for name in METHODS if name not in PEERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--sets", nargs="+", choices=[*groups, *groups["all"]], default=["tuning"])
    parser.add_argument("--rows", nargs="*", choices=ours, default=ours, help="beside the peers")
    parser.add_argument("--classifiers", nargs="+", choices=CLASSIFIERS, default=CLASSIFIERS)
    parser.add_argument("--draw", type=int, default=0, help="another gives other crops and strokes")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peers' results")
    options = parser.parse_args()
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
    names = [name for chosen in options.sets for name in groups.get(chosen, [chosen])]
    sets = {
        name + " (held out)" * (name in HELD_OUT): list(
            crops(options.data / "real" / name, options.cache, options.draw)
        )
        for name in names
        if name != "grabcut"
    }
    if sets and options.rows != ["segmenter"]:
        smoothing(sets, options)
    if sets and "segmenter" in options.rows:
        segmenting(sets, options)
    if "grabcut" in names:
        grabcut(options)


if __name__ == "__main__":
    main()

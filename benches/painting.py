"""The painting loop beside ilastik's kind of forest: its speed, and the strokes that it needs.

A simulated user paints one stroke in each class, and then always one on the largest error.
"""

import argparse
import hashlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import markovmesh as mm
import numpy as np
from common import header, row, seconds
from numpy.typing import NDArray
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from strokes import HELD_OUT, TUNING, UNLABELLED, Case, crops, paint_strokes, read_pair, wander

PARTS = ("fit", "stroke", "series", "correct")
CORRECTIONS = 20
#: Sets whose images have about a megapixel.
LARGE = ("u2os", "nih3t3", "gowt1", "monuseg", "sandstone", "plants")

#: From strokes, in which 0 is unpainted, to labels.
Learner = Callable[[NDArray], NDArray]


def filter_bank(image: NDArray) -> NDArray:
    from skimage.feature import multiscale_basic_features

    return multiscale_basic_features(
        np.atleast_3d(image), sigma_min=0.7, sigma_max=12, channel_axis=-1
    )


def forest(image: NDArray, jobs: int = -1) -> Learner:
    """Its features are computed once. When timed it uses every core, as we do."""
    from sklearn.ensemble import RandomForestClassifier

    features = np.ascontiguousarray(filter_bank(image), np.float32)

    def learn(strokes: NDArray) -> NDArray:
        trees = RandomForestClassifier(100, n_jobs=jobs, random_state=0)
        trees.fit(features[strokes > 0], strokes[strokes > 0])
        return trees.predict(features.reshape(strokes.size, -1)).reshape(strokes.shape)

    return learn


def painter(image: NDArray, start: NDArray | None = None) -> Learner:
    loop = mm.Painter()
    canvas = loop.add(image, start=start)

    def learn(strokes: NDArray) -> NDArray:
        canvas.strokes = strokes
        loop.update()
        return canvas.predict()

    return learn


def afresh(image: NDArray, strokes: NDArray) -> NDArray:
    return mm.SemanticSegmenter(ignore_label=0).fit(image, strokes).predict(image)


def from_one(labels: NDArray) -> NDArray:
    return np.where(labels == UNLABELLED, 0, labels + 1).astype(np.uint8)


def mean_iou(labels: NDArray, truth: NDArray, strokes: NDArray) -> float:
    """In %, away from the strokes."""
    labels, truth = (it[(truth > 0) & (strokes == 0)] for it in (labels, truth))
    pairs = ((labels == k, truth == k) for k in np.unique(truth))
    return 100 * float(np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs]))


def paint_largest(strokes: NDArray, truth: NDArray, wrong: NDArray, rng) -> None:
    """From the middle of the largest connected part of `wrong` that is of one class."""
    largest = np.zeros_like(wrong)
    for label in np.unique(truth[wrong]):
        parts, _ = ndimage.label(wrong & (truth == label))
        part = parts == np.bincount(parts[parts > 0]).argmax()
        largest = part if part.sum() > largest.sum() else largest
    depths = ndimage.distance_transform_cdt(np.pad(largest, 1))[1:-1, 1:-1]
    middle = np.unravel_index(depths.argmax(), depths.shape)
    strokes[wander(largest, np.array([middle]), rng)] = truth[middle]


def corrections(learn: Learner, truth: NDArray, strokes: NDArray, rng) -> Iterator[float]:
    """The IoU before any correction and after each. They are added to `strokes`."""
    while True:
        labels = learn(strokes)
        yield mean_iou(labels, truth, strokes)
        paint_largest(strokes, truth, (labels != truth) & (truth > 0) & (strokes == 0), rng)


def series(learn: Learner, case: Case) -> tuple[NDArray, NDArray]:
    """The IoU after the first strokes and after each correction, and all the strokes."""
    truth, rng = from_one(case.truth), np.random.default_rng(0)
    strokes = np.zeros_like(truth)
    for label in range(1, case.classes + 1):
        paint_largest(strokes, truth, truth == label, rng)
    return np.fromiter(corrections(learn, truth, strokes, rng), float, CORRECTIONS + 1), strokes


def forest_series(case: Case) -> NDArray:
    name = hashlib.sha256(case.image.tobytes()).hexdigest()[:16]
    path = case.cache and case.cache / f"{name}-series.npy"
    if path and path.exists():
        return np.load(path)
    scores, _ = series(forest(case.image, jobs=1), case)
    if path:
        np.save(path, scores)
    return scores


def first_at(scores: NDArray, goal: float) -> int:
    """A series that never gets there counts as one longer than it is."""
    return int(np.append(scores >= goal, True).argmax())


def table(columns: list[str], sets: dict[str, list[Case]], measure: Callable) -> NDArray:
    """Prints each set's means, and returns every crop's figures."""
    header(*columns)
    results = []
    for name, cases in sets.items():
        results += (own := [measure(case) for case in cases])
        row(name, *(f"{cell:.1f}" for cell in np.mean(own, axis=0)[: len(columns) - 1]))
    row("mean", *(f"{cell:.1f}" for cell in np.mean(results, axis=0)[: len(columns) - 1]))
    return np.array(results)


def strokes_needed(sets: dict[str, list[Case]]) -> None:
    def measure(case: Case) -> list[float]:
        theirs, (ours, strokes) = forest_series(case), series(painter(case.image), case)
        fresh = mean_iou(afresh(case.image, strokes), from_one(case.truth), strokes)
        needed = [case.classes + first_at(it, theirs[-1]) for it in (theirs, ours)]
        return [theirs[-1], ours[-1], fresh, *needed, case.classes, *theirs, *ours]

    columns = ["final IoU: forest", "Painter", "a fresh fit", "strokes to the forest's: forest"]
    results = table([f"{CORRECTIONS} corrections", *columns, "Painter"], sets, measure)
    classes, (theirs, ours) = results[:, 5].mean(), np.split(results[:, 6:].mean(axis=0), 2)
    header("mean IoU after corrections", *map(str, steps := [0, 2, 5, 10, CORRECTIONS]))
    for name, scores in ("forest", theirs), ("Painter", ours):
        row(name, *(f"{scores[step]:.1f}" for step in steps))
    print(
        f"\nThe mean reaches the forest's last after {classes + first_at(ours, theirs[-1]):.1f} "
        f"strokes, and the forest's own after {classes + first_at(theirs, theirs[-1]):.1f}. "
        f"{np.sum(results[:, 4] > results[:, 5] + CORRECTIONS)} of {len(results)} crops never do."
    )


def correcting(sets: dict[str, list[Case]]) -> None:
    def measure(case: Case) -> list[float]:
        truth, found = from_one(case.truth), mm.segment(case.image, case.classes)
        counts = np.zeros((case.classes, case.classes + 1))
        np.add.at(counts, (found, truth), 1)
        start = linear_sum_assignment(counts[:, 1:], maximize=True)[1][found] + 1
        strokes, rng = np.zeros_like(truth), np.random.default_rng(0)
        automatic = mean_iou(start, truth, strokes)
        scores = np.fromiter(
            corrections(painter(case.image, start), truth, strokes, rng), float, 11
        )
        return [automatic, *scores[[0, 1, 3, 5, 10]]]

    table(["IoU", "`segment`", "no stroke", "1 stroke", "3", "5", "10"], sets, measure)


def timings(title: str, jobs: Iterator[tuple[str, Callable, Callable]], repeats: int) -> None:
    header(title, "forest, ms", "ours, ms", "times as fast")
    ratios = []
    for name, *works in jobs:
        theirs, ours = seconds(works[0], repeats), seconds(works[1], 2 * repeats + 1)
        ratios.append(theirs / ours)
        row(name, f"{1000 * theirs:.0f}", f"{1000 * ours:.0f}", ratios[-1])
    row("geometric mean", "", "", float(np.exp(np.log(ratios).mean())))


def fitting(sets: dict[str, list[Case]]) -> Iterator[tuple[str, Callable, Callable]]:
    for name, (case, *_) in sets.items():
        given = case.image, from_one(case.strokes)
        yield name, lambda it=given: forest(it[0])(it[1]), lambda it=given: afresh(*it)


def one_more_stroke(folder: Path) -> tuple[str, Callable, Callable]:
    """On 1024 x 1024 pixels, mirrored where the image is smaller, with eight strokes a class."""
    rng = np.random.default_rng(0)
    image, truth = (
        np.pad(it, [(0, 1024)] * 2 + [(0, 0)] * (it.ndim - 2), "reflect")[:1024, :1024].copy()
        for it in read_pair(sorted((folder / "images").iterdir())[0], rng)
    )
    first, truth = from_one(paint_strokes(truth, rng)), from_one(truth)
    later = [first]
    for place in rng.choice(np.argwhere(truth), 12):
        brush = wander(truth == truth[tuple(place)], place[None], rng)
        later.append(np.where(brush, truth, later[-1]))
    theirs, ours, steps = forest(image), painter(image), iter(later)
    ours(next(steps))
    return folder.name, lambda: theirs(later[1]), lambda: ours(next(steps))


def main() -> None:
    groups = {"tuning": TUNING, "held-out": HELD_OUT, "all": (*TUNING, *HELD_OUT)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sets", nargs="+", choices=[*groups, *groups["all"]], default=["all"])
    parser.add_argument("--draw", type=int, default=3, help="another gives other crops")
    parser.add_argument("--crops", type=int, choices=range(1, 5), default=2, help="of each set")
    parser.add_argument("--repeats", type=int, choices=range(1, 6), default=3, help="of a timing")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the forest's scores")
    options = parser.parse_args()
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
    names = [name for chosen in options.sets for name in groups.get(chosen, [chosen])]
    folders = {name: options.data / "real" / name for name in names}
    sets = {
        name: list(islice(crops(folder, options.cache, options.draw), options.crops))
        for name, folder in folders.items()
    }
    # Neither side's imports are timed.
    for work in next(fitting(sets))[1:]:
        work()
    if "fit" in options.parts:
        timings("fit and predict, up to 384 x 384", fitting(sets), options.repeats)
    if "stroke" in options.parts and (large := [folders[it] for it in names if it in LARGE]):
        timings("a stroke to labels, 1024 x 1024", map(one_more_stroke, large), options.repeats)
    if "series" in options.parts:
        strokes_needed(sets)
    if "correct" in options.parts:
        correcting(sets)


if __name__ == "__main__":
    main()

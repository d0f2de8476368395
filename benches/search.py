"""Distances, search and classification, beside a colour histogram and local binary patterns."""

import sys
import time
import tracemalloc
from itertools import combinations
from pathlib import Path

import markovmesh as mm
import numpy as np
from common import arguments, header, row, seconds
from materials import materials
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "examples"))

SETTINGS = {
    "default": {},
    "default, region sizes": {"region_sizes": True},
    "pixels": {"features": "pixels"},
    "pixels, region sizes": {"features": "pixels", "region_sizes": True},
}
SPLITS = 3


def labelled(folder):
    paths = sorted(folder.glob("*/*"))
    return paths, np.array([path.parent.name for path in paths])


def picture(image):
    return Image.fromarray(image) if isinstance(image, np.ndarray) else Image.open(image)


def hsv_histogram(image):
    hue, saturation, value = np.array(picture(image).convert("RGB").convert("HSV")).reshape(-1, 3).T
    counts = np.bincount((hue >> 4) * 16 + (saturation >> 6) * 4 + (value >> 6), minlength=256)
    return np.sqrt(counts / counts.sum())


def binary_patterns(image):
    from skimage.feature import local_binary_pattern

    grey = np.array(picture(image).convert("L"))
    codes = (local_binary_pattern(grey, 8, radius, "nri_uniform") for radius in (1, 3))
    counts = np.concatenate([np.bincount(c.astype(int).ravel(), minlength=59) for c in codes])
    return np.sqrt(counts / counts.sum())


def mean_average_precision(rankings, labels):
    """Each query is left out of its own ranking."""
    precisions = []
    for query, ranking in enumerate(rankings):
        hits = labels[ranking[ranking != query]] == labels[query]
        precisions.append((hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean())
    return float(np.mean(precisions))


def distances(data):
    from image_triangle import composite
    from swapped_squares import scrambled

    photos = [Image.open(path).convert("RGB") for path in sorted((data / "photos").iterdir())]
    images = [np.array(photo.resize((128, 128))) for photo in photos]
    wide = [np.array(photo.resize((240, 160))) for photo in photos]
    # Views 192 pixels wide, 48 apart.
    views = [image[:, start : start + 192] for start in (0, 48) for image in wide]
    pairs, n = list(combinations(range(len(images)), 2)), len(images)
    header(
        "distance", "to itself", "composites nearer to both", "1 swap", "5 swaps", "10 swaps",
        "photographs rising", "pan / change of scene", "the same, worst photograph",
    )  # fmt: skip
    for name, options in SETTINGS.items():
        nearer = 0
        for i, j in pairs:
            trio = [images[i], images[j], composite(images[i], images[j])]
            triangle = mm.pairwise_distances(trio, **options)
            nearer += triangle[2, :2].max() < triangle[0, 1]
        swaps = np.zeros((n, 3))
        for i, image in enumerate(images):
            for trial in range(5):
                stages = scrambled(image, 10, np.random.default_rng(trial))
                series = [image, stages[0], stages[4], stages[9]]
                swaps[i] += mm.pairwise_distances(series, **options)[0, 1:] / 5
        between = mm.pairwise_distances(views, **options)
        ratios = np.diagonal(between, n) / (between[:n, :n].sum(axis=1) / (n - 1))
        itself = max(mm.distance(image, image.copy(), **options) for image in images)
        rising = (np.diff(swaps) > 0).all(axis=1).sum()
        row(
            name, itself, f"{nearer} of {len(pairs)}", *swaps.mean(axis=0), f"{rising} of {n}",
            ratios.mean(), ratios.max(),
        )  # fmt: skip


def retrieval(data):
    paths, labels = labelled(data / "corel")
    header("Corel, every image as a query", "mean average precision")
    histograms = np.array([hsv_histogram(path) for path in paths])
    row("HSV histogram", mean_average_precision(np.argsort(-histograms @ histograms.T), labels))
    for name, options in {
        "ImageIndex": {},
        "ImageIndex, rerank=False": {"rerank": False},
        'ImageIndex, features="jpeg"': {"features": "jpeg"},
    }.items():
        index = mm.ImageIndex(**options).fit(paths)
        rankings = [index.query(path, len(paths)).indices for path in paths]
        row(name, mean_average_precision(rankings, labels))


def pairwise(data):
    paths, labels = (each[::5] for each in labelled(data / "corel"))
    header(f"{len(paths)} Corel images", "mean average precision", "seconds")
    for name, rank in {
        "ImageIndex": lambda: [
            i.query(p, 100).indices for i in [mm.ImageIndex().fit(paths)] for p in paths
        ],
        "pairwise_distances": lambda: np.argsort(mm.pairwise_distances(paths)),
    }.items():
        start = time.perf_counter()
        row(name, mean_average_precision(rank(), labels), time.perf_counter() - start)


def classification(data):
    from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score, cross_validate
    from sklearn.svm import SVC

    sets = {
        "Corel": labelled(data / "corel"),
        "ORL faces": labelled(data / "orl"),
        "synthetic materials": materials(80),
    }
    header(
        f"accuracy in %, half for training, {SPLITS} splits", "HSV histogram, SVM",
        "the same with binary patterns", "ImageClassifier", "worst split",
        "left-right chosen", "seconds to fit",
    )  # fmt: skip
    splits = StratifiedShuffleSplit(SPLITS, test_size=0.5, random_state=0)
    for name, (images, labels) in sets.items():
        colours = np.array([hsv_histogram(image) for image in images])
        both = np.hstack([colours / 2, [binary_patterns(image) for image in images]])
        peers = [
            100 * cross_val_score(SVC(C=100), x, labels, cv=splits).mean() for x in (colours, both)
        ]
        ours = cross_validate(
            mm.ImageClassifier(), images, labels, cv=splits, return_estimator=True
        )
        chosen = sum(model.model_ == "left-right" for model in ours["estimator"])
        scores = 100 * ours["test_score"]
        row(
            name,
            *peers,
            scores.mean(),
            scores.min(),
            f"{chosen} of {SPLITS}",
            ours["fit_time"].mean(),
        )


def speed(data):
    from markovmesh._io.jpeg import read_coefficients

    paths, _ = labelled(data / "corel")
    works = {
        "Pillow decodes": lambda: [Image.open(path).load() for path in paths],
        "reading the coefficients": lambda: [read_coefficients(path, 8, 2) for path in paths],
        "ImageIndex.fit": lambda: mm.ImageIndex().fit(paths),
        "ImageIndex.fit, one thread": lambda: mm.ImageIndex(n_jobs=1).fit(paths),
        'ImageIndex.fit, features="jpeg"': lambda: mm.ImageIndex(features="jpeg").fit(paths),
    }
    header(f"{len(paths)} Corel files", "seconds", "times Pillow")
    times = {name: seconds(work, 3) for name, work in works.items()}
    for name, taken in times.items():
        row(name, taken, taken / times["Pillow decodes"])
    header("two Corel files", "ms")
    for name, options in SETTINGS.items():
        row(f"distance, {name}", 1000 * seconds(lambda o=options: mm.distance(*paths[:2], **o)))


def scale(data):
    """Real codes with a little noise stand for a large collection; a query cannot tell."""
    paths, _ = labelled(data / "corel")
    index, rng = mm.ImageIndex().fit(paths), np.random.default_rng(0)
    codes, entries = index._codes // 2, index._entries
    header(
        "indexed images", "ms for a query, decoding included", "MB of codes", "MB more in a query"
    )
    for copies in (2, 20, 200):
        index._batches = [codes + rng.integers(-4, 5, codes.shape, np.int8) for _ in range(copies)]
        index._entries = entries * copies
        taken = seconds(lambda: index.query(paths[0]), 21)
        tracemalloc.start()
        index.query(paths[0])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        row(f"{index.n_images_:,}", 1000 * taken, index._codes.nbytes / 1e6, peak / 1e6)


if __name__ == "__main__":
    parts = [distances, retrieval, pairwise, classification, speed, scale]
    given = arguments(__doc__, [part.__name__ for part in parts])
    for part in parts:
        if part.__name__ in given.parts:
            part(given.data)

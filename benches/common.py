"""What the benchmarks share: their arguments, timing, scoring and tables."""

import argparse
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def arguments(description: str | None, parts: Iterable[str] = ()) -> argparse.Namespace:
    """`.data` is the folder of data sets, and `.parts` the parts of the benchmark to run."""
    parts = list(parts)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    return parser.parse_args()


def colour_images(data: Path) -> dict[str, list[NDArray]]:
    """512 x 512 crops: the photographs that speed was tuned on, and images that it was not."""
    from markovmesh import read_image
    from skimage import data as samples

    sets = ("drive", "monuseg", "plants", "polsar", "skin")
    others = [read_image(min((data / "real" / name / "images").iterdir())) for name in sets]
    others += [samples.astronaut(), samples.immunohistochemistry(), samples.hubble_deep_field()]
    groups = {"tuned on": map(read_image, sorted((data / "photos").iterdir())), "held out": others}
    return {name: [it[:512, :512].copy() for it in images] for name, images in groups.items()}


def middle(array: NDArray, side: int | None) -> NDArray:
    box = (slice(max(n - (side or n), 0) // 2, (n + (side or n)) // 2) for n in array.shape[:2])
    return np.ascontiguousarray(array[tuple(box)])


def opencv_kmeans(image: NDArray, count: int) -> NDArray:
    """One k-means++ start, 30 iterations and an epsilon of 0.5."""
    import cv2

    pixels = image.reshape(image.shape[0] * image.shape[1], -1).astype(np.float32)
    stop = cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, 30, 0.5
    return cv2.kmeans(pixels, count, None, stop, 1, cv2.KMEANS_PP_CENTERS)[1]


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median time of several runs. The pause lets another library's spinning threads rest."""
    time.sleep(0.2)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def matched_error(labels: NDArray, truth: NDArray) -> float:
    """The share of wrong sites under the best one-to-one naming of the labels."""
    from scipy.optimize import linear_sum_assignment

    table = np.zeros((labels.max() + 1, truth.max() + 1))
    np.add.at(table, (labels.ravel(), truth.ravel()), 1)
    return 1 - table[linear_sum_assignment(table, maximize=True)].sum() / truth.size


def row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))

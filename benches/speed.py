"""`segment` beside the fastest thing that a user would run instead, on real images."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import markovmesh as mm
import numpy as np
from common import arguments, colour_images, header, middle, opencv_kmeans, row, seconds
from numpy.typing import NDArray
from real_sets import cases
from skimage import color, filters

Work = Callable[[], object]


def nuclei_and_text(data: Path) -> Iterator[tuple[str, NDArray]]:
    """Up to two grey images of each set, of 0.9 megapixels or more."""
    for name in ("u2os", "nih3t3", "gowt1", "dibco2009", "dibco2011_print", "dibco2019"):
        large = [case for case in cases(data, name) if case.truth.size > 900_000]
        for case in large[:2]:
            grey = case.image if case.image.ndim == 2 else 255 * color.rgb2gray(case.image)
            yield f"{name}/{case.name[:12]}", grey.astype(np.uint8)


def _threshold(image: NDArray) -> NDArray:
    blurred = filters.gaussian(image)
    return blurred > filters.threshold_li(blurred)


def _table(job: str, peer: str, pairs: dict[str, tuple[Work, Work]]) -> None:
    header(job, "ms", f"{peer}, ms", "its time over ours")
    ratios = []
    for name, works in pairs.items():
        own, theirs = (1000 * seconds(work) for work in works)
        ratios.append(theirs / own)
        row(name, own, theirs, ratios[-1])
    row("geometric mean", "", "", float(np.exp(np.log(ratios).mean())))


def colours(data: Path) -> None:
    for group, images in colour_images(data).items():
        pairs = {
            str(number): (partial(mm.segment, image, 10), partial(opencv_kmeans, image, 10))
            for number, image in enumerate(images, 1)
        }
        _table(f"10 states, 512 x 512, {group}", "cv2.kmeans", pairs)


def _against_threshold(job: str, images: dict[str, NDArray]) -> None:
    pairs = {
        name: (partial(mm.segment, image, 2), partial(_threshold, image))
        for name, image in images.items()
    }
    _table(job, "blur and Li", pairs)


def megapixel(data: Path) -> None:
    _against_threshold("2 states, a megapixel", dict(nuclei_and_text(data)))


def small(data: Path) -> None:
    crops = {name: middle(image, 256) for name, image in nuclei_and_text(data)}
    _against_threshold("2 states, 256 x 256", crops)


def auto(data: Path) -> None:
    pairs = {}
    photographs = enumerate(colour_images(data)["held out"], 1)
    for name, image in [*photographs, *[*nuclei_and_text(data)][::2]]:
        states = mm.TreeHMM("auto").fit(image).n_states_
        pairs[f"{name}: {states}"] = partial(mm.segment, image), partial(mm.segment, image, states)
    _table("states left to the data", "given their number", pairs)


PARTS = {part.__name__: part for part in (colours, megapixel, small, auto)}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS)
    for name in options.parts:
        PARTS[name](options.data)

"""The labelled real images, their scores, and the one-liners that users run on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import markovmesh as mm
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from skimage import color, filters

UNLABELLED = 255
#: Each set's kind and number of classes.
SETS = {
    "dsb2018": ("nuclei", 2),
    "u2os": ("nuclei", 2),
    "nih3t3": ("nuclei", 2),
    "gowt1": ("nuclei", 2),
    "dibco2009": ("pages", 2),
    "dibco2011_print": ("pages", 2),
    "dibco2019": ("pages", 2),
    "sandstone": ("other", 4),
    "superalloy": ("other", 3),
    "sar_change": ("other", 2),
    "polsar": ("other", 5),
    "monuseg": ("other", 2),
    "plants": ("other", 2),
    "skin": ("other", 2),
    "ibsr": ("brains", 3),
    "mni": ("brains", 3),
}
#: Kept out while the method was chosen; docs/benchmarks.md says what has touched them since.
HELD_OUT = ("gowt1", "dibco2011_print", "polsar", "monuseg", "mni")


@dataclass(frozen=True)
class Case:
    set: str
    name: str
    image: NDArray
    truth: NDArray

    @property
    def kind(self) -> str:
        return SETS[self.set][0]

    @property
    def classes(self) -> int:
        return SETS[self.set][1]

    @property
    def mask(self) -> NDArray | None:
        """A brain is segmented inside its mask; other images whole."""
        return self.truth != UNLABELLED if self.kind == "brains" else None

    def cropped(self, rng: np.random.Generator) -> "Case | None":
        """A part with sides of 64 to 420 pixels in which each class covers 2%, if one turns up."""
        for _ in range(50):
            sides = np.minimum(rng.integers(64, 421, 2), self.truth.shape)
            starts = rng.integers(self.truth.shape - sides + 1)
            box = tuple(map(slice, starts, starts + sides))
            if all((self.truth[box] == label).mean() > 0.02 for label in range(self.classes)):
                return replace(self, image=self.image[box], truth=self.truth[box])
        return None

    def segment(self, image: NDArray | None = None, **options) -> NDArray:
        axis = None if self.kind == "brains" else "auto"
        image = self.image if image is None else image
        return mm.segment(
            image, self.classes, **{"mask": self.mask, "channel_axis": axis} | options
        )

    def score(self, labels: NDArray) -> float:
        """In percent: Dice of the nuclei, the ink, or grey and white matter; else mean IoU.

        Only mean IoU matches labels to classes. Elsewhere they must run from dark to bright.
        """
        known, n = self.truth != UNLABELLED, self.classes
        labels = 1 - labels if self.kind == "pages" else labels
        pairs = n * labels[known].astype(np.intp) + self.truth[known]
        both = np.bincount(pairs, minlength=n * n).reshape(n, n)
        sizes = np.maximum(both.sum(axis=0) + both.sum(axis=1)[:, None], 1)
        if self.kind != "other":
            return float(100 * np.diagonal(2 * both / sizes)[1:].mean())
        overlaps = (both / np.maximum(sizes - both, 1))[:, both.any(axis=0)]
        return float(100 * overlaps[linear_sum_assignment(overlaps, maximize=True)].mean())


def cases(data: Path, name: str) -> Iterator[Case]:
    folder = data / "real" / name
    for mask in sorted((folder / "masks").iterdir()):
        stem, truth = mask.name.partition(".")[0], np.asarray(mm.read_labels(mask), np.uint8)
        if name == "sar_change":
            image = np.load(folder / "log_ratio" / f"{stem}.npy")
        else:
            image = np.asarray(mm.read_image(next((folder / "images").glob(f"{stem}.*"))))
        if name == "plants":
            truth = np.where(truth == 2, 1, truth).astype(np.uint8)
        yield Case(name, stem, image, truth)


def _grey(image: NDArray) -> NDArray:
    return 255 * color.rgb2gray(image) if image.ndim == 3 else image.astype(float)


def _threshold(method: Callable[[NDArray], NDArray], blur: float) -> Callable[[Case], NDArray]:
    def label(case: Case) -> NDArray:
        grey = ndimage.gaussian_filter(_grey(case.image), blur)
        return (grey > method(grey)).astype(np.int16)

    return label


def _kmeans(blur: float) -> Callable[[Case], NDArray]:
    def label(case: Case) -> NDArray:
        from sklearn.cluster import KMeans

        inside = np.ones(case.truth.shape, bool) if case.mask is None else case.mask
        smooth = ndimage.gaussian_filter(np.float32(case.image), blur, axes=range(inside.ndim))
        points = smooth[inside].reshape(np.count_nonzero(inside), -1)
        model = KMeans(case.classes, n_init=3, random_state=0).fit(points[::7])
        labels = np.full(inside.shape, -1, np.int16)
        labels[inside] = (
            model.cluster_centers_.sum(axis=1).argsort().argsort()[model.predict(points)]
        )
        return labels

    return label


def peers(name: str) -> dict[str, Callable[[Case], NDArray]]:
    """What a user would try on this set. The best of them, by the answer, is its peer."""
    if SETS[name][0] in ("other", "brains"):
        return {f"k-means, blur {blur}": _kmeans(blur) for blur in (0, 1, 2)}
    return {
        "Otsu": _threshold(filters.threshold_otsu, 0),
        "blur, Otsu": _threshold(filters.threshold_otsu, 1),
        "blur, Li": _threshold(filters.threshold_li, 1),
        "blur, triangle": _threshold(filters.threshold_triangle, 1),
        "Sauvola": _threshold(lambda grey: filters.threshold_sauvola(grey, 51, 0.2, 128), 0),
    }

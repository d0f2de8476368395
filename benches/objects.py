"""Objects, measurements, intervals for fractions and corrected images, beside their peers."""

import time
from collections.abc import Callable
from pathlib import Path

import markovmesh as mm
import numpy as np
from common import arguments, header, row
from conditions import brain_slices
from numpy.typing import NDArray
from real_sets import SETS, cases
from scipy import ndimage
from skimage import draw, feature, filters, measure, segmentation

#: It played no part in choosing the method or its numbers.
HELD_OUT = "gowt1"
SEED_SPACINGS = (4, 6, 10, 15, 20, 30)
MIN_SIZES = (10, 30, 100, 300, 1000)


def matches(truth: NDArray, found: NDArray) -> tuple[float, NDArray]:
    """F1 in percent at an IoU of 0.5, and the matched objects' true and found areas."""
    either, count = (truth > 0) | (found > 0), int(found.max()) + 1
    pairs = truth[either].astype(np.intp) * count + found[either]
    both = np.bincount(pairs, minlength=(int(truth.max()) + 1) * count).reshape(-1, count)
    true, ours = both.sum(axis=1)[1:], both.sum(axis=0)[1:]
    rows, cols = np.nonzero(3 * both[1:, 1:] > true[:, None] + ours)
    f1 = 200 * len(rows) / (np.count_nonzero(true) + np.count_nonzero(ours))
    return f1, np.array([true[rows], ours[cols]])


def watershed(mask: NDArray, distance: NDArray, seed_spacing: int) -> NDArray:
    peaks = feature.peak_local_max(distance, min_distance=seed_spacing, exclude_border=False)
    seeds = np.zeros(mask.shape, np.int32)
    seeds[tuple(peaks.T)] = np.arange(len(peaks)) + 1
    return segmentation.watershed(-distance, seeds, mask=mask)


def nuclei_sets(data: Path, methods: Callable[[NDArray], dict]) -> dict[str, dict[str, list]]:
    """`matches` for each set, method and image."""
    results: dict[str, dict[str, list]] = {}
    for name in (name for name, (kind, _) in SETS.items() if kind == "nuclei"):
        for case in cases(data, name):
            truth = np.asarray(mm.read_labels(data / "real" / name / f"instances/{case.name}.png"))
            for method, found in methods(case.image).items():
                results.setdefault(name, {}).setdefault(method, []).append(matches(truth, found))
    return results


def nuclei(data: Path) -> None:
    def methods(image: NDArray) -> dict:
        labels = mm.segment(image, 2)
        return {
            "find_objects": mm.find_objects(labels),
            "with the image": mm.find_objects(labels, image=image),
            "connected components": measure.label(labels),
        }

    results = nuclei_sets(data, methods)
    names = [*next(iter(results.values()))]
    header("object F1, %", *names, "worst image", "matched median area over the truth")
    means = []
    for name, by_method in results.items():
        means.append([np.mean([f1 for f1, _ in found]) for found in by_method.values()])
        scores, areas = zip(*by_method["find_objects"], strict=True)
        true, found = np.median(np.hstack(areas), axis=1)
        row(name + " (held out)" * (name == HELD_OUT), *means[-1], min(scores), found / true)
    row("mean", *np.mean(means, axis=0), "", "")


def peer(data: Path) -> None:
    def methods(image: NDArray) -> dict:
        blurred = ndimage.gaussian_filter(image.astype(float), 1)
        mask = ndimage.binary_fill_holes(blurred > filters.threshold_li(blurred))
        distance = ndimage.distance_transform_edt(mask)
        found = {step: watershed(mask, distance, step) for step in SEED_SPACINGS}
        return {
            (step, least): objects * (np.bincount(objects.ravel()) >= least)[objects]
            for step, objects in found.items()
            for least in MIN_SIZES
        }

    header("blur, Li and watershed", "object F1, %", "best seed spacing and least size")
    best = []
    for name, by_spacing in nuclei_sets(data, methods).items():
        best.append(max((np.mean([f1 for f1, _ in x]), step) for step, x in by_spacing.items()))
        row(name, *best[-1])
    row("mean", np.mean([f1 for f1, _ in best]), "")


def intervals(_: Path) -> None:
    header("crops of a random field", "fraction", "95% interval holds it, %", "mean width")
    rng = np.random.default_rng(0)
    for crop, across, sigma in (
        ((128, 128), 24, 0),
        ((128, 128), 24, 2),
        ((128, 128), 24, 8),
        ((128, 128), 24, 16),
        ((128, 128), 24, (2, 24)),
        ((32, 32, 32), 8, 2),
    ):
        noise = rng.standard_normal([side * across for side in crop], np.float32)
        field = ndimage.gaussian_filter(noise, sigma, mode="wrap")
        for fraction in 0.05, 0.3, 0.5:
            labels = np.int8(field < np.quantile(field, fraction))
            ends = []
            for place in np.ndindex((across,) * len(crop)):
                box = tuple(slice(k * n, (k + 1) * n) for k, n in zip(place, crop, strict=True))
                found = mm.label_fractions(labels[box])
                ends.append((found["fraction_low"][-1], found["fraction_high"][-1]))
            # A crop that lacks one label has no interval, which counts as a miss.
            low, high = np.transpose(ends)
            held = 100 * np.mean((low <= fraction) & (fraction <= high))
            name = f"{' x '.join(map(str, crop))}, blurred by {sigma}"
            row(name, fraction, held, np.nanmean(high - low))


def discs(count: int) -> tuple[NDArray, NDArray]:
    """A mask of about `count` discs, half of them in touching pairs, and a noisy image of it."""
    rng, across = np.random.default_rng(0), round((count / 1.5) ** 0.5)
    mask = np.zeros((36 * across, 36 * across), bool)
    for place in np.ndindex(across, across):
        angle, radius = rng.uniform(0, np.pi), rng.uniform(6, 9)
        offset = 0.85 * radius * np.array([np.sin(angle), np.cos(angle)]) * rng.integers(2)
        for centre in 36 * np.array(place) + 18 + np.array([offset, -offset]):
            mask[draw.disk(tuple(centre), radius)] = True
    return mask, mask * np.uint8(100) + rng.integers(40, 80, mask.shape, np.uint8)


def speed(_: Path) -> None:
    def timed(work: Callable, *given: object, **options: object) -> tuple[object, float]:
        start = time.process_time()
        return work(*given, **options), time.process_time() - start

    def theirs(mask: NDArray) -> NDArray:
        return watershed(mask, ndimage.distance_transform_edt(mask), 6)

    header("CPU seconds on one thread", "objects", "find", "measure", "both")
    for count in 10_000, 100_000:
        mask, image = discs(count)
        objects, finding = timed(mm.find_objects, mask, image=image, n_jobs=1)
        columns, measuring = timed(mm.measure, objects, image, n_jobs=1)
        row("markovmesh", len(columns["label"]), finding, measuring, finding + measuring)
        if count == 10_000:
            objects, finding = timed(theirs, mask)
            same = sorted({name.partition("-")[0] for name in columns} - {"touches_border"})
            few = ["label", "area", "centroid", "bbox", "intensity_mean"]
            for name, properties in ("the same columns", same), ("five properties", few):
                measuring = timed(measure.regionprops_table, objects, image, properties)[1]
                row(f"scikit-image, {name}", objects.max(), finding, measuring, finding + measuring)


def bias(data: Path) -> None:
    import SimpleITK

    def n4(image: NDArray, mask: NDArray, levels: int) -> NDArray:
        corrector = SimpleITK.N4BiasFieldCorrectionImageFilter()
        corrector.SetMaximumNumberOfIterations([50] * levels)
        given = map(SimpleITK.GetImageFromArray, (np.float32(image), np.uint8(mask)))
        return SimpleITK.GetArrayFromImage(corrector.Execute(*given))

    def ours(image: NDArray, mask: NDArray) -> NDArray:
        return mm.TreeHMM(3).fit(image, mask=mask).correct(image, mask=mask)

    methods = {
        "uncorrected": lambda image, mask: image,
        "correct": ours,
        **{f"N4, {n} levels": lambda image, mask, n=n: n4(image, mask, n) for n in (2, 4)},
    }
    header("BrainWeb: RMS error, % of the mean", *methods)
    for name, field in {
        "no field": lambda y, x: 1 + 0 * y,
        "ramp of 20% either way": lambda y, x: 1 + 0.14 * (y + x),
        "wave of 20% either way": lambda y, x: 1 + 0.2 * np.sin(2.5 * y + 0.5) * np.cos(2 * x),
        "coil of 60% at one side": lambda y, x: 1 + 0.6 * np.exp(-((y - 0.7) ** 2 + x**2)),
    }.items():
        errors = []
        for image, _, mask in brain_slices(data):
            lit = image * field(
                *np.meshgrid(*(np.linspace(-1, 1, n) for n in mask.shape), indexing="ij")
            )
            found = (method(lit, mask)[mask] for method in methods.values())
            # No method can know the overall gain.
            true = image[mask] / image[mask].mean()
            errors.append([100 * np.std(one / one.mean() - true) for one in found])
        row(name, *np.mean(errors, axis=0))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (nuclei, peer, intervals, speed, bias)}
    given = arguments(__doc__, parts)
    for part in given.parts:
        parts[part](given.data)

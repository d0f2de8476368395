"""SemanticSegmenter beside a random forest on scikit-image's filters.

The forest has 50 trees and works at half resolution, on every core. It is slow, so it has parts of
its own, and `--every N` makes all parts use only every Nth image.
"""

import argparse
import sys
import time
from pathlib import Path

import markovmesh as mm
import numpy as np
from common import arguments, header, row, seconds
from skimage.draw import line
from skimage.feature import multiscale_basic_features
from skimage.morphology import dilation
from sklearn.ensemble import RandomForestClassifier

UNLABELLED = 255
PARTS = ("camvid", "msrc", "camvid-forest", "msrc-forest", "speed", "published", "strokes")


class Forest:
    """What scikit-image's trainable segmentation example does, for many images."""

    SAMPLES = 100_000

    def __init__(self, max_depth=None, **filters):
        self.max_depth, self.filters = max_depth, filters

    def features(self, image):
        return multiscale_basic_features(image[::2, ::2], channel_axis=-1, **self.filters)

    def fit(self, images, masks):
        rng, values, labels = np.random.default_rng(0), [], []
        for image, mask in zip(images, masks, strict=True):
            mask = mask[::2, ::2]
            labelled = np.argwhere(mask != UNLABELLED)
            chosen = tuple(rng.permutation(labelled)[: self.SAMPLES // len(images)].T)
            values.append(self.features(image)[chosen])
            labels.append(mask[chosen])
        self.trees = RandomForestClassifier(50, max_depth=self.max_depth, n_jobs=-1, random_state=0)
        self.trees.fit(np.concatenate(values), np.concatenate(labels))
        return self

    def predict(self, images):
        results = []
        for image in images:
            features = self.features(image)
            labels = self.trees.predict(features.reshape(-1, features.shape[-1]))
            labels = labels.reshape(features.shape[:2]).repeat(2, 0).repeat(2, 1)
            results.append(labels[: image.shape[0], : image.shape[1]])
        return results


def load(folder: Path, every: int):
    paths = sorted((folder / "images").iterdir())[::every]
    masks = [mm.read_labels(folder / "masks" / f"{path.stem}.png") for path in paths]
    return [mm.read_image(path) for path in paths], masks


def timed(work, *args, **options):
    start = time.perf_counter()
    return work(*args, **options), time.perf_counter() - start


def figures(predictions, masks) -> list[str]:
    """Pixel accuracy, class average and mean IoU in percent, over the classes in the masks."""
    counts = sum(
        np.bincount((mask.astype(int) * 256 + found).ravel(), minlength=256 * 256)
        for found, mask in zip(predictions, masks, strict=True)
    ).reshape(256, 256)[:UNLABELLED, :UNLABELLED]
    held = counts.sum(axis=1) > 0
    right, true, found = counts.diagonal()[held], counts.sum(axis=1)[held], counts.sum(axis=0)[held]
    shares = (
        right.sum() / true.sum(),
        np.mean(right / true),
        np.mean(right / (true + found - right)),
    )
    return [f"{100 * share:.1f}" for share in shares]


def compare(name: str, model, folder: Path, every: int) -> None:
    training, (images, masks) = load(folder / "train", every), load(folder / "val", every)
    _, fitting = timed(model.fit, *training)
    sizes = f"{len(training[0])} + {len(images)}"
    variants = (
        {"": {}} if isinstance(model, Forest) else {"": {}, ", spatial=False": {"spatial": False}}
    )
    for suffix, options in variants.items():
        found, labelling = timed(model.predict, images, **options)
        times = fitting, 1000 * labelling / len(images)
        row(folder.name, sizes, name + suffix, *figures(found, masks), *times)


def speed_table(folder: Path, every: int) -> None:
    """Beside a forest that is cut down for speed: depth 16, and filters of sigma 1 to 8."""
    header("labelling CamVid", "forest, ms an image", "ours", "its time over ours")
    training, images = load(folder / "train", every), load(folder / "val", 10)[0]
    models = (
        Forest(16, sigma_min=1, sigma_max=8).fit(*training),
        mm.SemanticSegmenter().fit(*training),
    )
    for name, lists in {"as a list": [images], "one by one": [[it] for it in images]}.items():
        theirs, ours = (
            1000
            * seconds(lambda m=model, lists=lists: [m.predict(it) for it in lists], 3)
            / len(images)
            for model in models
        )
        row(name, theirs, ours, theirs / ours)


def paint_strokes(truth, rng, count=40, length=20):
    """Straight strokes three pixels wide, each inside one class. The classes take turns."""
    sizes = np.bincount(truth.ravel(), minlength=256)[:UNLABELLED]
    classes = np.flatnonzero(sizes >= 0.01 * truth.size)
    strokes = np.full_like(truth, UNLABELLED)
    for label in np.resize(classes, count):
        start, angle = rng.choice(np.argwhere(truth == label)), rng.uniform(0, 2 * np.pi)
        end = start + np.rint(length * np.array([np.sin(angle), np.cos(angle)])).astype(int)
        brush = np.zeros(truth.shape, bool)
        brush[line(*start, *end.clip(0, np.array(truth.shape) - 1))] = True
        strokes[dilation(brush, np.ones((3, 3))) & (truth == label)] = label
    return strokes


def stroke_cases(folder: Path, count: int = 8):
    """Images from all over the set that hold two classes or more, with strokes and full masks."""
    rng, cases = np.random.default_rng(0), []
    for image, truth in zip(*load(folder, 1), strict=True):
        sizes = np.bincount(truth.ravel(), minlength=256)[:UNLABELLED]
        if np.count_nonzero(sizes >= 0.01 * truth.size) >= 2:
            cases.append((image, truth))
    chosen = cases[:: len(cases) // count][:count]
    return [(image, paint_strokes(truth, rng), truth) for image, truth in chosen]


def unpainted_error(found, strokes, truth) -> float:
    return float(np.mean((found != truth)[(truth != UNLABELLED) & (strokes == UNLABELLED)]))


def strokes_table(data: Path) -> None:
    header(
        "40 strokes",
        "images",
        "forest error",
        "ours",
        "spatial=False",
        "ratio",
        "forest s",
        "our s",
    )
    for name in ("camvid", "msrc"):
        results = []
        for image, strokes, truth in stroke_cases(data / name / "val"):
            forest, forest_fit = timed(Forest().fit, [image], [strokes])
            (theirs,), forest_predict = timed(forest.predict, [image])
            model, fit = timed(mm.SemanticSegmenter().fit, image, strokes)
            ours, predict = timed(model.predict, image)
            labels = theirs, ours, model.predict(image, spatial=False)
            errors = [100 * unpainted_error(found, strokes, truth) for found in labels]
            results.append([*errors, forest_fit + forest_predict, fit + predict])
        means = np.mean(results, axis=0).tolist()
        row(name, len(results), *means[:3], means[1] / means[0], *means[3:])


def main() -> None:
    own = argparse.ArgumentParser(add_help=False)
    own.add_argument("--every", type=int, default=1)
    options, sys.argv[1:] = own.parse_known_args()
    args = arguments(__doc__, PARTS)
    if set(args.parts) - {"speed", "strokes"}:
        scores = "pixel accuracy", "class average", "mean IoU"
        header("data", "images", "method", *scores, "training s", "labelling ms per image")
    for name in ("camvid", "msrc"):
        if name in args.parts:
            compare("SemanticSegmenter()", mm.SemanticSegmenter(), args.data / name, options.every)
        if f"{name}-forest" in args.parts:
            compare("random forest", Forest(), args.data / name, options.every)
        if "published" in args.parts:
            compare(
                "published()", mm.SemanticSegmenter.published(), args.data / name, options.every
            )
    if "speed" in args.parts:
        speed_table(args.data / "camvid", options.every)
    if "strokes" in args.parts:
        strokes_table(args.data)


if __name__ == "__main__":
    main()

"""`segment` under uneven light, correlated noise, rare classes, speckle and many bands."""

from pathlib import Path

import markovmesh as mm
import numpy as np
import scenes
from common import arguments, header, matched_error, row
from numpy.typing import NDArray
from scipy import ndimage
from skimage import data, filters


def overlap(found: NDArray, truth: NDArray) -> float:
    return float((found & truth).sum() / (found | truth).sum())


def light(folder: Path) -> None:
    header("uneven light", "measured")
    objects = ndimage.label(ndimage.binary_fill_holes(mm.segment(data.coins(), 2) == 1))[0]
    row("coins: objects over 100 pixels", (np.bincount(objects.ravel())[1:] > 100).sum())
    page = data.page()
    agrees = (mm.segment(page, 2) == 1) == (page > filters.threshold_sauvola(page, 25))
    row("page: agreement with Sauvola, %", 100 * agrees.mean())
    rng = np.random.default_rng(0)
    truth = scenes.cells((384, 384), 2, 0.04, rng)
    fall_off = 1 - 0.3 * np.square(np.indices(truth.shape) / 191.5 - 1).sum(axis=0) / 2
    image = (1 + 0.25 * truth) * fall_off + rng.normal(0, 0.05, truth.shape)
    row("cells under 30% vignetting: IoU", overlap(mm.segment(image, 2) == 1, truth == 1))


def brain_slices(folder: Path) -> list[tuple[NDArray, NDArray, NDArray]]:
    """Each BrainWeb slice's image, tissues and mask."""
    paths = sorted((folder / "brainweb/images").iterdir())
    masks = [np.asarray(mm.read_labels(folder / "brainweb/masks" / path.name)) for path in paths]
    return [(mm.read_image(path), mask, mask < 3) for path, mask in zip(paths, masks, strict=True)]


def brain(folder: Path) -> None:
    header("BrainWeb", "error, %", "fluid, grey and white volume over the truth")
    rows, cols = np.indices((256, 256))
    fields = {
        "no bias": 0 * cols,
        "ramp": cols + 0.5 * rows,
        "wave": np.sin(cols / 50) * np.cos(rows / 70),
    }
    for name, field in fields.items():
        errors, volumes = [], []
        for image, truth, inside in brain_slices(folder):
            low, high = field[inside].min(), field[inside].max()
            gain = 0.8 + 0.4 * (field - low) / (high - low) if high > low else 1
            labels = mm.segment(image * gain, 3, mask=inside)[inside]
            errors.append(matched_error(labels, truth[inside]))
            volumes.append(np.bincount(labels, minlength=3) / np.bincount(truth[inside]))
        row(name, 100 * np.mean(errors), np.round(np.mean(volumes, axis=0), 2))


def blurred_kmeans_error(image: NDArray, classes: int, truth: NDArray) -> float:
    from sklearn.cluster import KMeans

    def error(width: float) -> float:
        pixels = ndimage.gaussian_filter(image, width).reshape(-1, 1)
        return matched_error(
            KMeans(classes, n_init=2, random_state=0).fit(pixels[::7]).predict(pixels), truth
        )

    return min(map(error, (0.5, 1, 1.5, 2, 3, 4, 6)))


def correlated_scenes() -> list[tuple[str, int, float, NDArray, NDArray]]:
    rng, cases = np.random.default_rng(0), []
    for classes, noise, width in [(2, 0.6, 8), (3, 0.4, 8), (3, 0.6, 10), (4, 0.5, 5)]:
        truth = scenes.blobs((256, 256), classes, width, rng)
        for reach in (0.7, 1.0):
            image = truth + noise * scenes.smooth_noise(truth.shape, reach, rng)
            cases.append((f"correlated over {reach}", classes, noise, truth, image))
        truth = truth[::2, ::2]
        image = truth + rng.normal(0, noise, truth.shape)
        for name, order in (("nearest", 0), ("bilinear", 1)):
            large = ndimage.zoom(image, 2, order=order, grid_mode=True, mode="nearest")
            cases.append(
                (f"enlarged, {name}", classes, noise, truth.repeat(2, 0).repeat(2, 1), large)
            )
    return cases


def correlated(folder: Path) -> None:
    header("noise", "classes", "level", "error, %", "over the better tuned peer")
    for name, classes, noise, truth, image in correlated_scenes():
        error = matched_error(mm.segment(image, classes), truth)
        cut = scenes.tuned_cut_error(scenes.mixture_costs(image, classes), truth, (1, 2, 3, 5, 8))
        row(
            name,
            classes,
            noise,
            100 * error,
            error / min(cut, blurred_kmeans_error(image, classes, truth)),
        )


def odd_noise(folder: Path) -> None:
    header("case", "measured")
    rng = np.random.default_rng(0)
    for common in (1, 2):
        truth = scenes.blobs((384, 384), common, 12, rng)
        truth[scenes.cells(truth.shape, 2, 0.005, rng) == 1] = common
        labels = mm.segment(truth + rng.normal(0, 0.3, truth.shape), common + 1)
        row(
            f"a class on 0.5% beside {common} more: IoU", overlap(labels == common, truth == common)
        )
    truth = scenes.blobs((256, 256), 3, 8, rng)
    for levels in ([1, 2, 4], [1, 2, 3], [1, 3, 9]):
        image = np.take(levels, truth) * rng.gamma(4, 1 / 4, truth.shape)
        errors = [
            matched_error(mm.segment(version, 3), truth) for version in (image, np.log(image))
        ]
        row(f"speckle on levels {levels}: error over that on the logarithm", errors[0] / errors[1])
    image = truth + rng.normal(0, 0.5, truth.shape)
    clean = matched_error(mm.segment(image, 3), truth)
    for level in (6, 20, 1000):
        hot = np.where(rng.random(truth.shape) < 0.001, level, image)
        row(
            f"0.1% hot pixels at {level}: points worse",
            100 * (matched_error(mm.segment(hot, 3), truth) - clean),
        )


def bands(folder: Path) -> None:
    header("many bands", "measured")
    truth = np.asarray(mm.read_labels(folder / "salinas/mask.png"))
    labels = mm.segment(np.load(folder / "salinas/cube.npy"), 6, channel_axis=-1)
    row("Salinas: error, %", 100 * matched_error(labels[truth != 255], truth[truth != 255]))
    scene = np.ma.stack([mm.read_image(p) for p in sorted((folder / "landsat").glob("lsat7*"))], -1)
    labels = mm.segment(scene, 7, channel_axis=-1)
    cover = np.ma.filled(mm.read_labels(folder / "landsat/landsat96_labelled_pixels.tif"), 0)
    # The cover map is older than the scene, in which some of its ponds are dry.
    is_dark = scene[..., 3].filled(255) < 30
    water, land = (cover == 6) & is_dark, (cover > 0) & (cover != 6) & (labels >= 0)
    state = np.bincount(labels[water]).argmax()
    row("Landsat: open water in its commonest state, %", 100 * (labels[water] == state).mean())
    row("Landsat: labelled land in that state, %", 100 * (labels[land] == state).mean())
    partial = scene.mask[..., 5] & ~scene.mask[..., 0]
    row("Landsat: sites without band 7 that are labelled, %", 100 * (labels[partial] >= 0).mean())
    rescaled = mm.segment(scene * [1, 1, 100, 1, 1, 1], 7, channel_axis=-1)
    valid = labels >= 0
    row(
        "Landsat: regions changed by one band times 100, %",
        100 * matched_error(rescaled[valid], labels[valid]),
    )


PARTS = {part.__name__: part for part in (light, brain, correlated, odd_noise, bands)}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS)
    for name in options.parts:
        PARTS[name](options.data)

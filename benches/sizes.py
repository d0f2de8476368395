"""The semi-Markov mesh beside the plain one: samples, decoding time, and labels under noise."""

from functools import partial

import markovmesh as mm
import numpy as np
from common import arguments, colour_images, header, matched_error, row, seconds
from scipy import ndimage
from scipy.stats import gmean

SHAPES = [(9, 26), (28, 10), (15, 15)]
SIDE = 256


def ellipses(seed, side=SIDE, cover=0.3):
    """Labels: 0 for the background, and 1 to 3 for ellipses of about `SHAPES`, which lie apart."""
    rng = np.random.default_rng(seed)
    labels, (rows, cols) = np.zeros((side, side), int), np.indices((side, side))
    while np.mean(labels > 0) < cover:
        state = rng.integers(len(SHAPES))
        radii = np.multiply(SHAPES[state], rng.uniform(0.85, 1.15, 2)) / 2
        down, across = rows - rng.uniform(0, side), cols - rng.uniform(0, side)
        if not labels[np.hypot(down / (radii[0] + 1), across / (radii[1] + 1)) <= 1].any():
            labels[np.hypot(down / radii[0], across / radii[1]) <= 1] = state + 1
    return labels


def typical_sizes(labels):
    """[state, axis]: the mean, over a state's sites, of the extent of the region around each."""
    sizes = []
    for state in range(len(SHAPES) + 1):
        regions, _ = ndimage.label(labels == state)
        boxes = [[span.stop - span.start for span in box] for box in ndimage.find_objects(regions)]
        areas = np.bincount(regions.ravel())[1:]
        sizes.append(np.average(boxes, axis=0, weights=areas) if boxes else [1, 1])
    return np.array(sizes)


def shares(labels):
    return np.bincount(labels.ravel(), minlength=len(SHAPES) + 1) / labels.size


def samples(data):
    header("sampler", "size error, ellipses", "with the background", "largest error of a share")
    errors = {"plain": [], "sizes, as published": [], "sizes": []}
    for seed in range(5):
        source = ellipses(seed)
        image = source + np.random.default_rng(seed).normal(0, 0.05, source.shape)
        plain, sized = (mm.MeshHMM(4, region_sizes=on).fit(image) for on in (False, True))
        samplers = plain.sample, partial(sized.sample, published=True), sized.sample
        for results, sample in zip(errors.values(), samplers, strict=True):
            drawn = sample(source.shape, random_state=seed).labels
            ratios = np.abs(np.log(typical_sizes(drawn) / typical_sizes(source)))
            gap = np.abs(shares(drawn) - shares(source)).max()
            results.append((ratios[1:].mean(), ratios.mean(), gap))
    for name, results in errors.items():
        row(name, *np.mean(results, axis=0)[:2], np.max(results, axis=0)[2])


def speed(data):
    header("images", "refine", "plain decode, ms", "with sizes, ms", "ratio", "largest")
    for name, images in colour_images(data).items():
        models = [
            [mm.MeshHMM(10, region_sizes=on).fit(it) for it in images] for on in (False, True)
        ]
        for refine in (True, False):
            plain, sized = np.array(
                [
                    [
                        seconds(partial(model.set_params(refine=refine).decode, image), 3)
                        for model, image in zip(own, images, strict=True)
                    ]
                    for own in models
                ]
            )
            ratios = sized / plain
            row(name, refine, gmean(plain) * 1e3, gmean(sized) * 1e3, gmean(ratios), ratios.max())


def noise(data):
    settings = [{"refine": r, "region_sizes": on} for r in (True, False) for on in (False, True)]
    header("noise", "plain, % wrong", "sizes", "plain, unrefined", "sizes, unrefined")
    sources = [ellipses(seed) for seed in range(3)]
    # Each state's colour is one unit from the background's, along a channel of its own.
    colours = np.eye(4, 3, -1)
    for deviation in (0.3, 0.45, 0.6):
        errors = []
        for seed, source in enumerate(sources):
            image = np.random.default_rng(seed).normal(colours[source], deviation)
            labels = [mm.MeshHMM(4, **setting).fit_predict(image) for setting in settings]
            errors.append([100 * matched_error(found, source) for found in labels])
        row(deviation, *np.mean(errors, axis=0))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (samples, speed, noise)}
    args = arguments(__doc__, parts)
    for part in args.parts:
        parts[part](args.data)

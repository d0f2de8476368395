"""Scenes with known labels, and the tuned peers that they are measured against."""

import itertools
from collections.abc import Iterator

import numpy as np
from common import matched_error
from numpy.typing import NDArray
from scipy import ndimage

KINDS = ("large blobs", "fine blobs", "layers", "cells")
STRENGTHS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0)


def smooth_noise(shape: tuple[int, ...], width: float, rng: np.random.Generator) -> NDArray:
    field = ndimage.gaussian_filter(rng.standard_normal(shape), width, mode="wrap")
    return field / field.std()


def blobs(shape: tuple[int, ...], classes: int, width: float, rng: np.random.Generator) -> NDArray:
    """Any class may border any other."""
    return np.argmax([smooth_noise(shape, width, rng) for _ in range(classes)], axis=0)


def terraces(
    shape: tuple[int, ...], classes: int, width: float, rng: np.random.Generator
) -> NDArray:
    """Each class borders only the next ones up and down."""
    field = smooth_noise(shape, width, rng)
    return np.digitize(field, np.quantile(field, np.arange(1, classes) / classes))


def layers(shape: tuple[int, int], classes: int, rng: np.random.Generator) -> NDArray:
    depth = np.arange(shape[0])[:, None] + 6 * smooth_noise(shape, 20, rng)
    return (depth // 5).astype(int) % classes


def cells(shape: tuple[int, int], classes: int, share: float, rng: np.random.Generator) -> NDArray:
    """Discs of the other classes that cover about `share` of a background of class 0."""
    labels, (rows, cols) = np.zeros(shape, int), np.indices(shape)
    for index in range(round(share * labels.size / 100)):
        row, col, radius = rng.random() * shape[0], rng.random() * shape[1], rng.uniform(4, 7)
        labels[np.hypot(rows - row, cols - col) < radius] = 1 + index % (classes - 1)
    return labels


def scene(kind: str, classes: int, rng: np.random.Generator, side: int = 256) -> NDArray:
    shape = (side, side)
    if kind == "layers":
        return layers(shape, classes, rng)
    if kind == "cells":
        return cells(shape, classes, 0.1, rng)
    pattern = terraces if rng.random() < 0.5 else blobs
    return pattern(shape, classes, 10 if kind == "large blobs" else 3, rng)


def noisy_scenes(seed: int) -> Iterator[tuple[str, int, float, NDArray, NDArray]]:
    """Kind, classes, noise, labels and image, for every combination."""
    rng = np.random.default_rng(seed)
    for kind, classes, noise in itertools.product(KINDS, (2, 3, 4), (0.3, 0.6, 1.0)):
        truth = scene(kind, classes, rng)
        yield kind, classes, noise, truth, truth + rng.normal(0, noise, truth.shape)


def graph_cut(costs: NDArray, strength: float) -> NDArray:
    """Alpha-expansion with a Potts prior on `costs` (rows, cols, classes)."""
    import gco

    costs = np.minimum(costs - costs.min(axis=-1, keepdims=True), 50)
    potts = strength * (1 - np.eye(costs.shape[-1]))
    whole = (np.rint(100 * table).astype(np.int32) for table in (costs, potts))
    return gco.cut_grid_graph_simple(*whole, n_iter=-1).reshape(costs.shape[:2])


def tuned_cut_error(
    costs: NDArray, truth: NDArray, strengths: tuple[float, ...] = STRENGTHS
) -> float:
    return min(matched_error(graph_cut(costs, strength), truth) for strength in strengths)


def mixture_costs(image: NDArray, classes: int, *, priors: bool = True, **options) -> NDArray:
    """Minus the log-posteriors of a Gaussian mixture, or without `priors` its log-likelihoods."""
    from sklearn.mixture import GaussianMixture

    pixels = image.reshape(image.shape[0] * image.shape[1], -1)
    mixture = GaussianMixture(classes, random_state=0, **options).fit(pixels)
    chances = mixture.predict_proba(pixels) / (1 if priors else mixture.weights_)
    return -np.log(chances + 1e-30).reshape(*image.shape[:2], classes)


def mixture_and_cut_error(image: NDArray, classes: int, truth: NDArray) -> float:
    """The peer at its best: strength and use of the mixture's weights are tuned on the answer."""
    options = (mixture_costs(image, classes, priors=priors) for priors in (True, False))
    return min(tuned_cut_error(costs, truth) for costs in options)

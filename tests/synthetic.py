"""Small scenes with known labels, made with NumPy alone."""

import numpy as np


def smooth_noise(shape, width, rng):
    frequencies = np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij")
    response = np.exp(-2 * (np.pi * width) ** 2 * sum(f**2 for f in frequencies))
    field = np.fft.ifftn(np.fft.fftn(rng.standard_normal(shape)) * response).real
    return field / field.std()


def blobs(shape, classes, width=6, seed=0):
    rng = np.random.default_rng(seed)
    return np.argmax([smooth_noise(shape, width, rng) for _ in range(classes)], axis=0)


def discs(shape, count, radius=5, seed=0):
    rng, (rows, cols) = np.random.default_rng(seed), np.indices(shape)
    centres = rng.random((count, 2)) * shape
    return np.any([np.hypot(rows - r, cols - c) < radius for r, c in centres], axis=0).astype(int)


def noisy(values, level, seed=1):
    return values + np.random.default_rng(seed).normal(0, level, np.shape(values))


def wrong(labels, truth):
    return float(np.mean(labels != truth))


def overlap(found, truth):
    return float((found & truth).sum() / (found | truth).sum())

"""Scenes with known labels, for the tests of large data."""

import numpy as np


def waves(shape, classes=3):
    """Wavy regions of about equal area, whose borders fall on no grid."""
    places = np.indices(shape, sparse=True)
    height = sum(np.sin(at / (9.7 + 3.1 * axis) + axis) for axis, at in enumerate(places))
    return np.digitize(height, np.quantile(height, np.arange(1, classes) / classes))


def noisy(truth, channels=0, noise=25, light=0, seed=0):
    """8-bit levels 50 apart; `light` is the rise in brightness from left to right."""
    levels = 60 + 50 * truth + light * np.linspace(-0.5, 0.5, truth.shape[-1])
    if channels:
        levels = levels[..., None].repeat(channels, -1)
    values = np.random.default_rng(seed).normal(levels, noise)
    return values.clip(1, 255).astype(np.uint8)

"""The per-pixel steps of `find_objects`, beside SciPy's and plain loops."""

import itertools

import numpy as np
import pytest
from markovmesh._objects import kernels
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

SHAPES = [(1, 1), (1, 40), (35, 1), (2, 2), (23, 50), (2, 1, 9), (5, 6, 1), (6, 7, 19)]
pytestmark = pytest.mark.parametrize("shape", SHAPES, ids=str)


def masks(shape):
    rng = np.random.default_rng(0)
    for blur, share in itertools.product((0, 2), (0, 0.1, 0.4, 0.6, 0.9)):
        noise = ndimage.gaussian_filter(rng.random(shape), blur)
        yield np.asfortranarray(noise > np.quantile(noise, 1 - share))


def spacing_of(shape):
    return np.array([2.5, 1, 1.3][-len(shape) :])


@pytest.mark.parametrize("corners", [False, True])
def test_components_and_their_boxes(shape, corners):
    for mask in masks(shape):
        labels, boxes = kernels.components(mask, corners=corners)
        expected, _ = ndimage.label(mask, np.ones((3,) * mask.ndim) if corners else None)
        assert_array_equal(labels, expected)
        assert [tuple(map(slice, *box)) for box in boxes] == ndimage.find_objects(expected)


def test_holes(shape):
    for mask in masks(shape):
        assert_array_equal(kernels.with_all_holes_filled(mask), ndimage.binary_fill_holes(mask))


def test_distances(shape):
    for mask in masks(shape):
        expected = ndimage.distance_transform_edt(mask, spacing_of(shape))[mask]
        assert_allclose(kernels.distances(mask, spacing_of(shape)), expected, rtol=1e-6)


@pytest.mark.parametrize("sigma", [0.1, 0.7, 9])
def test_blur(shape, sigma):
    values, sigmas = np.random.default_rng(0).random(shape, np.float32), sigma / spacing_of(shape)
    expected = ndimage.gaussian_filter(values, sigmas, truncate=3)
    assert_allclose(kernels.blurred(values, sigmas), expected, atol=1e-6)


def test_basins(shape):
    rng, spacing = np.random.default_rng(0), spacing_of(shape)
    places = np.argwhere(mask := rng.random(shape) < 0.8)
    heights = 1 + rng.random(len(places), np.float32)
    apart = places[None] - places[:, None]
    touches = np.abs(apart).max(axis=-1) == 1
    lengths = np.maximum(np.linalg.norm(apart * spacing, axis=-1), 1e-9)
    slopes = np.where(touches, (heights - heights[:, None]) / lengths, 0)
    uphill = np.where(slopes.max(axis=1) > 0, slopes.argmax(axis=1), np.arange(len(places)))
    peak = uphill
    for _ in places:
        peak = uphill[peak]
    of_pixel, contacts = kernels.basins(mask, heights, spacing)
    assert_array_equal(of_pixel, np.unique(peak, return_inverse=True)[1])
    assert_array_equal(contacts, np.argwhere(np.triu(touches & (peak != peak[:, None]))))

"""The kernels behind the edge criterion and the rough background, against plain loops and SciPy."""

import itertools

import numpy as np
import pytest
from markovmesh import _native
from markovmesh._models.background import CoarseImage
from scipy import ndimage

CLUSTERS, WEIGHTS, RIDGE = 7, [1, 0.3], 0.05


def scene(shape, channels, seed):
    """Two windows whose values follow their clusters, some missing, and Potts costs."""
    rng = np.random.default_rng(seed)
    means = np.sort(rng.normal(size=(CLUSTERS, channels)) ** 3, axis=0)
    clusters = [rng.integers(-1, CLUSTERS, shape, np.int16) for _ in range(2)]
    values = [np.float32(means[own] + rng.normal(0, 0.2, (*shape, channels))) for own in clusters]
    potts = rng.random((CLUSTERS, CLUSTERS)) / 200
    return values, clusters, potts + potts.T


def plain_score(values, clusters, lags, potts, classes):
    """Least squares on every pair, one by one."""
    design, steps, count, most = [], [], max(classes) + 1, 0
    for scale in lags:
        rows, found, pairs = [], [], 0
        for sites, own, lag, root in zip(values, clusters, scale, np.sqrt(WEIGHTS), strict=True):
            for first, axis in itertools.product(np.ndindex(own.shape), range(3)):
                second = tuple(at + lag * (a == axis) for a, at in enumerate(first))
                if second[axis] < own.shape[axis] and min(own[first], own[second]) >= 0:
                    ends = np.eye(count)[[classes[own[first]], classes[own[second]]]]
                    rows.append(root * (ends[1] - ends[0]))
                    found.append(root * (sites[second] - sites[first]).astype(float))
                    pairs += root**2
        most = most or pairs
        size = np.sqrt(np.square(found).sum() / min(pairs, most / 2))
        design.append(rows / size)
        steps.append(found / size)
    design, steps = np.vstack(design), np.vstack(steps)
    left = steps - design @ np.linalg.lstsq(design, steps)[0]
    floor = RIDGE * np.square(steps).sum() * np.eye(steps.shape[1])
    before, after = (np.linalg.slogdet(part.T @ part + floor)[1] for part in (steps, left))
    return (before - after) / 2 - potts[np.less.outer(classes, classes)].sum()


@pytest.mark.parametrize("shape", [(1, 9, 12), (4, 5, 6), (1, 1, 40)])
@pytest.mark.parametrize(("channels", "wanted"), [(1, 2), (3, 3), (2, 9)])
def test_a_groupings_score_is_that_of_a_regression_on_all_pairs(shape, channels, wanted):
    values, clusters, potts = scene(shape, channels, 0)
    lags = [[1, 2], [2, 2], [5, 5]]
    classes, score = _native.IncrementSums(values, clusters, WEIGHTS, lags, potts, RIDGE).group(
        wanted
    )
    assert sorted(set(classes)) == list(range(min(wanted, CLUSTERS)))
    # The kernel's ridge on the means moves it by about this much.
    assert score == pytest.approx(plain_score(values, clusters, lags, potts, classes), abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_best_of_all_cuts_in_two(seed):
    values, clusters, potts = scene((1, 6, 8), 1, seed)
    cuts = ([0, *rest] for rest in itertools.product([0, 1], repeat=CLUSTERS - 1) if any(rest))
    best = max(plain_score(values, clusters, [[1, 1]], potts, classes) for classes in cuts)
    found = _native.IncrementSums(values, clusters, WEIGHTS, [[1, 1]], potts, RIDGE).group(2)[1]
    assert found == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("shape", [(1, 5, 7), (3, 4, 1)])
def test_interpolation_is_linear(shape):
    rng = np.random.default_rng(0)
    cells = np.float32(rng.normal(size=(*shape, 2)))
    places = [rng.uniform(-1, n + 1, n + 3) for n in shape]
    grid = np.meshgrid(*places, indexing="ij")
    expected = [
        ndimage.map_coordinates(cells[..., c], grid, order=1, mode="nearest") for c in (0, 1)
    ]
    assert np.allclose(_native.interpolate(cells, places), np.stack(expected, -1), atol=1e-5)


@pytest.mark.parametrize("is_bright", [False, True])
@pytest.mark.parametrize(("radius", "shape"), [(8, (1, 20, 31)), (8, (7, 9, 11)), (12, (1, 3, 40))])
def test_the_background_is_a_smoothed_opening(radius, shape, is_bright):
    cells = np.float32(np.random.default_rng(0).normal(size=shape))
    morphology = ndimage.grey_closing if is_bright else ndimage.grey_opening
    opened = morphology(cells, 2 * (radius // 4) + 1, mode="nearest")
    found = CoarseImage(cells[..., None], 4).background(radius, is_bright).cells[..., 0]
    assert np.allclose(found, ndimage.uniform_filter(opened, 3, mode="nearest"), atol=1e-5)

"""The kernels behind the edge criterion and the rough background, against plain loops and SciPy."""

import itertools

import numpy as np
import pytest
from markovmesh import _native
from markovmesh._models.background import CoarseImage
from scipy import ndimage

CLUSTERS, WEIGHTS, POTTS, RIDGE = 7, [1, 0.3], 0.1, 0.05


def scene(shape, channels, seed):
    """Two windows whose values lie around a few means, some missing."""
    rng = np.random.default_rng(seed)
    means = np.sort(rng.normal(size=(CLUSTERS, channels)) ** 3, axis=0)
    values = means[rng.integers(CLUSTERS, size=(2, *shape))]
    values[rng.random((2, *shape)) < 0.1] = np.nan
    return list(np.float32(values + rng.normal(0, 0.2, values.shape)))


def clustered(values, lags, levelled=None, units=None):
    """The kernel's clustering, in which a site's next neighbours wrap around."""
    windows = [
        (own, [np.roll(own, -1, axis) if own.shape[axis] > 1 else None for axis in range(3)])
        for own in values
    ]
    heights, levelled = (
        parts and [np.moveaxis(part, -1, 0) for part in parts] for parts in (values, levelled)
    )
    lags = list(zip(np.transpose(lags).tolist(), WEIGHTS, strict=True))
    units = units or [1] * values[0].shape[-1]
    views = [(windows, levelled)]
    return _native.cluster_views(views, heights, lags, units, CLUSTERS, (POTTS, RIDGE))[0]


def plain_neighbours(clusters):
    counts = np.zeros((3, CLUSTERS, CLUSTERS))
    for own, axis in itertools.product(clusters, range(3)):
        for pair in zip(own.flat, np.roll(own, -1, axis).flat, strict=True):
            counts[(axis, *pair)] += min(pair) >= 0 and own.shape[axis] > 1
    return counts


def plain_score(values, clusters, lags, classes):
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
    meetings = plain_neighbours(clusters).sum(axis=0)
    parted = meetings[np.not_equal.outer(classes, classes)].sum() / meetings.sum()
    return (before - after) / 2 - POTTS * parted


@pytest.mark.parametrize("shape", [(1, 9, 12), (4, 5, 6), (1, 1, 40)])
@pytest.mark.parametrize(("channels", "wanted"), [(1, 2), (3, 3), (2, 9)])
@pytest.mark.usefixtures("each_instruction_set")
def test_a_groupings_score_is_that_of_a_regression_on_all_pairs(shape, channels, wanted):
    values, others = scene(shape, channels, 0), list(np.nan_to_num(scene(shape, channels, 1)))
    lags = [[1, 2], [2, 2], [5, 5]]
    _, _, clusters, _, *dendrograms = clustered(values, lags, others)
    for heights, dendrogram in zip((values, others), dendrograms, strict=True):
        classes, score = dendrogram.group(wanted)
        assert sorted(set(classes)) == list(range(min(wanted, CLUSTERS)))
        # The kernel's ridge on the means moves it by about this much.
        assert score == pytest.approx(plain_score(heights, clusters, lags, classes), abs=1e-5)


@pytest.mark.parametrize("units", [[1], [2, 0.5, 1]])
@pytest.mark.usefixtures("each_instruction_set")
def test_clusters_are_the_nearest_centres_after_whitening(units):
    values = scene((3, 17, 23), len(units), 0)
    whitening, centres, clusters, neighbours, *_ = clustered(values, [[1, 1]], units=units)
    points, clusters = np.array(values), np.array(clusters)
    known = ~np.isnan(points[..., 0])
    covariance = np.atleast_2d(np.cov((points[known] * units).T, ddof=0))
    covariance += RIDGE * np.trace(covariance) * np.eye(len(units))
    metric = np.linalg.inv(covariance) * np.outer(units, units)
    assert np.allclose(whitening.T @ whitening, metric, rtol=1e-4)
    nearest = np.square((points @ whitening.T)[..., None, :] - centres).sum(axis=-1).argmin(axis=-1)
    assert np.array_equal(clusters, np.where(known, nearest, -1))
    assert np.array_equal(neighbours, plain_neighbours(clusters))


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_best_of_all_cuts_in_two(seed):
    values = scene((1, 6, 8), 1, seed)
    _, _, clusters, _, dendrogram, _ = clustered(values, [[1, 1]])
    cuts = ([0, *rest] for rest in itertools.product([0, 1], repeat=CLUSTERS - 1) if any(rest))
    best = max(plain_score(values, clusters, [[1, 1]], classes) for classes in cuts)
    assert dendrogram.group(2)[1] == pytest.approx(best, abs=1e-5)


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
    found = CoarseImage(cells[..., None], 4).backgrounds([(radius, is_bright)])[0].cells[..., 0]
    assert np.allclose(found, ndimage.uniform_filter(opened, 3, mode="nearest"), atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 30, 41), (12, 3, 5)])
def test_a_wide_background_steps_over_missing_cells(shape):
    """Saved models depend on these weights: passes of three taps, 1, 3 and 4 cells apart."""
    rng = np.random.default_rng(0)
    cells = np.float32(rng.normal(size=shape) + np.indices(shape).sum(axis=0))
    cells[rng.random(shape) < 0.3] = np.nan
    sums = ndimage.grey_opening(np.nan_to_num(cells, nan=np.inf), 33, mode="nearest")
    for axis, extent in enumerate(shape):
        for step, done in ((1, 0), (3, 1), (4, 4)):
            if done < extent - 1:
                taps = np.arange(-step, step + 1) % step == 0
                sums = ndimage.convolve1d(sums, taps / 3, axis, mode="nearest")
    (found,) = CoarseImage(cells[..., None], 4).backgrounds([(64, False)])
    assert np.allclose(found.cells[..., 0], sums, atol=1e-4)


@pytest.mark.parametrize("lag", [1, 4])
def test_lagged_products_are_those_of_all_pairs(lag):
    patches = scene((3, 5, 9), 2, 0)
    sums = np.zeros(2)
    for patch, axis in itertools.product(np.nan_to_num(patches), range(3)):
        lines = np.moveaxis(patch, axis, 0)
        first, second = lines[:-lag], lines[lag:]
        sums += (first * second).sum(), (first**2 + second**2).sum() / 2
    assert _native.lagged_products(patches, lag) == pytest.approx(sums, rel=1e-5)


@pytest.mark.parametrize(("shape", "passes"), [((1, 9, 14, 3), 1), ((4, 2, 11, 1), 3)])
def test_a_blur_with_nothing_missing_leaves_out_what_is_past_the_border(shape, passes):
    values = np.random.default_rng(0).random(shape, np.float32)
    sums, weights = values, np.ones(shape)
    for axis, _ in itertools.product(range(3), range(passes)):
        sums, weights = (
            ndimage.convolve1d(a, [1] * 3, axis, mode="constant") for a in (sums, weights)
        )
    assert np.allclose(_native.blur([values], passes)[0], sums / weights, atol=1e-6)

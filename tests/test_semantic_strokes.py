"""Learning from strokes: its parts against slow oracles, and scenes whose classes are known."""

import itertools

import markovmesh as mm
import numpy as np
import pytest
from markovmesh import _native
from markovmesh._semantic import pseudo_labels
from markovmesh._tiling import grid
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.sparse.csgraph import dijkstra


def discs(shape, centres, radius):
    axes = np.indices(shape).T
    return np.any([radius > np.linalg.norm(axes - at, axis=-1).T for at in centres], axis=0) * 1


def noisy(truth, deviation, blur=0.0):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(truth.shape), blur)
    return truth + deviation * noise / noise.std()


def painted(truth, *boxes):
    strokes = np.full_like(truth, 255)
    for box in boxes:
        strokes[box] = truth[box]
    return strokes


def iou(found, truth):
    return (found & truth).sum() / (found | truth).sum()


@pytest.mark.parametrize("is_volume", [False, True])
@pytest.mark.usefixtures("each_instruction_set")
def test_derivatives_of_a_quadratic(is_volume):
    rng, n = np.random.default_rng(0), 2 + is_volume
    hessian, slope = rng.normal(size=(n, n)), rng.normal(size=n)
    hessian += hessian.T
    x = np.moveaxis(np.indices((3,) * n), 0, -1) - 1
    values = x @ slope + np.einsum("...i,ij,...j", x, hessian, x) / 2
    invariants, _, _ = _native.derivatives(
        values.reshape(-1, 3, 3, 1).astype(np.float32), is_volume
    )
    roots = np.linalg.eigvalsh(hessian)
    deviation = np.sqrt(2) * np.linalg.norm(roots - roots.mean())
    expected = [2 * np.linalg.norm(slope), roots.sum() + deviation, roots.sum() - deviation]
    expected += [np.cbrt(np.prod(roots - roots.mean()))] * is_volume
    assert_allclose(invariants[int(is_volume), 1, 1], expected, rtol=1e-4)


@pytest.mark.parametrize("shape", [(1, 9, 21, 1), (1, 1, 3, 2), (4, 5, 11, 4)])
@pytest.mark.usefixtures("each_instruction_set")
def test_energies_and_directions_step_over_gaps(shape):
    rng, axes = np.random.default_rng(0), range(shape[0] == 1, 3)
    image = rng.normal(size=shape).astype(np.float32)
    image[rng.random(shape[:3]) < 0.15] = np.nan

    def neighbour(axis, step):
        at = (np.arange(shape[axis]) + step).clip(0, shape[axis] - 1)
        return np.where(np.isnan(image + image.take(at, axis)), image, image.take(at, axis))

    slopes = np.array([neighbour(axis, 1) - neighbour(axis, -1) for axis in axes])
    first, gradient = slopes[..., 0], np.linalg.norm(slopes[..., 0], axis=0)
    invariants, energies, tensor = _native.derivatives(image, shape[0] > 1)
    expected = [gradient, invariants[..., 1].clip(0), -invariants[..., 2].clip(max=0)]
    expected += [np.sqrt(np.square(slopes[..., 1:3]).sum(axis=(0, -1)))] * (shape[-1] > 1)
    assert_allclose(energies, np.stack(expected, -1), atol=1e-5)
    assert_array_equal(np.isnan(invariants).T, [np.isnan(gradient).T] * invariants.shape[-1])
    terms = [slope**2 - first[-1] ** 2 for slope in first[:-1]]
    terms += [2 * a * b for a, b in itertools.combinations(first, 2)]
    assert_allclose(tensor, np.stack(terms / (gradient + 1e-6), -1), atol=1e-5)


@pytest.mark.usefixtures("each_instruction_set")
def test_the_laplace_kernel():
    rng = np.random.default_rng(0)
    points, known, weights = (rng.random(n, np.float32) for n in [(2, 3, 21, 5), (13, 5), (13, 3)])
    kernel = np.exp(-np.linalg.norm(points[..., None, :] - known, axis=-1))
    assert_allclose(_native.laplace_kernel(points, known), kernel, atol=1e-5)
    assert_allclose(_native.laplace_kernel(points, known, weights), kernel @ weights, atol=1e-4)


def test_geodesic_distances_are_the_shortest_paths(monkeypatch):
    monkeypatch.setattr(pseudo_labels, "_SWEEPS", 10)
    rng, shape = np.random.default_rng(0), (3, 5, 6)
    costs = list(rng.uniform(0.5, 2, (3, *shape, 2)).astype(np.float32))
    seeds = np.zeros((*shape, 2), bool)
    seeds[0, 1, 1, 0] = seeds[2, 4, 3, 0] = True
    numbers = np.arange(np.prod(shape)).reshape(shape)
    graph = np.zeros((numbers.size,) * 2)
    for site, step in itertools.product(np.ndindex(shape), np.eye(3, dtype=int)):
        if min(before := tuple(site - step)) >= 0:
            graph[numbers[before], numbers[site]] = costs[step.argmax()][site][0]
    expected = dijkstra(graph, False, numbers[seeds[..., 0]], min_only=True).reshape(shape)
    found = pseudo_labels._geodesic(seeds, costs)
    assert_allclose(found[..., 0], expected, atol=1e-4)
    assert_allclose(found[..., 1], expected.max(), atol=1e-4)


def test_a_rare_class_keeps_its_size_and_its_probabilities_mean_what_they_say():
    truth = discs((160, 160), [(40, 40), (110, 50), (70, 120), (130, 130)], 9)
    image = noisy(truth, 0.45, blur=1.5)
    on_discs = np.s_[39:42, 33:48], np.s_[109:112, 43:58], np.s_[63:78, 119:122]
    strokes = painted(truth, *on_discs, np.s_[9:12, 60:90], np.s_[80:110, 85:88])
    probabilities = mm.SemanticSegmenter().fit(image, strokes).predict_proba(image)
    found, confidence = probabilities.argmax(axis=-1), probabilities.max(axis=-1)
    assert 0.75 < found.sum() / truth.sum() < 1.25
    assert iou(found, truth) > 0.5
    assert abs(confidence.mean() - np.mean(found == truth)) < 0.02
    doubtful = confidence < np.quantile(confidence, 0.1)
    assert (found != truth)[doubtful].sum() > 0.7 * (found != truth).sum()


def test_cells_that_were_not_painted_are_found():
    truth = discs((160, 160), itertools.product(range(20, 160, 40), repeat=2), 10)
    image = noisy(truth, 0.2)
    strokes = painted(truth, np.s_[19:22, 12:28], np.s_[39:42, 10:50])
    assert iou(mm.SemanticSegmenter().fit(image, strokes).predict(image), truth) > 0.9


def test_blocks_are_as_large_as_the_thinnest_class_allows():
    lines, disc = (
        (np.indices((192, 192)).sum(axis=0) % 17 < 2) * 1,
        discs((192, 192), [(96, 96)], 60),
    )
    for truth, side in (lines, 1), (disc, 4):
        image = noisy(truth, 0.2)
        model = mm.SemanticSegmenter().fit(image, painted(truth, np.s_[60:63], np.s_[:, 100:103]))
        assert model.block_size_ == side
        assert iou(model.predict(image), truth) > 0.95


def test_strokes_in_one_slice_label_a_volume():
    truth = discs((40, 48, 48), [(20, 14, 14), (20, 32, 34), (8, 34, 12), (32, 12, 36)], 7)
    volume = noisy(truth, 0.5)
    strokes = painted(truth, np.s_[20, 13:16], np.s_[20, 31:34])
    model = mm.SemanticSegmenter(channel_axis=None).fit(volume, strokes)
    assert iou(model.predict(volume), truth) > 0.7


def test_each_image_may_have_strokes_of_one_class():
    truth = discs((96, 96), [(30, 30), (70, 60)], 18)
    images = [noisy(truth, 0.2), noisy(truth.T, 0.2)]
    masks = [painted(truth, np.s_[29:32, 16:44]), painted(truth.T, np.s_[3:6, 40:90])]
    assert mm.SemanticSegmenter().fit(images, masks).score(images, [truth, truth.T]) > 0.95


def test_gaps_and_wild_pixels_do_no_harm():
    truth = discs((96, 96), [(30, 30), (70, 60)], 18)
    image, valid = noisy(truth, 0.2), np.random.default_rng(1).random(truth.shape) > 0.2
    image[5, 80], image[90, 10], valid[40:60, :30] = 3e38, -3e38, False
    strokes = painted(truth, np.s_[29:32], np.s_[:, 59:62])
    model = mm.SemanticSegmenter().fit(image, strokes, mask=valid)
    assert model.score(image, truth, mask=valid) > 0.97
    hidden = np.where(valid, image, np.nan)
    again = mm.SemanticSegmenter().fit(hidden, strokes)
    assert_array_equal(again.predict_proba(hidden), model.predict_proba(image, mask=valid))


@pytest.mark.parametrize(("shape", "side"), [((300, 420), 1), ((420, 800), 3), ((24, 70, 100), 1)])
def test_chunks_leave_no_seams(shape, side, tmp_path, monkeypatch):
    truth = (noisy(np.zeros(shape), 1, blur=5) > 0) * 1
    image = noisy(truth, 0.5).astype(np.float32)
    model = mm.SemanticSegmenter(block_size=side, channel_axis=None)
    corner = np.s_[..., :64, :64]
    model.fit(image[corner], painted(truth[corner], np.s_[..., ::16, :]))
    alone, together = (model.predict_proba(image, spatial=s) for s in (False, True))
    model.save(tmp_path / "model.npz")
    monkeypatch.setattr(grid, "MAX_CHUNK_VALUES", 1 << 12)
    loaded = mm.load(tmp_path / "model.npz")
    assert_allclose(loaded.predict_proba(image, spatial=False), alone, atol=1e-3)
    assert np.mean(loaded.predict(image) != together.argmax(axis=-1)) < 1e-4


@pytest.mark.parametrize("zoom", [1, 2, 4])
def test_broad_boxes_that_do_not_touch_leave_the_boundary_to_the_image(zoom):
    rows, cols = np.indices((40 * zoom, 48 * zoom)) / zoom
    truth = np.hypot(rows - 20, cols - 12) < 9
    image = 100 + 200 * truth + np.random.default_rng(0).normal(0, 6, truth.shape)
    mask = np.full(truth.shape, 255)
    mask[(abs(rows - 20) < 4) & (abs(cols - 12) < 4)] = 1
    mask[(abs(rows - 20) < 15) & (abs(cols - 38) < 8)] = 0
    assert np.mean(mm.SemanticSegmenter().fit(image, mask).predict(image) != truth) < 0.01

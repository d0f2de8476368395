"""The kernels and the algebra under search and classification, against obvious versions."""

import numpy as np
import pytest
from markovmesh import _native
from markovmesh._input.source import ImageInput
from markovmesh._retrieval import kernel_ridge, left_right, reranking
from markovmesh._retrieval.appearance import AppearanceFeatures
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize("width", [1, 15, 16, 17, 1744])
@pytest.mark.usefixtures("each_instruction_set")
def test_cosine_distances(width):
    codes = np.random.default_rng(width).integers(-128, 128, (70, width), np.int8) | 1
    units = codes / np.linalg.norm(codes.astype(float), axis=1, keepdims=True)
    for queries in (1, 3, 4, 9):
        found = _native.cosine_distances(codes, codes[:queries])
        assert_allclose(found, 1 - units @ units[:queries].T, atol=2e-7)
        assert not np.diagonal(found).any()


def tent(old, new):
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    return np.maximum(1 - np.abs(np.arange(old) - centres) / max(old / new, 1), 0)


def slow_appearance(image, valid, size):
    down, across = tent(image.shape[0], size[0]), tent(image.shape[1], size[1])
    weighted = np.dstack([image / 255, np.ones(valid.shape)]) * valid[..., None]
    sums = np.einsum("ar,rcx,bc->abx", down, weighted, across, optimize=True)
    rgb = sums[..., :3] / np.where(sums[..., 3:] > 1e-9, sums[..., 3:], np.nan)
    opponents = rgb @ np.array([[0.299, 0.587, 0.114], [0.45, -0.55, 0.1], [0.22, 0.28, -0.5]]).T
    (measured,) = _native.texture([opponents[None].astype(np.float32)], (1, 4, 4), 4, 0.004)
    traits = []
    for first in range(3, 51, 12):
        s0, s1, s2, s3, c0, c1, c2, c3, bright, dark = measured[0, ..., first : first + 10].T
        slope, bend = (s0 + s1 + s2 + s3) / 4, (c0 + c1 + c2 + c3) / 4
        traits.append([
            slope, (s0 - s2) / 2, (s1 - s3) / 2, 3 * (bend - slope), 1.5 * (bright - dark),
            s0 + s2 - s1 - s3, 2 * (c0 - c2), 2 * (c1 - c3), 2 * (c0 + c2 - c1 - c3),
            2 * (bright + dark - 2 * bend),
        ])  # fmt: skip
    a, b, c, d = traits
    chroma = measured[0, ..., 25:27].mean(axis=-1).T
    texture = np.array([chroma, *a[:5], *b[:5], *c[:5], *a[5:], *b[5:], *c[5:], *d]).T
    (smooth,) = _native.blur([np.ascontiguousarray(texture[None])], 1)
    return np.concatenate([measured[..., :3] * (6, 12, 12), smooth], axis=-1)


@pytest.mark.parametrize("size", [(41, 58), (17, 22), (70, 91), (1, 9), (5, 1)])
@pytest.mark.usefixtures("each_instruction_set")
def test_appearance(size):
    image = np.random.default_rng(0).integers(0, 256, (41, 58, 3), np.uint8)
    valid = np.ones((41, 58), bool)
    valid[8:30, 10:33] = False
    short, long = (
        _native.appearance((image[None], valid[None]), (0, 255), size, is_long)
        for is_long in (False, True)
    )
    # Logarithms magnify single-precision errors in the smallest differences.
    assert_allclose(long, slow_appearance(image, valid, size), atol=2e-3)
    assert_array_equal(short, long[..., :19])


def test_smallest_keeps_equals_in_order():
    distances = np.random.default_rng(0).integers(0, 5, (3, 40)).astype(np.float32) / 7
    for k in (1, 13, 40):
        expected = np.argsort(distances, kind="stable")[:, :k]
        assert_array_equal(reranking.smallest(distances, k), expected)


def test_reranking_follows_a_chain_of_neighbours():
    angles = np.concatenate([np.linspace(0.02, 0.6, 20), np.linspace(-0.4, -0.45, 20)])
    codes = np.rint(127 * np.column_stack([np.cos(angles), np.sin(angles)])).astype(np.int8)
    discounts = reranking.discounts(np.array([127, 0], np.int8), codes)
    assert discounts[:20].max() < discounts[20:].min() <= 1


def clusters(count):
    labels = np.arange(count) % 3
    return (np.eye(3)[labels] + np.random.default_rng(0).normal(0, 0.4, (count, 3))) / 1.5, labels


def test_leave_one_out_equals_refitting():
    vectors, labels = clusters(24)
    trial = kernel_ridge.leave_one_out(kernel_ridge.squared_distances(vectors, vectors), labels, 3)
    losses = []
    for out in range(24):
        rest = np.arange(24) != out
        ridge = kernel_ridge.KernelRidge.fit(vectors[rest], labels[rest], 3, trial)
        wanted = np.eye(3)[labels[out]] * 25 / 26 + 1 / 26 / 3
        losses.append(-wanted @ np.log(ridge.probabilities(vectors[None, out : out + 1])[0]))
    assert np.mean(losses) == pytest.approx(trial.loss)


def test_landmarks_stand_for_all_rows(monkeypatch):
    vectors, labels = clusters(300)
    trial = kernel_ridge.LooResult(0, 0.1, 4)
    exact = kernel_ridge.KernelRidge.fit(vectors, labels, 3, trial)
    monkeypatch.setattr(kernel_ridge, "_LANDMARKS", 100)
    monkeypatch.setattr(kernel_ridge, "_CHUNK", 70)
    thinned = kernel_ridge.KernelRidge.fit(vectors, labels, 3, trial)
    assert len(thinned.landmarks) == 100
    found, expected = (ridge.probabilities(vectors[:, None]) for ridge in (thinned, exact))
    assert_allclose(found, expected, atol=0.01)


def test_left_right_parts_keep_their_order_and_follow_the_object():
    def bar(start):
        image = np.full((96, 96), 40, np.uint8)
        image[:, start : start + 16] = 220
        return AppearanceFeatures("appearance").read(ImageInput(image))

    mesh = left_right.fit(
        [bar(start) for start in (31, 32, 33)], AppearanceFeatures("appearance").floor
    )
    for start in (24, 32, 40):
        ((labels,),) = mesh.label([left_right._with_position(bar(start))])
        rows, cols = np.divmod(labels, left_right.SIDE)
        assert np.isin(np.diff(rows, axis=0), (0, 1)).all()
        assert np.isin(np.diff(cols, axis=1), (0, 1)).all()
        assert (cols[:, start // 4 + 1 : start // 4 + 3] == 2).all()

"""Scattered masks, images with few levels, great smoothness, and lists."""

import markovmesh as mm
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage import data

RANDOM = np.random.default_rng(0)
TRUTH = (gaussian_filter(RANDOM.normal(size=(96, 96)), 6) > 0.01).astype(int)
NOISY = TRUTH + 0.4 * RANDOM.normal(size=TRUTH.shape)
CHANCES = 1 / (1 + np.exp(np.multiply.outer(NOISY - 0.5, [1, -1]) / 0.16))
CHECKERBOARD = np.indices(TRUTH.shape).sum(axis=0) % 2 == 0
SPARSE = RANDOM.random(TRUTH.shape) < 0.05


@pytest.mark.parametrize(
    ("mask", "states", "least"),
    [(CHECKERBOARD, 2, 0.97), (CHECKERBOARD, "auto", 0.97), (SPARSE, 2, 0.9)],
)
def test_regions_are_learned_across_the_gaps_of_a_mask(mask, states, least):
    labels = mm.segment(NOISY, states, mask=mask)
    assert np.array_equal(labels >= 0, mask)
    assert (labels == TRUTH)[mask].mean() > least


def test_smooth_fills_a_checkerboard():
    assert (mm.smooth(CHANCES, mask=CHECKERBOARD).argmax(axis=-1) == TRUTH).mean() > 0.97


@pytest.mark.parametrize("states", [2, "auto"])
@pytest.mark.parametrize("kind", ["flips", "counts"])
def test_few_noisy_levels_are_cleaned(kind, states, tmp_path):
    random = np.random.default_rng(1)
    flipped = (TRUTH > 0) ^ (random.random(TRUTH.shape) < 0.1)
    image = flipped if kind == "flips" else random.poisson(0.2 + 1.5 * TRUTH)
    model = mm.TreeHMM(states).fit(image)
    assert (model.predict(image) == TRUTH).mean() > 0.96
    assert np.allclose(
        model.means_.ravel(), [0.1, 0.9] if kind == "flips" else [0.2, 1.7], atol=0.1
    )
    model.save(tmp_path / "model.npz")
    assert np.array_equal(mm.load(tmp_path / "model.npz").predict(image), model.predict(image))


def test_a_clean_drawing_keeps_its_lines():
    rows, cols = np.indices((64, 64))
    drawing = (cols % 8 == 0) | (rows == cols)
    assert np.array_equal(mm.segment(drawing, 2), drawing)


@pytest.mark.parametrize("states", [4, "auto"])
def test_labels_stay_as_they_are(states):
    labels = np.digitize(data.coins()[:120, :160], [60, 120, 180])
    assert np.array_equal(mm.segment(labels, states), labels)


def test_restored_booleans_stay_in_range():
    image = np.random.default_rng(2).normal(size=(48, 48, 4)) + 0.3 * TRUTH[:48, :48, None] > 0
    restored = mm.TreeHMM(2).fit(image).restore(image)
    assert np.allclose(restored.mean(axis=(0, 1)), image.mean(axis=(0, 1)), atol=0.03)


@pytest.mark.parametrize("smoothness", [10, 30, 100])
def test_great_smoothness_never_swaps_the_labels(smoothness):
    least = 0.85 if smoothness == 10 else 0.6
    assert max(TRUTH.mean(), 1 - TRUTH.mean()) < 0.55, "one label everywhere must not pass"
    assert (mm.segment(NOISY, 2, smoothness=smoothness) == TRUTH).mean() > least
    assert (mm.smooth(CHANCES, smoothness=smoothness).argmax(axis=-1) == TRUTH).mean() > least


@pytest.mark.parametrize("features", ["lab", "dct", "texture"])
def test_colours_need_every_channel(features):
    with pytest.raises(ValueError, match="drop the empty channel"):
        mm.segment(np.dstack([NOISY, np.nan * NOISY, NOISY]), 2, features=features)


def test_lists_give_lists():
    images = [NOISY[:40], NOISY[40:, :50]]
    model = mm.MeshHMM(2).fit(images)
    labels = [decoding.labels for decoding in model.decode(images)]
    assert np.array_equal(labels[1], model.decode(images[1]).labels)
    assert np.array_equal(model.render(labels)[1], model.render(labels[1]))
    smoothed = mm.smooth([CHANCES[:40], CHANCES[40:, :50]], image=images)
    assert np.array_equal(smoothed[1], mm.smooth(CHANCES[40:, :50], image=images[1]))
    matches = mm.ImageIndex().fit(images).query(images, k=1)
    assert [match.indices[0] for match in matches] == [0, 1]


def test_a_folder_is_not_an_image(tmp_path):
    with pytest.raises(IsADirectoryError, match="list of its image files"):
        mm.segment(tmp_path)

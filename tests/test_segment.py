"""`segment` with its defaults, on the conditions that real images bring."""

import markovmesh as mm
import numpy as np
import pytest
from scipy import ndimage
from skimage import data, filters, measure
from synthetic import blobs, discs, noisy, overlap, smooth_noise, wrong

TRUTH = blobs((128, 140), 3)
ROWS, COLS = np.indices(TRUTH.shape) / np.reshape(TRUTH.shape, (2, 1, 1))


@pytest.mark.parametrize("classes", [2, 3, 6])
def test_auto_finds_the_number_of_classes(classes):
    truth = blobs((128, 128), classes)
    assert wrong(mm.segment(noisy(truth, 0.4)), truth) < 0.02


@pytest.mark.parametrize(
    "kind", ["normal", "uniform", "binary", "skewed", "correlated", "constant"]
)
def test_auto_finds_one_state_in_noise(kind):
    rng, shape = np.random.default_rng(0), (100, 100)
    images = {
        "normal": rng.normal(size=shape),
        "uniform": rng.integers(0, 256, (*shape, 3)),
        "binary": rng.random(shape) < 0.5,
        "skewed": rng.exponential(size=shape),
        "correlated": smooth_noise(shape, 0.8, rng),
        "constant": np.ones(shape),
    }
    assert not mm.segment(images[kind]).any()


def test_a_list_shares_its_labels():
    truths = [TRUTH, np.maximum(TRUTH[:50, :70], 1), np.full((20, 30), 2)]
    results = mm.segment([noisy(truth, 0.3) for truth in truths], 3)
    assert max(map(wrong, results, truths)) < 0.01


def test_the_shading_field_is_found_and_can_be_turned_off(tmp_path):
    gain = 0.6 + 0.6 * COLS - 0.5 * (ROWS - 0.5) ** 2
    image = noisy((2 + TRUTH) * gain, 0.15)
    model = mm.TreeHMM(3).fit(image)
    assert wrong(model.predict(image), TRUTH) < 0.01
    assert np.corrcoef(model.shading_.ravel(), gain.ravel())[0, 1] > 0.99
    assert np.abs(model.restore(image) - (2 + TRUTH) * gain).mean() < 0.04
    assert wrong(mm.segment(image, 3, shading=False), TRUTH) > 0.1
    model.save(tmp_path / "model.npz")
    other = noisy((2 + TRUTH) * gain[::-1, ::-1], 0.15)
    assert wrong(mm.load(tmp_path / "model.npz").predict(other), TRUTH) < 0.01


def test_each_image_of_a_list_has_its_own_light():
    images = [noisy((2 + TRUTH) * (0.7 + 0.6 * slope), 0.15) for slope in (COLS, 1 - ROWS)]
    assert all(wrong(labels, TRUTH) < 0.01 for labels in mm.segment(images, 3))


@pytest.mark.parametrize("noise", [0.1, 1.0])
@pytest.mark.parametrize(
    "truth", [COLS > 0.5, np.hypot(ROWS - 0.5, COLS - 0.5) < 0.35, 3 * ROWS // 1]
)
def test_shading_does_not_swallow_regions(truth, noise):
    model = mm.TreeHMM(int(truth.max()) + 1)
    assert wrong(model.fit_predict(noisy(truth, noise)), truth) < 0.02
    assert model.shading_ is None


def test_coins_and_page():
    objects = ndimage.label(ndimage.binary_fill_holes(mm.segment(data.coins(), 2)))[0]
    assert (np.bincount(objects.ravel())[1:] > 100).sum() == 24
    page = data.page()
    assert wrong(mm.segment(page, 2), page > filters.threshold_sauvola(page, 25)) < 0.05


def test_correlated_noise_lowers_the_emission_weight():
    assert mm.TreeHMM(3).fit(noisy(TRUTH, 0.5)).emission_weight_ == 1
    image = TRUTH + 0.5 * smooth_noise(TRUTH.shape, 1, np.random.default_rng(0))
    model = mm.TreeHMM(3).fit(image)
    assert model.emission_weight_ < 0.5
    assert wrong(model.predict(image), TRUTH) < 0.07


def test_smoothness_orders_the_boundary_length():
    image = data.camera()[::3, ::3]
    results = (mm.segment(image, 4, smoothness=value) for value in (0.25, 1, 4))
    fine, usual, coarse = (np.count_nonzero(np.diff(labels)) for labels in results)
    assert fine > usual > coarse


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_gets_its_state(seed):
    truth = discs((300, 300), 6, seed=seed)
    assert overlap(mm.segment(noisy(truth, 0.3), 2, random_state=seed) == 1, truth == 1) > 0.9


def test_a_tiny_object_in_a_large_image_is_not_missed():
    truth = np.tile(TRUTH % 2, (6, 6))
    truth[400:410, 500:510] = 2
    labels = mm.segment(noisy(np.take([0, 1, 3], truth), 0.3), 3)
    assert overlap(labels == 2, truth == 2) > 0.9


def test_speckle_is_as_easy_as_its_logarithm():
    image = (1 + TRUTH) * np.random.default_rng(0).gamma(4, 1 / 4, TRUTH.shape)
    model = mm.TreeHMM(3).fit(image)
    assert wrong(model.predict(image), TRUTH) < 1.25 * wrong(mm.segment(np.log(image), 3), TRUTH)
    assert np.allclose(model.means_[:, 0], [1, 2, 3], rtol=0.06)


def test_classes_that_differ_only_in_variance():
    truth = blobs((128, 128), 2, width=10)
    error = wrong(mm.segment(noisy(0 * truth, 1) * (1 + 2 * truth), 2), truth)
    assert min(error, 1 - error) < 0.04


def test_hot_pixels_take_the_label_around_them():
    image = noisy(TRUTH, 0.3)
    hot = np.random.default_rng(2).random(TRUTH.shape) < 0.003
    labels = mm.segment(np.where(hot, 7, image), 3)
    assert wrong(labels, TRUTH) < 0.01
    assert wrong(labels[hot], TRUTH[hot]) < 0.2


def test_noise_that_channels_share_is_seen_through():
    common = noisy(0.0 * TRUTH, 5, seed=3)
    image = noisy(np.dstack([common + TRUTH, common, common]), 0.2)
    assert wrong(mm.segment(image, 3), TRUTH) < 0.01


@pytest.mark.parametrize("bands", [6, 60])
def test_bands_in_any_units_and_with_gaps(bands):
    rng = np.random.default_rng(0)
    cube = noisy(TRUTH[..., None] * rng.uniform(0.5, 1, bands) * 2 / bands**0.5, 0.5)
    cube[:40, :, : bands // 3] = cube[60:, :50, -1] = np.nan
    labels = mm.segment(cube, 3, channel_axis=-1)
    assert wrong(labels, TRUTH) < 0.01
    assert wrong(labels[:40], TRUTH[:40]) < 0.015
    rescaled = cube * 10.0 ** rng.integers(-3, 4, bands) + 50
    assert wrong(mm.segment(rescaled, 3, channel_axis=-1), labels) < 0.001


@pytest.mark.parametrize("training", ["em", "viterbi"])
def test_smoothness_acts_on_texture_too(training):
    models = (
        mm.TreeHMM(5, features="texture", training=training, smoothness=value)
        for value in (0.25, 1, 4)
    )
    fine, usual, coarse = (np.count_nonzero(np.diff(m.fit_predict(data.coffee()))) for m in models)
    assert fine > usual > coarse


def test_a_lake_gets_the_state_that_would_halve_a_mottled_forest():
    rng, shape = np.random.default_rng(0), (160, 160)
    truth = 1 + (blobs(shape, 2, width=20) == 1)
    truth[discs(shape, 2, radius=6, seed=3) == 1] = 0
    image = (
        np.take([-5.0, 0, 8], truth) + 0.8 * smooth_noise(shape, 4, rng) + rng.normal(0, 0.6, shape)
    )
    for seed in range(4):
        assert overlap(mm.segment(image, 3, random_state=seed) == 0, truth == 0) > 0.8


def test_under_correlated_noise_boundaries_follow_the_large_steps(tmp_path):
    truth = blobs((192, 192), 3, width=8)
    image = truth + 0.4 * smooth_noise(truth.shape, 1, np.random.default_rng(1))
    model = mm.TreeHMM(3).fit(image)
    labels = model.predict(image)
    # A graph cut at its best strength gets 1.8% wrong.
    assert wrong(labels, truth) < 0.01
    model.save(tmp_path / "model.npz")
    assert (mm.load(tmp_path / "model.npz").predict(image) == labels).all()


def test_blurred_edges_get_no_rim_of_a_middle_state():
    truth = blobs((192, 192), 4, width=7)
    assert (
        wrong(mm.segment(noisy(ndimage.gaussian_filter(1.0 * truth, 0.7), 0.3), 4), truth) < 0.025
    )


def test_a_gradient_in_a_photograph_is_not_dithered():
    labels = mm.segment(data.immunohistochemistry()[:300, :300], 3)
    sizes = np.bincount(measure.label(labels + 1, connectivity=1).ravel())[1:]
    assert np.count_nonzero(sizes <= 3) < 20


@pytest.mark.parametrize("name", ["text", "microaneurysms"])
def test_the_darkest_parts_of_dark_objects_are_not_taken_for_outliers(name):
    image = getattr(data, name)()
    assert (mm.segment(image, 2)[image <= np.quantile(image, 0.002)] == 0).all()


def test_hot_and_dead_pixels_take_their_neighbours_label():
    faults = np.random.default_rng(0).choice([0, -30, 1000], TRUTH.shape, p=[0.998, 0.001, 0.001])
    labels = mm.segment(noisy(TRUTH, 0.2) + faults, 3)
    assert wrong(labels[faults != 0], TRUTH[faults != 0]) < 0.15


def test_more_smoothness_always_gives_fewer_regions():
    image = data.camera()[::2, ::2]
    counts = [measure.label(mm.segment(image, 4, smoothness=s) + 1).max() for s in (0.3, 1, 4, 50)]
    assert counts == sorted(counts, reverse=True)


@pytest.mark.parametrize("make", [mm.TreeHMM, mm.MeshHMM])
def test_values_too_small_to_scale_are_refused(make):
    with pytest.raises(ValueError, match="too small"):
        make(3).fit(noisy(TRUTH, 0.3) * 1e-300)
    assert wrong(make(3).fit_predict(noisy(TRUTH, 0.2) * 1e-250), TRUTH) < 0.01

"""`smooth` on the outputs of classifiers of several kinds."""

import markovmesh as mm
import numpy as np
import pytest
from markovmesh import _native
from markovmesh._smooth.colours import ColourEvidence
from markovmesh._tiling import grid
from scipy.ndimage import convolve1d, gaussian_filter
from scipy.special import expit, softmax
from skimage import data
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier
from synthetic import blobs, discs, noisy, overlap, smooth_noise, wrong

TRUTH = blobs((100, 120), 3)


def classify(truth, noise, priors=None, sharpness=1):
    classes = np.arange(truth.max() + 1)
    logs = -((noisy(truth, noise)[..., None] - classes) ** 2) / (2 * noise**2)
    return softmax(sharpness * logs + (0 if priors is None else np.log(priors)), axis=-1)


CHANCES = classify(TRUTH, 0.6)


@pytest.mark.parametrize("sharpness", [0.3, 1, 4])
def test_speckle_goes_whatever_the_confidence(sharpness):
    result = mm.smooth(classify(TRUTH, 0.6, sharpness=sharpness))
    assert np.allclose(result.sum(axis=-1), 1, atol=1e-5)
    assert wrong(result.argmax(axis=-1), TRUTH) < 0.025


@pytest.mark.parametrize("given", [False, True])
def test_a_rare_class_survives(given):
    truth, priors = discs((200, 200), 10), [0.98, 0.02]
    result = mm.smooth(classify(truth, 0.5, priors), priors=priors if given else None)
    assert overlap(result[..., 1] > 0.5, truth == 1) > 0.85


def patchy(truth, strength, lean=0.0, width=4):
    """Two classes' probabilities, with soft outlines and errors that come in patches."""
    errors = smooth_noise(truth.shape, width, np.random.default_rng(3))
    chance = expit(gaussian_filter(8.0 * truth - 4, 0.6) + strength * errors + lean)
    return np.stack([1 - chance, chance], axis=-1)


def found(chances, truth):
    return overlap(chances[..., 1] > 0.5, truth == 1)


def options_for(truth, names):
    options = {"image": noisy(truth, 0.15, seed=7), "priors": [0.5, 0.5]}
    return {name: options[name] for name in names}


OPTIONS = [(), ("image",), ("priors",), ("image", "priors")]


@pytest.mark.parametrize("names", OPTIONS)
def test_faint_patches_of_a_rare_class_are_not_believed(names):
    truth = discs((200, 200), 16)
    chances = patchy(truth, 1.5, lean=1)
    result = mm.smooth(chances, **options_for(truth, names))
    assert found(result, truth) > found(chances, truth) + 0.05


def test_training_shares_help_after_balanced_training():
    truth = discs((200, 200), 16)
    chances = patchy(truth, 1.5, lean=1.5)
    given = mm.smooth(chances, priors=[0.5, 0.5])
    assert found(given, truth) > found(mm.smooth(chances), truth) + 0.1


@pytest.mark.parametrize("names", OPTIONS)
def test_thin_lines_are_kept(names):
    truth = (np.abs(smooth_noise((160, 160), 8, np.random.default_rng(1))) < 0.08).astype(int)
    chances = patchy(truth, 0.7, lean=1.5)
    result = mm.smooth(chances, **options_for(truth, names))
    assert found(result, truth) > found(chances, truth) - 0.02 > 0.7


def test_an_unrelated_image_does_not_wear_thin_lines_away():
    truth = (np.abs(smooth_noise((160, 160), 8, np.random.default_rng(1))) < 0.08).astype(int)
    chances = patchy(truth, 0.7, lean=1.5)
    result = mm.smooth(chances, image=noisy(0 * truth, 1, seed=7))
    assert found(result, truth) > found(chances, truth) - 0.02


@pytest.mark.parametrize("names", OPTIONS)
def test_a_class_that_never_wins_does_not_appear(names):
    empty = np.zeros((120, 120), int)
    chances = patchy(empty, 0.6, lean=1.5)
    assert 0.3 < chances[..., 1].max() < 0.5
    assert mm.smooth(chances, **options_for(empty, names))[..., 1].max() < 0.5


@pytest.mark.parametrize("names", OPTIONS)
def test_a_lone_small_object_in_a_large_image_is_kept(names):
    truth = np.zeros((400, 400), int)
    truth[200:207, 100:107] = 1
    assert found(mm.smooth(patchy(truth, 0.3), **options_for(truth, names)), truth) > 0.45


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_a_mask_full_of_holes_does_not_erase_objects(share):
    truth = discs((200, 200), 30)
    valid = np.random.default_rng(0).random(truth.shape) < share
    chances = patchy(truth, 1)
    result = mm.smooth(chances, image=noisy(truth, 0.15), mask=valid)
    assert found(result[valid], truth[valid]) > found(chances[valid], truth[valid]) - 0.1


def test_a_patch_of_doubt_stays_doubtful():
    chances = patchy(np.zeros((120, 120), int), 1.2)
    doubtful = np.abs(chances[..., 1] - 0.4) < 0.1
    assert mm.smooth(chances)[doubtful, 1].min() > 0.1


def test_a_patch_gives_way_to_what_is_said_elsewhere_about_its_colour():
    truth = (TRUTH == 0).astype(int)
    chance, image = 0.1 + 0.8 * gaussian_filter(truth.astype(float), 1), noisy(truth, 0.05)
    chance[40:70, 40:80] = gaussian_filter(0.54 + 0.36 * truth, 1)[40:70, 40:80]
    chances = np.stack([1 - chance, chance], axis=-1)
    image[:8, :8] = np.nan
    result = mm.smooth(chances, image=image, priors=chances.mean(axis=(0, 1)))
    assert wrong(result.argmax(axis=-1), truth) < 0.3 * wrong(chances.argmax(axis=-1), truth)


def many_classes(shape, classes):
    """The truth, probabilities with patches of error, and an image with a colour for each class."""
    rng = np.random.default_rng(0)
    truth = np.argmax([smooth_noise(shape, 12, rng) for _ in range(classes)], axis=0)
    errors = np.stack([smooth_noise(shape, 3, rng) for _ in range(classes)], axis=-1)
    image = rng.uniform(0, 255, (classes, 3))[truth] + rng.normal(0, 3, (*shape, 3))
    return truth, softmax(4 * np.eye(classes)[truth] + 1.5 * errors, axis=-1), image


def test_a_clean_image_mends_the_patches_of_many_classes():
    truth, chances, image = many_classes((160, 160), 16)
    assert wrong(chances.argmax(axis=-1), truth) > 0.15
    assert wrong(mm.smooth(chances, image=image).argmax(axis=-1), truth) < 0.025


def test_colour_evidence_is_the_mean_of_like_sites_nearby():
    rng = np.random.default_rng(0)
    chances = rng.dirichlet([1, 1, 1], (1, 90, 100)).astype(np.float32)
    colours = rng.integers(2, size=(1, 90, 100, 1)).astype(np.float32)
    chances[0, 3, 4], colours[0, 20, 30] = np.nan, np.nan
    means, shares = np.float32([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]), np.array([0.5, 0.4, 0.1])
    scores = ColourEvidence(np.float32([[0], [1]]), means, shares, 2, False).scores(
        chances, colours
    )
    # The cell of the site (40, 50) is (2, 3), and two passes of (1, 1, 1) reach two cells.
    rows, cols = (
        convolve1d(np.eye(7)[cell], np.array([1, 2, 3, 2, 1]) / 9)[np.arange(size) // 16]
        for cell, size in [(2, 90), (3, 100)]
    )
    own = int(colours[0, 40, 50, 0])
    weights = np.outer(rows, cols)[..., None] * (colours[0] == own)
    sums = np.nansum(weights * chances[0], axis=(0, 1)) + means[own]
    expected = 2 * np.log((sums / sums.sum() + 0.05) / (shares + 0.05))
    assert np.allclose(scores[0, 40, 50], expected, atol=1e-4)
    assert not scores[0, [3, 20], [4, 30]].any()


def test_chunks_leave_no_seams(monkeypatch):
    _, chances, image = many_classes((140, 400), 3)
    whole = mm.smooth(chances, image=image)
    monkeypatch.setattr(grid, "MAX_CHUNK_VALUES", 1 << 12)
    assert np.mean(np.abs(mm.smooth(chances, image=image) - whole) > 1e-3) < 1e-3


def test_a_volume_little_thicker_than_a_tile_does_not_depend_on_its_chunks(monkeypatch):
    chances = patchy(blobs((40, 36, 70), 2), 1.5, lean=1, width=2)
    whole = mm.smooth(chances)
    monkeypatch.setattr(grid, "MAX_CHUNK_VALUES", 1 << 12)
    assert np.array_equal(mm.smooth(chances), whole)


@pytest.mark.parametrize("classes", [1, 3, 21])
@pytest.mark.usefixtures("each_instruction_set")
def test_temperature_scaling_agrees_with_numpy(classes):
    rng = np.random.default_rng(0)
    chances, targets = rng.dirichlet(np.ones(classes), (2, 2501)).astype(np.float32)
    floors, biases = rng.uniform(0.001, 0.1, classes), rng.normal(size=classes)
    logs = np.log(chances + floors)
    predicted = softmax(1.7 * logs + biases, axis=1)
    means = (predicted * logs).sum(axis=1, keepdims=True)
    expected = [*predicted.sum(axis=0), means.sum(), (predicted * (logs - means) ** 2).sum()]
    regression = _native.TemperatureScaling(chances, floors.tolist())
    assert np.allclose(regression.moments(1.7, biases.tolist()), expected, rtol=1e-4, atol=1e-4)
    assert np.isclose(regression.total(targets), (targets * logs).sum(), rtol=1e-5)


def test_the_errors_are_the_probabilities_less_their_mean_over_a_label():
    posteriors = [np.eye(3, dtype=np.float32)[part][None] for part in (TRUTH[:50], TRUTH[50:, :70])]
    patches = [np.float32(part)[None].copy() for part in (CHANCES[:50], CHANCES[50:, :70])]
    patches[1][0, 5:9, 7] = np.nan
    labels = [
        np.int16(np.where(np.isnan(own[..., 0]), -1, sure.argmax(axis=-1)))
        for own, sure in zip(patches, posteriors, strict=True)
    ]
    pairs = list(zip(patches, labels, strict=True))
    means = [np.concatenate([own[at == k] for own, at in pairs]).mean(axis=0) for k in range(3)]
    errors = [own - np.array(means)[at] for own, at in pairs]
    expected = _native.residual_power(errors, labels)[:2]
    assert np.allclose(_native.error_power(patches, posteriors), expected, rtol=1e-3)


def test_patchy_errors_in_a_volume():
    truth = (smooth_noise((24, 48, 48), 3, np.random.default_rng(1)) > 1.3).astype(int)
    chances = patchy(truth, 1.5, lean=1, width=2)
    assert found(mm.smooth(chances), truth) > found(chances, truth)
    assert found(mm.smooth(chances, image=truth), truth) > found(chances, truth) + 0.1


def test_after_a_forest_trained_on_strokes():
    truth = discs((160, 160), 14)
    image = data.gravel()[:160, :160] + 90.0 * gaussian_filter(truth.astype(float), 1)
    features = multiscale_basic_features(image, sigma_min=0.7, sigma_max=6)
    painted = np.zeros(truth.shape, bool)
    painted[::40, :30] = True
    painted[:50:2] |= truth[:50:2] == 1
    forest = RandomForestClassifier(20, random_state=0).fit(features[painted], truth[painted])
    chances = forest.predict_proba(features.reshape(truth.size, -1)).reshape(160, 160, 2)
    priors = np.bincount(truth[painted]) / painted.sum()
    before = found(chances, truth)
    assert found(mm.smooth(chances), truth) > before
    assert found(mm.smooth(chances, image=image), truth) > before + 0.03
    assert found(mm.smooth(chances, image=image, priors=priors), truth) > before - 0.03


@pytest.mark.parametrize("chances", [CHANCES, patchy(TRUTH == 0, 4, width=1.5)])
def test_more_smoothness_gives_shorter_outlines(chances):
    labels = [mm.smooth(chances, smoothness=s).argmax(axis=-1) for s in (0.1, 1, 10)]
    fine, usual, coarse = (np.count_nonzero(np.diff(part)) for part in labels)
    assert fine > usual > coarse


def test_a_class_with_no_training_share_is_impossible():
    assert mm.smooth(CHANCES, priors=[0.5, 0.5, 0])[..., 2].max() < 1e-6


def test_hard_labels_and_an_absent_class():
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(TRUTH.shape) < 0.25, rng.integers(0, 3, TRUTH.shape), TRUTH)
    result = mm.smooth(np.eye(4)[labels])
    assert wrong(result.argmax(axis=-1), TRUTH) < 0.03
    assert result[..., 3].max() < 0.01


def test_an_image_draws_boundaries_to_its_edges():
    alone = wrong(mm.smooth(CHANCES).argmax(axis=-1), TRUTH)
    guided = mm.smooth(CHANCES, image=noisy(TRUTH, 0.05, seed=7))
    assert wrong(guided.argmax(axis=-1), TRUTH) < 0.4 * alone
    for useless in (noisy(0 * TRUTH, 1, seed=7), np.zeros(TRUTH.shape), noisy(TRUTH, 0.6)):
        assert wrong(mm.smooth(CHANCES, image=useless).argmax(axis=-1), TRUTH) < 1.2 * alone


def test_classes_first_and_volumes():
    first = mm.smooth(np.moveaxis(CHANCES, -1, 0), class_axis=0)
    assert np.array_equal(np.moveaxis(first, 0, -1), mm.smooth(CHANCES))
    truth = blobs((20, 40, 44), 2, width=4)
    assert wrong(mm.smooth(classify(truth, 0.8), image=truth).argmax(axis=-1), truth) < 0.01


def test_what_lies_under_a_mask_does_not_matter():
    valid = np.ones(TRUTH.shape, bool)
    valid[30:50, 20:] = False
    result = mm.smooth(np.where(valid[..., None], CHANCES, 5), mask=valid)
    assert np.array_equal(result, mm.smooth(np.where(valid[..., None], CHANCES, np.nan)))
    assert np.isfinite(result).all()


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 2), (1, 40, 3), (5, 5, 4)])
def test_even_chances_stay_even(shape):
    assert np.allclose(mm.smooth(np.full(shape, 1 / shape[-1])), 1 / shape[-1], atol=0.01)


@pytest.mark.parametrize(
    ("chances", "options", "cause"),
    [
        (2 * CHANCES, {}, "sum to 1"),
        (np.moveaxis(CHANCES, -1, 0), {}, "class_axis"),
        (CHANCES[..., 0], {}, "class axis"),
        (4 * CHANCES - 1, {}, "below 0"),
        (CHANCES, {"priors": [0.5, 0.5]}, "priors"),
        (CHANCES, {"image": TRUTH[1:]}, "image"),
        (CHANCES, {"smoothness": 0}, "smoothness"),
    ],
)
def test_refusals_name_the_cause(chances, options, cause):
    with pytest.raises(ValueError, match=cause):
        mm.smooth(chances, **options)

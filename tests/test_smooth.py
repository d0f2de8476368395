"""`smooth` on the outputs of classifiers of several kinds."""

import markovmesh as mm
import numpy as np
import pytest
from scipy.special import softmax
from synthetic import blobs, discs, noisy, overlap, wrong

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


def test_hard_labels_and_an_absent_class():
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(TRUTH.shape) < 0.25, rng.integers(0, 3, TRUTH.shape), TRUTH)
    result = mm.smooth(np.eye(4)[labels])
    assert wrong(result.argmax(axis=-1), TRUTH) < 0.03
    assert result[..., 3].max() < 0.01


def test_an_image_draws_boundaries_to_its_edges():
    alone = wrong(mm.smooth(CHANCES).argmax(axis=-1), TRUTH)
    guided = mm.smooth(CHANCES, image=noisy(TRUTH, 0.05, seed=7))
    assert wrong(guided.argmax(axis=-1), TRUTH) < 0.3 * alone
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

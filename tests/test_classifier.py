"""`ImageClassifier`."""

import pickle

import markovmesh as mm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from patterned import KINDS, collection
from skimage import data
from sklearn.base import clone, is_classifier
from sklearn.model_selection import cross_val_score

IMAGES, LABELS = collection(4)
OTHERS, OTHER_LABELS = collection(2, first=100)


@pytest.fixture(scope="module")
def fitted():
    return mm.ImageClassifier(8).fit(IMAGES, LABELS)


def test_probabilities_and_text_labels(fitted):
    probabilities = fitted.predict_proba(OTHERS)
    assert fitted.classes_.tolist() == sorted(KINDS)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert 0.7 < probabilities.max(axis=1).min() < 1
    assert_array_equal(fitted.predict(OTHERS), OTHER_LABELS)
    assert fitted.predict(OTHERS[0]).tolist() == ["stripes"]
    assert fitted.predict([]).shape == (0,)
    assert fitted.score(OTHERS[:2], ["stripes", "blobs"], sample_weight=[3, 1]) == 0.75


@pytest.mark.parametrize("images", [IMAGES, np.array(IMAGES)[..., 1]])
def test_scikit_learn_drives_it(images):
    model = clone(mm.ImageClassifier(4, model="orderless"))
    assert is_classifier(model)
    assert_array_equal(cross_val_score(model, images, LABELS, cv=2, error_score="raise"), 1)


def spots(seed, swapped):
    """A bright and a dark spot in noise. Only their order tells the classes apart."""
    rng = np.random.default_rng(seed)
    image = rng.normal(128, 10, (96, 96))
    for col, change in zip((22, 62), (-80, 80) if swapped else (80, -80), strict=True):
        top, left = rng.integers(-3, 4, 2) + np.array([42, col])
        image[top : top + 12, left : left + 12] += change
    return image.astype(np.uint8)


def test_aligned_objects_get_the_left_right_model(tmp_path):
    labels = np.arange(28) % 2 == 1
    images = [spots(seed, label) for seed, label in enumerate(labels)]
    model = mm.ImageClassifier(8).fit(images[:12], labels[:12])
    assert model.model_ == "left-right"
    model.save(tmp_path / "model.npz")
    assert_array_equal(mm.load(tmp_path / "model.npz").predict(images[12:]), labels[12:])


def test_materials_get_the_orderless_model():
    rng, labels = np.random.default_rng(0), np.arange(30) % 3
    sheets = [data.brick(), data.grass(), data.gravel()]
    images = []
    for place, label in enumerate(labels):
        top, left = rng.integers(0, 160) + 256 * (place >= 18), rng.integers(0, 416)
        images.append(sheets[label][top : top + 96, left : left + 96] / rng.uniform(255, 500))
    model = mm.ImageClassifier(8).fit(images[:18], labels[:18])
    assert (model.model_, model.score(images[18:], labels[18:])) == ("orderless", 1)


def test_one_image_of_each_class_is_enough():
    model = mm.ImageClassifier(8).fit(IMAGES[::4], LABELS[::4].astype(object))
    assert model.score(OTHERS, OTHER_LABELS) == 1


def test_saved_pickled_and_threaded_models_agree(fitted, tmp_path):
    fitted.save(tmp_path / "model.npz")
    serial = mm.ImageClassifier(8, n_jobs=1).fit(IMAGES, LABELS)
    for model in (mm.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(fitted)), serial):
        assert_array_equal(model.predict_proba(OTHERS), fitted.predict_proba(OTHERS))


@pytest.mark.parametrize("key", ["classes", "ridge.weights", "ridge.landmarks", "blend.shares"])
def test_a_damaged_file_is_refused(fitted, tmp_path, key):
    fitted.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as archive:
        np.savez(tmp_path / "damaged.npz", **{**archive, key: archive[key][1:]})
    with pytest.raises(ValueError, match="not hold a valid model"):
        mm.load(tmp_path / "damaged.npz")


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES, LABELS[1:], "12 image"),
        (np.zeros((12, 64)), LABELS, r"array \(images, rows, cols"),
        (IMAGES, ["a"] * 12, "at least 2"),
        (IMAGES[:3], [0, 1, np.nan], "NaN or None"),
    ],
)
def test_bad_labels_are_named(images, labels, message):
    with pytest.raises(ValueError, match=message):
        mm.ImageClassifier().fit(images, labels)

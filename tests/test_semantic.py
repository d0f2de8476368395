"""SemanticSegmenter on scenes whose classes are known."""

import pickle

import markovmesh as mm
import numpy as np
import pytest
from markovmesh._semantic import classifiers, stats
from markovmesh._tiling import grid
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import confusion_matrix, jaccard_score, recall_score

COLOURS = np.array([[70, 120, 70], [130, 100, 70], [90, 110, 150]])


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(classifiers, "_ROUND", 2048)


def regions(shape=(72, 88), seed=0):
    """Three classes in wavy bands."""
    rng, axes = np.random.default_rng(seed), np.indices(shape)
    waves = sum(np.sin(axis / rng.uniform(9, 14) + rng.uniform(0, 6)) for axis in axes)
    return np.digitize(waves, np.quantile(waves, [0.35, 0.7]))


def scene(shape=(72, 88), seed=0, noise=12):
    truth = regions(shape, seed)
    image = COLOURS[truth] + np.random.default_rng(seed).normal(0, noise, (*shape, 3))
    return image.clip(0, 255).astype(np.uint8), truth


def strokes(truth):
    painted = np.full_like(truth, 255)
    painted[4::16] = truth[4::16]
    return painted


@pytest.fixture(scope="module")
def model():
    return mm.SemanticSegmenter().fit(*zip(scene(), scene((50, 61), 1), strict=True))


def test_labels_a_new_image(model):
    image, truth = scene((67, 45), 2)
    labels, probabilities = model.predict(image), model.predict_proba(image)
    assert labels.dtype == np.int16
    assert np.mean(labels == truth) == model.score(image, truth) > 0.97
    assert_allclose(probabilities.sum(axis=-1), 1, atol=1e-5)
    assert_array_equal(model.classes_[probabilities.argmax(axis=-1)], labels)
    assert_array_equal(model.predict([image[:1, :1], image])[1], labels)


def test_scores_agree_with_scikit_learn(model):
    pairs = [scene(seed=3, noise=40), scene(seed=4, noise=40)]
    pairs[0][1][:5], pairs[1][1][:9] = 255, -7
    images, masks = zip(*pairs, strict=True)
    scores = model.evaluate(images, masks)
    truth, found = np.ravel(masks), np.ravel(model.predict(images))
    truth, found = truth[truth != 255], found[truth != 255]
    assert scores.classes.tolist() == [-7, 0, 1, 2]
    assert_array_equal(scores.confusion, confusion_matrix(truth, found))
    assert_allclose(scores.iou, jaccard_score(truth, found, average=None))
    assert_allclose(scores.class_average, recall_score(truth, found, average="macro"))


def test_missing_pixels_influence_nothing(model):
    image, _ = scene(seed=5)
    valid = np.ones(image.shape[:2], bool)
    valid[10:30, 21:50] = False
    labels = model.predict(image, mask=valid)
    assert_array_equal(labels.mask, ~valid)
    assert_array_equal(labels.data, model.predict(np.where(valid[..., None], image, np.nan)).data)
    assert np.isnan(model.predict_proba(image, mask=valid)[~valid]).all()
    assert model.predict(image, mask=np.zeros_like(valid)).mask.all()


def test_transitions_clean_up_weak_evidence():
    image, truth = scene(noise=35)
    model = mm.SemanticSegmenter(features="pixels").fit(image, strokes(truth))
    alone, together = (np.mean(model.predict(image, spatial=s) != truth) for s in (False, True))
    assert together < 0.5 * alone


def test_strokes_do_not_teach_position():
    rows, cols = np.indices((96, 192))
    truth = (cols // 48) % 2
    slant = np.where(truth, rows + cols, rows - cols)
    image = np.sin(slant * 0.9) + np.random.default_rng(0).normal(0, 0.3, truth.shape)
    painted = np.full_like(truth, 255)
    painted[20:70, 20:23], painted[20:70, 166:169] = 0, 1
    assert mm.SemanticSegmenter().fit(image, painted).score(image, truth) > 0.9


def test_smoothing_keeps_small_objects():
    rows, cols = np.indices((96, 96))
    truth = ((rows % 12 < 3) & (cols % 12 < 3)).astype(int)
    image = truth + np.random.default_rng(0).normal(0, 0.2, truth.shape)
    painted = np.where(rows % 48 < 2, truth, 255)
    assert mm.SemanticSegmenter().fit(image, painted).evaluate(image, truth).iou[1] > 0.8


@pytest.mark.parametrize("make", [mm.SemanticSegmenter, mm.SemanticSegmenter.published])
def test_a_class_smaller_than_a_block_trains(make):
    image, truth = scene()
    image[30:32, 41:43], truth[30:32, 41:43] = 255, 9
    model = make(block_size=4).fit(image, truth)
    assert model.classes_.tolist() == [0, 1, 2, 9]
    assert model.predict(image, spatial=False)[31, 42] == 9


@pytest.mark.parametrize(("shape", "bands"), [((40, 50), 30), ((14, 30, 33), 0), ((40, 50), 3)])
def test_bands_and_volumes_in_any_units(shape, bands):
    rng, truth = np.random.default_rng(0), regions(shape)
    means = rng.permuted(np.tile([0.0, 1, 2], (bands or 1, 1)), axis=1).T
    image = (means[truth] + rng.normal(0, 0.25, (*shape, bands or 1))) * np.logspace(
        -3, 4, bands or 1
    )
    image[rng.random(image.shape) < 0.01] = np.nan
    image = np.moveaxis(image, -1, 0) if bands else image[..., 0]
    model = mm.SemanticSegmenter(channel_axis=0 if bands else None).fit(image, truth)
    assert model.score(image, truth) > 0.95


def test_most_images_may_be_unlabelled_or_hidden():
    image, truth = scene((40, 40))
    valid, blank = np.indices(truth.shape)[0] > 8, np.full_like(truth, 255)
    masks = [np.where(valid, truth, 7)] + [blank] * 9
    model = mm.SemanticSegmenter(features="pixels").fit([image] * 10, masks, mask=valid)
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.score(image, masks[0], mask=valid) > 0.95


@pytest.mark.parametrize("shape", [(1, 2), (1, 30), (30, 1)])
@pytest.mark.parametrize("make", [mm.SemanticSegmenter, mm.SemanticSegmenter.published])
def test_a_blank_line_of_pixels_is_ordinary(shape, make):
    image, truth = np.zeros(shape), np.arange(np.prod(shape)).reshape(shape) % 2
    assert_allclose(make().fit(image, truth).predict_proba(image).sum(axis=-1), 1, atol=1e-4)


def test_grey_joins_colour():
    (image, truth), grey = scene(), (60 * regions(seed=1)).astype(np.uint8)
    model = mm.SemanticSegmenter().fit([grey, image], [regions(seed=1), truth])
    assert model.score([grey, image], [regions(seed=1), truth]) > 0.95


def test_wide_context_in_tiles_and_files(tmp_path, monkeypatch):
    monkeypatch.setattr(stats.DatasetStats, "is_rich", True)
    monkeypatch.setattr(stats.DatasetStats, "area", 1e7)
    images, masks = zip(*(scene((48, 56), seed) for seed in range(8)), strict=True)
    model = mm.SemanticSegmenter(block_size=2, n_jobs=1).fit(images, masks)
    image, truth = scene((301, 530), 9)
    whole, labels = model.predict_proba(image, spatial=False), model.predict(image)
    model.save(tmp_path / "model.npz")
    monkeypatch.setattr(grid, "MAX_CHUNK_VALUES", 1 << 16)
    loaded = mm.load(tmp_path / "model.npz").set_params(n_jobs=2)
    assert_allclose(loaded.predict_proba(image, spatial=False), whole, atol=1e-4)
    assert np.mean(loaded.predict(image) != labels) < 1e-4
    assert loaded.score(image, truth) > 0.95


def test_threads_change_nothing():
    image, truth = scene()
    models = [mm.SemanticSegmenter(n_jobs=n).fit(image, strokes(truth)) for n in (1, 3)]
    assert_array_equal(*(model.predict_proba(image) for model in models))


@pytest.mark.parametrize("classifier", [LogisticRegression(), RidgeClassifier()])
def test_any_classifier(classifier, tmp_path):
    image, truth = scene()
    model = mm.SemanticSegmenter(emissions=classifier, features="pixels", states_per_class=2)
    model = pickle.loads(pickle.dumps(clone(model).fit(image, truth)))
    assert model.score(*scene(seed=1)) > 0.9
    assert not hasattr(classifier, "classes_")
    with pytest.raises(TypeError, match=r"emissions=.*pickle"):
        model.save(tmp_path / "model.npz")


def test_any_function_on_a_coarser_grid(tmp_path):
    model = mm.SemanticSegmenter(features=lambda image: image[1::3, 1::3] / 255)
    assert model.fit(*scene((72, 90), noise=4)).score(*scene((60, 75), 1, noise=4)) > 0.93
    with pytest.raises(TypeError, match=r"features=.*pickle"):
        model.save(tmp_path / "model.npz")


def test_published_recipe(tmp_path):
    def enlarged(seed):
        image, truth = scene((40, 44), seed, noise=22)
        return image.repeat(16, 0).repeat(16, 1), truth.repeat(16, 0).repeat(16, 1)

    training, (image, truth) = list(zip(*map(enlarged, range(3)), strict=True)), enlarged(5)
    model = mm.SemanticSegmenter.published({0: 2, 1: 1, 2: 3}, min_variance=1e-3).fit(*training)
    assert model.state_classes_.tolist() == [0, 0, 1, 2, 2, 2]
    assert len(model.history_) == 10
    assert model.history_[-1] > model.history_[0]
    labels = model.predict(image)
    assert_array_equal(model.state_classes_[model.predict_states(image)], labels)
    assert np.mean(labels == truth) > np.mean(model.predict(image, spatial=False) == truth) + 0.04
    assert_allclose(model.predict_proba(image).sum(axis=-1), 1, atol=1e-4)
    model.save(tmp_path / "model.npz")
    assert_array_equal(mm.load(tmp_path / "model.npz").predict(image), labels)


def test_published_features():
    from markovmesh._input.image import as_image
    from scipy.fft import dctn
    from skimage.color import rgb2luv

    image, truth = scene((32, 48))
    extractor = mm.SemanticSegmenter.published(1).fit(image, truth)._fitted.labeller.extractor
    block = rgb2luv(image)[16:, 16:32]
    cosines = dctn(block[..., 0], norm="ortho")[[0, 1, 2, 1, 0, 0], [1, 0, 0, 1, 2, 3]]
    expected = [*block.mean(axis=(0, 1)), *block.var(axis=(0, 1)), *np.rint(cosines)]
    # The two libraries round the white point differently.
    assert_allclose(extractor.blocks(as_image(image))[0, 1, 1], expected, rtol=2e-3, atol=0.03)


def test_a_class_for_unannotated_areas():
    image, truth = scene()
    mask = np.where(truth == 2, 255, truth)
    model = mm.SemanticSegmenter.published(1, unannotated_states=2, block_size=4).fit(image, mask)
    assert model.state_classes_.tolist() == [0, 1, 2, 2]
    assert np.mean(model.predict(image) == mask) > 0.85


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("owners", [0, 2, 1]),
        ("side", 0),
        ("context.blurs", [0, 60]),
        ("network.hidden_biases", np.zeros(3, np.float32)),
        ("transitions.shares", [1.0, 1, 1]),
        ("smoothing.weight", -1.0),
    ],
)
def test_damaged_files_are_refused(model, tmp_path, key, value):
    model.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as arrays:
        np.savez(tmp_path / "bad.npz", **{**arrays, key: np.array(value)})
    with pytest.raises(ValueError, match="not hold a valid model"):
        mm.load(tmp_path / "bad.npz")


@pytest.mark.parametrize(
    "params",
    [
        {"features": "sift"},
        {"emissions": "forest"},
        {"states_per_class": [1, 2]},
        {"states_per_class": {0: 1, 1: 1, 5: 1}},
        {"ignore_label": "none"},
        {"unannotated_states": 1},
        {"block_size": 0},
    ],
)
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        mm.SemanticSegmenter(**params).fit(*scene())


def test_one_short_stroke_for_each_class_goes_by_colour():
    truth = (np.indices((128, 128)) // 16).sum(axis=0) % 3
    image = truth + np.random.default_rng(0).normal(0, 0.1, truth.shape)
    strokes = np.full(truth.shape, 255, np.uint8)
    for label in range(3):
        strokes[8, 16 * label + 2 : 16 * label + 14] = label
    assert (mm.SemanticSegmenter().fit(image, strokes).predict(image) == truth).mean() > 0.97


def test_the_published_recipe_refuses_an_empty_channel_and_bears_a_wild_pixel():
    truth = (np.indices((128, 128)) // 32).sum(axis=0) % 3
    image = 0.2 + 0.3 * truth[..., None] + np.random.default_rng(0).normal(0, 0.03, (128, 128, 3))
    image[5, 5], image[50, 50] = -3.4e38, 3e38
    assert mm.SemanticSegmenter.published(1).fit(image, truth).score(image, truth) > 0.95
    image[..., 1] = np.nan
    with pytest.raises(ValueError, match="all of its channels"):
        mm.SemanticSegmenter.published().fit(image, truth)

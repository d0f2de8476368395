"""Each method finds a planted answer. Unlike the oracles, these know none of its constants."""

from itertools import count

import markovmesh as mm
import numpy as np
import pytest
from markovmesh import _native
from markovmesh._models.bias_field import BiasField
from markovmesh._models.emissions import Gaussians
from markovmesh._tiling import chunks
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from synthetic import blobs

COLOURS = np.array([[70, 120, 70], [130, 100, 70], [90, 110, 150]])


def scene(shape, seed, noise=25):
    truth = np.roll(blobs(shape, 3), 17 * seed, axis=(0, 1))
    image = COLOURS[truth] + np.random.default_rng(seed).normal(0, noise, (*shape, 3))
    return image.clip(0, 255).astype(np.uint8), truth


def test_outliers_do_not_bend_a_field():
    rng, ramp = np.random.default_rng(0), np.linspace(-1, 1, 50)
    cells = np.arange(5000, dtype=np.uint32) % 50
    values = np.float32(ramp[cells] + rng.normal(0, 0.1, 5000))
    values[(cells > 40) & (rng.random(5000) < 0.2)] += 8
    terms, image = np.vander(ramp, 2, True), np.zeros(50, np.uint32)
    fitter = _native.BiasFieldFitter(values[:, None], cells, image, terms, [0, 1])
    field = BiasField(np.ones((1, 1, 1)), None, None)
    model = Gaussians(np.ones((1, 1)), np.zeros((1, 1, 1)), np.full((1, 1, 1, 1), 0.01), field)
    found = fitter.refit(model.native, np.array([[0.1, 0.9]]), np.ones((5000, 1), "f4"), False)
    assert_allclose(found, [[0, 1]], atol=0.02)
    assert np.polyfit(ramp[cells], values, 1)[0] > 1.5


@pytest.mark.parametrize("mean_of_twin", [0, 0.5])
def test_states_that_share_a_region_merge_before_states_that_only_look_alike(mean_of_twin):
    rng = np.random.default_rng(0)
    # States 0 and 1 are speckle in one stripe. State 2 has a stripe of its own.
    labels = np.repeat([0, 2, 3], 30) + (np.arange(90) < 30) * rng.integers(2, size=(60, 90))
    values = rng.normal(np.array([0, mean_of_twin, -0.3, 9])[labels], 1)
    moments = [[np.bincount(labels.ravel(), values.ravel() ** power)] for power in range(3)]
    triples = np.zeros((5, 5, 4))
    np.add.at(triples, (labels[1:, :-1], labels[:-1, 1:], labels[1:, 1:]), 1)
    assert _native.merge_states(np.transpose(moments).copy(), triples, np.zeros(1), 3) == [
        0,
        0,
        1,
        2,
    ]


def test_the_meshs_table_is_recovered_and_beats_frequencies_on_few_sites():
    rng = np.random.default_rng(0)
    left, up = rng.dirichlet(np.ones(4), (2, 4))
    table = left[:, None] + up
    table /= table.sum(axis=-1, keepdims=True)

    def errors(sites):
        counts = np.pad(rng.multinomial(sites, table), ((0, 1), (0, 1), (0, 0))).astype(float)
        estimates = _native.estimate_mesh_transitions(counts)[0], counts[:-1, :-1] / sites
        return [np.abs(estimate - table).mean() for estimate in estimates]

    assert errors(100_000)[0] < 0.002
    ours, frequencies = errors(2)
    assert ours < 0.9 * frequencies


def test_a_full_training_on_masks_learns_wide_context(tmp_path):
    images, masks = zip(*(scene((256, 256), seed) for seed in range(8)), strict=True)
    model = mm.SemanticSegmenter().fit(images, masks)
    model.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as arrays:
        assert "guesser.output_weights" in arrays
    assert model.score(*scene((256, 256), 9)) > 0.95


def test_the_published_recipe_without_transitions_judges_each_block_alone():
    image, truth = (part.repeat(16, 0).repeat(16, 1) for part in scene((24, 24), 0, noise=15))
    model = mm.SemanticSegmenter.published(1, min_variance=1e-3).fit(image, truth)
    alone = model.predict_proba(image, spatial=False)
    assert_allclose(alone.sum(axis=-1), 1, atol=1e-4)
    assert np.mean(model.classes_[alone.argmax(axis=-1)] == truth) > 0.95
    rolled = model.predict_proba(np.roll(image, 80, axis=1), spatial=False)
    assert_allclose(np.roll(rolled, -80, axis=1)[8::16, 8::16], alone[8::16, 8::16], atol=1e-4)


def test_parameters_reach_a_classifier_inside():
    model = mm.SemanticSegmenter(emissions=LogisticRegression())
    assert model.set_params(emissions__C=7).emissions.C == 7
    assert model.get_params()["emissions__C"] == 7
    assert "emissions__C" not in model.get_params(deep=False)


def test_images_keep_their_own_masks_when_batches_overflow(monkeypatch):
    images, masks = zip(*(scene((48, 56), seed, noise=10) for seed in range(7)), strict=True)
    turns = count(1)
    monkeypatch.setattr(chunks, "is_full_batch", lambda _: next(turns) % 3 == 0)
    model = mm.SemanticSegmenter().fit(list(images), list(masks))
    for labels, image, mask in zip(model.predict(list(images)), images, masks, strict=True):
        assert np.array_equal(labels, model.predict(image))
        assert (labels == mask).mean() > 0.95

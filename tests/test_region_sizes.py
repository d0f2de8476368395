"""`MeshHMM(region_sizes=True)`: its tables, its fit and its samples."""

import pickle

import markovmesh as mm
import mpmath
import numpy as np
import pytest
from markovmesh import _native
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage


def boxes(shape, height, width, gap=7):
    rows, cols = np.indices(shape)
    return ((rows % (height + gap) >= gap) & (cols % (width + gap) >= gap)).astype(int)


def noisy(labels, noise=0.1):
    return np.random.default_rng(0).normal(labels, noise)


def fitted(labels, **params):
    return mm.MeshHMM(labels.max() + 1, region_sizes=True, **params).fit(noisy(labels))


@pytest.mark.parametrize(
    ("mean", "variance"), [(1, 0), (1.3, 9), (4, 12.25), (10, 4), (26, 0), (150, 6000), (300, 30)]
)
def test_the_chance_to_stay_agrees_with_mpmath_far_into_the_tail(mean, variance):
    table = _native.log_stay(mean, variance, 0.0, 10_000)
    with mpmath.workdps(60):
        rate = (mpmath.mpf(mean) - 0.5) / max(variance, mpmath.mpf(1) / 12)
        shape = rate * (mean - 0.5)
        for size in {1, 2, 3, 10, int(0.9 * mean) + 1, int(mean), int(mean) + 1, 500, 10_000}:
            now, before = (
                mpmath.gammainc(shape, rate * length, regularized=True)
                for length in (size, size - 1)
            )
            assert table[size - 1] == pytest.approx(float(mpmath.log(now / before)), 1e-9, 1e-50)


def test_surprises_give_the_tail_a_constant_chance():
    assert _native.log_stay(10, 1, 0.01, 500)[30:] == pytest.approx([-1 / 20] * 470)


def test_sizes_are_readable_and_follow_their_states():
    labels = boxes((120, 150), 5, 18)
    for state in (1, 0):
        model = fitted(labels if state else 1 - labels)
        assert (model.region_heights_.mean[state], model.region_widths_.mean[state]) == (5, 18)
        assert model.region_heights_.std[state] == model.region_widths_.std[state] == 0
    assert not hasattr(mm.MeshHMM(2).fit(labels), "region_widths_")


def test_the_score_prefers_the_sizes_that_it_was_fitted_to():
    model = fitted(boxes((120, 120), 5, 18))
    scores = [model.score(noisy(boxes((120, 120), 5, width))) for width in (18, 10, 30)]
    assert scores[0] > max(scores[1:]) + 0.02


ROWS, COLS = np.indices((48, 64))
AWKWARD = {
    "one region": (np.hypot(ROWS - 20, COLS - 30) < 9).astype(int),
    "one size": boxes((48, 64), 6, 6),
    "one state fills the image": ROWS * 0,
    "halves": (COLS >= 32).astype(int),
    "three states": (COLS >= 20).astype(int) + ((COLS >= 20) & (ROWS >= 30)),
    "one row": COLS[:1] // 8 % 2,
    "one column": ROWS[:, :1] // 8 % 2,
    "one site": ROWS[:1, :1],
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_regions_give_sensible_results(name):
    labels = AWKWARD[name]
    model = fitted(labels)
    assert_array_equal(model.predict(noisy(labels)), labels)
    assert np.isfinite([*model.region_heights_, *model.region_widths_]).all()
    if labels.size > 1:
        larger = labels.repeat(3, axis=0).repeat(4, axis=1)
        assert_array_equal(model.predict(noisy(larger)), larger)
        assert -20 < model.score(noisy(larger)) < 1
    for published in (False, True):
        drawn = model.sample((70, 90), published=published)
        assert np.isfinite(drawn.image).all()
        assert set(drawn.labels.ravel()) <= set(labels.ravel())


def test_spare_states_are_never_drawn():
    model = mm.MeshHMM(6, region_sizes=True).fit(boxes((60, 60), 6, 9))
    assert set(model.sample((200, 200)).labels.ravel()) == {0, 1}


def test_missing_sites_end_no_region():
    labels = boxes((120, 150), 5, 18)
    mask = np.indices(labels.shape)[1] < 115
    model = mm.MeshHMM(2, region_sizes=True)
    found = model.fit_predict(np.where(mask, noisy(labels), 1e9), mask=mask)
    assert_array_equal(found, np.where(mask, labels, -1))
    assert model.region_widths_.mean[1] == 18
    assert np.isfinite(model.score(noisy(labels), mask=mask))


def test_a_large_image_is_measured_on_wide_patches():
    model = fitted(boxes((700, 900), 30, 45, gap=20), max_sites=40_000)
    assert_allclose([model.region_heights_.mean[1], model.region_widths_.mean[1]], [30, 45], 0.15)


def test_samples_have_the_shapes_and_shares_of_their_source():
    rng, (rows, cols) = np.random.default_rng(0), np.indices((200, 200))
    source, shapes = np.full(rows.shape, 2), np.array([(8, 24), (22, 9)])
    while np.mean(source < 2) < 0.25:
        state, (row, col) = rng.integers(2), rng.uniform(0, 200, 2)
        radius = 2 * np.hypot((rows - row) / shapes[state, 0], (cols - col) / shapes[state, 1])
        if (source[radius < 1.3] == 2).all():
            source[radius < 1] = state
    drawn = fitted(source).sample((300, 400)).labels
    for state, shape in enumerate(shapes):
        assert np.mean(drawn == state) == pytest.approx(np.mean(source == state), abs=0.04)
        regions, _ = ndimage.label(drawn == state)
        extents = [
            [span.stop - span.start for span in box] for box in ndimage.find_objects(regions)
        ]
        typical = np.average(extents, axis=0, weights=np.bincount(regions.ravel())[1:])
        assert_allclose(typical, shape, rtol=0.35)


def test_the_published_model_samples_as_published():
    model = mm.MeshHMM.published(2, region_sizes=True).fit(noisy(boxes((60, 60), 6, 9)))
    default, published, outlined = (
        model.sample((40, 50), published=choice).labels for choice in (None, True, False)
    )
    assert_array_equal(default, published)
    assert (default != outlined).any()


def test_a_model_survives_a_file_a_pickle_and_other_threads(tmp_path):
    labels = AWKWARD["three states"]
    model, image = fitted(labels), noisy(labels, 0.5)
    model.save(tmp_path / "model.npz")
    twins = (
        mm.load(tmp_path / "model.npz"),
        pickle.loads(pickle.dumps(model)),
        fitted(labels, n_jobs=1),
    )
    for twin in twins:
        assert twin.score(image) == model.score(image)
        assert_array_equal(twin.sample((30, 40)).image, model.sample((30, 40)).image)


@pytest.mark.parametrize(
    "key", ["size_means", "size_variances", "outlines.births", "outlines.names"]
)
@pytest.mark.parametrize("damage", [lambda array: -1 - array, lambda array: array[1:]])
def test_a_file_with_wrong_sizes_is_refused(key, damage, tmp_path):
    fitted(AWKWARD["halves"]).save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as archive:
        arrays = dict(archive)
    arrays[f"transitions.{key}"] = damage(arrays[f"transitions.{key}"])
    np.savez(tmp_path / "model.npz", **arrays)
    with pytest.raises(ValueError, match=r"model\.npz does not hold a valid model"):
        mm.load(tmp_path / "model.npz")


def test_an_unknown_setting_is_refused():
    with pytest.raises(ValueError, match="region_sizes is 'yes'"):
        mm.MeshHMM(region_sizes="yes").fit(ROWS)

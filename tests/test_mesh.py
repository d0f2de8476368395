"""`inference.mesh_viterbi` and the plain `MeshHMM`."""

import itertools
from dataclasses import replace

import markovmesh as mm
import numpy as np
import pytest
from markovmesh import _native
from markovmesh._models.emissions import Gaussians
from markovmesh._models.mesh_prior import MeshPrior
from markovmesh._training.mesh_init import merge_states
from numpy.testing import assert_allclose, assert_array_equal

ROWS, COLS = np.indices((64, 96))
TRUTH = (COLS >= 32).astype(int) + ((COLS >= 64) & (ROWS >= 16))
COLOURS = np.array([[30, 40, 90], [160, 90, 60], [170, 220, 190]])


def scene(noise=12, seed=0):
    return np.random.default_rng(seed).normal(COLOURS[TRUTH], noise).clip(0, 255).astype(np.uint8)


def random_tables(states, seed):
    rng = np.random.default_rng(seed)
    return [np.log(rng.dirichlet(np.ones(states), (states,) * n)) for n in (2, 0, 1, 1)]


def joint(labels, emissions, table, start, first_row, first_col):
    return (
        np.take_along_axis(emissions, labels[..., None], -1).sum()
        + start[labels[0, 0]]
        + first_row[labels[0, :-1], labels[0, 1:]].sum()
        + first_col[labels[:-1, 0], labels[1:, 0]].sum()
        + table[labels[1:, :-1], labels[:-1, 1:], labels[1:, 1:]].sum()
    )


def sticky_table():
    """Three states that follow the left neighbour much more than the upper one."""
    same = np.eye(3)
    weights = np.array([0.5, 0.3, 0.4]) + 6 * same[:, None] + 2 * same
    return weights / weights.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (6, 1)])
def test_viterbi_is_exact_on_a_line(shape):
    tables, emissions = random_tables(3, 0), np.random.default_rng(1).normal(size=(*shape, 3))
    every = [np.reshape(each, shape) for each in itertools.product(range(3), repeat=max(shape))]
    best = max(every, key=lambda labels: joint(labels, emissions, *tables))
    found = mm.inference.mesh_viterbi(emissions, *tables)
    assert_array_equal(found.labels, best)
    assert not found.ambiguity.any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_viterbi_reports_the_joint_probability_of_its_labels(dtype):
    tables = random_tables(11, 2)
    emissions = np.random.default_rng(3).normal(size=(23, 31, 11)).astype(dtype)
    found = mm.inference.mesh_viterbi(emissions, *tables)
    assert found.log_prob == pytest.approx(joint(found.labels, emissions.astype(float), *tables))
    assert 0 < found.ambiguity.max() <= np.log(11)


def test_viterbi_ignores_strides_and_a_huge_shift():
    tables, emissions = random_tables(4, 4), np.random.default_rng(5).normal(size=(9, 12, 4))
    expected = mm.inference.mesh_viterbi(emissions, *tables).labels
    shifted = np.asfortranarray(emissions[::-1] - 1e9)[::-1]
    assert_array_equal(mm.inference.mesh_viterbi(shifted, *tables).labels, expected)


def test_viterbi_names_what_is_wrong():
    tables, emissions = random_tables(3, 0), np.zeros((4, 5, 3))
    with pytest.raises(ValueError, match="log_start has shape"):
        mm.inference.mesh_viterbi(emissions, tables[0], np.zeros(2), *tables[2:])
    emissions[2, 3] = -np.inf
    with pytest.raises(ValueError, match=r"site \[2, 3\]"):
        mm.inference.mesh_viterbi(emissions, *tables)
    emissions[2, 3] = np.nan
    with pytest.raises(ValueError, match="log_emissions is NaN"):
        mm.inference.mesh_viterbi(emissions, *tables)


@pytest.mark.parametrize("make", [mm.MeshHMM, mm.MeshHMM.published])
def test_training_recovers_a_model_from_its_samples(make):
    means, variances = np.array([[0, 5], [6, 1], [9, 9]]), np.array([[1, 0.5], [0.7, 1], [1, 2]])
    drawn = mm.MeshHMM.from_parameters(means, variances, sticky_table()).sample((200, 300))
    model = make(3).fit(drawn.image)
    # Each state has some 20,000 sites, and each pair of neighbours at least 1,500.
    assert_allclose(model.means_, means, atol=0.05)
    assert_allclose(np.diagonal(model.covariances_, 0, 1, 2), variances, rtol=0.06)
    assert_allclose(model.transitions_, sticky_table(), atol=0.04)
    assert np.mean(model.predict(drawn.image) != drawn.labels) < 0.002
    assert model.converged_


@pytest.mark.parametrize("covariances", [[[2, 0.5]] * 3, [[[2, 0.8], [0.8, 1]]] * 3])
def test_a_given_model_decodes_as_inference_does(covariances):
    from scipy.stats import multivariate_normal

    means, tables = [[3, 0], [0, 1], [1, 4]], random_tables(3, 6)
    table, start, first_row, first_col = map(np.exp, tables)
    model = mm.MeshHMM.from_parameters(
        means,
        covariances,
        table,
        start=start,
        first_row=first_row,
        first_col=first_col,
        refine=False,
    )
    image = model.sample((20, 30)).image
    densities = [multivariate_normal(*pair) for pair in zip(means, covariances, strict=True)]
    emissions = np.stack([density.logpdf(image) for density in densities], axis=-1)
    expected, found = mm.inference.mesh_viterbi(emissions, *tables), model.decode(image)
    assert_array_equal(found.labels, expected.labels)
    assert_allclose(found.ambiguity, expected.ambiguity, atol=1e-6)
    assert model.score(image) == pytest.approx(expected.log_prob / 600, abs=1e-5)
    assert_allclose(model.transitions_, table)
    assert model.set_params(refine=True).score(image) > expected.log_prob / 600


def test_given_transitions_must_be_probabilities():
    table = sticky_table()
    table[2, 0] *= 0.93
    with pytest.raises(ValueError, match=r"transitions\[2, 0, :\] sums to 0.93"):
        mm.MeshHMM.from_parameters([0, 1, 2], 1.0, table)


def test_the_published_procedure_predicts_what_it_decodes():
    image = np.tile(scene(50), (3, 2, 1))
    model = mm.MeshHMM.published(3).fit(image)
    assert (model.init, model.max_sites, model.refine) == ("random", None, False)
    assert_array_equal(model.predict(image), model.decode(image).labels)
    assert model.history_[-1] > model.history_[0]
    assert model.history_[-1] == pytest.approx(model.score(image), abs=0.01)


@pytest.mark.parametrize("init", ["kmeans", "random"])
@pytest.mark.parametrize("emissions", ["diagonal", "full", "mixture", "histogram"])
def test_every_emission_family_finds_the_regions(emissions, init, tmp_path):
    model = mm.MeshHMM(3, emissions=emissions, init=init).fit(scene())
    assert_array_equal(model.predict(scene(seed=1)), TRUTH)
    assert_allclose(model.means_, COLOURS, atol=1.5)
    drawn = model.sample((60, 70))
    assert np.abs(drawn.image - COLOURS[drawn.labels]).mean() == pytest.approx(9.6, abs=1)
    model.save(tmp_path / "model.npz")
    assert mm.load(tmp_path / "model.npz").score(scene()) == model.score(scene())


@pytest.mark.parametrize("features", ["yuv", "lab", "luv", "dct", "texture", np.sqrt])
def test_every_feature_set_finds_the_regions(features):
    image, truth = scene().repeat(3, 0).repeat(3, 1), TRUTH.repeat(3, 0).repeat(3, 1)
    model = mm.MeshHMM(3, features=features)
    labels = model.fit_predict(image)
    # Texture looks across the borders.
    assert np.mean(labels != truth) < (0.15 if features == "texture" else 0.002)
    assert np.median(np.abs(model.render(labels).astype(int) - COLOURS[truth])) <= 10


def test_neighbours_see_through_noise():
    image = np.random.default_rng(0).normal(TRUTH, 0.6)
    assert np.mean(np.rint(image).clip(0, 2) != TRUTH) > 0.2
    assert np.mean(mm.MeshHMM(3).fit_predict(image) != TRUTH) < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_a_small_object_gets_the_spare_state(seed):
    rng = np.random.default_rng(seed)
    truth = np.kron(rng.integers(3, size=(20, 20)), np.ones((50, 50), int))
    top, left = rng.integers(988, size=2)
    truth[top : top + 12, left : left + 12] = 3
    labels = mm.MeshHMM(4).fit_predict(rng.normal(np.array([*COLOURS, [60, 200, 70]])[truth], 15))
    found = labels == labels[top + 6, left + 6]
    assert np.count_nonzero(found != (truth == 3)) <= 10


def test_merging_joins_the_halves_of_a_noisy_region_before_two_closer_regions():
    noise = np.random.default_rng(0).normal(size=TRUTH.shape)
    sites = np.where(TRUTH == 0, noise, 9 + 0.5 * TRUTH + 0.3 * noise).astype(np.float32)
    labels = [np.where((TRUTH == 0) & (noise > 0), 3, TRUTH).astype(np.int16)[None]]
    gaussians, floor = Gaussians.around(np.zeros((4, 1)), full=False), np.full(1, 1e-6)
    moments = gaussians.native.moments([sites[None, ..., None]], labels)
    triples = _native.count_triples(labels, 4)
    merged, counts = merge_states(gaussians.updated(moments, floor), triples, 3, floor)
    assert_array_equal(counts, _native.count_triples([TRUTH.astype(np.int16)[None]], 3))
    assert_allclose(merged.means[:, 0], [sites[k == TRUTH].mean() for k in range(3)], atol=1e-4)


@pytest.mark.parametrize(("states", "channels"), [(3, 1), (9, 3), (20, 5)])
@pytest.mark.usefixtures("each_instruction_set")
def test_the_diagonal_short_cut_equals_the_general_kernel(states, channels):
    rng = np.random.default_rng(states)
    sites = rng.normal(size=(1, 17, 19, channels)).astype(np.float32)
    sites[rng.random(sites.shape) < 0.2] = np.nan
    short = Gaussians.around(rng.normal(size=(states, channels)), full=False)
    short = replace(short, covariances=rng.uniform(0.2, 2, short.covariances.shape))
    general = replace(short, outlier_level=-1e6)
    mesh = MeshPrior.given(*map(np.exp, random_tables(states, 0)))
    patches = _native.TrainingSet([sites], np.zeros(channels))
    found, expected = (
        mesh.model(g).e_step(patches, tiled=False, refine=False) for g in (short, general)
    )
    assert_allclose(found[0], expected[0], atol=1e-3)
    assert_array_equal(found[1], expected[1])
    assert found[-1] == pytest.approx(expected[-1])


@pytest.mark.parametrize("blank", [np.nan, 0])
def test_blank_bands_among_many_cost_no_projection(blank):
    rng = np.random.default_rng(0)
    cube = rng.normal(3 * rng.random((3, 60))[TRUTH], 0.5)
    cube[..., 20:30] = blank
    model = mm.MeshHMM(3, channel_axis=-1)
    assert len(np.unique(3 * model.fit_predict(cube) + TRUTH)) == 3
    assert model._model.preprocessor.scaling.basis is None

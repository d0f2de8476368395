"""Exact tree inference against enumeration, and the TreeHMM estimator."""

import itertools

import markovmesh as mm
import numpy as np
import pytest
from markovmesh.inference import tree_posteriors, tree_viterbi
from scipy.special import logsumexp, softmax
from synthetic import blobs, noisy, wrong


def problem(shape, states, seed, spread=1.0, zeros=False):
    rng = np.random.default_rng(seed)
    tables = np.log(rng.dirichlet(np.ones(states), (2, states)))
    if zeros:
        tables[:, 0, -1] = tables[0, -1, 0] = -np.inf
    start = np.log(rng.dirichlet(np.ones(states)))
    return rng.normal(0, spread, (*shape, states)), *tables, start, rng.random(shape) < 0.5


def joint(labels, emissions, horizontal, vertical, start, is_up):
    total = start[labels[0, 0]]
    for (row, col), state in np.ndenumerate(labels):
        total += emissions[row, col, state]
        if row > 0 and (col == 0 or is_up[row, col]):
            total += vertical[labels[row - 1, col], state]
        elif col > 0:
            total += horizontal[labels[row, col - 1], state]
    return total


@pytest.mark.parametrize(
    ("shape", "states"),
    [((1, 1), 4), ((1, 5), 3), ((5, 1), 3), ((2, 3), 3), ((3, 3), 2), ((1, 3), 9)],
)
@pytest.mark.parametrize(("spread", "zeros"), [(1, False), (1, True), (300, True)])
def test_inference_agrees_with_enumeration(shape, states, spread, zeros):
    arguments = problem(shape, states, 3, spread, zeros)
    every = np.reshape(
        list(itertools.product(range(states), repeat=shape[0] * shape[1])), (-1, *shape)
    )
    logs = np.array([joint(labels, *arguments) for labels in every])
    best, posteriors = tree_viterbi(*arguments), tree_posteriors(*arguments)
    assert np.array_equal(best.labels, every[logs.argmax()])
    # The kernels work in single precision, relative to each site's best score.
    assert best.log_prob == pytest.approx(logs.max(), abs=1e-5 * spread)
    assert posteriors.log_likelihood == pytest.approx(logsumexp(logs), abs=1e-5 * spread)
    expected = np.tensordot(np.exp(logs - logsumexp(logs)), np.eye(states)[every], 1)
    assert np.allclose(posteriors.probabilities, expected, atol=1e-5)


def test_a_grid_of_many_blocks_neither_underflows_nor_loses_its_way():
    arguments = problem((150, 200), 11, 0, spread=3)
    best, posteriors = tree_viterbi(*arguments), tree_posteriors(*arguments)
    assert best.log_prob == pytest.approx(joint(best.labels, *arguments), abs=0.02)
    assert best.log_prob > joint(posteriors.probabilities.argmax(axis=-1), *arguments)
    assert posteriors.log_likelihood > best.log_prob
    assert np.allclose(posteriors.probabilities.sum(axis=-1), 1, atol=1e-5)


@pytest.mark.parametrize("solve", [tree_viterbi, tree_posteriors])
def test_bad_scores_are_refused(solve):
    emissions, *rest = problem((3, 4), 2, 0)
    with pytest.raises(ValueError, match="parent_is_up"):
        solve(emissions, *rest[:3], rest[3].T)
    emissions[1, 2] = -np.inf
    with pytest.raises(ValueError, match=r"site \[1, 2\]"):
        solve(emissions, *rest)
    emissions[1, 2] = np.nan
    with pytest.raises(ValueError, match="log_emissions"):
        solve(emissions, *rest)


TRUTH = blobs((96, 120), 3)
IMAGE = noisy(TRUTH, 0.6)


@pytest.fixture(scope="module")
def fitted():
    return mm.TreeHMM(3).fit(IMAGE)


def test_em_finds_the_parameters_and_its_likelihood_rises(fitted):
    assert np.allclose(fitted.means_[:, 0], [0, 1, 2], atol=0.04)
    assert np.allclose(np.sqrt(fitted.covariances_), 0.6, atol=0.03)
    assert np.allclose(fitted.shares_, np.bincount(TRUTH.ravel()) / TRUTH.size, atol=0.02)
    assert (np.diff(fitted.history_) > -1e-3).all()
    assert fitted.converged_


def test_segment_is_the_estimator(fitted):
    assert np.array_equal(mm.segment(IMAGE, 3), fitted.predict(IMAGE))


def test_averaging_beats_one_tree(fitted):
    chances = fitted.predict_proba(IMAGE)
    assert np.allclose(chances.sum(axis=-1), 1, atol=1e-5)
    assert np.array_equal(chances.argmax(axis=-1), fitted.predict(IMAGE))
    assert wrong(fitted.predict(IMAGE), TRUTH) < 0.6 * wrong(fitted.decode(IMAGE).labels, TRUTH)


def test_decode_is_least_sure_where_it_errs(fitted):
    labels, log_prob, ambiguity = fitted.decode(IMAGE)
    assert fitted.score(IMAGE) == pytest.approx(log_prob / IMAGE.size)
    assert ambiguity.min() >= 0
    assert ambiguity.max() <= np.log(3) + 1e-6
    assert ambiguity[labels != TRUTH].mean() > 2 * ambiguity[labels == TRUTH].mean()


def test_one_row_scores_as_a_chain():
    tables = np.array([[[0.5, 0.5], [0.5, 0.5]], [[0.9, 0.1], [0.3, 0.7]]])
    model = mm.TreeHMM.from_parameters([10, 30], 25, tables, start=[0.2, 0.8])
    densities = -0.5 * np.log(2 * np.pi * 25) - np.array([1, 0, 4]) / 50
    expected = densities.sum() + np.log([0.2, 0.1, 0.7]).sum()
    assert model.decode(np.array([[11.0, 30, 28]])).log_prob == pytest.approx(expected, abs=1e-4)


def test_restore_denoises_and_fills_lost_blocks(fitted):
    damaged = IMAGE.copy()
    lost = np.zeros(IMAGE.shape, bool)
    lost[8::24, 8::24] = True
    lost = np.kron(lost[::8, ::8], np.ones((8, 8), bool))
    damaged[lost] = np.nan
    errors = (fitted.restore(damaged) - TRUTH) ** 2
    assert errors[~lost].mean() < 0.15 * 0.6**2
    assert errors[lost].mean() < 0.4 * TRUTH.var()


@pytest.mark.parametrize("training", ["em", "viterbi"])
def test_training_tells_the_axes_apart(training):
    stripes = np.indices((90, 100))[0] // 5 % 2
    vertical, horizontal = mm.TreeHMM(2, training=training).fit(noisy(stripes, 0.3)).transitions_
    assert np.allclose(np.diagonal(vertical), 0.82, atol=0.04)
    assert np.diagonal(horizontal).min() > 0.97


def test_samples_follow_the_model():
    tables = np.array([[[0.95, 0.05], [0.15, 0.85]]] * 2)
    model = mm.TreeHMM.from_parameters([[0, 5], [9, 1]], [1.0, 4.0], tables)
    image, labels = model.sample((200, 210), random_state=1)
    assert labels.mean() == pytest.approx(0.25, abs=0.03)
    assert np.allclose(image[labels == 1].mean(axis=0), [9, 1], atol=0.1)
    assert np.allclose(image[labels == 1].std(axis=0), 2, atol=0.1)
    assert np.array_equal(model.sample((200, 210), random_state=1).image, image)
    assert wrong(model.decode(image).labels, labels) < 0.002


def test_a_volume_beats_its_slices():
    truth = blobs((24, 50, 56), 3, width=4)
    volume = noisy(truth, 0.9)
    model = mm.TreeHMM(3, channel_axis=None).fit(volume)
    slices = np.stack(mm.segment(list(volume), 3))
    assert wrong(model.predict(volume), truth) < 0.8 * wrong(slices, truth)
    assert (
        model.decode(volume).labels.shape == model.sample(truth.shape).labels.shape == truth.shape
    )


def test_thick_slices_need_no_setting():
    truth = np.stack([blobs((48, 48), 2, seed=seed) for seed in range(10)])
    model = mm.TreeHMM(2, channel_axis=None).fit(noisy(truth, 0.5))
    assert np.diagonal(model.transitions_[0]).max() < 0.65
    assert wrong(model.predict(noisy(truth, 0.5)), truth) < 0.025


def test_an_unconverged_fit_warns():
    with pytest.warns(mm.ConvergenceWarning, match="max_iter"):
        assert not mm.TreeHMM(5, max_iter=1).fit(IMAGE).converged_


def test_a_model_rebuilt_from_its_attributes_keeps_its_crf():
    image = noisy(blobs((128, 128), 3), 0.7)
    model = mm.TreeHMM(3, emissions="full").fit(image)
    given = model.means_[:, 0], model.covariances_, model.transitions_
    extras = {"start": model.shares_, "emission_weight": model.emission_weight_}
    whole = mm.TreeHMM.from_parameters(*given, crf_weights=model.crf_weights_, **extras)
    bare = mm.TreeHMM.from_parameters(*given, **extras)
    assert np.array_equal(whole.crf_weights_, model.crf_weights_)
    assert bare.crf_weights_ is None
    labels = model.predict(image)
    assert np.mean(whole.predict(image) != labels) < 0.002 < np.mean(bare.predict(image) != labels)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"crf_weights": np.ones(5)}, "weights"),
        ({"features": "dct"}, "describes pixels"),
        ({"covariances": [[[1, 99], [0, 1]]] * 2}, "not symmetric"),
    ],
)
def test_from_parameters_refuses_what_it_cannot_obey(keywords, message):
    given = {"means": [[0, 0], [1, 1]], "covariances": 1, "transitions": np.full((2, 2, 2), 0.5)}
    with pytest.raises(ValueError, match=message):
        mm.TreeHMM.from_parameters(**given | keywords)


@pytest.mark.parametrize("variances", [(1, 9), (1e-8, 9)])
def test_narrow_margins_keep_the_evidence_of_states_with_one_mean(variances):
    image = np.random.default_rng(0).normal(size=(40, 50)) * np.sqrt(variances)[np.arange(50) // 25]
    even, plain = np.full((2, 2, 2), 0.5), np.eye(24)[23]
    model = mm.TreeHMM.from_parameters([0.0, 1e-4], variances, even, crf_weights=plain)
    logs = -0.5 * ((image[..., None] - [0, 1e-4]) ** 2 / variances + np.log(variances))
    assert np.allclose(model.predict_proba(image), softmax(logs, axis=-1), atol=2e-3)

"""The kernels behind training, each beside the same sums in plain NumPy."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from markovmesh import _native
from markovmesh._models.bias_field import BiasField
from markovmesh._models.emissions import Gaussians, Histograms, despike
from markovmesh._models.tree_prior import TreePrior
from scipy.special import ive, xlogy


def adjacent(shape):
    for site in np.ndindex(shape):
        for axis in range(3):
            if site[axis] + 1 < shape[axis]:
                yield site, tuple(at + (a == axis) for a, at in enumerate(site))


def labelled_residuals(shape, channels):
    rng = np.random.default_rng(0)
    labels = (np.indices(shape).sum(axis=0) // 7).astype(np.int16)
    labels[rng.random(shape) < 0.05] = -1
    residuals = rng.normal(0, 2, (*shape, channels)).round(1).astype(np.float32)
    residuals[labels < 0] = np.nan
    return residuals, labels


@pytest.mark.parametrize("shape", [(1, 1, 40), (1, 11, 19), (4, 6, 9)])
def test_residual_power(shape):
    residuals, labels = labelled_residuals(shape, 3)
    values = np.nan_to_num(residuals).clip(-3, 3).astype(float)
    pairs = [(a, b) for a, b in adjacent(shape) if min(labels[a], labels[b]) >= 0]
    on_edge = {site for a, b in pairs if labels[a] != labels[b] for site in (a, b)}
    near_edge = {site for pair in adjacent(shape) if on_edge & {*pair} for site in pair}
    inside = [pair for pair in pairs if not on_edge & {*pair}]
    present = [site for site in np.ndindex(shape) if labels[site] >= 0]
    inner, squares = [site for site in present if site not in near_edge], (values**2).sum(axis=-1)
    expected = [
        sum(values[a] @ values[b] for a, b in inside),
        sum(squares[a] + squares[b] for a, b in inside) / 2,
        *(
            total
            for sites in (inner, present)
            for total in (sum(squares[s] for s in sites), len(sites))
        ),
    ]
    assert _native.residual_power([residuals], [labels]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("has_field", [False, True])
def test_fields_are_ridge_regressions_on_each_states_pull(full, has_field):
    rng = np.random.default_rng(0)
    means, loadings, roots = (
        rng.normal(size=(4, 3)),
        rng.normal(size=(4, 3)),
        rng.normal(size=(4, 3, 3)),
    )
    matrices = (roots @ roots.swapaxes(1, 2) + np.eye(3)) * (1 if full else np.eye(3))
    values, terms = rng.normal(0, 4, (3, 50)).astype(np.float32), rng.normal(size=(20, 4))
    cells, images = rng.integers(0, 20, 50, np.uint32), np.uint32(np.arange(20) // 5 % 2)
    old, orders = rng.normal(size=(2, 4)) / 2, np.arange(4)
    field = (terms * old[images]).sum(axis=1)[cells]
    posteriors = rng.dirichlet(np.ones(4), 50).astype(np.float32)
    expected = np.zeros((2, 50))
    for mean, loading, matrix, chances in zip(means, loadings, matrices, posteriors.T, strict=True):
        direction = np.linalg.solve(matrix, loading)
        strength, pulls = direction @ loading, (values.T - mean) @ direction
        if has_field:
            errors = (pulls - strength * field) ** 2 / strength
            chances = chances * (errors < 25)
            chances = chances * min((chances.sum() + 20) / (chances @ errors + 20), 5)
        expected += [chances * pulls, chances * strength]
    covariances = matrices if full else np.diagonal(matrices, 0, 1, 2)[..., None]
    bias_field = BiasField(loadings[:, None], None, None)
    model = Gaussians(np.ones((4, 1)), means[:, None], covariances[:, None], bias_field)
    fitter = _native.BiasFieldFitter(values.T, cells, images, terms, orders.tolist())
    assert np.allclose(fitter.at_sites(old), field, atol=1e-6)
    assert fitter.mean_square(old) == pytest.approx(np.mean(field**2))
    fields = fitter.refit(model.native, old if has_field else None, posteriors, False)
    for image, found in enumerate(fields):
        own = images[cells] == image
        rows, (targets, weights) = terms[cells[own]], expected[:, own]
        normal = (rows.T * weights) @ rows + np.diag((1e-4 * orders**2 + 1e-6) * weights.sum())
        assert np.allclose(found, np.linalg.solve(normal, targets @ rows), atol=1e-4)


@pytest.mark.parametrize("channels", [1, 2, 3])
@pytest.mark.parametrize("shaded", [False, True])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.usefixtures("each_instruction_set")
def test_the_moments_are_the_posteriors_weighted_sums(channels, shaded, full):
    rng = np.random.default_rng(0)
    model = Gaussians.around(rng.normal(size=(3, channels)), full=full)
    loadings = rng.normal(size=model.centres.shape) * shaded
    model = replace(model, bias_field=BiasField(loadings, None, None) if shaded else None)
    sites = rng.normal(size=(1, 9, 11, channels + shaded)).astype(np.float32)
    sites[0, 2, 3:6, :channels] = np.nan
    prior = TreePrior.counted(rng.random((3, 3, 3)))
    moments, _, _, (posteriors,) = prior.e_step([sites], model, trees=1, seed=0, posteriors=True)
    present = ~np.isnan(sites[..., 0])
    x, f = sites[present][:, :channels], sites[present][:, -1:] * shaded
    for state, found in enumerate(moments):
        r, weights = x - model.centres[state] - f * loadings[state], posteriors[present][:, state]
        terms = np.broadcast_arrays(1, r, r * r, f, f * f, f * r)
        assert np.allclose(found[:, :6], np.einsum("s,tsc->ct", weights, terms), atol=1e-3)
        if model.is_full:
            assert np.allclose(found[:, 6:], np.tril((weights * r.T) @ r, -1), atol=1e-3)


@pytest.mark.usefixtures("each_instruction_set")
def test_a_pooled_update_weighs_the_states_and_an_empty_one_keeps_its_mean():
    rng = np.random.default_rng(0)
    labels = (rng.random((1, 40, 50)) < 0.2).astype(np.int16)
    values = (rng.normal(size=(1, 40, 50, 2)) * (1 + labels[..., None])).astype(np.float32)
    start = Gaussians.around(np.full((3, 2), 0.5), full=True).shared(np.full(3, 1 / 3))
    model = start.updated(start.native.moments([values], [labels]), np.zeros(2))
    expected = sum((labels == k).mean() * np.cov(values[labels == k].T, bias=True) for k in (0, 1))
    assert np.allclose(model.state_covariances, expected, atol=1e-3)
    assert (model.means[2] == 0.5).all()


def merged_log_prob(names, moments, pairs):
    """What merging maximises, worked out afresh for one grouping of the states."""
    members = np.equal.outer(np.unique(names), names).astype(float)
    counts, sums, squares = np.einsum("gk,kcm->mgc", members, moments)
    pairs = members @ pairs @ members.T
    shares = xlogy(pairs.sum(axis=1), pairs.sum(axis=1)).sum()
    emissions = -0.5 * (counts * np.log(squares / counts - (sums / counts) ** 2)).sum()
    return emissions + shares + 1.3 * (xlogy(pairs, pairs).sum() - 2 * shares)


@pytest.mark.parametrize("seed", range(5))
def test_each_merge_is_the_best_of_all_pairs(seed):
    rng = np.random.default_rng(seed)
    triples = rng.poisson(8 * rng.random((8, 8, 7)) ** 6).astype(float)
    means = rng.normal(size=(7, 2))
    powers = np.stack([np.ones_like(means), means, means**2 + rng.random((7, 2))], axis=-1)
    moments = triples.sum(axis=(0, 1))[:, None, None] * powers
    pairs = triples[:-1, :-1].sum(axis=0) + triples[:-1, :-1].sum(axis=1)
    pairs, names = (pairs + pairs.T) / 4, np.arange(7)
    for wanted in range(6, 0, -1):
        trials = [
            np.where(names == b, a, names) for a, b in itertools.combinations(np.unique(names), 2)
        ]
        names = max(trials, key=lambda trial: merged_log_prob(trial, moments, pairs))
        found = _native.merge_states(moments, triples, np.zeros(2), wanted)
        assert found == np.unique(names, return_inverse=True)[1].tolist()


@pytest.mark.parametrize("channels", [1, 3, 5])
@pytest.mark.parametrize("count", [1, 4, 6])
@pytest.mark.usefixtures("each_instruction_set")
def test_kmeans_labels_each_point_with_its_nearest_centre(channels, count):
    rng = np.random.default_rng(0)
    centres = 20 * rng.permutation(count * channels).reshape(count, channels)
    truth = rng.integers(count, size=(1, 7, 43))
    sites = (centres[truth] + rng.normal(size=(*truth.shape, channels))).astype(np.float32)
    found = _native.kmeans_fit(sites.reshape(-1, channels), count, 2, 0)
    means = np.array([sites[truth == k].mean(axis=0) for k in range(count)])
    assert np.allclose(np.sort(found, axis=0), np.sort(means, axis=0), atol=1e-3)
    sites[rng.random(sites.shape) < 0.2] = np.nan
    nearest = np.nansum((sites[..., None, :] - found) ** 2, axis=-1).argmin(axis=-1)
    (labels,) = _native.kmeans_assign([sites], found)
    assert (labels == np.where(np.isnan(sites).all(axis=-1), -1, nearest)).all()


@pytest.mark.parametrize(("count", "first", "more"), [(50, 7, 5), (300, 130, 8), (9, 7, 5)])
@pytest.mark.usefixtures("each_instruction_set")
def test_farthest_points(count, first, more):
    points = np.random.default_rng(0).integers(0, 1000, (count, 4)).astype(np.float32)
    chosen = list(range(first))
    while len(chosen) < min(count, first + more):
        chosen.append(((points[:, None] - points[chosen]) ** 2).sum(axis=-1).min(axis=1).argmax())
    assert _native.farthest(points, first, more) == chosen[first:]


def test_units_of_whole_numbers_reals_constants_and_nothing():
    rng = np.random.default_rng(0)
    levels, reals = 3.0 * rng.integers(0, 200, 401) + 7, rng.normal(5, 0.01, 401)
    values = np.stack([levels, reals, np.full(401, -4.0), np.full(401, np.nan)], axis=1)
    offset, step, unit, floor = _native.find_units(values, np.add(values, [3, 0.001, 0, 0]))
    assert offset.tolist() == [np.median(levels), np.median(reals), -4, 0]
    assert step[0] == pytest.approx(3 / 16)
    assert step[1] < 1e-9 * reals.std()
    assert (step / unit)[:2] == pytest.approx([levels.std(), reals.std()])
    # Rounding to whole steps for the first, and a tenth of the noise for the second.
    assert floor[:2] ** 0.5 == pytest.approx([3 / 12**0.5 / levels.std(), 1e-4 / reals.std()])
    assert (floor > 0).all()


@pytest.mark.parametrize("shape", [(1, 1, 70001), (1, 5, 3001), (3, 7, 9)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.usefixtures("each_instruction_set")
def test_scaling_in_pieces(shape, order):
    rng = np.random.default_rng(0)
    values = np.asarray(rng.integers(0, 999, (*shape, 3), np.uint16), order=order)
    valid, (offset, step, unit) = rng.random(shape) < 0.9, 1 + rng.random((3, 3))
    (found,) = _native.scale([(values, valid)], offset, step, unit, None)
    expected = np.where(valid[..., None], np.rint((values - offset) / step) * unit, np.nan)
    assert np.allclose(found, expected, equal_nan=True)


@pytest.mark.usefixtures("each_instruction_set")
def test_the_survey_of_a_wide_image_gives_each_tiles_range():
    values = np.random.default_rng(0).random((1, 8, 3000, 2))
    counts, ranges = _native.tile_stats((values, None), (1, 4, 10))
    tiles = values[0].reshape(2, 4, 300, 10, 2).swapaxes(1, 2).reshape(600, 2, 2, 10, 2)
    blocks = np.lib.stride_tricks.sliding_window_view(tiles, 2, axis=3)
    assert (counts == 40).all()
    assert (ranges[..., 0] == blocks.max(axis=(2, 5)).min(axis=(1, 2))).all()
    assert (ranges[..., 1] == blocks.min(axis=(2, 5)).max(axis=(1, 2))).all()


def test_em_recovers_a_field_with_added_light_and_gain():
    rng = np.random.default_rng(0)
    means = np.array([[1.0, 2], [3, 3], [6, 4]])
    loadings, labels = [0.3, 0.1] + 0.05 * means, rng.integers(0, 3, (1, 100, 100))
    ramp = (np.arange(100) - 49.5) / np.arange(100).std()
    values = means[labels] + ramp[:, None] * loadings[labels]
    values = np.float32(values + rng.normal(0, 0.05, values.shape))
    cells, terms = np.tile(np.arange(100, dtype=np.uint32), 100), np.vander(ramp, 3, True)
    fitter = _native.BiasFieldFitter(
        values.reshape(-1, 2), cells, np.zeros(100, np.uint32), terms, [0, 1, 2]
    )
    patches = _native.TrainingSet([values], np.zeros(2), fitter)
    start = Gaussians.around(means, full=True, variance=0.2)
    start = replace(start, bias_field=BiasField(np.full((3, 1, 2), 0.2), None, None))
    model = TreePrior.counted(np.ones((3, 3, 3))).model(start, seed=0)
    model = model.with_bias_fields(np.array([[0.3, 1, 0.2]]), False)
    for _ in range(15):
        model, _ = model.em_step(patches)
    emissions, _, _, fields = model.parts()
    found = start.following(emissions, fields)
    assert np.allclose(fields, [[0, 1, 0]], atol=0.005)
    assert np.allclose(found.bias_field.loadings[:, 0], loadings, atol=0.005)
    assert np.allclose(found.means, means, atol=0.005)


def test_a_gap_is_shared_between_the_labels_at_its_ends():
    labels = np.int16([[[-1, 0, -1, -1, -1, 1, 1, -1]]])
    pairs = _native.count_pairs([labels], 2, bridge_gaps=True)
    assert pairs.tolist() == [[[0, 0], [0, 0]], [[0, 0], [0, 0]], [[1.5, 1], [0, 2.5]]]


@pytest.mark.parametrize("floor", [0, 0.01, 3])
def test_histograms_are_blurred_by_the_discrete_gaussian(floor):
    counts = np.random.default_rng(0).poisson(np.hanning(32) ** 8 * 9, (2, 1, 32)).astype(float)
    counts[1] = 0
    flat, bins = (
        Histograms(np.full((2, 1, 32), 1 / 32), np.zeros(1), np.full(1, 8.0)),
        np.arange(32),
    )
    found, empty = flat.updated(counts, np.full(1, floor, float)).bin_probabilities[:, 0]
    shares = counts[0, 0] / counts.sum()
    squares = (bins - shares @ bins) ** 2
    blur = shares @ squares * counts.sum() ** -0.4 + floor * 4**2
    expected = ive(bins[:, None] - bins, blur) @ shares + 1e-5 / (1 + squares)
    assert np.allclose(found, expected / expected.sum(), rtol=1e-6, atol=0)
    assert (empty == 1 / 32).all()


def test_the_meshs_tables_are_frequencies_that_lean_on_each_neighbour():
    def normalised(counts):
        return counts / counts.sum(axis=-1, keepdims=True)

    counts = np.random.default_rng(0).poisson(0.7, (5, 5, 4)).astype(float)
    counts[1, 2] = 0
    table, _, first_row, first_col, contexts, shares = _native.estimate_mesh_transitions(counts)
    assert np.allclose(shares, normalised(counts.sum(axis=(0, 1)) + 1e-3))
    left, up = (normalised(counts.sum(axis)[:-1] + (shares + 0.0025) / 2) for axis in (1, 0))
    guess = normalised(np.sqrt(left[:, None] * up))
    assert np.allclose(table, normalised(counts[:-1, :-1] + guess / 2))
    assert np.allclose(first_row, normalised(counts[:-1, -1] + left / 2))
    assert np.allclose(first_col, normalised(counts[-1, :-1] + up / 2))
    assert np.allclose(contexts, counts[:-1, :-1].sum(axis=-1) / counts[:-1, :-1].sum())


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 200), (1, 90, 1), (1, 9, 70), (3, 4, 30)])
def test_spikes_stand_out_from_every_neighbour(shape):
    rng = np.random.default_rng(0)
    values = (rng.standard_cauchy((*shape, 2)) / 4).astype(np.float32)
    values[rng.random(values.shape) < 0.1] = np.nan
    limits, expected = [1.0, 2.0], values.copy()
    for site, channel in itertools.product(np.ndindex(shape), range(2)):
        others = [
            values[b if a == site else a][channel] for a, b in adjacent(shape) if site in (a, b)
        ]
        if others := [other for other in others if other == other]:
            calm = values[site][channel].clip(min(others), max(others))
            if abs(values[site][channel] - calm) > limits[channel]:
                expected[site][channel] = calm
    np.testing.assert_array_equal(despike([values], np.array(limits))[0], expected)


@pytest.mark.usefixtures("each_instruction_set")
def test_heavy_tails_limit_how_far_a_state_trails_the_best():
    values = np.float32([0.1, 2.4, 9, 500]).reshape(1, 1, 4, 1)
    model = Gaussians.around(np.array([[0.0], [5.0]]), full=False)
    (plain,), (tailed,) = (
        m.native.scores([values]) for m in (model, replace(model, outlier_level=-6))
    )
    lags = plain.max(axis=-1, keepdims=True) - plain
    expected = np.minimum(lags, 6 + np.log1p(2 * lags))
    # The logarithm there is a rough one.
    assert np.allclose(plain.max(axis=-1, keepdims=True) - tailed, expected, atol=0.1)

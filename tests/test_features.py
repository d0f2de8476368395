"""Feature and emission kernels against SciPy and scikit-image."""

import markovmesh as mm
import numpy as np
import pytest
from markovmesh import _native
from markovmesh._features.pca import pca
from markovmesh._models.bias_field import BiasField
from markovmesh._models.emissions import Gaussians, Histograms
from markovmesh._models.mesh_prior import MeshPrior
from scipy import fft, ndimage
from scipy.special import logsumexp, softmax
from skimage import color
from synthetic import blobs, noisy, wrong

RGB = np.random.default_rng(0).random((1, 19, 21, 3), np.float32)


@pytest.mark.parametrize("space", ["yuv", "lab", "luv"])
@pytest.mark.usefixtures("each_instruction_set")
def test_colour_spaces(space):
    (ours,) = _native.convert_colour([RGB], space)
    # The published matrices differ in their fourth digit.
    assert np.allclose(
        ours, getattr(color, f"rgb2{space}")(RGB), atol=1e-4 if space == "yuv" else 0.03
    )


@pytest.mark.usefixtures("each_instruction_set")
def test_block_dct_in_zigzag_order_with_partial_blocks():
    (ours,) = _native.block_dct([RGB], 8, 6)
    for row, col, channel in np.ndindex(3, 3, 3):
        part = RGB[0, 8 * row : 8 * row + 8, 8 * col : 8 * col + 8, channel]
        block = np.full((8, 8), part.mean())
        block[: len(part), : part.shape[1]] = part
        expected = fft.dctn(block, norm="ortho")[[0, 0, 1, 2, 1, 0], [0, 1, 0, 0, 1, 2]]
        assert np.allclose(ours[0, row, col, 6 * channel : 6 * channel + 6], expected, atol=1e-5)


def test_blur_and_despeckle_step_over_gaps():
    values = np.random.default_rng(0).random((4, 9, 11, 1), np.float32)
    values[1, 3:5, 4] = np.nan
    box = np.ones((3, 3, 3, 1))
    sums, weights = (
        ndimage.convolve(a, box, mode="constant")
        for a in (np.nan_to_num(values), 1.0 - np.isnan(values))
    )
    assert np.allclose(
        _native.blur([values], 1)[0], sums / weights + 0 * values, atol=1e-6, equal_nan=True
    )
    cross = ndimage.generate_binary_structure(3, 1)[..., None]
    cross[1, 1, 1] = False
    low, high = (
        ndimage.generic_filter(values, extreme, footprint=cross, mode="constant", cval=np.nan)
        for extreme in (np.nanmin, np.nanmax)
    )
    assert np.array_equal(_native.despeckle([values])[0], values.clip(low, high), equal_nan=True)


@pytest.mark.usefixtures("each_instruction_set")
def test_projection_is_weighted_least_squares_on_the_channels_present():
    rng = np.random.default_rng(0)
    basis, weights, values = (
        rng.normal(size=(23, 9)),
        rng.uniform(1, 9, 23),
        rng.normal(size=(1, 1, 4, 23)),
    )
    values[0, 0, 1, :5] = values[0, 0, 2] = np.nan
    fine = np.full(23, 2.0**-30)
    (ours,) = _native.scale([(values, None)], 0 * fine, fine, fine, (basis, weights))
    for site in (0, 1, 3):
        known = ~np.isnan(values[0, 0, site])
        weighted = basis[known].T * weights[known]
        expected = np.linalg.solve(
            weighted @ basis[known] + np.eye(9), weighted @ values[0, 0, site, known]
        )
        assert np.allclose(ours[0, 0, site], expected, atol=1e-5)
    assert np.isnan(ours[0, 0, 2]).all()


def log_likelihood(emissions, sites):
    """With one state, the joint log-probability is the sum of the log-emissions."""
    mesh = MeshPrior.given(np.ones((1, 1, 1)), None, None, None)
    return mesh.model(emissions).decode([sites])[0][1]


@pytest.mark.parametrize("sites", [1, 8, 300])
@pytest.mark.parametrize(
    ("components", "channels", "full"),
    [(1, 1, False), (3, 1, False), (1, 3, False), (3, 2, False), (1, 5, True), (3, 3, True)],
)
@pytest.mark.parametrize(("gaps", "shaded"), [(0, False), (0, True), (0.3, False), (0.3, True)])
@pytest.mark.usefixtures("each_instruction_set")
def test_gaussians_marginalise_missing_channels(sites, components, channels, full, gaps, shaded):
    rng, shape = np.random.default_rng(sites), (2, components, channels)
    roots = rng.normal(size=(*shape, channels + 2))
    matrices = roots @ roots.swapaxes(-1, -2)
    covariances = matrices if full else np.diagonal(matrices, 0, -2, -1)[..., None].copy()
    loadings, field = rng.normal(size=shape) * shaded, rng.normal(size=(sites, 1))
    model = Gaussians(
        rng.dirichlet(np.ones(components), 2),
        rng.normal(size=shape),
        covariances,
        BiasField(loadings, None, None) if shaded else None,
    )
    values = rng.normal(size=(sites, channels))
    # Whole sites are missing anywhere, and single channels only in the second half.
    values[rng.random(sites) < gaps] = np.nan
    values[sites // 2 :][rng.random(values.shape)[sites // 2 :] < gaps] = np.nan
    residuals = values[:, None, None] - model.centres - field[..., None, None] * loadings
    # A missing channel is given a residual of 0, apart from the others, and a density of 1.
    known = ~np.isnan(values)[:, None, None]
    both = known[..., :, None] & known[..., None, :]
    spreads = np.where(both, 2 * np.pi * model.matrices, np.eye(channels))
    r = np.nan_to_num(residuals)
    squares = (r * np.linalg.solve(spreads, r[..., None])[..., 0]).sum(axis=-1)
    logs = np.log(model.weights) - np.pi * squares - np.linalg.slogdet(spreads)[1] / 2

    image = np.float32(np.hstack([values, field][: 1 + shaded]))[None, None]
    (scores,) = model.native.scores([image])
    assert np.allclose(scores[0, 0], logsumexp(logs, axis=-1), rtol=1e-5, atol=1e-5)
    labels = rng.integers(2, size=sites, dtype=np.int16)
    shares = softmax(logs, axis=-1) * np.eye(2)[labels][..., None]
    terms = np.broadcast_arrays(known, r, r * r)
    expected = np.einsum("skm,tskmc->kmct", shares, terms).reshape(-1, channels, 3)
    moments = model.native.moments([image], [labels[None, None]])
    assert np.allclose(moments[..., :3], expected, rtol=1e-4, atol=1e-3)


@pytest.mark.usefixtures("each_instruction_set")
def test_histogram_scores():
    shares = np.array([[[0.1, 0.2, 0.7], [0.5, 0.25, 0.25]]])
    model = Histograms(shares, np.array([0.0, -3]), np.array([3.0, 3]))
    values = np.array([[[[0.5, 2], [9, np.nan], [-9, -3]]]], np.float32)
    assert log_likelihood(model, values) == pytest.approx(
        np.log([0.1, 0.125, 0.7, 0.1, 0.25]).sum()
    )


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.usefixtures("each_instruction_set")
def test_the_update_gives_each_labels_mean_and_covariance(full):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(1, 50, 61, 3)) @ rng.normal(size=(3, 3)) + 2).astype(np.float32)
    labels = rng.integers(-1, 2, values.shape[:3]).astype(np.int16)
    start = Gaussians.around(np.ones((2, 3)), full=full)
    model = start.updated(start.native.moments([values], [labels]), np.zeros(3))
    for state in range(2):
        own = values[labels == state]
        assert np.allclose(model.means[state], own.mean(axis=0), atol=1e-4)
        expected = np.cov(own.T, bias=True) * (1 if full else np.eye(3))
        assert np.allclose(model.state_covariances[state], expected, atol=1e-3)


@pytest.mark.parametrize(
    "features", ["yuv", "lab", "luv", "dct", np.sqrt, lambda image: image[::4, ::4]]
)
@pytest.mark.parametrize("grey", [False, True])
def test_every_feature_set_labels_pixels_and_renders_colours(features, grey):
    truth = np.kron(blobs((12, 14), 2, width=2), np.ones((8, 8), int))
    colours = np.array([60, 190] if grey else [[90, 40, 30], [120, 200, 220]])
    image = noisy(colours[truth], 6).astype(np.uint8)
    valid = np.ones(truth.shape, bool)
    valid[4:20, 4:12] = False
    model = mm.TreeHMM(2, features=features)
    labels = model.fit_predict(image, mask=valid)
    assert wrong(labels, np.where(valid, truth, -1)) < 0.002
    assert np.abs(model.render(truth).astype(int) - colours[truth]).max() <= 4


def test_the_leading_components_of_many_channels_are_the_exact_ones():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(900, 3)) * [3, 2, 1] @ rng.normal(size=(3, 600))
    points += rng.normal(size=points.shape)
    variances, directions = pca(points)
    _, sizes, exact = np.linalg.svd(points, full_matrices=False)
    np.testing.assert_allclose(variances[:3], sizes[:3] ** 2 / 900)
    np.testing.assert_allclose(np.abs(exact[:3] @ directions[:, :3]), np.eye(3), atol=1e-6)

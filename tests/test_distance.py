"""`distance` and `pairwise_distances`."""

import markovmesh as mm
import numpy as np
import pytest
from markovmesh._retrieval import distances
from numpy.testing import assert_allclose, assert_array_equal
from patterned import KINDS, scene
from skimage import data
from sklearn.cluster import AgglomerativeClustering

FACE = data.astronaut()[::4, ::4]
CELLS = data.immunohistochemistry()[::4, ::4]
SETTINGS = [
    {"features": features, "region_sizes": sizes}
    for features in ("appearance", "pixels")
    for sizes in (False, True)
]


@pytest.mark.parametrize("sizes", [{}, {"region_sizes": True}])
def test_pixels_give_equations_11_and_12(sizes):
    one, two = (mm.MeshHMM(4, **sizes).fit(image) for image in (FACE, CELLS))
    forward, back = one.score(FACE) - one.score(CELLS), two.score(CELLS) - two.score(FACE)
    options = {"features": "pixels", "n_states": 4, **sizes}
    assert mm.distance(FACE, CELLS, symmetric=False, **options) == pytest.approx(forward)
    assert mm.distance(FACE, CELLS, **options) == pytest.approx((forward + back) / 2)


@pytest.mark.parametrize("options", SETTINGS)
def test_the_triangle_of_the_paper(options):
    composite = np.hstack([FACE[:, :64], CELLS[:, 64:]])
    matrix = mm.pairwise_distances([FACE, CELLS, composite, FACE.copy()], **options)
    assert 0 < matrix[2, :2].min() <= matrix[2, :2].max() < matrix[0, 1]
    assert matrix[0, 3] == 0
    assert matrix[0, 1] == mm.distance(CELLS, FACE, **options)


@pytest.mark.parametrize("options", SETTINGS)
def test_scrambling_counts_and_a_pan_hardly_does(options):
    tiles = FACE.reshape(8, 16, 8, 16, 3).swapaxes(1, 2).reshape(64, 16, 16, 3)
    series = []
    for swaps in (0, 1, 5, 10):
        order, chosen = np.arange(64), np.random.default_rng(0).permutation(64)[: 2 * swaps]
        order[chosen] = chosen.reshape(-1, 2)[:, ::-1].ravel()
        series.append(tiles[order].reshape(8, 8, 16, 16, 3).swapaxes(1, 2).reshape(FACE.shape))
    assert (np.diff(mm.pairwise_distances(series, **options)[0]) > 0).all()
    views = mm.pairwise_distances([FACE[:, :96], FACE[:, 24:120], CELLS], **options)
    assert views[0, 1] < views[0, 2] / 5


def test_only_the_asymmetric_distance_can_be_negative():
    plain = np.broadcast_to(FACE[-1, -1], FACE.shape)
    assert mm.distance(FACE, plain, symmetric=False, features="pixels") < 0
    assert mm.distance(FACE, plain, features="pixels") > 0


@pytest.mark.parametrize("features", ["appearance", "pixels", "lab"])
def test_the_matrix_goes_into_scikit_learn(features):
    images = [scene(kind, 0, (40, 48)) for kind in KINDS for _ in range(3)]
    for place, image in enumerate(images):
        image[place, 0, 0] ^= 1
    matrix = mm.pairwise_distances(images, features=features, n_states=3)
    assert_array_equal(matrix, matrix.T)
    assert matrix.min() == 0 and not np.diagonal(matrix).any()
    groups = AgglomerativeClustering(3, metric="precomputed", linkage="average").fit_predict(matrix)
    assert_array_equal(groups, groups[::3].repeat(3))
    assert_array_equal(
        matrix, mm.pairwise_distances(images, features=features, n_states=3, n_jobs=1)
    )


@pytest.mark.parametrize("features", ["appearance", "pixels", "lab"])
def test_a_grey_image_s_model_sees_colour(features):
    grey = data.camera()[::4, ::4] // 2 + 64
    tinted = (grey[..., None] + np.array([50, -20, -30])).astype(np.uint8)
    assert mm.distance(grey, np.dstack([grey] * 3), features=features) == 0
    assert mm.distance(grey, tinted, features=features, symmetric=False) > 1


def test_the_type_of_the_values_does_not_matter():
    expected = mm.distance(FACE, CELLS)
    assert mm.distance(FACE / 255, CELLS * np.uint16(257)) == pytest.approx(expected, rel=0.02)
    bands_first = (np.moveaxis(image, -1, 0) for image in (FACE, CELLS))
    assert mm.distance(*bands_first, channel_axis=0) == expected


@pytest.mark.parametrize("features", ["appearance", "pixels"])
def test_masked_pixels_influence_nothing(features):
    mask = np.indices(FACE.shape[:2]).sum(axis=0) < 150
    spoiled = np.where(mask[..., None], FACE, CELLS)
    assert mm.distance(FACE, spoiled, mask=mask, features=features) == 0
    assert mm.distance(FACE, spoiled, mask=(mask, None), features=features) > 0


@pytest.mark.parametrize("features", ["pixels", "lab"])
def test_fitted_models_stand_for_their_images(features):
    images = [scene("stripes", 0), scene("stripes", 1), scene("blobs", 0)]
    models = [mm.MeshHMM(2, features=features).fit(image) for image in images]
    expected = mm.pairwise_distances(images, features=features, n_states=2)
    # A drawing has neither the shares nor the shapes of its image exactly.
    assert_allclose(mm.pairwise_distances(models), expected, rtol=0.35)
    assert mm.distance(models[0], images[2]) == pytest.approx(expected[0, 2], rel=0.35)
    assert mm.distance(images[0], models[0]) == pytest.approx(0, abs=1e-3)
    assert mm.distance(models[0], models[0], symmetric=False) == 0


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (3, 2, 3), (40, 40)])
def test_flat_and_tiny_images_are_ordinary(shape):
    black = np.zeros(shape, np.uint8)
    assert mm.distance(black, black) == 0
    assert 0 < mm.distance(black, black + 200) < np.inf


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.full((9, 9), np.nan), {}, "no valid pixel"),
        (np.full((9, 9), np.inf), {}, "infinity"),
        (np.zeros((9, 9, 4)), {}, "4 channel"),
        (FACE, {"features": "sift"}, "choose from 'appearance'"),
        (FACE, {"n_states": 0}, "n_states is 0"),
        (FACE / 255, {"features": "pixels"}, "same scale"),
    ],
)
def test_bad_input_is_named(image, options, message):
    with pytest.raises(ValueError, match=message):
        mm.distance(FACE, image, **options)


def test_large_images_are_scored_in_tiles(monkeypatch):
    rng = np.random.default_rng(0)
    a, b = (np.indices((96, 96))[axis] // 24 + rng.normal(0, 0.2, (96, 96)) for axis in (0, 1))
    a, whole = a + 0.5, mm.distance(a + 0.5, b, features="pixels", n_states=4)
    shapes, score = [], distances.score_images

    def recording(model, images, refine):
        images = list(images)
        shapes.extend(image.user_shape for image in images)
        return score(model, images, refine=refine)

    monkeypatch.setattr(distances, "_TILE_SITES", 48 * 48)
    monkeypatch.setattr(distances, "score_images", recording)
    # Each tile begins afresh, which costs a little along its first row and column.
    assert mm.distance(a, b, features="pixels", n_states=4) == pytest.approx(whole, rel=0.05)
    assert set(shapes) == {(48, 48)}

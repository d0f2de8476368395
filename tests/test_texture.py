"""`features="texture"`, and the merging of regions that its training starts from."""

import itertools

import markovmesh as mm
import numpy as np
import pytest
from markovmesh import _native
from markovmesh._cli import main
from markovmesh._features.preprocessor import Budget, gather
from markovmesh._features.registry import opener_for
from markovmesh._input.source import ImageSource
from markovmesh._tiling import grid
from markovmesh._training.texture_init import _TextureClustering
from skimage import data, transform


def weave(shape=(150, 210), grain=1, seed=0, flipped=False):
    """Upright streaks, level streaks and plain noise, all of one mean and one variance."""
    rng = np.random.default_rng(seed)
    rows, cols = np.indices(shape)
    truth = ((cols + 0.3 * rows) * 5 / (shape[1] + 0.3 * shape[0])).astype(int) % 3
    truth = truth[::-1, ::-1] if flipped else truth
    layers = [
        rng.normal(128, 30, shape)[rows // (grain * tall), cols // (grain * wide)]
        for tall, wide in [(6, 1), (1, 6), (1, 1)]
    ]
    return np.choose(truth, layers).clip(0, 255).astype(np.uint8), truth


def disc(shape=(130, 170)):
    rows, cols = np.indices(shape)
    truth = np.hypot(rows - 61, cols - 83) < 43
    image = np.where(truth[..., None], [220, 190, 60], [30, 60, 140])
    return (image + np.random.default_rng(0).normal(0, 4, image.shape)).astype(np.uint8), truth


def error(labels, truth):
    orders = itertools.permutations(range(int(truth.max()) + 1))
    return min(np.mean(labels != np.array(order)[truth.astype(int)]) for order in orders)


@pytest.mark.parametrize("estimator", [mm.TreeHMM, mm.MeshHMM])
def test_materials_of_equal_brightness_are_told_apart(estimator):
    image, truth = weave()
    assert error(estimator(3, features="texture").fit_predict(image), truth) < 0.12


def test_boundaries_follow_edges_and_not_blocks():
    image, truth = disc()
    labels = mm.segment(image, 2, features="texture", texture_scale=8)
    # Whole blocks could do no better than 2%.
    assert np.mean(labels != truth) < 0.003


def test_plain_objects_that_recur_have_no_halo():
    image, truth = (np.tile(part, (2, 3, 1)[: part.ndim]) for part in disc())
    assert np.mean(mm.segment(image, 2, features="texture") != truth) < 0.005


def test_the_scale_follows_the_grain_or_the_user():
    fine, coarse = (
        mm.TreeHMM(3, features="texture").fit(weave((600, 600), grain)[0]) for grain in (1, 8)
    )
    assert coarse.texture_scale_ >= 2 * fine.texture_scale_
    image = weave()[0]
    given = mm.TreeHMM(3, features="texture", texture_scale=7).fit(image)
    assert given.texture_scale_ == 7
    assert (given.predict(image) == mm.segment(image, 3, features="texture", texture_scale=7)).all()
    assert mm.MeshHMM(2).fit(image).texture_scale_ is None


@pytest.mark.parametrize("scale", [0, 129, 2.5, "fine", None, True])
def test_a_bad_scale_is_named(scale):
    with pytest.raises(ValueError, match="texture_scale is"):
        mm.segment(weave()[0], 2, features="texture", texture_scale=scale)


def test_a_scale_needs_texture():
    with pytest.raises(ValueError, match="needs features='texture'"):
        mm.segment(weave()[0], 2, texture_scale=8)


def test_auto_counts_materials():
    assert mm.TreeHMM("auto", features="texture").fit(weave((250, 350))[0]).n_states_ == 3
    noise = np.random.default_rng(1).normal(size=(150, 200))
    assert not mm.segment(noise, features="texture").any()


def test_a_list_shares_its_labels():
    (first, a), (second, b) = weave(), weave((140, 260), seed=1, flipped=True)
    labels = mm.segment([first, second], 3, features="texture")
    joined = np.concatenate([part.ravel() for part in labels])
    assert error(joined, np.concatenate([a.ravel(), b.ravel()])) < 0.12


@pytest.mark.parametrize("name", ["chelsea", "coffee", "astronaut", "coins"])
def test_a_photograph_is_the_same_in_a_list(name):
    image = getattr(data, name)()
    alone = mm.segment(image, 6, features="texture")
    for labels in mm.segment([image, image], 6, features="texture"):
        assert np.mean(labels != alone) < 0.02


def test_different_photographs_share_their_regions():
    image = data.coffee()
    alone = mm.segment(image, 4, features="texture")
    blank = np.full(image.shape, np.nan)
    first, none, mirrored = mm.segment(
        [image / 255, blank, image[:, ::-1] / 255], 4, features="texture"
    )
    assert np.mean(first != mirrored[:, ::-1]) < 0.1
    assert error(first, alone) < 0.1
    assert (none == -1).all()


@pytest.mark.parametrize("sites", [1500, 6000, 14000])
def test_regions_are_found_in_a_sample_of_patches(sites):
    # In no single patch are there three regions to find.
    truth = np.indices((512, 512))[1] // 200
    image = (60 + 60 * truth + np.random.default_rng(0).normal(0, 3, truth.shape)).astype(np.uint8)
    images = ImageSource(image, None, "auto", None, opener_for("texture"))
    preprocessor, sample = gather(images, "texture", lambda _: Budget(sites), 0, scale=4)
    assert len(sample.patches) > 2
    regions = _TextureClustering.of(preprocessor, sample, 0).regions(3)
    expected = [truth[None, ::4, ::4][patch.box] for patch in sample.patches]
    assert error(regions, np.concatenate(expected, axis=None)) < 0.03


def test_perspective_does_not_split_a_material():
    rows, cols = np.indices((384, 384))
    truth = ((rows + 30 * np.sin(cols / 43)) / 96).clip(0, 3).astype(int) % 3
    sources = [data.brick(), data.grass(), data.gravel()]
    layers = [transform.rescale(x - x.mean(), 0.75, anti_aliasing=True) + 120 for x in sources]
    image = np.choose(truth, layers).clip(0, 255).astype(np.uint8)
    assert error(mm.segment(image, 3, features="texture"), truth) < 0.1


def test_a_material_that_is_turned_is_another():
    truth = (np.indices((512, 512)) // 128).sum(axis=0) % 3
    image = np.choose(truth, [data.brick(), data.brick().T, data.gravel()])
    assert error(mm.segment(image, 3, features="texture"), truth) < 0.12


def test_uneven_materials_of_distinct_colours_recur():
    truth = (np.indices((384, 384)) // 96).sum(axis=0) % 3
    layers = [
        data.hubble_deep_field()[:768:2, :768:2],
        data.immunohistochemistry()[:384, :384] * [1, 0.5, 1],
        data.brick()[:384, :384, None] * [0.7, 1.1, 0.5],
    ]
    image = np.choose(truth[..., None], layers).astype(np.uint8)
    assert error(mm.segment(image, 3, features="texture"), truth) < 0.08


def test_no_iterations_are_reported_where_none_ran():
    image = weave()[0]
    model = mm.TreeHMM(3, features="texture").fit(image)
    assert (model.n_iter_, model.history_.size) == (0, 0)
    assert mm.TreeHMM(3, features="texture", training="viterbi").fit(image).n_iter_ > 0


def test_masked_pixels_influence_nothing():
    image, truth = weave()
    mask = np.ones(image.shape, bool)
    mask[33:71, 50:101] = mask[:, 160:171] = False
    labels = mm.segment(image, 3, features="texture", mask=mask)
    assert ((labels == -1) == ~mask).all()
    assert error(labels[mask], truth[mask]) < 0.15
    assert (mm.segment(image * mask, 3, features="texture", mask=mask) == labels).all()


def test_probabilities_and_restoration():
    image, truth = disc()
    mask = np.ones(truth.shape, bool)
    mask[50:70, 70:95] = False
    model = mm.TreeHMM(2, features="texture").fit(image)
    chances = model.predict_proba(image, mask=mask)
    np.testing.assert_allclose(chances.sum(axis=-1), 1, atol=1e-4)
    assert (chances.argmax(axis=-1) == model.predict(image, mask=mask))[mask].all()
    # Blocks on the rim lend the disc's mean a little of the background.
    np.testing.assert_allclose(model.restore(image, mask=mask)[60, 80], [220, 190, 60], rtol=0.1)


@pytest.mark.parametrize("bands", [2, 4, 20])
def test_bands_in_any_units_with_gaps(bands):
    image, truth = weave()
    rng = np.random.default_rng(2)
    cube = (image[..., None] + rng.normal(0, 2, (*image.shape, bands))) * np.logspace(-3, 3, bands)
    cube[:40, :, -1] = np.nan
    assert error(mm.segment(cube, 3, features="texture", channel_axis=-1), truth) < 0.12


@pytest.mark.parametrize(
    "convert", [lambda x: x / 255, lambda x: x.astype(np.uint16) + 30000, lambda x: x * 1e-6 - 5]
)
def test_faint_images_and_other_ranges(convert):
    image, truth = weave()
    assert error(mm.segment(convert(image), 3, features="texture"), truth) < 0.12


def test_a_volume_whose_grain_differs_in_depth():
    noise = np.random.default_rng(3).normal(size=(40, 48, 64))
    truth = np.indices(noise.shape)[2] >= 30
    volume = np.where(truth, noise[np.arange(40) // 8], noise)
    assert error(mm.segment(volume, 2, features="texture", channel_axis=None), truth) < 0.08


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (2, 3), (9, 7, 3), (17, 33, 2)])
@pytest.mark.parametrize("states", [1, 5, "auto"])
@pytest.mark.parametrize("scale", ["auto", 16])
def test_tiny_images(shape, states, scale):
    image = np.random.default_rng(4).random(shape)
    labels = mm.segment(image, states, features="texture", texture_scale=scale)
    assert labels.shape == shape[:2]
    assert labels.min() >= 0


@pytest.mark.parametrize("estimator", [mm.TreeHMM, mm.MeshHMM])
def test_a_flat_image_is_one_region(estimator):
    assert not estimator(4, features="texture").fit_predict(np.full((70, 90), 0.3)).any()


@pytest.mark.parametrize(
    "settings",
    [{"emissions": name} for name in ("diagonal", "full", "mixture", "histogram")]
    + [{"training": "viterbi"}, {"max_sites": 1200}],
)
def test_other_settings(settings):
    image, truth = weave()
    assert error(mm.TreeHMM(3, features="texture", **settings).fit_predict(image), truth) < 0.15


@pytest.mark.parametrize("estimator", [mm.TreeHMM, mm.MeshHMM])
@pytest.mark.parametrize("channels", [3, 4])
def test_files_and_threads_change_nothing(estimator, channels, tmp_path):
    image = np.dstack([disc()[0], weave((130, 170))[0]])[..., :channels]
    model = estimator(3, features="texture", n_jobs=1).fit(image)
    model.save(tmp_path / "model.npz")
    loaded = mm.load(tmp_path / "model.npz")
    assert loaded.texture_scale_ == model.texture_scale_
    assert (loaded.predict(image) == estimator(3, features="texture").fit_predict(image)).all()
    assert loaded.decode(image).labels.shape == image.shape[:2]
    assert np.isfinite(loaded.score(image))


@pytest.mark.parametrize("estimator", [mm.TreeHMM, mm.MeshHMM])
def test_chunks_leave_no_seams(estimator, monkeypatch):
    image = weave((610, 830))[0]
    model = estimator(3, features="texture", texture_scale=4).fit(image)
    whole = model.predict(image)
    monkeypatch.setattr(grid, "MAX_CHUNK_VALUES", 1 << 12)
    assert np.mean(model.predict(image) != whole) < 0.005


def test_dask_arrays_are_labelled_lazily():
    array = pytest.importorskip("dask.array")
    image = weave((300, 700))[0]
    model = mm.TreeHMM(3, features="texture", texture_scale=5).fit(image)
    lazy = model.predict(array.from_array(image, chunks=(170, 333)))
    assert np.mean(lazy.compute() != model.predict(image)) < 0.005


def test_the_command_takes_a_scale(tmp_path, capsys):
    from PIL import Image

    image = weave()[0]
    Image.fromarray(image).save(tmp_path / "weave.png")
    words = ["segment", str(tmp_path / "weave.png"), "-n", "3", "--texture-scale", "6"]
    assert main(words) == 2
    assert "needs --features texture" in capsys.readouterr().err
    assert main([*words, "--features", "texture"]) == 0
    expected = mm.segment(image, 3, features="texture", texture_scale=6)
    assert (mm.read_labels(tmp_path / "weave_labels.png") == expected).all()


def merged_slowly(values, strengths, count, balance):
    """Price every pair of touching regions afresh before each merge."""
    shape, axes = values.shape[:3], strengths.shape[-1]
    labels = np.arange(np.prod(shape)).reshape(shape)
    while len(np.unique(labels)) > count:
        borders = {}
        for site, axis in itertools.product(np.ndindex(shape), range(3 - axes, 3)):
            before = tuple(at - (k == axis) for k, at in enumerate(site))
            if site[axis] and labels[site] != labels[before]:
                pair = tuple(sorted([labels[site], labels[before]]))
                borders.setdefault(pair, []).append(strengths[site][axis - 3])
        costs = {}
        for (a, b), border in borders.items():
            first, second = values[labels == a], values[labels == b]
            size = len(first) * len(second) / (len(first) + len(second))
            gap = np.square(first.mean(axis=0) - second.mean(axis=0)).sum()
            contact = (size**0.5 / len(border)) ** 0.5
            costs[a, b] = size**balance * gap * np.mean(border) ** 2 * contact
        a, b = min(costs, key=costs.get)
        labels[labels == b] = a
    return np.unique(labels, return_inverse=True)[1].reshape(shape)


@pytest.mark.parametrize("shape", [(1, 1, 9), (1, 8, 1), (1, 5, 8), (3, 4, 3)])
def test_merging_agrees_with_the_slow_way(shape):
    rng = np.random.default_rng(5)
    values = rng.normal(size=(*shape, 3)).astype(np.float32)
    strengths = rng.uniform(0.3, 2, (*shape, 2 + (shape[0] > 1))).astype(np.float32)
    expected = merged_slowly(values, strengths, 4, 1.3)
    assert (_native.merge_regions(values, strengths, 4, 1.3) == expected).all()


def test_merging_joins_islands():
    values = np.array([0, np.nan, 0.1, 0, np.nan, 5, 5], np.float32).reshape(1, 1, -1, 1)
    labels = _native.merge_regions(values, np.ones((1, 1, 7, 2), np.float32), 2, 1.0)
    assert labels.ravel().tolist() == [0, -1, 0, 0, -1, 1, 1]

"""`segment` on scenes with what misleads a likelihood in real images: glow, flares and stains."""

import markovmesh as mm
import numpy as np
import pytest
from scipy import ndimage
from skimage import data, filters
from synthetic import blobs, discs, noisy, overlap, smooth_noise, wrong

SHAPE = (256, 320)
ROWS, COLS = np.indices(SHAPE)


def nuclei(seed=0, glow=0.0):
    """Blurred discs of unlike brightness, one of them ten times the rest, and their mask."""
    rng, image, truth = np.random.default_rng(seed), np.zeros(SHAPE), np.zeros(SHAPE, bool)
    for at, (row, col) in enumerate(np.ndindex(5, 6)):
        centre = 30 + 50 * np.array([row, col]) + rng.uniform(-8, 8, 2)
        disc = np.hypot(ROWS - centre[0], COLS - centre[1]) < rng.uniform(9, 13)
        image[disc], truth[disc] = 400 if at == 8 else rng.uniform(25, 60), True
    image *= 1 + 0.15 * smooth_noise(SHAPE, 2, rng)
    background = 20 + glow * np.abs(smooth_noise(SHAPE, 25, rng))
    return noisy(ndimage.gaussian_filter(image, 1) + background, 1.5, seed), truth


def page(seed=0):
    """Strokes on paper with a stain that is as dark as the ink elsewhere, and the ink's mask."""
    ink = np.abs(smooth_noise(SHAPE, 6, np.random.default_rng(seed))) < 0.14
    stain = ndimage.gaussian_filter(1.0 * (np.hypot(ROWS - 90, 0.6 * COLS - 120) < 60), 8)
    return noisy(ndimage.gaussian_filter(220 - 90 * ink - 90 * stain, 0.7), 3, seed), ink


def test_one_bright_cell_does_not_take_a_state():
    image, truth = nuclei()
    assert overlap(mm.segment(image, 2) == 1, truth) > 0.85


def test_auto_finds_nuclei_and_background():
    image, truth = nuclei()
    image[image > 100] = 60
    assert overlap(mm.segment(image) == 1, truth) > 0.85


def test_a_rough_background_is_taken_out_and_can_be_turned_off():
    image, ink = page()
    assert overlap(mm.segment(image, 2) == 0, ink) > 0.85
    assert overlap(mm.segment(image, 2, shading=False) == 0, ink) < 0.6


@pytest.mark.parametrize("width", [160, 200, 248, 300, 384])
def test_a_shadow_is_not_ink_however_the_page_is_cropped(width):
    image = data.page()[:, :width]
    assert overlap(mm.segment(image, 2) == 0, image <= filters.threshold_sauvola(image, 25)) > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_thin_handwriting_is_not_taken_for_a_noisy_band(seed):
    ink = (np.abs(smooth_noise(SHAPE, 2.5, np.random.default_rng(seed))) < 0.2) & (ROWS % 48 < 16)
    image = noisy(ndimage.gaussian_filter(200 - 120.0 * ink, 0.6), 2, seed)
    assert overlap(mm.segment(image, 2) == 0, ink) > 0.65


def test_a_model_with_a_background_is_a_model(tmp_path):
    image, ink = page()
    model = mm.TreeHMM(2).fit(image)
    assert np.corrcoef(model.shading_[~ink], image[~ink])[0, 1] > 0.9
    assert np.abs(model.restore(image) - image).mean() < 8
    assert model.means_[1, 0] == pytest.approx(image[~ink].mean(), abs=3)
    assert overlap(model.decode(image).labels == 0, ink) > 0.8
    model.save(tmp_path / "model.npz")
    other, ink = (part[::-1, ::-1] for part in page(seed=1))
    probabilities = mm.load(tmp_path / "model.npz").predict_proba(other)
    assert np.array_equal(probabilities, model.predict_proba(other))
    assert overlap(probabilities[..., 0] > 0.5, ink) > 0.85


@pytest.mark.parametrize("kind", ["colour", "bands", "volume", "mask", "dask", "list"])
def test_a_background_is_found_in_any_input(kind):
    image, ink = page()
    if kind == "colour":
        labels = mm.segment(noisy(image[..., None] * [1, 0.9, 0.6], 1), 2)
    elif kind == "bands":
        labels = mm.segment(noisy(image[..., None] * np.linspace(1, 2, 20), 3), 2, channel_axis=-1)
    elif kind == "volume":
        labels = mm.segment(noisy(np.stack([image] * 6), 1), 2, channel_axis=None)[3]
    elif kind == "mask":
        inside = np.hypot(ROWS - 128, COLS - 160) < 150
        labels, ink = mm.segment(np.where(inside, image, -1e4), 2, mask=inside), ink & inside
    elif kind == "dask":
        lazy = pytest.importorskip("dask.array").from_array(image, 128)
        labels = mm.segment(lazy, 2).compute()
        assert np.array_equal(labels, mm.segment(image, 2))
    else:
        labels = mm.segment([page(seed=1)[0] - 40, image], 2)[1]
    assert overlap(labels == 0, ink) > 0.8


def test_a_large_image_is_judged_in_windows(monkeypatch):
    monkeypatch.setattr("markovmesh._training.lattice._MAX_STRIDE", 1)
    monkeypatch.setattr("markovmesh._tiling.grid.MAX_CHUNK_VALUES", 1 << 15)
    image, ink = page()
    assert overlap(mm.segment(image, 2) == 0, ink) > 0.85


def test_a_list_of_dim_and_glowing_images():
    scenes = [nuclei(seed, glow) for seed, glow in enumerate([0, 40, 0, 25])]
    for labels, (_, truth) in zip(
        mm.segment([image for image, _ in scenes], 2), scenes, strict=True
    ):
        assert overlap(labels == 1, truth) > 0.6


def test_a_large_batch_keeps_each_images_level():
    rng = np.random.default_rng(0)
    truths = [discs((96, 96), 6, 8, seed) for seed in range(60)]
    images = [
        noisy((80 + 60 * it) * rng.uniform(0.65, 1.35), 6, at) for at, it in enumerate(truths)
    ]
    assert max(map(wrong, mm.segment(images, 2), truths)) < 0.02


def test_neither_the_seed_nor_a_transposition_changes_the_regions():
    image = data.camera()[::2, ::2]
    labels = mm.segment(image, 4)
    assert wrong(mm.segment(image.T, 4, random_state=5).T, labels) < 0.03
    assert (
        len({mm.TreeHMM("auto", random_state=seed).fit(image).n_states_ for seed in range(3)}) == 1
    )


def test_the_order_of_a_list_changes_nothing():
    images = [photo[:128, :160] for photo in (data.astronaut(), data.coffee(), data.chelsea())]
    assert np.array_equal(mm.segment(images, 4), mm.segment(images[::-1], 4)[::-1])


@pytest.mark.parametrize("emissions", ["auto", "full"])
@pytest.mark.parametrize("name", ["coins", "page", "moon"])
def test_labels_run_from_dark_to_bright_under_a_field(name, emissions):
    image = getattr(data, name)()[:256, :256]
    model = mm.TreeHMM(4, emissions=emissions, shading=True)
    labels = model.fit_predict(image)
    assert model.shading_ is not None
    assert (np.diff(ndimage.mean(image, labels, range(4))) > 0).all()


def test_soft_layers_are_not_taken_for_light():
    truth = COLS // 80
    image = noisy(ndimage.gaussian_filter(40.0 * truth, 4), 4)
    assert wrong(mm.segment(image, 4), truth) < 0.02


def test_a_saturated_speck_does_not_take_a_state():
    image = data.coins().astype(np.uint16)
    before = mm.segment(image, 2)
    image[50:53, 50:53] = 4095
    assert wrong(mm.segment(image, 2), before) < 0.02


@pytest.mark.parametrize("states", [2, "auto"])
def test_single_pixel_spots_survive(states):
    truth = np.random.default_rng(0).random(SHAPE) < 0.001
    assert np.array_equal(mm.segment(noisy(100 + 400 * truth, 5), states) == 1, truth)


@pytest.mark.parametrize("slope", [0, 0.3, 0.7, 1, -1])
def test_a_hairline_crack_survives(slope):
    truth = np.rint(128 + slope * (COLS - 160)) == ROWS
    assert overlap(mm.segment(noisy(150 - 100 * truth, 4), 2) == 0, truth) > 0.95


@pytest.mark.parametrize(("classes", "blur"), [(2, 1), (2, 2), (3, 1.5)])
def test_auto_gives_blurred_edges_no_state(classes, blur):
    truth = blobs((192, 192), classes, width=10)
    assert mm.segment(noisy(ndimage.gaussian_filter(1.0 * truth, blur), 0.08)).max() + 1 == classes


def test_auto_sees_past_a_constant_background():
    truth = np.where(ROWS < 220, 0, 1 + 3 * COLS // SHAPE[1])
    assert wrong(mm.segment(np.where(truth, noisy(60 * truth, 8), 0)), truth) < 0.002


def test_a_volume_of_one_slice_is_labelled_like_the_slice(tmp_path):
    truth = ROWS // 3 % 2
    volume = noisy(truth, 0.8)[None]
    mm.TreeHMM(2, channel_axis=None).fit(volume).save(tmp_path / "model.npz")
    assert wrong(mm.load(tmp_path / "model.npz").predict(volume)[0], truth) < 0.005


@pytest.mark.parametrize("share", [0.03, 0.15, 0.3])
def test_wrong_labels_are_cleaned_however_few(share):
    truth, rng = blobs((128, 128), 3, width=8), np.random.default_rng(0)
    image = np.where(rng.random(truth.shape) < share, rng.integers(0, 3, truth.shape), truth)
    assert wrong(mm.segment(image, 3), truth) < wrong(image, truth) / 3


def test_the_score_is_of_the_image_with_its_outliers():
    image = noisy(blobs((96, 96), 2), 0.3)
    model, spoilt = mm.TreeHMM(2).fit(image), image.copy()
    spoilt[::4, ::4] = 1000
    assert model.score(spoilt) < model.score(image) - 100


@pytest.mark.parametrize("fill", [np.finfo(np.float32).min, 9.97e36, -1e20, -9999])
def test_an_undeclared_fill_is_a_state_or_an_error(fill):
    truth = 3 * COLS // SHAPE[1]
    image = np.float32(np.where(ROWS < 40, fill, noisy(0.1 + 0.2 * truth, 0.03)))
    if abs(fill) < 1e6:
        assert wrong(mm.segment(image, 4)[40:], truth[40:] + 1) < 0.002
    else:
        with pytest.raises(ValueError, match="stand for no data"):
            mm.segment(image, 4)


def test_a_value_beside_round_off_is_not_a_fill():
    truth = nuclei()[1]
    assert np.array_equal(mm.segment(np.where(truth, 1, noisy(0 * ROWS, 1e-14)), 2), truth)


def test_a_few_flares_do_not_speak_for_a_list():
    scenes = [(np.minimum(image, 80), truth) for image, truth in map(nuclei, range(5))]
    flare = 5000 * np.exp(-(np.hypot(ROWS - 100, COLS - 150) ** 2) / 1500)
    images = [image + flare * (at < 2) for at, (image, _) in enumerate(scenes)]
    assert overlap(mm.segment(images, 2)[-1] == 1, scenes[-1][1]) > 0.9


def test_ink_in_a_shadow_is_found(tmp_path):
    page = data.page()
    corner, ink = np.s_[90:, :60], page < filters.threshold_sauvola(page, 25)
    model = mm.TreeHMM(2).fit(page)
    labels = model.predict(page)
    assert (labels[corner][ink[corner]] == 0).mean() > 0.6
    model.save(tmp_path / "page.npz")
    assert np.array_equal(mm.load(tmp_path / "page.npz").predict(page), labels)

    error = model.restore(page) - page
    assert abs(error[corner].mean()) < 3 and error[corner].std() < page[corner].std() / 1.5

    # Correcting evens out the ink's contrast as well as the paper.
    def depth(image, part):
        return np.median(image[part][~ink[part]]) - np.median(image[part][ink[part]])

    lit = np.s_[40:140, -100:]
    before, after = (depth(it, corner) / depth(it, lit) for it in (page, model.correct(page)))
    assert 1.5 * before < after < 1.1

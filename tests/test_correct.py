"""`correct` takes a known field out of an image."""

import dask.array as da
import markovmesh as mm
import numpy as np
import pytest
from markovmesh._cli import main
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import data

RNG = np.random.default_rng(0)
TRUTH = np.digitize(ndimage.gaussian_filter(RNG.normal(size=(150, 170)), 4), [-0.03, 0.03])
CLEAN = np.array([60, 110, 170])[TRUTH] + RNG.normal(0, 4, TRUTH.shape)
ROWS, COLS = np.meshgrid(*(np.linspace(-1, 1, n) for n in TRUTH.shape), indexing="ij")
FIELD = 0.15 * COLS + 0.1 * (ROWS**2 - 1 / 3)
LIT = CLEAN * (1 + FIELD)


def error(image, clean=CLEAN):
    return np.sqrt(np.mean((image - clean) ** 2))


@pytest.fixture(scope="module")
def model():
    return mm.TreeHMM(3).fit(LIT)


@pytest.mark.parametrize("lit", [LIT, CLEAN + 110 * FIELD], ids=["multiplied", "added"])
def test_the_field_goes_and_the_noise_stays(lit):
    assert error(lit) > 10
    # Well under the noise of 4, which a smoothed image would have lost.
    assert error(mm.TreeHMM(3).fit(lit).correct(lit)) < 1


def test_a_new_image_has_its_own_field(model):
    assert error(model.correct(CLEAN * (1 + 0.15 * ROWS))) < 1.5


def test_channels_keep_their_axis_and_their_units():
    clean = np.array([CLEAN, 1000 + 30 * CLEAN + RNG.normal(0, 100, CLEAN.shape)])
    lit = clean * (1 + FIELD)
    found = mm.TreeHMM(3, channel_axis=0).fit(lit).correct(lit)
    assert error(found[0]) < 1
    assert error(found[1], clean[1]) < 30


def test_missing_and_masked_pixels(model):
    image, inside = np.ma.masked_array(LIT, ROWS < -0.9), COLS < 0.7
    found = model.correct(image, mask=inside)
    assert_array_equal(np.isnan(found), image.mask)
    assert_array_equal(found[~inside & ~image.mask], LIT[~inside & ~image.mask])
    assert error(found[inside & ~image.mask], CLEAN[inside & ~image.mask]) < 1
    assert np.isnan(model.correct(np.full((40, 40), np.nan))).all()


def test_a_model_with_no_field_changes_nothing():
    image = LIT.astype(np.uint8)
    for options in {"shading": False}, {"features": "dct"}:
        found = mm.TreeHMM(3, **options).fit(image).correct([image])[0]
        assert found.dtype == np.float32
        assert_array_equal(found, image)
    with pytest.raises(ValueError, match="fit a model to the pixels"):
        mm.TreeHMM(3, features="lab", shading=True).fit(image).correct(image)


def test_a_page_under_a_shadow_gets_even_paper():
    page = data.page()
    model = mm.TreeHMM(2).fit(page)
    assert model._model.background
    paper = ndimage.binary_erosion(model.predict(page) == 1, iterations=2)
    found = model.correct(page)
    assert found[paper].std() < 0.25 * page[paper].std()
    assert found.mean() == pytest.approx(page.mean(), rel=0.05)
    assert_allclose(model.correct(da.from_array(page, 128)).compute(), found, atol=1e-3)


def test_dask_gives_the_same(model):
    image = np.kron(LIT, np.ones((4, 4)))
    lazy = model.correct(da.from_array(image, 256))
    assert isinstance(lazy, da.Array)
    assert_allclose(lazy.compute(), model.correct(image), atol=1e-3)


def test_the_command_keeps_the_georeferencing(scene, rasterio, tmp_path):
    bands = np.where(ROWS < -0.9, 0, LIT).astype(np.uint16)[None]
    path = scene(bands, nodata=0)
    assert main(["segment", str(path), "-n", "3", "--corrected", str(tmp_path / "c.tif")]) == 0
    with rasterio.open(path) as source, rasterio.open(tmp_path / "c.tif") as corrected:
        assert (corrected.crs, corrected.transform) == (source.crs, source.transform)
        found = corrected.read(1, masked=True)
    assert_array_equal(found.mask, bands[0] == 0)
    assert error(found) < 1.5


def test_the_command_keeps_the_affine(nibabel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clean = np.stack([CLEAN[::2, ::2]] * 6, axis=-1) + RNG.normal(0, 3, (75, 85, 6))
    affine = np.array([[0, -2, 0, 9], [1, 0, 0, 4], [0, 0, 3, 1], [0, 0, 0, 1.0]])
    lit = np.float32(clean * (1 + FIELD[::2, ::2, None]))
    nibabel.save(nibabel.Nifti1Image(lit, affine), "t1.nii")
    assert main(["segment", "t1.nii", "-n", "3", "--save-model", "m.npz"]) == 0
    assert main(["predict", "m.npz", "t1.nii", "--corrected", "out"]) == 0
    corrected = nibabel.load("out/t1_corrected.nii.gz")
    assert_array_equal(corrected.affine, affine)
    assert error(corrected.get_fdata(), clean) < 1.5

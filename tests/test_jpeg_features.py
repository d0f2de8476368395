"""`features="jpeg"`, against the transform of the decoded pixels."""

import markovmesh as mm
import numpy as np
import pytest
from markovmesh._io.jpeg import read_coefficients
from numpy.testing import assert_allclose, assert_array_equal
from patterned import collection, scene
from PIL import Image, ImageOps
from scipy.fft import dctn
from skimage import data

pytest.importorskip("jpeglib")

PHOTO = Image.fromarray(data.astronaut()[::4, ::4][:80, :112] // 2 + 64)


def transform_of_pixels(path):
    with Image.open(path) as image:
        image.draft("YCbCr", None)
        planes = np.array(ImageOps.exif_transpose(image)) - [0.0, 128, 128]
    blocks = planes.reshape(len(planes) // 8, 8, -1, 8, 3).transpose(4, 0, 2, 1, 3)
    return dctn(blocks, axes=(-2, -1), norm="ortho")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
def test_coefficients_are_dequantised_aligned_and_upright(tmp_path, orientation, subsampling):
    exif = Image.Exif()
    exif[274] = orientation
    path = tmp_path / "photo.jpg"
    PHOTO.save(path, subsampling=subsampling, exif=exif, progressive=orientation % 2)
    (luma, *chroma), shape = read_coefficients(path, 8, 3)
    expected = transform_of_pixels(path)
    assert shape == mm.read_image(path).shape[:2]
    # Pillow rounds the pixels, and interpolates the chroma that is repeated here.
    assert_allclose(luma, expected[0], atol=4)
    assert_allclose(chroma, expected[1:, ..., :3, :3], atol=8)


def test_search_classification_and_distance_decode_no_pixels(tmp_path, monkeypatch):
    images, labels = collection(4)
    paths = [tmp_path / f"{place}.jpg" for place in range(12)]
    for place, (path, image) in enumerate(zip(paths, images, strict=True)):
        Image.fromarray(image[place:, place:]).save(path)
    Image.fromarray(images[0][..., 0]).save(tmp_path / "grey.jpg")
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", lambda _: pytest.fail("decoded"))
    index = mm.ImageIndex(features="jpeg").fit([*paths, tmp_path / "grey.jpg"])
    assert sorted(index.query(paths[5], 4).indices) == [4, 5, 6, 7]
    model = mm.ImageClassifier(8, features="jpeg").fit(paths[::2], labels[::2])
    assert_array_equal(model.predict(paths[1::2]), labels[1::2])
    matrix = mm.pairwise_distances(paths[2:5], features="jpeg")
    assert 0 < matrix[0, 1] < matrix[0, 2]


def test_blocks_that_touch_masked_pixels_are_left_out(tmp_path):
    one = scene("stripes", 0)
    other, mask = one.copy(), np.ones(one.shape[:2], bool)
    other[:, 70:], mask[:, 70:] = 0, False
    for name, image in (("one.jpg", one), ("other.jpg", other)):
        Image.fromarray(image).save(tmp_path / name)
    assert (
        mm.distance(tmp_path / "one.jpg", tmp_path / "other.jpg", features="jpeg", mask=mask) == 0
    )


@pytest.mark.parametrize("progressive", [False, True])
def test_a_truncated_file_is_refused_despite_an_end_marker_in_its_header(tmp_path, progressive):
    PHOTO.save(tmp_path / "cut.jpg", comment=b"\xff\xda\xff\xd9", progressive=progressive)
    whole = (tmp_path / "cut.jpg").read_bytes()
    (tmp_path / "cut.jpg").write_bytes(whole[:-200])
    with pytest.raises(ValueError, match=r"cut\.jpg .*truncated"):
        read_coefficients(tmp_path / "cut.jpg", 8, 2)


def test_other_input_is_refused(tmp_path):
    PHOTO.save(tmp_path / "photo.png")
    PHOTO.convert("CMYK").save(tmp_path / "print.jpg")
    for image, message in [("photo.png", "needs a JPEG"), ("print.jpg", "CMYK")]:
        with pytest.raises(ValueError, match=message):
            mm.ImageIndex(features="jpeg").fit(tmp_path / image)
    with pytest.raises(TypeError, match="needs the path"):
        mm.distance(PHOTO, PHOTO, features="jpeg")


@pytest.mark.parametrize("kind", [mm.MeshHMM, mm.TreeHMM])
def test_models_label_blocks_without_decoding(tmp_path, monkeypatch, kind):
    colours = np.array([[30, 60, 150], [220, 180, 90]])
    truth = (np.indices((93, 125))[1] >= 48).astype(int)
    noise = np.random.default_rng(0).normal(0, 8, (*truth.shape, 3))
    picture = Image.fromarray((colours[truth] + noise).clip(0, 255).astype(np.uint8))
    picture.save(path := tmp_path / "colour.jpg")
    picture.convert("L").save(tmp_path / "grey.jpg")
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", lambda _: pytest.fail("decoded"))
    kind(2, features="jpeg").fit(path).save(tmp_path / "model.npz")
    model = mm.load(tmp_path / "model.npz")
    assert_array_equal(model.predict(path), truth)
    assert_array_equal(model.decode(path).labels, truth)
    assert_allclose(model.render([0, 1]), colours, atol=2)
    assert model.score(tmp_path / "grey.jpg") < model.score(path)
    assert mm.distance(model, path) < mm.distance(model, tmp_path / "grey.jpg")
    inside = np.indices(truth.shape)[0] < 40
    assert_array_equal(model.predict(path, mask=inside), np.where(inside, truth, -1))

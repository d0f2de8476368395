"""Writing labels and pictures, atomically."""

import os
import stat

import numpy as np
import pytest
import tifffile
from markovmesh._io import (
    Raster,
    atomic_write,
    is_own_output,
    read,
    read_image,
    read_labels,
    write_image,
    write_labels,
)
from numpy.testing import assert_array_equal
from PIL import Image

RNG = np.random.default_rng(0)
LABELS = RNG.integers(-1, 5, (12, 17), np.int16)


@pytest.mark.parametrize("name", ["a.png", "a.TIF", "a.ome.tif", "é b.NPY"])
@pytest.mark.parametrize("largest", [4, 254, 255, 300])
@pytest.mark.parametrize("first_label", [0, 1])
def test_labels_come_back(tmp_path, name, largest, first_label):
    labels = np.where(LABELS == 4, largest, LABELS)
    write_labels(tmp_path / name, labels, first_label=first_label)
    assert_array_equal(np.asarray(read_labels(tmp_path / name)), labels + first_label)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(("first_label", "missing"), [(0, 255), (1, 0)])
def test_a_label_png_holds_the_labels_and_shows_colours(tmp_path, first_label, missing):
    write_labels(tmp_path / "a.png", np.ma.masked_less(LABELS, 0), first_label=first_label)
    with Image.open(tmp_path / "a.png") as image:
        assert_array_equal(image, np.where(LABELS < 0, missing, LABELS + first_label))
        shown = np.array(image.convert("RGBA"))
    assert_array_equal(shown[..., 3] == 0, LABELS < 0)
    assert len(np.unique(shown[LABELS >= 0], axis=0)) == 5


def test_a_binary_mask_of_0_and_255_stays_8_bit_and_whole(tmp_path):
    labels = (LABELS > 1) * np.uint8(255)
    write_labels(tmp_path / "a.png", labels)
    assert_array_equal(read_labels(tmp_path / "a.png"), labels, strict=True)
    assert not np.ma.is_masked(read_labels(tmp_path / "a.png"))


@pytest.mark.parametrize("shape", [(3, 12, 17), (6, 7, 3), (6, 7, 4)])
def test_a_volume_of_labels_is_never_taken_for_colours(tmp_path, shape):
    labels = RNG.integers(-1, 70_000, shape)
    write_labels(tmp_path / "a.tif", labels)
    assert read(tmp_path / "a.tif").has_channels is False
    assert_array_equal(np.asarray(read_labels(tmp_path / "a.tif")), labels)


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        ("a.jpg", LABELS, r"a\.jpg.*\.png"),
        ("a.png", np.stack([LABELS] * 2), "volume"),
        ("a.png", LABELS.astype(int) + 70_000, "int32"),
        ("a.png", LABELS - 1, "-2"),
        ("a.png", LABELS / 2, "float64"),
        ("a.png", LABELS[0], "shape"),
    ],
)
def test_labels_that_would_not_come_back_are_refused(tmp_path, name, labels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        write_labels(tmp_path / name, labels)
    assert not any(tmp_path.iterdir())


def test_like_must_have_the_shape_of_the_labels(tmp_path):
    write_labels(tmp_path / "a.png", LABELS)
    with pytest.raises(ValueError, match=r"17 x 12 but .*a\.png is 12 x 17"):
        write_labels(tmp_path / "b.png", LABELS.T, like=tmp_path / "a.png")


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
@pytest.mark.parametrize("spacing", [(0.5, 0.25), (3, 0.5, 0.25)])
def test_the_pixel_size_is_kept(tmp_path, name, spacing):
    labels = RNG.integers(-1, 3, (5, 6, 7)[-len(spacing) :])
    source = Raster(labels, has_channels=False, spacing=spacing, unit="µm")
    probabilities = RNG.random((*labels.shape, 3), np.float32)
    for write, values in ((write_labels, labels), (write_image, probabilities)):
        write(tmp_path / name, values, like=source)
        raster = read(tmp_path / name)
        assert (raster.spacing, raster.unit, raster.shape) == (spacing, "µm", labels.shape)
    assert_array_equal(raster.values, probabilities)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(12, 17), (12, 17, 3)])
def test_pictures_come_back_with_their_mask(tmp_path, name, dtype, shape):
    picture = np.ma.array(RNG.integers(0, np.iinfo(dtype).max, shape, dtype))
    picture[LABELS < 0] = np.ma.masked
    write_image(tmp_path / name, picture)
    assert read_image(tmp_path / name).tolist() == picture.tolist()
    assert is_own_output(tmp_path / name)


def test_four_probabilities_are_not_colour_and_alpha(tmp_path):
    probabilities = np.eye(4, dtype=np.float32)[LABELS % 4]
    write_image(tmp_path / "a.tif", probabilities)
    assert_array_equal(tifffile.imread(tmp_path / "a.tif"), probabilities)
    assert read_image(tmp_path / "a.tif").tolist() == probabilities.tolist()
    with pytest.raises(ValueError, match=r"float32.*\.tif"):
        write_image(tmp_path / "a.png", probabilities)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "a.npz"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(target) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_error_names_the_target(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.a\.png"):
        write_labels(tmp_path / "absent" / "a.png", LABELS)


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions and links")
def test_permissions_and_links_are_those_of_an_ordinary_write(tmp_path):
    target, link, ordinary = tmp_path / "a.png", tmp_path / "link.png", tmp_path / "ordinary"
    ordinary.touch()
    write_labels(target, LABELS)
    assert target.stat().st_mode == ordinary.stat().st_mode
    target.chmod(0o640)
    link.symlink_to(target)
    write_labels(link, LABELS.T)
    assert link.is_symlink()
    assert read_labels(target).shape == LABELS.T.shape
    assert stat.S_IMODE(target.stat().st_mode) == 0o640

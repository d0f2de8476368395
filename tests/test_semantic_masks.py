"""Masks as people have them, and files that pair by name."""

from pathlib import Path

import markovmesh as mm
import numpy as np
import pytest
from markovmesh._input.pairing import pair_files
from numpy.testing import assert_array_equal
from PIL import Image

TRUTH = np.tile(np.arange(48) // 16, (32, 1))
IMAGE = (40 + 80 * TRUTH + np.random.default_rng(0).normal(0, 2, TRUTH.shape)).astype(np.uint8)
COLOURS = np.array([[0, 0, 128], [0, 200, 0], [255, 255, 255]], np.uint8)


def fit(images, masks, **options):
    quick = {"features": "pixels", "emissions": "mixture", "block_size": 1, "max_iter": 2}
    return mm.SemanticSegmenter(**quick, **options).fit(images, masks)


@pytest.mark.parametrize(
    ("mask", "ignored"),
    [
        (np.array([3, 700, 70_000])[TRUTH], 255),
        (TRUTH.astype(np.float32), 255),
        (TRUTH.astype(np.uint64), 255),
        (TRUTH == 1, None),
        (np.uint8(255) * (TRUTH == 2), None),
        (COLOURS[TRUTH], None),
    ],
)
def test_predictions_keep_the_masks_values(mask, ignored, tmp_path):
    fit(IMAGE, mask).save(tmp_path / "model.npz")
    model = mm.load(tmp_path / "model.npz")
    assert_array_equal(model.predict(IMAGE), mask)
    assert model.ignore_label_ == ignored
    assert model.score(IMAGE, mask) == 1


def test_a_palette_gives_its_indices(tmp_path):
    picture = Image.fromarray((2 * TRUTH).astype(np.uint8)).convert("P")
    picture.putpalette(bytes(range(100, 130)))
    picture.save(tmp_path / "mask.png")
    for mask in picture, tmp_path / "mask.png":
        assert fit(IMAGE, mask).classes_.tolist() == [0, 2, 4]


def test_every_kind_of_gap_is_unlabelled():
    gap = TRUTH == 1
    for mask in (
        np.where(gap, 255, TRUTH + 1),
        np.where(gap, -1, TRUTH + 1),
        np.where(gap, np.nan, TRUTH + 1),
        np.ma.MaskedArray((TRUTH + 1).astype(np.uint8), gap),
    ):
        assert fit(IMAGE, mask).classes_.tolist() == [1, 3]
    transparent = np.dstack([COLOURS[TRUTH], np.uint8(255) * ~gap])
    assert_array_equal(fit(IMAGE, transparent).classes_, COLOURS[::2])
    assert_array_equal(fit(IMAGE, COLOURS[TRUTH], ignore_label=(0, 200, 0)).classes_, COLOURS[::2])


def test_the_ignored_label_is_decided_over_the_whole_set():
    binary = np.where(TRUTH == 0, 0, 255)
    model = fit([IMAGE, IMAGE], [binary, np.where(TRUTH == 1, 1, 255)])
    assert (model.classes_.tolist(), model.ignore_label_) == ([0, 1], 255)
    with pytest.raises(ValueError, match=r"two classes.*\[0\].*255 is taken as unlabelled"):
        fit(IMAGE, binary, ignore_label=255)


def test_a_mostly_empty_canvas_is_a_question():
    canvas = np.zeros_like(TRUTH)
    canvas[5] = TRUTH[5] + 1
    with pytest.raises(ValueError, match=r"ignore_label=0.*ignore_label=None"):
        fit(IMAGE, canvas)
    assert fit(IMAGE, canvas, ignore_label=0).classes_.tolist() == [1, 2, 3]
    assert fit(IMAGE, canvas, ignore_label=None).classes_.tolist() == [0, 1, 2, 3]
    assert fit(IMAGE, canvas == 1).classes_.tolist() == [False, True]


@pytest.mark.parametrize("name", ["grey.jpg", "colour.jpg", "grey.png", "colour.png"])
def test_blurred_masks_are_refused(name, tmp_path):
    rings = (np.hypot(*np.indices((90, 110))) // 17 % 3).astype(np.uint8)
    picture = Image.fromarray(COLOURS[rings] if "colour" in name else 127 * rings)
    method = Image.Resampling.BICUBIC if name.endswith("png") else Image.Resampling.NEAREST
    picture.resize((101, 83), method).save(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}.*blurred"):
        fit(np.zeros((83, 101)), tmp_path / name)


def test_scattered_points_of_many_classes_are_not_blur():
    rng = np.random.default_rng(0)
    classes = rng.integers(30, size=(60, 60))
    assert len(fit(classes, np.where(rng.random((60, 60)) < 0.1, classes, 255)).classes_) == 30


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([TRUTH, TRUTH[1:]], r"mask 1 has shape \(31, 48\) but image 1"),
        ([TRUTH, TRUTH / 2], "mask 1 holds the value 0.5"),
        ([TRUTH, COLOURS[TRUTH]], "mask 1 holds colours but mask 0 holds numbers"),
        ([TRUTH], "1 masks for 2 images"),
    ],
)
def test_unfitting_masks_are_named(masks, message):
    with pytest.raises(ValueError, match=message):
        fit([IMAGE, IMAGE], masks)


def test_geotiffs_must_share_a_grid(tmp_path):
    rasterio = pytest.importorskip("rasterio")

    def write(name, values, east=0, nodata=None):
        place = {"transform": rasterio.Affine(30, 0, east, 0, -30, 900), "crs": "EPSG:32617"}
        layout = {"height": 32, "width": 48, "count": 1, "dtype": values.dtype, "nodata": nodata}
        with rasterio.open(tmp_path / name, "w", driver="GTiff", **place, **layout) as file:
            file.write(values, 1)
        return tmp_path / name

    image, mask = write("image.tif", IMAGE), np.float32([1, -99999, 3])[TRUTH]
    assert fit(image, write("mask.tif", mask, nodata=-99999)).classes_.tolist() == [1, 3]
    with pytest.raises(ValueError, match=r"moved\.tif.*different grids"):
        fit(image, write("moved.tif", mask, east=60, nodata=-99999))


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("a.jpg B.JPG", "A.png b.tif"),
        ("1_1_s.bmp 1_11_s.bmp", "1_1_s_GT.bmp 1_11_s_GT.bmp"),
        ("x_sat.jpg y_sat.jpg", "x_mask.png y_mask.png"),
        ("x_0000.nii.gz y_0000.nii.gz", "x.nii.gz y.nii.gz"),
        ("1.png 10.png", "1mask.png 10mask.png"),
    ],
)
def test_files_pair_by_name(images, masks):
    images, masks = (
        [Path(side, name) for name in text.split()] for side, text in [("i", images), ("m", masks)]
    )
    assert pair_files(images, masks[::-1]) == (images, masks)


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        ("a.jpg b.jpg", "a_GT.png", r"b\.jpg has no mask"),
        ("a.jpg", "a.png c.png", r"c\.png has no image"),
        ("a.jpg a.png", "a.tif", "have the same name"),
        ("tile_1.jpg", "tile_2.png", "has no mask"),
        ("tile_a.jpg", "tile_b.png", "has no mask"),
    ],
)
def test_lone_files_are_named(images, masks, message):
    with pytest.raises(ValueError, match=message):
        pair_files([*map(Path, images.split())], [*map(Path, masks.split())])


def test_images_and_masks_may_share_a_folder(tmp_path):
    for name in "ab":
        Image.fromarray(IMAGE).save(tmp_path / f"{name}.png")
        Image.fromarray(TRUTH.astype(np.uint8)).save(tmp_path / f"{name}_mask.png")
    assert fit(tmp_path, tmp_path).score(tmp_path, tmp_path) == 1


@pytest.mark.parametrize(
    ("values", "ignored"),
    [((0, 128, 255), None), ((50, 150, 255), None), ((0, 1, 255), 255), ((10, 20, 255), 255)],
)
def test_255_is_a_class_where_the_classes_are_spread_up_to_it(values, ignored):
    mask = np.uint8(values)[TRUTH]
    assert fit(IMAGE, mask).ignore_label_ == ignored
    assert len(fit(IMAGE, np.dstack([mask] * 3)).classes_) == 3 - bool(ignored)


def test_255_that_may_be_either_is_a_question():
    with pytest.raises(ValueError, match=r"ignore_label=255.*ignore_label=None"):
        fit(IMAGE, np.uint8([0, 64, 255])[TRUTH])


@pytest.mark.parametrize("rows", [6, 16, 22])
def test_a_canvas_is_told_from_a_background_by_the_image(rows):
    image, truth = np.tile(IMAGE, (2, 3)), np.tile(TRUTH, (2, 3))
    painted = (np.arange(64)[:, None] - 2) % 32 < rows
    with pytest.raises(ValueError, match="unpainted canvas"):
        fit(image, painted * (truth + 1))
    with pytest.raises(ValueError, match=r"white.*unpainted canvas"):
        fit(
            image,
            np.where(painted[..., None], np.roll(np.eye(3, dtype="u1"), 1, 0)[truth] * 200, 255),
        )
    assert fit(image, np.where(painted, 100 * truth, 255)).ignore_label_ == 255
    assert fit(image * painted, painted * (truth + 1)).classes_.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("mode", ["LA", "RGBA", "P"])
def test_an_annotation_is_the_same_as_a_path_a_picture_or_an_array(tmp_path, mode):
    stored, exif = np.rot90(TRUTH + 1, 2).astype(np.uint8), Image.Exif()
    exif[274] = 3
    values = np.dstack([stored] * (len(mode) - 1) + [np.uint8(255) * (stored != 2)])
    if mode == "P":
        picture = Image.fromarray(stored).convert("P")
        picture.save(tmp_path / "m.png", exif=exif, transparency=2)
    else:
        Image.fromarray(values).save(tmp_path / "m.png", exif=exif)
    with Image.open(tmp_path / "m.png") as picture:
        for mask in [tmp_path / "m.png", picture] + [np.rot90(values, 2)] * (mode != "P"):
            model = fit(IMAGE, mask)
            found = np.atleast_3d(model.predict(IMAGE))[..., 0]
            assert len(model.classes_) == 2
            assert_array_equal(found[TRUTH != 1], TRUTH[TRUTH != 1] + 1)

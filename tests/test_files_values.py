"""No pixel goes missing, changes or is invented on its way from a file."""

import markovmesh as mm
import numpy as np
import pytest
import tifffile
from markovmesh._cli import main
from markovmesh._io import read, read_mask
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from test_files_reading import png_bytes

TRUTH = np.indices((40, 48))[1] // 16
GREY = (60 + 60 * TRUTH + np.random.default_rng(0).normal(0, 3, TRUTH.shape)).astype(np.uint8)

RGB = np.dstack([GREY] * 3)


@pytest.fixture(params=["geotiff", "plain"])
def tiff(request, tmp_path):
    """Writes (rows, cols, bands) as RGB and alpha, which is each library's default."""

    def write(values, nodata=None):
        if request.param == "geotiff":
            return request.getfixturevalue("scene")(
                values.transpose(2, 0, 1), photometric="rgb", alpha="yes", nodata=nodata
            )
        tags = [] if nodata is None else [(42113, "s", 0, str(nodata))]
        tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", extratags=tags)
        return tmp_path / "a.tif"

    return write


@pytest.mark.parametrize("band", [GREY, GREY * (TRUTH > 0), np.where(TRUTH == 2, 255, GREY)])
def test_a_fourth_band_of_measurements_is_kept(tiff, band):
    values = np.dstack([RGB, band.astype(np.uint8)])
    assert mm.read_image(tiff(values)).tolist() == values.tolist()


@pytest.mark.parametrize("row", [[0, 255], [0, 128], [0, 60, 180, 255, 255, 255]])
def test_real_alpha_is_the_mask(tiff, row):
    alpha = np.resize(np.uint8(row), TRUTH.shape)
    image = mm.read_image(tiff(np.dstack([RGB, alpha])))
    assert_array_equal(image.mask, np.dstack([alpha == 0] * 3))


def test_a_band_that_may_be_either_is_a_question_but_not_in_labels(tiff):
    path = tiff(np.dstack([RGB, np.resize(np.uint8([0, 60, 90, 120, 180, 255]), TRUTH.shape)]))
    with pytest.raises(ValueError, match="declared as alpha, but may be a measurement"):
        mm.read_image(path)
    assert mm.read_labels(path).shape == RGB.shape


@pytest.mark.parametrize("nodata", [0, 255])
def test_a_colour_is_missing_only_where_all_its_bands_are(tiff, nodata):
    values = RGB.copy()
    values[TRUTH > 0, 0] = values[TRUTH == 2] = nodata
    assert_array_equal(mm.read_image(tiff(values, nodata)).mask, np.dstack([TRUTH == 2] * 3))


@pytest.mark.parametrize(("dtype", "is_ome"), [("u2", False), ("u2", True), ("u1", True)])
def test_a_display_table_leaves_measurements_alone(tmp_path, dtype, is_ome):
    values, xml = GREY.astype(dtype), tifffile.OmeXml()
    xml.addimage(values.dtype, values.shape, (1, 1, 1, *values.shape, 1), axes="YX")
    green = np.outer([0, 1, 0], np.linspace(0, 65535, np.iinfo(dtype).max + 1)).astype("u2")
    options = {
        "colormap": green,
        "metadata": None,
        "description": xml.tostring() if is_ome else None,
    }
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="palette", **options)
    assert_array_equal(mm.read_image(tmp_path / "a.tif"), values, strict=True)


def test_a_16_bit_geotiff_with_a_colour_table_keeps_its_numbers(rasterio, scene):
    path = scene(GREY[None].astype("u2"), photometric="palette")
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {index: (0, index, 0) for index in range(256)})
    assert_array_equal(mm.read_image(path), GREY)


@pytest.fixture
def scaled(rasterio, scene):
    def write(bands, scales, offsets, name="a.tif"):
        path = scene(bands, name, nodata=0)
        with rasterio.open(path, "r+") as file:
            file.scales, file.offsets = scales, offsets
        return path

    return write


def test_each_bands_scale_and_offset_are_applied(scaled):
    stored = np.stack([GREY, GREY * (TRUTH > 0)]).astype("u2")
    image = mm.read_image(scaled(stored, [0.01, 2], [-1, 5]))
    assert_allclose(image[..., 0], GREY * 0.01 - 1, atol=1e-6)
    assert image[..., 1].tolist() == np.ma.MaskedArray(GREY * 2.0 + 5, TRUTH == 0).tolist()


def test_a_model_gets_a_scaled_file_in_the_units_that_it_learned(scaled):
    stored = GREY.astype("u2") + 1000
    path = scaled(stored[None], [1], [-1000])
    for training in stored, GREY.astype("u2"), GREY.astype("f4"), path:
        assert_array_equal(mm.TreeHMM(3).fit(training).predict(path), TRUTH)
    model = mm.SemanticSegmenter.published(1, block_size=4).fit(stored, TRUTH)
    assert_array_equal(model.predict(path), TRUTH)


@pytest.mark.parametrize(
    ("calibration", "expected"),
    [
        ("cf=0\nc0=-32768.0\nc1=1.0", GREY.astype("i4") - 32768),
        ("cf=0\nc0=2.0\nc1=0.5", 2 + 0.5 * GREY),
        ("cf=1\nc0=1.0\nc1=0.0\nc2=0.25", 1 + 0.25 * GREY * GREY),
        ("cf=4\nc0=2.0\nc1=0.01", 2 * np.exp(0.01 * GREY)),
    ],
)
def test_imagejs_calibration_is_applied(tmp_path, calibration, expected):
    text = f"ImageJ=1.54f\n{calibration}\n"
    tifffile.imwrite(tmp_path / "a.tif", GREY.astype("u2"), description=text, metadata=None)
    assert_allclose(mm.read_image(tmp_path / "a.tif"), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_nifti_labels_and_masks_that_were_saved_with_a_slope(nibabel, tmp_path, dtype):
    labels = np.arange(-1, 7).reshape(2, 2, 2)
    nibabel.Nifti1Image(labels.astype(float), np.eye(4), dtype=dtype).to_filename(
        tmp_path / "a.nii"
    )
    assert_array_equal(mm.read_labels(tmp_path / "a.nii").data, labels)
    assert_array_equal(read_mask(tmp_path / "a.nii"), labels > 0)


@pytest.mark.parametrize("rows", [1, 39])
def test_a_png_that_ends_early_is_refused(tmp_path, rows):
    (tmp_path / "a.png").write_bytes(png_bytes(48, 40, 8, [row.tobytes() for row in GREY[:rows]]))
    with Image.open(tmp_path / "a.png") as picture:
        for source in tmp_path / "a.png", picture:
            with pytest.raises(ValueError, match="truncated"):
                read(source)


def test_a_jpeg_that_ends_early_is_refused_but_a_grey_one_is_not(tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(np.tile(RGB, (4, 4, 1))).save(path)
    path.write_bytes(path.read_bytes()[:-1500] + b"\xff\xd9")
    with pytest.raises(ValueError, match="truncated"):
        read(path)
    Image.fromarray(np.vstack([RGB, np.full_like(RGB, 128)])).save(path)
    assert (mm.read_image(path)[-1] == 128).all()


@pytest.mark.parametrize("name", ["m.png", "m.tif", "m.nii", "m.npy"])
@pytest.mark.parametrize("first_label", [0, 1])
def test_our_labels_as_a_mask_leave_out_zero_and_missing(tmp_path, name, first_label):
    if ".nii" in name:
        pytest.importorskip("nibabel")
    mm.write_labels(tmp_path / name, TRUTH - 1, first_label=first_label)
    for mask in (
        tmp_path / name,
        mm.read_labels(tmp_path / name),
        mm.read_labels(tmp_path / name).data,
    ):
        assert_array_equal(mm.segment(GREY, 2, mask=mask) >= 0, first_label + TRUTH > 1)


def test_negative_classes_are_asked_about_and_then_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    classes = np.int16([-9999, 1, 2])[TRUTH]
    Image.fromarray(GREY).save("a.png")
    tifffile.imwrite("m.tif", classes)
    train = ["train", "a.png", "m.tif", "--published", "--block-size", "4"]
    assert main(train) == 1
    assert "--ignore-label -9999" in capsys.readouterr().err
    assert main([*train, "--ignore-label", "none"]) == main(["predict", "model.npz", "a.png"]) == 0
    assert_array_equal(mm.read_labels("a_labels.tif"), classes)

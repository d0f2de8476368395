"""TIFF: axes, pages, masks and pixel sizes."""

import numpy as np
import pytest
import tifffile
from markovmesh._io import read, read_image
from numpy.testing import assert_array_equal
from PIL import Image

ZYXC = np.random.default_rng(0).integers(1, 2**16, (5, 32, 48, 6), np.uint16)
VOLUME, BANDS, GREY = ZYXC[..., 0], ZYXC[0], ZYXC[0, ..., 0]
HOLE = np.zeros(GREY.shape, bool)
HOLE[3:9, 5:20] = True


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize(
    ("stored", "options", "expected", "has_channels"),
    [
        (BANDS[..., :3], {"compression": "lzw", "byteorder": ">"}, BANDS[..., :3], True),
        (
            BANDS[..., :3].transpose(2, 0, 1),
            {"photometric": "rgb", "planarconfig": "separate"},
            BANDS[..., :3],
            True,
        ),
        (BANDS, {"photometric": "minisblack", "planarconfig": "contig"}, BANDS, True),
        (BANDS[..., :2], {}, BANDS[..., :2], True),
        (BANDS[..., :4], {"photometric": "rgb", "extrasamples": [0]}, BANDS[..., :4], True),
        (VOLUME, {}, VOLUME, False),
        (VOLUME, {"metadata": None}, VOLUME, False),
        (VOLUME[:1], {}, GREY, False),
        (ZYXC[..., :3], {"photometric": "rgb"}, ZYXC[..., :3], True),
        (VOLUME, {"imagej": True, "metadata": {"axes": "ZYX"}}, VOLUME, False),
        (VOLUME, {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}, VOLUME, False),
        (BANDS.transpose(2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX"}}, BANDS, True),
        (ZYXC.transpose(0, 3, 1, 2), {"imagej": True, "metadata": {"axes": "ZCYX"}}, ZYXC, True),
        (ZYXC.transpose(3, 0, 1, 2), {"ome": True, "metadata": {"axes": "CZYX"}}, ZYXC, True),
        (GREY, {"photometric": "miniswhite"}, 65535 - GREY, False),
        (HOLE, {"photometric": "miniswhite"}, ~HOLE, False),
    ],
)
def test_a_file_says_its_own_axes(path, stored, options, expected, has_channels):
    tifffile.imwrite(path, stored, **options)
    raster = read(path)
    assert_array_equal(raster.values, expected, strict=True)
    assert raster.has_channels is has_channels


def test_pages_appended_one_by_one_are_a_volume(path):
    for page in VOLUME:
        tifffile.imwrite(path, page, append=True)
    assert_array_equal(read_image(path), VOLUME)


def test_imagej_display_tables_do_not_change_measurements(path):
    table = np.random.default_rng(1).integers(0, 2**16, (3, 256), np.uint16)
    tifffile.imwrite(path, GREY.astype(np.uint8), imagej=True, colormap=table)
    assert_array_equal(read_image(path), GREY.astype(np.uint8))


@pytest.mark.parametrize(("stored", "axes"), [(VOLUME, "TYX"), (ZYXC.T, "TZYX")])
def test_time_is_the_first_axis(path, stored, axes):
    tifffile.imwrite(path, stored, imagej=True, metadata={"axes": axes})
    assert read(path).axes == axes
    assert_array_equal(read_image(path), stored)


@pytest.mark.parametrize("second", [GREY[:10], GREY[::2, ::2]])
@pytest.mark.parametrize("metadata", [None, {}])
def test_no_page_is_silently_dropped(path, second, metadata):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(GREY, metadata=metadata)
        tiff.write(second, metadata=metadata)
    with pytest.raises(ValueError, match="2 separate images"):
        read(path)


def test_ome_positions_are_not_slices(path):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(VOLUME[0])
        tiff.write(VOLUME[1])
    with pytest.raises(ValueError, match="2 separate images"):
        read(path)


def test_overviews_are_skipped_and_the_internal_mask_is_the_mask(path):
    with tifffile.TiffWriter(path) as tiff:
        for step, reduced in ((1, 0), (2, 1)):
            tiff.write(GREY[::step, ::step], subfiletype=reduced, metadata=None)
            valid = ~HOLE[::step, ::step]
            tiff.write(valid, subfiletype=4 + reduced, photometric="mask", metadata=None)
    image = read_image(path)
    assert_array_equal(image.data, GREY)
    assert_array_equal(image.mask, HOLE)


def test_an_ome_pyramid_gives_its_base(path):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(VOLUME, subifds=1, metadata={"axes": "ZYX"})
        tiff.write(VOLUME[:, ::2, ::2], subfiletype=1)
    assert_array_equal(read_image(path), VOLUME)


def test_alpha_is_the_mask_and_premultiplication_is_undone(path):
    pixels = np.array([[[0, 0, 0, 0], [10, 20, 40, 51], [1, 2, 3, 255]]], np.uint8)
    tifffile.imwrite(path, pixels, photometric="rgb", extrasamples=["assocalpha"])
    assert read_image(path).tolist() == [[[None] * 3, [50, 100, 200], [1, 2, 3]]]


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        (np.int16, -9999, "-9999.0"),
        (np.float32, np.finfo(np.float32).min, "-3.4028235e+38"),
        (np.float32, -0.1, "-0.1"),
        (np.float32, np.nan, "nan"),
    ],
)
def test_declared_nodata_is_the_mask(path, caplog, dtype, value, text):
    values = np.where(HOLE, value, 1).astype(dtype)
    tifffile.imwrite(path, values, extratags=[(42113, "s", 0, text)])
    assert_array_equal(read_image(path).mask, HOLE)
    assert not caplog.records


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}, {"compression": "lzw"}])
def test_a_stack_cut_short_is_refused(path, options):
    tifffile.imwrite(path, VOLUME, metadata={"axes": "ZYX"}, **options)
    whole = path.read_bytes()
    for kept in (0.3, 0.6, 0.9):
        path.write_bytes(whole[: int(kept * len(whole))])
        with pytest.raises(ValueError, match=r"a\.tif.*truncated"):
            read(path)


def test_a_jpeg_tile_cut_short_is_refused(path):
    tifffile.imwrite(path, BANDS[..., :3].astype(np.uint8), compression="jpeg")
    assert read_image(path).shape == (32, 48, 3)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match="truncated"):
        read(path)


def test_another_colour_space_is_refused_by_name(path):
    Image.new("LAB", (4, 4)).save(path)
    with pytest.raises(ValueError, match="CIELAB"):
        read(path)


def test_a_size_past_the_limit_is_refused_from_the_header(path):
    tifffile.imwrite(path, GREY, metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[tag].overwrite(10**6)
    with pytest.raises(ValueError, match="limit"):
        read(path)


OME_SIZES = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}


@pytest.mark.parametrize(
    ("stored", "options", "spacing", "unit"),
    [
        (GREY, {}, None, None),
        (GREY, {"resolution": (72, 72)}, None, None),
        (GREY, {"resolution": (100, 50), "resolutionunit": "centimeter"}, (0.02, 0.01), "cm"),
        (GREY, {"imagej": True}, None, None),
        (
            VOLUME,
            {
                "imagej": True,
                "resolution": (4, 2),
                "metadata": {"axes": "ZYX", "unit": "micron", "spacing": 3},
            },
            (3, 0.5, 0.25),
            "µm",
        ),
        (GREY, {"ome": True, "metadata": OME_SIZES}, (500, 250), "nm"),
        (VOLUME, {"ome": True, "metadata": {"axes": "ZYX", **OME_SIZES}}, (np.nan, 500, 250), "nm"),
        (
            VOLUME,
            {"imagej": True, "resolution": (4, 2), "metadata": {"axes": "ZYX", "unit": "mm"}},
            (np.nan, 0.5, 0.25),
            "mm",
        ),
        (GREY, {"resolution": (300, 300)}, None, None),
        (GREY, {"resolution": (118.11, 118.11), "resolutionunit": "centimeter"}, None, None),
        (GREY, {"resolution": (600, 600)}, (1 / 600, 1 / 600), "inch"),
        (
            GREY,
            {"imagej": True, "resolution": (300, 300), "metadata": {"unit": "inch"}},
            None,
            None,
        ),
        (
            GREY,
            {"ome": True, "metadata": {"PhysicalSizeX": 352.78, "PhysicalSizeY": 352.78}},
            None,
            None,
        ),
    ],
)
def test_pixel_size(path, stored, options, spacing, unit):
    tifffile.imwrite(path, stored, **options)
    raster = read(path)
    assert (raster.spacing, raster.unit) == (pytest.approx(spacing, nan_ok=True), unit)

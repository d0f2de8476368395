"""Everyday pictures and arrays, read as a viewer shows them."""

import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from markovmesh._io import read, read_image, read_labels, read_mask
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (24, 31, 3), np.uint8)
RGB16 = RNG.integers(0, 2**16, (24, 31, 3), np.uint16)
HOLE = np.zeros((24, 31), bool)
HOLE[3:9, 5:20] = True


def png_bytes(width, height, depth, rows, *chunks):
    """A grey PNG of a depth or a size that no encoder here writes."""
    header = (b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 0, 0, 0, 0))
    data = (b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows), 1))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in (header, *chunks, data, (b"IEND", b""))
    )


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.ppm", "a.webp", "a.tif", "Été 1#?.TIFF"])
def test_lossless_colour(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / name, lossless=True)
    raster = read(tmp_path / name)
    assert_array_equal(raster.values, RGB, strict=True)
    assert raster.has_channels
    assert type(raster.values) is np.ndarray
    assert raster.values.flags.writeable


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.tif"])
def test_sixteen_bit_grey(tmp_path, name):
    Image.fromarray(RGB16[..., 0].copy()).save(tmp_path / name)
    assert_array_equal(read_image(tmp_path / name), RGB16[..., 0], strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3])
def test_png_keeps_its_bits_and_only_full_transparency_is_missing(tmp_path, dtype, channels):
    colours = RGB16[..., :channels].astype(dtype)
    alpha = np.where(HOLE, 0, 1).astype(dtype)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([colours, alpha])))
    image = read_image(tmp_path / "a.png")
    assert_array_equal(image.data, colours.squeeze(), strict=True)
    assert_array_equal(np.atleast_3d(image.mask), np.dstack([HOLE] * channels))


def test_a_transparent_colour_is_missing_only_where_all_channels_match(tmp_path):
    pixels = np.array([[[1, 2, 3], [1, 2, 4]]], np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png", transparency=(1, 2, 3))
    assert read_image(tmp_path / "a.png").mask.tolist() == [[[True] * 3, [False] * 3]]


def test_two_bit_grey_is_spread_as_a_picture_and_not_as_labels(tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(png_bytes(4, 1, 2, [bytes([0b00011011])], (b"tRNS", b"\0\2")))
    assert read_image(path).tolist() == [[0, 85, None, 255]]
    assert read_labels(path).tolist() == [[0, 1, None, 3]]


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.bmp", "a.tif"])
def test_a_palette_is_colours_in_a_picture_and_indices_in_labels(tmp_path, name):
    indexed = Image.fromarray(RGB).quantize(7)
    indexed.save(tmp_path / name)
    assert_array_equal(read_image(tmp_path / name), np.array(indexed.convert("RGB")), strict=True)
    assert_array_equal(read_labels(tmp_path / name), np.array(indexed))


def test_a_transparent_background_class_stays_a_label(tmp_path):
    indexed = Image.fromarray(RGB).quantize(7)
    indexed.save(tmp_path / "a.png", transparency=0)
    assert_array_equal(read_image(tmp_path / "a.png").mask[..., 0], np.array(indexed) == 0)
    assert not np.ma.is_masked(read_labels(tmp_path / "a.png"))


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_becomes_rgb(tmp_path, name):
    Image.new("CMYK", (16, 16), (255, 0, 102, 51)).save(tmp_path / name, quality=100)
    # JPEG rounds each ink.
    np.testing.assert_allclose(read_image(tmp_path / name)[8, 8], (0, 204, 122), atol=2)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_orientation_is_applied(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB).save(tmp_path / name, exif=exif)
    with (tmp_path / name).open("rb") as file:
        expected = np.array(ImageOps.exif_transpose(Image.open(file)))
    assert_array_equal(read_image(tmp_path / name), expected)
    with Image.open(tmp_path / name) as image:
        assert_array_equal(read(image).values, expected)


def test_unreadable_exif_does_not_lose_the_picture(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png", exif=b"not a directory")
    assert_array_equal(read_image(tmp_path / "a.png"), RGB)


def test_a_pillow_image_follows_the_rules_for_files():
    raster = read(Image.fromarray(np.dstack([RGB, np.uint8(255) * ~HOLE])))
    assert_array_equal(raster.values.data, RGB)
    assert_array_equal(raster.values.mask[..., 1], HOLE)
    assert_array_equal(read(Image.fromarray(HOLE)).values.view(np.uint8), HOLE)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"P5 2 1 1023\n\x00\x07\x03\xff", [[7, 1023]]),
        (b"P5 2 1 3\n\x01\x03", [[1, 3]]),
        (b"P2\n# note\n2 1 1000\n7 999\n", [[7, 999]]),
        (b"P2 2 1 255\n7 200\n", [[7, 200]]),
        (b"P6 1 1 65535\n\x01\x02\x03\x04\x05\x06", [[[258, 772, 1286]]]),
    ],
)
def test_netpbm_keeps_its_own_numbers(tmp_path, content, expected):
    (tmp_path / "a.pnm").write_bytes(content)
    assert read_image(tmp_path / "a.pnm").tolist() == expected


def test_a_picture_under_the_wrong_extension(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg", "PNG")
    tifffile.imwrite(tmp_path / "b.png", RGB16)
    assert_array_equal(read_image(tmp_path / "a.jpg"), RGB)
    assert_array_equal(read_image(tmp_path / "b.png"), RGB16)


def test_a_phone_photograph_with_a_preview_is_one_image_but_an_animation_is_refused(tmp_path):
    first, second = Image.fromarray(RGB), Image.fromarray(255 - RGB)
    first.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[second.reduce(2)])
    first.save(tmp_path / "a.gif", save_all=True, append_images=[second])
    assert read_image(tmp_path / "a.jpg").shape == RGB.shape
    with pytest.raises(ValueError, match=r"a\.gif.*animation"):
        read_image(tmp_path / "a.gif")


def test_npy_does_not_say_its_axes(tmp_path):
    np.save(tmp_path / "a.npy", RGB16)
    raster = read(tmp_path / "a.npy")
    assert_array_equal(raster.values, RGB16, strict=True)
    assert raster.has_channels is None


@pytest.mark.parametrize("array", [np.array([[None]]), np.ones((2, 2), complex), np.ones(5)])
def test_npy_that_is_no_image(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match=r"a\.npy"):
        read(tmp_path / "a.npy")


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "webp", "ppm", "gif", "npy"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
def test_a_truncated_file_is_refused_by_name(tmp_path, suffix, kept):
    path = tmp_path / f"cut.{suffix}"
    np.save(path, RGB) if suffix == "npy" else Image.fromarray(RGB).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=rf"cut\.{suffix} cannot be read"):
        read(path)


def test_an_absent_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.tif"):
        read(tmp_path / "absent.tif")


def test_200_megapixels_are_ordinary_and_pillows_limit_is_left_alone(tmp_path):
    limit = Image.MAX_IMAGE_PIXELS
    (tmp_path / "a.png").write_bytes(png_bytes(16320, 12288, 8, [bytes(16320)] * 12288))
    assert read_image(tmp_path / "a.png").shape == (12288, 16320)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_a_size_past_the_limit_is_refused_from_the_header(tmp_path):
    (tmp_path / "a.png").write_bytes(png_bytes(200_000, 100_000, 8, []))
    with pytest.raises(ValueError, match=r"a\.png.*100000 x 200000.*limit"):
        read(tmp_path / "a.png")


def test_float_labels_must_be_whole(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, np.nan, 7]], np.float16))
    assert read_labels(tmp_path / "a.npy").tolist() == [[1, None, 7]]
    np.save(tmp_path / "a.npy", [[1, 1.5]])
    with pytest.raises(ValueError, match=r"a\.npy.*1\.5"):
        read_labels(tmp_path / "a.npy")


def test_masks_as_people_save_them(tmp_path):
    white_first = Image.fromarray((~HOLE).astype(np.uint8))
    white_first.putpalette([255, 255, 255, 0, 0, 0])
    white_first.save(tmp_path / "palette.png")
    Image.fromarray(HOLE).save(tmp_path / "bits.png")
    Image.fromarray(HOLE * np.uint8(255)).save(tmp_path / "lossy.jpg", quality=80)
    Image.fromarray(HOLE[..., None] * np.uint8([0, 9, 0])).save(tmp_path / "green.bmp")
    tifffile.imwrite(tmp_path / "bits.tif", HOLE)
    np.save(tmp_path / "nan.npy", np.where(HOLE, 0.5, np.nan))
    for path in tmp_path.iterdir():
        assert_array_equal(read_mask(path), HOLE, path.name, strict=True)


def test_a_mask_of_another_size_is_refused(tmp_path):
    Image.fromarray(HOLE.T).save(tmp_path / "mask.png")
    with pytest.raises(ValueError, match=r"mask\.png is 31 x 24 but image is 24 x 31"):
        read_mask(tmp_path / "mask.png", like=read(Image.fromarray(RGB)))


def test_importing_loads_no_decoder():
    code = "import sys, markovmesh._io; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"PIL", "tifffile", "imagecodecs", "rasterio", "nibabel", "click"} & set(loaded)

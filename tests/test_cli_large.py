"""Files that stay on disk, and the command streaming them. The thresholds are lowered to suit."""

import json
import tracemalloc

import markovmesh as mm
import numpy as np
import pytest
import tifffile
from large_scenes import noisy, waves
from markovmesh import _io
from markovmesh._cli import main
from markovmesh._io import limits, windowed
from markovmesh._tiling import grid
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

TRUTH = waves((530, 600))
IMAGE = noisy(TRUTH, 3)
GAP = np.indices(TRUTH.shape).max(axis=0) < 300
TILED = {"tiled": True, "blockxsize": 128, "blockysize": 64, "compress": "deflate"}


@pytest.fixture(autouse=True)
def small_windows(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "WINDOWED_BYTES", 1)
    monkeypatch.setattr(windowed, "WINDOW_VALUES", 1 << 18)
    monkeypatch.setattr(grid, "MAX_CHUNK_VALUES", 1 << 18)


@pytest.fixture
def nothing_fits_whole(monkeypatch):
    """A context in which the scene is past the limit for an image in one piece."""

    def run(arguments, status=0):
        with monkeypatch.context() as patch:
            patch.setattr(limits, "MAX_PIXELS", TRUTH.size // 2)
            assert main(["segment", *arguments.split()]) == status

    return run


def save_geotiff(name, values, **options):
    rasterio = pytest.importorskip("rasterio")
    bands = np.moveaxis(np.atleast_3d(values), -1, 0)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    size = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with rasterio.open(
        name, "w", "GTiff", dtype=bands.dtype, **size | place | TILED | options
    ) as out:
        out.write(bands)


def labels_in(name):
    return np.ma.filled(mm.read_labels(name).astype(int), -1)


def with_gap():
    return np.where(GAP[..., None], np.uint8(0), IMAGE)


WRITERS = {
    "rgb": lambda name: tifffile.imwrite(name, IMAGE, tile=(64, 48), compression="zlib"),
    "jpeg": lambda name: tifffile.imwrite(name, IMAGE, tile=(64, 64), compression="jpeg"),
    "planar": lambda name: tifffile.imwrite(
        name, IMAGE.transpose(2, 0, 1), tile=(32, 64), photometric="rgb", planarconfig="separate"
    ),
    "alpha": lambda name: tifffile.imwrite(name, np.dstack([IMAGE, ~GAP]), tile=(64, 64)),
    "white is zero": lambda name: tifffile.imwrite(
        name, IMAGE[..., 0].astype(">u2"), tile=(64, 64), photometric="miniswhite"
    ),
    "palette": lambda name: tifffile.imwrite(
        name, IMAGE[..., 0], tile=(64, 64), colormap=np.arange(768, dtype="u2").reshape(3, -1) * 85
    ),
    "geotiff": lambda name: save_geotiff(name, with_gap(), nodata=0, sparse_ok=True),
    "geotiff alpha": lambda name: save_geotiff(name, np.dstack([IMAGE, ~GAP]), alpha="yes"),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_window_is_that_part_of_the_whole_file(kind):
    WRITERS[kind]("a.tif")
    whole, windowed = mm.read_image("a.tif"), _io.read("a.tif", defer=True).values
    assert isinstance(windowed, _io.Windowed)
    assert (windowed.shape, windowed.dtype) == (whole.shape, whole.dtype)
    for box in (np.s_[:, :], np.s_[250:331, 599:], np.s_[3::7, 100:500:300], np.s_[:1, :1]):
        assert_array_equal(np.ma.getdata(windowed[box]), np.ma.getdata(whole[box]))
        assert_array_equal(np.ma.getmaskarray(windowed[box]), np.ma.getmaskarray(whole[box]))


@pytest.mark.parametrize("model", ["tree", "mesh"])
def test_a_geotiff_streams_from_disk_to_disk(model, nothing_fits_whole, capsys):
    save_geotiff("a.tif", with_gap(), nodata=0, sparse_ok=True)
    nothing_fits_whole(f"a.tif -n 3 -o out.tif --model {model} --json")
    estimator = mm.TreeHMM(3) if model == "tree" else mm.MeshHMM(3)
    expected = estimator.fit_predict(IMAGE, mask=~GAP)
    assert_array_equal(labels_in("out.tif"), expected)
    assert _io.read("out.tif").georeference == _io.read("a.tif").georeference
    for row in json.loads(capsys.readouterr().out)["results"][0]["labels"]:
        assert row["area"] == 100 * np.count_nonzero(expected == row["label"])
        assert_allclose(row["mean"], IMAGE[expected == row["label"]].mean(axis=0))


def test_stacked_bands_and_a_mask_stream_too(nothing_fits_whole):
    for band in range(3):
        save_geotiff(f"b{band}.tif", IMAGE[..., band])
    save_geotiff("mask.tif", np.uint8(~GAP))
    nothing_fits_whole("b0.tif b1.tif b2.tif --stack --mask mask.tif -n 3 -o out.tif")
    assert_array_equal(labels_in("out.tif"), mm.segment(IMAGE, 3, mask=~GAP))


@pytest.mark.parametrize("output", ["out.tif", "out.ome.tif", "out.npy"])
def test_plain_tiles_and_arrays_stream(output, nothing_fits_whole):
    WRITERS["rgb"]("a.tif")
    np.save("a.npy", np.moveaxis(IMAGE, -1, 0))
    expected = mm.MeshHMM(3).fit_predict(IMAGE)
    for source in ("a.tif", "a.npy --channel-axis 0"):
        nothing_fits_whole(f"{source} -n 3 --model mesh -o {output}")
        assert_array_equal(labels_in(output), expected)


def test_a_volume_streams():
    volume = noisy(waves((66, 44, 20)))
    np.save("a.npy", volume)
    for output in ("out.npy", "out.tif"):
        assert main(f"segment a.npy --channel-axis none -n 3 --no-shading -o {output}".split()) == 0
    assert_array_equal(
        labels_in("out.npy"), mm.segment(volume, 3, channel_axis=None, shading=False)
    )
    assert_array_equal(labels_in("out.tif"), labels_in("out.npy"))


def test_a_path_is_read_by_windows_in_python(monkeypatch):
    WRITERS["rgb"]("a.tif")
    monkeypatch.setattr(limits, "MAX_PIXELS", TRUTH.size // 2)
    assert_array_equal(mm.MeshHMM(3).fit_predict("a.tif"), mm.MeshHMM(3).fit_predict(IMAGE))


def test_pictures_need_the_whole_image(nothing_fits_whole, capsys, tmp_path):
    WRITERS["rgb"]("a.tif")
    nothing_fits_whole("a.tif -n 3 -o out.tif --overlay seen.png", status=1)
    assert "leave out --overlay" in capsys.readouterr().err
    assert not (tmp_path / "out.tif").exists()
    Image.fromarray(~GAP).save("mask.png")
    arguments = "a.tif -n 3 --mask mask.png -o out.png --overlay seen.png --probabilities p.npy"
    assert main(["segment", *arguments.split()]) == 0
    assert_array_equal(np.load("p.npy")[~GAP].argmax(axis=-1), labels_in("out.png")[~GAP])


def test_a_damaged_tile_names_the_file_and_leaves_no_output(tmp_path, capsys):
    WRITERS["rgb"]("a.tif")
    with tifffile.TiffFile("a.tif") as tiff:
        offset = tiff.pages.first.dataoffsets[-1]
    with (tmp_path / "a.tif").open("r+b") as file:
        file.seek(offset)
        file.write(bytes(40))
    assert main(["segment", "a.tif", "-n", "3"]) == 1
    assert "a.tif cannot be read" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]


def test_an_interrupt_while_writing_leaves_no_output(tmp_path, monkeypatch):
    WRITERS["rgb"]("a.tif")
    predict, calls = mm.MeshHMM.predict, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return predict(*arguments)

    monkeypatch.setattr(mm.MeshHMM, "predict", interrupted)
    assert main(["segment", "a.tif", "--model", "mesh", "-n", "3", "-o", "out.tif"]) == 130
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]


def test_writing_labels_takes_less_memory_than_they_do():
    labels = np.tile(TRUTH.astype(np.int16), (4, 4))
    tracemalloc.start()
    try:
        mm.write_labels("out.tif", labels)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < labels.nbytes
    assert_array_equal(mm.read_labels("out.tif"), labels)

"""`markovmesh segment`, from its arguments to its files."""

import csv
import json
import os
import subprocess
import sys
import threading
import warnings
from contextlib import nullcontext
from pathlib import Path

import markovmesh as mm
import numpy as np
import pytest
import tifffile
from markovmesh._cli import main
from markovmesh._io.pictures import with_ambiguity
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

ROWS, COLS = np.indices((40, 48))
TRUTH = (COLS >= 16).astype(int) + (COLS + ROWS // 4 >= 38)
INSIDE = ROWS >= 8


def noisy(*channels, truth=TRUTH, seed=0):
    """Regions far enough apart for every model to find exactly."""
    noise = np.random.default_rng(seed).normal(0, 3, (*truth.shape, *channels))
    return ((50 + 70 * truth).reshape(truth.shape + (1,) * len(channels)) + noise).astype(np.uint8)


def save(name, pixels):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(name)


def labels_in(name):
    return np.asarray(mm.read_labels(name))


def files():
    return {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def table(name):
    with Path(name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def segment(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds `a.png`, checks its status, and gives its output."""
    monkeypatch.chdir(tmp_path)
    save("a.png", noisy(3))

    def run(arguments, *more, status=0):
        actual = main(["segment", *arguments.split(), *more])
        output = capsys.readouterr()
        assert actual == status, output.err
        return output

    return run


def test_the_program_runs_and_starts_light(segment):
    program = [sys.executable, "-X", "importtime", "-m", "markovmesh"]
    arguments = ["segment", "a.png", "--states", "3", "--output", "labels.png"]
    done = subprocess.run(program + arguments, capture_output=True, text=True, check=True)
    assert done.stdout == "a.png: 3 states -> labels.png\n"
    assert not any(heavy in done.stderr for heavy in ("rasterio", "nibabel", "scipy", "tifffile"))
    assert_array_equal(labels_in("labels.png"), TRUTH)


def test_the_defaults_are_those_of_the_function(segment):
    save("b.png", noisy() // 2 + np.random.default_rng(1).integers(0, 70, TRUTH.shape, np.uint8))
    segment("b.png")
    assert_array_equal(labels_in("b_labels.png"), mm.segment("b.png"))
    segment("b.png -n 4 --model mesh --seed 3")
    assert_array_equal(
        labels_in("b_labels.png"), mm.MeshHMM(4, random_state=3).fit_predict("b.png")
    )


@pytest.mark.parametrize("model", ["tree", "mesh"])
def test_pictures_and_model(segment, model):
    options = "--mean-colour out --overlay out --ambiguity out --save-model out"
    segment(f"a.png -n 3 --model {model} -o out {options}")
    image = noisy(3)
    means = np.array([image[label == TRUTH].mean(axis=0) for label in range(3)])
    assert_allclose(mm.read_image("out/a_mean_colour.png"), means[TRUTH], atol=1)
    assert_allclose(mm.read_image("out/a_ambiguity.png"), means[TRUTH], atol=1)
    with Image.open("out/a_labels.png") as labels:
        colours = np.array(labels.convert("RGB"))
    overlay = mm.read_image("out/a_overlay.png")
    assert_array_equal(overlay[:, 16], colours[:, 16])
    assert_allclose(overlay[:, 5], image[:, 5] / 1.5 + colours[:, 5] / 3, atol=1)
    assert_array_equal(mm.load("out/model.npz").predict("a.png"), TRUTH)


def test_ambiguous_pixels_run_from_black_to_white():
    picture = np.full((1, 4, 3), (9, 99, 199), np.uint8)
    marked = with_ambiguity(picture, np.array([[0, 0.1, 0.2, 0.6]]), above=0)
    assert marked.tolist() == [[[9, 99, 199], [0] * 3, [51] * 3, [255] * 3]]


def test_mask_first_label_probabilities_and_table(segment):
    save("mask.png", INSIDE)
    segment("a.png -n 3 --mask mask.png --first-label 1 --probabilities p.tif --table t.csv")
    assert_array_equal(labels_in("a_labels.png"), (TRUTH + 1) * INSIDE)
    probabilities = tifffile.imread("p.tif")
    assert np.isnan(probabilities[~INSIDE]).all()
    assert_array_equal(probabilities[INSIDE].argmax(axis=-1), TRUTH[INSIDE])
    assert [row["label"] for row in table("t.csv")] == ["1", "2", "3"]
    for state, row in enumerate(table("t.csv")):
        region = INSIDE & (state == TRUTH)
        assert int(row["pixels"]) == region.sum()
        assert float(row["fraction"]) == pytest.approx(region.sum() / INSIDE.sum())
        assert float(row["mean_2"]) == pytest.approx(noisy(3)[region, 2].mean())


def test_names_stay_text_in_the_table(segment):
    save("=1+1, é.png", noisy())
    segment("-n 3 --table t.csv", "=1+1, é.png")
    assert table("t.csv")[0]["file"] == "'=1+1, é.png"


def test_a_volume_with_its_voxel_size(segment):
    truth = np.stack([TRUTH] * 5)
    calibration = {"axes": "ZYX", "unit": "um", "spacing": 3}
    volume = noisy(truth=truth).astype(np.uint16) * 200
    tifffile.imwrite("v.tif", volume, imagej=True, resolution=(2, 2), metadata=calibration)
    segment("v.tif -n 3 --table t.csv --overlay out --mean-colour out --probabilities out")
    assert_array_equal(labels_in("v_labels.tif"), truth)
    assert mm.read_image("out/v_overlay.tif").shape == (*truth.shape, 3)
    assert mm.read_image("out/v_mean_colour.tif").dtype == np.uint16
    assert_array_equal(mm.read_image("out/v_probabilities.tif").argmax(axis=-1), truth)
    first = table("t.csv")[0]
    assert (float(first["volume"]), first["unit"]) == ((truth == 0).sum() * 0.75, "µm^3")
    assert "volume" in segment("v.tif -o v.png", status=1).err


def test_channel_axis(segment):
    bands = noisy(6).transpose(2, 0, 1)
    np.save("b.npy", bands)
    tifffile.imwrite("pages.tif", bands)
    tifffile.imwrite("channels.tif", bands, imagej=True)
    assert "--channel-axis" in segment("b.npy", status=1).err
    for name in ("b.npy", "pages.tif", "channels.tif"):
        segment(f"{name} -n 3 --channel-axis 0 -o flat.tif --mean-colour m.png")
        assert_array_equal(labels_in("flat.tif"), TRUTH)
        segment(f"{name} -n 3 --channel-axis none -o deep.tif")
        assert_array_equal(labels_in("deep.tif"), [TRUTH] * 6)


def test_a_folder_shares_its_labels_and_can_be_run_again(segment):
    bright = np.maximum(TRUTH, 1)
    save("in/colour.PNG", noisy(3))
    save("in/colour 2.bmp", noisy(3, truth=bright)[:30])
    Path("in/notes.txt").write_text("notes")
    Path("in/._colour.PNG").write_text("a resource fork")
    segment("in -n 3 --overlay in")
    assert_array_equal(labels_in("in/colour_labels.png"), TRUTH)
    assert_array_equal(labels_in("in/colour 2_labels.png"), bright[:30])
    before = files()
    assert "written by markovmesh" in segment("in -n 3 --overlay in").err
    assert files() == before


def test_grey_joins_colour(segment):
    save("grey.png", noisy())
    segment("a.png grey.png -n 3 -o out")
    assert_array_equal(labels_in("out/grey_labels.png"), TRUTH)
    assert_array_equal(labels_in("out/a_labels.png"), TRUTH)


def test_each_fits_separately(segment):
    save("dark.png", noisy(truth=TRUTH // 2))
    save("bright.png", noisy(3, truth=TRUTH // 2 + 1))
    segment("dark.png bright.png -n 2 --each --save-model models")
    for name in ("dark", "bright"):
        assert_array_equal(labels_in(f"{name}_labels.png"), TRUTH // 2)
        assert mm.load(f"models/{name}_model.npz").n_states_ == 2


def test_bad_files_are_reported_and_the_others_are_done(segment):
    save("b.png", noisy(3, seed=1))
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:900])
    tifffile.imwrite("deep.tif", noisy(3).astype(np.uint16) * 257)
    tifffile.imwrite("volume.tif", [noisy()] * 5)
    np.save("infinite.npy", np.where(INSIDE, 1, np.inf))
    bad = ["absent.png", "cut.png", "deep.tif", "infinite.npy", "volume.tif"]
    output = segment("-n 3 -o out --json", *bad, "a.png", "b.png", status=1)
    report = json.loads(output.out)
    assert sorted(error["input"] for error in report["errors"]) == bad
    assert len(output.err.splitlines()) == len(bad)
    assert [result["input"] for result in report["results"]] == ["a.png", "b.png"]
    for result in report["results"]:
        assert_array_equal(labels_in(result["outputs"]["labels"]), TRUTH)
        assert [row["pixels"] for row in result["labels"]] == np.bincount(TRUTH.ravel()).tolist()


def test_an_empty_tile_is_ordinary_in_a_batch_and_refused_alone(segment):
    save("empty.png", np.zeros((9, 9, 4), np.uint8))
    assert "empty.png: it has no valid pixels" in segment("empty.png", status=1).err
    output = segment("a.png empty.png -n 3 --json --overlay out --ambiguity out --mean-colour out")
    assert "warning: empty.png" in output.err
    assert (labels_in("empty_labels.png") == -1).all()


def test_namesakes_get_their_own_outputs(segment):
    for name in ("a.bmp", "x/b.png", "y/b.png"):
        save(name, noisy(3))
    segment("a.png ./a.png a.bmp x y -n 3 -o out")
    written = {path.name.removesuffix("_labels.png") for path in Path("out").iterdir()}
    assert written == {"a_png", "a_bmp", "x_b", "y_b"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.png -o a.png --overwrite", "overwrite the input"),
        ("a.png --table ./a.png", "overwrite the input"),
        ("a.png --save-model hard.png", "overwrite the input"),
        ("a.png --mask mask.png --overlay mask.png --overwrite", "overwrite the input"),
        ("a.png cut.png --table cut.png", "overwrite the input"),
        ("a.png -o out.png --overlay out.png", "two outputs"),
        ("a.png -o mask.png", "--overwrite"),
        ("a.png mask.png --each -o out.png", "give a folder"),
        ("a.png -o cut.png/out.png", "cut.png is a file"),
        ("a.png -o out.jpg", ".png"),
        ("a.png --probabilities out.png", ".tif"),
        ("a.png --mask small.png", "small.png is 5 x 48"),
        ("a.png --mask absent.png", "absent.png"),
        ("a.png small.png --stack", "small.png is 5 x 48"),
    ],
)
def test_refusals_change_no_file(segment, arguments, message):
    save("mask.png", INSIDE)
    save("small.png", INSIDE[-5:])
    os.link("a.png", "hard.png")
    Path("cut.png").write_text("cut")
    before = files()
    assert message in segment(arguments, status=1).err.splitlines()[-1]
    assert files() == before


@pytest.mark.skipif(os.name != "posix", reason="symbolic links")
def test_an_input_is_safe_through_a_symbolic_link(segment):
    Path("a_labels.png").symlink_to("a.png")
    assert "overwrite the input" in segment("a.png --overwrite", status=1).err


def test_labels_drawn_by_the_user_are_replaced_only_on_request(segment):
    save("a_labels.png", INSIDE)
    assert "--overwrite" in segment("a.png -n 3", status=1).err
    assert segment("a.png -n 3 --overwrite --quiet").out == ""
    assert_array_equal(labels_in("a_labels.png"), TRUTH)


@pytest.mark.parametrize(
    "options",
    ["-n 0", "-n many", "--model mesh -n auto", "--model mesh --no-shading", "--unknown"],
)
def test_wrong_options_get_one_line(segment, options):
    (line,) = segment(f"a.png {options}", status=2).err.splitlines()
    assert line.startswith("error: ")


def test_a_warning_is_one_line_and_an_interrupt_writes_nothing(segment, monkeypatch):
    def interrupted_fit(*_):
        warnings.warn("still moving", stacklevel=1)
        raise KeyboardInterrupt

    monkeypatch.setattr(mm.TreeHMM, "fit", interrupted_fit)
    lines = segment("a.png", status=130).err.splitlines()
    assert (lines[0], lines[-1]) == ("warning: still moving", "interrupted")
    assert list(files()) == ["a.png"]


def test_georeferenced_bands_are_stacked(segment):
    rasterio = pytest.importorskip("rasterio")
    place = {"crs": "EPSG:32617", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
    profile = {"driver": "GTiff", "height": 40, "width": 48, "count": 1, "nodata": -9, **place}
    # Neither band alone tells all three regions apart.
    for band, dtype in ((1, "float32"), (2, "int16")):
        values = noisy(truth=band <= TRUTH, seed=band).astype(dtype)
        with rasterio.open(f"scene_{band}.tif", "w", dtype=dtype, **profile) as dataset:
            dataset.write(np.where(INSIDE, values, -9), 1)
    output = segment("scene_1.tif scene_2.tif --stack -n 3 --table t.csv --overlay o.png")
    assert output.err == ""
    with rasterio.open("scene_labels.tif") as dataset:
        assert (dataset.crs, dataset.transform) == (place["crs"], place["transform"])
        assert_array_equal(dataset.read(1), np.where(INSIDE, TRUTH, dataset.nodata))
    assert float(table("t.csv")[0]["area"]) == 900 * 32 * 16


def test_nifti_with_a_mask(segment):
    nibabel = pytest.importorskip("nibabel")
    truth, inside, affine = np.dstack([TRUTH] * 3), np.dstack([INSIDE] * 3), np.diag([1, 2, 3, 1])
    nibabel.Nifti1Image(noisy(truth=truth), affine).to_filename("t1.nii.gz")
    nibabel.Nifti1Image(inside.astype(np.uint8), affine).to_filename("brain.nii")
    segment("t1.nii.gz brain.nii --mask brain.nii -n 3 --first-label 1 --probabilities out")
    written = nibabel.load("t1_labels.nii.gz")
    assert_array_equal(written.get_fdata(), (truth + 1) * inside)
    assert_array_equal(written.affine, affine)
    assert nibabel.load("out/t1_probabilities.nii.gz").shape == (*truth.shape, 3)


@pytest.mark.parametrize("model", ["tree", "mesh"])
def test_predict_applies_a_model_that_segment_saved(segment, model, capsys):
    segment(f"a.png -n 3 --model {model} --save-model m.npz -o first.png")
    for seed in range(5):
        save(f"new/{seed}.png", noisy(3, truth=np.roll(TRUTH, 5 * seed, 1), seed=seed))
    save("new/grey.png", noisy())
    save("new/wide.tif", noisy().astype(np.uint16) * 256)
    status = main(
        ["predict", "m.npz", "new", "-o", "out", "--first-label", "1", "--table", "t.csv"]
    )
    # One image on another scale fails alone.
    assert status == 1
    assert capsys.readouterr().err.count("error: new/wide.tif") == 1
    for seed in range(5):
        assert_array_equal(labels_in(f"out/{seed}_labels.png"), np.roll(TRUTH, 5 * seed, 1) + 1)
    assert_array_equal(labels_in("out/grey_labels.png"), TRUTH + 1)
    assert len(table("t.csv")) == 6 * 3
    assert main(["predict", "m.npz", "new", "--no-spatial"]) == 1
    assert "has no --no-spatial" in capsys.readouterr().err


def test_a_batch_of_small_files_is_labelled_as_in_python_on_any_threads(segment):
    rng = np.random.default_rng(0)
    for at in range(21):
        save(f"many/{at}.png", (noisy(3) + rng.integers(0, 60, (40, 48, 3), np.uint8))[at % 3 :])
    expected = mm.segment([f"many/{at}.png" for at in range(21)], 3)
    for jobs in (1, 3):
        lines = segment(f"many -n 3 -j {jobs} -o out").out.splitlines()
        assert [Path(line.split(":")[0]).stem for line in lines] == [*map(str, range(21))]
        for at, labels in enumerate(expected):
            assert_array_equal(labels_in(f"out/{at}_labels.png"), labels)


@pytest.mark.parametrize(
    "option", ["-n 200", "--smoothness 0", "--smoothness nan", "--smoothness x"]
)
def test_an_option_out_of_range_is_a_usage_error(segment, option):
    assert option.split()[0] in segment(f"a.png {option}", status=2).err


def test_an_image_that_cannot_share_the_model_is_described_as_it_is(segment):
    save("b.png", noisy(3))
    save("deep.png", noisy().astype(np.uint16) * 256)
    save("blank.tif", np.zeros(TRUTH.shape, np.float32))
    (line,) = segment("a.png b.png deep.png blank.tif -n 3", status=1).err.splitlines()
    assert "deep.png: it is a 1-channel uint16 image with values up to 5" in line


def test_an_interrupt_stops_the_work_on_every_thread(segment, monkeypatch):
    for at in range(12):
        save(f"many/{at}.png", noisy(3, seed=at))
    fit, has_begun = mm.TreeHMM.fit, threading.Event()

    def slow_fit(model, image):
        if image.name.endswith("0.png"):
            has_begun.wait()
            raise KeyboardInterrupt
        has_begun.set()
        for _ in range(500):
            fit(model, image)
        return model

    monkeypatch.setattr(mm.TreeHMM, "fit", slow_fit)
    segment("many --each -n 3 -j 2 -o out", status=130)
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize(("gain", "shares"), [(1, True), (16, False), (257, False)])
def test_the_command_and_the_library_agree_on_another_scale(segment, gain, shares):
    save("b.png", noisy(3))
    tifffile.imwrite("wide.tif", noisy(3).astype(np.uint16) * gain)
    segment("a.png b.png wide.tif -n 3", status=int(not shares))
    assert Path("wide_labels.png").exists() == shares
    with nullcontext() if shares else pytest.raises(ValueError, match="same scale"):
        mm.segment(["a.png", "b.png", "wide.tif"], 3)


def test_binary_is_the_darkest_label_in_black(segment):
    save("page.png", noisy())
    segment("page.png -n 3 --binary out/ --save-model m.npz")
    assert main(["predict", "m.npz", "page.png", "--binary", "again.png"]) == 0
    for name in "out/page_binary.png", "again.png":
        assert_array_equal(np.asarray(Image.open(name)), 255 * (TRUTH > 0))

"""`markovmesh sample`, and `--region-sizes` on `segment`."""

import json
from pathlib import Path

import markovmesh as mm
import numpy as np
import pytest
from markovmesh._cli import main
from numpy.testing import assert_array_equal
from PIL import Image

ROWS, COLS = np.indices((48, 60))
TRUTH = (ROWS % 12 >= 7) & (COLS % 15 >= 6)


def noisy(*channels):
    noise = np.random.default_rng(0).normal(0, 3, (*TRUTH.shape, *channels))
    return (50 + 120 * TRUTH.reshape(TRUTH.shape + (1,) * len(channels)) + noise).astype(np.uint8)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds `a.png` and its model, `m.npz`."""
    monkeypatch.chdir(tmp_path)
    Image.fromarray(noisy(3)).save("a.png")

    def run(arguments, status=0):
        actual, output = main(arguments.split()), capsys.readouterr()
        assert actual == status, output.err
        return output

    run("segment a.png -n 2 --region-sizes --save-model m.npz")
    return run


def test_segment_learns_region_sizes(run):
    assert_array_equal(mm.read_labels("a_labels.png"), TRUTH)
    assert mm.load("m.npz").region_widths_.mean[1] == 9
    assert "needs --model mesh" in run("segment a.png --region-sizes --model tree", 2).err


@pytest.mark.parametrize(
    ("flags", "settings"),
    [("", {}), ("--published", {"published": True}), ("--mean-colour", {"mean_colours": True})],
)
def test_sample_writes_what_the_model_draws(run, flags, settings):
    output = run(f"sample m.npz -o out/s.png --labels l.png --size 30x50 --seed 4 --json {flags}")
    drawn = mm.load("m.npz").sample((30, 50), random_state=4, **settings)
    assert_array_equal(mm.read_image("out/s.png"), drawn.image)
    assert_array_equal(mm.read_labels("l.png"), drawn.labels)
    assert json.loads(output.out)["results"][0]["shape"] == [30, 50]


def test_many_bands_are_kept_in_a_tiff_and_stretched_in_a_png(run):
    model = mm.MeshHMM(2, channel_axis=0).fit(np.moveaxis(noisy(6) / 7, -1, 0))
    model.save("bands.npz")
    run("sample bands.npz -o s.tif --size 20x30")
    assert_array_equal(np.moveaxis(mm.read_image("s.tif"), -1, 0), model.sample((20, 30)).image)
    run("sample bands.npz -o s.png --size 20x30")
    assert mm.read_image("s.png").shape == (20, 30, 3)


def test_a_tree_draws_a_volume(run):
    mm.TreeHMM(2, channel_axis=None).fit(np.stack([noisy()] * 5)).save("tree.npz")
    run("sample tree.npz -o s.tif --size 6x7x8")
    assert mm.read_image("s.tif").shape == (6, 7, 8)
    assert "needs a MeshHMM" in run("sample tree.npz -o s.tif --published", 1).err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("m.npz -o s.png --size 30", 2, "not a size"),
        ("m.npz -o s.png --size 0x5", 2, "not a size"),
        ("m.npz -o s.npy --size 900000x900000", 1, "number of sites"),
        ("m.npz -o s.tif --size 3x4x5", 1, "2 axes"),
        ("m.npz -o s.txt", 1, "format"),
        ("m.npz -o a.png", 1, "--overwrite"),
        ("m.npz -o s.png --labels s.png", 1, "two outputs"),
        ("a.png -o s.png", 1, "a.png is not a markovmesh model"),
        ("absent.npz -o s.png", 1, "absent.npz"),
    ],
)
def test_sample_refuses_and_writes_nothing(run, arguments, status, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(f"sample {arguments}", status).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before

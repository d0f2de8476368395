"""`markovmesh train`, `predict` and `evaluate`."""

import json
from pathlib import Path

import markovmesh as mm
import numpy as np
import pytest
from markovmesh._cli import main
from numpy.testing import assert_array_equal
from PIL import Image

TRUTH = np.tile(np.arange(48) // 16, (32, 1)).astype(np.uint8)
COLOURS = np.array([[0, 0, 0], [0, 200, 0], [255, 9, 9]], np.uint8)


def save(name, pixels):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(name)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("ab"):
        noise = np.random.default_rng(seed).normal(0, 2, TRUTH.shape)
        save(f"images/{name}.tif", (40 + 80 * TRUTH + noise).astype(np.uint8))
        save(f"masks/{name.upper()}_GT.png", 5 * TRUTH)
        save(f"colours/{name}.png", COLOURS[TRUTH])


def run(line):
    return main(line.split())


def test_train_predict_evaluate(capsys):
    assert run("train images masks -o m.npz") == 0
    assert "2 images, 3 classes, 255 is unlabelled -> m.npz" in capsys.readouterr().out
    assert run("predict m.npz images -o out --overlay out --probabilities out -q") == 0
    assert_array_equal(mm.read_labels("out/a_labels.png"), 5 * TRUTH)
    assert_array_equal(mm.read_image("out/b_probabilities.tif").argmax(axis=-1), TRUTH)
    assert mm.read_image("out/a_overlay.png").shape == (32, 48, 3)

    save("masks/A_GT.png", np.full_like(TRUTH, 5))
    assert run("evaluate m.npz images/a.tif masks/A_GT.png --json") == 0
    (scores,) = json.loads(capsys.readouterr().out)["results"]
    assert scores["iou"] == [None, pytest.approx(1 / 3), None]
    assert scores["confusion"] == [[0, 0, 0], [512, 512, 512], [0, 0, 0]]
    assert run("evaluate m.npz images masks") == 0
    assert capsys.readouterr().out.splitlines()[1].split()[0] == "66.7%"


def test_colours_come_back():
    assert run("train images colours --published --states-per-class 1,2,1 -o m.npz") == 0
    assert run("predict m.npz images/a.tif -o a.png") == 0
    assert_array_equal(mm.read_image("a.png"), COLOURS[TRUTH])
    assert run("train images colours --published --ignore-label 0,200,0 -o m.npz") == 0
    assert mm.load("m.npz").ignore_label_ == (0, 200, 0)


def test_bands_in_separate_files():
    assert run("train images masks/A_GT.png --stack -o m.npz") == 0
    assert run("predict m.npz images --stack -o cover.png") == 0
    assert_array_equal(mm.read_labels("cover.png"), 5 * TRUTH)


def test_errors_name_the_file_or_the_option(capsys):
    canvas = np.zeros_like(TRUTH)
    canvas[3] = TRUTH[3] + 1
    save("canvas.png", canvas)
    assert run("train images/a.tif canvas.png") == 1
    assert "--ignore-label 0" in capsys.readouterr().err
    assert run("train images masks -o images/a.tif") == 1
    Path("masks/B_GT.png").unlink()
    assert run("train images masks") == 1
    assert "b.tif has no mask" in capsys.readouterr().err
    assert not Path("model.npz").exists()


def test_inputs_are_never_overwritten(capsys):
    assert run("train images masks --published") == 0
    assert run("predict model.npz images/a.tif -o images/a.tif --overwrite") == 1
    assert "would overwrite the input" in capsys.readouterr().err

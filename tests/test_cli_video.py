"""`markovmesh cuts` and `markovmesh changes`."""

import csv
import json
import sys
from pathlib import Path

import markovmesh as mm
import numpy as np
import pytest
from filming import crossing, encode, shot
from markovmesh._cli import main
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_command(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return run_command


def test_cuts_in_every_form(run):
    shots = [shot(seed, 15) for seed in range(3)]
    encode("a.mp4", np.concatenate(shots), 4100 * np.arange(45))
    lines = run("cuts a.mp4 -o a.csv --strip out/a.png").out.splitlines()
    assert lines[2].split() == ["cut", "15", "15", "00:01:01.500", "00:01:01.500"]
    with Path("a.csv").open(newline="") as file:
        assert [row["end_time"] for row in csv.DictReader(file)] == ["61.5", "123.0"]
    (result,) = json.loads(run("cuts a.mp4 --json -o a.json").out)["results"]
    assert result["boundaries"] == json.loads(Path("a.json").read_text())
    assert [row["start"] for row in result["boundaries"]] == [15, 30]
    tiles = np.array(np.hsplit(mm.read_image("out/a.png"), 3))[:, 2:-2, 2:-2]
    assert_allclose(tiles.mean(axis=(1, 2)), np.mean(shots, axis=(1, 2, 3)), atol=4)


def test_one_frame_gives_a_header_and_a_picture(run):
    encode("a.mp4", shot(1, 1))
    assert "0 boundaries" in run("cuts a.mp4 -o a.csv --strip a.png").out
    assert Path("a.csv").read_text().startswith('"kind","start"')
    assert mm.read_image("a.png").shape == (148, 196, 3)


def test_changes_as_masks_and_as_a_film(run):
    av = pytest.importorskip("av")
    frames, truth = crossing(40, enters=25)
    times = np.cumsum([0, *np.random.default_rng(0).integers(20, 90, 39)])
    encode("a.mkv", frames, times)
    assert "changes in 15 of 40 frames" in run("changes a.mkv").out
    masks = [mm.read_image(path) == 255 for path in sorted(Path("a_changes").iterdir())]
    assert_array_equal(masks, list(mm.video.find_changes("a.mkv")))
    for _ in range(2):
        run("changes a.mkv --overlay b.mp4 --output a_changes")
    with av.open("b.mp4") as container:
        marked = list(container.decode(video=0))
    assert_allclose([frame.time for frame in marked], times / 1000)
    red, green, _ = marked[-1].to_ndarray(format="rgb24")[truth[-1]].mean(axis=0)
    assert red > green + 80


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("changes a.mp4 --overlay a.mp4 --overwrite", "would overwrite the input"),
        ("changes a.mp4 --overlay b.mp4", "not written by markovmesh"),
        ("changes a.mp4 --output .", "not written by markovmesh"),
        ("changes a.mp4 --output c.mp4", "give a folder"),
        ("changes a.mp4 --overlay c.txt", ".mkv"),
        ("changes absent.mp4", "absent.mp4: No such file"),
        ("cuts a.mp4 --strip a_000002.png", "not written by markovmesh"),
        ("cuts a.mp4 --output b.mp4", ".csv or .json"),
        ("cuts a.mp4 --mask a_000002.png", "mask has shape"),
    ],
)
def test_refusals_leave_every_file_alone(run, line, message):
    for name in ("a.mp4", "b.mp4"):
        encode(name, shot(1, 3))
    Image.new("L", (8, 8), 255).save("a_000002.png")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(line, status=1).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("command", ["cuts", "changes"])
def test_the_missing_extra_is_named(run, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "av", None)
    assert "markovmesh[video]" in run(f"{command} a.mp4", status=1).err

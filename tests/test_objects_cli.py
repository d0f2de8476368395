"""`--objects`, `measure`, and the tables of trained models."""

import json
from pathlib import Path

import markovmesh as mm
import numpy as np
import pandas as pd
import pytest
import tifffile
from markovmesh._cli import main
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from test_cli import files, save
from test_find_objects import balls

NUCLEI = balls((80, 100), [(20, 20), (22, 38), (55, 30), (50, 75), (77, 60)], 10)
CLASSES = np.array([0, 5, 5, 5, 9, 9], np.uint8)[NUCLEI]


def picture(levels, seed=0):
    return (40 + levels + np.random.default_rng(seed).normal(0, 4, levels.shape)).astype(np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("nuclei/a.png", picture(150 * (NUCLEI > 0)))
    save("nuclei/b.png", picture(150 * (NUCLEI > 3), 1))


def run(line, status=0):
    assert main(line.split()) == status


def test_a_folder_of_nuclei_becomes_one_table(capsys):
    save("nuclei/blank.png", picture(0 * NUCLEI))
    for _ in range(2):
        run("segment nuclei -n 2 -o out --objects n.csv --overlay out --table t.csv")
    assert "7 objects -> n.csv" in capsys.readouterr().out
    rows = pd.read_csv("n.csv")
    assert [Path(name).stem for name in rows["file"]] == ["a"] * 5 + ["b"] * 2
    image, labels = mm.read_image("nuclei/a.png"), mm.read_labels("out/a_labels.png")
    objects = mm.read_labels("out/a_objects.tif")
    assert_array_equal(objects, mm.find_objects(labels, image=image))
    expected = pd.DataFrame(mm.measure(objects, image))
    pd.testing.assert_frame_equal(rows[:5][expected.columns], expected)
    assert set(rows["unit"]) == {"pixel"}
    overlay = mm.read_image("out/a_overlay.png")
    assert_array_equal(overlay[objects == 0][:, 0], image[objects == 0])
    assert np.abs(overlay[20, 20].astype(int) - overlay[22, 38]).max() > 20

    fractions, sizes = mm.label_fractions(labels), pd.read_csv("t.csv")
    for column in "fraction", "fraction_low", "fraction_high":
        assert_allclose(sizes[column][:2], fractions[column])


def test_dark_objects_options_and_names(capsys):
    save("=dark.png", 255 - picture(150 * (NUCLEI > 0)))
    run("segment =dark.png -n 2 --objects o.png --save-model m.npz --json")
    assert json.loads(capsys.readouterr().out)["results"][0]["objects"] == 5
    assert mm.read_labels("o.png").max() == 5
    assert set(pd.read_csv("o.csv")["file"]) == {"'=dark.png"}
    for options, count in {
        "--no-split": 4,
        "--min-size 250": 4,
        "--min-size 9999": 0,
        "--first-label 1 --object-label 2 --no-split": 1,
    }.items():
        run(f"predict m.npz =dark.png --objects out {options}")
        assert len(pd.read_csv("out/objects.csv")) == count


def test_a_volume_is_measured_in_its_units():
    truth = balls((16, 40, 60), [(15, 20, 18), (15, 20, 37)], 11, (2, 1, 1))
    metadata = {"axes": "ZYX", "spacing": 1, "unit": "um"}
    image = picture(150 * (truth > 0))
    tifffile.imwrite("v.tif", image, imagej=True, resolution=(2, 2), metadata=metadata)
    run("segment v.tif -n 2 --objects v.csv")
    rows = pd.read_csv("v.csv")
    assert_allclose(rows["area"], 0.25 * np.bincount(truth.ravel())[1:], rtol=0.05)
    assert set(rows["unit"]) == {"µm"}
    run("measure v_objects.tif --image v.tif -o again.csv")
    pd.testing.assert_frame_equal(pd.read_csv("again.csv").iloc[:, 1:], rows.iloc[:, 1:])


@pytest.mark.parametrize("times", [1, 6])
def test_intensities_are_those_recorded_in_every_channel(times):
    fading = np.array([picture(150 * 0.9**t * (NUCLEI > 0), t) for t in range(times)])
    film = np.stack([fading, [picture(20 * NUCLEI)] * times], axis=1)
    tifffile.imwrite("t.tif", film, imagej=True, metadata={"axes": "TCYX"})
    run("segment t.tif -n 2 --channel 0 -o l.tif --objects o.tif --table t.csv --corrected c.tif")
    rows, expected = pd.read_csv("o.csv"), pd.DataFrame(mm.measure("o.tif", "t.tif"))
    pd.testing.assert_frame_equal(rows[expected.columns], expected)
    assert_allclose(rows["intensity_mean-0"][-5:], 40 + 150 * 0.9 ** (times - 1), atol=2)
    assert_allclose(rows["intensity_mean-1"][-5:], [60, 80, 120, 100, 140], atol=2)
    fractions = pd.DataFrame(mm.label_fractions("l.tif"))
    pd.testing.assert_frame_equal(pd.read_csv("t.csv")[fractions.columns], fractions)
    assert ("time" in rows) == ("time" in fractions) == (times > 1)
    assert mm.read_image("c.tif").shape == fading.squeeze().shape


def test_a_background_that_changes_is_pointed_out(capsys):
    save("nuclei/full.png", picture(150 * (NUCLEI != 3)))
    run("segment nuclei -n 2 --objects o.csv")
    assert "give --object-label" in capsys.readouterr().err
    run("segment nuclei -n 2 --objects o.csv --object-label 1")
    assert "warning" not in capsys.readouterr().err


def test_measure_takes_numbered_objects_and_masks():
    save("made/a_masks.png", np.uint16(NUCLEI * 1000))
    save("made/b_masks.png", np.uint8(255 * (NUCLEI > 0))[..., None].repeat(3, axis=-1))
    run("measure made --image nuclei --overlay seen")
    rows = pd.read_csv("objects.csv")
    assert rows["label"].tolist() == [1000, 2000, 3000, 4000, 5000, 1, 2, 3, 4, 5]
    assert rows["area"][:5].tolist() == np.bincount(NUCLEI.ravel())[1:].tolist()
    assert (rows["intensity_mean"] > 100).sum() == 7
    assert len(list(Path("seen").iterdir())) == 2
    save("classes.png", CLASSES)
    run("measure classes.png --objects found.tif --object-label 5")
    assert len(pd.read_csv("found.csv")) == mm.read_labels("found.tif").max() == 3


def test_a_bad_file_costs_only_its_own_rows(capsys):
    save("made/a.png", np.uint8(NUCLEI))
    save("made/b.png", np.uint8(NUCLEI[1:]))
    run("measure made --image nuclei", 1)
    assert "79 x 100" in capsys.readouterr().err
    assert len(pd.read_csv("objects.csv")) == 5


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("segment nuclei -n 2 --objects mine.csv", 1, "not written by markovmesh"),
        ("segment nuclei -n 2 --objects t.csv --table t.csv", 1, "two outputs"),
        ("segment nuclei/a.png -n 2 --objects nuclei/a.png", 1, "overwrite the input"),
        ("segment nuclei -n 2 --objects o.csv --object-label 2", 1, "the labels are 0, 1"),
        ("segment nuclei --objects --quiet", 2, "needs a path"),
        ("segment nuclei --no-split", 2, "need --objects"),
        ("measure nuclei/a.png -o mine.csv", 1, "not written by markovmesh"),
        ("measure nuclei/a.png -i nuclei/b.png --overlay nuclei/b.png", 1, "overwrite the input"),
    ],
)
def test_refusals_leave_every_file_alone(line, status, message, capsys):
    Path("mine.csv").write_text("file,label,area\n")
    before = files()
    run(line, status)
    assert message in capsys.readouterr().err
    assert files() == before


@pytest.mark.parametrize("in_colour", [False, True])
def test_a_trained_model_gives_tables_by_class(in_colour):
    colours = np.uint8(CLASSES[..., None] * [0, 20, 3])
    save("image.png", picture(20 * CLASSES))
    save("mask.png", colours if in_colour else CLASSES)
    run("train image.png mask.png --ignore-label none -o m.npz")
    for _ in range(2):
        run("predict m.npz image.png --table t.csv --objects o.csv --overlay o.png")
    names = ["0,0,0", "0,100,15", "0,180,27"] if in_colour else ["0", "5", "9"]
    sizes, objects = (pd.read_csv(name, dtype={"class": str}) for name in ("t.csv", "o.csv"))
    assert sizes["class"].tolist() == names
    assert_allclose(sizes["pixels"], np.unique(CLASSES, return_counts=True)[1], rtol=0.05)
    assert_allclose(sizes["mean_0"], [40, 140, 220], atol=5)
    assert (sizes["fraction_low"] < sizes["fraction"]).all()
    assert objects["class"].tolist() == [names[1]] * 3 + [names[2]] * 2


def test_the_accuracy_report_agrees_with_scikit_learn():
    save("image.png", picture(20 * CLASSES))
    save("mask.png", CLASSES)
    save("truth.png", truth := np.roll(CLASSES, 7, axis=0))
    run("train image.png mask.png --ignore-label none -o m.npz")
    for _ in range(2):
        run("evaluate m.npz image.png truth.png --table accuracy.csv")
    rows = pd.read_csv("accuracy.csv")
    pair = truth.ravel(), mm.load("m.npz").predict("image.png").ravel()
    columns = rows[["users_accuracy", "producers_accuracy", "f1", "pixels"]]
    assert_allclose(columns.T, metrics.precision_recall_fscore_support(*pair))
    assert_allclose(rows["iou"], metrics.jaccard_score(*pair, average=None))
    counts = rows[["predicted_0", "predicted_5", "predicted_9"]]
    assert_array_equal(counts, metrics.confusion_matrix(*pair))
    run("evaluate m.npz image.png truth.png --table truth.png --overwrite", 1)

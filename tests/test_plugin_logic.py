"""The napari plugin below Qt. `tests/viewer` has the widgets."""

import csv
import queue
import threading
from types import SimpleNamespace

import markovmesh as mm
import numpy as np
import pytest
import tifffile
from markovmesh._base import progress
from markovmesh._base.boxes import extents, whole
from markovmesh._napari import folder, segmenting, storage
from markovmesh._napari.runner import Runner
from markovmesh._napari.scene import Scene, guess_axes
from markovmesh._napari.studio import Sheet, Studio
from numpy.testing import assert_array_equal

ROWS, COLS = np.indices((64, 96))
TRUTH = 1 + (np.hypot(ROWS % 32 - 16, COLS % 32 - 16) < 9).astype(np.uint8)


def picture(*leading, seed=0):
    noise = np.random.default_rng(seed).normal(0, 10, (*leading, *TRUTH.shape))
    return (70 * TRUTH + noise).astype(np.uint8)


def painted(scene):
    sheet = Sheet(scene, np.zeros(scene.shape, np.uint8))
    scene.at(sheet.strokes, 0)[..., 15:18, :] = TRUTH[15:18]
    return sheet


@pytest.mark.parametrize(
    ("shape", "names", "axes"),
    [
        ((50, 60), ("-2", "-1"), "YX"),
        ((40, 50, 60), (), "ZYX"),
        ((3, 50, 60), (), "CYX"),
        ((3, 50, 60), ("time", "y", "x"), "TYX"),
        ((40, 2, 50, 60), (), "ZCYX"),
        ((9, 40, 50, 60), (), "TZYX"),
        ((9, 40, 3, 50, 60), (), "TZCYX"),
        ((9, 8, 40, 50, 60), (), "TCZYX"),
    ],
)
def test_axes_are_guessed(shape, names, axes):
    assert guess_axes(shape, names) == axes


@pytest.mark.parametrize("axes", ["YX", "CYX", "TCYX", "ZTCYX", "XCY"])
def test_a_scene_rearranges_any_axes(axes):
    sizes = {"T": 2, "Z": 3, "Y": 4, "X": 5, "C": 6}
    plain = np.random.default_rng(0).random([sizes[it] if it in axes else 1 for it in sizes])
    layer = np.einsum(f"TZYXC->{axes}", plain)
    scene = Scene([layer, layer + 1], axes)
    frame = scene.frame(-1)
    expected = np.concatenate([plain[-1], plain[-1] + 1], axis=-1).reshape(frame.shape)
    assert_array_equal(frame[whole(frame.shape)], expected)
    labels = np.arange(np.prod(scene.shape)).reshape(scene.shape)
    shown = scene.for_layer(labels)
    assert shown.shape == layer.shape[axes.startswith("C") :]
    assert_array_equal(scene.from_layer(shown, "labels"), labels)
    shown[(-1,) * shown.ndim] = -5
    assert labels.flat[-1] == -5


def test_wrong_axes_and_shapes_are_named():
    for axes in "YX", "ZZX", "QYX", "TZY":
        with pytest.raises(ValueError, match="give a different letter"):
            Scene([picture(3)], axes)
    with pytest.raises(ValueError, match=r"the mask has shape \(64, 96\)"):
        Scene([picture(3)], "ZYX").from_layer(TRUTH, "the mask", may_lack_time=True)


def test_a_preview_covers_a_small_image_and_what_is_in_view_of_a_large_one():
    def preview(shape, axes, in_view):
        return Scene([np.broadcast_to(0, shape)], axes).preview_box(in_view)

    assert preview((5, 90, 80), "TYX", np.s_[3:4, 10:20, 0:5]) == np.s_[3:4, 0:90, 0:80]
    view = np.s_[7:8, 100:700, 3900:4100]
    assert preview((50, 4000, 4000), "ZYX", view) == np.s_[0:32, 100:700, 3900:4000]
    far = preview((10**5, 10**5), "YX", whole((10**5, 10**5)))
    assert 10**7 < np.prod(extents(far)) < 2 * 10**7
    assert far[0].start + far[0].stop == 10**5


def test_a_time_lapse_is_segmented_inside_its_mask_and_measured_in_its_units():
    scene, mask = Scene([picture(2, 2)], "TCYX"), (COLS < 64).astype(np.uint8)
    model, result = segmenting.segment(scene, whole(scene.shape), mask, 2, True)
    assert np.mean(result.labels == TRUTH * mask) > 0.99
    assert result.uncertainty.shape == scene.shape
    assert not result.uncertainty[..., 64:].any()
    assert_array_equal(segmenting.label(model, scene, result.box, mask).labels, result.labels)
    objects, table = segmenting.objects(scene, result, "auto", [0.5, 2.0 / 3])
    assert table["label"].tolist() == np.unique(objects)[1:].tolist() == [*range(1, 9)]
    assert table["time"].tolist() == [0] * 4 + [1] * 4
    assert np.allclose(table["area"], table["num_pixels"] / 3)


def test_the_studio_trains_only_after_a_change_and_on_every_time_point():
    scene, studio = Scene([picture(3)], "TYX"), Studio()
    sheet = Sheet(scene, np.zeros(scene.shape, np.uint8))
    sheet.strokes[0, 15:18, 10:23] = 2
    assert studio.learn([sheet]) is None
    sheet.strokes[2, 31:34] = 1
    model = studio.learn([sheet])
    assert studio.learn([sheet]) is model
    result = studio.preview(sheet, np.s_[1:2, 0:64, 0:96])
    is_wrong = result.labels != TRUTH
    assert is_wrong.mean() < 0.05
    assert_array_equal(segmenting.label(model, scene, result.box, None).labels, result.labels)
    masked = Sheet(scene, sheet.strokes, mask=(COLS < 64).astype(np.uint8))
    assert studio.learn([masked]) is not model
    assert_array_equal(studio.preview(masked, result.box).labels[0] == 0, COLS >= 64)
    sheet.strokes[2] = 0
    assert studio.learn([sheet]) is None
    colour = painted(Scene([np.dstack([picture(seed=it) for it in range(4)])], "YX", is_rgb=True))
    assert studio.learn([colour]).predict(colour.scene.arrays[0][..., :3]).shape == TRUTH.shape


def test_what_is_saved_comes_back_and_labels_a_folder_as_the_preview_did(tmp_path):
    sheet, studio = painted(Scene([picture(2)], "CYX")), Studio()
    saved = storage.Saved("<b>é/x", "CYX", False, sheet.strokes)
    storage.save(tmp_path / "a.b", [saved], lambda: studio.learn([sheet]))
    expected = studio.preview(sheet, whole(TRUTH.shape)).labels
    model, (again,) = storage.load(tmp_path / "a.b.strokes.npz")
    assert again._replace(strokes=0) == saved._replace(strokes=0)
    later, restored = Studio(model), Sheet(sheet.scene, again.strokes)
    later.accept(restored)
    assert later.learn([restored]) is model
    assert_array_equal(later.preview(restored, whole(TRUTH.shape)).labels, expected)

    (images := tmp_path / "-images").mkdir()
    tifffile.imwrite(images / "one.tif", picture(2), photometric="minisblack")
    (images / "two.tif").write_text("no image")
    with pytest.raises(ValueError, match=r"two\.tif"):
        folder.apply(model, images, tmp_path / "out", 2, sheet.scene.file_axes)
    assert_array_equal(mm.read_labels(*(tmp_path / "out").glob("one_labels.*")), expected)
    with (tmp_path / "out" / "objects.csv").open(encoding="utf-8-sig") as table:
        assert [row["class"] for row in csv.DictReader(table)] == ["2"] * 6


def test_strokes_that_come_with_no_model_of_their_own_train_one():
    sheet = painted(Scene([picture()], "YX"))
    for model in None, mm.TreeHMM(2).fit(picture()):
        studio = Studio(model)
        studio.accept(sheet)
        assert studio.learn([sheet]).classes_.tolist() == [1, 2]


def test_strokes_survive_a_model_that_fails_and_a_model_without_any(tmp_path):
    path, saved = tmp_path / "model.npz", storage.Saved("image", "YX", False, TRUTH, TRUTH, TRUTH)
    with pytest.raises(ValueError, match="saved only the strokes"):
        storage.save(path, [saved], mm.Painter().update)
    with pytest.raises(ValueError, match="another model's strokes"):
        storage.save(path, [], lambda: mm.TreeHMM(2).fit(picture()))
    model, (again,) = storage.load(path)
    assert model is None
    assert_array_equal(again[3:], [TRUTH] * 3)
    strokes = storage.paths_of(path)[1]
    strokes.write_bytes(strokes.read_bytes()[:200])
    with pytest.raises(ValueError, match="is damaged"):
        storage.load(path)


def test_a_newer_job_supersedes_and_an_error_is_one_line():
    calls, heard, started = queue.Queue(), [], threading.Event()
    runner = Runner(
        SimpleNamespace(
            post=calls.put, advanced=lambda *_: None, failed=heard.append, settled=lambda: None
        )
    )

    def endless():
        while True:
            started.set()
            progress.report("working", 0, 1)

    def finish(work):
        runner.submit(work, heard.append)
        while runner.is_busy:
            calls.get(timeout=30)()

    runner.submit(endless, heard.append)
    assert started.wait(30)
    finish(lambda: threading.current_thread() is threading.main_thread())
    finish(mm.Painter().update)
    assert heard == [
        False,
        "training needs two classes, but nothing is painted on pixels with data",
    ]

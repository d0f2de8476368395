"""The plugin in a real viewer, painted on with the mouse. `make test-napari` runs these."""

import subprocess
import sys
import threading
from pathlib import Path

import dask.array as da
import markovmesh as mm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from qtpy.QtWidgets import QFileDialog

ROWS, COLS = np.indices((128, 128))
TRUTH = 1 + (np.hypot(ROWS % 64 - 32, COLS % 64 - 32) < 18).astype(np.uint8)
ACROSS_A_DISC, BETWEEN_DISCS = [(32, 17), (32, 32), (32, 47)], [(10, 56), (40, 58), (70, 50)]


def picture(*leading, seed=0, means=70 * TRUTH):
    return (means + np.random.default_rng(seed).normal(0, 8, (*leading, 128, 128))).astype(np.uint8)


def paint_both(user):
    user.press(user.ui.paint)
    user.stroke(2, *ACROSS_A_DISC)
    user.stroke(1, *BETWEEN_DISCS)


@pytest.fixture
def answer(monkeypatch):
    """Gives the file dialogs these answers, one after another."""

    def give(*paths):
        left = map(str, iter(paths))
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (next(left), ""))
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (next(left), ""))
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: next(left))

    return give


def test_segment_respects_scale_channels_time_and_a_mask(user):
    layers, ui = user.viewer.layers, user.ui
    place = {"scale": (3, 1, 0.5, 0.25), "translate": (0, 0, 7, 9)}
    image = user.viewer.add_image(picture(5, 2), name="cells", **place)
    user.viewer.add_labels((COLS < 64).astype(np.uint8), name="well")
    ui.axes.setText("tcyx")
    ui.mask.setCurrentText("well")
    ui.states.setValue(2)
    ui.objects.setCurrentText("all but label 1")
    user.press(ui.uncertainty)
    user.press(ui.segment)
    assert user.message.startswith("Found 2 labels and 10 objects")
    assert np.mean(layers["cells labels"].data == TRUTH * (COLS < 64)) > 0.99
    for role in "labels", "objects", "uncertainty":
        assert_allclose(layers[f"cells {role}"].extent.world, image.extent.world)
    assert_allclose(layers["cells objects"].features["area"], np.pi * 18**2 / 8, rtol=0.05)


def test_layers_of_channels_are_one_image(user):
    user.viewer.add_image(np.stack([picture(means=90), picture()]), channel_axis=0, name=[*"ab"])
    user.ui.states.setValue(2)
    user.press(user.ui.segment)
    assert np.mean(user.viewer.layers["a labels"].data == TRUTH) > 0.99


def test_the_prediction_follows_strokes_and_their_undoing(user):
    layers = user.viewer.layers
    user.viewer.add_image(picture(), name="cells", scale=(2, 2))
    user.press(user.ui.uncertainty)
    paint_both(user)
    strokes, labels = layers["cells strokes"], layers["cells prediction"].data
    assert_array_equal(strokes.data[strokes.data > 0], TRUTH[strokes.data > 0])
    assert np.mean(labels == TRUTH) > 0.95
    assert (layers[-1], layers.selection.active, strokes.mode) == (strokes, strokes, "paint")
    doubt, is_rim = layers["cells uncertainty"].data, np.roll(TRUTH, 1, axis=0) != TRUTH
    assert doubt[is_rim].mean() > 3 * doubt.mean()
    user.stroke(3, (96, 82), (96, 110))
    assert layers["cells prediction"].data[96, 96] == 3
    strokes.undo()
    user.wait()
    assert layers["cells prediction"].data[96, 96] == 2


def test_strokes_on_two_images_train_one_model(user):
    for name in "ab":
        user.viewer.add_image(picture(seed=ord(name)), name=name)
    user.press(user.ui.paint)
    user.stroke(2, *ACROSS_A_DISC)
    user.ui.image.setCurrentText("b")
    user.press(user.ui.paint)
    user.stroke(1, *BETWEEN_DISCS)
    user.viewer.layers.selection.active = user.viewer.layers["a strokes"]
    user.wait()
    assert [it.name for it in user.viewer.layers if it.visible] == [
        "a",
        "a prediction",
        "a strokes",
    ]
    for name in "ab":
        assert np.mean(user.viewer.layers[f"{name} prediction"].data == TRUTH) > 0.95


def test_one_stroke_corrects_the_automatic_result(user):
    layers, is_dim = user.viewer.layers, (TRUTH == 2) & (ROWS < 64)
    user.viewer.add_image(picture(means=np.where(is_dim, 75, 140 * TRUTH - 100.0)), name="cells")
    user.press(user.ui.correct)
    assert "press Segment first" in user.message
    user.ui.states.setValue(2)
    user.press(user.ui.segment)
    layers["cells labels"].data[is_dim] = 1
    user.press(user.ui.correct)
    assert user.message.startswith("Classes 1, 2")
    assert np.mean(layers["cells prediction"].data == layers["cells labels"].data) > 0.99
    user.stroke(2, *ACROSS_A_DISC)
    assert np.mean(layers["cells prediction"].data == TRUTH) > 0.96


def test_a_job_is_saved_loaded_and_applied_with_the_same_labels(user, answer):
    layers = user.viewer.layers
    for name in "images", "out":
        Path(name).mkdir()
    Image.fromarray(picture()).save("images/cells.png")
    user.viewer.open("images/cells.png")
    paint_both(user)
    strokes, labels = (layers[f"cells {it}"].data.copy() for it in ("strokes", "prediction"))
    answer("model.npz", "model.npz", "images", "out")
    user.press(user.ui.save)
    layers.clear()
    user.press(user.ui.load)
    assert user.message.startswith("Open cells")
    user.viewer.open("images/cells.png")
    user.wait()
    assert_array_equal(layers["cells strokes"].data, strokes)
    assert_array_equal(layers["cells prediction"].data, labels)
    user.press(user.ui.label_all)
    assert_array_equal(layers["cells labels"].data, labels)
    user.press(user.ui.apply)
    assert_array_equal(mm.read_labels("out/cells_labels.png"), labels)
    assert len(Path("out/objects.csv").read_text("utf-8").splitlines()) == 1 + 4
    command = ["predict", "model.npz", "images/cells.png", "-o", "again.png"]
    subprocess.run([sys.executable, "-m", "markovmesh", *command], check=True)
    assert_array_equal(mm.read_labels("again.png"), labels)


def test_a_time_lapse_is_previewed_where_its_slider_stands(user):
    movie = np.stack([np.roll(picture(seed=time), 16 * time, axis=1) for time in range(3)])
    user.viewer.add_image(movie, name="movie", axis_labels=("t", "y", "x"), scale=(5, 1, 1))
    user.viewer.dims.set_current_step(0, 0)
    paint_both(user)
    user.viewer.dims.set_current_step(0, 2)
    user.wait()
    preview = user.viewer.layers["movie prediction"]
    assert preview.translate[0] == 10
    assert np.mean(preview.data == np.roll(TRUTH, 32, axis=1)) > 0.95


def test_a_volume_is_previewed_around_the_slice_in_view(user):
    user.viewer.add_image(picture(80), name="stack", scale=(2, 1, 1))
    paint_both(user)
    for step, first in (40, 32), (70, 64):
        user.viewer.dims.set_current_step(0, step)
        user.wait()
        preview = user.viewer.layers["stack prediction"]
        depth, top, left = preview.translate.astype(int)
        rows, cols = preview.data.shape[1:]
        assert depth == 2 * first
        assert np.mean(preview.data[step - first] == TRUTH[top:, left:][:rows, :cols]) > 0.95


def test_a_lazy_image_is_previewed_in_view_and_work_can_be_cancelled(user):
    tile, read, gate = np.tile(picture(), (4, 4)), set(), threading.Event()

    def block(block_id=None):
        read.add(block_id)
        assert gate.wait(60)
        return tile

    gate.set()
    fine = da.map_blocks(block, chunks=((512,) * 10,) * 2, meta=tile[:0])
    coarse = np.tile(tile[::8, ::8], (10, 10))
    user.viewer.add_image([fine, coarse], name="slide", contrast_limits=(0, 255))
    camera, layers = user.viewer.scene.camera, user.viewer.layers
    camera.center, camera.zoom = (64, 64), 4
    paint_both(user)
    camera.center = (4600, 4600)
    user.wait()
    preview = layers["slide prediction"]
    top, left = preview.translate.astype(int)
    assert top < 4600 < top + len(preview.data) < top + 1100
    rows, cols = np.indices(preview.data.shape)
    assert np.mean(preview.data == TRUTH[(rows + top) % 128, (cols + left) % 128]) > 0.95
    assert (5, 5) not in read

    gate.clear()
    user.press(user.ui.segment, wait=False)
    user.qtbot.wait(50)
    user.press(user.ui.cancel)
    gate.set()
    assert user.message == "Cancelled."
    assert "slide labels" not in layers


def test_a_closed_panel_lets_go_and_a_new_one_takes_over_the_strokes(user):
    layers = user.viewer.layers
    user.viewer.add_image(picture(), name="cells")
    paint_both(user)
    user.viewer.window.remove_dock_widget(user.panel)
    layers["cells strokes"].paint((96, 96), 3)
    assert not user.panel.is_busy
    again = type(user)(user.viewer, user.qtbot)
    again.press(again.ui.paint)
    assert again.message.startswith("Classes 1, 2, 3")
    assert len(layers) == 3


def test_an_error_is_one_message_and_costs_no_stroke(user, answer):
    layers = user.viewer.layers
    user.viewer.add_image(picture(), name="<b>grey")
    paint_both(user)
    strokes = layers["<b>grey strokes"].data.copy()
    user.ui.axes.setText("ZYX")
    user.press(user.ui.paint)
    assert "give a different letter" in user.message
    answer("missing/model.npz", "missing.npz")
    for button in user.ui.save, user.ui.load:
        user.press(button)
        assert "missing" in user.message
    user.viewer.add_image(np.dstack([picture()] * 3), name="colour")
    user.ui.image.setCurrentText("colour")
    user.press(user.ui.paint)
    assert "3 channel" in user.message
    layers.remove("colour")
    user.wait()
    assert user.message.startswith("Classes 1, 2")
    assert layers["<b>grey"].visible
    assert_array_equal(layers["<b>grey strokes"].data, strokes)

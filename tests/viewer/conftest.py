"""A real napari window with the plugin's panel, and a user at its mouse."""

import numpy as np
import pytest
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtWidgets import QApplication

LEFT, NONE = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton


class User:
    def __init__(self, viewer, qtbot):
        self.viewer, self.qtbot = viewer, qtbot
        _, self.panel = viewer.window.add_plugin_dock_widget("markovmesh")
        self.ui = self.panel.controls
        qtbot.waitUntil(self.panel.isVisible, timeout=60_000)

    @property
    def message(self):
        return self.ui.status.text()

    def wait(self):
        self.qtbot.wait(20)
        self.qtbot.waitUntil(lambda: not self.panel.is_busy, timeout=120_000)

    def press(self, button, wait=True):
        assert button.isVisible()
        assert button.isEnabled()
        self.qtbot.mouseClick(button, LEFT)
        if wait:
            self.wait()

    def stroke(self, label, *points, wait=True):
        """Take a class's brush, and drag it through points of the image on the screen."""
        self.press(self.ui.brushes[label - 1], wait)
        layer, camera = self.viewer.layers.selection.active, self.viewer.scene.camera
        canvas = self.viewer.window._qt_viewer.canvas.native
        world = np.array(points) * layer.scale[-2:] + layer.translate[-2:]
        middle = np.array([canvas.height(), canvas.width()]) / 2
        places = [QPointF(x, y) for y, x in (world - camera.center[-2:]) * camera.zoom + middle]
        for kind, place, button, held in (
            (QEvent.Type.MouseButtonPress, places[0], LEFT, LEFT),
            *((QEvent.Type.MouseMove, place, NONE, LEFT) for place in places[1:]),
            (QEvent.Type.MouseButtonRelease, places[-1], LEFT, NONE),
        ):
            where = place, canvas.mapToGlobal(place)
            event = QMouseEvent(kind, *where, button, held, Qt.KeyboardModifier.NoModifier)
            QApplication.sendEvent(canvas, event)
            # napari passes on only one movement in a while.
            self.qtbot.wait(25)
        if wait:
            self.wait()


@pytest.fixture
def user(qtbot, tmp_path, monkeypatch):
    import napari

    monkeypatch.chdir(tmp_path)
    viewer = napari.Viewer()
    viewer.window.resize(1200, 900)
    yield (user := User(viewer, qtbot))
    user.panel.cancel()
    viewer.close()

"""The panel: what each control does."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QEvent, Qt, QTimer, Signal
from qtpy.QtWidgets import QApplication, QFileDialog, QWidget

from .._base.boxes import whole
from .._base.types import Array, Box
from . import folder, layers, segmenting, storage
from .controls import Controls, choose, list_layers
from .layers import Easel, Subject
from .runner import Runner, describe
from .scene import guess_axes
from .segmenting import Result
from .studio import Sheet, Studio

#: The preview waits until the view has been still for this long.
_SETTLING_MS = 120
_BRUSH_SIZE, _MIN_BRUSHES, _MAX_BRUSHES = 4, 3, 24
_FILES = "markovmesh models (*.npz)"


class Panel(QWidget):
    """Segments an image layer, learns from strokes on it, and applies the model to a folder."""

    _posted = Signal(object)

    def __init__(self, viewer: "napari.viewer.Viewer") -> None:
        super().__init__()
        # napari passes a proxy, and the layers that come through it are never identical.
        self._viewer = viewer = getattr(viewer, "__wrapped__", viewer)
        self.controls = ui = Controls(self)
        self._easels: list[Easel] = []
        #: Strokes that were loaded, whose images are not open.
        self._waiting: list[storage.Saved] = []
        self._studio = Studio()
        #: The model that is saved and applied while nothing is painted.
        self._unpainted: Any = None
        self._described: Any = None
        # A stroke supersedes a preview, but never a task that the user has started.
        self._live, self._task = Runner(self), Runner(self)
        self._posted.connect(self._call, Qt.ConnectionType.QueuedConnection)
        self._timer = QTimer(self, singleShot=True, timeout=self._refresh)

        for button, action in (
            (ui.segment, self.segment),
            (ui.paint, self.paint),
            (ui.correct, self.correct),
            (ui.label_all, self.label_all),
            (ui.save, self._ask_to_save),
            (ui.load, self._ask_to_load),
            (ui.apply, self._ask_to_apply),
            (ui.cancel, self.cancel),
        ):
            button.clicked.connect(partial(self._attempt, action))
        ui.image.currentIndexChanged.connect(partial(self._attempt, self._image_chosen))
        ui.uncertainty.toggled.connect(partial(self._attempt, self._uncertainty_toggled))
        ui.live.toggled.connect(partial(self._attempt, self._strokes_changed))
        events, camera, dims = viewer.layers.events, viewer.scene.camera.events, viewer.dims.events
        self._closing = closing = ExitStack()
        for slot, signals in (
            (self._layers_changed, (events.inserted, events.removed, events.renamed)),
            (
                self._view_changed,
                (camera.center, camera.zoom, dims.point, dims.order, dims.ndisplay),
            ),
            (self._layer_selected, (viewer.layers.selection.events.active,)),
        ):
            for signal in signals:
                signal.connect(slot)
                closing.callback(signal.disconnect, slot)
        for step in self._live.cancel, self._task.cancel, self._forget:
            closing.callback(step)
        self.destroyed.connect(lambda: closing.close())
        QApplication.instance().aboutToQuit.connect(closing.close)
        self._layers_changed()
        ui.say("Press Segment for a first result, or Paint to teach your own classes.")

    def changeEvent(self, event: Any) -> None:
        # napari closes a panel by taking it out of its dock.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self._timer.stop()
            self._closing.close()
        super().changeEvent(event)

    def _forget(self) -> None:
        """Drop the features and the model. The layers stay."""
        for easel in self._easels:
            easel.close()
        self._easels, self._studio = [], Studio()

    # What the runners call.

    def post(self, call: Callable[[], None]) -> None:
        # The panel may have been closed.
        with suppress(RuntimeError):
            self._posted.emit(call)

    def _call(self, call: Callable[[], None]) -> None:
        call()

    def advanced(self, stage: str, done: int, total: int) -> None:
        self.controls.progress.setRange(0, total)
        self.controls.progress.setValue(done)
        self.controls.progress.setFormat(f"{stage} %p%")

    def failed(self, message: str) -> None:
        self.controls.say(message, is_error=True)

    def settled(self) -> None:
        ui, easel = self.controls, self._easel
        is_free, has_image = not self._task.is_busy, ui.image.currentData() is not None
        has_model = bool(self._easels) or self._unpainted is not None
        for button, is_possible in (
            (ui.segment, has_image),
            (ui.paint, has_image),
            (ui.correct, has_image),
            (ui.label_all, has_image and has_model),
            (ui.save, has_model),
            (ui.load, True),
            (ui.apply, has_model),
        ):
            button.setEnabled(is_free and is_possible)
        ui.cancel.setEnabled(self._live.is_busy or not is_free)
        if not ui.cancel.isEnabled():
            ui.progress.setRange(0, 1)
            ui.progress.reset()
        # There is always a brush for one more class.
        known = int(getattr(self._studio.model, "classes_", [0])[-1])
        count = max(_MIN_BRUSHES, known + 1, int(easel.strokes.selected_label) + 1) if easel else 0
        while len(ui.brushes) < min(count, _MAX_BRUSHES):
            take = partial(self._take_brush, len(ui.brushes) + 1)
            ui.add_brush().clicked.connect(partial(self._attempt, take))
        ui.colour_brushes(easel and easel.strokes, count)

    @property
    def is_busy(self) -> bool:
        return bool(self._live.is_busy or self._task.is_busy or self._timer.isActive())

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failed(describe(error))
        self.settled()

    def _attempt(self, action: Callable[[], None], *_: object) -> None:
        with self._reporting():
            action()

    def cancel(self) -> None:
        self._timer.stop()
        self._live.cancel()
        self._task.cancel()
        self.controls.say("Cancelled.")

    # The image.

    @property
    def _easel(self) -> Easel | None:
        image = self.controls.image.currentData()
        return next((it for it in self._easels if it.subject.image is image), None)

    def _subject(self) -> Subject:
        """As the controls describe it now."""
        ui, image = self.controls, self.controls.image.currentData()
        axes, mask = ui.axes.text().strip().upper(), ui.mask.currentData()
        return Subject.of(self._viewer, image, axes, ui.siblings.isChecked(), mask)

    def _layers_changed(self, _: object = None) -> None:
        ui, present = self.controls, self._viewer.layers
        for easel in [*self._easels]:
            if easel.subject.image not in present or easel.strokes not in present:
                easel.close()
                self._easels.remove(easel)
                self._strokes_changed()
        if (image := ui.image.currentData()) is not None and image not in present:
            self.post(partial(self._attempt, self._image_chosen))
        list_layers(ui.image, layers.images(self._viewer))
        list_layers(ui.mask, layers.label_layers(self._viewer), "none")
        self._describe()
        if self._waiting:
            self.post(partial(self._attempt, self._restore_strokes))
        self.settled()

    def _describe(self) -> None:
        """Fill in what is known of the chosen image, without undoing what the user has entered."""
        ui, easel, image = self.controls, self._easel, self.controls.image.currentData()
        others = [] if image is None or image.rgb else layers.siblings(self._viewer, image)
        ui.siblings.setVisible(len(others) > 1)
        if image is None or (state := (image, len(others))) == self._described:
            return
        if not self._described or self._described[0] is not image:
            shape = layers.finest(image).shape[: image.ndim]
            guess = guess_axes(shape, image.axis_labels, image.rgb)
            ui.axes.setText(easel.subject.scene.axes if easel else guess)
            choose(ui.mask, easel and easel.subject.mask_layer)
        # napari shows the channels of one picture as layers that add their light.
        are_split = len(others) > 1 and all(it.blending == "additive" for it in others[1:])
        ui.siblings.setChecked(len(easel.subject.scene.arrays) > 1 if easel else are_split)
        self._described = state

    def _image_chosen(self) -> None:
        """Images lie on top of each other, so only the chosen one is shown."""
        self._describe()
        image, easel = self.controls.image.currentData(), self._easel
        if image is None:
            return
        has_siblings = self.controls.siblings.isChecked()
        shown = layers.siblings(self._viewer, image) if has_siblings else [image]
        for other in layers.images(self._viewer):
            other.visible = other in shown
            for layer in layers.results_on(self._viewer, other):
                layer.visible = False
        for other in self._easels:
            other.strokes.visible = other is easel
        if easel:
            easel.shown = None
            self._take_brush(easel.strokes.selected_label)
        elif (labels := layers.result_on(self._viewer, image, "labels")) is not None:
            labels.visible = True

    def _layer_selected(self, event: Any) -> None:
        for easel in self._easels:
            if easel.strokes is event.value and easel is not self._easel:
                self.post(partial(choose, self.controls.image, easel.subject.image))

    def _uncertainty_toggled(self) -> None:
        image = self.controls.image.currentData()
        if image is not None and (layer := layers.result_on(self._viewer, image, "uncertainty")):
            layer.visible = self.controls.uncertainty.isChecked()
        if easel := self._easel:
            easel.shown = None
            self._strokes_changed()

    # Segmenting.

    def segment(self) -> None:
        ui, subject = self.controls, self._subject()
        scene, mask, spacing = subject.scene, subject.mask, subject.spacing
        box = segmenting.box_to_label(scene, subject.in_view)
        states: Any = "auto" if ui.states.value() == ui.states.minimum() else ui.states.value()
        with_uncertainty, chosen = ui.uncertainty.isChecked(), ui.objects.currentData()

        def work() -> tuple[Any, Result, Any]:
            model, result = segmenting.segment(scene, box, mask, states, with_uncertainty)
            return model, result, chosen and segmenting.objects(scene, result, chosen, spacing)

        def finish(outcome: tuple[Any, Result, Any]) -> None:
            self._unpainted, result, objects = outcome
            subject.show_all(result, objects)
            found = f"{self._unpainted.n_states_} labels"
            found += f" and {len(objects[1]['label'])} objects" if objects else ""
            ui.say(f"Found {found}{self._extent(subject, box)}. Press Correct to mend them.")

        self._task.submit(work, finish)

    def label_all(self) -> None:
        subject, model = self._easel.subject if self._easel else self._subject(), self._kept()
        scene, mask = subject.scene, subject.mask
        box = segmenting.box_to_label(scene, subject.in_view)

        def finish(result: Result) -> None:
            subject.show_all(result, None)
            self.controls.say(f"Labelled {subject.image.name}{self._extent(subject, box)}.")

        self._task.submit(lambda: segmenting.label(model(), scene, box, mask), finish)

    @staticmethod
    def _extent(subject: Subject, box: Box) -> str:
        return "" if box == whole(subject.scene.shape) else " in what is in view"

    # Painting.

    def paint(self) -> None:
        self._set_up(self._subject(), None)
        self.controls.say("Paint a stroke in each of two classes or more.")

    def correct(self) -> None:
        subject = self._subject()
        self._set_up(subject, subject.segmentation())
        self.controls.say("Paint the right class over what is wrong.")

    def _set_up(self, subject: Subject, start: Array | None, strokes: Any = None) -> Easel:
        """Takes over the image's layer of strokes, if it has one."""
        old = next((it for it in self._easels if it.subject.image is subject.image), None)
        if strokes is None:
            strokes = old.strokes if old else subject.strokes_layer()
        if strokes is None:
            strokes = subject.add_labels("strokes", np.zeros(subject.scene.shape, np.uint8))
            strokes.brush_size = _BRUSH_SIZE
        if old and subject.scene.is_like(old.subject.scene):
            # Its features are kept.
            subject.scene = old.subject.scene
        subject.scene.from_layer(strokes.data, strokes.name)
        if old:
            old.close()
            self._easels.remove(old)
        self._easels.append(easel := Easel(subject, strokes, start, self._strokes_changed))
        if easel is self._easel:
            self._take_brush(strokes.selected_label)
        return easel

    def _take_brush(self, label: int) -> None:
        assert self._easel is not None
        self._easel.take_brush(label, self.controls.uncertainty.isChecked())
        self._strokes_changed()

    def _strokes_changed(self) -> None:
        if self.controls.live.isChecked():
            self._timer.start(0)

    def _view_changed(self, _: object) -> None:
        if self._easel and self.controls.live.isChecked():
            self._timer.start(_SETTLING_MS)

    def _refresh(self) -> None:
        if (easel := self._easel) is None:
            return
        with self._reporting():
            studio, sheets, sheet = self._studio, self._sheets(), easel.sheet
            box, shown = sheet.scene.preview_box(easel.subject.in_view), easel.shown

            def work() -> tuple[Any, Result | None]:
                model = studio.learn(sheets)
                is_new = model is not None and (model, box) != shown
                return model, studio.preview(sheet, box) if is_new else None

            self._live.submit(work, partial(self._previewed, easel, box))

    def _previewed(self, easel: Easel, box: Box, outcome: tuple[Any, Result | None]) -> None:
        model, result = outcome
        if easel is not self._easel or (model, box) == easel.shown:
            return
        easel.show(result, self.controls.uncertainty.isChecked())
        was_new, easel.shown = not easel.shown or easel.shown[0] is not model, (model, box)
        if model is None:
            self.controls.say("Paint a stroke in each of two classes or more.")
        elif was_new and not self._task.is_busy:
            classes = ", ".join(map(str, model.classes_))
            self.controls.say(f"Classes {classes}. Paint where the prediction is wrong.")

    def _sheets(self) -> list[Sheet]:
        return [easel.sheet for easel in self._easels]

    def _kept(self) -> Callable[[], Any]:
        """What gives a task the model, once that has learned the last stroke."""
        studio, sheets, unpainted = self._studio, self._sheets(), self._unpainted

        def model() -> Any:
            if (found := studio.learn(sheets) or unpainted) is None:
                raise ValueError("there is no model yet; paint two classes, or press Segment")
            return found

        return model

    # Files.

    def _ask_to_save(self) -> None:
        if path := QFileDialog.getSaveFileName(self, "Save the model", "model.npz", _FILES)[0]:
            self.save(Path(path))

    def _ask_to_load(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Load a model", "", _FILES)[0]:
            self.load(Path(path))

    def _ask_to_apply(self) -> None:
        ask = partial(QFileDialog.getExistingDirectory, self)
        if (images := ask("The folder of images")) and (
            output := ask("A folder for the results", images)
        ):
            self.apply(Path(images), Path(output))

    def save(self, path: Path) -> None:
        model, painted = self._kept(), [*(it.saved for it in self._easels), *self._waiting]
        self._task.submit(lambda: storage.save(path, painted, model), self.controls.say)

    def load(self, path: Path) -> None:
        def finish(outcome: tuple[Any, list[storage.Saved]]) -> None:
            self._live.cancel()
            studio = Studio(outcome[0] if outcome[1] else None)
            self._forget()
            self._studio, (self._unpainted, self._waiting) = studio, outcome
            self.controls.say(f"Loaded {path.name}. Press Label all, or apply it to a folder.")
            self._restore_strokes()

        self._task.submit(partial(storage.load, path), finish)

    def _restore_strokes(self) -> None:
        """Of the images that are open. They are known by their layers' names."""
        images = {it.name: it for it in layers.images(self._viewer)}
        for saved in [it for it in self._waiting if it.name in images]:
            subject = Subject.of(
                self._viewer, images[saved.name], saved.axes, saved.has_siblings, None
            )
            strokes = subject.restore(saved)
            self._waiting = [it for it in self._waiting if it is not saved]
            self._studio.accept(self._set_up(subject, saved.start, strokes).sheet)
            self._described = None
            choose(self.controls.image, subject.image)
            self._image_chosen()
        if self._waiting:
            names = ", ".join(it.name for it in self._waiting)
            self.controls.say(f"Open {names} too: the model learns only from open images.")

    def apply(self, images: Path, output: Path) -> None:
        model, objects = self._kept(), self.controls.folder_objects.currentData()
        has_image = self.controls.image.currentData() is not None
        axes = self._subject().scene.file_axes if has_image else None
        self._task.submit(
            lambda: folder.apply(model(), images, output, objects, axes), self.controls.say
        )

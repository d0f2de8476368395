"""Reads scenes from napari's layers, and shows results as layers that lie on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from napari.utils import Colormap, CyclicLabelColormap
from napari.utils.transforms import CompositeAffine

from .._base.boxes import whole
from .._base.types import Array, Box
from .scene import Scene
from .segmenting import Result
from .storage import Saved
from .studio import Sheet

#: In a layer's metadata, this key marks what the plugin may overwrite.
_RESULT = "markovmesh"
#: napari's own labels 3 to 5 are all purple. Yellow is left for uncertainty.
_CLASS_COLOURS = (
    "1f77ff ff6a00 00c060 e030d0 00d0e0 e02020 8050ff 905020 ff9ec4 607000 006070 a0e0a0"
)


def _class_colours() -> Any:
    return CyclicLabelColormap(colors=["transparent", *(f"#{it}" for it in _CLASS_COLOURS.split())])


def images(viewer: Any) -> list[Any]:
    return [it for it in viewer.layers if isinstance(it, Image) and _RESULT not in it.metadata]


def label_layers(viewer: Any) -> list[Any]:
    return [it for it in viewer.layers if isinstance(it, Labels)]


def finest(layer: Any) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def siblings(viewer: Any, image: Any) -> list[Any]:
    """The layers that may be channels of one picture with this one, which is among them."""
    shape = finest(image).shape
    return [it for it in images(viewer) if finest(it).shape == shape and not it.rgb] or [image]


def results_on(viewer: Any, image: Any) -> list[Any]:
    return [it for it in viewer.layers if it.metadata.get(_RESULT, [None])[0] == image.unique_id]


def result_on(viewer: Any, image: Any, role: str) -> Any:
    return next((it for it in results_on(viewer, image) if it.metadata[_RESULT][1] == role), None)


def _placement(image: Any, scene: Scene, box: Box) -> dict[str, Any]:
    """The transforms of a layer of labels that covers `box`."""
    axes = scene.layer_axes
    own = {name: getattr(image, name) for name in ("scale", "translate", "rotate", "shear")}
    part = CompositeAffine(**own).set_slice(axes)
    return {
        "scale": part.scale,
        "translate": part(scene.corner_in_layer(box)),
        "rotate": part.rotate,
        "shear": part.shear,
        "affine": image.affine.set_slice(axes),
        "units": [image.units[axis] for axis in axes],
        "axis_labels": [image.axis_labels[axis] for axis in axes],
    }


@dataclass
class Subject:
    """An image layer as the user has described it."""

    viewer: Any
    image: Any
    scene: Scene
    mask_layer: Any = None

    @classmethod
    def of(cls, viewer: Any, image: Any, axes: str, with_siblings: bool, mask: Any) -> "Subject":
        arrays = [finest(it) for it in (siblings(viewer, image) if with_siblings else [image])]
        return cls(viewer, image, Scene(arrays, axes, image.rgb), mask)

    @property
    def mask(self) -> Array | None:
        if (layer := self.mask_layer) is None or layer not in self.viewer.layers:
            return None
        return self.scene.from_layer(finest(layer), f"the mask {layer.name}", may_lack_time=True)

    @property
    def spacing(self) -> list[float]:
        space = self.scene.label_axes.removeprefix("T")
        return [abs(float(self.image.scale[self.scene.axes.index(it)])) for it in space]

    @property
    def in_view(self) -> Box:
        image, dims = self.image, self.viewer.dims
        low = np.rint(image.world_to_data(dims.point)).astype(int)
        high = low + 1
        factors = image.downsample_factors[image.data_level]
        for axis in np.subtract(dims.displayed, dims.ndim - image.ndim):
            if axis >= 0 and dims.ndisplay == 3:
                low[axis], high[axis] = 0, finest(image).shape[axis]
            elif axis >= 0:
                low[axis], high[axis] = (image.corner_pixels[:, axis] + [0, 1]) * factors[axis]
        return tuple(slice(int(start), int(stop)) for start, stop in zip(low, high, strict=True))

    def result(self, role: str) -> Any:
        """The layer that `show` made for this role, if it is still there."""
        return result_on(self.viewer, self.image, role)

    def reveal(self, *roles: str) -> None:
        """Show only the results with these roles."""
        for layer in results_on(self.viewer, self.image):
            layer.visible = layer.metadata[_RESULT][1] in roles

    def strokes_layer(self) -> Any:
        name = f"{self.image.name} strokes"
        return next((it for it in label_layers(self.viewer) if it.name == name), None)

    def segmentation(self) -> Array:
        """A copy of the labels on show, with 0 beyond the part that they cover."""
        if (layer := self.result("labels")) is None:
            raise ValueError("there is nothing to correct yet; press Segment first")
        axes, box = layer.metadata["axes"], layer.metadata["box"]
        if (axes, len(box)) != (self.scene.axes, len(self.scene.shape)):
            raise ValueError(f"the labels are for the axes {axes}; press Segment again")
        start = np.zeros(self.scene.shape, layer.data.dtype)
        self.scene.for_layer(start[box])[...] = layer.data
        return start

    def add_labels(self, role: str, values: Array) -> Any:
        """A layer of the user's own."""
        place = _placement(self.image, self.scene, whole(self.scene.shape))
        data = self.scene.for_layer(values)
        name = f"{self.image.name} {role}"
        return self.viewer.add_labels(
            data, name=name, opacity=1, colormap=_class_colours(), **place
        )

    def restore(self, saved: Saved) -> Any:
        """Add the layers of a mask and of strokes, and return the latter. Earlier strokes stay."""
        if saved.strokes.shape != self.scene.shape:
            raise ValueError(
                f"the strokes of {saved.name} have shape {saved.strokes.shape}, but the layer of "
                f"that name needs {self.scene.shape}"
            )
        if (earlier := self.strokes_layer()) is not None:
            earlier.name, earlier.visible = f"{earlier.name} before loading", False
        if saved.mask is not None:
            self.mask_layer = self.add_labels(
                "mask", np.broadcast_to(saved.mask, self.scene.shape).copy()
            )
            self.mask_layer.visible = False
        return self.add_labels("strokes", saved.strokes)

    def show_all(self, result: Result, objects: tuple[Array, dict[str, Array]] | None) -> None:
        """Labels that are no preview. Objects of earlier labels go."""
        layer = self.show("labels", result.labels, result.box)
        layer.metadata.update(axes=self.scene.axes, box=result.box)
        if (earlier := self.result("objects")) is not None:
            self.viewer.layers.remove(earlier)
        if objects:
            table = {"index": objects[1]["label"], **objects[1]}
            self.show("objects", objects[0], result.box, features=table, colormap=None)
        if result.uncertainty is not None:
            self.show("uncertainty", result.uncertainty, result.box)
        self.reveal(
            "objects" if objects else "labels", "" if result.uncertainty is None else "uncertainty"
        )

    def show(self, role: str, values: Array, box: Box, **options: Any) -> Any:
        """Make or refresh a layer of results: an image if they are floats, and else labels."""
        data, place = self.scene.for_layer(values), _placement(self.image, self.scene, box)
        if (layer := self.result(role)) is not None and layer.ndim != data.ndim:
            self.viewer.layers.remove(layer)
        if (layer := self.result(role)) is None:
            options |= {"name": f"{self.image.name} {role}", **place}
            options["metadata"] = {_RESULT: (self.image.unique_id, role)}
            if values.dtype.kind != "f":
                look = {"opacity": 0.4, "colormap": _class_colours()}
                return self.viewer.add_labels(data, **look | options)
            yellow = Colormap([[1, 1, 0, 0], [1, 1, 0, 0.9]], name="uncertainty")
            look = {"colormap": yellow, "contrast_limits": (0.1, 0.5), "blending": "translucent"}
            return self.viewer.add_image(data, rgb=False, **look, **options)
        for name in "scale", "translate":
            if not np.array_equal(getattr(layer, name), place[name]):
                setattr(layer, name, place[name])
        layer.data = data
        return layer


class Easel:
    """The layers of one image that is being painted."""

    def __init__(
        self, subject: Subject, strokes: Any, start: Array | None, changed: Callable[[], None]
    ) -> None:
        self.subject, self.strokes, self.start, self._changed = subject, strokes, start, changed
        #: The model and the box of the preview that is on show.
        self.shown: tuple[Any, Box] | None = None
        for signal in self._signals:
            signal.connect(self._on_change)

    @property
    def _signals(self) -> list[Any]:
        # Undoing paints nothing, but it slices the layer again.
        return [
            self.strokes.events.paint,
            self.strokes.events.set_data,
            self.strokes.events.selected_label,
        ]

    def _on_change(self, _: Any) -> None:
        self._changed()

    def close(self) -> None:
        for signal in self._signals:
            signal.disconnect(self._on_change)

    @property
    def sheet(self) -> Sheet:
        scene = self.subject.scene
        strokes = scene.from_layer(self.strokes.data, self.strokes.name)
        return Sheet(scene, strokes, self.start, self.subject.mask)

    @property
    def saved(self) -> Saved:
        sheet, name = self.sheet, self.subject.image.name
        has_siblings = len(sheet.scene.arrays) > 1
        return Saved(name, sheet.scene.axes, has_siblings, sheet.strokes, sheet.start, sheet.mask)

    def take_brush(self, label: int, with_uncertainty: bool) -> None:
        self.subject.reveal("prediction", "uncertainty" * with_uncertainty)
        self.subject.viewer.layers.selection.active = self.strokes
        self.strokes.visible, self.strokes.selected_label, self.strokes.mode = True, label, "paint"

    def show(self, result: Result | None, with_uncertainty: bool) -> None:
        """Without taking the brush from the user, or covering the strokes. None shows nothing."""
        subject, layers = self.subject, self.subject.viewer.layers
        if result is None:
            # The layers are made now, since adding them would interrupt a stroke.
            box = whole(shape := (1,) * len(subject.scene.shape))
            result = Result(box, np.zeros(shape, np.uint8), np.zeros(shape, np.float32))
        count, active, mode = len(layers), layers.selection.active, self.strokes.mode
        subject.show("prediction", result.labels, result.box, opacity=0.3)
        if with_uncertainty and result.uncertainty is not None:
            subject.show("uncertainty", result.uncertainty, result.box)
        subject.reveal("prediction", "uncertainty" * with_uncertainty)
        if len(layers) != count:
            layers.move(layers.index(self.strokes), len(layers))
            layers.selection.active, self.strokes.mode = active, mode

"""Labels with no strokes, and what is shown beside any labels."""

import copy
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

import markovmesh

from .._base.boxes import extents, whole
from .._base.types import Array, Box, Sites
from .scene import Scene

#: A lazy image of more pixels is labelled only where it is in view.
_MAX_LAZY = 1 << 26


@dataclass(frozen=True)
class Result:
    """Arrays for a box of a scene. Labels count from 1, and 0 is missing."""

    box: Box
    labels: Array
    uncertainty: Sites | None = None

    @classmethod
    def of(cls, box: Box, probabilities: Sites, classes: Array) -> "Result":
        """The likeliest of the `classes`, and the chance that it is wrong."""
        # NumPy reduces slowly along a short last axis.
        best = probabilities[..., 0].copy()
        labels = np.full(best.shape, classes[0], np.min_scalar_type(classes.max()))
        for place in range(1, len(classes)):
            np.putmask(labels, probabilities[..., place] > best, classes[place])
            np.maximum(best, probabilities[..., place], out=best)
        if (is_missing := np.isnan(best)).any():
            labels[is_missing], best[is_missing] = 0, 1
        shape = extents(box)
        return cls(box, labels.reshape(shape), np.subtract(1, best, out=best).reshape(shape))


def box_to_label(scene: Scene, in_view: Box) -> Box:
    is_large = scene.is_lazy and math.prod(scene.shape) > _MAX_LAZY
    return scene.preview_box(in_view) if is_large else whole(scene.shape)


def _read(scene: Scene, box: Box, mask: Array | None) -> tuple[Array, Array | None, str]:
    """The pixels in a box, its mask, and the pixels' axes."""
    space = box[scene.has_time :]
    if scene.has_time:
        times = range(box[0].start, box[0].stop)
        image = np.stack([scene.frame(time)[space] for time in times])
    else:
        image = scene.frame(0)[space]
    mask = None if mask is None else mask[box[-mask.ndim :]] != 0
    if image.shape[-1] == 1:
        return image[..., 0], mask, scene.label_axes
    return image, mask, scene.label_axes + "C"


def segment(
    scene: Scene, box: Box, mask: Array | None, states: int | Literal["auto"], uncertainty: bool
) -> tuple[Any, Result]:
    """A `TreeHMM` for all the time points in a box, and its labels."""
    image, valid, axes = _read(scene, box, mask)
    model = markovmesh.TreeHMM(states, axes=axes)
    labels, doubt = model.fit_predict(image, mask=valid) + 1, None
    if uncertainty:
        chances = model.predict_proba(image, mask=valid)
        doubt = Result.of(box, chances, np.arange(chances.shape[-1])).uncertainty
        assert doubt is not None
        doubt *= labels > 0
    return model, Result(box, labels, doubt)


def label(model: Any, scene: Scene, box: Box, mask: Array | None) -> Result:
    """With a `SemanticSegmenter`, or with a model of `segment`."""
    image, valid, axes = _read(scene, box, mask)
    own = copy.copy(model).set_params(axes=axes, channel_axis="auto")
    labels = own.predict(image, mask=valid)
    return Result(box, np.ma.filled(labels, 0) if hasattr(own, "classes_") else labels + 1)


def objects(
    scene: Scene, result: Result, chosen: int | Literal["auto"], spacing: list[float]
) -> tuple[Array, dict[str, Array]]:
    """The objects of one label, or of all but the first, and a row of measurements for each.

    Their numbers run on through time, since a layer has one table.
    """
    image, _, axes = _read(scene, result.box, None)
    inside = result.labels > 1 if chosen == "auto" else result.labels == chosen
    mask = np.ma.MaskedArray(inside, result.labels == 0)
    found = markovmesh.find_objects(mask, image=image, spacing=spacing, axes=axes)
    if scene.has_time:
        count = 0
        for frame in found:
            frame[frame > 0] += count
            count = max(count, int(frame.max()))
    return found, markovmesh.measure(found, image, spacing=spacing, axes=axes)

"""Writes the classes that a trained model predicts, and all that is made from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .. import _io
from .._base.boxes import whole
from .._base.types import Array, Labels
from . import annotated
from .batch import ScannedImage
from .label_table import Label
from .labelling import LabellingResult, Writer
from .segment_outputs import OutputKind


@dataclass(frozen=True)
class ClassWriter(Writer):
    model: Any
    spatial: bool

    @cached_property
    def known(self) -> list[Label]:
        values = self.model.classes_.tolist()
        return [
            Label(annotated.class_name(value) if isinstance(value, list) else int(value), name)
            for value, name in zip(values, annotated.class_names(self.model, values), strict=True)
        ]

    def write_all(self, items: Sequence[ScannedImage]) -> list[LabellingResult]:
        if len(items) > 1 and any(item.times for item in items):
            return [self.write_all([item])[0] for item in items]
        if items[0].times:
            return [self.through_time(items[0], lambda writer, one: writer.write_all([one])[0])]
        images = [item.load() for item in items]
        predicted, results = self.model.predict(images, spatial=self.spatial), []
        for item, image, values in zip(items, images, predicted, strict=True):
            paths, classes = self.plan[item], self.model.classes_
            _write_values(paths[OutputKind.LABELS], values, classes, image.grid)
            if path := paths.get(OutputKind.PROBABILITIES):
                probabilities = self.model.predict_proba(image, spatial=self.spatial)
                _io.write_image(path, probabilities, like=image.grid)
            done, stats = LabellingResult(item, {"labels": []}), self.stats_for(image, self.known)
            if stats or self.objects or OutputKind.OVERLAY in paths:
                places = _places(values, classes)
                if stats:
                    stats.add(whole(places.shape), places)
                    done.details["labels"] = stats.rows()
                done = self.finish(done, image, places, self.known)
            results.append(done)
        return results


def _places(values: Array, classes: Array) -> Labels:
    """Each pixel's place among the classes; -1 if it is missing, or predicted to be unlabelled."""
    plain, missing = np.ma.getdata(values), np.ma.getmaskarray(values)
    if classes.ndim == 2:
        plain, classes = (
            part @ np.array([1 << 16, 1 << 8, 1], np.int32) for part in (plain, classes)
        )
        missing = missing[..., 0]
    places = np.searchsorted(classes, plain).clip(max=len(classes) - 1).astype(np.int16)
    places[missing | (classes[places] != plain)] = -1
    return places


def _write_values(path: Path, labels: Array, classes: Array, like: _io.Raster) -> None:
    if classes.ndim == 2:
        _io.write_image(path, labels, like=like)
    elif classes.min() < 0:
        largest = int(np.abs(classes).max())
        _io.write_checked_labels(path, labels, largest, True, like, 0, is_signed=True)
    else:
        _io.write_labels(path, labels, like=like)

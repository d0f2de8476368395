"""The labels that go with each image: a mask, one time point of a mask, or shapes on a map."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import _io
from .._io.reading import read_label_raster
from .._io.vectors import SUFFIXES, Shapes
from .image import Image, ImageLike, along_image, is_path
from .source import ImageSource
from .time_lapse import TimeLapse


def is_vector(labels: object) -> bool:
    return is_path(labels) and Path(labels).suffix.lower() in SUFFIXES  # type: ignore[arg-type]


class Annotations:
    """Named classes count from 1: first the `known` names, then the others alphabetically."""

    def __init__(
        self, labels: list[ImageLike], images: ImageSource, field: str | None, known: Sequence[str]
    ) -> None:
        files = dict.fromkeys(Path(one) for one in labels if is_vector(one))
        if field is not None and not files:
            raise ValueError(f"class_field is for a vector file ({', '.join(SUFFIXES)})")
        self._shapes = {file: Shapes.read(file, field) for file in files}
        self.are_shapes = all(map(is_vector, labels))
        classes = {value for shapes in self._shapes.values() for value in shapes.classes}
        self.names = tuple(known)
        #: Whether the shapes give their classes by name.
        self.are_named = any(isinstance(value, str) for value in classes)
        if self.are_named:
            if not self.are_shapes:
                raise ValueError("classes with names cannot be mixed with masks; use numbers")
            self.names += tuple(sorted(set(map(str, classes)) - set(known)))
            self._codes = {value: self.names.index(str(value)) + 1 for value in classes}
        else:
            self._codes = {value: value for value in classes}
        self._labels: list[tuple[Any, str, bool]] = []
        for index, (own, (_, lapse)) in enumerate(zip(labels, images.groups, strict=True)):
            name = str(own) if is_path(own) else f"mask {index}"
            parts = [own] if lapse is None else _time_points(own, lapse, name)
            self._labels += [(part, name, lapse is None) for part in parts]

    def of(self, place: int, image: Image) -> tuple[ImageLike, str]:
        """The labels of the image at this place, and what to call them."""
        labels, name, has_user_axes = self._labels[place]
        if is_vector(labels):
            shapes = self._shapes[Path(labels)]
            return shapes.drawn([self._codes[value] for value in shapes.classes], image.grid), name
        if has_user_axes and hasattr(labels, "ndim"):
            labels = along_image(labels, image.raster)
        return labels, name

    def warn_of_absent(self, found: list[int], ignored: int | None) -> None:
        """Name the classes of the shapes that are not among those `found` in the images."""
        if absent := [str(v) for v, code in self._codes.items() if code not in (*found, ignored)]:
            warnings.warn(
                f"no shape of class {', '.join(sorted(absent))} covers the centre of a pixel that "
                "has data, so it is left out",
                stacklevel=3,
            )


def _time_points(labels: ImageLike, lapse: TimeLapse, name: str) -> list[Any]:
    raster = lapse.raster
    if is_vector(labels):
        return [labels] * len(lapse)
    if is_path(labels):
        own = read_label_raster(labels, raster)
        if own.has_time:
            _io.check_aligned(own, raster)
        values = own.values
    else:
        values = np.asanyarray(along_image(labels, raster))
    if values.shape[: len(raster.shape)] != raster.shape:
        raise ValueError(
            f"{name} has shape {values.shape}, but {raster.name} is a time-lapse of "
            f"{raster.shape}; give labels for all its time points, of which most may be unlabelled"
        )
    return list(values)

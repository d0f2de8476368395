"""A label image as input: one number for each pixel."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from .. import _io
from .._io import Raster
from .._io.reading import read_label_raster
from .image import Image, ImageLike, as_image, is_instance, is_path, names_time
from .options import ReadOptions
from .source import ImageSource


def open_labels(labels: ImageLike) -> Image:
    if isinstance(labels, Image):
        return labels
    if is_path(labels) or is_instance(labels, "PIL.Image", "Image"):
        labels = read_label_raster(labels)
    if isinstance(labels, Raster):
        return as_image(_one_channel(labels))
    if not isinstance(labels, list | tuple) and np.ndim(labels) not in (2, 3):
        raise ValueError(f"labels have shape {np.shape(labels)}, but must be ([depth,] rows, cols)")
    return replace(as_image(labels, None, None), name="the label image")


def with_named_axes(labels: ImageLike, axes: str | None) -> ImageSource | None:
    """Labels whose image has these axes, or that have time points of their own; else None."""
    axes = None if axes is None else _io.checked_axes(axes).replace("C", "")
    if is_path(labels) and (axes or _io.has_time(Path(labels))):
        labels = read_label_raster(labels, axes=axes)
    elif isinstance(labels, Image) or not (axes or names_time(labels)):
        return None
    return ImageSource(labels, None, ReadOptions(axes=axes, undoes_bleaching=False))


def _one_channel(raster: Raster) -> Raster:
    """Grey that was saved as colour is still one number for each pixel."""
    values = raster.values
    if not raster.has_channels and values.ndim < 4:
        return replace(raster, has_channels=False)
    if (np.ma.getdata(values) != np.ma.getdata(values)[..., :1]).any():
        raise ValueError(
            f"{raster.name} holds colours or several channels, but labels are one number for "
            "each pixel; save the labels themselves, not a picture of them"
        )
    return replace(raster, values=values[..., 0], has_channels=False)

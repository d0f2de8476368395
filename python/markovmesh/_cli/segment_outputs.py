"""The files that `segment` writes for each image: their names, formats and contents."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _io
from .._input.files import ImageFiles
from .._input.image import Image
from .._io import Format, Raster, pictures
from .._io.limits import check_object_limit
from . import outputs
from .batch import ScannedImage

# A posterior is never quite certain, unlike a vote of paths. This many nats is about 98 to 2.
_NOTABLE_ENTROPY = 0.1
_OBJECT_COLOURS = 4093


class OutputKind(StrEnum):
    """Something that is written for each image."""

    LABELS = "labels"
    BINARY = "binary"
    MEAN_COLOUR = "mean_colour"
    OVERLAY = "overlay"
    AMBIGUITY = "ambiguity"
    PROBABILITIES = "probabilities"
    CORRECTED = "corrected"
    OBJECTS = "objects"
    MODEL = "model"

    @property
    def option(self) -> str:
        """The option that asks for it."""
        return {"labels": "--output", "model": "--save-model"}.get(self, f"--{self}").replace(
            "_", "-"
        )


Destinations = dict[OutputKind, Path]

#: What is made with the whole image in memory.
PICTURES = frozenset(OutputKind) - {OutputKind.LABELS, OutputKind.MODEL}

_OF_FLOATS = (Format.TIFF, Format.NIFTI, Format.NUMPY, Format.ZARR, Format.NETCDF)
_FORMATS = {
    OutputKind.LABELS: _io.LABEL_FORMATS,
    OutputKind.OBJECTS: _io.LABEL_FORMATS,
    OutputKind.BINARY: _io.IMAGE_FORMATS,
    OutputKind.MEAN_COLOUR: _io.IMAGE_FORMATS,
    OutputKind.OVERLAY: _io.IMAGE_FORMATS,
    OutputKind.AMBIGUITY: _io.IMAGE_FORMATS,
    OutputKind.PROBABILITIES: _OF_FLOATS,
    OutputKind.CORRECTED: _OF_FLOATS,
}


def plan(
    items: Sequence[ScannedImage],
    sources: Sequence[ImageFiles],
    asked: Mapping[OutputKind, str | None],
    label_format: str | None,
    labels_fit_png: bool = True,
) -> dict[ScannedImage, Destinations]:
    """Where each image's outputs go. An output asked for as None goes beside its image.

    Names depend on all `sources`, so they stay the same whether or not another one is readable.
    """
    stems = outputs.distinct_stems(sources)
    destinations: dict[ScannedImage, Destinations] = {item: {} for item in items}
    for kind, given in asked.items():
        for item in items:
            if given is None or outputs.is_folder(given, kind.option, len(sources)):
                folder = item.source.paths[0].parent if given is None else Path(given)
                extension = _extension(kind, item, label_format, labels_fit_png)
                path = folder / f"{stems[item.source]}_{kind}.{extension}"
            else:
                path = Path(given)
            if kind in _FORMATS:
                _io.checked_format(path, _FORMATS[kind], kind.option)
                _io.check_holds_shape(path, item.full_shape, bool(item.times))
            if kind is OutputKind.OBJECTS:
                check_object_limit(item.shape, item.source.name)
            if kind in PICTURES:
                pixel = item.channels * item.dtype.itemsize
                _io.check_size(item.shape, pixel, f"leave out {kind.option}")
            destinations[item][kind] = path
    return destinations


def _extension(
    kind: OutputKind, item: ScannedImage, label_format: str | None, labels_fit_png: bool
) -> str:
    """That of the most everyday format that loses nothing."""
    if kind is OutputKind.MODEL:
        return "npz"
    if kind in (OutputKind.LABELS, OutputKind.OBJECTS) and label_format is not None:
        return label_format
    if item.placed_in is Format.NIFTI:
        return "nii.gz"
    if item.placed_in in (Format.ZARR, Format.NETCDF):
        return "ome.zarr" if item.placed_in is Format.ZARR else "nc"
    needs_tiff = (
        item.placed_in is Format.TIFF
        or len(item.full_shape) > 2
        or (kind is OutputKind.LABELS and not labels_fit_png)
        or kind in (OutputKind.PROBABILITIES, OutputKind.CORRECTED, OutputKind.OBJECTS)
        or (
            kind is OutputKind.MEAN_COLOUR
            and not _io.can_hold(Format.PNG, item.channels, item.dtype)
        )
    )
    return "tif" if needs_tiff else "png"


def write_pictures(
    destinations: Destinations, model: Any, image: Image, labels: NDArray[Any]
) -> None:
    """Write those of the pictures and probabilities that were asked for."""
    raster = replace(image.grid, values=_io.in_memory(image.grid.values))
    valid = _io.masked_where(labels < 0, raster.planes)
    if path := destinations.get(OutputKind.BINARY):
        write_picture(path, _io.masked_where(labels < 0, labels > 0), raster)
    if path := destinations.get(OutputKind.MEAN_COLOUR):
        means = _mean_colours(model, labels)
        if not _io.can_hold(_io.format_of(path), means.shape[-1], means.dtype):
            means = _io.masked_where(labels < 0, pictures.for_display(means, scale_of=valid))
        write_picture(path, means[..., 0] if means.shape[-1] == 1 else means, raster)
    if path := destinations.get(OutputKind.AMBIGUITY):
        write_picture(path, _ambiguity_picture(model, image, valid, labels), raster)
    if path := destinations.get(OutputKind.PROBABILITIES):
        probabilities = _io.masked_where(labels < 0, model.predict_proba(image))
        _io.write_image(path, probabilities, like=raster)
    if path := destinations.get(OutputKind.CORRECTED):
        corrected = model.correct(image)
        _io.write_image(path, _io.masked_where(np.isnan(corrected), corrected), like=raster)


def write_overlay(destinations: Destinations, labels: NDArray[Any], image: Image) -> None:
    if path := destinations.get(OutputKind.OVERLAY):
        write_picture(path, pictures.overlay(_io.in_memory(image.grid.planes), labels), image.grid)


def write_objects(destinations: Destinations, objects: NDArray[Any], image: Image) -> None:
    """Write the objects, and draw them in the overlay in place of the labels."""
    if path := destinations.get(OutputKind.OBJECTS):
        _io.write_labels(path, objects, like=image.grid)
    if OutputKind.OVERLAY in destinations:
        write_overlay(destinations, np.where(objects > 0, objects % _OBJECT_COLOURS, -1), image)


def _mean_colours(model: Any, labels: NDArray[Any]) -> NDArray[Any]:
    means = np.ma.getdata(model.render(labels)).reshape(*labels.shape, -1)
    return _io.masked_where(labels < 0, means)


def _ambiguity_picture(
    model: Any, image: Image, valid: NDArray[Any], labels: NDArray[Any]
) -> NDArray[np.uint8]:
    # Grey marks would not show on a grey picture, and the first of many bands are nearly grey.
    if image.channels == 3:
        picture = pictures.for_display(_mean_colours(model, labels), scale_of=valid)
    else:
        picture = pictures.coloured(labels)
    ambiguity = np.where(labels < 0, 0, model.decode(image).ambiguity)
    above = _NOTABLE_ENTROPY if hasattr(model, "predict_proba") else 0
    return pictures.with_ambiguity(picture, ambiguity, above=above)


def write_picture(path: Path, picture: NDArray[Any], image: Raster) -> None:
    # Whoever asks for a PNG wants it to look at, and needs no warning that it has no coordinates.
    if _io.format_of(path) in (Format.PNG, Format.JPEG):
        image = replace(image, georeference=None, nifti_header=None, coordinates=None)
    _io.write_image(path, picture, like=image)

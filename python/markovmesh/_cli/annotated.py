"""What `train`, `predict` and `evaluate` share: images with their masks, and the model file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from .._input.annotations import is_vector
from .._input.files import FileOptions, ImageFiles
from .._input.pairing import image_files, pair_files
from .._io import is_one_image
from . import inputs, options
from .report import Report

if TYPE_CHECKING:
    from .. import SemanticSegmenter

model_file = click.argument("model", type=options.INPUT_PATH)
masks = click.argument("masks", type=options.INPUT_PATH)
class_field = click.option(
    "--class-field",
    metavar="NAME",
    help="The field of a vector file that holds each shape's class, as a number or a name.",
)
no_spatial = click.option(
    "--no-spatial",
    "spatial",
    flag_value=False,
    default=True,
    help="Leave out the transitions, to see what they add.",
)


class AnnotatedFiles(NamedTuple):
    images: list[ImageFiles]
    masks: list[Path]
    files: list[Path]  #: all that will be read


def find(
    images: Sequence[Path], masks: Path, stack: bool, reading: FileOptions, report: Report
) -> AnnotatedFiles:
    """One image and one mask belong together whatever their names; otherwise names pair them."""
    masks.stat()
    are_planes = reading.slices and sum(path.is_dir() for path in images) < 2
    is_folder = masks.is_dir() and not (are_planes or is_one_image(masks))
    mask_files = image_files(masks) if is_folder else [masks]
    if is_folder and {*map(inputs.identity, images)} == {inputs.identity(masks)}:
        files = mask_files
    else:
        files = inputs.find_images(images, report, mask=masks, slices=reading.slices)
    if not files:
        raise ValueError("there are no images")
    if stack and is_folder:
        raise ValueError(
            f"--stack makes one image, so give its mask's file, not the folder {masks}"
        )
    opened = inputs.sources_of(files, stack, None, reading)
    if is_vector(masks) or (len(opened) == 1 and not is_folder):
        paired = mask_files * len(opened)
    else:
        alone, paired = pair_files(files, mask_files)
        opened = inputs.sources_of(alone, False, None, reading)
    return AnnotatedFiles(opened, paired, [*files, *mask_files])


def as_in_training(reading: FileOptions, model: Any) -> FileOptions:
    """With the channels that the model remembers, unless others were asked for."""
    own = FileOptions.of(model)
    channel = own.channel if reading.channel is None else reading.channel
    return replace(reading, channel=channel, undoes_bleaching=own.undoes_bleaching)


def load(path: Path, jobs: int | None) -> SemanticSegmenter:
    model: SemanticSegmenter = inputs.load_model(
        path, ["SemanticSegmenter"], "a model that `train` wrote"
    )
    return model.set_params(n_jobs=jobs)


def class_name(value: object) -> str:
    """A class's value, or its colour as `--ignore-label` takes it."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def class_names(model: SemanticSegmenter, values: Sequence[object]) -> list[str]:
    """What to call these values of the masks in a table."""
    names = dict(zip(map(str, model.classes_.tolist()), model.class_names_ or (), strict=False))
    return [names.get(str(value)) or class_name(value) for value in values]

"""What `train`, `predict` and `evaluate` share: images with their masks, and the model file."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click

import markovmesh

from .. import SemanticSegmenter
from .._input.files import ImageFiles
from .._input.image import ChannelAxis
from .._input.pairing import image_files, pair_files
from . import inputs, options
from .report import Report

model_file = click.argument("model", type=options.INPUT_PATH)
masks = click.argument("masks", type=options.INPUT_PATH)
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
    images: Sequence[Path], masks: Path, stack: bool, channel_axis: ChannelAxis, report: Report
) -> AnnotatedFiles:
    """One image and one mask belong together whatever their names; otherwise names pair them."""
    masks.stat()
    mask_files = image_files(masks) if masks.is_dir() else [masks]
    if masks.is_dir() and {*map(inputs.identity, images)} == {inputs.identity(masks)}:
        files = mask_files
    else:
        files = inputs.find_images(images, report, mask=masks)
    if not files:
        raise ValueError("there are no images")
    if stack and masks.is_dir():
        raise ValueError(
            f"--stack makes one image, so give its mask's file, not the folder {masks}"
        )
    if stack or (len(files) == 1 and not masks.is_dir()):
        groups, paired = [tuple(files)], mask_files
    else:
        alone, paired = pair_files(files, mask_files)
        groups = [(file,) for file in alone]
    opened = [ImageFiles(paths, None, channel_axis) for paths in groups]
    return AnnotatedFiles(opened, paired, [*files, *mask_files])


def load(path: Path, jobs: int | None) -> SemanticSegmenter:
    model = markovmesh.load(path)
    if not isinstance(model, SemanticSegmenter):
        raise ValueError(f"{path} holds a {type(model).__name__}; give a model that `train` wrote")
    return model.set_params(n_jobs=jobs)


def class_name(value: object) -> str:
    """A class's value, or its colour as `--ignore-label` takes it."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def class_names(model: SemanticSegmenter, values: Sequence[object]) -> list[str]:
    """What to call these values of the masks in a table."""
    return [class_name(value) for value in values]

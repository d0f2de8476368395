"""Options that mean the same in every command."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from .._input.files import FileOptions
from .._io import Channels
from .report import as_options, run_reported


def number_or(
    words: dict[str, str | None], *, minimum: int, maximum: int
) -> Callable[[str], int | str | None]:
    """An option's type: a whole number, or one of a few words that each stand for a value."""

    def convert(text: str) -> int | str | None:
        if text.lower() in words:
            return words[text.lower()]
        if not text.removeprefix("-").isdecimal() or not minimum <= int(text) <= maximum:
            choices = " or ".join(words)
            raise click.BadParameter(
                f"{text} is not {choices} or a whole number from {minimum} to {maximum}"
            )
        return int(text)

    return convert


def number_from(low: float, high: float) -> Callable[[str], float]:
    """An option's type. Unlike click's own range, it refuses NaN."""

    def convert(text: str) -> float:
        if not low <= float(text) <= high:
            raise click.BadParameter(f"{text} is not a number from {low:g} to {high:g}")
        return float(text)

    return convert


def _number_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _channels(texts: tuple[str, ...]) -> Channels:
    chosen = [_number_or_name(part.strip()) for text in texts for part in text.split(",")]
    return chosen[0] if len(chosen) == 1 else chosen or None


# Whether a file exists is left to the reader, so that one absent file does not stop a batch.
INPUT_PATH = click.Path(path_type=Path, readable=False)
OUTPUT_FILE = click.Path(path_type=Path, readable=False)
# Kept as text, since a Path forgets the final slash that asks for a folder.
FILE_OR_FOLDER = click.Path(readable=False)

images = click.argument("images", nargs=-1, required=True, type=INPUT_PATH)
label_output = click.option(
    "-o",
    "--output",
    type=FILE_OR_FOLDER,
    help="The labels.  [default: NAME_labels beside each image]",
)
label_format = click.option(
    "--format",
    "label_format",
    type=click.Choice(["png", "tif", "nii.gz", "ome.zarr", "nc"]),
    help="Of label files that are named for you.  [default: one that suits the image]",
)
label_table = click.option(
    "--table",
    type=OUTPUT_FILE,
    metavar="FILE",
    help="Also write each label's size and mean, as CSV.",
)
binary = click.option(
    "--binary",
    type=FILE_OR_FOLDER,
    help="Also write the darkest label in black, and the others in white.",
)
overlay = click.option(
    "--overlay", type=FILE_OR_FOLDER, help="Also write the labels drawn over the image."
)
probabilities = click.option(
    "--probabilities",
    type=FILE_OR_FOLDER,
    help="Also write each label's probability, as a channel.",
)
corrected = click.option(
    "--corrected",
    type=FILE_OR_FOLDER,
    help="Also write the image with its uneven light or bias field taken out.",
)
mask = click.option(
    "--mask", type=INPUT_PATH, help="Use only the pixels where this image is not zero."
)
channel_axis = click.option(
    "--channel-axis",
    type=number_or({"auto": "auto", "none": None}, minimum=-4, maximum=3),
    default="auto",
    metavar="AXIS|none",
    help="The axis of a .npy array, or of a stack of pages, that is channels; none for a volume.",
)
axes = click.option(
    "--axes",
    metavar="LETTERS",
    help="A letter from TCZYX for each stored axis, such as TYX.  [default: the file's own]",
)
channel = click.option(
    "--channel",
    multiple=True,
    callback=lambda context, option, texts: _channels(texts),
    metavar="NAME|N[,...]",
    help="Use only these channels, by name or by number from 0.",
)
_scene = click.option(
    "--scene",
    type=_number_or_name,
    metavar="NAME|N",
    help="One of a file's scenes or positions, or of a folder's DICOM series.",
)
_slices = click.option(
    "--slices",
    is_flag=True,
    help="Take a folder's files as the planes of a volume, or with --axes TYX as time points.",
)
stack = click.option(
    "--stack", is_flag=True, help="Take the files as the bands of one image, in the order given."
)
first_label = click.option(
    "--first-label",
    type=click.IntRange(0, 1),
    default=0,
    metavar="0|1",
    help="With 1, number the labels from 1 and write missing pixels as 0.",
)
overwrite = click.option(
    "--overwrite",
    is_flag=True,
    help="Also replace files that markovmesh did not write. Inputs are never replaced.",
)
jobs = click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Threads to use; the result is the same.  [default: all cores]",
)
seed = click.option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Random seed.  [default: 0]"
)
as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object, for scripts."
)
quiet = click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")


def reading(command: Callable[..., Any]) -> Callable[..., Any]:
    """The options on how files are read. The command is given `FileOptions` as `reading`."""

    @_slices
    @_scene
    @axes
    @channel_axis
    @channel
    @functools.wraps(command)
    def run(*context: Any, **arguments: Any) -> None:
        names = "channel_axis", "axes", "channel", "scene", "slices"
        try:
            given = FileOptions(**{name: arguments.pop(name) for name in names})
        except ValueError as error:
            raise click.UsageError(as_options(str(error))) from None
        command(*context, reading=given, **arguments)

    return run


def reporting(command: Callable[..., Any]) -> Callable[..., Any]:
    """`--json` and `--quiet`. The command is given, in their place, a `Report` as `report`."""

    @as_json
    @quiet
    @functools.wraps(command)
    def run(*context: Any, as_json: bool, quiet: bool, **arguments: Any) -> None:
        with run_reported(as_json=as_json, quiet=quiet) as report:
            command(*context, report=report, **arguments)

    return run

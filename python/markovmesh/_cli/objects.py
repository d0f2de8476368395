"""`--objects`: separate objects from labels, their files, and a row of measurements for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import click
import numpy as np

import markovmesh

from .. import _io
from .._base.types import Array
from .._input.image import Image, as_image
from . import options, outputs
from .label_table import Label
from .report import Report
from .segment_outputs import OutputKind
from .tables import Columns

DEFAULT_TABLE = Path("objects.csv")
_ARGUMENTS = ("objects", "object_labels", "min_size", "split")


def object_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option(
            "--no-split",
            "split",
            flag_value=False,
            default=True,
            help="Leave touching objects joined.",
        ),
        click.option(
            "--min-size",
            type=options.number_or({"auto": "auto"}, minimum=0, maximum=2**31),
            default="auto",
            metavar="PIXELS|auto",
            help="Drop smaller objects.  [default: auto]",
        ),
        click.option(
            "--object-label",
            "object_labels",
            multiple=True,
            metavar="LABEL",
            help="A label or class that the objects have.  [default: all but the background]",
        ),
        click.option(
            "--objects",
            type=options.FILE_OR_FOLDER,
            help="Also find separate objects, and write them with a CSV row for each. A PATH that "
            "ends in .csv names the table.",
        ),
    ):
        command = option(command)
    return command


class Found(NamedTuple):
    objects: Array
    columns: Columns


@dataclass(frozen=True)
class ObjectRequest:
    path: str
    labels: tuple[str, ...] = ()
    min_size: int | Literal["auto"] = "auto"
    split: bool = True
    table: Path = DEFAULT_TABLE
    #: The labels that have been taken for objects, as text, for any image so far.
    taken: set[str] = field(default_factory=set)

    @classmethod
    def taken_from(cls, arguments: dict[str, Any]) -> Self | None:
        """Removes its own options from a command's. None if no objects were asked for."""
        path, labels, min_size, split = map(arguments.pop, _ARGUMENTS)
        if path is None:
            if labels or min_size != "auto" or not split:
                raise click.UsageError("--object-label, --min-size and --no-split need --objects")
            return None
        if path.startswith("--"):
            raise click.UsageError("--objects needs a path, such as objects.csv or results/")
        return cls(path, labels, min_size, split)

    def planned(self, asked: dict[OutputKind, str | None], images: int) -> Self:
        """Settles the table's path, and adds the objects' images to what is `asked` for."""
        place: str | None = self.path
        if (table := Path(self.path)).suffix.lower() == ".csv":
            place = asked.get(OutputKind.LABELS)
            if place is not None and not outputs.is_folder(place, "--output", images):
                place = f"{Path(place).parent}/"
        elif outputs.is_folder(self.path, "--objects", images):
            table /= DEFAULT_TABLE
        else:
            table = table.with_name(f"{_io.split_name(table)[0]}.csv")
        asked[OutputKind.OBJECTS] = place
        return replace(self, table=table)

    def chosen(self, known: Sequence[Label]) -> list[int]:
        """The places in `known` of the labels that were asked for."""
        places = {str(label.value): at for at, label in enumerate(known)}
        places |= {label.name: at for at, label in enumerate(known) if label.name}
        for text in self.labels:
            if text not in places:
                choices = ", ".join(str(label.name or label.value) for label in known)
                raise ValueError(f"--object-label is {text}, but the labels are {choices}")
        return sorted({places[text] for text in self.labels})

    def tell_labels(self, report: Report) -> None:
        """Which labels the objects had was a guess, unless the user said."""
        taken = sorted(self.taken)
        if len(taken) > 1:
            report.warning(
                f"the objects have the labels {taken[0]} in some images and {taken[1]} in others, "
                "as the background along their edges differs; give --object-label"
            )
        elif any(taken) and not self.labels:
            report.say(f"the objects are what is labelled {taken[0]}; --object-label changes that")

    def separate(self, mask: Array, grid: Image, image: Image | None) -> Array:
        return markovmesh.find_objects(
            like(grid, mask), image=image, min_size=self.min_size, split=self.split
        )

    def find(self, labels: Array, known: Sequence[Label], image: Image, recorded: Image) -> Found:
        """The objects of `labels`, which are places in `known` or -1, measured in `recorded`."""
        chosen = self.chosen(known) or _all_but_background(labels, len(known))
        self.taken.add(", ".join(str(known[at].name or known[at].value) for at in chosen))

        def objects_of(places: list[int]) -> Array:
            mask = np.where(labels < 0, np.int8(-1), np.isin(labels, places))
            return self.separate(mask, image, image)

        # Dim and bright nuclei may be two states, but two classes are two kinds of object.
        if known[0].name is None:
            objects = objects_of(chosen)
            return Found(objects, measured(like(image, objects), recorded))
        objects, names = np.zeros(labels.shape, np.int32), [""]
        is_free = ~np.isin(labels, chosen)
        for place in chosen:
            found = objects_of([place])
            # A hole that is of another chosen class stays that class's.
            is_own = (found > 0) & ((labels == place) | (is_free & (objects == 0)))
            objects[is_own] = found[is_own] + (len(names) - 1)
            names += [str(known[place].name)] * int(found.max())
        columns = measured(like(image, objects), recorded)
        classes = np.array(names, object)[columns["label"]]
        return Found(objects, {"label": columns["label"], "class": classes} | columns)


def _all_but_background(labels: Array, count: int) -> list[int]:
    """The background is what most of the frame lies in. Label 0 has the benefit of the doubt."""
    frame = np.concatenate([labels.take([0, -1], axis).ravel() for axis in (-2, -1)])
    voters = frame if frame.max() >= 0 else labels.ravel()
    votes = np.bincount(voters + 1, minlength=count + 1)[1:]
    votes[0] *= 2
    return [place for place in range(count) if place != votes.argmax()]


def like(image: Image, labels: Array) -> Image:
    """Labels that have an image's place and pixel size."""
    return as_image(replace(image.grid, values=labels, has_channels=False, calibration=None))


def measured(objects: Image, image: Image | None) -> Columns:
    """`measure`, with the unit of its lengths."""
    columns: Columns = markovmesh.measure(objects, image)
    size = _io.pixel_size([one.grid for one in (image, objects) if one])
    unit = size.unit if size else "pixel"
    return columns | {"unit": np.full(len(columns["label"]), unit, object)}

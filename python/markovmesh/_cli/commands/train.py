"""`markovmesh train`: learn classes from masks or brush strokes."""

import re
from pathlib import Path
from typing import Any

import click

from ... import SemanticSegmenter
from ..._input.files import FileOptions
from .. import annotated, options, outputs
from ..report import Report, counted


def _numbers(text: str) -> int | list[int]:
    """One whole number, or several with commas between."""
    if not re.fullmatch(r"-?\d+(, ?\d+)*", text):
        raise click.BadParameter(f"{text} is not a whole number, or several with commas between")
    numbers = [int(part) for part in text.split(",")]
    return numbers if len(numbers) > 1 else numbers[0]


def _label(text: str) -> int | list[int] | str | None:
    words = {"auto": "auto", "none": None}
    return words[text.lower()] if text.lower() in words else _numbers(text)


@click.command("train")
@options.images
@annotated.masks
@click.option(
    "-o",
    "--output",
    type=options.FILE_OR_FOLDER,
    default="model.npz",
    show_default=True,
    help="The model file.",
)
@click.option(
    "--ignore-label",
    type=_label,
    default="auto",
    metavar="N|R,G,B|none",
    help="The value of unlabelled pixels.  [default: 255, unless the masks hold only 0 and 255]",
)
@click.option("--published", is_flag=True, help="Use the recipe of Jiten and Merialdo.")
@click.option(
    "--states-per-class",
    type=_numbers,
    metavar="N[,N...]",
    help="One number, or one for each class.  [default: 1; 3 with --published]",
)
@click.option(
    "--block-size",
    type=click.IntRange(min=1),
    metavar="N",
    help="The side of a site in pixels.  [default: by the detail in the masks]",
)
@annotated.class_field
@options.stack
@options.reading
@options.overwrite
@options.jobs
@options.seed
@options.reporting
def command(
    images: tuple[Path, ...],
    masks: Path,
    output: str,
    published: bool,
    class_field: str | None,
    stack: bool,
    reading: FileOptions,
    overwrite: bool,
    jobs: int | None,
    seed: int,
    report: Report,
    ignore_label: Any,
    **sizes: Any,
) -> None:
    """Learn classes from masks or brush strokes.

    IMAGES are files or folders, and MASKS is a file or a folder. They pair by name, whatever
    their extensions, their letter case, and a common ending such as _mask. MASKS may also be
    polygons or points, in a shapefile, a GeoPackage or GeoJSON.

    \b
      markovmesh train photos/ masks/ --output model.npz
      markovmesh train cells.tif strokes.png --ignore-label 0
      markovmesh train band*.tif cover.tif --stack
      markovmesh train scene.tif fields.gpkg --class-field crop
    """
    found = annotated.find(images, masks, stack, reading, report)
    path = outputs.model_path(output, "--output")
    if path.suffix.lower() != ".npz":
        raise ValueError(f"--output {output} is not a model's name; end it in .npz")
    outputs.prepare([path], found.files, overwrite=overwrite)
    given = {name: value for name, value in sizes.items() if value is not None}
    make = SemanticSegmenter.published if published else SemanticSegmenter
    model = make(
        ignore_label=ignore_label, channel=reading.channel, n_jobs=jobs, random_state=seed, **given
    )
    model.fit(found.images, found.masks, class_field=class_field)
    model.set_params(n_jobs=None).save(path)

    count, ignored = len(found.masks), model.ignore_label_
    aside = "" if ignored is None else f", {annotated.class_name(ignored)} is unlabelled"
    report.result(
        f"{counted(count, 'image')}, {len(model.classes_)} classes{aside} -> {path}",
        {
            "model": str(path),
            "images": count,
            "classes": model.classes_.tolist(),
            "class_names": annotated.class_names(model, model.classes_.tolist()),
            "ignore_label": ignored,
            "block_size": model.block_size_,
            "emission_weight": model.emission_weight_,
        },
    )

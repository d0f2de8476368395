"""`markovmesh evaluate`: score a trained model against masks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from ..._input.files import FileOptions
from .. import annotated, options, outputs
from ..report import Report
from ..tables import rows_of, write_csv

_TITLES = {
    "producers_accuracy": "producer's accuracy",
    "users_accuracy": "user's accuracy",
    "f1": "F1",
    "iou": "IoU",
}


@click.command("evaluate")
@annotated.model_file
@options.images
@annotated.masks
@click.option(
    "-o",
    "--table",
    "--output",
    type=options.OUTPUT_FILE,
    metavar="FILE",
    help="Also write each class's scores and its row of the confusion matrix, as CSV.",
)
@annotated.no_spatial
@annotated.class_field
@options.stack
@options.reading
@options.overwrite
@options.jobs
@options.reporting
def command(
    model: Path,
    images: tuple[Path, ...],
    masks: Path,
    table: Path | None,
    spatial: bool,
    class_field: str | None,
    stack: bool,
    reading: FileOptions,
    overwrite: bool,
    jobs: int | None,
    report: Report,
) -> None:
    """Report the accuracy of a model that `train` wrote.

    IMAGES and MASKS are given as to `train`. Prints the pixel accuracy, each class's producer's and
    user's accuracy, F1 and intersection over union, and the confusion matrix.

    \b
      markovmesh evaluate model.npz val/photos/ val/masks/ --table accuracy.csv
    """
    segmenter = annotated.load(model, jobs)
    found = annotated.find(
        images, masks, stack, annotated.as_in_training(reading, segmenter), report
    )
    outputs.prepare([table] if table else [], [model, *found.files], overwrite=overwrite)
    scores = segmenter.evaluate(found.images, found.masks, spatial=spatial, class_field=class_field)
    rows = _by_class(scores, annotated.class_names(segmenter, scores.classes.tolist()))
    report.record["results"].append({"images": len(found.masks), **_details(scores, rows)})
    if table:
        columns = [f"predicted_{row['class']}" for row in rows]
        counts = (dict(zip(columns, row, strict=True)) for row in scores.confusion.tolist())
        write_csv(table, [row | more for row, more in zip(rows, counts, strict=True)])
        report.record["table"] = str(table)
    for line in _tables(scores, rows).splitlines():
        report.say(line)


def _by_class(scores: Any, names: list[str]) -> list[dict[str, Any]]:
    columns = {"class": np.array(names, object), "pixels": scores.class_pixels}
    return list(rows_of(columns | {name: getattr(scores, name) for name in _TITLES}))


def _details(scores: Any, rows: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "pixel_accuracy": scores.pixel_accuracy,
        "class_average": scores.class_average,
        "mean_iou": scores.mean_iou,
        "classes": scores.classes.tolist(),
        "class_names": [row["class"] for row in rows],
        "class_accuracy": [row["producers_accuracy"] for row in rows],
        **{name: [row[name] for row in rows] for name in _TITLES},
        "confusion": scores.confusion.tolist(),
    }


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _table(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, map(str, row), widths)) for row in rows)


def _tables(scores: Any, rows: list[dict[str, Any]]) -> str:
    names = [row["class"] for row in rows]
    means = scores.pixel_accuracy, scores.class_average, scores.mean_iou
    by_class = [[row["class"], *(_percent(row[name]) for name in _TITLES)] for row in rows]
    counts = [[name, *row] for name, row in zip(names, scores.confusion.tolist(), strict=True)]
    tables = [
        _table([("pixel accuracy", "class average", "mean IoU"), list(map(_percent, means))]),
        _table([("class", *_TITLES.values()), *by_class]),
        _table([["true \\ predicted", *names], *counts]),
    ]
    return "\n\n".join(tables)

"""`markovmesh evaluate`: score a trained model against masks."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ..._input.image import ChannelAxis
from .. import annotated, options
from ..report import Report


@click.command("evaluate")
@annotated.model_file
@options.images
@annotated.masks
@annotated.no_spatial
@options.stack
@options.channel_axis
@options.jobs
@options.reporting
def command(
    model: Path,
    images: tuple[Path, ...],
    masks: Path,
    spatial: bool,
    stack: bool,
    channel_axis: ChannelAxis,
    jobs: int | None,
    report: Report,
) -> None:
    """Score a model that `train` wrote, on images and masks that are given as to `train`.

    Prints the pixel accuracy, the class average, each class's intersection over union, and the
    confusion matrix.

    \b
      markovmesh evaluate model.npz val/photos/ val/masks/
    """
    segmenter = annotated.load(model, jobs)
    found = annotated.find(images, masks, stack, channel_axis, report)
    scores = segmenter.evaluate(found.images, found.masks, spatial=spatial)
    report.record["results"].append({"images": len(found.masks), **_details(scores)})
    for line in _tables(scores).splitlines():
        report.say(line)


def _details(scores: Any) -> dict[str, Any]:
    """JSON has no NaN, so a class that the masks do not hold scores null."""
    return {
        "pixel_accuracy": scores.pixel_accuracy,
        "class_average": scores.class_average,
        "mean_iou": scores.mean_iou,
        "classes": scores.classes.tolist(),
        "class_accuracy": [None if math.isnan(x) else x for x in scores.class_accuracy.tolist()],
        "iou": [None if math.isnan(x) else x for x in scores.iou.tolist()],
        "confusion": scores.confusion.tolist(),
    }


def _percent(share: float) -> str:
    return "-" if math.isnan(share) else f"{share:.1%}"


def _table(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, map(str, row), widths)) for row in rows)


def _tables(scores: Any) -> str:
    names = [annotated.class_name(value) for value in scores.classes.tolist()]
    means = scores.pixel_accuracy, scores.class_average, scores.mean_iou
    by_class = zip(
        names, map(_percent, scores.class_accuracy), map(_percent, scores.iou), strict=True
    )
    counts = [[name, *row] for name, row in zip(names, scores.confusion.tolist(), strict=True)]
    tables = [
        _table([("pixel accuracy", "class average", "mean IoU"), list(map(_percent, means))]),
        _table([("class", "accuracy", "IoU"), *by_class]),
        _table([["true \\ predicted", *names], *counts]),
    ]
    return "\n\n".join(tables)

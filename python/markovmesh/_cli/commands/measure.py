"""`markovmesh measure`: a row for each object of labels that were made elsewhere."""

from itertools import repeat
from pathlib import Path
from typing import Any

import click
import numpy as np

import markovmesh

from ... import _io
from ..._base import threads
from ..._base.types import Array
from ..._input.files import FileOptions, ImageFiles
from ..._input.image import Image
from ..._input.labels import open_labels, with_named_axes
from ..._input.pairing import pair_files
from ..._input.results import with_time
from ..._input.time_lapse import TimeLapse
from .. import batch, inputs, objects, options, outputs, segment_outputs, time_points
from ..objects import Found, ObjectRequest
from ..report import Report, counted
from ..segment_outputs import Destinations, OutputKind
from ..tables import Columns, ObjectTable


@click.command("measure")
@click.argument("labels", nargs=-1, required=True, type=options.INPUT_PATH)
@click.option(
    "-i",
    "--image",
    "--images",
    "images",
    type=options.INPUT_PATH,
    multiple=True,
    help="The image whose intensities to measure, or a folder of them with the labels' names.",
)
@click.option(
    "-o",
    "--table",
    "--output",
    type=options.OUTPUT_FILE,
    metavar="FILE",
    help="The table.  [default: objects.csv]",
)
@objects.object_options
@click.option(
    "--overlay", type=options.FILE_OR_FOLDER, help="Also write the objects drawn over the image."
)
@options.stack
@options.reading
@options.overwrite
@options.jobs
@options.reporting
def command(
    labels: tuple[Path, ...],
    images: tuple[Path, ...],
    table: Path | None,
    overlay: str | None,
    stack: bool,
    reading: FileOptions,
    overwrite: bool,
    jobs: int | None,
    report: Report,
    **arguments: Any,
) -> None:
    """Measure the objects of label images, into one CSV table.

    LABELS are files or folders, in which each number above 0 is an object. A mask, whose objects
    share one value, is first divided into objects. So is any file with --objects.

    \b
      markovmesh measure cellpose/ --image nuclei/ --table nuclei.csv
      markovmesh measure mask.png --image cells.tif --objects results/ --overlay results/
    """
    request = ObjectRequest.taken_from(arguments)
    files = inputs.find_images(labels, report)
    pairs = _paired(
        files, inputs.find_images(images, report, slices=reading.slices), stack, reading
    )
    asked: dict[OutputKind, str | None] = {OutputKind.OVERLAY: overlay} if overlay else {}
    request = request and request.planned(asked, len(pairs))
    if request and table and request.table == Path(request.path) != table:
        raise click.UsageError("--objects and --table both name the table; leave one out")
    table = table or (request.table if request else objects.DEFAULT_TABLE)
    sources = [LabelFile((path,), None, reading) for path in pairs]
    with threads.limit(jobs):
        items = batch.scan_inputs(sources, report)
        plan = segment_outputs.plan(items, sources, asked, None)
        outputs.prepare(
            [table, *(path for paths in plan.values() for path in paths.values())],
            [*files, *(path for image in pairs.values() if image for path in image.paths)],
            overwrite=overwrite,
        )
        rows = ObjectTable(table)
        for item in report.each(items, "measuring"):
            with report.attempting(name := item.source.name):
                columns = _measure(item, pairs[item.source.paths[0]], plan[item], request)
                source, count = pairs[item.source.paths[0]], len(columns["label"])
                rows.add(name, columns)
                written = {kind.value: str(path) for kind, path in plan[item].items()}
                details = {"input": name, "image": source and source.name, "outputs": written}
                report.result(f"{name}: {counted(count, 'object')}", details | {"objects": count})
        rows.write(report)


class LabelFile(ImageFiles):
    def load(self) -> Image:
        return open_labels(self.paths[0])

    def time_lapse(self) -> TimeLapse | None:
        points = with_named_axes(self.paths[0], self.options.axes)
        return points.groups[0][1] if points else None


def _measure(
    item: batch.ScannedImage,
    source: ImageFiles | None,
    paths: Destinations,
    request: ObjectRequest | None,
) -> Columns:
    """The table of one label file, whose other outputs are written."""
    lapse = source.time_lapse() if source else None
    if source and item.times != len(lapse or ()):
        raise ValueError(f"it and {source.name} have different numbers of time points")
    images = (
        map(lapse.measured, range(len(lapse)))
        if lapse
        else repeat(source.load() if source else None)
    )

    def write(one: batch.ScannedImage, own: Destinations) -> Columns:
        labels, image = one.load(), next(images)
        found = _objects_of(labels, image, request)
        segment_outputs.write_objects(own, found.objects, image or labels)
        return found.columns

    return (
        with_time(time_points.write_each(item, paths, write)) if item.times else write(item, paths)
    )


def _paired(
    labels: list[Path], images: list[Path], stack: bool, reading: FileOptions
) -> dict[Path, ImageFiles | None]:
    """One image and one label file belong together whatever their names; else names pair them."""
    if not images:
        return dict.fromkeys(labels)
    if stack and len(labels) > 1:
        raise ValueError(f"--stack makes one image, but there are {len(labels)} label files")
    if stack or len(labels) == len(images) == 1:
        return {labels[0]: ImageFiles(tuple(images), None, reading, True)}
    images, labels = pair_files(images, labels)
    sources = inputs.sources_of(images, False, None, reading, defer=True)
    return dict(zip(labels, sources, strict=True))


def _objects_of(labels: Image, image: Image | None, request: ObjectRequest | None) -> Found:
    values = np.ma.filled(labels.source.astype(np.promote_types(labels.dtype, np.int8)), -1)
    if image is not None:
        _io.check_aligned(labels.grid, image.grid)
    if request is not None or _is_mask(values):
        request = request or ObjectRequest("")
        if not all(text.isdecimal() for text in request.labels):
            raise ValueError(f"--object-label is {request.labels[0]}; give a value in the file")
        inside = np.isin(values, [*map(int, request.labels)]) if request.labels else values > 0
        values = request.separate(np.where(values < 0, np.int8(-1), inside), labels, image)
    return Found(values, objects.measured(objects.like(labels, values), image))


def _is_mask(values: Array) -> bool:
    """Whether the one value that it holds marks all objects, and does not number a single one."""
    if (most := values.max()) <= 0 or ((values > 0) & (values < most)).any():
        return False
    if most in (255, 65535):
        return True
    return bool(
        markovmesh.find_objects(values, min_size=0, split=False, fill_holes=False).max() > 1
    )

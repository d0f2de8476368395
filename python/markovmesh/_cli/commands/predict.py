"""`markovmesh predict`: label images with a saved model."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

import markovmesh

from ... import _io
from ..._base import threads
from ..._base.types import Array
from ..._input.image import ChannelAxis
from ..._io import pictures
from .. import annotated, batch, inputs, options, outputs, segment_outputs
from ..labelling import LabellingResult, StateWriter, announce, work_through
from ..report import Report
from ..segment_outputs import Destinations, OutputKind


@click.command("predict")
@annotated.model_file
@options.images
@options.label_output
@options.label_format
@click.option(
    "--overlay", type=options.FILE_OR_FOLDER, help="Also write the labels drawn over the image."
)
@click.option(
    "--probabilities", type=options.FILE_OR_FOLDER, help="Also write a channel for each label."
)
@options.label_table
@options.first_label
@annotated.no_spatial
@options.stack
@options.mask
@options.channel_axis
@options.overwrite
@options.jobs
@options.reporting
def command(
    model: Path,
    images: tuple[Path, ...],
    output: str | None,
    label_format: str | None,
    table: Path | None,
    first_label: int,
    spatial: bool,
    stack: bool,
    mask: Path | None,
    channel_axis: ChannelAxis,
    overwrite: bool,
    jobs: int | None,
    report: Report,
    **extras: str | None,
) -> None:
    """Label images with a model that `train` or `segment --save-model` wrote.

    After `train`, the labels have the values or the colours of the training masks. IMAGES are
    files or folders. Each PATH is a file for one image, or a folder for any number.

    --no-spatial is for a model from `train`; --table and --first-label are for one from `segment`.
    A mesh has no --probabilities.

    \b
      markovmesh predict model.npz photos/ --output results/
    """
    loaded = markovmesh.load(model)
    asked = {OutputKind(name): given for name, given in extras.items() if given is not None}
    given = {"--table": table, "--first-label": first_label, "--no-spatial": not spatial}
    _check_options(loaded, model, given | {"--probabilities": OutputKind.PROBABILITIES in asked})
    loaded.set_params(n_jobs=None)
    has_classes = hasattr(loaded, "classes_")
    fits_png = not has_classes or 0 <= loaded.classes_.min() <= loaded.classes_.max() < 65535
    with threads.limit(jobs):
        files = inputs.find_images(images, report, mask=mask)
        sources = inputs.sources_of(files, stack, mask, channel_axis, defer=not has_classes)
        items = batch.scan_inputs(sources, report)
        plan = segment_outputs.plan(
            items, sources, {OutputKind.LABELS: output, **asked}, label_format, fits_png
        )
        written = [path for destinations in plan.values() for path in destinations.values()]
        outputs.prepare(
            [*written, *filter(None, [table])],
            filter(None, [model, mask, *files]),
            overwrite=overwrite,
        )
        if has_classes:
            for done in work_through(items, partial(_write_classes, loaded, plan, spatial), report):
                announce(done, plan[done.item], report)
        else:
            if loaded.n_channels_ == 3:
                plan = {item.in_colour(): paths for item, paths in plan.items()}
            writer = StateWriter(plan, first_label, table, report)
            writer.run(list(plan), partial(writer.write_all, loaded))


def _check_options(model: Any, path: Path, given: Mapping[str, object]) -> None:
    kind = type(model).__name__
    unsuited = {
        "SemanticSegmenter": ("--table", "--first-label"),
        "TreeHMM": ("--no-spatial",),
        "MeshHMM": ("--no-spatial", "--probabilities"),
    }
    if kind not in unsuited:
        raise ValueError(f"{path} holds an {kind}; give a model that `train` or `segment` wrote")
    for option in filter(given.get, unsuited[kind]):
        raise ValueError(f"{path} holds a {kind}, which has no {option}; leave that out")


def _write_classes(
    model: Any,
    plan: Mapping[batch.ScannedImage, Destinations],
    spatial: bool,
    items: Sequence[batch.ScannedImage],
) -> list[LabellingResult]:
    images = [item.load() for item in items]
    predicted = model.predict(images, spatial=spatial)
    for item, image, labels in zip(items, images, predicted, strict=True):
        raster = image.grid
        _write_values(plan[item][OutputKind.LABELS], labels, model.classes_, raster)
        if path := plan[item].get(OutputKind.OVERLAY):
            classes = np.append(model.state_classes_, -1).astype(np.int16)
            places = classes[model.predict_states(image, spatial=spatial)]
            segment_outputs.write_picture(path, pictures.overlay(raster.planes, places), raster)
        if path := plan[item].get(OutputKind.PROBABILITIES):
            _io.write_image(path, model.predict_proba(image, spatial=spatial), like=raster)
    return [LabellingResult(item, {}) for item in items]


def _write_values(path: Path, labels: Array, classes: Array, like: _io.Raster) -> None:
    if classes.ndim == 2:
        _io.write_image(path, labels, like=like)
    elif classes.min() < 0:
        largest = int(np.abs(classes).max())
        _io.write_checked_labels(path, labels, largest, True, like, 0, is_signed=True)
    else:
        _io.write_labels(path, labels, like=like)

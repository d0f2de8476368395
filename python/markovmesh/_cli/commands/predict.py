"""`markovmesh predict`: label images with a saved model."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from ..._base import threads
from ..._input.files import FileOptions
from .. import annotated, batch, inputs, options, outputs, segment_outputs
from ..classes import ClassWriter
from ..labelling import StateWriter
from ..objects import ObjectRequest, object_options
from ..report import Report
from ..segment_outputs import OutputKind

#: The options that each kind of model lacks.
_UNSUITED = {
    "SemanticSegmenter": ("--first-label", "--binary", "--corrected"),
    "TreeHMM": ("--no-spatial",),
    "MeshHMM": ("--no-spatial", "--probabilities", "--corrected"),
}


@click.command("predict")
@annotated.model_file
@options.images
@options.label_output
@options.label_format
@options.binary
@options.overlay
@options.probabilities
@options.corrected
@options.label_table
@object_options
@options.first_label
@annotated.no_spatial
@options.stack
@options.mask
@options.reading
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
    reading: FileOptions,
    overwrite: bool,
    jobs: int | None,
    report: Report,
    **extras: Any,
) -> None:
    """Label images with a saved model.

    MODEL is from `train` or `segment --save-model`. After `train`, the labels have the values or
    the colours of the training masks. IMAGES are files or folders. Each PATH is a file for one
    image, or a folder for any number.

    --no-spatial is for a model from `train`, and --first-label, --binary and --corrected for one
    from `segment`. A mesh has neither --probabilities nor --corrected.

    \b
      markovmesh predict model.npz photos/ --output results/
    """
    objects = ObjectRequest.taken_from(extras)
    loaded = inputs.load_model(model, [*_UNSUITED], "a model that `train` or `segment` wrote")
    asked = {OutputKind(name): given for name, given in extras.items() if given is not None}
    given = {"--first-label": first_label, "--no-spatial": not spatial}
    _check_options(loaded, model, given | {kind.option: True for kind in asked})
    loaded.set_params(n_jobs=None)
    has_classes = hasattr(loaded, "classes_")
    fits_png = not has_classes or 0 <= loaded.classes_.min() <= loaded.classes_.max() < 65535
    with threads.limit(jobs):
        files = inputs.find_images(images, report, mask=mask, slices=reading.slices)
        reading = annotated.as_in_training(reading, loaded)
        sources = inputs.sources_of(files, stack, mask, reading, defer=not has_classes)
        items = batch.scan_inputs(sources, report)
        asked = {OutputKind.LABELS: output, **asked}
        objects = objects and objects.planned(asked, len(sources))
        plan = segment_outputs.plan(items, sources, asked, label_format, fits_png)
        written = [path for destinations in plan.values() for path in destinations.values()]
        outputs.prepare(
            [*written, *filter(None, [table, objects.table if objects else None])],
            filter(None, [model, mask, *files]),
            overwrite=overwrite,
        )
        if has_classes:
            classes = ClassWriter(plan, table, objects, report, loaded, spatial)
            if objects:
                objects.chosen(classes.known)
            classes.run(items, classes.write_all)
        else:
            if loaded.n_channels_ == 3:
                plan = {item.in_colour(): paths for item, paths in plan.items()}
            writer = StateWriter(plan, table, objects, report, first_label)
            if objects:
                objects.chosen(writer.labels_of(loaded.n_states_))
            writer.run(list(plan), partial(writer.write_all, loaded))


def _check_options(model: Any, path: Path, given: Mapping[str, object]) -> None:
    kind = type(model).__name__
    for option in filter(given.get, _UNSUITED[kind]):
        raise ValueError(f"{path} holds a {kind}, which has no {option}; leave that out")

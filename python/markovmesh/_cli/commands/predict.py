"""`markovmesh predict`: label images with a trained model."""

from pathlib import Path

import click
import numpy as np

from markovmesh import SemanticSegmenter

from ... import _files, _pictures
from .. import batch, inputs, labelled, options, outputs, segment_outputs
from ..report import run_reported
from ..segment_outputs import Destinations, Product

# Kept as text, since a Path forgets the final slash that asks for a folder.
_PATH = click.Path(readable=False)


@click.command("predict")
@labelled.model_file
@options.images
@click.option(
    "-o", "--output", type=_PATH, help="The labels.  [default: NAME_labels beside each image]"
)
@click.option(
    "--format",
    "label_format",
    type=click.Choice(["png", "tif", "nii.gz"]),
    help="Of label files that are named for you.  [default: one that suits the image]",
)
@click.option("--overlay", type=_PATH, help="Also write the classes drawn over the image.")
@click.option("--probabilities", type=_PATH, help="Also write a channel for each class.")
@labelled.no_spatial
@options.stack
@options.mask
@options.channel_axis
@options.overwrite
@options.jobs
@options.as_json
@options.quiet
def command(
    model: Path,
    images: tuple[Path, ...],
    output: str | None,
    label_format: str | None,
    spatial: bool,
    stack: bool,
    mask: Path | None,
    channel_axis: int | str | None,
    overwrite: bool,
    jobs: int | None,
    as_json: bool,
    quiet: bool,
    **extras: str | None,
) -> None:
    """Label images with a model that `train` wrote.

    The labels have the values or the colours of the training masks. IMAGES are files or folders.
    Each PATH is a file for one image, or a folder for any number.

    \b
      markovmesh predict model.npz photos/ --output results/
    """
    with run_reported(as_json=as_json, quiet=quiet) as report:
        segmenter = labelled.load(model, jobs)
        files = inputs.find_images(images, report, mask=mask)
        groups = [tuple(files)] if stack and files else [(file,) for file in files]
        sources = [inputs.Source(paths, channel_axis) for paths in groups]
        items = batch.survey(sources, mask, report)
        asked = {Product(name): given for name, given in extras.items() if given is not None}
        plan = segment_outputs.plan(items, sources, {Product.LABELS: output, **asked}, label_format)
        written = [path for destinations in plan.values() for path in destinations.values()]
        outputs.prepare(written, filter(None, [model, mask, *files]), overwrite=overwrite)
        for item in report.each(items, "labelling"):
            name, paths = item.source.name, {k.value: str(v) for k, v in plan[item].items()}
            with report.attempting(name):
                _label(item, segmenter, plan[item], spatial)
                details = {"input": name, "outputs": paths, "shape": item.shape}
                report.result(f"{name} -> {', '.join(paths.values())}", details)


def _label(item: batch.Item, model: SemanticSegmenter, paths: Destinations, spatial: bool) -> None:
    image = item.read()
    masked = item.masked(image)
    write = _files.write_image if model.classes_.ndim == 2 else _files.write_labels
    write(paths[Product.LABELS], model.predict(masked, spatial=spatial), like=image)
    if path := paths.get(Product.OVERLAY):
        classes = np.append(model.state_classes_, -1).astype(np.int16)
        labels = classes[model.predict_states(masked, spatial=spatial)]
        segment_outputs.write_picture(path, _pictures.overlay(image.planes, labels), image)
    if path := paths.get(Product.PROBABILITIES):
        _files.write_image(path, model.predict_proba(masked, spatial=spatial), like=image)

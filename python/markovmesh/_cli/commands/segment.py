"""`markovmesh segment`: label images without training data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import markovmesh

from ..._base import threads
from ..._base.limits import MAX_STATES, MAX_TEXTURE_SCALE
from ..._input.files import FileOptions
from .. import batch, inputs, options, outputs, segment_outputs
from ..labelling import LabellingResult, StateWriter
from ..objects import ObjectRequest, object_options
from ..report import Report
from ..segment_outputs import OutputKind

_FEATURES = ("pixels", "yuv", "lab", "luv", "dct", "texture")
_TREE_ONLY = ("smoothness", "shading", "probabilities", "corrected")


@dataclass(frozen=True)
class _Request:
    """The command's arguments."""

    images: tuple[Path, ...]
    states: int | str | None
    output: str | None
    label_format: str | None
    model: str
    features: str
    texture_scale: int | str
    smoothness: float
    shading: bool
    region_sizes: bool
    each: bool
    stack: bool
    mask: Path | None
    reading: FileOptions
    first_label: int
    binary: str | None
    mean_colour: str | None
    overlay: str | None
    ambiguity: str | None
    probabilities: str | None
    corrected: str | None
    table: Path | None
    objects: ObjectRequest | None
    save_model: str | None
    overwrite: bool
    jobs: int | None
    seed: int

    def new_model(self) -> Any:
        settings: dict[str, Any] = {
            "features": self.features,
            "texture_scale": self.texture_scale,
            "channel": self.reading.channel,
            "n_jobs": self.jobs,
            "random_state": self.seed,
        }
        if self.states is not None:
            settings["n_states"] = self.states
        if self.model == "mesh":
            return markovmesh.MeshHMM(region_sizes=self.region_sizes, **settings)
        shading = {} if self.shading else {"shading": False}
        return markovmesh.TreeHMM(
            **{"n_states": "auto", "smoothness": self.smoothness, **shading, **settings}
        )

    def output_kinds(self) -> dict[OutputKind, str | None]:
        """What to write for each image, and where."""
        optional = {
            OutputKind.BINARY: self.binary,
            OutputKind.MEAN_COLOUR: self.mean_colour,
            OutputKind.OVERLAY: self.overlay,
            OutputKind.AMBIGUITY: self.ambiguity,
            OutputKind.PROBABILITIES: self.probabilities,
            OutputKind.CORRECTED: self.corrected,
            OutputKind.MODEL: self.save_model if self.each else None,
        }
        asked = {kind: given for kind, given in optional.items() if given is not None}
        return {OutputKind.LABELS: self.output, **asked}

    def shared_model_path(self) -> Path | None:
        is_shared = self.save_model is not None and not self.each
        return outputs.model_path(str(self.save_model), "--save-model") if is_shared else None


@click.command("segment")
@options.images
@click.option(
    "-n",
    "--states",
    type=options.number_or({"auto": "auto"}, minimum=1, maximum=MAX_STATES),
    metavar="N|auto",
    help="How many labels.  [default: auto; 10 for the mesh]",
)
@options.label_output
@options.label_format
@click.option(
    "--model",
    type=click.Choice(["tree", "mesh"]),
    default="tree",
    show_default=True,
    help="Averaged dependency trees, or the Markov mesh.",
)
@click.option(
    "--features",
    type=click.Choice(_FEATURES),
    default="pixels",
    show_default=True,
    help="What tells regions apart; texture suits photographs and materials.",
)
@click.option(
    "--texture-scale",
    type=options.number_or({"auto": "auto"}, minimum=1, maximum=MAX_TEXTURE_SCALE),
    default="auto",
    metavar="PIXELS|auto",
    help="The size of the texture's grain.  [default: auto]",
)
@click.option(
    "--smoothness",
    type=options.number_from(0.01, 100),
    default=1.0,
    metavar="X",
    help="Up to 100 for larger regions, down to 0.01 for finer ones.  [default: 1]",
)
@click.option(
    "--no-shading", "shading", flag_value=False, default=True, help="Never correct uneven light."
)
@click.option(
    "--region-sizes", is_flag=True, help="Also learn the sizes of regions. Implies --model mesh."
)
@click.option("--each", is_flag=True, help="Fit a model to each image, not one to them all.")
@options.stack
@options.mask
@options.reading
@options.first_label
@options.binary
@click.option(
    "--mean-colour",
    "--mean-color",
    type=options.FILE_OR_FOLDER,
    help="Also write each label in its mean colour.",
)
@options.overlay
@click.option(
    "--ambiguity",
    type=options.FILE_OR_FOLDER,
    help="Also write a picture with the doubtful pixels in grey.",
)
@options.probabilities
@options.corrected
@options.label_table
@object_options
@click.option("--save-model", type=options.FILE_OR_FOLDER, help="Also write the fitted model.")
@options.overwrite
@options.jobs
@options.seed
@options.reporting
@click.pass_context
def command(context: click.Context, /, report: Report, **arguments: Any) -> None:
    """Divide images into regions, without training data.

    IMAGES are files or folders. They share one model, so that a label means the same in all of
    them. Each PATH is a file for one image, or a folder for any number.

    \b
      markovmesh segment peppers.png --states 10 --output labels.png
      markovmesh segment scans/ --output results/ --table sizes.csv
      markovmesh segment nuclei/ -n 2 -o results/ --objects nuclei.csv --overlay results/
      markovmesh segment pages/ -n 2 --each -o results/ --binary results/
      markovmesh segment band*.tif --stack --output cover.tif
    """
    if arguments["region_sizes"]:
        is_chosen = context.get_parameter_source("model") != ParameterSource.DEFAULT
        if is_chosen and arguments["model"] != "mesh":
            raise click.UsageError("--region-sizes needs --model mesh")
        arguments["model"] = "mesh"
    objects = ObjectRequest.taken_from(arguments)
    request = _Request(objects=objects, **arguments)
    if request.texture_scale != "auto" and request.features != "texture":
        raise click.UsageError("--texture-scale needs --features texture")
    if request.corrected and (request.features != "pixels" or not request.shading):
        raise click.UsageError("--corrected needs --features pixels, and no --no-shading")
    if request.model == "mesh":
        _refuse_tree_options(context, request)
    with threads.limit(request.jobs):
        _segment(request, report)


def _refuse_tree_options(context: click.Context, request: _Request) -> None:
    if request.states == "auto":
        raise click.UsageError("--model mesh cannot choose --states itself; give a number")
    for option in context.command.params:
        name = str(option.name)
        if name in _TREE_ONLY and context.get_parameter_source(name) != ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} needs --model tree")


def _segment(request: _Request, report: Report) -> None:
    files = inputs.find_images(
        request.images, report, mask=request.mask, slices=request.reading.slices
    )
    reading = replace(request.reading, undoes_bleaching=request.shading)
    sources = inputs.sources_of(files, request.stack, request.mask, reading, defer=True)
    items = batch.scan_inputs(sources, report)
    items = (batch.without_empty if request.each else batch.sharing_a_model)(items, report)
    if not items:
        return None

    asked = request.output_kinds()
    objects = request.objects and request.objects.planned(asked, len(sources))
    plan = segment_outputs.plan(items, sources, asked, request.label_format)
    model_path = request.shared_model_path()
    paths = [path for destinations in plan.values() for path in destinations.values()]
    outputs.prepare(
        [path for path in (*paths, request.table, objects and objects.table, model_path) if path],
        [path for path in (*files, request.mask) if path is not None],
        overwrite=request.overwrite,
    )

    writer = StateWriter(plan, request.table, objects, report, request.first_label)
    if objects and isinstance(request.states, int):
        objects.chosen(writer.labels_of(request.states))
    if request.each:

        def fit_one(some: Sequence[batch.ScannedImage]) -> list[LabellingResult]:
            if some[0].times:
                return writer.write_all(request.new_model().fit(some[0]), some)
            image = some[0].load()
            return [writer.write(request.new_model().fit(image), some[0], image)]

        return writer.run(items, fit_one, together=1)

    model = request.new_model().fit([item for item in items if not item.is_empty])
    if model_path is not None:
        model.save(model_path)
        report.record["model"] = str(model_path)
    return writer.run(items, partial(writer.write_all, model))

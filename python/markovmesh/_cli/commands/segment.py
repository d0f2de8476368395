"""`markovmesh segment`: label images without training data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import click
import numpy as np
from click.core import ParameterSource

import markovmesh

from ... import _files, _progress, _threads
from ..._files import Raster, Windowed
from ..._image import Image, as_image
from ..._types import Array, Box
from .. import batch, inputs, label_table, options, outputs, segment_outputs
from ..report import Report, run_reported
from ..safe_csv import write_csv
from ..segment_outputs import Destinations, Product

_FEATURES = ("pixels", "yuv", "lab", "luv", "dct", "texture")
_TREE_ONLY = ("smoothness", "shading", "probabilities")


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
    channel_axis: int | str | None
    first_label: int
    mean_colour: str | None
    overlay: str | None
    ambiguity: str | None
    probabilities: str | None
    table: Path | None
    save_model: str | None
    overwrite: bool
    jobs: int | None
    seed: int
    as_json: bool

    def new_model(self) -> Any:
        settings: dict[str, Any] = {
            "features": self.features,
            "texture_scale": self.texture_scale,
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

    def products(self) -> dict[Product, str | None]:
        """What to write for each image, and where."""
        optional = {
            Product.MEAN_COLOUR: self.mean_colour,
            Product.OVERLAY: self.overlay,
            Product.AMBIGUITY: self.ambiguity,
            Product.PROBABILITIES: self.probabilities,
            Product.MODEL: self.save_model if self.each else None,
        }
        asked = {product: given for product, given in optional.items() if given is not None}
        return {Product.LABELS: self.output, **asked}

    def shared_model_path(self) -> Path | None:
        if self.save_model is None or self.each:
            return None
        is_folder = outputs.is_folder(self.save_model, "--save-model", images=1)
        return Path(self.save_model, "model.npz") if is_folder else Path(self.save_model)


def _path_option(*names: str, help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    # Kept as text, since a Path forgets the final slash that asks for a folder.
    return click.option(*names, type=click.Path(readable=False), help=help)


@click.command("segment")
@options.images
@click.option(
    "-n",
    "--states",
    type=options.number_or({"auto": "auto"}, minimum=1),
    metavar="N|auto",
    help="How many labels.  [default: auto; 10 for the mesh]",
)
@_path_option("-o", "--output", help="The labels.  [default: NAME_labels beside each image]")
@click.option(
    "--format",
    "label_format",
    type=click.Choice(["png", "tif", "nii.gz"]),
    help="Of label files that are named for you.  [default: one that suits the image]",
)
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
    type=options.number_or({"auto": "auto"}, minimum=1),
    default="auto",
    metavar="PIXELS|auto",
    help="The size of the texture's grain.  [default: auto]",
)
@click.option(
    "--smoothness",
    type=click.FloatRange(min=0),
    default=1.0,
    metavar="X",
    help="Above 1 for larger regions, below 1 for finer ones.  [default: 1]",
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
@options.channel_axis
@options.first_label
@_path_option("--mean-colour", "--mean-color", help="Also write each label in its mean colour.")
@_path_option("--overlay", help="Also write the labels drawn over the image.")
@_path_option("--ambiguity", help="Also write a picture with the doubtful pixels in grey.")
@_path_option("--probabilities", help="Also write each label's probability, as a channel.")
@click.option(
    "--table",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Also write each label's size and mean, as CSV.",
)
@_path_option("--save-model", help="Also write the fitted model.")
@options.overwrite
@options.jobs
@options.seed
@options.as_json
@options.quiet
@click.pass_context
def command(context: click.Context, /, quiet: bool, **arguments: Any) -> None:
    """Divide images into regions, without training data.

    IMAGES are files or folders. They share one model, so that a label means the same in all of
    them. Each PATH is a file for one image, or a folder for any number.

    \b
      markovmesh segment peppers.png --states 10 --output labels.png
      markovmesh segment scans/ --output results/ --table sizes.csv
      markovmesh segment band*.tif --stack --output cover.tif
    """
    if arguments["region_sizes"]:
        is_chosen = context.get_parameter_source("model") != ParameterSource.DEFAULT
        if is_chosen and arguments["model"] != "mesh":
            raise click.UsageError("--region-sizes needs --model mesh")
        arguments["model"] = "mesh"
    request = _Request(**arguments)
    if request.texture_scale != "auto" and request.features != "texture":
        raise click.UsageError("--texture-scale needs --features texture")
    if request.model == "mesh":
        _refuse_tree_options(context, request)
    with run_reported(as_json=request.as_json, quiet=quiet) as report, _threads.limit(request.jobs):
        _segment(request, report)


def _refuse_tree_options(context: click.Context, request: _Request) -> None:
    if request.states == "auto":
        raise click.UsageError("--model mesh cannot choose --states itself; give a number")
    for option in context.command.params:
        name = str(option.name)
        if name in _TREE_ONLY and context.get_parameter_source(name) != ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} needs --model tree")


def _segment(request: _Request, report: Report) -> None:
    files = inputs.find_images(request.images, report, mask=request.mask)
    groups = [tuple(files)] if request.stack and files else [(file,) for file in files]
    sources = [inputs.Source(paths, request.channel_axis, defer=True) for paths in groups]
    items = batch.survey(sources, request.mask, report)
    items = (batch.without_empty if request.each else batch.sharing_a_model)(items, report)
    if not items:
        return

    plan = segment_outputs.plan(items, sources, request.products(), request.label_format)
    model_path = request.shared_model_path()
    paths = [path for destinations in plan.values() for path in destinations.values()]
    outputs.prepare(
        [path for path in (*paths, request.table, model_path) if path is not None],
        [path for path in (*files, request.mask) if path is not None],
        overwrite=request.overwrite,
    )

    # An open image remembers the passes made over it, which labelling would otherwise repeat.
    lone = _Opened.of(items[0]) if len(items) == 1 else None
    to_fit = [batch.OnDemand(item) for item in items if item.peak is not None]
    shared = None if request.each else request.new_model().fit(lone.image if lone else to_fit)
    if shared is not None and model_path is not None:
        shared.save(model_path)
        report.record["model"] = str(model_path)
    rows = []
    for item in report.each(items, "segmenting"):
        with report.attempting(item.source.name):
            opened = lone or _Opened.of(item)
            model = request.new_model().fit(opened.image) if shared is None else shared
            sizes = _label(item, opened, model, plan[item], request, report)
            rows += [label_table.as_csv_row(item.source.name, row) for row in sizes]
    if request.table is not None and rows:
        write_csv(request.table, rows)
        report.record["table"] = str(request.table)


class _Opened(NamedTuple):
    raster: Raster
    image: Image  #: the same, with the mask

    @classmethod
    def of(cls, item: batch.Item) -> Self:
        raster = item.read()
        return cls(raster, as_image(item.masked(raster)))


def _labels_on_demand(model: Any, image: Image, tally: label_table.Tally | None) -> Windowed:
    """Labels that are computed, and counted, as the writer asks for each window."""

    def label(window: Box) -> Array:
        with _progress.reporting(None):
            labels: Array = model.predict(image.limited_to(window))
        if tally:
            tally.add(window, labels)
        return labels

    shape = image.user_shape
    return Windowed(shape, np.dtype(np.int16), label, shape, len(shape), "labelling")


def _label(
    item: batch.Item,
    opened: _Opened,
    model: Any,
    destinations: Destinations,
    request: _Request,
    report: Report,
) -> list[dict[str, Any]]:
    """Write everything for one image, and return the sizes of its labels if they are wanted."""
    states = int(model.n_states_)
    tally = label_table.Tally(opened.raster, states) if request.table or request.as_json else None
    labels: Any = _labels_on_demand(model, opened.image, tally)
    has_pictures = not segment_outputs.PICTURES.isdisjoint(destinations)
    if has_pictures:
        labels = _files.in_memory(labels)
    path = destinations[Product.LABELS]
    _files.write_checked_labels(path, labels, states - 1, True, opened.raster, request.first_label)
    if has_pictures:
        raster = replace(opened.raster, values=_files.in_memory(opened.raster.values))
        masked = item.masked(raster, defer=False)
        segment_outputs.write_pictures(destinations, model, raster, masked, labels)
    if Product.MODEL in destinations:
        model.save(destinations[Product.MODEL])

    name = item.source.name
    if item.peak is None:
        report.warning(f"{name} has no valid pixels, so all its labels are missing")
    sizes = tally.rows(request.first_label) if tally else []
    written = ", ".join(map(str, destinations.values()))
    report.result(
        f"{name}: {states} state{'s' * (states != 1)} -> {written}",
        {
            "input": name,
            "outputs": {product.value: str(path) for product, path in destinations.items()},
            "shape": item.shape,
            "states": states,
            "converged": bool(model.converged_),
            "labels": sizes,
        },
    )
    return sizes

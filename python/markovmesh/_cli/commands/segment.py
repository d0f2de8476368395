"""`markovmesh segment`: label images without training data."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import markovmesh

from ... import _files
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
            return markovmesh.MeshHMM(**settings)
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
def command(context: click.Context, /, as_json: bool, quiet: bool, **arguments: Any) -> None:
    """Divide images into regions, without training data.

    IMAGES are files or folders. They share one model, so that a label means the same in all of
    them. Each PATH is a file for one image, or a folder for any number.

    \b
      markovmesh segment peppers.png --states 10 --output labels.png
      markovmesh segment scans/ --output results/ --table sizes.csv
      markovmesh segment band*.tif --stack --output cover.tif
    """
    request = _Request(**arguments)
    if request.texture_scale != "auto" and request.features != "texture":
        raise click.UsageError("--texture-scale needs --features texture")
    if request.model == "mesh":
        _refuse_tree_options(context, request)
    with run_reported(as_json=as_json, quiet=quiet) as report:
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
    sources = [inputs.Source(paths, request.channel_axis) for paths in groups]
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

    shared = None if request.each else _fitted(request, items)
    if shared is not None and model_path is not None:
        shared.save(model_path)
        report.record["model"] = str(model_path)
    rows = []
    for item in report.each(items, "segmenting"):
        with report.attempting(item.source.name):
            model = _fitted(request, [item]) if shared is None else shared
            sizes = _label(item, model, plan[item], request.first_label, report)
            rows += [label_table.as_csv_row(item.source.name, row) for row in sizes]
    if request.table is not None and rows:
        write_csv(request.table, rows)
        report.record["table"] = str(request.table)


def _fitted(request: _Request, items: list[batch.Item]) -> Any:
    return request.new_model().fit(
        [batch.OnDemand(item) for item in items if item.peak is not None]
    )


def _label(
    item: batch.Item, model: Any, destinations: Destinations, first_label: int, report: Report
) -> list[dict[str, Any]]:
    """Write everything for one image, and return the sizes of its labels."""
    image = item.read()
    masked = item.masked(image)
    labels = model.predict(masked)
    _files.write_labels(destinations[Product.LABELS], labels, like=image, first_label=first_label)
    segment_outputs.write_pictures(destinations, model, image, masked, labels)
    if Product.MODEL in destinations:
        model.save(destinations[Product.MODEL])

    name, states = item.source.name, int(model.n_states_)
    if item.peak is None:
        report.warning(f"{name} has no valid pixels, so all its labels are missing")
    sizes = label_table.measure(image, labels, states, first_label)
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

"""`markovmesh sample`: draw a new image from a saved model."""

from pathlib import Path
from typing import Any

import click
from numpy.typing import NDArray

import markovmesh

from ... import _io
from ..._io import pictures
from .. import inputs, options, outputs
from ..report import Report


def _shape(text: str) -> tuple[int, ...]:
    sides = text.lower().split("x")
    if len(sides) not in (2, 3) or not all(side.isdecimal() and int(side) for side in sides):
        raise click.BadParameter(f"{text} is not a size like 256x384")
    return tuple(map(int, sides))


@click.command("sample")
@click.argument("model_path", metavar="MODEL", type=options.INPUT_PATH)
@click.option(
    "-o", "--output", type=options.OUTPUT_FILE, required=True, metavar="FILE", help="The image."
)
@click.option(
    "--size",
    "shape",
    type=_shape,
    default="256x256",
    metavar="ROWSxCOLS",
    help="With the depth first for a volume.  [default: 256x256]",
)
@click.option("--labels", type=options.OUTPUT_FILE, metavar="FILE", help="Also write the states.")
@click.option("--mean-colour", "--mean-color", is_flag=True, help="One colour for each state.")
@click.option("--published", is_flag=True, help="Draw a mesh's regions as the paper does.")
@options.overwrite
@options.seed
@options.reporting
def command(
    *,
    model_path: Path,
    output: Path,
    shape: tuple[int, ...],
    labels: Path | None,
    mean_colour: bool,
    published: bool,
    overwrite: bool,
    seed: int,
    report: Report,
) -> None:
    """Draw a new image from a model that `segment --save-model` wrote.

    \b
      markovmesh segment rock.png --region-sizes --states 4 --save-model rock.npz
      markovmesh sample rock.npz --size 512x768 --output new_rock.png
    """
    model = inputs.load_hmm(model_path)
    if published and not isinstance(model, markovmesh.MeshHMM):
        raise ValueError(f"--published needs a MeshHMM, but {model_path} holds a TreeHMM")
    written = {"image": output}
    _io.checked_format(output, _io.IMAGE_FORMATS, "--output")
    if labels is not None:
        _io.checked_format(labels, _io.LABEL_FORMATS, "--labels")
        written["labels"] = labels
    for path in written.values():
        _io.check_holds_shape(path, shape)
    outputs.prepare(list(written.values()), [model_path], overwrite=overwrite)

    settings: dict[str, Any] = {"published": True} if published else {}
    # Files have their channels last, whatever the arrays that the model was fitted to had.
    model.set_params(channel_axis="auto", axes=None)
    drawn = model.sample(shape, random_state=seed, mean_colours=mean_colour, **settings)
    _write_image(output, drawn.image.reshape(*shape, -1))
    if labels is not None:
        _io.write_labels(labels, drawn.labels)
    paths = {name: str(path) for name, path in written.items()}
    report.result(
        f"{model_path} -> {', '.join(paths.values())}",
        {"input": str(model_path), "outputs": paths, "shape": shape},
    )


def _write_image(path: Path, planes: NDArray[Any]) -> None:
    if not _io.can_hold(_io.format_of(path), planes.shape[-1], planes.dtype):
        planes = pictures.for_display(planes)
    values = planes[..., 0] if planes.shape[-1] == 1 else planes
    _io.write_image(path, values, like=_io.Raster(planes, True))

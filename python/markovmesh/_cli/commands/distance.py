"""`markovmesh distance`: how unlike images are."""

from itertools import combinations
from pathlib import Path
from typing import Any

import click

import markovmesh

from ..._base.limits import MAX_STATES
from .. import inputs, options, outputs
from ..report import Report
from ..tables import write_csv


@click.command("distance")
@options.images
@click.option(
    "--features",
    type=click.Choice(["appearance", "pixels", "jpeg"]),
    default="appearance",
    show_default=True,
    help="Colour and texture, the pixels as in the paper, or JPEG files' own coefficients.",
)
@click.option(
    "-n",
    "--states",
    "n_states",
    type=click.IntRange(1, MAX_STATES),
    default=10,
    metavar="N",
    help="States of each image's model.  [default: 10]",
)
@click.option("--region-sizes", is_flag=True, help="Also model the widths and heights of regions.")
@click.option(
    "--asymmetric", is_flag=True, help="Fit only the first of two images. It can be negative."
)
@click.option(
    "--table",
    type=options.OUTPUT_FILE,
    metavar="FILE",
    help="Also write each pair's distance, as CSV.",
)
@options.mask
@options.channel_axis
@options.axes
@options.channel
@options.overwrite
@options.jobs
@options.seed
@options.reporting
def command(
    images: tuple[Path, ...],
    asymmetric: bool,
    table: Path | None,
    mask: Path | None,
    overwrite: bool,
    jobs: int | None,
    seed: int,
    report: Report,
    **settings: Any,
) -> None:
    """Measure how unlike images are, whatever the camera's pan.

    IMAGES are files, folders or saved models. Two files give one number; otherwise each pair
    has a line.

    \b
      markovmesh distance before.jpg after.jpg
      markovmesh distance frames/ --table distances.csv
    """
    is_pair = len(images) == 2 and not any(path.is_dir() for path in images)
    if asymmetric and not is_pair:
        raise click.UsageError("--asymmetric needs exactly two files")
    settings |= {"mask": mask, "n_jobs": jobs, "random_state": seed}
    files = list(images) if is_pair else inputs.find_images(images, report, mask=mask)
    if table is not None:
        outputs.prepare([table], [*files, *filter(None, [mask])], overwrite=overwrite)
    if is_pair:
        value = markovmesh.distance(*map(_subject, files), symmetric=not asymmetric, **settings)
        pairs = [(files[0], files[1], value)]
    else:
        pairs = _every_pair(files, settings, report)
    rows = [{"a": str(a), "b": str(b), "distance": value} for a, b, value in pairs]
    for row in rows:
        names = "" if is_pair else f"  {row['a']}  {row['b']}"
        report.result(f"{row['distance']:.6g}{names}", row)
    if table is not None:
        write_csv(table, rows)


def _subject(path: Path) -> Any:
    return inputs.load_hmm(path) if path.suffix.lower() == ".npz" else path


def _every_pair(
    files: list[Path], settings: dict[str, Any], report: Report
) -> list[tuple[Path, Path, float]]:
    """A bad file is reported and left out."""
    subjects = {}
    probe: dict[str, Any] = settings | {"n_states": 1, "region_sizes": False}
    for file in report.each(files, "reading"):
        with report.attempting(str(file)):
            subject = _subject(file)
            if subject is file:
                markovmesh.pairwise_distances([file], **probe)
            subjects[file] = subject
    if len(subjects) < 2:
        raise ValueError(f"{len(subjects)} image(s) can be read, but a distance needs two")
    matrix = markovmesh.pairwise_distances(list(subjects.values()), **settings)
    return [(a, b, float(matrix[i, j])) for (i, a), (j, b) in combinations(enumerate(subjects), 2)]

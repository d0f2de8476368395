"""`markovmesh search`: find the indexed images that look like one."""

from pathlib import Path

import click

from ... import _io
from ..._input.options import ChannelAxis
from .. import options, outputs
from ..folder_index import NAME, load_index, shown
from ..report import Report

_MAX_ON_A_SHEET = 1000


@click.command("search")
@click.argument("image", type=options.INPUT_PATH)
@click.option(
    "-i",
    "--index",
    "where",
    type=options.INPUT_PATH,
    default=".",
    help="An index, or a folder that has been indexed.  [default: this folder]",
)
@click.option(
    "-k",
    "--count",
    type=click.IntRange(min=1),
    default=10,
    metavar="N",
    help="How many images to list.  [default: 10]",
)
@click.option(
    "--sheet",
    type=options.OUTPUT_FILE,
    metavar="FILE",
    help="Also write a contact sheet of the query and its matches.",
)
@options.mask
@options.channel_axis
@options.axes
@options.overwrite
@options.jobs
@options.reporting
def command(
    image: Path,
    where: Path,
    count: int,
    sheet: Path | None,
    mask: Path | None,
    channel_axis: ChannelAxis,
    axes: str | None,
    overwrite: bool,
    jobs: int | None,
    report: Report,
) -> None:
    """List the indexed images that look most like IMAGE, the nearest first.

    \b
      markovmesh search beach.jpg --index photos/ -k 20 --sheet matches.png
    """
    if sheet is not None and count > _MAX_ON_A_SHEET:
        raise click.UsageError(f"a sheet holds up to {_MAX_ON_A_SHEET} images; lower -k")
    path = where / NAME if where.is_dir() else where
    if not path.exists():
        raise ValueError(f"there is no index at {path}; make one with: markovmesh index FOLDER")
    index = load_index(path).set_params(n_jobs=jobs, channel_axis=channel_axis, axes=axes)
    locations = index.locations_
    if sheet is not None:
        _io.checked_format(sheet, _io.IMAGE_FORMATS, "images")
        # Only a file that exists can be overwritten, and a large collection is slow to check.
        indexed = map(Path, filter(None, locations if sheet.exists() else []))
        outputs.prepare(
            [sheet], [image, path, *filter(None, [mask]), *indexed], overwrite=overwrite
        )
    indices, distances = index.query(image, count, mask=mask)
    matches = [(str(image), f"query: {image.name}")]
    for place, distance in zip(indices.tolist(), distances.tolist(), strict=True):
        location = locations[place] or ""
        name = shown(location) or f"image {place}"
        details = {"index": place, "path": shown(location) or None, "distance": distance}
        report.result(f"{distance:.4f}  {name}", details)
        matches.append((location, f"{distance:.3f}  {Path(name).name}"))
    if sheet is not None:
        from ..contact_sheet import contact_sheet

        _io.write_image(sheet, contact_sheet(matches, report))

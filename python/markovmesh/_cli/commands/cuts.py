"""`markovmesh cuts`: list a video's cuts, dissolves and fades."""

from pathlib import Path
from typing import Any

import click

from ... import _io
from ..._input.options import ReadOptions
from ..._input.time_lapse import as_film
from ..._io import Channels
from ...video import Boundary, find_boundaries
from .. import options, outputs
from ..report import Report
from ..shot_strip import shot_strip
from ..tables import BOUNDARY_COLUMNS, write_boundaries


@click.command("cuts")
@click.argument("video", type=options.INPUT_PATH)
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT_FILE,
    metavar="FILE",
    help="Also write them, as .csv or .json.",
)
@click.option(
    "--strip",
    type=options.OUTPUT_FILE,
    metavar="FILE",
    help="Also write a picture of a frame per shot.",
)
@options.mask
@options.axes
@options.channel
@options.overwrite
@options.jobs
@options.reporting
def command(
    video: Path,
    output: Path | None,
    strip: Path | None,
    mask: Path | None,
    axes: str | None,
    channel: Channels,
    overwrite: bool,
    jobs: int | None,
    report: Report,
) -> None:
    """List a video's cuts, dissolves and fades.

    Frames count from 0. A boundary's end is the first frame wholly in the new shot.

    \b
      markovmesh cuts video.mp4
      markovmesh cuts video.mp4 --output cuts.csv --strip shots.png
    """
    if output is not None and output.suffix.lower() not in (".csv", ".json"):
        raise ValueError(f"{output}: a table is CSV or JSON; end the name in .csv or .json")
    if strip is not None:
        _io.checked_format(strip, _io.IMAGE_FORMATS, "images")
    written = {kind: path for kind, path in (("table", output), ("strip", strip)) if path}
    outputs.prepare(list(written.values()), filter(None, (video, mask)), overwrite=overwrite)

    boundaries = find_boundaries(video, mask=mask, axes=axes, channel=channel, n_jobs=jobs)
    rows = [_as_row(boundary) for boundary in boundaries]
    if output is not None:
        write_boundaries(output, rows)
    if strip is not None:
        lapse = as_film(video, None, ReadOptions(axes=axes, channel=channel))
        _io.write_image(strip, shot_strip(lapse or video, boundaries, jobs))
    summary = f"{video}: {len(rows)} {'boundary' if len(rows) == 1 else 'boundaries'}"
    paths = {kind: str(path) for kind, path in written.items()}
    report.result(
        f"{summary} -> {', '.join(paths.values())}" if paths else summary,
        {"input": str(video), "outputs": paths, "boundaries": rows},
    )
    if rows:
        line = "{kind:<8}  {start:>7}  {end:>7}  {start_timecode:<14}  {end_timecode}"
        for row in (dict(zip(BOUNDARY_COLUMNS, BOUNDARY_COLUMNS, strict=True)), *rows):
            report.say(line.format_map(row))


def _as_row(boundary: Boundary) -> dict[str, Any]:
    times = boundary.start_time or 0.0, boundary.end_time or 0.0
    cells = (boundary.kind, boundary.start, boundary.end, *times, *map(_timecode, times))
    return dict(zip(BOUNDARY_COLUMNS, cells, strict=True))


def _timecode(time: float) -> str:
    # Rounded down, since a seek to a later time would miss the frame.
    minutes, milliseconds = divmod(round(10**6 * time) // 1000, 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"

"""`markovmesh index`: prepare a folder for search."""

from pathlib import Path
from typing import Any

import click

from ... import ImageIndex, _io
from .. import options, outputs
from ..folder_index import NAME, FolderScan, load_index, shown
from ..report import Report


@click.command("index")
@click.argument("folder", type=click.Path(path_type=Path, exists=True, file_okay=False))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False, readable=False),
    help=f"The index.  [default: {NAME} in the folder]",
)
@click.option(
    "--features",
    type=click.Choice(["appearance", "jpeg"]),
    help="Colour and texture, or JPEG files' own coefficients.  [default: appearance]",
)
@click.option("--rebuild", is_flag=True, help="Start afresh, and train the shared model again.")
@options.jobs
@options.seed
@options.reporting
def command(
    folder: Path,
    output: Path | None,
    features: str | None,
    rebuild: bool,
    jobs: int | None,
    seed: int,
    report: Report,
) -> None:
    """Index the images in a folder and its subfolders, for search.

    A second run reads only the files that are new or changed, and drops those that are gone.

    \b
      markovmesh index photos/
      markovmesh search beach.jpg --index photos/
    """
    path = output or folder / NAME
    scan = FolderScan.of(folder, path, report)
    if not scan.found:
        raise ValueError(f"{shown(str(scan.folder))} holds no images")
    # `_existing` refuses whatever is not an index.
    outputs.prepare([path], [], overwrite=True)
    with _io.locked(path):
        old = _existing(path)
        if old is None or rebuild:
            kept = "appearance" if old is None else old.features
            index = ImageIndex(features=features or kept, random_state=seed)
        elif features in (None, old.features):
            index = old
        else:
            raise ValueError(f"{path} was made with --features {old.features}; give --rebuild")
        _update(index, path, scan, jobs, report)


def _existing(path: Path) -> ImageIndex | None:
    if not path.exists():
        return None
    try:
        return load_index(path)
    except ValueError as error:
        raise ValueError(f"{error}; choose another --output, or delete that file") from None


def _update(
    index: ImageIndex, path: Path, scan: FolderScan, jobs: int | None, report: Report
) -> None:
    is_new = not index.__sklearn_is_fitted__()
    locations, lost = ([], {}) if is_new else (index.locations_, scan.lost_from(index))
    known = {location for place, location in enumerate(locations) if place not in lost}
    files = [location for location in scan.found if location not in known]
    own = {file for file in files if _io.is_own_output(Path(file))}
    report.skipped([shown(file) for file in sorted(own)], "written by markovmesh")
    files = [file for file in files if file not in own]

    def skip(file: Any, error: Exception) -> None:
        report.warning(f"skipped: {str(error).replace(file, shown(file))}")
        report.record["skipped"].append({"input": shown(file), "reason": str(error)})

    before = len(locations) - len(lost)
    index.set_params(n_jobs=jobs)
    (index.fit if is_new else index.remove(list(lost)).add)(files, on_error=skip)
    read = set(index.paths_[before:])
    if read or lost:
        index.set_params(n_jobs=None).save(path)

    updated = len(read & set(lost.values()))
    counts = {
        "added": len(read) - updated,
        "updated": updated,
        "dropped": len(lost) - updated,
        "unchanged": before,
    }
    changes = ", ".join(f"{count} {word}" for word, count in counts.items())
    details = {"index": str(path), "images": index.n_images_, **counts}
    report.result(f"{path}: {index.n_images_} images ({changes})", details)
    if read and index.is_outgrown_:
        report.warning("the model was trained on few of these images; --rebuild will match better")

"""`markovmesh changes`: mark what moves in front of a fixed camera."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import click
import numpy as np

from ... import _io
from ..._base.types import Array, Mask
from ..._input.options import ReadOptions
from ..._input.time_lapse import TimeLapse, as_film
from ..._io import Channels, pictures, video_reader, video_writer
from ..._io.video_frames import FrameConverter
from ...video import find_changes
from .. import options, outputs
from ..report import Report

_RED = np.array([255, 0, 0], np.uint8)


@click.command("changes")
@click.argument("video", type=options.INPUT_PATH)
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT_FILE,
    metavar="FOLDER",
    help="For a PNG mask per frame.  [default, without --overlay: NAME_changes beside the video]",
)
@click.option(
    "--overlay",
    type=options.OUTPUT_FILE,
    metavar="FILE",
    help="Write the video with its changes in red.",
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
    overlay: Path | None,
    mask: Path | None,
    axes: str | None,
    channel: Channels,
    overwrite: bool,
    jobs: int | None,
    report: Report,
) -> None:
    """Mark what moves in front of a fixed camera.

    Masks are named NAME_000000.png and so on, and are 255 where the frame has changed.

    \b
      markovmesh changes yard.mp4 --output masks/
      markovmesh changes yard.mp4 --overlay marked.mp4
    """
    inputs = [path for path in (video, mask) if path is not None]
    if output is None and overlay is None:
        output = video.parent / f"{video.stem}_changes"
    if output is not None:
        _check_folder(output, video.stem, inputs, overwrite)
    lapse = as_film(video, None, ReadOptions(axes=axes, channel=channel))
    if overlay is not None:
        _check_overlay(overlay, inputs, overwrite, lapse)

    masks = find_changes(video, mask=mask, axes=axes, channel=channel, n_jobs=jobs)
    if output is not None:
        masks = _saved(masks, output, video.stem)
    if overlay is not None:
        masks = _drawn_in_stack(masks, overlay, lapse) if lapse else _drawn(masks, overlay, video)
    frames = changed = 0
    for found in masks:
        frames, changed = frames + 1, changed + bool(found.any())
    paths = {kind: str(path) for kind, path in (("masks", output), ("overlay", overlay)) if path}
    report.result(
        f"{video}: changes in {changed} of {frames} frames -> {', '.join(paths.values())}",
        {"input": str(video), "outputs": paths, "frames": frames, "changed_frames": changed},
    )


def _check_folder(folder: Path, stem: str, inputs: list[Path], overwrite: bool) -> None:
    if folder.suffix.lower() in video_writer.SUFFIXES or _io.format_of(folder) or folder.is_file():
        raise ValueError(f"--output {folder} is a file; give a folder, or --overlay for a video")
    # The number of frames is not known yet, so every name that a mask could take is checked.
    taken = [
        path
        for path in folder.glob("*_*.png")
        if (parts := path.stem.rpartition("_"))[0] == stem and parts[2].isdecimal()
    ]
    outputs.prepare(taken, inputs, overwrite=overwrite)


def _check_overlay(
    path: Path, inputs: list[Path], overwrite: bool, lapse: TimeLapse | None
) -> None:
    if lapse:
        _io.checked_format(path, (_io.Format.TIFF, _io.Format.ZARR), "a time-lapse's overlay")
    elif path.suffix.lower() not in video_writer.SUFFIXES:
        raise ValueError(
            f"{path}: end an overlay's name in one of {', '.join(video_writer.SUFFIXES)}"
        )
    outputs.prepare([path], inputs, overwrite=overwrite)


def _saved(masks: Iterable[Mask], folder: Path, stem: str) -> Iterator[Mask]:
    for index, mask in enumerate(masks):
        folder.mkdir(parents=True, exist_ok=True)
        _io.write_image(folder / f"{stem}_{index:06}.png", mask)
        yield mask


def _drawn_in_stack(masks: Iterable[Mask], path: Path, lapse: TimeLapse) -> Iterator[Mask]:
    packed = []
    for mask in masks:
        # Changes are few, so they take next to no room.
        packed.append(zlib.compress(np.packbits(mask).tobytes(), 1))
        yield mask
    first = _io.in_memory(lapse.raster.at(0).planes)

    def drawn(time: int) -> Array:
        bits = np.unpackbits(np.frombuffer(zlib.decompress(packed[time]), np.uint8))
        changed = bits[: mask.size].reshape(mask.shape) > 0
        planes = _io.in_memory(lapse.raster.at(time).planes)
        picture = np.broadcast_to(pictures.for_display(planes, scale_of=first), (*mask.shape, 3))
        return np.where(changed[..., None], picture // 2 + _RED // 2, picture)

    frames = _io.stacked(len(lapse), drawn, drawn(0), 2, has_time=True)
    _io.write_image(path, frames, like=lapse.raster)


def _drawn(masks: Iterable[Mask], path: Path, video: Path) -> Iterator[Mask]:
    frames = video_reader.decode(video)
    first = next(frames)
    convert = FrameConverter(first[0], video)
    with video_writer.writing(path, like=video, is_turned=convert.is_turned) as add:
        for mask, (frame, time) in zip(masks, chain([first], frames), strict=True):
            picture = convert.picture(frame, convert.size)
            picture[mask] = picture[mask] // 2 + _RED // 2
            add(picture, time)
            yield mask

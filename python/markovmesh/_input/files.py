"""One image on disk, which may be several files that are its bands."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from .. import _io
from .._io import Raster, Scene
from .image import Image, LazyImage, as_image, open_mask, with_channels_last
from .options import ReadOptions
from .time_lapse import TimeLapse


@dataclass(frozen=True)
class FileOptions(ReadOptions):
    scene: Scene = None
    #: Whether a folder, or all the files, are the planes of one image.
    slices: bool = False


@dataclass(frozen=True)
class ImageFiles(LazyImage):
    paths: tuple[Path, ...]
    mask: Path | None = None
    options: FileOptions = FileOptions()
    #: Whether the values of a large file may stay on disk.
    defer: bool = False

    @property
    def path(self) -> str:  # type: ignore[override]
        return str(self.paths[0])

    @property
    def name(self) -> str:
        """What to call it in messages and tables."""
        others = len(self.paths) - 1
        return f"{self.path} and {others} more" if others else self.path

    def with_all_channels(self) -> Self:
        return replace(self, options=replace(self.options, channel=None))

    def _raster(self) -> Raster:
        given = self.options
        if given.slices and not self.paths[0].is_dir():
            return _io.with_channels(_io.read_planes(self.paths, given.axes), given.channel)
        bands = [
            _io.read(
                path, defer=self.defer, axes=given.axes, scene=given.scene, slices=given.slices
            )
            for path in self.paths
        ]
        bands = [with_channels_last(band, given.channel_axis) for band in bands]
        if len(bands) > 1 and given.channel_axis is None and len(bands[0].shape) == 2:
            raise ValueError(
                f"{self.name} are stacked as channels, so channel_axis=None does not fit; for a "
                "volume, give their folder and --slices"
            )
        return _io.with_channels(bands[0] if len(bands) == 1 else _io.stack(bands), given.channel)

    def load(self) -> Image:
        return as_image(self._raster(), self.mask)

    def time_lapse(self) -> TimeLapse | None:
        given = self.options
        if "T" not in (given.axes or "") and (
            given.slices or not _io.has_time(self.paths[0], given.scene)
        ):
            return None
        if not (raster := replace(self, defer=True)._raster()).has_time:
            return None
        mask = self.mask and open_mask(self.mask, raster, raster)
        return TimeLapse(raster, mask, given.undoes_bleaching)

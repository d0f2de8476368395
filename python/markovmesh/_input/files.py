"""One image on disk, which may be several files that are its bands."""

from dataclasses import dataclass
from pathlib import Path

from .. import _io
from .image import ChannelAxis, Image, LazyImage, as_image, with_channels_last


@dataclass(frozen=True)
class ImageFiles(LazyImage):
    paths: tuple[Path, ...]
    mask: Path | None = None
    channel_axis: ChannelAxis = "auto"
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

    def load(self) -> Image:
        bands = [
            with_channels_last(_io.read(path, defer=self.defer), self.channel_axis)
            for path in self.paths
        ]
        if len(bands) > 1 and self.channel_axis is None and len(bands[0].shape) == 2:
            raise ValueError(
                f"{self.name} are stacked as channels, so channel_axis=None does not fit; for a "
                "volume, save the slices as the pages of one TIFF"
            )
        return as_image(bands[0] if len(bands) == 1 else _io.stack(bands), self.mask)

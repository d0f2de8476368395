"""A time-lapse, whose time points are separate images that share a model."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .. import _io
from .._io import Format, Raster
from .bleaching import Bleaching
from .image import (
    Image,
    ImageLike,
    Layout,
    LazyImage,
    as_image,
    as_raster,
    is_path,
    names_time,
    open_mask,
)
from .options import ReadOptions

#: The formats that may hold a time-lapse.
_STACKS = (Format.TIFF, Format.SLIDE, Format.NUMPY, Format.NETCDF, Format.DICOM, Format.MICROSCOPE)


@dataclass(frozen=True, eq=False)
class TimeLapse:
    raster: Raster
    #: For each time point, or one for them all.
    mask: Any = None
    undoes_bleaching: bool = True
    #: Whether a grey one is given as three equal channels.
    is_in_colour: bool = False

    def __len__(self) -> int:
        return self.raster.shape[0]

    def measured(self, time: int) -> Image:
        """One time point as it was recorded."""
        has_time = self.mask is not None and self.mask.ndim == len(self.raster.shape)
        mask = _io.first_axis_at(self.mask, time) if has_time else self.mask
        return as_image(self.raster.at(time), mask)

    @cached_property
    def bleaching(self) -> Bleaching | None:
        raster = self.raster
        names, coordinates = raster.coordinates or ({}, {})
        is_dated = names.get("T") in coordinates and coordinates[names["T"]].dtype.kind in "MO"
        # No dye bleaches in a map, a dated record or a scan: what fades there is the signal.
        is_signal = raster.georeference or is_dated or raster.nifti_header is not None
        if is_signal or not self.undoes_bleaching:
            return None
        return Bleaching.estimate(self.measured, len(self))

    def at(self, time: int) -> Image:
        """One time point as a model sees it."""
        image = self.measured(time)
        image = self.bleaching.undone(image, time) if self.bleaching else image
        return image.in_colour() if self.is_in_colour else image


@dataclass(frozen=True, eq=False)
class TimePoint(LazyImage):
    lapse: TimeLapse
    time: int
    path = None

    def load(self) -> Image:
        return self.lapse.at(self.time)


def as_time_lapse(
    image: ImageLike, mask: ImageLike | None, options: ReadOptions, known: Layout | None = None
) -> TimeLapse | None:
    """None for anything else, which is told without decoding a file that names its axes."""
    if isinstance(image, TimeLapse):
        return image
    if isinstance(image, LazyImage):
        lapse: TimeLapse | None = image.time_lapse()
        return lapse
    if isinstance(image, Image | list | tuple):
        return None
    has_own = _io.has_time(Path(image)) if is_path(image) else names_time(image)
    if not (has_own or "T" in (options.axes or "")):
        return None
    raster = as_raster(image, options, known)
    if raster is None or not raster.has_time:
        return None
    lapse = TimeLapse(raster, None, options.undoes_bleaching)
    return lapse if mask is None else replace(lapse, mask=open_mask(mask, raster, raster))


def as_film(video: Any, mask: ImageLike | None, options: ReadOptions) -> TimeLapse | None:
    """A time-lapse for the video jobs, to which a file's pages can only be time points.

    None is a video file or an iterable of frames.
    """
    if is_path(video) and (Path(video).is_dir() or _io.format_of(Path(video)) in _STACKS):
        slices = Path(video).is_dir()
        axes = options.axes or ("TYX" if slices and not _io.is_one_image(Path(video)) else None)
        video = _io.read(video, defer=True, axes=axes, slices=slices)
        options = replace(options, axes=None)
    if isinstance(video, Raster) and not video.has_time and options.axes is None:
        if "Z" not in video.axes:
            raise ValueError(f"{video.name} is one image, but a video has several frames")
        video = _io.with_axes(video, video.axes.replace("Z", "T"))
    if is_path(video) or not (hasattr(video, "shape") or isinstance(video, TimeLapse)):
        return None
    lapse = as_time_lapse(video, mask, options)
    if lapse and ("Z" in lapse.raster.axes or lapse.raster.planes.shape[-1] not in (1, 3)):
        raise ValueError(
            f"{lapse.raster.name} has the axes {lapse.raster.axes} and shape "
            f"{lapse.raster.values.shape}, but a video is flat, with one channel or three; "
            "project its slices, or choose a channel, as in channel=0"
        )
    return lapse

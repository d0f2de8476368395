"""Axes by their letters: T is time, Z depth, Y rows, X columns and C channels."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.types import Array, Box, Shape
from .limits import describe_shape
from .raster import Raster
from .windowed import Windowed

#: The order of a `Raster`'s axes.
ORDER = "TZYXC"
_NAMES = {
    "T": ("t", "time", "times", "valid_time", "date", "frame"),
    "Z": ("z", "depth", "slice", "plane", "level", "lev", "altitude"),
    "Y": ("y", "lat", "latitude", "row", "rows", "northing"),
    "X": ("x", "lon", "longitude", "col", "cols", "column", "easting"),
    "C": ("c", "ch", "channel", "channels", "band", "bands", "variable", "rgb", "wavelength"),
}


def checked_axes(axes: object) -> str:
    """The user's letters, in upper case."""
    letters = axes.upper() if isinstance(axes, str) else ""
    if not is_complete(letters):
        raise ValueError(
            f"axes={axes} is not a letter from TCZYX for each axis, with Y and X among them and "
            "none twice"
        )
    return letters


def letters_of(names: Iterable[object]) -> str:
    """The letters for named dimensions, with ? for a name that says nothing."""
    letters = {name: letter for letter, known in _NAMES.items() for name in known}
    return "".join(letters.get(str(name).lower(), "?") for name in names)


def is_complete(letters: str) -> bool:
    """Whether they name every axis of an image, each once."""
    return set("YX") <= set(letters) <= set(ORDER) and len(set(letters)) == len(letters)


def renamed(own: str, shape: Shape, given: str | None) -> str:
    """The letters for stored axes: the user's, which may leave out axes of length 1, or `own`."""
    if given is None:
        return own
    long = [at for at, n in enumerate(shape) if n > 1 or own[at] in "YX"]
    letters = "".join(own[at] for at in long)
    # A file that names time or channels knows where its rows and columns are.
    is_elsewhere = own[-1] == "C" or (set(letters) & set("TC") and not given.endswith("YX"))
    if is_elsewhere and sorted(letters) == sorted(given):
        return own
    if len(given) == len(long) == 3 and letters == "YXC":
        # Bands come first for GDAL and last for others, whatever they stand for.
        given = "YX" + given.replace("Y", "").replace("X", "")
    if len(given) == len(own):
        return given
    if len(given) != len(long):
        raise ValueError(
            f"it has {len(long)} axes ({describe_shape([shape[at] for at in long])}), so "
            f"axes={given} does not fit"
        )
    return "".join(given[long.index(at)] if at in long else "?" for at in range(len(own)))


def arranged(array: Any, letters: str, sizes: Mapping[str, float] | None = None) -> Raster:
    """Anything that can be sliced, with its axes in `ORDER` and without those of length 1.

    `sizes` are the pixel's along each axis. What is not a NumPy or a Dask array is read only when
    it is sliced.
    """
    shape = tuple(array.shape)
    long = [at for at, n in enumerate(shape) if n != 1 or letters[at] in "YX"]
    if not is_complete("".join(letters[at] for at in long)):
        raise ValueError(
            f"its axes are {letters} ({describe_shape(shape)}), but an image has Y and X, and at "
            "most one each of time (T), depth (Z) and channels (C); name them, as in "
            f"axes={'TZC'[: max(0, len(long) - 2)]}YX"
        )
    long.sort(key=lambda at: ORDER.index(letters[at]))
    kept = "".join(letters[at] for at in long)
    order = [*long, *(at for at in range(len(shape)) if at not in long)]
    first = (..., *(0,) * (len(shape) - len(long)))

    def read(box: Box) -> Array:
        spans = dict(zip(long, box, strict=False))
        part = array[tuple(spans.get(at, slice(0, n)) for at, n in enumerate(shape))]
        turned: Array = np.asanyarray(part).transpose(order)[first]
        return turned

    if isinstance(array, np.ndarray) or hasattr(array, "dask"):
        values = array.transpose(order)[first]
    else:
        chunks = getattr(array, "chunks", None) or shape
        lengths, chunks = (tuple(sides[at] for at in long) for sides in (shape, chunks))
        spatial = len(kept.removesuffix("C"))
        values = Windowed(lengths, array.dtype, read, chunks, spatial, has_time="T" in kept)
    spacing = tuple((sizes or {}).get(axis) or math.nan for axis in kept if axis in "ZYX")
    is_known = all(size > 0 for size in spacing[-2:])
    return Raster(values, "C" in kept, spacing=spacing if is_known else None, has_time="T" in kept)


def with_axes(raster: Raster, given: str) -> Raster:
    """The raster with other names for its axes."""
    values, is_bare = raster.values, raster.has_channels is None
    if not is_bare and (given == raster.order or sorted(given) == sorted(raster.axes)):
        return raster
    if raster.nifti_header is not None:
        # The affine is for the stored order of the three axes of space.
        own = raster.axes.removesuffix("C")
        if sorted(given[: len(own)]) != sorted(own):
            raise ValueError(f"space comes first in NIfTI, so axes={given} does not fit")
        given = own + given[len(own) :]
    letters = renamed("?" * values.ndim if is_bare else raster.axes, values.shape, given)
    sizes = {}
    if raster.spacing:
        space = [new for old, new in zip(raster.axes, letters, strict=True) if old in "ZYX"]
        sizes = dict(zip(space, raster.spacing, strict=True))
    new = arranged(values, letters, sizes)
    keeps_channels = not is_bare and raster.axes.find("C") == letters.find("C")
    return replace(
        raster,
        values=new.values,
        has_channels=new.has_channels,
        has_time=new.has_time,
        spacing=new.spacing,
        order=letters.replace("?", "") if is_bare or raster.nifti_header is not None else "",
        channel_names=raster.channel_names if keeps_channels else (),
        calibration=raster.calibration if keeps_channels else None,
    )


def in_order(values: Any, own: str, order: str) -> Any:
    """Values with the axes `own`, in another order. It may add axes; those left out come last."""
    added = "".join(axis for axis in order if axis not in own)
    own, values = added + own, values[(np.newaxis,) * len(added)]
    wanted = order + "".join(axis for axis in own if axis not in order)
    return values.transpose([own.index(axis) for axis in wanted])

"""`measure`: the size, place, shape and intensity of each object."""

import math
from functools import partial

import numpy as np

from .._base import progress, threads
from .._base.parallel import in_threads, thread_count
from .._base.types import Array
from .._input.image import ImageLike
from .._input.options import ChannelAxis, ReadOptions
from .._input.results import with_time
from .inputs import Labelled, Spacing, each_time_point
from .runs import Intensities, Sums, joined, sums_in


def measure(
    labels: ImageLike,
    image: ImageLike | None = None,
    *,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
    n_jobs: int | None = None,
) -> dict[str, Array]:
    """Columns with an entry for each object, named as in scikit-image's `regionprops_table`.

    They are `label`, `area` (in a volume, the volume), `num_pixels`, `centroid-i`, `bbox-i`,
    `equivalent_diameter_area`, `axis_major_length`, `axis_minor_length` and `extent`; in a flat
    image `eccentricity`, `orientation` and `perimeter`; and `touches_border`. With an image come
    `intensity_mean`, `_std`, `_min` and `_max`, followed by `-c` if it has a channel axis. They
    leave out missing values. `pandas.DataFrame` takes the result as it is.

    Parameters
    ----------
    labels
        An array or a file, shaped ([depth,] rows, cols). Each number above 0 is one object.
    image
        The image to measure, on the same grid.
    spacing
        A pixel's size along each axis, in the unit that the results will have. The default is
        that of the image's or the labels' file, or else 1. `bbox-i` always counts pixels.
    channel_axis
        Where the image's channels are, if the labels' shape does not settle it.
    axes
        A letter from TCZYX for each axis of the image, which the labels have too, but for C.
        A time-lapse gives a first column, `time`, that counts from 0.
    n_jobs
        Threads to use; None means every core. It never changes a result.
    """
    one = partial(measure, spacing=spacing, n_jobs=n_jobs)
    if found := each_time_point(labels, image, ReadOptions(channel_axis, axes), one):
        return with_time(found[1]) if len(found[1]) > 1 else found[1][0]
    given = Labelled.open(labels, image, spacing, channel_axis)
    windows = given.windows()
    with threads.limit(n_jobs):
        parts = in_threads(partial(sums_in, given), windows, thread_count())
        sums = joined([next(parts) for _ in progress.each(windows, "measuring")])
    columns = _geometry(sums, given)
    if given.image is not None:
        columns |= _intensities(sums.intensities, given.image.channel_axis is not None)
    return columns


def _geometry(sums: Sums, given: Labelled) -> dict[str, Array]:
    axes, pixels = len(given.shape), sums.pixels
    area, centre = pixels * (given.pixel_measure or 1.0), sums.first / pixels[:, None]
    counts = pixels[:, None, None].astype(np.float64)
    covariance = (sums.second * counts - sums.first[:, :, None] * sums.first[:, None]) / counts**2
    covariance *= np.outer(given.spacing, given.spacing)
    variances = np.maximum(np.linalg.eigvalsh(covariance), 0)
    # Along each axis of a solid ellipse or ellipsoid, the variance is radius**2 / (axes + 2).
    lengths = 2 * np.sqrt((axes + 2) * variances)
    columns = {
        "label": sums.label,
        "area": area,
        "num_pixels": pixels,
        **_numbered("centroid", (sums.start + centre) * given.spacing),
        **_numbered("bbox", np.hstack([sums.start, sums.stop])),
        "equivalent_diameter_area": (2 * axes * area / math.pi) ** (1 / axes),
        "axis_major_length": lengths[:, -1],
        "axis_minor_length": lengths[:, 0],
        "extent": pixels / (sums.stop - sums.start).prod(axis=1),
    }
    if axes == 2:
        minor, major = variances.T
        excess, shear = covariance[:, 0, 0] - covariance[:, 1, 1], covariance[:, 0, 1]
        diagonal = np.where(shear > 0, math.pi / 4, -math.pi / 4)
        columns |= {
            "eccentricity": np.sqrt((major - minor) / np.where(major > 0, major, 1)),
            "orientation": np.where(excess == 0, diagonal, np.arctan2(2 * shear, excess) / 2),
            "perimeter": sums.perimeter,
        }
    # A volume of one slice has no border above or below.
    is_at_end = ((sums.start == 0) | (sums.stop == given.shape)) & (
        (np.array(given.shape) > 1) | (axes == 2)
    )
    return columns | {"touches_border": is_at_end.any(axis=1)}


def _intensities(found: Intensities, has_channel_axis: bool) -> dict[str, Array]:
    pixels = np.where(found.pixels > 0, found.pixels, np.nan)
    tables = {
        "intensity_mean": np.where(found.pixels > 0, found.mean, np.nan),
        "intensity_std": np.sqrt(found.squares / pixels),
        "intensity_min": found.least,
        "intensity_max": found.most,
    }
    columns: dict[str, Array] = {}
    for name, table in tables.items():
        columns |= _numbered(name, table) if has_channel_axis else {name: table[:, 0]}
    return columns


def _numbered(name: str, table: Array) -> dict[str, Array]:
    return {f"{name}-{at}": column.copy() for at, column in enumerate(table.T)}

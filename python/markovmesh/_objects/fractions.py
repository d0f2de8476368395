"""`label_fractions`: how much of the field of view each label covers."""

from functools import partial

import numpy as np

from .._base import checks, progress
from .._base.fractions import FractionCounter
from .._base.types import Array
from .._input.image import ImageLike
from .._input.options import ReadOptions
from .._input.results import with_time
from .inputs import Labelled, Spacing, each_time_point

_MAX_LABELS = 256


def label_fractions(
    labels: ImageLike,
    image: ImageLike | None = None,
    *,
    spacing: Spacing = None,
    axes: str | None = None,
) -> dict[str, Array]:
    """Columns `label`, `pixels`, `fraction`, `fraction_low` and `fraction_high`.

    There is an entry for each label that the image or volume holds, up to 256; missing pixels
    count for nothing. Low and high bound a 95% interval for the fraction in the material of which
    this field of view is a sample. It allows for spatial correlation, but not for wrong labels.
    If the size of a pixel is known, a last column gives the `area` or the `volume`.

    Parameters
    ----------
    labels
        An array or a file, shaped ([depth,] rows, cols).
    image
        The image that they were made from, for the size of its pixels.
    spacing
        A pixel's size along each axis. The default is that of the image's or the labels' file.
    axes
        A letter from TCZYX for each axis of the image, which the labels have too, but for C.
        A time-lapse gives a first column, `time`, that counts from 0.
    """
    one = partial(label_fractions, spacing=spacing)
    if times := each_time_point(labels, image, ReadOptions(axes=axes), one):
        return with_time(times[1]) if len(times[1]) > 1 else times[1][0]
    given = Labelled.open(labels, image, spacing, "auto")
    counter, values = FractionCounter(given.shape), np.empty(0, np.int64)
    for window in progress.each(given.windows(), "counting"):
        part = given.read_labels(window)
        found = np.unique(part)
        values = np.append(values, np.setdiff1d(found[found >= 0].astype(np.int64), values))
        checks.whole_number("the number of different labels", len(values), 0, _MAX_LABELS)
        places = {value: at for at, value in enumerate(values.tolist())}
        codes = np.array([places.get(value, -1) for value in found.tolist()], np.int16)
        counter.add(window, codes[np.searchsorted(found, part)])
    order = np.argsort(values)
    columns = counter.columns(len(values))
    if given.pixel_measure is not None:
        size = "area" if len(given.shape) == 2 else "volume"
        columns[size] = columns["pixels"] * given.pixel_measure
    return {"label": values[order]} | {name: column[order] for name, column in columns.items()}

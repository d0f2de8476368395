"""`label_fractions`: how much of the field of view each label covers."""

import numpy as np

from .._base import checks, progress
from .._base.fractions import FractionCounter
from .._base.types import Array
from .._input.image import ImageLike
from .._input.options import ReadOptions
from .._input.results import with_time
from .inputs import Labelled, each_time_point

_MAX_LABELS = 256


def label_fractions(labels: ImageLike, *, axes: str | None = None) -> dict[str, Array]:
    """Columns `label`, `pixels`, `fraction`, `fraction_low` and `fraction_high`.

    There is an entry for each label that the image or volume holds, up to 256; missing pixels
    count for nothing. Low and high bound a 95% interval for the fraction in the material of which
    this field of view is a sample. It allows for spatial correlation, but not for wrong labels.
    A time-lapse, from its file or from `axes` such as "TYX", gives a first column, `time`.
    """
    if times := each_time_point(
        labels, None, ReadOptions(axes=axes), lambda one, _: label_fractions(one)
    ):
        return with_time(times[1]) if len(times[1]) > 1 else times[1][0]
    given = Labelled.open(labels, None, None, "auto")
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
    return {"label": values[order]} | {name: column[order] for name, column in columns.items()}

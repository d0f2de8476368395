"""The pages of a TIFF as one array, of which only the parts that are sliced are read."""

import itertools
import math
import threading
from typing import Any

import numpy as np

from .._base.boxes import extents
from .._base.types import Array, Box, Shape
from . import tiff_tiles


class Planes:
    """It keeps the file's directory, which takes long to parse, but holds no file open."""

    def __init__(self, images: list[Any], shape: Shape) -> None:
        first, self._lock = images[0], threading.Lock()
        self._page = page = first.keyframe
        self.shape, self.dtype = shape, first.dtype
        self._inner = "".join(a for a, n in zip(page.axes, page.shape, strict=True) if n > 1)
        self._outer = len(shape) - len(self._inner)
        # ImageJ lists only the first page of a large file, and the others follow its values.
        self._offset = first.dataoffset if len(images) == 1 and not page.is_tiled else None
        self._pages = [] if self._offset else [one for series in images for one in series]
        sides = {"Y": page.tilelength, "X": page.tilewidth} if page.is_tiled else {}
        inner = zip(self._inner, shape[self._outer :], strict=False)
        self.chunks = (1,) * self._outer + tuple(sides.get(axis, n) for axis, n in inner)
        #: False for the rare layouts whose pages are not planes of the array.
        self.is_regular = (
            self._inner in ("YX", "YXS", "SYX")
            and shape[self._outer :] == tuple(n for n in page.shape if n > 1)
            and (bool(self._offset) or len(self._pages) == math.prod(shape[: self._outer]))
        )

    def __getitem__(self, box: Box) -> Array:
        outer, inner = box[: self._outer], box[self._outer :]
        values = np.empty(extents(box), self.dtype)
        places = itertools.product(*(range(span.start, span.stop) for span in outer))
        for out, place in zip(values.reshape(-1, *extents(inner)), places, strict=True):
            index = int(np.ravel_multi_index(place, self.shape[: self._outer])) if place else 0
            page = self._page if self._offset else self._pages[index]
            with self._lock:
                page.parent.filehandle.open()
                try:
                    out[...] = self._read(page, index, inner)
                finally:
                    page.parent.filehandle.close()
        return values

    def _read(self, page: Any, index: int, box: Box) -> Any:
        shape, file = self.shape[self._outer :], page.parent.filehandle
        if self._offset:
            file.seek(self._offset + index * math.prod(shape) * self.dtype.itemsize)
            dtype = page.parent.byteorder + self.dtype.char
            return file.read_array(dtype, math.prod(shape)).reshape(shape)[box]
        if not self._page.is_tiled:
            return page.asarray().reshape(shape)[box]
        spans = dict(zip(self._inner, box, strict=True))
        window = tiff_tiles.read_window(page, (spans["Y"], spans["X"]))
        if "S" not in spans:
            return window[..., 0]
        return np.moveaxis(window[..., spans["S"]], -1, self._inner.index("S"))

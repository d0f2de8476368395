"""NumPy's `.npy` files."""

from pathlib import Path

import numpy as np

from .._base.types import Array
from .formats import SIGNATURE
from .limits import check_size, is_left_on_disk
from .raster import Raster
from .stored import Stored
from .windowed import Windowed, bands_of

#: The format has no field for a file's writer, but lets the header be padded to any multiple of
#: 64 bytes. NumPy pads an image's to 128, so this length marks ours, and every reader accepts it.
_HEADER_BYTES = 448
_PREAMBLE = np.lib.format.magic(1, 0) + (_HEADER_BYTES - 10).to_bytes(2, "little")


def decode(path: Path, defer: bool) -> Stored:
    mapped = np.lib.format.open_memmap(path, mode="r")
    # Any axis may be channels, so the shortest is not counted as pixels.
    lengths = sorted(mapped.shape)
    channels = lengths.pop(0) if mapped.ndim > 2 else 1
    if defer and is_left_on_disk(lengths, channels * mapped.itemsize):
        return Stored(Raster(mapped, has_channels=None))
    check_size(lengths, channels * mapped.itemsize)
    return Stored(Raster(np.array(mapped), has_channels=None))


def write(path: Path, values: Array | Windowed) -> None:
    header = repr({"descr": values.dtype.str, "fortran_order": False, "shape": values.shape})
    with path.open("wb") as file:
        file.write((_PREAMBLE + header.encode()).ljust(_HEADER_BYTES - 1) + b"\n")
        for band in bands_of(values) if isinstance(values, Windowed) else [values]:
            file.write(np.ascontiguousarray(band).data)


def software(path: Path) -> str | None:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    return SIGNATURE if header.startswith(_PREAMBLE) and header[256:].isspace() else None

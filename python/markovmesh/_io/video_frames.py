"""Decoded video frames as upright RGB arrays."""

import struct
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.types import Array
from .video_reader import pyav

if TYPE_CHECKING:
    from av import VideoFrame

# The matrix coefficients of ITU-T H.273. FFmpeg's scaler converts only some.
_SCALABLE = (0, 1, 2, 4, 5, 6, 7, 9)
_YCGCO = 8
#: BT.2020 with constant luminance, and the reserved code, take the nearest that it converts.
_NEAREST = {3: 2, 10: 9}
_FROM_YCGCO = np.array([[1, 1, 1], [-1, 1, -1], [1, 0, -1]])


class FrameConverter:
    """Converts the frames of one video, and keeps FFmpeg's tables from one to the next."""

    def __init__(self, first: "VideoFrame", name: object) -> None:
        self._reformatter, self._name = pyav().video.reformatter.VideoReformatter(), name
        # The display matrix takes (col, row) to (a col + c row, b col + d row).
        matrix: Any = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = struct.unpack_from("5i", matrix) if matrix else (1, 0, 0, 0, 1)
        self.is_turned: bool = abs(b) > abs(a)
        down, across = (b, c) if self.is_turned else (d, a)
        self._steps = (
            slice(None, None, -1 if down < 0 else 1),
            slice(None, None, -1 if across < 0 else 1),
        )
        #: The upright size. If it changes on the way, the picture is still the same one.
        self.size = (first.width, first.height) if self.is_turned else (first.height, first.width)
        bits, layout = first.format.components[0].bits, first.format.name
        # YUV of 10 or 12 bits fills its range. Instruments fill only a part, so all bits are kept.
        self._is_deep = bits > (
            8 if first.format.is_rgb or layout.startswith(("gray", "ya")) else 12
        )
        self._white = 1

    def __call__(self, frame: "VideoFrame", size: tuple[int, int]) -> Array:
        rows, cols = size[::-1] if self.is_turned else size
        matrix = frame.colorspace
        if matrix not in (*_SCALABLE, _YCGCO, *_NEAREST):
            raise ValueError(
                f"{self._name} has a colour space that FFmpeg cannot convert (H.273 matrix "
                f"{matrix}); convert it to BT.709"
            )
        frame.colorspace = 2 if matrix == _YCGCO else _NEAREST.get(matrix, matrix)
        layout = "yuv444p" if matrix == _YCGCO else "rgb48le" if self._is_deep else "rgb24"
        values = self._reformatter.reformat(
            frame, cols, rows, layout, interpolation="AREA", threads=1
        ).to_ndarray()
        frame.colorspace = matrix
        if matrix == _YCGCO:
            values = _from_ycgco(values, is_full_range=frame.color_range == 2)
        return np.asarray((values.swapaxes(0, 1) if self.is_turned else values)[self._steps])

    def picture(self, frame: "VideoFrame", size: tuple[int, int]) -> Array:
        """A copy in 8 bits for the eye. Of a deep video, the largest value so far is white."""
        values = self(frame, size)
        if values.dtype == np.uint8:
            return values.copy()
        self._white = max(self._white, int(values.max()))
        return (values * np.float32(255 / self._white)).astype(np.uint8)


def _from_ycgco(planes: Array, *, is_full_range: bool) -> Array:
    values = np.moveaxis(planes, 0, -1) - np.array([0 if is_full_range else 16, 128, 128])
    rgb = values @ _FROM_YCGCO * (1 if is_full_range else 255 / 219)
    return np.asarray(np.rint(rgb).clip(0, 255), np.uint8)

"""A JPEG file's DCT coefficients, read without decoding its pixels."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.extras import import_extra
from . import pillow
from .limits import check_size
from .orientation import ORIENTATION_STEPS, ORIENTATION_TAG
from .raster import StrPath
from .reading import errors_naming

SIDE = 8
_START_OF_SCAN = 0xDA
_END_OF_IMAGE = b"\xff\xd9"


class Coefficients(NamedTuple):
    """Dequantised and upright, with the chroma on the grid of the luma's blocks.

    They are those of the orthonormal DCT-II of Y, Cb and Cr, where Y runs from 0 to 255.
    """

    #: For Y, Cb and Cr, or Y alone: (block rows, block cols, vertical, horizontal frequency)
    channels: list[NDArray[np.float32]]
    shape: tuple[int, int]  #: the upright image's pixels


def read_coefficients(path: StrPath, luma: int, chroma: int) -> Coefficients:
    """The lowest `luma` by `luma` frequencies of Y, and `chroma` by `chroma` of Cb and Cr."""
    jpeglib = import_extra("jpeglib", extra="jpeg", purpose="features='jpeg'")
    path = Path(path)
    path.open("rb").close()
    with errors_naming(path):
        orientation = _checked_orientation(path)
        jpeg = jpeglib.read_dct(str(path))
        space = jpeg.jpeg_color_space.name.removeprefix("JCS_")
        if space not in ("YCbCr", "GRAYSCALE"):
            raise ValueError(f"it is stored as {space}, not YCbCr or grey; use other features")
        stored = [jpeg.Y, jpeg.Cb, jpeg.Cr] if jpeg.has_chrominance else [jpeg.Y]
        stretches, rest = np.divmod(jpeg.samp_factor.max(axis=0), jpeg.samp_factor)
        if rest.any():
            raise ValueError("its channels are sampled at uneven rates; use other features")
    grid = (-(-jpeg.height // SIDE), -(-jpeg.width // SIDE))
    channels = []
    for index, blocks in enumerate(stored):
        steps = jpeg.qt[jpeg.quant_tbl_no[index]]
        aligned = _aligned(blocks, steps, stretches[index], chroma if index else luma)
        channels.append(_upright(aligned[: grid[0], : grid[1]], orientation))
    channels[0][..., 0, 0] += 128 * SIDE
    is_turned = ORIENTATION_STEPS.get(orientation, (False,))[0]
    shape = (jpeg.width, jpeg.height) if is_turned else (jpeg.height, jpeg.width)
    return Coefficients(channels, shape)


def _checked_orientation(path: Path) -> int:
    """Refuse what jpeglib would fill with grey or report only on the terminal."""
    with pillow.opened(path) as image:
        if image.format not in ("JPEG", "MPO"):
            raise ValueError(f"it is a {image.format} file, but features='jpeg' needs a JPEG")
        check_size(image.size[::-1], 2 * len(image.getbands()))
        orientation: int = image.getexif().get(ORIENTATION_TAG, 1)
    # A preview in the header has an end marker of its own, so step over the header's segments.
    data, at = path.read_bytes(), 2
    while (at := data.index(b"\xff", at)) >= 0 and data[at + 1] != _START_OF_SCAN:
        is_padding = data[at + 1] in (0x00, 0xFF)
        at += 1 if is_padding else 2 + int.from_bytes(data[at + 2 : at + 4])
    if data.find(_END_OF_IMAGE, at) < 0:
        raise ValueError("the file is truncated")
    return orientation


def _aligned(
    blocks: NDArray[np.int16], steps: NDArray[np.uint16], stretch: NDArray[np.int32], keep: int
) -> NDArray[np.float32]:
    """The coefficients that the channel would have with each sample repeated `stretch` times."""
    if (stretch == 1).all():
        return np.multiply(blocks[..., :keep, :keep], steps[:keep, :keep], dtype=np.float32)
    places = np.arange(SIDE)
    cosines = np.cos(np.pi * places[:, None] * (places + 0.5) / SIDE) / 2
    cosines[0] /= np.sqrt(2)
    # [part of the block, new frequency, stored frequency], along rows and along columns
    down, across = (
        cosines[:keep] @ cosines.T[np.arange(SIDE * n) // n].reshape(n, SIDE, SIDE) for n in stretch
    )
    mixing = np.einsum("iav,jbh,vh->vhijab", down, across, steps).astype(np.float32)
    parts = np.tensordot(blocks, mixing, 2).swapaxes(1, 2)
    return parts.reshape(*(blocks.shape[:2] * stretch), keep, keep)


def _upright(blocks: NDArray[np.float32], orientation: int) -> NDArray[np.float32]:
    """Mirroring a block changes the sign of its odd frequencies."""
    swap, reverse_rows, reverse_cols = ORIENTATION_STEPS.get(orientation, (False,) * 3)
    signs = np.resize(np.array([1, -1], np.float32), blocks.shape[-1])
    if swap:
        blocks = blocks.transpose(1, 0, 3, 2)
    if reverse_rows:
        blocks = blocks[::-1] * signs[:, None]
    if reverse_cols:
        blocks = blocks[:, ::-1] * signs
    return blocks

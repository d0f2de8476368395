"""Thumbnails in a grid, each with a caption."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from .._base.parallel import attempt, in_threads, thread_count
from .._input.image import as_image
from .._io.pictures import for_display
from .report import Report

_SIDE = 192
_MARGIN = 6
_CAPTION = 19
_PAPER = (255, 255, 255)


def contact_sheet(pictures: Sequence[tuple[str, str]], report: Report) -> NDArray[np.uint8]:
    """From paths and captions. An image that cannot be read leaves its caption and a gap."""
    cols = math.ceil(math.sqrt(1.3 * len(pictures)))
    width, height = _SIDE + 2 * _MARGIN, _SIDE + _CAPTION + 2 * _MARGIN
    sheet = Image.new("RGB", (cols * width, -(-len(pictures) // cols) * height), _PAPER)
    font = ImageFont.load_default(12)
    thumbnails = in_threads(lambda one: attempt(_thumbnail, one[0]), pictures, thread_count())
    for place, ((_, caption), thumbnail) in enumerate(
        zip(report.each(pictures, "drawing"), thumbnails, strict=True)
    ):
        cell = Image.new("RGB", (_SIDE, _SIDE + _CAPTION), _PAPER)
        if isinstance(thumbnail, Exception):
            report.warning(f"the sheet has a gap: {thumbnail}")
        else:
            cell.paste(thumbnail)
        line = "".join(char if char.isprintable() else "?" for char in caption)
        ImageDraw.Draw(cell).text((0, _SIDE + 2), line, "black", font)
        sheet.paste(cell, (place % cols * width + _MARGIN, place // cols * height + _MARGIN))
    return np.asarray(sheet)


def _thumbnail(path: str) -> Image.Image:
    if not path:
        raise ValueError("an image was indexed from memory, not from a file")
    (values,), valid = as_image(path).read()
    # Every pixel of a huge image is not needed for so few.
    step = max(1, min(values.shape[:2]) // (4 * _SIDE))
    picture = for_display(values[::step, ::step])
    if valid is not None:
        picture[~valid[0, ::step, ::step]] = _PAPER
    # A strip must keep a pixel of its shorter side.
    rows, cols = picture.shape[:2]
    picture = picture[: _SIDE * cols, : _SIDE * rows]
    return ImageOps.pad(Image.fromarray(picture), (_SIDE, _SIDE), color=_PAPER, centering=(0, 1))

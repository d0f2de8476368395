"""Masks as people have them, and the classes that a set of them holds."""

import os
from collections import Counter
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from .._base.types import Array, Labels
from .._input.image import Image, ImageLike, is_path

MAX_CLASSES = 256
#: The code of a site that the mask itself marks as having no value.
BLANK = -1
#: A colour's code is 0xRRGGBB, so a grey's code is a multiple of this.
_GREY = 0x010101
_KIND_NAMES = {"colours": "colours", "numbers": "numbers", "booleans": "numbers"}


@dataclass(frozen=True)
class Annotation:
    """One mask, with a whole number for each pixel's value or colour."""

    codes: Array  #: (depth, rows, cols)
    kind: str  #: "numbers", "booleans" or "colours"
    name: str

    @classmethod
    def read(cls, mask: ImageLike, image: Image, name: str) -> Self:
        """Understand the mask of `image`. `name` stands for it unless it is a file."""
        if is_path(mask):
            from .._io import read_labels

            name, mask = os.fspath(mask), read_labels(mask)
        values = np.asanyarray(mask)
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{name} holds {values.dtype} values, but labels are whole numbers")
        blank, values = np.ma.getmask(values), np.ma.getdata(values)
        if values.dtype.kind == "f":
            blank = blank | np.isnan(values)
            values = _whole_numbers(np.where(blank, 0, values), name)
        shape = image.user_shape
        if values.shape == shape or values.shape == (*shape, 1):
            kind = "booleans" if values.dtype == bool else "numbers"
            codes = (values.view(np.uint8) != 0).view(np.uint8) if kind == "booleans" else values
        elif values.shape[:-1] == shape and values.shape[-1] in (3, 4):
            kind, codes = "colours", _colour_codes(values, name)
            blank = np.all(blank, axis=-1) if np.ndim(blank) else blank
            blank = blank | (values[..., 3] == 0) if values.shape[-1] == 4 else blank
        else:
            raise ValueError(
                f"{name} has shape {values.shape} but {image.name} has {shape} pixels; "
                "resample the mask onto the image's grid with nearest-neighbour interpolation"
            )
        codes = codes if codes.itemsize < 8 else codes.astype(np.int64, copy=False)
        if np.any(blank):
            codes = np.where(blank, np.int8(BLANK), codes)
        return cls(codes.reshape(image.shape), kind, name)

    def counts(self) -> dict[int, int]:
        """How many pixels have each code. A mask that has been blurred is refused."""
        counts: Counter[int] = Counter()
        rows = self.codes.reshape(-1, self.codes.shape[-1])
        step = 1 + (1 << 22) // rows.shape[1]
        for top in range(0, len(rows), step):
            codes, lengths = _runs(rows[top : top + step].ravel())
            found, places = np.unique(codes, return_inverse=True)
            sizes = np.bincount(places, lengths).astype(int)
            counts.update(dict(zip(found.tolist(), sizes.tolist(), strict=True)))
            if len(counts) > MAX_CLASSES + 2:
                raise self._blurred(f"over {MAX_CLASSES}")
        most_strays = 2 if self.name.lower().endswith((".jpg", ".jpeg")) else 24
        if len(counts) > most_strays and self._strays() > most_strays:
            raise self._blurred(str(len(counts)))
        return counts

    def _strays(self) -> int:
        """How many values lie in ramps and ripples: seldom beside themselves, often each other."""
        rows = self.codes.reshape(-1, self.codes.shape[-1])
        tops = np.arange(0, len(rows) - 1, 1 + rows.size // (1 << 20))
        found, places = np.unique(np.stack([rows[tops], rows[tops + 1]]), return_inverse=True)
        own, right, below = places[0, :, :-1], places[0, :, 1:], places[1, :, :-1]
        sizes = np.bincount(own.ravel(), minlength=len(found))
        solid = np.bincount(own[(own == right) & (own == below)], minlength=len(found))
        is_thin = solid < 0.25 * sizes
        # Single labelled pixels are thin too, but they lie apart.
        is_crowded = (is_thin[right] & (right != own)) | (is_thin[below] & (below != own))
        crowded = np.bincount(own[is_crowded], minlength=len(found))
        return int(np.count_nonzero(is_thin & (crowded > 0.5 * sizes)))

    def _blurred(self, count: str) -> ValueError:
        what = "colours" if self.kind == "colours" else "values"
        return ValueError(
            f"{self.name} has {count} different {what}, as a mask has when JPEG compression or "
            "smooth resizing has blurred it; save the original as PNG, and resize it only with "
            "nearest-neighbour interpolation"
        )


def _runs(values: Array) -> tuple[Array, Array]:
    """The value and the length of each run of equal values, of which a mask has few."""
    ends = np.append(np.flatnonzero(values[1:] != values[:-1]), len(values) - 1)
    return values[ends], np.diff(ends, prepend=-1)


def _whole_numbers(values: Array, name: str) -> Array:
    is_whole = (values == np.rint(values)) & (np.abs(values) < np.float64(2**31))
    if not is_whole.all():
        raise ValueError(
            f"{name} holds the value {values[~is_whole][0]}, but labels are whole numbers; "
            "if it was resized, resize the original with nearest-neighbour interpolation"
        )
    return values.astype(np.int32)


def _colour_codes(colours: Array, name: str) -> Array:
    if colours.dtype != np.uint8 and not 0 <= colours.min() <= colours.max() <= 255:
        raise ValueError(f"{name} has colours outside 0 to 255; convert it to 8 bits")
    red, green, blue = (colours[..., channel].astype(np.int32) for channel in range(3))
    return np.asarray(red << 16 | green << 8 | blue)


def check_same_kind(annotation: Annotation, kind: str, other: str) -> None:
    if _KIND_NAMES[annotation.kind] != _KIND_NAMES[kind]:
        raise ValueError(
            f"{annotation.name} holds {_KIND_NAMES[annotation.kind]} but {other} holds "
            f"{_KIND_NAMES[kind]}; store all masks in the same way"
        )


def code_of(name: str, value: Any, kind: str) -> int:
    """The code of a value that the user names. A number stands for a grey among colours."""
    if isinstance(value, Integral | np.bool_):
        return int(value) * (_GREY if kind == "colours" else 1)
    colour = np.asarray(value)
    if kind == "colours" and colour.shape == (3,) and colour.dtype.kind in "iu":
        return int(_colour_codes(colour, name))
    wanted = "a whole number or (red, green, blue)" if kind == "colours" else "a whole number"
    raise ValueError(f"{name} is {value!r}, but these masks hold {_KIND_NAMES[kind]}; use {wanted}")


@dataclass(frozen=True)
class Classes:
    """The user's values, which a model numbers from 0 in rising order."""

    codes: Array
    kind: str
    ignored: int | None = None

    @classmethod
    def decide(cls, counts: dict[int, int], kind: str, ignore_label: Any) -> Self:
        """From the pixel counts of a whole training set."""
        if isinstance(ignore_label, str) and ignore_label == "auto":
            ignored = _automatic(counts, kind)
        else:
            ignored = None if ignore_label is None else code_of("ignore_label", ignore_label, kind)
        classes = cls(np.array(sorted(set(counts) - {BLANK, ignored}), np.int64), kind, ignored)
        if len(classes) < 2:
            aside = f", and {classes.value(ignored)} is taken as unlabelled" * (ignored in counts)
            raise ValueError(
                f"training needs two classes, but the masks hold {classes.values.tolist()}{aside}; "
                "label another class, or check ignore_label"
            )
        if len(classes) > MAX_CLASSES:
            raise ValueError(
                f"the masks hold {len(classes)} values, past the limit of {MAX_CLASSES} classes; "
                "if they number objects, give all objects of a class the same value"
            )
        return classes

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def values(self) -> Array:
        """(classes,) of numbers or booleans, or (classes, 3) of colours."""
        return self.decode(self.codes)

    def decode(self, codes: Array) -> Array:
        if self.kind == "colours":
            return (codes[:, None] >> [16, 8, 0] & 255).astype(np.uint8)
        if self.kind == "booleans":
            return codes.astype(bool)
        fits = (t for t in (np.int16, np.int32) if np.abs(codes).max(initial=0) <= np.iinfo(t).max)
        return codes.astype(next(fits, np.int64))

    def value(self, code: int | None) -> Any:
        """One code as the user would write it."""
        if code is None or self.kind != "colours":
            return code
        return tuple(self.decode(np.array([code]))[0].tolist())

    def encode(self, codes: Array) -> Labels:
        """Each pixel's class, or -1 if it has none of them."""
        values, lengths = _runs(codes.ravel())
        places = np.searchsorted(self.codes, values).clip(max=len(self) - 1)
        labels = np.where(self.codes[places] == values, places, -1).astype(np.int16)
        return np.repeat(labels, lengths).reshape(codes.shape)


def _automatic(counts: dict[int, int], kind: str) -> int | None:
    codes, unit = set(counts) - {BLANK}, _GREY if kind == "colours" else 1
    if len(codes) > 2 and counts.get(0, 0) > 0.9 * sum(counts.values()):
        raise ValueError(
            f"{'black' if kind == 'colours' else 0} covers {counts[0] / sum(counts.values()):.1%} "
            "of the masks, so it may be an unpainted canvas or a real background; pass "
            "ignore_label=0 if it is unlabelled, or ignore_label=None if it is a class"
            + " (ignore_label=255 if 255 is then unlabelled)"
            * (255 in codes)
        )
    # Among real colours, white is as likely to be a class as any other.
    if kind == "booleans" or codes == {0, 255 * unit} or any(code % unit for code in codes):
        return None
    return 255 * unit

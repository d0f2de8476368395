"""Masks as people have them, and the classes that a set of them holds."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from .._base.types import Array, Labels
from .._input.image import Image, ImageLike, is_instance, is_path
from .._io import check_aligned
from .._io.reading import read_label_raster, whole_numbers

MAX_CLASSES = 256
#: The code of a site that the mask itself marks as having no value.
BLANK = -1
#: A colour's code is 0xRRGGBB, so a grey's code is a multiple of this.
_GREY = 0x010101
#: A code that covers less of the masks than this is not suspected of being unpainted.
_MIN_CANVAS = 0.15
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
        raster = None
        if is_path(mask) or is_instance(mask, "PIL.Image", "Image"):
            raster = read_label_raster(mask, image.raster)
            name = raster.name if is_path(mask) else getattr(mask, "filename", "") or name
            mask = raster.values
        values = np.asanyarray(mask)
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{name} holds {values.dtype} values, but labels are whole numbers")
        blank, values = np.ma.getmask(values), np.ma.getdata(values)
        if values.dtype.kind == "f":
            blank = blank | np.isnan(values)
            values = whole_numbers(np.where(blank, 0, values), name)
        shape = image.user_shape
        if values.shape == (*shape, 2) and values.dtype.kind == "u":
            # Grey with alpha.
            blank = np.broadcast_to(blank, values.shape)[..., 0] | (values[..., 1] == 0)
            values = values[..., 0]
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
        if raster and image.raster:
            check_aligned(
                replace(raster, values=codes.reshape(shape), has_channels=False), image.raster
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
    def decide(
        cls, counts: dict[int, int], kind: str, ignore_label: Any, is_canvas: Callable[[int], bool]
    ) -> Self:
        """From the pixel counts of a whole training set. `is_canvas` asks the images."""
        if isinstance(ignore_label, str) and ignore_label == "auto":
            ignored = _automatic(counts, kind, is_canvas)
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


def _automatic(counts: dict[int, int], kind: str, is_canvas: Callable[[int], bool]) -> int | None:
    """The unlabelled code, if there is one. An error says what to pass if that is not clear."""
    codes, unit = sorted(set(counts) - {BLANK}), _GREY if kind == "colours" else 1
    white, total = 255 * unit, sum(counts.values())

    def is_unpainted(code: int) -> bool:
        share = counts.get(code, 0) / total
        return len(codes) > 2 and (share > 0.9 or (share > _MIN_CANVAS and is_canvas(code)))

    def question(code: int) -> ValueError:
        name = {0: "black", white: "white"}[code] if kind == "colours" else code
        return ValueError(
            f"{name} covers {counts[code] / total:.1%} of the masks, and may be an unpainted "
            f"canvas or a real class; pass ignore_label={code // unit} if it is unlabelled, or "
            "ignore_label=None if it is a class"
            + " (ignore_label=255 if 255 is then unlabelled)"
            * (code == 0 and 255 in codes)
        )

    if codes and codes[0] <= -128:
        raise ValueError(
            f"the masks hold {codes[0]}, which may be a no-data value that they do not declare; "
            f"pass ignore_label={codes[0]} if it is unlabelled, or ignore_label=None if not"
        )
    if is_unpainted(0):
        raise question(0)
    if kind == "booleans" or codes == [0, white]:
        return None
    # Among real colours, white is as likely to be a class as any other.
    if any(code % unit for code in codes):
        if is_unpainted(white):
            raise question(white)
        return None
    others = np.array([code for code in codes if code != white]) // unit
    if white not in codes or len(others) < 2 or (step := np.median(np.diff(others))) <= 2:
        return white
    # Classes that are spread out to be seen, as in 0, 128 and 255, end at 255. Void stands apart.
    gap = np.abs(255 - others).min() / step
    if gap >= 4 or is_unpainted(white):
        return white
    if gap > 1.6:
        raise question(white)
    return None

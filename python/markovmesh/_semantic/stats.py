"""What one pass over a training set shows: its classes, their sizes, and some of its pixels."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from .._base.types import Array, Floats
from .._input.image import Image, Pixels
from .._input.spec import InputSpec
from .canvas import is_canvas
from .examples import Examples
from .masks import BLANK, Annotation, Classes, check_same_kind

#: The pixels that are kept, over all images, to learn how colours are spread.
_SUBSAMPLE_PIXELS = 1 << 17


@dataclass(frozen=True)
class DatasetStats:
    spec: InputSpec
    classes: Classes
    sizes: Floats  #: (classes,): labelled pixels
    #: (classes,): the chance that a class's pixel has another class's pixel next in some direction
    roughness: Floats
    #: The share of the labels' outlines on which they meet another class, and not a blank.
    contact: float
    labelled: list[int]  #: the places of the images that have any label
    pixels: int
    subsample: Pixels  #: some pixels of every image, in one row

    @classmethod
    def of(cls, examples: Examples, ignore_label: Any) -> Self:
        counts, borders = Counter[int](), Counter[tuple[int, int]]()
        subsamples, held, spec, kind, first = [], [], None, "", ""
        for _, image, annotation in examples.read("checking"):
            spec = spec or InputSpec.of(image)
            spec.check(image, grey_is_colour=True)
            if image.channels > spec.channels or spec.magnitude == 0:
                spec = InputSpec.of(image)
            check_same_kind(annotation, kind or annotation.kind, first)
            if kind in ("", "booleans"):
                kind, first = annotation.kind, annotation.name
            pixels = image.read() if _may_have_gaps(image) else None
            own = _observed(annotation, pixels).counts()
            counts.update(own)
            held.append(set(own))
            borders.update(_borders(annotation.codes))
            subsamples.append(some_pixels(image, len(examples)))
        assert spec is not None
        classes = Classes.decide(counts, kind, ignore_label, partial(is_canvas, examples))
        sizes = np.array([counts[code] for code in classes.codes.tolist()], np.float64)
        edges = dict.fromkeys(classes.codes.tolist(), 0.0)
        for pair, count in borders.items():
            if set(pair) <= edges.keys():
                edges[pair[0]] += count
                edges[pair[1]] += count
        roughness = np.array(list(edges.values())) / (2 * spec.ndim * sizes)
        outlines = sum(count * len(edges.keys() & pair) for pair, count in borders.items())
        labelled = [place for place, codes in enumerate(held) if codes & edges.keys()]
        row = np.concatenate([np.broadcast_to(g, (len(g), spec.channels)) for g in subsamples])
        return cls(
            spec,
            classes,
            sizes,
            roughness,
            sum(edges.values()) / max(outlines, 1),
            labelled,
            counts.total(),
            Pixels(row[None, None], None),
        )

    @property
    def area(self) -> float:
        return float(self.sizes.sum())

    @property
    def is_sparse(self) -> bool:
        """Whether the labels are strokes or points, not masks."""
        return self.area < 0.2 * self.pixels

    @property
    def has_many_images(self) -> bool:
        """Whether the images show what is usually where, and some of them can be held out."""
        return len(self.labelled) >= 8

    @property
    def is_rich(self) -> bool:
        """Whether there are labels enough, in places enough, to learn wide context from."""
        return self.area >= 1 << 19 and (self.has_many_images or not self.is_sparse)

    @property
    def is_strokes(self) -> bool:
        """Whether the labels show neither where classes meet nor enough of their wide context."""
        are_apart = self.contact < 0.1 and self.area < 0.8 * self.pixels
        return (self.is_sparse or are_apart) and not self.is_rich


def _may_have_gaps(image: Image) -> bool:
    return image.dtype.kind == "f" or image.mask is not None or np.ma.is_masked(image.source)


def _observed(annotation: Annotation, pixels: Pixels | None) -> Annotation:
    """A label on a pixel that has no data teaches nothing."""
    if pixels is None or (present := pixels.present()) is None:
        return annotation
    return replace(annotation, codes=np.where(present, annotation.codes, np.int8(BLANK)))


def _borders(codes: Array) -> dict[tuple[int, int], int]:
    """About how often each two different codes are neighbours."""
    found = Counter[tuple[int, int]]()
    # A large mask is judged by some of its lines.
    skip = 1 + codes.size // (1 << 16)
    for axis in range(3):
        lines = np.moveaxis(codes, axis, -1)[:, ::skip]
        earlier, later = lines[..., :-1], lines[..., 1:]
        differs = earlier != later
        pairs = Counter(zip(earlier[differs].tolist(), later[differs].tolist(), strict=True))
        found.update({pair: count * codes.size // lines.size for pair, count in pairs.items()})
    return found


def some_pixels(image: Image, images: int) -> Floats:
    """(pixels, channels): pixels that have data, from all over one of this many `images`."""
    count = max(16, _SUBSAMPLE_PIXELS // images * 8 // max(8, image.channels))
    step = max(1, int((math.prod(image.shape) / count) ** (1 / len(image.user_shape))))
    for stride in step, max(1, step // 8), 1:
        pixels = image.read((slice(None, None, stride),) * 3)
        present = pixels.present()
        values = (
            pixels.values.reshape(-1, image.channels) if present is None else pixels.values[present]
        )
        if len(values) >= count // 16:
            break
    return np.asarray(values[:: 1 + len(values) // (2 * count)], np.float64)

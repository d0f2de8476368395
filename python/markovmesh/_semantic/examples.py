"""A training set: images with their masks, read one pair at a time, and what holds for all."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _io
from .._base import progress
from .._base.parallel import read_ahead
from .._base.types import Array, Floats
from .._input.image import ChannelAxis, Image, ImageLike, Layout, Pixels, as_image, is_path
from .._input.source import ImageInput
from .._input.spec import InputSpec
from .masks import BLANK, Annotation, Classes, check_same_kind

#: The values that are kept, over all images, to learn how colours are spread.
_GLANCED = 1 << 17


def listed(images: ImageLike) -> ImageLike:
    """A folder's image files in the order of their names, and anything else as it is."""
    if is_path(images) and Path(images).is_dir():
        from .._input.pairing import image_files

        return image_files(Path(images))
    return images


class Example(NamedTuple):
    place: int
    image: Image
    annotation: Annotation


class Examples:
    """Lists pair by position, and folders by name."""

    def __init__(
        self,
        images: ImageLike,
        masks: ImageLike,
        mask: ImageLike | None,
        channel_axis: ChannelAxis,
        known: Layout | None = None,
    ) -> None:
        sides = [listed(images), listed(masks)]
        has_folder = sides[0] is not images or sides[1] is not masks
        sides = [list(side) if isinstance(side, list | tuple) else [side] for side in sides]
        if has_folder:
            from .._input.pairing import pair_files

            if not all(is_path(item) for side in sides for item in side):
                raise TypeError("a folder pairs by name with files only, not with arrays")
            sides = list(pair_files(*([Path(item) for item in side] for side in sides)))
        self._images, self._masks = sides
        if len(self._images) != len(self._masks) or not self._images:
            raise ValueError(
                f"there are {len(self._masks)} masks for {len(self._images)} images; "
                "give at least one image, and one mask for each"
            )
        self._valid = list(mask) if isinstance(mask, list | tuple) else [mask] * len(self._images)
        if len(self._valid) != len(self._images):
            raise ValueError(f"mask= has {len(self._valid)} entries for {len(self._images)} images")
        self._channel_axis, self._known = channel_axis, known
        self._only: Example | None = None

    def __len__(self) -> int:
        return len(self._images)

    def read(self, stage: str, places: Iterable[int] | None = None) -> Iterator[Example]:
        places = list(range(len(self)) if places is None else places)
        sources = (self._images[place] for place in places)
        paths = (ImageInput(one).path for one in sources)
        examples = read_ahead(lambda place: self._only or self._open(place), places, paths)
        for done, example in enumerate(examples, 1):
            if len(self) == 1:
                self._only = example
            yield example
            progress.report(stage, done, len(places))

    def _open(self, place: int) -> Example:
        image = as_image(self._images[place], self._valid[place], self._channel_axis, self._known)
        image = image if image.raster else replace(image, name=f"image {place}")
        annotation = Annotation.read(self._masks[place], image, f"mask {place}")
        if image.raster and is_path(mask := self._masks[place]):
            placed = replace(_io.read(mask), values=annotation.codes.reshape(image.user_shape))
            _io.check_aligned(replace(placed, has_channels=False), image.raster)
        return Example(place, image, annotation)


@dataclass(frozen=True)
class Survey:
    """What one pass over the training set shows."""

    signature: InputSpec
    classes: Classes
    sizes: Floats  #: (classes,): labelled pixels
    #: (classes,): the chance that a class's pixel has another class's pixel next in some direction
    roughness: Floats
    labelled: list[int]  #: the places of the images that have any label
    pixels: int
    subsample: Pixels  #: some pixels of every image, in one row

    @classmethod
    def of(cls, examples: Examples, ignore_label: Any) -> Self:
        counts, borders = Counter[int](), Counter[tuple[int, int]]()
        glances, held, signature, kind, first = [], [], None, "", ""
        for _, image, annotation in examples.read("checking"):
            signature = signature or InputSpec.of(image)
            signature.check(image, grey_is_colour=True)
            if image.channels > signature.channels or signature.magnitude == 0:
                signature = InputSpec.of(image)
            check_same_kind(annotation, kind or annotation.kind, first)
            if kind in ("", "booleans"):
                kind, first = annotation.kind, annotation.name
            pixels = image.read() if _may_have_gaps(image) else None
            own = _observed(annotation, pixels).counts()
            counts.update(own)
            held.append(set(own))
            borders.update(_borders(annotation.codes))
            glances.append(_subsample(image, max(16, _GLANCED // len(examples))))
        assert signature is not None
        classes = Classes.decide(counts, kind, ignore_label)
        sizes = np.array([counts[code] for code in classes.codes.tolist()], np.float64)
        edges = dict.fromkeys(classes.codes.tolist(), 0.0)
        for pair, count in borders.items():
            if set(pair) <= edges.keys():
                edges[pair[0]] += count
                edges[pair[1]] += count
        roughness = np.array(list(edges.values())) / (2 * signature.ndim * sizes)
        labelled = [place for place, codes in enumerate(held) if codes & edges.keys()]
        row = np.concatenate([np.broadcast_to(g, (len(g), signature.channels)) for g in glances])
        return cls(
            signature,
            classes,
            sizes,
            roughness,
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


def _subsample(image: Image, count: int) -> Floats:
    """(pixels, channels): about `count` pixels that have data, from all over the image."""
    count = max(16, count * 8 // max(8, image.channels))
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

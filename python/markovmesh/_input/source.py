"""One image or a list of them, opened one at a time."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.parallel import read_ahead
from .image import (
    Image,
    ImageLike,
    Layout,
    LazyImage,
    as_image,
    is_dask,
    is_instance,
    is_path,
)
from .options import Reading, as_options
from .results import UserAxes, over_time
from .time_lapse import TimeLapse, TimePoint, as_time_lapse

#: The most time points of one time-lapse that a model without labels is fitted to.
_MAX_TIME_POINTS = 32


def one_each(given: ImageLike | None, images: int, name: str) -> list[Any]:
    """A list with an item for each image, from such a list or from one item for them all."""
    items = list(given) if isinstance(given, list | tuple) else [given] * images
    if len(items) != images:
        raise ValueError(f"there are {len(items)} {name} for {images} images")
    return items


Opener = Callable[[ImageLike, ImageLike | None, Reading, Layout | None], Image]


class ImageInput(NamedTuple):
    """An image that is not yet opened, with its own mask."""

    image: ImageLike
    mask: ImageLike | None = None
    reading: Reading = "auto"

    @property
    def path(self) -> str | None:
        if isinstance(self.image, LazyImage):
            return self.image.path
        return os.fspath(self.image) if is_path(self.image) else None

    def open(self) -> Image:
        return as_image(*self)


def inputs_of(images: list[Any], masks: list[Any], reading: Reading) -> list[ImageInput]:
    # Two threads must not both be the first to read one picture.
    for picture in (each for each in images + masks if is_instance(each, "PIL.Image", "Image")):
        picture.load()
    return [ImageInput(image, mask, reading) for image, mask in zip(images, masks, strict=True)]


class ImageSource(Sequence[Image]):
    """One image or several. Each is opened when it is asked for, so files are not all in memory.

    Each time point of a time-lapse counts as an image.
    """

    def __init__(
        self,
        images: ImageLike,
        mask: ImageLike | None = None,
        reading: Reading = "auto",
        known: Layout | None = None,
        opener: Opener = as_image,
    ) -> None:
        self._opener = opener
        self.is_list = isinstance(images, list | tuple)
        listed = list(images) if self.is_list else [images]
        options = as_options(reading)
        self.inputs: list[ImageInput] = []
        #: For each of the user's images: its places in `inputs`, and the time-lapse if it is one.
        self.groups: list[tuple[range, TimeLapse | None]] = []
        for item in inputs_of(listed, one_each(mask, len(listed), "masks"), options):
            start, lapse = len(self.inputs), as_time_lapse(item.image, item.mask, options, known)
            if lapse is None:
                self.inputs.append(item)
            else:
                self.inputs += [ImageInput(TimePoint(lapse, time)) for time in range(len(lapse))]
            self.groups.append((range(start, len(self.inputs)), lapse))
        self._user_axes: dict[int, UserAxes | None] = {}
        self._known = known
        self._check: Callable[[Image], Image] = lambda image: image

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def has_dask(self) -> bool:
        lapses = (lapse.raster.values for _, lapse in self.groups if lapse)
        images = (*lapses, *(item.image for item in self.inputs))
        return any(is_dask(one.source if isinstance(one, Image) else one) for one in images)

    def __getitem__(self, index: int) -> Image:  # type: ignore[override]
        image = self._opener(*self.inputs[index], self._known)
        if not isinstance(self.inputs[index].image, Image | LazyImage):
            self._user_axes[index] = UserAxes.of(image.raster)
        if len(self) == 1:
            # One file is read once, however many passes are made over it.
            self.inputs[0] = ImageInput(image)
        return self._check(image)

    def __iter__(self) -> Iterator[Image]:
        return read_ahead(self.__getitem__, range(len(self)), (item.path for item in self.inputs))

    def mapped(self, check: Callable[[Image], Image]) -> "ImageSource":
        """The same images, each passed through `check` when it is opened."""
        images = copy.copy(self)
        images._check = lambda image: check(self._check(image))
        return images

    def for_training(self) -> "ImageSource":
        """With only some time points of a long time-lapse, so that its length costs no memory."""
        if not any(lapse and len(lapse) > _MAX_TIME_POINTS for _, lapse in self.groups):
            return self
        images = copy.copy(self)
        images._user_axes = {}
        images.inputs = [
            self.inputs[own[at]]
            for own, _ in self.groups
            for at in np.linspace(0, len(own) - 1, min(len(own), _MAX_TIME_POINTS), dtype=int)
        ]
        return images

    def like_input(self, results: list[Any], as_picture: Callable[[Any], Any] | None = None) -> Any:
        """A list for a list, and the result itself for one image, each with the user's axes.

        `as_picture` marks results as images, and places their channels where no axes are named.
        """
        joined = []
        for places, lapse in self.groups:
            axes = UserAxes.of(lapse.raster) if lapse else self._user_axes.get(places[0])
            own = results[places.start : places.stop]
            own = list(map(as_picture, own)) if as_picture and not axes else own
            result = over_time(own) if lapse else own[0]
            joined.append(axes.restore(result, is_image=bool(as_picture)) if axes else result)
        return joined if self.is_list else joined[0]

"""One image or a list of them, opened one at a time."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .._base.parallel import read_ahead
from .image import (
    ChannelAxis,
    Image,
    ImageLike,
    Layout,
    LazyImage,
    as_image,
    is_dask,
    is_instance,
    is_path,
)


def one_each(given: ImageLike | None, images: int, name: str) -> list[Any]:
    """A list with an item for each image, from such a list or from one item for them all."""
    items = list(given) if isinstance(given, list | tuple) else [given] * images
    if len(items) != images:
        raise ValueError(f"there are {len(items)} {name} for {images} images")
    return items


Opener = Callable[[ImageLike, ImageLike | None, ChannelAxis, Layout | None], Image]


class ImageInput(NamedTuple):
    """An image that is not yet opened, with its own mask."""

    image: ImageLike
    mask: ImageLike | None = None
    channel_axis: ChannelAxis = "auto"

    @property
    def path(self) -> str | None:
        if isinstance(self.image, LazyImage):
            return self.image.path
        return os.fspath(self.image) if is_path(self.image) else None

    def open(self) -> Image:
        return as_image(*self)


class ImageSource(Sequence[Image]):
    """One image or several. Each is opened when it is asked for, so files are not all in memory."""

    def __init__(
        self,
        images: ImageLike,
        mask: ImageLike | None = None,
        channel_axis: ChannelAxis = "auto",
        known: Layout | None = None,
        opener: Opener = as_image,
    ) -> None:
        self._opener = opener
        self.is_list = isinstance(images, list | tuple)
        listed = list(images) if self.is_list else [images]
        masks = one_each(mask, len(listed), "masks")
        # Two threads must not both be the first to read one picture.
        for picture in (each for each in listed + masks if is_instance(each, "PIL.Image", "Image")):
            picture.load()
        self.inputs = [ImageInput(a, b, channel_axis) for a, b in zip(listed, masks, strict=True)]
        self._known = known
        self._check: Callable[[Image], Image] = lambda image: image

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def has_dask(self) -> bool:
        images = (item.image for item in self.inputs)
        return any(is_dask(one.source if isinstance(one, Image) else one) for one in images)

    def __getitem__(self, index: int) -> Image:  # type: ignore[override]
        image = self._opener(*self.inputs[index], self._known)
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

    def like_input(self, results: list[Any]) -> Any:
        """A list for a list, and the result itself for one image."""
        return results if self.is_list else results[0]

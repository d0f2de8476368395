"""One image or a list of them, opened one at a time."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._base.parallel import read_ahead
from .image import ChannelAxis, Image, ImageLike, Layout, as_image, is_dask


def one_each(given: ImageLike | None, images: int, name: str) -> list[Any]:
    """A list with an item for each image, from such a list or from one item for them all."""
    items = list(given) if isinstance(given, list | tuple) else [given] * images
    if len(items) != images:
        raise ValueError(f"there are {len(items)} {name} for {images} images")
    return items


Opener = Callable[[ImageLike, ImageLike | None, ChannelAxis, Layout | None], Image]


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
        self._items = list(images) if self.is_list else [images]
        self._masks = one_each(mask, len(self._items), "masks")
        self._channel_axis = channel_axis
        self._known = known
        self._check: Callable[[Image], Image] = lambda image: image

    def __len__(self) -> int:
        return len(self._items)

    @property
    def has_dask(self) -> bool:
        return any(
            is_dask(item.source if isinstance(item, Image) else item) for item in self._items
        )

    def __getitem__(self, index: int) -> Image:  # type: ignore[override]
        image = self._opener(
            self._items[index], self._masks[index], self._channel_axis, self._known
        )
        if len(self._items) == 1:
            # One file is read once, however many passes are made over it.
            self._items[0] = image
        return self._check(image)

    def __iter__(self) -> Iterator[Image]:
        return read_ahead(self.__getitem__, range(len(self)), self._items)

    def mapped(self, check: Callable[[Image], Image]) -> "ImageSource":
        """The same images, each passed through `check` when it is opened."""
        images = copy.copy(self)
        images._check = lambda image: check(self._check(image))
        return images

    def like_input(self, results: list[Any]) -> Any:
        """A list for a list, and the result itself for one image."""
        return results if self.is_list else results[0]

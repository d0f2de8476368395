"""Collections of images, and working through them on several threads."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from .._base import parallel, progress
from .._input.image import ChannelAxis, Image, ImageLike, as_image, is_instance, is_path
from . import remote
from .remote import Held

T = TypeVar("T")
R = TypeVar("R")


class Item(NamedTuple):
    """An image that is not yet opened."""

    image: ImageLike
    mask: ImageLike | None = None
    channel_axis: ChannelAxis = "auto"

    @property
    def path(self) -> str | None:
        if isinstance(self.image, Held):
            return self.image.path
        return os.fspath(self.image) if is_path(self.image) else None

    def open(self) -> Image:
        image = self.image.compute() if isinstance(self.image, Held) else self.image
        return as_image(image, self.mask, self.channel_axis)


def items_of(images: Any, mask: ImageLike | None, channel_axis: ChannelAxis) -> list[Item]:
    """One image, any iterable of them, or an array whose first axis counts them."""
    is_one = _is_one(images, channel_axis)
    listed = [images] if is_one else remote.listed(images)
    has_own_masks = isinstance(mask, list | tuple) or (not is_one and getattr(mask, "ndim", 0) == 3)
    masks = list(mask) if mask is not None and has_own_masks else [mask] * len(listed)
    if len(masks) != len(listed):
        raise ValueError(f"there are {len(masks)} masks for {len(listed)} images")
    # Two threads must not both be the first to read one picture.
    for picture in (each for each in listed + masks if is_instance(each, "PIL.Image", "Image")):
        picture.load()
    return [Item(image, mask, channel_axis) for image, mask in zip(listed, masks, strict=True)]


def _is_one(images: Any, channel_axis: ChannelAxis) -> bool:
    shape = getattr(images, "shape", None)
    if shape is None:
        return is_path(images) or not isinstance(images, Iterable)
    if len(shape) == 3 and channel_axis is not None:
        return channel_axis != "auto" or shape[-1] <= 4
    return len(shape) in (0, 2)


def map_batches(
    work: Callable[[Sequence[T]], list[R]], items: Sequence[T], stage: str, size: int = 8
) -> Iterator[R]:
    """Each item's result, in order. Images that Dask holds are worked on where they are."""
    held: list[Any] = [item for item in items if _is_held(item)]
    if not held:
        return _map_here(work, items, stage, size)

    def on_worker(images: list[Any], extras: list[Any]) -> list[R]:
        own: list[Any] = [Item(image, *rest) for image, rest in zip(images, extras, strict=True)]
        return [r for start in range(0, len(own), size) for r in work(own[start : start + size])]

    there = iter(
        remote.map_held(on_worker, [item.image for item in held], [item[1:] for item in held])
    )
    here = _map_here(work, [item for item in items if not _is_held(item)], stage, size)
    return (next(there if _is_held(item) else here) for item in items)


def _is_held(item: object) -> bool:
    return isinstance(item, Item) and isinstance(item.image, Held)


def _map_here(
    work: Callable[[Sequence[T]], list[R]], items: Sequence[T], stage: str, size: int
) -> Iterator[R]:
    for done, result in enumerate(parallel.map_batches(work, items, size), 1):
        progress.report(stage, done, len(items))
        yield result


def map_each(work: Callable[[T], R], items: Sequence[T], stage: str) -> Iterator[R]:
    return map_batches(lambda batch: [work(item) for item in batch], items, stage, size=2)

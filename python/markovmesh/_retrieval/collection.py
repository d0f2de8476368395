"""Collections of images, and working through them on several threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from .._base import parallel, progress
from .._input.image import ImageLike, is_path
from .._input.options import Reading, ReadOptions, as_options
from .._input.source import ImageInput, ImageSource, inputs_of, one_each
from .._io import looks_like_channels
from . import remote
from .remote import RemoteImage

T = TypeVar("T")
R = TypeVar("R")


def items_of(images: Any, mask: ImageLike | None, reading: Reading) -> list[ImageInput]:
    """One image, any iterable of them, or an array whose first axis counts them.

    The time points of a time-lapse count as images if it is given alone.
    """
    is_one = _is_one(images, options := as_options(reading))
    listed = [images] if is_one else remote.listed(images)
    if is_one:
        return ImageSource(listed, mask, options).inputs
    masks = one_each(list(mask) if getattr(mask, "ndim", 0) == 3 else mask, len(listed), "masks")  # type: ignore[arg-type]
    return inputs_of(listed, masks, options)


def _is_one(images: Any, options: ReadOptions) -> bool:
    shape, channel_axis = getattr(images, "shape", None), options.channel_axis
    if shape is None or not isinstance(images, Iterable):
        return is_path(images) or not isinstance(images, Iterable)
    if options.axes is not None:
        return len(shape) <= len(options.axes)
    if len(shape) == 3 and channel_axis is not None:
        return channel_axis != "auto" or looks_like_channels(shape)
    return len(shape) in (0, 2)


def map_batches(
    work: Callable[[Sequence[T]], list[R]], items: Sequence[T], stage: str, size: int = 8
) -> Iterator[R]:
    """Each item's result, in order. Images that Dask holds are worked on where they are."""
    held: list[Any] = [item for item in items if _is_remote(item)]
    if not held:
        return _map_here(work, items, stage, size)

    def on_worker(images: list[Any], extras: list[Any]) -> list[R]:
        own: list[Any] = [
            ImageInput(image, *rest) for image, rest in zip(images, extras, strict=True)
        ]
        return [r for start in range(0, len(own), size) for r in work(own[start : start + size])]

    there = iter(
        remote.map_remote(on_worker, [item.image for item in held], [item[1:] for item in held])
    )
    here = _map_here(work, [item for item in items if not _is_remote(item)], stage, size)
    return (next(there if _is_remote(item) else here) for item in items)


def _is_remote(item: object) -> bool:
    return isinstance(item, ImageInput) and isinstance(item.image, RemoteImage)


def _map_here(
    work: Callable[[Sequence[T]], list[R]], items: Sequence[T], stage: str, size: int
) -> Iterator[R]:
    for done, result in enumerate(parallel.map_batches(work, items, size), 1):
        progress.report(stage, done, len(items))
        yield result


def map_each(work: Callable[[T], R], items: Sequence[T], stage: str) -> Iterator[R]:
    return map_batches(lambda batch: [work(item) for item in batch], items, stage, size=2)

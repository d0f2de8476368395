"""Collections of images, and working through them on several threads."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import copy_context
from typing import Any, NamedTuple, TypeVar

from .. import _progress, _threads
from .._image import ChannelAxis, Image, ImageLike, as_image, is_path

T = TypeVar("T")
R = TypeVar("R")

#: What reading one bad image can raise.
UNREADABLE = (ValueError, TypeError, OSError, MemoryError)
#: More threads than this would only wait for the interpreter, each with an image in memory.
_MOST_THREADS = 16


class Item(NamedTuple):
    """An image that is not yet opened."""

    image: ImageLike
    mask: ImageLike | None = None
    channel_axis: ChannelAxis = "auto"

    @property
    def path(self) -> str | None:
        return os.fspath(self.image) if is_path(self.image) else None

    def open(self) -> Image:
        return as_image(*self)


def items_of(images: Any, mask: ImageLike | None, channel_axis: ChannelAxis) -> list[Item]:
    """One image, any iterable of them, or an array whose first axis counts them."""
    is_one = _is_one(images, channel_axis)
    listed = [images] if is_one else list(images)
    has_own_masks = isinstance(mask, list | tuple) or (not is_one and getattr(mask, "ndim", 0) == 3)
    masks = list(mask) if mask is not None and has_own_masks else [mask] * len(listed)
    if len(masks) != len(listed):
        raise ValueError(f"there are {len(masks)} masks for {len(listed)} images")
    if (pillow := sys.modules.get("PIL.Image")) is not None:
        # Two threads must not both be the first to read one picture.
        for picture in (each for each in listed + masks if isinstance(each, pillow.Image)):
            picture.load()
    return [Item(image, mask, channel_axis) for image, mask in zip(listed, masks, strict=True)]


def _is_one(images: Any, channel_axis: ChannelAxis) -> bool:
    shape = getattr(images, "shape", None)
    if shape is None:
        return is_path(images) or not isinstance(images, Iterable)
    if len(shape) == 3 and channel_axis is not None:
        return channel_axis != "auto" or shape[-1] <= 4
    return len(shape) in (0, 2)


def attempt(work: Callable[[T], R], item: T) -> R | Exception:
    """The result, or the error if the image is a bad one."""
    try:
        return work(item)
    except UNREADABLE as error:
        # A traceback would keep the image's pixels alive.
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)


def map_batches(
    work: Callable[[Sequence[T]], list[R]], items: Sequence[T], stage: str, size: int = 8
) -> Iterator[R]:
    """Each item's result, in order. Decoders and kernels release the interpreter's lock."""
    from concurrent.futures import Future, ThreadPoolExecutor

    threads = min(_threads.count() or os.cpu_count() or 1, _MOST_THREADS)
    size = max(1, min(size, len(items) // threads))
    batches = (items[start : start + size] for start in range(0, len(items), size))

    def quietly(batch: Sequence[T]) -> list[R]:
        with _progress.reporting(None):
            return work(batch)

    def in_threads() -> Iterator[list[R]]:
        pending: deque[Future[list[R]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            try:
                for batch in batches:
                    pending.append(pool.submit(copy_context().run, quietly, batch))
                    if len(pending) > 2 * threads:
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                pool.shutdown(cancel_futures=True)

    done = 0
    for results in in_threads() if len(items) > 1 else map(quietly, batches):
        done += len(results)
        _progress.report(stage, done, len(items))
        yield from results


def map_each(work: Callable[[T], R], items: Sequence[T], stage: str) -> Iterator[R]:
    return map_batches(lambda batch: [work(item) for item in batch], items, stage, size=2)

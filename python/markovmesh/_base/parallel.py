"""Works through many images on several threads; decoders and kernels release the interpreter."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import copy_context
from threading import Event
from typing import TypeVar

from . import progress, threads

T = TypeVar("T")
R = TypeVar("R")

#: What reading one bad image can raise.
UNREADABLE = (ValueError, TypeError, OSError, MemoryError)
#: More threads than this would only wait for the interpreter, each with an image in memory.
_MAX_THREADS = 16
#: Files of up to this many bytes are read beside others, ahead of their turn.
_SMALL_FILE = 1 << 22
_MAX_READERS = 4


def attempt(
    work: Callable[[T], R], item: T, errors: tuple[type[Exception], ...] = UNREADABLE
) -> R | Exception:
    """The result, or the error if the image is a bad one."""
    try:
        return work(item)
    except errors as error:
        # A traceback would keep the image's pixels alive.
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)


def thread_count(most: int = _MAX_THREADS) -> int:
    return min(threads.count() or os.cpu_count() or 1, most)


def in_threads(work: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """Each item's result, in order. Only a few are made ahead, and they report no progress."""
    from concurrent.futures import Future, ThreadPoolExecutor

    abandoned = Event()

    def quietly(item: T) -> R:
        threads.stop_when(abandoned)
        with progress.reporting(None):
            return work(item)

    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        try:
            for item in items:
                pending.append(pool.submit(copy_context().run, quietly, item))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            abandoned.set()
            pool.shutdown(cancel_futures=True)


def map_batches(
    work: Callable[[Sequence[T]], list[R]], items: Sequence[T], size: int = 8
) -> Iterator[R]:
    """Each item's result, in order, from `work` on batches of up to `size`."""
    if len(items) < 2:
        return iter(work(items) if items else [])
    workers = thread_count()
    size = max(1, min(size, len(items) // workers))
    batches = (items[start : start + size] for start in range(0, len(items), size))
    return (result for results in in_threads(work, batches, workers) for result in results)


def read_ahead(read: Callable[[T], R], items: Sequence[T], paths: Iterable[object]) -> Iterator[R]:
    """`map(read, items)`, on threads if they are several small files."""
    if (
        len(items) > 1
        and (workers := thread_count(_MAX_READERS)) > 1
        and all(map(_is_small_file, paths))
    ):
        return in_threads(read, items, workers)
    return map(read, items)


def _is_small_file(path: object) -> bool:
    if not isinstance(path, str | os.PathLike):
        return False
    # A file that is absent is the reader's to report.
    status = attempt(os.stat, path)
    return isinstance(status, Exception) or status.st_size <= _SMALL_FILE

"""Batching and prefetching for the stages of a stream of frames."""

from collections.abc import Iterator
from contextvars import copy_context
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

_BATCH = 12


def batched(items: Iterator[T]) -> Iterator[T]:
    """Makes several items at a time, so that each stage's code stays in the processor's caches."""
    while batch := list(islice(items, _BATCH)):
        yield from batch


def prefetched(items: Iterator[T]) -> Iterator[T]:
    """Makes the next batch on another thread while the caller uses this one."""
    from concurrent.futures import ThreadPoolExecutor

    context = copy_context()

    def make() -> list[T]:
        return context.run(list, islice(items, _BATCH))

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(make)
        while batch := coming.result():
            coming = thread.submit(make)
            yield from batch

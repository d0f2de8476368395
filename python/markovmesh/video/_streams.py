"""Ways to run the stages of a stream sooner, which leave its items as they are."""

from collections.abc import Iterator
from contextvars import copy_context
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

_BURST = 12


def in_bursts(items: Iterator[T]) -> Iterator[T]:
    """Makes several items at a time, so that each stage's code stays in the processor's caches."""
    while burst := list(islice(items, _BURST)):
        yield from burst


def made_ahead(items: Iterator[T]) -> Iterator[T]:
    """Makes the next burst on another thread while the caller uses this one."""
    from concurrent.futures import ThreadPoolExecutor

    context = copy_context()

    def make() -> list[T]:
        return context.run(list, islice(items, _BURST))

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(make)
        while burst := coming.result():
            coming = thread.submit(make)
            yield from burst

"""Lets long work tell whoever is listening how far it has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("markovmesh_progress", default=None)


@contextmanager
def reporting(callback: Listener | None) -> Iterator[None]:
    """Call `callback(stage, done, total)` as work inside the block advances."""
    token = _listener.set(callback)
    try:
        yield
    finally:
        _listener.reset(token)


def report(stage: str, done: int, total: int) -> None:
    if (listener := _listener.get()) is not None:
        listener(stage, done, total)

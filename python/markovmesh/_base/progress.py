"""Lets long work tell whoever is listening how far it has come."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Listener = Callable[[str, int, int], None]

_SECONDS_BEFORE_A_BAR = 0.3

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


def each(steps: Sequence[T], stage: str) -> Iterator[T]:
    """The steps, with a report before each and after the last, if there are several."""
    for done, step in enumerate(steps):
        if len(steps) > 1:
            report(stage, done, len(steps))
        yield step
    if len(steps) > 1:
        report(stage, len(steps), len(steps))


class Bar:
    """A listener that shows the current stage as a bar on standard error."""

    def __init__(self, *, hidden: bool = False) -> None:
        self._hidden = hidden
        self._bar: Any = None

    def __call__(self, stage: str, done: int, total: int) -> None:
        if self._hidden:
            return
        from tqdm import tqdm

        if self._bar is None or stage != self._stage or done < self._bar.n:
            self.close()
            self._stage: str = stage
            self._bar = tqdm(
                desc=stage,
                total=total,
                leave=False,
                delay=_SECONDS_BEFORE_A_BAR,
            )
        self._bar.total = total
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


@contextmanager
def progress(callback: Listener | None = None) -> Iterator[None]:
    """Show bars for long work inside the block, or else call `callback(stage, done, total)`."""
    bar = Bar()
    try:
        with reporting(callback or bar):
            yield
    finally:
        bar.close()

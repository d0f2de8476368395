"""How many threads the extension may use; it asks `count` at the start of each call."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from threading import Event

from .. import _native

_count = ContextVar("markovmesh_threads", default=0)
_abandoned: ContextVar[Event | None] = ContextVar("markovmesh_abandoned", default=None)


def stop_when(flag: Event) -> None:
    """End this context's work at its next kernel once `flag` is set, as Ctrl-C would."""
    _abandoned.set(flag)


def count() -> int:
    """The current limit, where 0 means one thread per core."""
    if (flag := _abandoned.get()) is not None and flag.is_set():
        raise KeyboardInterrupt
    return _count.get()


_native.set_thread_source(count)


@contextmanager
def limit(n_jobs: int | None) -> Iterator[None]:
    """Use `n_jobs` threads: None leaves the limit as it is, and -1 means every core."""
    if n_jobs is None:
        yield
        return
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs is {n_jobs!r}; use a number of threads, or None for every core")
    cores = os.cpu_count() or 1
    token = _count.set(min(int(n_jobs), 4 * cores) if n_jobs > 0 else max(1, cores + 1 + n_jobs))
    try:
        yield
    finally:
        _count.reset(token)

"""Runs one job at a time off the caller's thread. A newer job supersedes the one before."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event
from typing import Any, Protocol

import markovmesh


class Listener(Protocol):
    def post(self, call: Callable[[], None]) -> None:
        """From any thread: have `call` run on the thread that submits. So do the others."""

    def advanced(self, stage: str, done: int, total: int) -> None: ...

    def failed(self, message: str) -> None: ...

    def settled(self) -> None:
        """A job has ended, however."""


class _Cancelled(BaseException):
    """No handler of bad input catches it."""


def describe(error: BaseException) -> str:
    """One sentence for the user. What is not about their input is also logged in full."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return "there is not enough memory; zoom in, or crop the image"
    if isinstance(error, ValueError | TypeError | OSError | ImportError) and str(error):
        return " ".join(str(error).split())
    logging.getLogger(__name__).error("a job failed", exc_info=error)
    return " ".join(f"{type(error).__name__}: {error}".split())


class Runner:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._pool = ThreadPoolExecutor(1, "markovmesh")
        self._current: Event | None = None

    @property
    def is_busy(self) -> bool:
        return self._current is not None

    def submit(self, work: Callable[[], Any], finish: Callable[[Any], None]) -> None:
        """`finish` gets the result, unless the job has been superseded or cancelled by then."""
        self.cancel()
        self._current = Event()
        self._pool.submit(self._run, self._current, work, finish)

    def cancel(self) -> None:
        """The job stops at its next report of progress."""
        if self._current:
            self._current.set()
        self._current = None

    def _run(self, stop: Event, work: Callable[[], Any], finish: Callable[[Any], None]) -> None:
        def report(stage: str, done: int, total: int) -> None:
            if stop.is_set():
                raise _Cancelled
            self._listener.post(partial(self._advance, stop, stage, done, total))

        try:
            with markovmesh.progress(report):
                report("starting", 0, 0)
                ending = partial(finish, work())
        except _Cancelled:
            return
        except BaseException as error:
            ending = partial(self._listener.failed, describe(error))
        if not stop.is_set():
            self._listener.post(partial(self._end, stop, ending))

    def _advance(self, stop: Event, stage: str, done: int, total: int) -> None:
        if not stop.is_set():
            self._listener.advanced(stage, done, total)

    def _end(self, stop: Event, ending: Callable[[], None]) -> None:
        if stop.is_set():
            return
        self._current = None
        try:
            ending()
        except Exception as error:
            self._listener.failed(describe(error))
        self._listener.settled()

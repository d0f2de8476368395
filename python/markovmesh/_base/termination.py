"""Lets `finally` blocks run when the process is told to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """SIGTERM or SIGHUP unwinds the block, and only then ends the process as it would have.

    A signal that the program handles or ignores is left to it. Only the main thread gets signals.
    """
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    known = (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP") if is_main)
    taken = [number for number in known if number and signal.getsignal(number) is signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, unwind)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])

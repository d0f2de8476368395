"""Silence for a decoder's remarks on things that are handled here."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_log_messages(library: str, containing: str) -> Iterator[None]:
    """Drop the library's log records that contain this text, while the block runs."""

    def keep(record: logging.LogRecord) -> bool:
        return containing not in record.getMessage()

    logger = logging.getLogger(library)
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)

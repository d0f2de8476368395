"""Writing a file so that it is either complete or as it was."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .formats import split_name
from .raster import StrPath


@contextmanager
def atomic_write(path: StrPath) -> Iterator[Path]:
    """Yield the path of an empty file, which replaces `path` if the block ends without error.

    It is hidden, lies beside the target and has the same extension. A replaced file keeps its
    permissions, and a symbolic link keeps pointing at it.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is a folder or a device; give the name of a file")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", os.fspath(path))
    _, suffix = split_name(Path(path))
    temporary = target.with_name(f".partial-{os.urandom(8).hex()}{suffix}")
    try:
        temporary.touch(exist_ok=False)
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        if temporary.exists():
            temporary.unlink()

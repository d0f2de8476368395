"""Writing a file so that it is either complete or as it was."""

import errno
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._base.termination import unwinding_on_termination
from . import sidecars
from .formats import Format, format_of, split_name
from .raster import StrPath


@contextmanager
def atomic_write(path: StrPath) -> Iterator[Path]:
    """Yield the path of an empty file, which replaces `path` if the block ends without error.

    It is hidden, lies beside the target and has the same extension. A replaced file keeps its
    permissions, and a symbolic link keeps pointing at it. A raster's old sidecars are removed.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is a folder or a device; give the name of a file")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", os.fspath(path))
    _, suffix = split_name(Path(path))
    temporary = target.with_name(f".partial-{os.urandom(8).hex()}{suffix}")
    # GDAL puts here what a GeoTIFF's own tags cannot hold, such as some projections.
    notes = Path(f"{temporary}.aux.xml")
    with unwinding_on_termination():
        try:
            temporary.touch(exist_ok=False)
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            is_raster = format_of(Path(path)) in (Format.TIFF, Format.PNG, Format.JPEG)
            names = {Path(path).absolute(), target} if is_raster else set()
            stale = [file for name in names for file in sidecars.of_old_raster(name)]
            temporary.replace(target)
            for file in stale:
                file.unlink(missing_ok=True)
            if notes.exists():
                notes.replace(f"{os.fspath(path)}.aux.xml")
        except OSError as error:
            if error.errno is None:
                raise OSError(f"{path} cannot be written: {error}") from error
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        finally:
            for file in filter(Path.exists, (temporary, notes)):
                file.unlink()


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces all of `path` if the block ends without error."""
    target = path.resolve()
    temporary = target.with_name(f".partial-{os.urandom(8).hex()}")
    old = target.with_name(f".replaced-{os.urandom(8).hex()}")
    with unwinding_on_termination():
        try:
            temporary.mkdir()
            yield temporary
            if target.exists():
                target.rename(old)
            temporary.rename(target)
        except OSError as error:
            raise OSError(f"{path} cannot be written: {error.strerror or error}") from error
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
            for folder in filter(Path.exists, (temporary, old)):
                shutil.rmtree(folder)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other process is updating `path`. The lock dies with the process."""
    target = path.resolve()
    name = target.with_name(f".{target.name}.lock")
    if sys.platform == "win32":
        while True:
            with suppress(FileExistsError):
                descriptor = os.open(name, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
                break
            time.sleep(0.1)
        with os.fdopen(descriptor):
            yield
        return
    import fcntl

    while True:
        with name.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            # The last holder removes the file, and a lock on a removed file keeps nobody out.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fileno()), name.stat()):
                    held = os.dup(file.fileno())
                    break
    try:
        yield
    finally:
        name.unlink(missing_ok=True)
        os.close(held)

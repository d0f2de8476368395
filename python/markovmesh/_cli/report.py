"""What a command tells its user: results, warnings, errors and progress, as text or JSON."""

import json
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import click
from tqdm import tqdm

from .._progress import Bar, reporting

T = TypeVar("T")

BAD_INPUT = (ValueError, TypeError, OSError, ImportError, MemoryError)


class Report:
    """Prints each event as one line, and keeps them all for `--json`."""

    def __init__(self, *, as_json: bool, quiet: bool) -> None:
        self._as_json = as_json
        self._quiet = quiet
        self._hides_bars = quiet or not sys.stderr.isatty()
        self._bar = Bar(hidden=self._hides_bars)
        self.record: dict[str, Any] = {"results": [], "skipped": [], "warnings": [], "errors": []}

    def result(self, line: str, details: dict[str, Any]) -> None:
        """One finished piece of work."""
        self.record["results"].append(details)
        if not (self._as_json or self._quiet):
            self._print(line, err=False)

    def skipped(self, names: Sequence[str], reason: str) -> None:
        """Files that were passed over, which is not an error."""
        self.record["skipped"] += [{"input": name, "reason": reason} for name in names]
        if names and not self._quiet:
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            self._print(f"skipped {names[0]}{others}: {reason}")

    def warning(self, message: str) -> None:
        """Something to know about a result; said once."""
        if message not in self.record["warnings"]:
            self.record["warnings"].append(message)
            self._print(f"warning: {message}")

    def error(self, message: str, name: str | None = None) -> None:
        """A failure of the input `name`, or of the whole command."""
        if name is not None and name not in message:
            message = f"{name}: {message}"
        self.record["errors"].append({"input": name, "message": message})
        self._print(f"error: {message}")

    @contextmanager
    def attempting(self, name: str | None = None) -> Iterator[None]:
        """Report bad input within the block as a failure of `name`, and carry on after it."""
        try:
            yield
        except BAD_INPUT as error:
            self.error(_describe(error), name)
        finally:
            self._bar.close()

    def each(self, items: Sequence[T], stage: str) -> Iterator[T]:
        """The items, with a progress bar if there are several."""
        self._bar.close()
        hidden = self._hides_bars or len(items) < 2
        with tqdm(desc=stage, total=len(items), leave=False, disable=hidden) as bar:
            for item in items:
                yield item
                bar.update()

    def progress(self, stage: str, done: int, total: int) -> None:
        """Show how far the library's own work has come."""
        self._bar(stage, done, total)

    def _print(self, text: str, *, err: bool = True) -> None:
        # A file's name may hold line breaks, terminal codes, or bytes that are not text.
        line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
        self._bar.close()
        with tqdm.external_write_mode():
            click.echo(line, err=err)


@contextmanager
def run_reported(*, as_json: bool, quiet: bool) -> Iterator[Report]:
    """Run a command's body. It exits with status 1 if anything in it failed."""
    report = Report(as_json=as_json, quiet=quiet)
    with warnings.catch_warnings(), reporting(report.progress), report.attempting():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_, **__: report.warning(str(message))
        yield report
    if as_json:
        click.echo(json.dumps(report.record, indent=2, allow_nan=False))
    if report.record["errors"]:
        raise click.exceptions.Exit(1)


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__

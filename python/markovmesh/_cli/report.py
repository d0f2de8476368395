"""What a command tells its user: results, warnings, errors and progress, as text or JSON."""

import json
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import click

from .._base.parallel import UNREADABLE
from .._base.progress import Bar, reporting

T = TypeVar("T")

BAD_INPUT = (*UNREADABLE, ImportError)


class Report:
    """Prints each event as one line, and keeps them all for `--json`."""

    def __init__(self, *, as_json: bool, quiet: bool) -> None:
        self.as_json = as_json
        self._quiet = quiet
        self._hides_bars = quiet or not sys.stderr.isatty()
        self._bar = Bar(hidden=self._hides_bars)
        self.record: dict[str, Any] = {"results": [], "skipped": [], "warnings": [], "errors": []}

    def result(self, line: str, details: dict[str, Any]) -> None:
        """One finished piece of work."""
        self.record["results"].append(details)
        self.say(line)

    def say(self, line: str) -> None:
        """A line of results for the eye."""
        if not (self.as_json or self._quiet):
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
        if self._hides_bars or len(items) < 2:
            yield from items
            return
        from tqdm import tqdm

        with tqdm(desc=stage, total=len(items), leave=False) as bar:
            for item in items:
                yield item
                bar.update()

    def successes(
        self, names: Sequence[str], outcomes: Iterable[T | Exception], stage: str
    ) -> Iterator[T]:
        """The outcomes that are not errors; those are reported under their names."""
        for name, outcome in zip(self.each(names, stage), outcomes, strict=True):
            self._bar.close()
            if isinstance(outcome, Exception):
                self.error(_describe(outcome), name)
            else:
                yield outcome

    def progress(self, stage: str, done: int, total: int) -> None:
        """Show how far the library's own work has come."""
        self._bar(stage, done, total)

    def _print(self, text: str, *, err: bool = True) -> None:
        # A file's name may hold line breaks, terminal codes, or bytes that are not text.
        line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
        self._bar.close()
        # tqdm is slow to import, and has no bar to clear unless it has been imported.
        bars = sys.modules.get("tqdm")
        with bars.tqdm.external_write_mode() if bars else nullcontext():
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


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return as_options(str(error)) or type(error).__name__


def as_options(message: str) -> str:
    """The library's advice, in the command's words."""

    def option(match: re.Match[str]) -> str:
        value = match[2] and (match[2] if match[1] == "axes" else match[2].lower())
        return f"--{match[1].replace('_', '-')}" + (f" {value}" if value else "")

    message = re.sub(r"open_image\(\w+, (\w+)=(?:True|(\w+))\)", r"--\1 \2", message).strip()

    # A word that touches a slash or an extension is part of a path.
    return re.sub(
        r"(?<![\w/\\.-])(ignore_label|states_per_class|block_size|channel_axis|class_field"
        r"|axes(?==)|channel(?==))(?![\w/\\.-])(?:=(-?\w+))?",
        option,
        message,
    )

"""CSV in which users' text stays text when a spreadsheet opens it."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._io import atomic_write

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(
    path: Path, rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()
) -> None:
    """Write UTF-8 with a header of `columns`, or else all the rows' keys. None is empty."""
    columns = columns or list(dict.fromkeys(column for row in rows for column in row))
    with (
        atomic_write(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        # Quoting all text keeps it in one cell where spreadsheets split at semicolons.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_as_text, columns))
        writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)


def _as_text(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value

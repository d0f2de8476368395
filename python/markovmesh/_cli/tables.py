"""The commands' tables, as CSV that a spreadsheet opens correctly, and as JSON."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._io import atomic_write

_FORMULA_STARTS = ("=", "+", "-", "@")


BOUNDARY_COLUMNS = (
    "kind",
    "start",
    "end",
    "start_time",
    "end_time",
    "start_timecode",
    "end_timecode",
)
#: The header of each table. A spreadsheet that saves one again drops the quotes.
_HEADERS = re.compile(
    r'"file","label","pixels","fraction"(,"(area|volume|unit|mean_\d+)")*|"a","b","distance"|'
    + ",".join(f'"{column}"' for column in BOUNDARY_COLUMNS)
)


def write_csv(
    path: Path, rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()
) -> None:
    """Write UTF-8 with a header of `columns`, or else all the rows' keys. None is empty."""
    columns = columns or list(dict.fromkeys(column for row in rows for column in row))
    # Quoting all text keeps it in one cell where spreadsheets split at semicolons.
    writer = csv.writer(text := io.StringIO(newline=""), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_as_text, columns))
    writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)
    # Without a byte-order mark, Excel reads the local code page and garbles µm.
    encoding = "utf-8" if text.getvalue().isascii() else "utf-8-sig"
    with atomic_write(path) as temporary:
        temporary.write_bytes(text.getvalue().encode(encoding, "backslashreplace"))


def write_boundaries(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    if path.suffix.lower() == ".csv":
        write_csv(path, rows, BOUNDARY_COLUMNS)
        return
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(rows, indent=2) + "\n", encoding="utf-8")


def is_own_table(path: Path) -> bool:
    """Whether the file has the columns and the form of a table that a command wrote."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            if (first := file.readline(1 << 20).rstrip("\n")) in ("[", "[]"):
                rows = json.loads(first + file.read())
                return all(tuple(row) == BOUNDARY_COLUMNS for row in rows)
    except (OSError, TypeError, ValueError):
        return False
    return bool(_HEADERS.fullmatch(first))


def _as_text(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value

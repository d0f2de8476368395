"""The commands' tables, as CSV that a spreadsheet opens correctly, and as JSON."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._base.types import Array
from .._io import atomic_write
from .report import Report, counted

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
    r'"file",("time",)?"label",("class",)?"pixels","fraction"'
    r'(,"(area|volume|unit|mean_\d+|fraction_low|fraction_high)")*|'
    r'"file",("time",)?"label",("class",)?"area","num_pixels"'
    r'(,"((centroid|bbox|intensity_(mean|std|min|max))(-\d+)?|equivalent_diameter_area|extent'
    r'|axis_m(aj|in)or_length|eccentricity|orientation|perimeter|touches_border|unit)")*|'
    r'"class","pixels","producers_accuracy","users_accuracy","f1","iou"(,"predicted_([^"]|"")*")+|'
    r'"a","b","distance"|' + ",".join(f'"{column}"' for column in BOUNDARY_COLUMNS)
)


Columns = dict[str, Array]


def rows_of(columns: Columns) -> Iterator[dict[str, Any]]:
    """Rows of plain values, with None for what is not finite, since JSON has no NaN."""
    plain = (
        np.where(np.isfinite(column), column, np.array(None))
        if column.dtype.kind == "f"
        else column
        for column in columns.values()
    )
    for row in zip(*(column.tolist() for column in plain), strict=True):
        yield dict(zip(columns, row, strict=True))


class ObjectTable:
    """The objects of all the images. They are kept as columns, since there may be millions."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._parts: list[Columns] = []

    def add(self, file: str, columns: Columns) -> None:
        self._parts.append({"file": np.full(len(columns["label"]), file, object)} | columns)

    def write(self, report: Report) -> None:
        """Write it, unless every image failed."""
        if self._parts:
            rows = (row for part in self._parts for row in rows_of(part))
            write_csv(self._path, rows, _header(self._parts))
            report.record["object_table"] = str(self._path)
            total = sum(len(part["label"]) for part in self._parts)
            report.say(f"{counted(total, 'object')} -> {self._path}")


def _header(rows: Iterable[Mapping[str, object]]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def write_csv(
    path: Path, rows: Iterable[Mapping[str, object]], columns: Sequence[str] = ()
) -> None:
    """Write UTF-8 with a header of `columns`, or else all the rows' keys. None is empty."""
    columns = columns or _header(rows := list(rows))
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

"""The commands' tables, as CSV that a spreadsheet opens correctly, and as JSON."""

import codecs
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
_ROWS_AT_A_TIME = 4096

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


def _cells(column: Array) -> list[Any]:
    """Plain values, with None for what is not finite, since JSON has no NaN."""
    if column.dtype.kind == "f":
        column = np.where(np.isfinite(column), column, np.array(None))
    return list(column.tolist())


def rows_of(columns: Columns) -> Iterator[dict[str, Any]]:
    for row in zip(*map(_cells, columns.values()), strict=True):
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
            header = _header(self._parts)
            _write(self._path, header, self._rows(header))
            report.record["object_table"] = str(self._path)
            total = sum(len(part["label"]) for part in self._parts)
            report.say(f"{counted(total, 'object')} -> {self._path}")

    def _rows(self, header: list[str]) -> Iterator[Sequence[object]]:
        for part in self._parts:
            absent = np.full(len(part["label"]), None)
            for start in range(0, len(absent), _ROWS_AT_A_TIME):
                own = (part.get(name, absent)[start : start + _ROWS_AT_A_TIME] for name in header)
                cells = (map(_as_text, one) if one.dtype == object else _cells(one) for one in own)
                yield from zip(*cells, strict=True)


def _header(rows: Iterable[Mapping[str, object]]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def write_csv(
    path: Path, rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()
) -> None:
    """Write UTF-8 with a header of `columns`, or else all the rows' keys. None is empty."""
    columns = columns or _header(rows)
    _write(path, columns, ([_as_text(row.get(column)) for column in columns] for row in rows))


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.TextIOWrapper(encoded := io.BytesIO(), "utf-8", "backslashreplace", newline="")
    # Quoting all text keeps it in one cell where spreadsheets split at semicolons.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_as_text, header))
    writer.writerows(rows)
    text.flush()
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        # Without a byte-order mark, Excel reads the local code page and garbles µm.
        file.write(b"" if encoded.getvalue().isascii() else codecs.BOM_UTF8)
        file.write(encoded.getvalue())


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

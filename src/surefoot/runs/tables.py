"""A run's logs: growing tables of numbers, and their CSV files."""

import csv
import io
import math
import os
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.errors import InputError
from surefoot.runs.atomic import replacing, reporting_write_errors

_WHOLE_NUMBERS = frozenset({"step", "episode", "episodes", "length", "updates", "target_updates"})
FIRST_COLUMNS = {
    "episodes": ("step", "episode", "reward", "length", "seconds"),
    "updates": ("step",),
    "evals": ("step", "mean", "median", "std", "min", "max", "episodes"),
}


class Table(Sequence[dict[str, Any]]):
    """Rows stored as columns, at 8 bytes a number. A row leaves out the numbers that it lacks."""

    def __init__(self, columns: Iterable[str]) -> None:
        self.columns = {name: array("d") for name in columns}

    def append(self, row: Mapping[str, float]) -> None:
        """Add a row. A new name starts a new column."""
        if not row.keys() <= self.columns.keys():
            for name in row:
                self.columns.setdefault(name, array("d", [math.nan]) * len(self))
        for name, column in self.columns.items():
            column.append(row.get(name, math.nan))

    def column(self, name: str) -> np.ndarray:
        """A copy of one column, with NaN where a row lacks it."""
        return np.array(self.columns[name])

    def __len__(self) -> int:
        return len(self.columns["step"])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        cells = ((name, column[index]) for name, column in self.columns.items())
        return {
            name: int(value) if name in _WHOLE_NUMBERS and value.is_integer() else value
            for name, value in cells
            if not math.isnan(value)
        }

    def lines(self, start: int) -> Iterator[bytes]:
        """The CSV lines of the rows from `start` on."""
        cells = [
            map(_whole_cell if name in _WHOLE_NUMBERS else _real_cell, column[start:])
            for name, column in self.columns.items()
        ]
        return ((",".join(row) + "\n").encode() for row in zip(*cells, strict=True))


def _real_cell(value: float) -> str:
    return "" if math.isnan(value) else repr(value)


def _whole_cell(value: float) -> str:
    return _real_cell(value).removesuffix(".0")


def read_table(path: Path, limit: int | None = None) -> Table:
    """The first `limit` rows of a log. A last line that is still being written is left out."""
    table = Table(FIRST_COLUMNS.get(path.stem, ("step",)))
    with suppress(FileNotFoundError), path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(line for line in file if line.endswith("\n") and line.strip())
        try:
            header = next(rows, [])
            columns = {name: array("d") for name in header}
            for row in islice(rows, limit):
                for column, cell in zip(columns.values(), row, strict=True):
                    column.append(float(cell or "nan"))
            if header and not columns.keys() >= table.columns.keys():
                raise ValueError(f"it needs the columns {', '.join(table.columns)}")
        except (ValueError, csv.Error) as error:
            raise InputError(
                f"{path} is not as Surefoot wrote it, at line {rows.line_num}: {error}. "
                "Fix that line, or delete the file to go on without its rows."
            ) from None
        table.columns = columns or table.columns
    return table


class TableFile:
    """Keeps a CSV file up to date with a table."""

    def __init__(self, path: Path, table: Table) -> None:
        self.path, self.table = path, table
        self._rows_written = self._columns_written = 0

    def flush(self, sync: bool = False) -> None:
        """Write the new rows. The first call, and any after a new column, rewrites the file."""
        table = self.table
        if len(table.columns) != self._columns_written:
            header = io.StringIO()
            csv.writer(header, lineterminator="\n").writerow(table.columns)
            with replacing(self.path) as temporary, temporary.open("wb") as file:
                file.write(header.getvalue().encode())
                file.writelines(table.lines(0))
        elif sync or len(table) > self._rows_written:
            self._columns_written = 0  # If this append fails halfway, the next call rewrites.
            with reporting_write_errors(self.path), self.path.open("ab") as file:
                file.writelines(table.lines(self._rows_written))
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
        self._rows_written, self._columns_written = len(table), len(table.columns)
